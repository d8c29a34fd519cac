//! A commit's checks as people are to see them, and how they are printed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use knotless_core::cause::Cause;
use knotless_core::check::{Check, CheckId, Event, Status, Target};
use knotless_core::names::RunnerName;
use knotless_core::oid::Oid;
use knotless_core::record::{PageAddress, Profile};
use knotless_core::time::Timestamp;
use knotless_core::units::show_duration;
use knotless_core::{text, workflow};
use serde_json::{Value, json};

use super::session::Session;
use super::table::{Cell, Format, Table};
use super::terminal::remark;
use crate::disk::History;
use crate::records::FoundChecks;
use crate::{http, util};

/// How long a rerun that no runner has answered is shown as queued.
const ASKED_FOR: Duration = Duration::from_secs(10 * 60);

/// What there is to show.
#[derive(Default)]
pub struct Report {
    pub checks: Vec<Check>,
    pub verified: bool,
    /// Why there may be nothing, and what was ignored.
    pub remarks: BTreeSet<String>,
    /// Of the runners that have a public one.
    pub pages: BTreeMap<RunnerName, PageAddress>,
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
        let row = |id: &CheckId| (id.workflow.clone(), subject(&id.target), id.target.event.is_scheduled());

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
        // A schedule's time may be from a clock that was far ahead.
        let is_past = |event| !matches!(event, Event::Schedule(time) if time > now + ASKED_FOR);
        let targets =
            checks.iter().map(|Check { id, created, .. }| ((is_past(id.target.event), id.target.event, *created), id));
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
        let pages =
            profiles.iter().filter_map(|profile| Some((profile.runner.clone(), profile.page.clone()?))).collect();
        Self { checks, verified, remarks, pages }
    }

    /// Keeps one workflow's checks, or its cells'. If it has none, a remark names those that have.
    pub fn keep_workflow(&mut self, wanted: Option<&str>) {
        let Some(wanted) = wanted else { return };
        let names: BTreeSet<_> = self.checks.iter().map(|check| check.id.workflow.clone()).collect();
        let is_meant = workflow::meant_by(wanted, &names);
        self.checks.retain(|check| is_meant(&check.id.workflow));
        if !names.is_empty() && self.checks.is_empty() {
            self.remarks.insert(format!(
                "the workflows with checks there are: {}",
                text::some_of(&Vec::from_iter(names.clone()))
            ));
        }
    }

    pub fn print(&self) {
        let mut table = Table::new(["STATUS", "WORKFLOW", "COMMIT", "REASON"]);
        for check @ Check { id, status, reason, .. } in &self.checks {
            let mut workflow = Cell::of(&id.workflow);
            if self.checks.iter().any(|other| other.id.target.event != id.target.event) {
                workflow = workflow.or_briefly(text::line(&format!("{} ({})", id.workflow, id.target.event), 300));
            }
            let row = [Cell::status(*status), workflow, Cell::commit(&id.target.commit), Cell::new(reason, 2000)];
            table.add(row, Value::Null);
            table.note(self.url(check));
        }
        table.print(Format::default());
    }

    pub fn print_remarks(&self) {
        self.remarks.iter().for_each(|remark| remark!("{}", text::line(remark, 600)));
    }

    pub fn json(&self) -> Vec<Value> {
        self.checks.iter().map(|check| self.object(check)).collect()
    }

    pub fn object(&self, check: &Check) -> Value {
        let steps = check
            .steps
            .iter()
            .map(|step| json!({ "name": step.name, "status": step.status, "durationMs": step.duration_ms }));
        let Target { event, git_ref, pull, commit } = &check.id.target;
        json!({
            "workflow": check.id.workflow, "status": check.status, "reason": check.reason, "cause": check.cause,
            "event": event, "ref": git_ref, "pull": pull.filter(|_| *event == Event::Pull), "commit": commit,
            "runner": check.runner, "attempt": check.id.attempt, "verified": self.verified,
            "steps": steps.collect::<Value>(), "timeline": check.timeline, "url": self.url(check),
        })
    }

    /// With no trust file any pusher may have written the address, so it is checked like one that is typed.
    fn url(&self, check: &Check) -> Option<String> {
        let page = self.pages.get(&check.runner)?;
        Some(History::address(&http::base_url(&page.url).ok()?, &page.repository, &check.id))
    }
}
