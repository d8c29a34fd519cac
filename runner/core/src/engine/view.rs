//! What the remote says, as one poll's decisions read it.

use std::sync::Arc;

use super::context::{Context, Mark};
use super::facts::{Known, Published, Unknown};
use super::io::Look;
use super::proofs::SecretScope;
use super::query::{Merge, Workflows};
use crate::check::{Check, Target};
use crate::ledger::Ledger;
use crate::names::{RefName, RunnerName};
use crate::oid::Oid;
use crate::record::{Authority, Ignored, Opened, Profile, Verification};
use crate::state::RepoState;

pub struct View<'a> {
    pub look: &'a Look,
    pub began: Mark,
    /// No look has failed since this one.
    pub is_reachable: bool,
    pub default_branch: Option<&'a RefName>,
    pub authority: &'a Authority,
    pub ledger: &'a Ledger,
    pub requests: RequestsRead,
    /// This runner's checks, which may be ahead of the remote's.
    pub own_checks: Option<Oid>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RequestsRead {
    NotYet,
    Whole,
    Rewound,
}

impl View<'_> {
    pub fn tip(&self, git_ref: &str) -> Option<&Oid> {
        self.look.tips.get(git_ref)
    }

    pub fn is_tip(&self, target: &Target) -> bool {
        self.tip(&target.git_ref) == Some(&target.commit)
    }

    pub fn is_fetched(&self, git_ref: &str) -> bool {
        !self.look.unfetched.contains_key(git_ref)
    }

    /// Whether the look began after `mark`. If not, another is asked for.
    pub fn is_after(&self, cx: &mut Context, mark: Mark) -> bool {
        cx.wants_look_after = cx.wants_look_after.max(mark);
        self.began > mark
    }

    pub fn secret_scope(&self, state: &RepoState, target: &Target, names: &[String]) -> Option<SecretScope> {
        SecretScope::new(target, self.default_branch, names, &self.ledger.secrets, &state.secrets)
    }

    /// The newest commits of `head` whose changes a squash has brought to `base`. Git cannot see that they have landed.
    pub fn landed_part(&self, cx: &mut Context, base_ref: &RefName, base: &Oid, head: &Oid) -> Known<Vec<Oid>> {
        if self.requests == RequestsRead::NotYet {
            return Err(Unknown);
        }
        // A head that has landed may itself hold squashes, from pulls for its branch.
        let (mut heads, mut branches) = (Vec::new(), Vec::new());
        loop {
            let squashes = cx.landed_since(base, &heads, head)?;
            let found = squashes
                .iter()
                .filter_map(|(trailer, commit)| self.ledger.squashed(trailer, commit, base_ref, &branches));
            let (pulls, more): (Vec<_>, Vec<_>) = found.filter(|(_, landed)| !heads.contains(*landed)).unzip();
            if more.is_empty() {
                break;
            }
            branches.extend(pulls.iter().map(|pull| &pull.proposal.branch));
            heads.extend(more.into_iter().cloned());
        }
        if heads.is_empty() { Ok(heads) } else { cx.shared(head, heads) }
    }

    /// The commit that a pull's steps see.
    pub fn merge(&self, cx: &mut Context, pull: u64, base_ref: &RefName, base: &Oid, head: &Oid) -> Known<Merge> {
        for found in [base, head].map(|commit| cx.workflows(commit)) {
            if matches!(found?, Workflows::Missing) {
                return Ok(Merge::Missing);
            }
        }
        let landed = self.landed_part(cx, base_ref, base, head)?;
        cx.merge(pull, base_ref, base, head, landed)
    }

    /// Each runner that has published, with the commit of its checks.
    fn heads<'s>(&'s self, own: &'s RunnerName) -> impl Iterator<Item = (&'s RunnerName, &'s Oid)> {
        let others = self.look.checks.iter().filter(move |(name, _)| *name != own);
        others.chain(self.own_checks.iter().map(move |head| (own, head)))
    }

    /// It says why any are ignored.
    pub fn published(&self, cx: &mut Context, commit: &Oid) -> Known<Arc<Published>> {
        if let Some(known) = cx.facts.published.get(commit) {
            return Ok(known.clone());
        }
        let own = cx.settings.runner.clone();
        let answers: Vec<_> = self.heads(&own).map(|(runner, head)| (runner, cx.checks(head, commit))).collect();

        let mut published = Published::default();
        for (runner, records) in answers {
            for record in records?.iter() {
                match record.as_ref().map_err(Ignored::clone).and_then(|record| self.authority.checks(runner, record)) {
                    Ok((checks, verification)) => {
                        let list = match verification {
                            Verification::Verified => &mut published.verified,
                            Verification::Unverified => &mut published.unverified,
                        };
                        // The path is not signed, so a record may have been moved here from another commit's.
                        list.extend(checks.into_iter().filter(|check| check.id.target.commit == *commit));
                    }
                    Err(why) => {
                        published.has_own_newer |= *runner == own && matches!(why, Ignored::Newer(_));
                        cx.warn_once(format!(
                            "ignored the checks of {} under the name {runner}: {why}",
                            commit.short()
                        ));
                    }
                }
            }
        }
        Ok(cx.facts.published.entry(commit.clone()).or_insert(Arc::new(published)).clone())
    }

    /// This runner's records of a commit. They are read through their signature like anyone's, so that nothing
    /// planted in our ref is ever signed anew.
    pub fn own_records(&self, cx: &mut Context, commit: &Oid) -> Known<Vec<Check>> {
        let Some(head) = &self.own_checks else { return Ok(Vec::new()) };
        let records = cx.checks(head, commit)?;
        let accepted = records.iter().flatten().flat_map(|record| self.authority.checks(&cx.settings.runner, record));
        Ok(accepted.flat_map(|(checks, _)| checks).filter(|check| check.id.target.commit == *commit).collect())
    }

    /// Another runner's, if it counts.
    pub fn profile(&self, cx: &mut Context, runner: &str) -> Known<Option<Arc<Opened<Profile>>>> {
        self.look.checks.get(runner).map_or(Ok(None), |head| profile_at(cx, self.authority, runner, head))
    }

    pub fn knows_runner(&self, name: &str) -> bool {
        match self.authority.roster() {
            Some(roster) => roster.runners.contains_key(name),
            None => self.look.checks.contains_key(name),
        }
    }
}

pub fn profile_at(
    cx: &mut Context,
    authority: &Authority,
    runner: &str,
    head: &Oid,
) -> Known<Option<Arc<Opened<Profile>>>> {
    Ok(cx.profile(head)?.filter(|opened| *opened.body.runner == *runner && authority.runner(runner, opened).is_ok()))
}
