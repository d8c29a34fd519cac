//! Steps that many tests share. The workflow under test is named `ci`.

use e2e::{Check, GATE, Process, Text, World, one_step};

/// Starts a runner, and then pushes `workflow`; gives the runner and the commit.
#[track_caller]
pub fn pushed(world: &World, workflow: &str, flags: &[&str]) -> (Process, String) {
    let runner = world.start(flags);
    (runner, world.push_workflow("ci", workflow))
}

/// As [`pushed`], with a step that has started and waits at a gate.
#[track_caller]
pub fn held(world: &World, flags: &[&str]) -> (Process, String) {
    let started = pushed(world, &one_step(&format!("echo before\n{GATE}\necho after")), flags);
    world.wait_at_gate();
    started
}

/// Runs `workflow` with `--once`, asserts that it passed, and gives its log.
#[track_caller]
pub fn passes(world: &World, workflow: &str, flags: &[&str]) -> Text {
    let commit = world.push_workflow("ci", workflow);
    let outcome = world.once(flags);
    let log = world.log(&commit, "ci");
    assert_eq!(outcome.code, Some(0), "{log}");
    world.result(&commit, "ci").passed();
    log
}

/// A row of the failure matrix: the status, the cause in the check and in both logs, no retry, and nothing left.
#[track_caller]
pub fn ends(world: &World, runner: &mut Process, commit: &str, status: &str, cause: &[&str]) -> Check {
    let check = world.result(commit, "ci");
    check.is(status, cause);
    runner.wait_for_log(cause);
    world.log(commit, "ci").says(cause);
    world.assert_nothing_left();
    assert_eq!(world.attempts(commit, "ci").len(), 1, "it was retried");
    check
}

/// The first attempt ended `error` for `cause`, and a second, let through its gate, passed.
#[track_caller]
pub fn is_retried(world: &World, runner: &mut Process, commit: &str, cause: &[&str]) {
    runner.wait_for_log(cause);
    world.wait_for_check(&["--commit", commit], "is running again", |check| {
        check.attempt == 2 && check.status == "running"
    });
    world.result(commit, "ci").is("error", cause);
    e2e::wait_until("the second attempt to end", || {
        world.open_gates();
        world.attempts(commit, "ci")[1].has_ended()
    });
    world.result_of_attempt(commit, "ci", 2).passed();
    world.assert_nothing_left();
}

/// Asserts how many Jobs the namespace has ever had, by the events that outlast them.
#[track_caller]
pub fn assert_jobs_made(world: &World, expected: usize) {
    let selector = "involvedObject.kind=Job,reason=SuccessfulCreate";
    let made = || world.kubectl(&["get", "events", "--field-selector", selector, "-o", "name"]).lines().count();
    e2e::wait_until(&format!("the events of {expected} Jobs"), || made() >= expected);
    assert_eq!(made(), expected);
}

pub fn with_image(image: &str, script: &str) -> String {
    format!("image: \"{image}\"\n{}", one_step(script))
}

pub fn name_of(object: &serde_json::Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// Makes each of these functions a test under Kubernetes and one under Docker.
macro_rules! under_both {
    ($($test:ident,)*) => {
        mod kubernetes {
            $(#[test] fn $test() { super::$test(&e2e::World::on_kubernetes()); })*
        }
        mod docker {
            $(#[test] fn $test() { e2e::needs!(Docker); super::$test(&e2e::World::on_docker()); })*
        }
    };
}
pub(crate) use under_both;
