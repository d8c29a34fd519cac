//! Finding checks: on the boards until they are published, and in the history from then on.
//!
//! A check is kept in the history before it leaves its board, so a search that starts with the boards misses none.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use knotless_core::board::Stage;
use knotless_core::check::{Check, CheckId};

use crate::disk::{EndedCheck, History};
use crate::status::RunnerStatus;
use crate::util::lock;

const RECENT: usize = 40;
/// How far a check's page looks for other attempts, in each direction.
const NEARBY_ATTEMPTS: u32 = 20;
/// Only expiry and eviction change the history behind the boards' back.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct ShownCheck {
    pub repository: String,
    pub check: Check,
    /// `None` once it has left its board.
    pub stage: Option<Stage>,
}

impl ShownCheck {
    pub fn name(&self) -> String {
        History::name(&self.repository, &self.check.id)
    }

    fn is(&self, repository: &str, id: &CheckId) -> bool {
        self.repository == repository && self.check.id == *id
    }
}

impl From<EndedCheck> for ShownCheck {
    fn from(EndedCheck { repository, check }: EndedCheck) -> Self {
        Self { repository, check, stage: None }
    }
}

pub fn on_boards(runner: &RunnerStatus, wanted: impl Fn(&str, &Check) -> bool) -> Vec<ShownCheck> {
    let mut found = Vec::new();
    for repository in &runner.repositories {
        let name = &repository.name;
        for (check, stage) in &repository.status().checks {
            if *stage != Stage::Yielded && wanted(name, check) {
                found.push(ShownCheck { repository: name.clone(), check: check.clone(), stage: Some(stage.clone()) });
            }
        }
    }
    found
}

pub fn named(runner: &RunnerStatus, name: &str) -> Option<ShownCheck> {
    let dir = runner.files_named(name)?;
    on_boards(runner, |_, _| true)
        .into_iter()
        .find(|shown| shown.name() == name)
        .or_else(|| dir.kept().map(ShownCheck::from))
}

/// The attempts at the same workflow and target, this one among them, latest first.
pub fn attempts(runner: &RunnerStatus, ShownCheck { repository, check, .. }: &ShownCheck) -> Vec<ShownCheck> {
    let board = on_boards(runner, |name, other| name == repository && other.id.target == check.id.target);
    let find = |attempt| {
        let id = CheckId { attempt, ..check.id.clone() };
        let pending = board.iter().find(|shown| shown.is(repository, &id)).cloned();
        pending.or_else(|| runner.files_of(repository, &id).kept().map(ShownCheck::from))
    };
    let this = check.id.attempt;
    (this.saturating_sub(NEARBY_ATTEMPTS)..=this.saturating_add(NEARBY_ATTEMPTS)).rev().filter_map(find).collect()
}

/// The newest part of the history. Finding it means dating every kept run, so that is done only after a change.
#[derive(Default)]
pub struct Recent(Mutex<Option<RecentChecks>>);

struct RecentChecks {
    made: Instant,
    /// How many checks had ended, and which of those were still on a board.
    epoch: (u64, Vec<CheckId>),
    checks: Vec<ShownCheck>,
}

impl Recent {
    /// The checks that have yet to end, oldest first, and the latest that have, newest first.
    pub fn survey(&self, runner: &RunnerStatus) -> (Vec<ShownCheck>, Vec<ShownCheck>) {
        let count = runner.metrics().runs.values().sum();
        let (mut ended, mut pending): (Vec<_>, Vec<_>) =
            on_boards(runner, |_, _| true).into_iter().partition(|shown| shown.check.status.has_ended());
        let epoch = (count, ended.iter().map(|shown| shown.check.id.clone()).collect());

        let mut listing = lock(&self.0);
        listing.take_if(|old| old.epoch != epoch || old.made.elapsed() > TRUSTED_FOR);
        let listing = listing.get_or_insert_with(|| {
            let checks = runner.ended().take(RECENT).map(ShownCheck::from).collect();
            RecentChecks { made: Instant::now(), epoch, checks }
        });
        let is_new =
            |kept: &&ShownCheck| !pending.iter().chain(&ended).any(|shown| shown.is(&kept.repository, &kept.check.id));
        let kept: Vec<_> = listing.checks.iter().filter(is_new).cloned().collect();

        ended.extend(kept);
        ended.sort_by_key(|shown| std::cmp::Reverse(shown.check.created));
        ended.truncate(RECENT);
        pending.sort_by_key(|shown| shown.check.created);
        (pending, ended)
    }
}
