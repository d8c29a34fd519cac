//! One repository's task. Every wake-up runs the same tick over stored state, so a missed event heals.

mod looking;

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use knotless_core::board::{Stage, Work};
use knotless_core::check::CheckId;
use knotless_core::record::Authority;
use knotless_core::trust::Trust;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::publishing::Outgoing;
use super::queues::Assessments;
use super::records::Reading;
use super::sharing::Sharing;
use super::shutdown::Life;
use super::{Runner, Watched};
use crate::forge::Forge;
use crate::git::{Git, Remote};
use crate::run::Signal;
use crate::state::RepoState;
use crate::util::{WarnOnce, lock};

/// While there is work: how often logs, claims and timeouts get a look.
const BUSY_TICK: Duration = Duration::from_millis(500);
const REPLAN_AFTER: Duration = Duration::from_secs(20);
const HOUSEKEEPING: Duration = Duration::from_secs(3600);

pub struct Repo {
    pub(super) runner: Arc<Runner>,
    pub(super) watched: Arc<Watched>,
    pub(super) forge: Forge,
    pub(super) reading: Reading,
    pub(super) sharing: Sharing,
    pub(super) outgoing: Outgoing,
    pub(super) assessments: Assessments,
    pub(super) runs: JoinSet<()>,
    pub(super) signals: HashMap<CheckId, watch::Sender<Signal>>,
    /// A slot that came free while we waited for one.
    pub(super) slot: Option<OwnedSemaphorePermit>,
    pub(super) wants_slot: bool,
    pub(super) token_has_worked: bool,
    /// The last successful look, and whether that was in this very tick.
    pub(super) looked: Option<Instant>,
    pub(super) fresh: bool,
    /// What we have just done changed the remote, or found it changed.
    pub(super) look_again: bool,
    fingerprint: Option<(u64, u64)>,
    /// The last look found something that has yet to be planned for.
    pub(super) unplanned: bool,
    unreachable: WarnOnce,
    trouble: WarnOnce,
    /// How many ticks in a row have asked for another look, and found nothing moved.
    spins: u32,
    jammed: WarnOnce,
    /// A ref that could not be planned for is not tried at every tick.
    replan: Option<Instant>,
}

pub struct Ended {
    pub reached: bool,
    pub passed: bool,
}

impl Repo {
    pub fn new(runner: Arc<Runner>, watched: Arc<Watched>, records: Option<Remote>) -> Self {
        let git = Git { dir: runner.shop.disk.mirror(&watched.name), interactive: false };
        let authority =
            Authority { trust: Trust::Absent, own: Some((runner.name.clone(), runner.keys.public.clone())) };
        let started = runner.store.repo(&watched.name, |state| {
            state.board.iter().filter(|work| work.stage == Stage::Started).map(|work| work.id().key()).collect()
        });
        Self {
            forge: Forge::new(git, watched.remote.clone(), records, authority),
            sharing: Sharing::new(runner.flags.claim_timeout, started),
            reading: Reading::default(),
            outgoing: Outgoing::default(),
            assessments: Assessments::default(),
            runs: JoinSet::new(),
            signals: HashMap::new(),
            slot: None,
            wants_slot: false,
            token_has_worked: false,
            looked: None,
            fresh: false,
            look_again: false,
            fingerprint: None,
            unplanned: true,
            unreachable: WarnOnce::default(),
            trouble: WarnOnce::default(),
            spins: 0,
            jammed: WarnOnce::default(),
            replan: None,
            runner,
            watched,
        }
    }

    pub async fn run(mut self) -> Ended {
        let _watcher = (!self.runner.flags.once).then(|| self.watch_refs());
        let (runner, watched) = (self.runner.clone(), self.watched.clone());
        let (mut life, mut credentials) =
            (runner.life.subscribe(), runner.shop.backend.cluster().map(|cluster| cluster.access.subscribe()));
        let (mut sweep, mut housekeeping, mut chores) = (Instant::now(), Instant::now() + HOUSEKEEPING, JoinSet::new());
        loop {
            let due = std::mem::take(&mut self.look_again) || sweep <= Instant::now();
            if due {
                sweep = Instant::now() + runner.flags.sweep;
            }
            let before = self.forge.snapshot();
            self.tick(due).await;
            let pause = self.note_progress(self.forge.snapshot() != before);
            if self.is_done() {
                // A runner that only ever lives for `--once` would otherwise never get to it.
                if self.is_working() && self.looked.is_some() {
                    self.forge.housekeeping().await;
                }
                let troubled = self.is_troubled() || self.reading.rewind.is_raised();
                return Ended { reached: self.looked.is_some(), passed: !troubled && self.outgoing.all_passed() };
            }
            if housekeeping <= Instant::now() {
                while chores.try_join_next().is_some() {}
                housekeeping += HOUSEKEEPING;
                chores.spawn(self.forge.housekeeping());
            }
            let next = match pause {
                Some(Duration::ZERO) => continue,
                Some(pause) => Instant::now() + pause,
                None if self.is_busy() => sweep.min(Instant::now() + BUSY_TICK),
                None => sweep,
            };
            let refreshed = async {
                if let Some(credentials) = &mut credentials { credentials.changed().await } else { pending().await }
            };
            tokio::select! {
                () = sleep_until(next) => {}
                () = watched.poke.notified() => self.look_again = true,
                () = watched.wake.notified() => {}
                Some(_) = self.runs.join_next() => {}
                Ok(slot) = runner.slots.clone().acquire_owned(), if self.wants_slot => self.slot = Some(slot),
                Ok(()) = life.changed() => {}
                Ok(()) = refreshed => {}
            }
        }
    }

