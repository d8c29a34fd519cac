//! Finding checks: on the boards until they are published, and in the history from then on.
//!
//! A check is kept in the history before it leaves its board, so a search that starts with the boards misses none.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use knotless_core::board::Stage;
use knotless_core::check::{Check, Relations, Status, Target};
use knotless_core::engine::BoardCheck;
use knotless_core::time::Timestamp;

use crate::disk::{CheckSummary, CommitSummary, EndedCheck, History, KeptChecks};
use crate::status::RunnerStatus;
use crate::util;

/// All of the runner's checks at one moment.
#[derive(Clone)]
pub struct Survey {
    /// Those that the history does not tell of, newest first.
    on_boards: Vec<CheckSummary>,
    /// Kept under the name of one that is pending again, which takes a lost state.
    outdated: HashSet<String>,
    kept: Arc<KeptChecks>,
}

impl Survey {
    pub fn of(runner: &RunnerStatus) -> Self {
        let mut on_boards = Vec::new();
        for repository in &runner.repositories {
            for shown @ BoardCheck { check, relations, .. } in &repository.status().checks {
                let name = History::name(&repository.name, &check.id);
                let ended = check.status.has_ended().then(util::now);
                let summary = CheckSummary::new(name, &repository.name, check, relations, ended);
                on_boards.push(CheckSummary { reason: reason(shown), ..summary });
            }
        }

        let kept = runner.ended();
        let is_kept =
            |check: &&CheckSummary| kept.at(check.id.target.commit.as_str()).any(|kept| kept.name == check.name);
        let mut outdated: HashSet<_> = on_boards.iter().filter(is_kept).map(|check| check.name.clone()).collect();
        // Only the history knows when a check ended.
        on_boards.retain(|check| check.ended.is_none() || !outdated.remove(&check.name));
        on_boards.sort_by_key(|check| (check.ended.is_some(), Reverse(check.created)));
        Self { on_boards, outdated, kept }
    }

    /// Adds what other runners have published, in place of the checks that only wait for it here.
    pub fn with_others(mut self, repository: &str, checks: &[Check]) -> Self {
        let mut checks = Vec::from_iter(checks);
        checks.sort_by_key(|check| Reverse(check.precedence()));
        for check in checks {
            let name = History::name(repository, &check.id);
            if check.status != Status::Queued {
                self.on_boards.retain(|own| own.name != name || own.status != Status::Queued);
            }
            if self.at(check.id.target.commit.as_str()).all(|known| known.name != name) {
                let ended = check.status.has_ended().then(|| check.created + check.duration());
                let summary = CheckSummary::new(name, repository, check, &Relations::default(), ended);
                let reason = format!("on the runner {}: {}", check.runner, check.reason);
                self.on_boards.push(CheckSummary { reason, is_elsewhere: true, ..summary });
            }
        }
        self
    }

    /// Those that are pending, newest first, and then the others, by when they ended.
    pub fn checks(&self) -> impl Iterator<Item = &CheckSummary> {
        self.on_boards.iter().chain(self.kept.all().filter(|check| !self.outdated.contains(&check.name)))
    }

    /// Those of the commits whose ids begin so, in no order.
    pub fn at<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a CheckSummary> {
        let kept = self.kept.at(prefix).filter(|check| !self.outdated.contains(&check.name));
        self.on_boards.iter().filter(move |check| check.is_at(prefix)).chain(kept)
    }

    /// Every attempt at every workflow, in no order.
    pub fn of_target<'a>(&'a self, repository: &'a str, target: &'a Target) -> impl Iterator<Item = &'a CheckSummary> {
        self.at(target.commit.as_str())
            .filter(move |check| check.id.target == *target && check.repository == repository)
    }

    /// Oldest first.
    pub fn pending(&self) -> impl Iterator<Item = &CheckSummary> {
        self.on_boards.iter().rev().filter(|check| check.ended.is_none())
    }
}

/// The latest of each workflow, in the order of their names. A scheduled run hides no push's, nor the other way round.
pub fn latest_by_workflow<'a>(checks: impl IntoIterator<Item = &'a CheckSummary>) -> Vec<&'a CheckSummary> {
    let row = |check: &'a CheckSummary| (&check.id.workflow, check.id.target.event.is_scheduled());
    let mut checks = Vec::from_iter(checks);
    checks.sort_by_key(|check| (row(check), Reverse((check.created, check.id.attempt))));
    checks.dedup_by_key(|check| row(check));
    checks
}

/// All that is known of one check.
pub struct WholeCheck {
    pub repository: String,
    pub check: Check,
    pub relations: Relations,
    /// Unless it is pending, or the first release kept it.
    pub ended: Option<Timestamp>,
    pub commit: Option<CommitSummary>,
    /// It is still on its board.
    pub may_change: bool,
}

impl WholeCheck {
    pub fn named(runner: &RunnerStatus, name: &str) -> Option<Self> {
        let on_board = runner.repositories.iter().find_map(|repository| {
            let status = repository.status();
            let found = status.checks.iter().find(|shown| History::name(&repository.name, &shown.check.id) == name)?;
            Some((repository.name.clone(), found.clone()))
        });
        let kept = runner.files_named(name)?.kept();

        let Some((repository, shown)) = on_board else {
            let EndedCheck { repository, check, ended, relations, commit } = kept?;
            return Some(Self { repository, check, relations, ended, commit, may_change: false });
        };
        let ended = kept.and_then(|kept| kept.ended).filter(|_| shown.check.status.has_ended());
        let check = Check { reason: reason(&shown), ..shown.check };
        Some(Self { repository, check, relations: shown.relations, ended, commit: None, may_change: true })
    }
}

fn reason(shown: &BoardCheck) -> String {
    match &shown.stage {
        Stage::Elsewhere(runner) => format!("claimed by the runner {runner}"),
        _ => shown.check.reason.clone(),
    }
}
