//! Steps that many scenarios share. The workflow under test is named `ci`.

use std::time::Duration;

use knotless_core::check::{Check, Status};
use knotless_core::oid::Oid;
use knotless_sim::World;

pub const ONE: &str = "ci-1";
pub const TWO: &str = "ci-2";
pub const MAIN: &str = "refs/heads/main";
pub const WORKFLOW: &str = ".knotless/workflows/ci.yml";

pub const PASSES: &str = "on: push\nsteps: [{run: 'true'}]";
pub const HOLDS: &str = "on: push\nsteps: [{run: hold}]";
pub const HOLDS_IN_FINISH: &str = "on: push\nsteps: [{run: hold, finish: true}]";

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);

pub fn on_push(script: &str) -> String {
    format!("on: push\nsteps: [{{run: '{script}'}}]")
}

/// For pulls and batches of `main`.
pub fn on_pull(script: &str) -> String {
    format!("on: {{pull: {{base: main}}}}\nsteps: [{{run: '{script}'}}]")
}

pub fn preflight(script: &str) -> String {
    format!("queue: first\n{}", on_pull(script))
}

pub fn only_on(runner: &str, workflow: &str) -> String {
    format!("runners: [{runner}]\n{workflow}")
}

/// Trusts the maintainer and one runner, and has `workflow`.
pub fn ready(workflow: &str) -> World {
    World::new().with_trust(&[ONE]).with_workflow("ci", workflow)
}

pub fn ready_for_two(workflow: &str) -> World {
    World::new().with_trust(&[ONE, TWO]).with_workflow("ci", workflow)
}

/// With a runner that is watching, and no workflow yet.
pub fn watched() -> World {
    let mut world = World::new().with_trust(&[ONE]);
    world.start(ONE);
    world.settle();
    world
}

/// A run of `workflow`, at this commit, stands at its `hold`.
pub fn held(workflow: &str) -> (World, Oid) {
    let mut world = watched();
    let commit = world.push_workflow(workflow);
    world.wait_for_held(1);
    (world, commit)
}

pub trait Steps {
    fn push_workflow(&mut self, text: &str) -> Oid;
    fn result_of_attempt(&mut self, commit: &Oid, workflow: &str, attempt: u32) -> Check;
    /// Waits until the latest attempt has `status`, with each of `words` in its reason.
    fn wait_for_status(&mut self, commit: &Oid, workflow: &str, status: Status, words: &[&str]);
    fn wait_for_log(&mut self, runner: &str, words: &[&str]);
    /// Waits until the remote has the whole log of a check that has ended, and gives its length.
    fn wait_for_whole_log(&mut self, commit: &Oid, workflow: &str) -> u64;
    /// Waits until a batch's step stands at its `hold`, and the batch is published.
    fn wait_for_held_batch(&mut self) -> Oid;
    fn statuses(&self, commit: &Oid, workflow: &str) -> Vec<Status>;
    /// The commit of each run that has been started, in order.
    fn commits_run(&self) -> Vec<Oid>;

    /// Waits for the first attempt to end.
    #[track_caller]
    fn result(&mut self, commit: &Oid, workflow: &str) -> Check {
        self.result_of_attempt(commit, workflow, 1)
    }
}

impl Steps for World {
    fn push_workflow(&mut self, text: &str) -> Oid {
        self.push_workflows(&[("ci", text)])
    }

    #[track_caller]
    fn result_of_attempt(&mut self, commit: &Oid, workflow: &str, attempt: u32) -> Check {
        let is_result = |check: &Check| check.id.attempt == attempt && check.status.has_ended();
        let find = |world: &Self| world.attempts(commit, workflow).into_iter().find(is_result);
        self.wait_until(&format!("attempt {attempt} at {workflow} to end"), |world| find(world).is_some());
        find(self).unwrap()
    }

    #[track_caller]
    fn wait_for_status(&mut self, commit: &Oid, workflow: &str, status: Status, words: &[&str]) {
        self.wait_until(&format!("{workflow} to be {status} with {words:?}"), |world| {
            world
                .attempts(commit, workflow)
                .pop()
                .is_some_and(|check| check.status == status && check.reason.has(words))
        });
    }

    #[track_caller]
    fn wait_for_log(&mut self, runner: &str, words: &[&str]) {
        self.wait_until(&format!("{runner} to say {words:?}"), |world| world.log(runner).lines_with(words) > 0);
    }

    #[track_caller]
    fn wait_for_whole_log(&mut self, commit: &Oid, workflow: &str) -> u64 {
        let bytes = self.result(commit, workflow).log.expect("it has a log").bytes;
        self.wait_until("the whole log", |world| world.log_bytes(&world.check(commit, workflow)) == bytes);
        bytes
    }

    #[track_caller]
    fn wait_for_held_batch(&mut self) -> Oid {
        self.wait_for_held(1);
        let batch = self.held()[0].target.commit.clone();
        self.wait_for_status(&batch, "ci", Status::Running, &[]);
        batch
    }

    fn statuses(&self, commit: &Oid, workflow: &str) -> Vec<Status> {
        self.attempts(commit, workflow).iter().map(|check| check.status).collect()
    }

    fn commits_run(&self) -> Vec<Oid> {
        self.runs().iter().map(|run| run.check.target.commit.clone()).collect()
    }
}

pub trait Ending {
    /// Asserts the status, and that the reason holds each of `words`.
    fn is(&self, status: Status, words: &[&str]) -> &Self;

    #[track_caller]
    fn passed(&self) -> &Self {
        self.is(Status::Success, &[])
    }
}

impl Ending for Check {
    #[track_caller]
    fn is(&self, status: Status, words: &[&str]) -> &Self {
        assert!(self.status == status && self.reason.has(words), "expected {status} with {words:?}, not {self:#?}");
        self
    }
}

pub trait Words {
    fn has(&self, words: &[&str]) -> bool;
    fn says(&self, words: &[&str]) -> &Self;
    fn lacks(&self, words: &str) -> &Self;
    /// How many lines hold all of `words`.
    fn lines_with(&self, words: &[&str]) -> usize;
}

impl Words for str {
    fn has(&self, words: &[&str]) -> bool {
        words.iter().all(|word| self.contains(word))
    }

    #[track_caller]
    fn says(&self, words: &[&str]) -> &Self {
        assert!(self.has(words), "expected {words:?} in:\n{self}");
        self
    }

    #[track_caller]
    fn lacks(&self, words: &str) -> &Self {
        assert!(!self.contains(words), "did not expect {words:?} in:\n{self}");
        self
    }

    fn lines_with(&self, words: &[&str]) -> usize {
        self.lines().filter(|line| line.has(words)).count()
    }
}
