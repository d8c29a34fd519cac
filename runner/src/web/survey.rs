//! Finding checks: on the boards until they are published, and in the history from then on.
//!
//! A check is kept in the history before it leaves its board, so a search that starts with the boards misses none.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use knotless_core::board::{Stage, Work};
use knotless_core::check::{Check, CheckId};

use crate::disk::{EndedCheck, History};
use crate::util::lock;
use crate::watch::Runner;

const RECENT: usize = 40;
/// How far a check's page looks for other attempts, in each direction.
const NEARBY_ATTEMPTS: u32 = 20;
/// Only expiry and eviction change the history behind the boards' back.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Seen {
    pub repository: String,
    pub check: Check,
    /// `None` once it has left its board.
    pub stage: Option<Stage>,
}

impl Seen {
    pub fn name(&self) -> String {
        History::name(&self.repository, &self.check.id)
    }

    fn is(&self, repository: &str, id: &CheckId) -> bool {
        self.repository == repository && self.check.id == *id
    }
}

impl From<EndedCheck> for Seen {
    fn from(EndedCheck { repository, check }: EndedCheck) -> Self {
        Self { repository, check, stage: None }
    }
}

/// `wanted` is called under the state's lock, so it must be quick.
pub fn on_boards(runner: &Runner, wanted: impl Fn(&str, &Work) -> bool) -> Vec<Seen> {
    let mut found = Vec::new();
    for name in runner.repositories.iter().map(|watched| &watched.name) {
        let seen =
            |work: &Work| Seen { repository: name.clone(), check: work.check.clone(), stage: Some(work.stage.clone()) };
        runner.store.repo(name, |state| {
            found.extend(state.board.iter().filter(|work| work.stage != Stage::Yielded && wanted(name, work)).map(seen))
        });
    }
    found
}

pub fn named(runner: &Runner, name: &str) -> Option<Seen> {
    let dir = runner.shop.disk.history.named(name)?;
    on_boards(runner, |_, _| true).into_iter().find(|seen| seen.name() == name).or_else(|| dir.kept().map(Seen::from))
}

/// The attempts at the same workflow and target, this one among them, latest first.
pub fn attempts(runner: &Runner, Seen { repository, check, .. }: &Seen) -> Vec<Seen> {
    let board = on_boards(runner, |name, work| name == repository && work.id().target == check.id.target);
    let find = |attempt| {
        let id = CheckId { attempt, ..check.id.clone() };
        let pending = board.iter().find(|seen| seen.is(repository, &id)).cloned();
        pending.or_else(|| runner.shop.disk.history.of(repository, &id).kept().map(Seen::from))
    };
    let this = check.id.attempt;
    (this.saturating_sub(NEARBY_ATTEMPTS)..=this.saturating_add(NEARBY_ATTEMPTS)).rev().filter_map(find).collect()
}

/// The newest part of the history. Finding it means dating every kept run, so that is done only after a change.
#[derive(Default)]
pub struct Recent(Mutex<Option<Listing>>);

struct Listing {
    made: Instant,
    /// How many checks had ended, and which of those were still on a board.
    epoch: (u64, Vec<CheckId>),
    checks: Vec<Seen>,
}

impl Recent {
    /// The checks that have yet to end, oldest first, and the latest that have, newest first.
    pub fn survey(&self, runner: &Runner) -> (Vec<Seen>, Vec<Seen>) {
        let count = lock(&runner.metrics).runs.values().sum();
        let (mut ended, mut pending): (Vec<_>, Vec<_>) =
            on_boards(runner, |_, _| true).into_iter().partition(|seen| seen.check.status.has_ended());
        let epoch = (count, ended.iter().map(|seen| seen.check.id.clone()).collect());

        let mut listing = lock(&self.0);
        listing.take_if(|old| old.epoch != epoch || old.made.elapsed() > TRUSTED_FOR);
        let listing = listing.get_or_insert_with(|| {
            let checks = runner.shop.disk.history.ended().take(RECENT).map(Seen::from).collect();
            Listing { made: Instant::now(), epoch, checks }
        });
        let is_new = |kept: &&Seen| !pending.iter().chain(&ended).any(|seen| seen.is(&kept.repository, &kept.check.id));
        let kept: Vec<_> = listing.checks.iter().filter(is_new).cloned().collect();

        ended.extend(kept);
        ended.sort_by_key(|seen| std::cmp::Reverse(seen.check.created));
        ended.truncate(RECENT);
        pending.sort_by_key(|seen| seen.check.created);
        (pending, ended)
    }
}
