//! Comparing refs, pulls and requests with the state, and putting what is due on the board.

mod pulls;
mod pushes;
mod reruns;

use std::sync::Arc;

use anyhow::Result;
use knotless_core::board::{Source, Work};
use knotless_core::cause::Kind;
use knotless_core::check::{Check, CheckId, Target};
use knotless_core::oid::Oid;
use knotless_core::plan::{self, Planned};
use tracing::info;

use super::repo::Repo;
use crate::forge::Found;
use crate::state::RepoState;
use crate::util;

/// What one event calls for.
pub struct Plan {
    pub target: Target,
    pub source: Source,
    pub workflows: Vec<Planned>,
}

impl Plan {
    /// Puts one attempt at one of its workflows on the board.
    pub fn add(&self, state: &mut RepoState, planned: &Planned, attempt: u32, runner: &str) {
        let id = CheckId { target: self.target.clone(), workflow: planned.workflow.clone(), attempt };
        let check = Check::queued(id, runner, util::now_ms());
        let mut work = Work::new(check, self.source.clone(), planned.rules.clone(), state.tick());
        planned.ending.iter().for_each(|cause| work.end(cause.clone()));
        state.board.add(work);
    }

    /// Puts on the board those of its workflows that have no check yet, or one that no longer applies.
    fn admit(&self, state: &mut RepoState, found: &Found, runner: &str) {
        for planned in &self.workflows {
            let attempt = match state.board.latest(&found.verified, &self.target, &planned.workflow) {
                None => 1,
                Some(latest) => {
                    let doomed = state.board.get(&latest.id).is_some_and(|work| work.cancel.is_some());
                    match latest.cause {
                        _ if latest.exposed => continue,
                        // The ref has come back to this commit, or the base has moved out of the way.
                        Some(Kind::Superseded | Kind::Withdrawn) => latest.id.next().attempt,
                        Some(Kind::Conflict) if planned.ending.is_none() => latest.id.next().attempt,
                        None if doomed => latest.id.next().attempt,
                        Some(Kind::NoRunner) | None => latest.id.attempt,
                        Some(_) => continue,
                    }
                }
            };
            self.add(state, planned, attempt, runner);
        }
    }
}

impl Repo {
    pub(super) async fn plan(&mut self) -> Result<()> {
        self.read_requests().await?;
        let pushes = self.plan_pushes().await;
        let pulls = self.plan_pulls().await;
        while let Some(check) = self.reading.reruns.first().cloned() {
            if let Err(why) = self.plan_rerun(&check).await? {
                self.warn_once(&format!("ignored the request to rerun {check}: {why}"));
            }
            self.reading.reruns.remove(0);
        }
        self.advance_cursor().await?;
        if !std::mem::replace(&mut self.outgoing.announced, true) {
            self.runner.store.save()?;
            info!("watching {}", self.name());
        }
        pushes.and(pulls)
    }

    /// `since` is the commit against which `paths` are judged.
    pub(super) async fn make_plan(&mut self, target: Target, source: Source, since: Option<&Oid>) -> Result<Plan> {
        let files = self.forge.workflows(&source.commit).await?;
        let changed = match since.filter(|_| plan::uses_paths(&files, target.event)) {
            // Where git cannot tell, anything may have changed.
            Some(since) => self.forge.git.changed(since, &source.commit).await.ok(),
            None => None,
        };
        let git_ref = source.merge.as_ref().map_or(&target.git_ref, |merge| &merge.git_ref);
        let workflows = plan::plan(&files, target.event, git_ref, changed.as_deref());
        Ok(Plan { target, source, workflows })
    }

    /// `and` changes the state in the same moment, so that no save holds one change without the other.
    pub(super) async fn admit<T>(&mut self, plan: &Plan, and: impl FnOnce(&mut RepoState) -> T) -> Result<()> {
        let found =
            if plan.workflows.is_empty() { Arc::default() } else { self.published(&plan.target.commit).await? };
        self.state(|state| {
            plan.admit(state, &found, &self.runner.name);
            and(state);
        });
        Ok(())
    }

    /// The checks of a commit. It says why any are ignored.
    pub(super) async fn published(&mut self, commit: &Oid) -> Result<Arc<Found>> {
        let found = self.forge.checks(commit).await?;
        for (runner, why) in &found.ignored {
            self.warn_once(&format!("ignored the checks of {} under the name {runner}: {why}", commit.short()));
        }
        Ok(found)
    }
}
