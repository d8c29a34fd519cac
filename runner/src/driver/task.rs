//! One repository's task. It owns the engine, and never waits for anything but the next event.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use knotless_core::check::CheckId;
use knotless_core::engine::{Effect, Engine, Exit, Host, Input, Life};
use knotless_core::time::{Moment, Now};
use tokio::sync::mpsc;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::repository::Repository;
use super::runs::{self, RunHandle};
use super::slots::Slots;
use super::{answers, effects};
use crate::util::{self, lock};

const PACK_EVERY: Duration = Duration::from_secs(3600);
/// While there is work, or the disk is full.
const MEASURE_DISK_EVERY: Duration = Duration::from_millis(1500);

pub struct RepoTask {
    repository: Arc<Repository>,
    engine: Engine,
    /// Where the engine's steady clock starts.
    epoch: Instant,
    slots: Slots,
    /// The effects and runs that are under way. Dropping it ends them.
    under_way: JoinSet<()>,
    /// Filling and packing the mirror, and making room.
    chores: JoinSet<()>,
    runs: HashMap<CheckId, RunHandle>,
    inbox: mpsc::UnboundedReceiver<Input>,
    to_inbox: mpsc::UnboundedSender<Input>,
    next_packing: Instant,
    next_measuring: Instant,
}

impl RepoTask {
    /// It takes the slots of the runs that an earlier life has left.
    pub fn new(repository: Arc<Repository>) -> Self {
        let (to_inbox, inbox) = mpsc::unbounded_channel();
        let epoch = Instant::now();
        let engine = Engine::new(repository.settings(), repository.runner.store.load(&repository.name));
        let mut slots = Slots::new(repository.runner.slots.clone());
        slots.top_up(engine.slots_in_use(), 0);
        Self {
            engine,
            slots,
            repository,
            epoch,
            under_way: JoinSet::new(),
            chores: JoinSet::new(),
            runs: HashMap::new(),
            inbox,
            to_inbox,
            next_packing: epoch + PACK_EVERY,
            next_measuring: epoch,
        }
    }

