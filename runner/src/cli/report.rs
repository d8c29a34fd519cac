//! Which checks a ref, a commit, a pull or a queue has, and how `checks` and `show` print them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use knotless_core::cause::Cause;
use knotless_core::check::{Check, CheckId, Event, Status, Target};
use knotless_core::names::RunnerName;
use knotless_core::oid::{Oid, short_ref};
use knotless_core::units::show_duration;
use knotless_core::{plan, text};
use serde_json::{Value, json};

use super::naming::{self, commit_prefix, pull_number};
use super::refuse;
use super::session::Session;
use super::table::{Cell, Format, Table};
use super::terminal::remark;
use crate::records::FoundChecks;
use crate::util;
use knotless_core::ledger::Pull;
use knotless_core::record::Profile;
use knotless_core::time::Timestamp;

/// How long a rerun that no runner has answered is shown as queued.
const ASKED_FOR: Duration = Duration::from_secs(10 * 60);

#[derive(Args, Default)]
#[group(multiple = false)]
pub struct Subject {
    /// The tip of this branch or tag [default: in a clone, the present branch and its pull; else the default branch]
    #[arg(long = "ref", value_name = "R")]
    git_ref: Option<String>,
    /// This commit, by its id or the start of it
    #[arg(long, value_name = "C")]
    commit: Option<String>,
    /// This pull's head
    #[arg(long, value_name = "N", value_parser = pull_number)]
    pull: Option<u64>,
    /// The present or last batch of this branch's queue
    #[arg(long, value_name = "BRANCH")]
    queue: Option<String>,
}

enum Located {
    /// The commit, and the refs, pulls or queue if any are meant.
    At(Oid, Vec<Target>),
    /// Why there is none, which may pass with waiting.
    NotYet(String),
}

/// What is worth waiting for.
pub enum Outlook {
    Open,
    /// The checks of this pull, even if the push's have all ended.
    Pull(u64),
    /// Why no check will come.
    Hopeless(String),
}

/// What there is to show.
#[derive(Default)]
pub struct Report {
    pub checks: Vec<Check>,
    pub verified: bool,
    /// Why there may be nothing, and what was ignored.
    pub remarks: BTreeSet<String>,
}

impl Subject {
    pub fn pull(number: u64) -> Self {
        Self { pull: Some(number), ..Self::default() }
    }

    pub fn git_ref(name: &str) -> Self {
        Self { git_ref: Some(name.to_owned()), ..Self::default() }
    }

    pub async fn report(&self, session: &mut Session, all: bool) -> Result<Report> {
        match self.locate(session).await? {
            Located::At(commit, about) => Report::of(session, &commit, &about, all).await,
            Located::NotYet(why) => Ok(Report { remarks: [why].into(), ..Report::default() }),
        }
    }

    /// Where the present branch is meant, it warns if that is not pushed, and reads from the files what is to come.
    pub async fn look_ahead(&self, session: &mut Session, workflow: Option<&str>) -> Result<Outlook> {
        let Some(branch) = session.present_branch().await.filter(|_| self.is_empty()) else { return Ok(Outlook::Open) };
        session.warn_if_unpushed(&branch).await;
        session.fetch(&[&branch]).await?;
        let (name, Some(tip)) = (naming::name(&branch), session.records.tip(&branch).cloned()) else {
            return Ok(Outlook::Hopeless(format!("{} has not been pushed", naming::name(&branch))));
        };

        let files = session.records.workflows(&tip).await?;
        let pull = session.pulls_of(&branch).await?.into_iter().find(Pull::is_open);
        let runs = |event, git_ref: &str| {
            plan::plan(&files, event, git_ref, None)
                .iter()
                .any(|planned| workflow.is_none_or(|name| name == planned.workflow))
        };
        let checks_pulls = session.records.profiles().await?.iter().any(|profile| profile.no_queues.is_none());
        let names: Vec<_> = files.iter().map(|file| file.name.clone()).collect();
        Ok(match pull {
            Some(pull) if checks_pulls && runs(Event::Pull, &pull.proposal.base) => Outlook::Pull(pull.number),
            // A pull also has its base's workflows.
            Some(_) => Outlook::Open,
            None if runs(Event::Push, &branch) => Outlook::Open,
            None if workflow.is_some_and(|wanted| names.iter().all(|name| name != wanted)) => {
                Outlook::Hopeless(format!("the workflows of {name} are: {}", text::some_of(&names)))
            }
            None => {
                let as_pull = session.records.default_branch().is_some_and(|base| runs(Event::Pull, base));
                let advice = if as_pull { "; `knotless-run pull open` has it checked as a pull" } else { "" };
                Outlook::Hopeless(format!("no workflow runs on a push to {name}{advice}"))
            }
        })
    }

