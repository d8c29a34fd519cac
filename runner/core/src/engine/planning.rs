//! Comparing refs, pulls and requests with the state, and putting what is due on the board.

mod filters;
mod followers;
mod pulls;
mod pushes;
mod reruns;
mod schedules;

use std::sync::Arc;

pub use self::filters::plan_overdue;
pub use self::followers::await_left_out;
pub use self::pulls::{PullPlan, pull_plan};
pub use self::schedules::plan_scheduled;
use super::context::Context;
use super::facts::{Known, Published, Unknown};
use super::query::Workflows;
use super::view::{RequestsRead, View};
use crate::board::{Source, Work, rerun_command};
use crate::cause::Kind;
use crate::check::{Check, CheckId, Event, Target};
use crate::ledger::Rerun;
use crate::oid::Oid;
use crate::plan::{self, Planned};
use crate::state::RepoState;
use crate::workflow::Parsed;

/// Past so many open questions, further refs and pulls wait their turn.
const MAX_ASKED: usize = 32;

/// Returns once all that is due is on the board. What can be planned is, even while something else cannot.
pub fn step(cx: &mut Context, view: &View, state: &mut RepoState, reruns: &mut Vec<Rerun>) -> Known<()> {
    let pushes = pushes::plan(cx, view, state);
    if view.requests == RequestsRead::NotYet {
        return Err(Unknown);
    }
    let pulls = pulls::plan(cx, view, state);
    // A rerun's place in the order is after its commit's push.
    pushes?;
    reruns.retain(|rerun| reruns::plan(cx, view, state, rerun).is_err());
    if reruns.is_empty() { pulls } else { Err(Unknown) }
}

/// What one event calls for.
pub struct Plan {
    pub target: Target,
    pub source: Source,
    pub workflows: Vec<Planned>,
}

impl Plan {
    /// `since` is the commit against which `paths` are judged.
    pub fn new(cx: &mut Context, target: Target, source: Source, since: Option<&Oid>) -> Known<Self> {
        Self::with_due(cx, target, source, since, &[])
    }

    /// The workflows that are `due` run whatever has changed.
    fn with_due(cx: &mut Context, target: Target, source: Source, since: Option<&Oid>, due: &[String]) -> Known<Self> {
        let files = workflow_files(cx, &source.commit)?;
        let changed = match since.filter(|_| plan::uses_paths(&files, target.event)) {
            Some(since) => cx.changed(since, &source.commit)?,
            None => None,
        };
        let git_ref = source.merge.as_ref().map_or(&target.git_ref, |merge| &merge.git_ref);
        let changed = changed.as_ref().map(|paths| paths.as_slice());
        let workflows = plan::plan_with(&files, target.event, git_ref, changed, due);
        Ok(Self { target, source, workflows })
    }

    fn has(&self, workflow: &str) -> bool {
        self.workflows.iter().any(|planned| planned.workflow == workflow)
    }

    pub fn id(&self, planned: &Planned, attempt: u32) -> CheckId {
        CheckId { target: self.target.clone(), workflow: planned.workflow.clone(), attempt }
    }

    /// One attempt at one of its workflows. See [`Work::asked_attempt`].
    pub fn add(&self, cx: &Context, state: &mut RepoState, planned: &Planned, attempt: u32, asked_attempt: u32) {
        let work = self.work(cx, state, planned, attempt, asked_attempt);
        state.board.add(work);
    }

    fn work(&self, cx: &Context, state: &mut RepoState, planned: &Planned, attempt: u32, asked_attempt: u32) -> Work {
        let check = Check::queued(self.id(planned, attempt), &cx.settings.runner, cx.now.wall);
        let mut work = Work::new(check, self.source.clone(), planned.rules.clone(), state.tick(cx.now.wall));
        work.asked_attempt = Some(asked_attempt);
        work.check.unguarded = self.target.is_open_to_pushers() && !planned.rules.may_deploy;
        if let Some(cause) = &planned.ending {
            work.end(cause.clone());
        }
        work
    }

    pub fn published(&self, cx: &mut Context, view: &View) -> Known<Arc<Published>> {
        if self.workflows.is_empty() { Ok(Arc::default()) } else { view.published(cx, &self.target.commit) }
    }

    /// Puts on the board those of its workflows that have no check yet, or one that no longer applies.
    pub fn admit(&self, cx: &mut Context, view: &View, state: &mut RepoState) -> Known<()> {
        let published = self.published(cx, view)?;
        let mut renewed = Vec::new();
        for planned in &self.workflows {
            let latest = state.board.latest(&published.verified, &self.target, &planned.workflow);
            if latest.is_none() && published.has_own_newer && planned.rules.may_deploy {
                let command = rerun_command(&cx.settings.address, &self.target, &planned.workflow);
                let id = self.id(planned, 1);
                cx.warn(&format!("a newer knotless-run may have deployed {id}, so it waits for: {command}"));
                continue;
            }
            let last_attempt = latest.map_or(0, |latest| latest.id.attempt);
            match latest.map_or(Some(1), |latest| due_attempt(state, planned, latest)) {
                Some(attempt) => {
                    renewed.extend((attempt > last_attempt).then(|| planned.workflow.clone()));
                    self.add(cx, state, planned, attempt, 1);
                }
                // It has been checked already, and the ref has still moved on from whatever ran before.
                None => {
                    // While this runner was away, another may have run it.
                    if let Some(theirs) =
                        latest.filter(|latest| latest.runner != cx.settings.runner && !cx.settings.channels.is_empty())
                    {
                        state.last_results.note(theirs);
                    }
                    let order = state.tick(cx.now.wall);
                    state.board.supersede(&self.id(planned, 1), order);
                }
            }
        }

        let revived = followers::to_revive(state, self, &published.verified, renewed, |_| true);
        for planned in self.workflows.iter().filter(|planned| revived.contains(&planned.workflow)) {
            followers::revive(cx, state, self, &published.verified, planned);
        }
        Ok(())
    }
}

fn due_attempt(state: &RepoState, planned: &Planned, latest: &Check) -> Option<u32> {
    let work = state.board.find(&latest.id);
    let is_doomed = work.and_then(|work| work.cancel.as_ref()).is_some_and(|verdict| verdict.kind != Kind::Cancelled);
    // What is parked has its retry coming, and a queue sees to its own batches.
    let is_let_go = work.is_none_or(|work| work.parked_by().is_none()) && latest.id.target.event != Event::Batch;
    match latest.cause {
        // Watched, in case its runner dies.
        None if !is_doomed => Some(latest.id.attempt),
        _ if latest.exposed => None,
        // The ref has come back to this commit, or the base has moved out of the way.
        None | Some(Kind::Superseded | Kind::Withdrawn) => Some(latest.id.next().attempt),
        Some(Kind::Token) if is_let_go => Some(latest.id.next().attempt),
        Some(Kind::Disk) if is_let_go && latest.outage => Some(latest.id.next().attempt),
        Some(Kind::Conflict) if planned.ending.is_none() => Some(latest.id.next().attempt),
        Some(Kind::NoRunner) => Some(latest.id.attempt),
        Some(_) => None,
    }
}

/// Of a commit that the mirror should have.
pub fn workflow_files(cx: &mut Context, commit: &Oid) -> Known<Arc<Vec<Parsed>>> {
    match cx.workflows(commit)? {
        Workflows::Found(files) => Ok(files),
        Workflows::NotACommit => Ok(Arc::default()),
        Workflows::Missing => Err(cx.facts.found_missing(commit)),
    }
}