    pub async fn run(mut self) -> Exit {
        let repository = self.repository.clone();
        let runner = &repository.runner;
        let _watcher = if runner.flags.once { None } else { repository.watch_refs() };
        let mut life = runner.life.subscribe();
        let mut disk_full = runner.disk_gauge.full.subscribe();
        let mut credentials = runner.context.backend.cluster().map(|cluster| cluster.access.subscribe());

        let mut input = None;
        let exit = loop {
            self.decide(input.take());
            if let Some(exit) = self.engine.exit() {
                break exit;
            }
            self.start_chores();

            let wake = self.next_wake();
            let refreshed = async {
                match &mut credentials {
                    Some(credentials) => credentials.changed().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                received = self.inbox.recv() => input = received,
                () = repository.poke.notified() => input = Some(Input::Poke),
                () = repository.mirror().given_up.notified() => input = Some(Input::Poke),
                () = sleep_until(wake) => {}
                () = self.slots.wait_in_line() => {}
                Ok(()) = life.changed() => {}
                Ok(()) = disk_full.changed() => {}
                Ok(()) = refreshed => {}
                panic = first_panic(&mut self.under_way) => std::panic::resume_unwind(panic.into_panic()),
            }
        };

        drop(self);
        // A runner that only ever lives for `--once` would otherwise never get to these.
        if exit.reached && *runner.life.borrow() == Life::Working && !runner.disk_gauge.is_full() {
            repository.own.take_back_logs().await;
            repository.mirror().pack().await;
        }
        exit
    }

    /// Gives the engine all that has happened, and starts what it asks for.
    fn decide(&mut self, first: Option<Input>) {
        let repository = self.repository.clone();
        let deciding = lock(&repository.deciding);

        let mut next = first.or_else(|| self.inbox.try_recv().ok());
        while let Some(input) = next {
            self.engine.handle(self.now(), input);
            next = self.inbox.try_recv().ok();
        }

        let runner = &repository.runner;
        let host = Host {
            life: runner.life.borrow().clone(),
            slots: self.slots.top_up(self.engine.slots_in_use(), self.engine.slots_wanted()),
            has_runs: runner.slots.available_permits() < runner.flags.jobs.into(),
            disk_full: runner.disk_gauge.full.borrow().clone(),
            credentials: runner.credentials(),
        };
        let effects = self.engine.poll(self.now(), host);
        self.slots.settle(self.engine.slots_in_use(), self.engine.lacks_slot());
        drop(deciding);

        // Before the effects, so that the page never lags behind what has been published.
        if runner.flags.listen.is_some() {
            repository.status.send_replace(Arc::new(self.engine.status()));
        }
        for effect in effects {
            self.carry_out(effect);
        }
        if self.engine.is_idle() {
            repository.mirror().objects.close_if_unused();
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        let repository = self.repository.clone();
        match effect {
            Effect::Look => self.spawn(effects::look(repository)),
            Effect::Ask(query) => self.spawn(answers::answer(repository, query)),
            Effect::Save(state) => self.spawn(effects::save(repository, state)),
            Effect::ReadClaims => self.spawn(effects::read_claims(repository)),
            Effect::PushClaims { old, claims, repository: id } => {
                self.spawn(effects::push_claims(repository, old, claims, id))
            }
            Effect::PushChecks(update) => self.spawn(effects::push_checks(repository, update)),
            Effect::PushLogs(update) => self.spawn(effects::push_logs(repository, update)),
            Effect::Append { parent, actions, repository: id } => {
                self.spawn(effects::append(repository, parent, actions, id))
            }
            Effect::Land(batch, permit) => self.spawn(effects::land(repository, batch, permit)),
            Effect::Close(check, relations) => self.spawn(effects::close(repository, check, relations)),
            Effect::Report(channel, report) => self.spawn(effects::report(repository, channel, report)),
            Effect::Start(order) => {
                let id = order.check.clone();
                let (handle, run) = runs::start(repository, order, self.to_inbox.clone());
                self.runs.insert(id, handle);
                self.spawn(run);
            }
            Effect::Clear(id, sandbox) => {
                let run = self.runs.remove(&id);
                self.spawn(runs::clear(repository, id, sandbox, run));
            }
            Effect::Signal(id, signal) => {
                if let Some(run) = self.runs.get(&id) {
                    run.signal(signal);
                }
            }
            Effect::Expose(id, answer) => {
                if let Some(run) = self.runs.get(&id) {
                    run.answer_exposing(answer);
                }
            }
            Effect::Info(line) => info!("{line}"),
            Effect::Warn(line) => warn!("{line}"),
        }
    }

    fn spawn(&mut self, effect: impl Future<Output = Input> + Send + 'static) {
        let inbox = self.to_inbox.clone();
        self.under_way.spawn(async move {
            // Nobody listens once the engine has ended.
            let _ = inbox.send(effect.await);
        });
    }

    fn start_chores(&mut self) {
        while self.chores.try_join_next().is_some() {}
        let now = Instant::now();
        let gauge = &self.repository.runner.disk_gauge;

        if self.repository.own.lacks_logs() && self.chores.is_empty() {
            let repository = self.repository.clone();
            self.chores.spawn(async move { repository.own.take_back_logs().await });
        }

        if self.next_measuring <= now {
            self.next_measuring = now + MEASURE_DISK_EVERY;
            if gauge.needs_measuring() {
                let runner = self.repository.runner.clone();
                self.chores.spawn(async move { _ = runner.disk_gauge.measure().await });
            }
        }

        let is_packing_due = self.next_packing <= now || self.repository.mirror().wants_packing();
        if is_packing_due && self.chores.is_empty() && !gauge.is_full() {
            self.next_packing = now + PACK_EVERY;
            let repository = self.repository.clone();
            self.chores.spawn(async move { repository.mirror().pack().await });
        }
    }

    fn next_wake(&self) -> Instant {
        // The engine's time may be as far off as a duration can be.
        let wake = self.epoch + self.engine.next_wake().0.min(self.epoch.elapsed() + PACK_EVERY);
        let watches_disk = !self.engine.is_idle() || self.repository.runner.disk_gauge.is_full();
        if watches_disk { wake.min(self.next_measuring) } else { wake }
    }

    fn now(&self) -> Now {
        Now { steady: Moment(self.epoch.elapsed()), wall: util::now() }
    }
}

/// The engine would wait for ever for the answer to an effect that has panicked.
async fn first_panic(tasks: &mut JoinSet<()>) -> JoinError {
    loop {
        match tasks.join_next().await {
            Some(Err(error)) if error.is_panic() => return error,
            Some(_) => {}
            None => pending().await,
        }
    }
}