    fn is_empty(&self) -> bool {
        self.git_ref.is_none() && self.commit.is_none() && self.pull.is_none() && self.queue.is_none()
    }

    async fn locate(&self, session: &mut Session) -> Result<Located> {
        let target = if let Some(number) = self.pull {
            let pull = session.pull(number).await?;
            let head = session.records.tip(&pull.proposal.branch).filter(|_| pull.is_open()).unwrap_or(&pull.head);
            Ok(Target::pull(number, &pull.proposal.branch, head))
        } else if let Some(branch) = &self.queue {
            let base = session.understand_branch(branch).await;
            let profiles = session.records.profiles().await?;
            let tip = session.records.tip(&base);
            let batches =
                profiles.into_iter().flat_map(|profile| profile.batches).filter(|batch| batch.git_ref == base);
            let latest = batches.max_by_key(|batch| (Some(&batch.base) == tip, Some(&batch.commit) == tip, batch.time));
            latest
                .map(|batch| Target::batch(&base, &batch.commit))
                .ok_or(format!("the queue of {} has had no batch", short_ref(&base)))
        } else if let Some(commit) = &self.commit {
            let prefix = commit_prefix(commit).await?;
            let mut commits = session.records.checked_commits(&prefix).await?;
            if commits.len() > 1 {
                refuse!("--commit {prefix} is ambiguous; give more digits");
            }
            return Ok(match commits.pop_first() {
                Some(commit) => Located::At(commit, Vec::new()),
                None => Located::NotYet(format!("no checked commit begins with {prefix}")),
            });
        } else if self.git_ref.is_none() && session.origin.is_some() {
            return present(session).await;
        } else {
            let given = match &self.git_ref {
                Some(name) => Some(session.understand(name).await),
                None => None,
            };
            if matches!(given.as_deref(), Some("HEAD" | "@")) && session.resolve("HEAD").is_none() {
                return detached().await;
            }
            let name = given.as_deref().or(session.records.default_branch());
            let resolved =
                name.and_then(|name| session.resolve(name)).map(|(name, commit)| Target::push(&name, &commit));
            resolved.ok_or(name.map_or("the repository has no default branch".to_owned(), |name| {
                format!("there is no branch or tag {name}")
            }))
        };
        Ok(target.map_or_else(Located::NotYet, |target| Located::At(target.commit.clone(), vec![target])))
    }
}

async fn detached() -> Result<Located> {
    Ok(Located::At(commit_prefix("HEAD").await?.parse()?, Vec::new()))
}

/// Where the clone is.
async fn present(session: &mut Session) -> Result<Located> {
    let Some(branch) = session.present_branch().await else { return detached().await };
    let Some(tip) = session.records.tip(&branch).cloned() else {
        return Ok(Located::NotYet(format!("{} has not been pushed", naming::name(&branch))));
    };
    let pulls = session.pulls_of(&branch).await?.into_iter().filter(Pull::is_open);
    let targets =
        pulls.map(|pull| Target::pull(pull.number, &branch, &tip)).chain([Target::push(&branch, &tip)]).collect();
    Ok(Located::At(tip, targets))
}

/// What bears on the checks of every commit.
pub struct Background {
    profiles: Vec<Profile>,
    reruns: Vec<(CheckId, Timestamp, bool)>,
}

impl Background {
    pub async fn read(session: &mut Session) -> Result<Self> {
        Ok(Self { profiles: session.records.profiles().await?, reruns: session.records.recent_reruns().await? })
    }
}

impl Report {
    /// With `all`, every attempt. Without `about`, whatever the commit was checked for.
    pub async fn of(session: &mut Session, commit: &Oid, about: &[Target], all: bool) -> Result<Self> {
        let background = Background::read(session).await?;
        Ok(Self::new(session.records.checks(commit).await?, &background, commit, about, all))
    }

