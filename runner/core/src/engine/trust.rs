//! Keeping up with the default branch's trust file.

use super::context::Context;
use super::facts::{Known, Unknown};
use super::io::Settings;
use super::looks::Accepted;
use crate::names::RefName;
use crate::oid::{Oid, short_ref};
use crate::record::{Authority, Ignored};
use crate::state::RepoState;
use crate::trust::{self, Roster, Trust};

pub struct TrustReader {
    pub authority: Authority,
    /// `None` until the file has been read.
    version: Option<Version>,
    /// Why the file cannot be used.
    fault: Option<String>,
    /// The branch that it was read from.
    branch: Option<RefName>,
}

struct Version {
    tip: Option<Oid>,
    blob: Option<Oid>,
}

impl TrustReader {
    pub fn new(settings: &Settings) -> Self {
        let own = Some((settings.runner.clone(), settings.key.clone()));
        Self { authority: Authority { trust: Trust::Absent, own }, version: None, fault: None, branch: None }
    }

    /// In words that lead to the cause, which may be the file's and not the request's.
    pub fn explain(&self, why: &Ignored) -> String {
        match (why, &self.fault, &self.branch) {
            (Ignored::NoTrust | Ignored::NotAMaintainer, Some(fault), _) => {
                format!("nobody is a maintainer until the trust file is put right: {fault}")
            }
            (
                Ignored::NoTrust | Ignored::NotAMaintainer | Ignored::Unsigned | Ignored::OtherRepository,
                None,
                Some(branch),
            ) => {
                format!("{why} (it takes {} for the default branch)", short_ref(branch))
            }
            _ => why.to_string(),
        }
    }

    /// Where other runners are known, or anyone may be one, no claim means no run.
    pub fn is_shared(&self, cx: &Context) -> bool {
        match &self.authority.trust {
            Trust::Absent => false,
            Trust::Anyone | Trust::AnyRunner => true,
            Trust::Listed(roster) => roster.runners.keys().any(|name| **name != *cx.settings.runner),
        }
    }

    /// Tells whether what counts may have changed.
    pub fn step(&mut self, cx: &mut Context, state: &mut RepoState, latest: &Accepted) -> Known<bool> {
        let look = &latest.look;
        self.branch.clone_from(&latest.default_branch);
        let fetched = latest.default_branch.as_ref().filter(|name| !look.unfetched.contains_key(*name));
        let tip = fetched.and_then(|name| look.tips.get(name));
        // Without the default branch, the file is taken to be as it was.
        if self.version.as_ref().is_some_and(|version| tip.is_none() || version.tip.as_ref() == tip) {
            return Ok(false);
        }
        let blob = match tip {
            Some(tip) => cx.trust_blob(tip)?,
            None => state.trust.clone(),
        };
        if let Some(version) = self.version.as_mut().filter(|version| version.blob == blob && version.tip.is_some()) {
            version.tip = tip.cloned();
            return Ok(false);
        }

        let trust = match (read(cx, blob.as_ref())?, tip) {
            (Ok(trust), _) => {
                self.fault = None;
                if state.trust != blob {
                    state.trust.clone_from(&blob);
                    // Checks that were signed under another id no longer count for a pull.
                    state.pulls.clear();
                }
                trust
            }
            (Err(why), Some(tip)) => {
                let trust = without_maintainers(last_good(cx, state, tip)?);
                cx.warn(&format!("nobody is a maintainer until this is put right: {why}"));
                self.fault = Some(why);
                trust
            }
            (Err(_), None) => {
                cx.warn_once(format!("nothing is run until the default branch, with its {}, is back", trust::FILE));
                return Err(Unknown);
            }
        };
        warn_if_unlisted(cx, &trust);
        self.authority.trust = trust;
        self.version = Some(Version { tip: tip.cloned(), blob });
        Ok(true)
    }
}

fn read(cx: &mut Context, blob: Option<&Oid>) -> Known<Result<Trust, String>> {
    blob.map_or(Ok(Ok(Trust::Absent)), |blob| cx.trust(blob))
}

/// From the branch's history before the runner's own memory, so that all runners agree on it.
fn last_good(cx: &mut Context, state: &RepoState, tip: &Oid) -> Known<Trust> {
    for blob in cx.trust_history(tip)?.iter().chain([&state.trust]) {
        if let Ok(trust) = read(cx, blob.as_ref())? {
            return Ok(trust);
        }
    }
    Ok(Trust::Absent)
}

/// The runners stay known, or they would all run everything.
fn without_maintainers(trust: Trust) -> Trust {
    match trust {
        Trust::Absent => Trust::Absent,
        Trust::Anyone | Trust::AnyRunner => Trust::AnyRunner,
        Trust::Listed(roster) => Trust::Listed(Roster { maintainers: Default::default(), ..roster }),
    }
}

fn warn_if_unlisted(cx: &mut Context, trust: &Trust) {
    let Settings { runner, key, .. } = &cx.settings;
    if matches!(trust, Trust::Listed(roster) if roster.runners.get(runner.as_str()) != Some(key)) {
        cx.warn(&format!(
            "{} does not list this runner, so nobody else accepts its checks; commit the result of: \
             knotless-run trust add runner {runner} '{key}'",
            trust::FILE
        ));
    }
}
