//! All that one simulation holds, and its time.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Arguments;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use knotless_core::check::Check;
use knotless_core::oid::Oid;

use crate::checker::{Checker, Deploy, Totals};
use crate::git::Commits;
use crate::machine::{Listeners, Machine};
use crate::people::People;
use crate::remote::{Lane, PushFault, Remote};

/// Longer than any pause of a runner that has nothing wrong with it.
const QUIET: Duration = Duration::from_secs(40);
const PATIENCE: Duration = Duration::from_secs(4 * 3600);

type Event = Box<dyn FnOnce(&mut World)>;

/// A repository with one commit on `main`, its people, and its runners' machines.
///
/// Dropping it asserts that the checker has found nothing. When a test fails, it prints the story.
pub struct World {
    pub(crate) now: Duration,
    events: BTreeMap<(Duration, u64), Event>,
    scheduled: u64,
    pub(crate) rng: Rng,
    pub(crate) commits: Commits,
    pub(crate) remote: Remote,
    pub(crate) machines: Vec<Machine>,
    pub(crate) people: People,
    pub listeners: Listeners,
    pub(crate) checker: Checker,
    /// The secrets that the operators' files grant to every ref.
    pub(crate) secrets: BTreeSet<String>,
    /// When a runner last pushed, or a run last did something.
    pub(crate) last_stir: Duration,
    /// Kept only where somebody may read it.
    pub(crate) story: Option<Vec<String>>,
}

/// Adds a line to the story.
macro_rules! tell {
    ($world:expr, $($words:tt)*) => {
        if $world.story.is_some() {
            let line = format!($($words)*);
            $world.tell(format_args!("{line}"));
        }
    };
}
pub(crate) use tell;

impl Default for World {
    fn default() -> Self {
        Self::from_seed(0, true)
    }
}

impl World {
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn from_seed(seed: u64, has_story: bool) -> Self {
        let mut world = Self {
            now: Duration::ZERO,
            events: BTreeMap::new(),
            scheduled: 0,
            rng: Rng::with_seed(seed),
            commits: Commits::default(),
            remote: Remote::default(),
            machines: Vec::new(),
            people: People::default(),
            listeners: Listeners::default(),
            checker: Checker::default(),
            secrets: BTreeSet::new(),
            last_stir: Duration::ZERO,
            story: has_story.then(Vec::new),
        };
        world.set_head("main");
        world.push("main", [("README.md", "start")]);
        world
    }

    pub(crate) fn tell(&mut self, line: Arguments) {
        if let Some(story) = &mut self.story {
            story.push(format!("{:9.3}  {line}", self.now.as_secs_f64()));
        }
    }

    pub(crate) fn later(&mut self, delay: Duration, event: impl FnOnce(&mut Self) + 'static) {
        self.scheduled += 1;
        self.events.insert((self.now + delay, self.scheduled), Box::new(event));
    }

