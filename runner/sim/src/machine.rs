//! A runner's machine: its disk, its clocks, its token, and the process that holds an engine.

mod faults;
mod mirror;
mod pushes;
mod reports;
mod resuming;
mod sandbox;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use knotless_core::check::{Check, CheckId, LogRef};
use knotless_core::engine::{Credentials, Effect, Engine, Exit, Host, Input, Life, MirrorState, RepoStatus, Settings};
use knotless_core::names::{RefName, RunnerName};
use knotless_core::report::Channel;
use knotless_core::state::RepoState;
use knotless_core::time::{Moment, Now, Timestamp};
use knotless_core::trust::Key;

use self::mirror::Mirror;
pub use self::reports::{Listeners, Told};
use self::resuming::LeftSandbox;
use self::sandbox::Sandbox;
use crate::git::hash;
use crate::records::key_of;
use crate::world::{World, tell};

/// When every simulation begins, in milliseconds since 1970.
pub const EPOCH: u64 = 1_800_000_000_000;

/// A runner's command line.
#[derive(Clone)]
pub struct Flags {
    /// As under Kubernetes and Docker, and not under the shell.
    pub sandboxes_last: bool,
    /// It has a command and a git host to report to.
    pub reports: bool,
    pub pulls: bool,
    pub jobs: usize,
    pub batch_max: usize,
    pub sweep: Duration,
    pub claim_timeout: Duration,
    pub start_timeout: Duration,
    pub agent_timeout: Duration,
    /// The remote is on its machine, so it hears of each push at once.
    pub is_local: bool,
    pub once: bool,
}

impl Default for Flags {
    fn default() -> Self {
        Self {
            sandboxes_last: false,
            reports: false,
            pulls: true,
            jobs: 4,
            batch_max: 8,
            sweep: Duration::from_secs(10),
            claim_timeout: Duration::from_secs(120),
            start_timeout: Duration::from_secs(1800),
            agent_timeout: Duration::from_secs(600),
            is_local: true,
            once: false,
        }
    }
}

