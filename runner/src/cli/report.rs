//! Which checks a ref, a commit, a pull or a queue has, and how `checks` and `show` print them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use knotless_core::cause::Cause;
use knotless_core::check::{Check, CheckId, Event, Status, Target};
use knotless_core::names::RunnerName;
use knotless_core::oid::{Oid, full_ref, short_ref};
use knotless_core::text;
use serde_json::{Value, json};

use super::refuse;
use super::session::Session;
use super::terminal::{self, say};
use crate::util;

/// How long a rerun that no runner has answered is shown as queued.
const ASKED_FOR: Duration = Duration::from_secs(10 * 60);

#[derive(Args, Default)]
#[group(multiple = false)]
pub struct Subject {
    /// The tip of this branch or tag [default: the default branch]
    #[arg(long = "ref", value_name = "R")]
    git_ref: Option<String>,
    /// This commit, by its id or the start of it
    #[arg(long, value_name = "C")]
    commit: Option<String>,
    /// This pull's head
    #[arg(long, value_name = "N")]
    pub pull: Option<u64>,
    /// The present or last batch of this branch's queue
    #[arg(long, value_name = "BRANCH")]
    queue: Option<String>,
}

enum Located {
    /// The commit, and the ref, pull or queue if one is meant.
    At(Oid, Option<Target>),
    /// Why there is none, which may pass with waiting.
    NotYet(String),
}

/// What there is to show.
#[derive(Default)]
pub struct Report {
    pub checks: Vec<Check>,
    verified: bool,
    /// Why there may be nothing, and what was ignored.
    pub remarks: BTreeSet<String>,
}

impl Subject {
    pub fn pull(number: u64) -> Self {
        Self { pull: Some(number), ..Self::default() }
    }

    pub async fn report(&self, session: &mut Session, all: bool) -> Result<Report> {
        let (commit, about) = match self.locate(session).await? {
            Located::At(commit, about) => (commit, about),
            Located::NotYet(why) => return Ok(Report { remarks: [why].into(), ..Report::default() }),
        };
        let concerns = |target: &Target| {
            target.commit == commit && about.as_ref().is_none_or(|about| about.shares_subject_with(target))
        };
        let found = session.records.checks(&commit).await?;
        let profiles = session.records.profiles().await?;
        let now = util::now();

        let mut checks: Vec<Check> = found.shown().filter(|check| concerns(&check.id.target)).cloned().collect();
        for (id, time) in session.records.recent_reruns().await? {
            if concerns(&id.target) && time.distance(now) < ASKED_FOR && checks.iter().all(|check| check.id != id) {
                checks.push(Check {
                    reason: "waiting for a runner to take the request".to_owned(),
                    ..Check::queued(id, &"".into(), time)
                });
            }
        }

        // Of a commit's several events, the landing before the batch, and the later before the earlier.
        let targets = checks.iter().map(|check| ((check.id.target.event, check.created), &check.id));
        let mut chosen = BTreeMap::new();
        for (_, id) in targets.collect::<BTreeSet<_>>() {
            chosen.insert(id.workflow.clone(), id.target.clone());
        }
        checks.retain(|check| all || chosen[&check.id.workflow] == check.id.target);
        checks.sort_by_key(Check::precedence);
        let key = |id: &CheckId| (id.workflow.clone(), all.then(|| (id.target.clone(), id.attempt)));
        let accepted: BTreeMap<_, _> = checks.into_iter().map(|check| (key(&check.id), check)).collect();
        let mut checks: Vec<Check> = accepted.into_values().collect();
        for check in checks.iter_mut().filter(|check| !check.status.has_ended()) {
            let profile = profiles.iter().find(|profile| profile.runner == check.runner);
            if profile.is_some_and(|profile| profile.alive_until < now || check.created < profile.oldest_pending) {
                check.end(Cause::RunnerLost(check.runner.clone()).into());
            }
        }

        let ignored =
            found.ignored.iter().map(|(runner, why)| format!("ignored the checks under the name {runner}: {why}"));
        let verified = found.unverified.is_empty();
        let unverified = (!verified).then(|| {
            "these checks are unverified: with no .knotless/trust.yml, any pusher may have written them".to_owned()
        });
        let is_awaited = |runner: &RunnerName| {
            checks.is_empty() || checks.iter().any(|check| check.status == Status::Queued && check.runner == *runner)
        };
        let draining = profiles.iter().filter(|profile| profile.draining && is_awaited(&profile.runner));
        let draining = draining.map(|profile| {
            format!("the runner {} is draining or has stopped: new runs wait for its next start", profile.runner)
        });
        let remarks = ignored.chain(unverified).chain(draining).collect();
        Ok(Report { checks, verified, remarks })
    }