    pub fn new(found: FoundChecks, background: &Background, commit: &Oid, about: &[Target], all: bool) -> Self {
        let (Background { profiles, reruns }, now) = (background, util::now());
        let subject = |target: &Target| about.iter().position(|about| about.shares_subject_with(target));
        let concerns = |target: &Target| target.commit == *commit && (about.is_empty() || subject(target).is_some());
        let row = |id: &CheckId| (id.workflow.clone(), subject(&id.target));

        let mut checks: Vec<Check> = found.shown().filter(|check| concerns(&check.id.target)).cloned().collect();
        for (id, time, is_maintainers) in reruns.iter().rev().cloned() {
            let unguarded = checks.iter().any(|check| check.unguarded && check.id.next() == id);
            let is_awaited = (is_maintainers || unguarded) && time.distance(now) < ASKED_FOR;
            if concerns(&id.target) && is_awaited && checks.iter().all(|check| check.id != id) {
                checks.push(Check {
                    reason: "waiting for a runner to take the request".to_owned(),
                    unguarded,
                    ..Check::queued(id, &"".into(), time)
                });
            }
        }

        // Of a commit's several events, the landing before the batch, and the later before the earlier.
        let targets = checks.iter().map(|check| ((check.id.target.event, check.created), &check.id));
        let mut chosen = BTreeMap::new();
        for (_, id) in targets.collect::<BTreeSet<_>>() {
            chosen.insert(row(id), id.target.clone());
        }
        checks.retain(|check| all || chosen[&row(&check.id)] == check.id.target);
        checks.sort_by_key(Check::precedence);
        let key = |id: &CheckId| (row(id), all.then(|| (id.target.clone(), id.attempt)));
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
        let held = checks.iter().filter(|check| check.held_until.is_some_and(|until| until > now)).map(|check| {
            let left = Duration::from_secs(check.held_until.unwrap_or(now).since(now).as_secs());
            format!("{} is held for {}; `knotless-run attach` opens a terminal in it", check.id, show_duration(left))
        });
        let remarks = ignored.chain(unverified).chain(draining).chain(held).collect();
        Self { checks, verified, remarks }
    }

    /// Keeps one workflow's checks. If it has none, a remark names those that have.
    pub fn keep_workflow(&mut self, wanted: Option<&str>) {
        let Some(wanted) = wanted else { return };
        let names: BTreeSet<_> = self.checks.iter().map(|check| check.id.workflow.clone()).collect();
        if !names.is_empty() && !names.contains(wanted) {
            self.remarks
                .insert(format!("the workflows with checks there are: {}", text::some_of(&Vec::from_iter(names))));
        }
        self.checks.retain(|check| check.id.workflow == wanted);
    }

    pub fn print(&self) {
        let mut table = Table::new(["STATUS", "WORKFLOW", "COMMIT", "REASON"]);
        for Check { id, status, reason, .. } in &self.checks {
            let mut workflow = Cell::of(&id.workflow);
            if self.checks.iter().any(|other| other.id.target.event != id.target.event) {
                workflow = workflow.or_briefly(text::line(&format!("{} ({})", id.workflow, id.target.event), 300));
            }
            let row = [Cell::status(*status), workflow, Cell::commit(&id.target.commit), Cell::new(reason, 2000)];
            table.add(row, Value::Null);
        }
        table.print(Format::default());
    }

    pub fn print_remarks(&self) {
        self.remarks.iter().for_each(|remark| remark!("{}", text::line(remark, 600)));
    }

    pub fn json(&self) -> Vec<Value> {
        self.checks.iter().map(|check| object(check, self.verified)).collect()
    }
}

pub fn object(check: &Check, verified: bool) -> Value {
    let steps = check
        .steps
        .iter()
        .map(|step| json!({ "name": step.name, "status": step.status, "durationMs": step.duration_ms }));
    let Target { event, git_ref, pull, commit } = &check.id.target;
    json!({
        "workflow": check.id.workflow, "status": check.status, "reason": check.reason, "cause": check.cause,
        "event": event, "ref": git_ref, "pull": pull.filter(|_| *event == Event::Pull), "commit": commit,
        "runner": check.runner, "attempt": check.id.attempt, "verified": verified,
        "steps": steps.collect::<Value>(), "timeline": check.timeline,
    })
}