    pub(crate) fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(range))
    }

    /// Tells whether there was an event before `limit`. If not, that is the time now.
    fn step(&mut self, limit: Duration) -> bool {
        let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= limit) else {
            self.now = limit;
            return false;
        };
        self.now = entry.key().0;
        entry.remove()(self);
        true
    }

    pub fn advance(&mut self, duration: Duration) {
        let limit = self.now + duration;
        while self.checker.is_content() && self.step(limit) {}
    }

    /// Stops at the very event after which it holds.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        assert!(self.run_until(holds), "waited {PATIENCE:?} for {what}");
    }

    pub(crate) fn run_until(&mut self, holds: impl Fn(&Self) -> bool) -> bool {
        let limit = self.now + PATIENCE;
        while !holds(self) {
            if !self.checker.is_content() || !self.step(limit) {
                return false;
            }
        }
        true
    }

    /// Goes on until nothing has happened for a while, and every step that still runs is held.
    #[track_caller]
    pub fn settle(&mut self) {
        assert!(self.run_to_rest(|_| true), "the world does not come to rest");
    }

    pub(crate) fn run_to_rest(&mut self, is_done: impl Fn(&Self) -> bool) -> bool {
        let limit = self.now + PATIENCE;
        self.last_stir = self.now;
        while self.now < limit && self.checker.is_content() {
            self.advance(QUIET / 4);
            let is_still = |machine: &Machine| machine.is_still(self.now - QUIET);
            if self.now >= self.last_stir + QUIET && self.machines.iter().all(is_still) && is_done(self) {
                return true;
            }
        }
        false
    }

    /// Every operator grants it to every ref.
    pub fn grant(&mut self, secret: &str) {
        self.secrets.insert(secret.to_owned());
    }

    /// Until [`Self::heal`].
    pub fn break_pushes(&mut self, lane: Lane, fault: PushFault) {
        tell!(self, "FAULT: pushes of {lane:?} are {fault:?}");
        self.remote.faults.insert(lane, fault);
    }

    pub fn heal(&mut self, lane: Lane) {
        if self.remote.faults.remove(&lane).is_some() {
            tell!(self, "pushes of {lane:?} are sound again");
        }
    }

    pub fn limit_pushes(&mut self, bytes: Option<u64>) {
        tell!(self, "the remote's size limit is {bytes:?}");
        self.remote.size_limit = bytes;
    }

    pub fn set_remote_down(&mut self, is_down: bool) {
        tell!(self, "the remote is {}", if is_down { "down" } else { "up" });
        self.remote.is_down = is_down;
    }

    pub fn empty_remote(&mut self) {
        if self.remote.backup.is_none() {
            tell!(self, "FAULT: the remote is empty");
            self.remote.backup = Some(std::mem::take(&mut self.remote.refs));
        }
    }

    /// As `push --mirror` does: what has been pushed meanwhile goes.
    pub fn restore_remote(&mut self) {
        if let Some(refs) = self.remote.backup.take() {
            tell!(self, "the remote is restored");
            self.checker.may_lose_logs |= !self.remote.refs.logs.is_empty();
            self.checker.lost_checks.extend(self.remote.checks().map(|check| check.id.target.commit.clone()));
            self.remote.refs = refs;
            self.poke_all();
        }
    }

    /// The accepted record of each attempt at a workflow, on the remote, oldest first.
    pub fn attempts(&self, commit: &Oid, workflow: &str) -> Vec<Check> {
        let mut checks: Vec<_> =
            self.checks(commit).into_iter().filter(|check| check.id.workflow == workflow).collect();
        checks.sort_by_key(|check| (check.id.target.clone(), check.id.attempt));
        checks
    }

    /// The accepted record of each attempt at any workflow, on the remote.
    pub fn checks(&self, commit: &Oid) -> Vec<Check> {
        let mut checks: Vec<_> = self.remote.checks_of(commit).cloned().collect();
        checks.sort_by_key(Check::precedence);
        let accepted: BTreeMap<_, _> = checks.into_iter().map(|check| (check.id.clone(), check)).collect();
        accepted.into_values().collect()
    }

    /// The latest attempt, as the remote has it now.
    #[track_caller]
    pub fn check(&self, commit: &Oid, workflow: &str) -> Check {
        self.attempts(commit, workflow).pop().unwrap_or_else(|| panic!("{} has no check {workflow}", commit.short()))
    }

    /// What readers of the remote are told.
    pub fn is_shown_draining(&self, runner: &str) -> bool {
        self.remote.profiles().any(|profile| *profile.runner == *runner && profile.draining)
    }

    /// How much of its log the remote has.
    pub fn log_bytes(&self, check: &Check) -> u64 {
        self.remote.log_bytes(check).unwrap_or(0)
    }

    /// Each run that was handed a secret or began a `finish` step, in order.
    pub fn deploys(&self) -> &[Deploy] {
        &self.checker.deploys
    }

    /// How many pushes the runners have tried.
    pub fn pushes(&self, lane: Lane) -> usize {
        self.checker.pushes.get(&lane).copied().unwrap_or(0)
    }

    pub fn totals(&self) -> Totals {
        self.checker.totals
    }

    pub(crate) fn take_story(&mut self) -> String {
        self.story.take().unwrap_or_default().join("\n")
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() || !self.checker.is_content() {
            eprintln!("{}\n{}", self.take_story(), self.checker.violation.as_deref().unwrap_or_default());
        }
        if let Some(violation) = self.checker.violation.as_ref().filter(|_| !std::thread::panicking()) {
            panic!("{violation}");
        }
    }
}