    async fn locate(&self, session: &mut Session) -> Result<Located> {
        let target = if let Some(number) = self.pull {
            let pull = session.pull(number).await?;
            let head = session.records.tip(&pull.proposal.branch).filter(|_| pull.is_open()).unwrap_or(&pull.head);
            Ok(Target::pull(number, &pull.proposal.branch, head))
        } else if let Some(branch) = &self.queue {
            let base = full_ref(branch);
            let profiles = session.records.profiles().await?;
            let tip = session.records.tip(&base);
            let batches =
                profiles.into_iter().flat_map(|profile| profile.batches).filter(|batch| batch.git_ref == base);
            let latest = batches.max_by_key(|batch| (Some(&batch.base) == tip, Some(&batch.commit) == tip, batch.time));
            latest
                .map(|batch| Target::batch(&base, &batch.commit))
                .ok_or(format!("the queue of {} has had no batch", short_ref(&base)))
        } else if let Some(commit) = &self.commit {
            let prefix = commit.to_lowercase();
            if prefix.len() < 4 || !prefix.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                bail!("--commit takes at least 4 hexadecimal digits of a commit's id; for a name, use --ref");
            }
            let mut commits = session.records.checked_commits(&prefix).await?;
            if commits.len() > 1 {
                refuse!("--commit {prefix} is ambiguous; give more digits");
            }
            return Ok(match commits.pop_first() {
                Some(commit) => Located::At(commit, None),
                None => Located::NotYet(format!("no checked commit begins with {prefix}")),
            });
        } else {
            let name = self.git_ref.as_deref().or(session.records.default_branch());
            let resolved =
                name.and_then(|name| session.resolve(name)).map(|(name, commit)| Target::push(&name, &commit));
            resolved.ok_or(name.map_or("the repository has no default branch".to_owned(), |name| {
                format!("there is no branch or tag {name}")
            }))
        };
        Ok(target.map_or_else(Located::NotYet, |target| Located::At(target.commit.clone(), Some(target))))
    }
}

impl Report {
    pub fn print(&self) {
        for Check { id, status, reason, .. } in &self.checks {
            say!(
                "{}\t{}\t{}\t{}",
                terminal::status(*status),
                text::line(&id.workflow, 300),
                id.target.commit,
                text::line(reason, 2000)
            );
        }
    }

    pub fn json(&self) -> Vec<Value> {
        let object = |check: &Check| {
            let steps = check
                .steps
                .iter()
                .map(|step| json!({ "name": step.name, "status": step.status, "durationMs": step.duration_ms }));
            let Target { event, git_ref, pull, commit } = &check.id.target;
            json!({
                "workflow": check.id.workflow, "status": check.status, "reason": check.reason, "cause": check.cause,
                "event": event, "ref": git_ref, "pull": pull.filter(|_| *event == Event::Pull), "commit": commit,
                "runner": check.runner, "attempt": check.id.attempt, "verified": self.verified,
                "steps": steps.collect::<Value>(), "timeline": check.timeline,
            })
        };
        self.checks.iter().map(object).collect()
    }
}