pub struct Machine {
    pub name: RunnerName,
    key: Key,
    pub flags: Flags,
    pub disk: Disk,
    backup: Option<Disk>,
    pub process: Option<Process>,
    /// The sandboxes that no process is attached to.
    pub left: BTreeMap<CheckId, LeftSandbox>,
    lives: u64,
    exit: Option<Exit>,
    /// How far its wall clock is ahead, in milliseconds.
    skew: i64,
    token: u32,
    is_token_dead: bool,
    /// It cannot reach the remote.
    is_cut_off: bool,
    /// Kept only with the story.
    log: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Disk {
    pub state: Option<Rc<RepoState>>,
    mirror: Option<Mirror>,
    /// Each log's length.
    logs: HashMap<CheckId, u64>,
    room: Room,
    /// The refs whose new commits do not fit.
    oversized: BTreeSet<RefName>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Room {
    #[default]
    Plenty,
    UnderFloor,
    /// Nothing can be written.
    None,
}

pub struct Process {
    pub engine: Engine,
    life: Life,
    inbox: Vec<Input>,
    sandboxes: BTreeMap<CheckId, Sandbox>,
    /// When the next poll is.
    alarm: Option<Duration>,
    paused_until: Duration,
    /// How long its steady clock has stood still.
    suspended: Duration,
    /// It dies after so many more effects.
    fuse: Option<usize>,
    /// The mirror as it was opened.
    opened: Option<MirrorState>,
    /// Polls in a row at one time.
    spins: (Duration, u32),
}

impl Machine {
    /// No step is at work, and it has not been paused since then.
    pub fn is_still(&self, since: Duration) -> bool {
        let is_still = |process: &Process| process.sandboxes.values().all(Sandbox::is_held);
        self.process.as_ref().is_none_or(|process| process.paused_until <= since && is_still(process))
    }

    /// As it would be read back.
    pub fn stored_state(&self) -> serde_json::Value {
        serde_json::to_value(self.disk.state.as_deref()).expect("a state serializes")
    }
}

impl World {
    fn machine(&mut self, name: &str) -> usize {
        self.machines.iter().position(|machine| *machine.name == *name).unwrap_or_else(|| {
            self.machines.push(Machine {
                name: name.into(),
                key: key_of(name),
                flags: Flags::default(),
                disk: Disk::default(),
                backup: None,
                process: None,
                left: BTreeMap::new(),
                lives: 0,
                exit: None,
                skew: 0,
                token: 0,
                is_token_dead: false,
                is_cut_off: false,
                log: Vec::new(),
            });
            self.machines.len() - 1
        })
    }

    #[track_caller]
    fn find_machine(&self, name: &str) -> &Machine {
        self.machines.iter().find(|machine| *machine.name == *name).unwrap_or_else(|| panic!("no runner is {name}"))
    }

    /// They hold from its next start.
    pub fn flags(&mut self, runner: &str) -> &mut Flags {
        let index = self.machine(runner);
        &mut self.machines[index].flags
    }

    /// Starts a runner, and waits until it is watching.
    #[track_caller]
    pub fn start(&mut self, runner: &str) {
        let before =
            self.machines.iter().find(|machine| *machine.name == *runner).map_or(0, |machine| machine.log.len());
        self.spawn(runner);
        self.wait_until("the runner to watch", |world| {
            world.find_machine(runner).log[before..].iter().any(|line| line.starts_with("watching"))
        });
    }

    /// Runs a runner with `--once` to its end. [`Self::log`] then has that life alone.
    #[track_caller]
    pub fn once(&mut self, runner: &str) -> Exit {
        let index = self.machine(runner);
        self.machines[index].log.clear();
        self.flags(runner).once = true;
        self.spawn(runner);
        self.flags(runner).once = false;
        self.wait_for_exit(runner)
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self, runner: &str) -> Exit {
        self.wait_until("the runner to exit", |world| !world.is_running(runner));
        self.find_machine(runner).exit.expect("it was killed")
    }

    /// Starts a runner, unless it is running.
    pub fn spawn(&mut self, runner: &str) {
        let index = self.machine(runner);
        if self.is_running(runner) {
            return;
        }
        tell!(self, "{runner} starts");
        let seed = self.rng.u64(..);
        let machine = &mut self.machines[index];
        let stored =
            machine.disk.state.as_deref().map(|state| serde_json::to_string(state).expect("a state serializes"));
        let state = stored.map(|text| serde_json::from_str(&text).expect("a stored state opens")).unwrap_or_default();
        machine.clear_strays(&state);
        let flags = &machine.flags;
        let settings = Settings {
            runner: machine.name.clone(),
            key: machine.key.clone(),
            repository: "app".to_owned(),
            address: "app".to_owned(),
            restore_command: "git push --force app".to_owned(),
            requests_ref: "refs/knotless/requests",
            recipient: format!("age-{runner}"),
            is_local: flags.is_local,
            sandboxes_last: flags.sandboxes_last,
            channels: if flags.reports { vec![Channel::Command, Channel::Host] } else { Vec::new() },
            page: None,
            pulls: flags.pulls,
            once: flags.once,
            batch_max: flags.batch_max,
            sweep: flags.sweep,
            claim_timeout: flags.claim_timeout,
            start_timeout: flags.start_timeout,
            agent_timeout: flags.agent_timeout,
            seed,
        };
        machine.lives += 1;
        machine.exit = None;
        machine.process = Some(Process {
            engine: Engine::new(settings, state),
            life: Life::Working,
            inbox: Vec::new(),
            sandboxes: BTreeMap::new(),
            alarm: None,
            paused_until: Duration::ZERO,
            suspended: Duration::ZERO,
            fuse: None,
            opened: None,
            spins: Default::default(),
        });
        self.checker.started(index);
        self.wake(index, Duration::ZERO);
    }

    pub fn is_running(&self, runner: &str) -> bool {
        self.machines.iter().any(|machine| *machine.name == *runner && machine.process.is_some())
    }

    /// It is draining, or about to be killed.
    pub(crate) fn is_going_down(&self, runner: &str) -> bool {
        let process = self.find_machine(runner).process.as_ref();
        process.is_some_and(|process| process.life != Life::Working || process.fuse.is_some())
    }

    pub fn log(&self, runner: &str) -> String {
        self.find_machine(runner).log.join("\n")
    }

    /// What its status page is given.
    #[track_caller]
    pub fn status(&self, runner: &str) -> RepoStatus {
        self.find_machine(runner).process.as_ref().expect("it is not running").engine.status()
    }

    fn with_machine(&mut self, runner: &str, change: impl FnOnce(&mut Machine)) {
        let index = self.machine(runner);
        change(&mut self.machines[index]);
        self.wake(index, Duration::ZERO);
    }

    fn with_process(&mut self, runner: &str, change: impl FnOnce(&mut Process)) {
        self.with_machine(runner, |machine| machine.process.iter_mut().next().map_or((), change));
    }

    pub(crate) fn poke_all(&mut self) {
        self.poke_others(usize::MAX);
    }

    fn poke_others(&mut self, except: usize) {
        for index in (0..self.machines.len()).filter(|index| *index != except) {
            if self.machines[index].flags.is_local {
                self.deliver(index, Input::Poke);
            }
        }
    }

    /// Something that happens in the machine's present process: not once that has died, nor while it is paused.
    fn in_process(&mut self, index: usize, delay: Duration, event: impl FnOnce(&mut Self) + 'static) {
        self.in_life(index, self.machines[index].lives, delay, Box::new(event));
    }

    fn in_life(&mut self, index: usize, life: u64, delay: Duration, event: Box<dyn FnOnce(&mut Self)>) {
        self.later(delay, move |world| {
            let machine = &world.machines[index];
            match machine.process.as_ref().filter(|_| machine.lives == life) {
                Some(process) if process.paused_until > world.now => {
                    world.in_life(index, life, process.paused_until - world.now, event);
                }
                Some(_) => event(world),
                None => {}
            }
        });
    }

    fn deliver(&mut self, index: usize, input: Input) {
        if let Some(process) = &mut self.machines[index].process {
            process.inbox.push(input);
            self.wake(index, Duration::ZERO);
        }
    }

    fn wake(&mut self, index: usize, delay: Duration) {
        let time = self.now + delay;
        let Some(process) = &mut self.machines[index].process else { return };
        if process.alarm.is_none_or(|alarm| time < alarm) {
            process.alarm = Some(time);
            self.in_process(index, delay, move |world| world.poll(index, time));
        }
    }

    fn poll(&mut self, index: usize, alarm: Duration) {
        let machine = &mut self.machines[index];
        let Some(process) = machine.process.as_mut().filter(|process| process.alarm == Some(alarm)) else { return };
        process.alarm = None;
        let wall = (EPOCH + self.now.as_millis() as u64).saturating_add_signed(machine.skew);
        let now = Now { steady: Moment(self.now - process.suspended), wall: Timestamp::from_millis(wall) };
        for input in process.inbox.drain(..) {
            process.engine.handle(now, input);
        }

        let host = Host {
            life: process.life.clone(),
            slots: machine.flags.jobs,
            has_runs: !process.sandboxes.is_empty(),
            disk_full: (machine.disk.room != Room::Plenty).then(|| "--disk-floor keeps more".to_owned()),
            credentials: Credentials {
                fingerprint: machine.token.to_string().into(),
                is_rejected: machine.is_token_dead,
                work: !machine.is_token_dead,
            },
        };
        let effects = process.engine.poll(now, host);
        let (next_wake, exit) = (process.engine.next_wake().since(now.steady), process.engine.exit());
        process.spins = (self.now, if process.spins.0 == self.now { process.spins.1 + 1 } else { 0 });
        if process.spins.1 > 1000 {
            return self.checker.violated(format!("{} spins", machine.name));
        }

        for effect in effects {
            let Some(process) = &mut self.machines[index].process else { return };
            if process.fuse == Some(0) {
                return self.kill(&self.machines[index].name.clone());
            }
            process.fuse = process.fuse.map(|left| left - 1);
            self.carry_out(index, effect);
        }
        match exit {
            Some(exit) => {
                tell!(self, "{} exits: {exit:?}", self.machines[index].name);
                self.end_process(index);
                self.machines[index].exit = Some(exit);
            }
            None => self.wake(index, next_wake),
        }
    }

    fn carry_out(&mut self, index: usize, effect: Effect) {
        match effect {
            Effect::Look => self.look(index),
            Effect::Ask(query) => self.ask(index, query),
            Effect::Save(state) => self.save(index, *state),
            Effect::ReadClaims => self.read_claims(index),
            Effect::PushClaims { old, claims, repository } => self.push_claims(index, old, claims, repository),
            Effect::PushChecks(update) => self.push_checks(index, *update),
            Effect::PushLogs(update) => self.push_logs(index, update),
            Effect::Append { parent, actions, repository } => self.append(index, parent, actions, repository),
            Effect::Land(batch, _) => self.land(index, batch),
            Effect::Start(order) if order.resumed.is_some() => self.resume_run(index, *order),
            Effect::Start(order) => self.start_run(index, *order),
            Effect::Clear(id, _) => self.clear_run(index, &id),
            Effect::Signal(id, signal) => self.signal_run(index, &id, signal),
            Effect::Expose(id, answer) => self.expose_run(index, &id, answer.map(drop)),
            Effect::Close(check, _) => self.close_log(index, *check),
            Effect::Report(channel, report) => self.deliver_report(index, channel, *report),
            Effect::Info(line) => self.add_to_log(index, "", &line),
            Effect::Warn(line) => self.add_to_log(index, "WARN ", &line),
        }
    }

    fn add_to_log(&mut self, index: usize, level: &str, line: &str) {
        if self.story.is_some() {
            tell!(self, "    {}: {level}{line}", self.machines[index].name);
            self.machines[index].log.push(format!("{level}{line}"));
        }
    }

    fn save(&mut self, index: usize, state: RepoState) {
        let delay = self.millis(1..30);
        self.in_process(index, delay, move |world| {
            let disk = &mut world.machines[index].disk;
            if disk.room == Room::None {
                world.checker.may_lose_logs = true;
                return world.deliver(index, Input::Saved(Err("No space left on device".to_owned())));
            }
            disk.state = Some(Rc::new(state));
            world.deliver(index, Input::Saved(Ok(())));
        });
    }

    fn close_log(&mut self, index: usize, check: Check) {
        self.in_process(index, Duration::from_millis(2), move |world| {
            let length = world.machines[index].disk.logs.entry(check.id.clone()).or_default();
            // Lengths are even until the verdict's line is added.
            *length |= 1;
            let log = log_ref(&check, *length);
            world.deliver(index, Input::Closed(check.id, Some(log)));
        });
    }
}

fn log_ref(check: &Check, bytes: u64) -> LogRef {
    LogRef { path: format!("{:x}", hash((&check.id, check.created))), bytes, sha256: String::new(), tree: None }
}