    /// How long to pause before looking again, if the tick asked for that. To lose a race for a ref again and again,
    /// while nothing on the remote moves, is no race.
    fn note_progress(&mut self, moved: bool) -> Option<Duration> {
        self.spins = if self.look_again && !moved { self.spins + 1 } else { 0 };
        if self.spins < 10 {
            self.jammed.clear();
        } else {
            let advice = "look there for a leftover .lock file, or a hook";
            self.jammed
                .raise(format!("{}: the remote will not move a ref, though nobody else has; {advice}", self.name()));
        }
        let pause = Duration::from_millis(50) * ((1 << self.spins.saturating_sub(3).min(8)) - 1);
        self.look_again.then_some(pause)
    }

    fn is_troubled(&self) -> bool {
        [&self.unreachable, &self.jammed, &self.trouble].into_iter().any(WarnOnce::is_raised)
    }

    async fn tick(&mut self, look: bool) {
        (self.fresh, self.wants_slot) = (false, false);
        self.pass_on_signals();
        if look && (self.is_working() || self.sharing.holds_any()) {
            // Others can use the slot while this remote takes its time.
            self.slot = None;
            self.look().await;
        }
        self.unplanned |= self.replan.is_some_and(|time| time <= Instant::now());
        let quiet = !self.unplanned && !self.is_busy() && self.state(|state| state.board.iter().next().is_none());
        if self.looked.is_some() && !quiet {
            match self.act().await {
                Ok(()) if self.replan.is_some() => {}
                Ok(()) => _ = self.trouble.clear(),
                Err(error) => self.trouble.raise(format!("{}: {error:#}", self.name())),
            }
            // Even after a failure above: results must not wait on it.
            self.publish().await;
            self.release_claims().await;
        }
        self.slot = None;
        if self.is_busy() {
            self.forge.objects.close()
        } else {
            self.forge.rest()
        }
        let trouble = [&self.unreachable, &self.jammed, &self.trouble, &self.reading.rewind, &self.outgoing.trouble]
            .into_iter()
            .find_map(WarnOnce::message);
        lock(&self.watched.outlook).trouble = trouble.map(str::to_owned);
    }

    async fn act(&mut self) -> Result<()> {
        let mut planned = Ok(());
        if self.unplanned && self.is_working() {
            self.read_trust().await?;
            self.resume_publishing().await?;
            // A ref that cannot be planned for must not stop the runs that have been.
            planned = self.plan().await;
            (self.unplanned, self.replan) = (false, planned.is_err().then(|| Instant::now() + REPLAN_AFTER));
        }
        if self.outgoing.publisher.is_none() {
            return planned;
        }
        self.observe_claims().await?;
        self.reconcile().await?;
        let driven = self.drive_queues().await;
        self.pass_on_signals();
        self.schedule().await?;
        planned.and(driven).and(self.runner.store.save().map_err(Into::into))
    }

    fn is_busy(&self) -> bool {
        let has_work = self.state(|state| state.board.iter().any(Work::is_pending));
        has_work || !self.runs.is_empty() || self.has_queues() || self.sharing.holds_any() || self.outgoing.is_behind()
    }

    fn is_done(&self) -> bool {
        if !self.runs.is_empty() {
            return false;
        }
        let stuck = self.is_troubled() || self.sharing.is_blocked() || self.looked.is_none() && !self.is_working();
        let holds_up_a_queue = |work: &Work| self.has_queues() && work.id().target.trusted_ref().is_none();
        let is_ours = |work: &Work| {
            work.is_pending()
                && (work.rules.allow(&self.runner.name) || work.stage != Stage::Waiting || holds_up_a_queue(work))
        };
        let expects = self.state(|state| state.board.iter().any(is_ours)) || self.assessments.is_driven_elsewhere();
        // A run may have ended since this tick's publishing.
        let unseen =
            self.state(|state| state.board.iter().any(|work| !work.is_pending() && !self.outgoing.has_seen(work)));
        let settled = stuck || !(unseen || self.is_working() && (self.look_again || expects));
        settled && (self.runner.flags.once || !self.is_working())
    }

    pub(super) fn is_working(&self) -> bool {
        *self.runner.life.borrow() == Life::Working
    }

    pub(super) fn is_reachable(&self) -> bool {
        !self.unreachable.is_raised()
    }

    pub(super) fn name(&self) -> &str {
        &self.watched.name
    }

    pub(super) fn state<T>(&self, act: impl FnOnce(&mut RepoState) -> T) -> T {
        self.runner.store.repo(self.name(), act)
    }

    /// Whether a task of this process is running it.
    pub(super) fn is_live(&self, id: &CheckId) -> bool {
        self.signals.get(id).is_some_and(|signal| !signal.is_closed())
    }

    fn pass_on_signals(&mut self) {
        self.signals.retain(|_, signal| !signal.is_closed());
        let life = self.runner.life.borrow().clone();
        let ending = if let Life::Cancelling(cause) = &life { Some(cause.clone().into()) } else { None };
        for (id, signal) in &self.signals {
            let cancel =
                self.state(|state| state.board.get(id).and_then(|work| work.cancel.clone())).or(ending.clone());
            signal.send_if_modified(|signal| {
                let next = Signal { cancel: signal.cancel.clone().or(cancel), draining: life != Life::Working };
                std::mem::replace(signal, next.clone()) != next
            });
        }
    }
}
