//! A run that is broken from outside, and a runner that dies without warning or loses some of what it had.

use knotless_core::cause::Cause;
use knotless_core::check::Status::{Error, Success};

use crate::support::*;

#[test]
fn a_run_that_is_evicted_every_time_is_retried_only_once() {
    let (mut world, commit) = held(HOLDS);
    let evicted = Cause::Evicted("it wrote too much".to_owned());

    world.break_run(&world.held()[0], evicted.clone());
    world.wait_for_held(1);
    world.break_run(&world.held()[0], evicted);

    world.settle();
    assert_eq!(world.statuses(&commit, "ci"), [Error; 2]);
}

#[test]
fn a_run_that_a_newer_one_superseded_is_not_retried() {
    let (mut world, old) = held(HOLDS);
    world.kill(ONE);
    let new = world.push_workflow(PASSES);

    world.once(ONE);

    world.check(&new, "ci").passed();
    assert!(matches!(world.statuses(&old, "ci")[..], [status] if status.has_ended()));
}

#[test]
fn a_run_whose_finish_step_has_started_is_not_retried() {
    let (mut world, commit) = held(HOLDS_IN_FINISH);
    world.kill(ONE);

    world.once(ONE);

    world.check(&commit, "ci").is(Error, &["runner was killed", "not retried", "knotless-run rerun"]);
    world.log(ONE).says(&["knotless-run rerun"]);
    assert_eq!(world.statuses(&commit, "ci"), [Error]);
}

#[test]
fn a_run_that_had_not_yet_reached_its_secret_is_retried() {
    let mut world = watched();
    world.grant("TOKEN");
    let commit = world.push_workflow("on: push\nsecrets: [TOKEN]\nsteps: [{run: hold, secrets: []}, {run: 'true'}]");
    world.wait_for_held(1);

    world.kill(ONE);
    world.start(ONE);

    world.wait_for_held(1);
    world.release();
    let retry = world.result_of_attempt(&commit, "ci", 2);
    assert_eq!(world.deploys().iter().map(|deploy| &deploy.id).collect::<Vec<_>>(), [&retry.passed().id]);
}

#[test]
fn a_runner_that_has_lost_its_state_does_not_run_the_tip_again() {
    let mut world = ready(PASSES);
    assert!(world.once(ONE).passed);

    world.lose_state(ONE);

    assert!(world.once(ONE).passed);
    assert_eq!(world.runs().len(), 1);
}

#[test]
fn a_runner_that_has_lost_its_mirror_keeps_its_earlier_checks_and_logs() {
    let mut world = ready(PASSES);
    let first = world.tip("main");
    assert!(world.once(ONE).passed);

    world.lose_mirror(ONE);
    let second = world.push("main", []);

    assert!(world.once(ONE).passed);
    for commit in [first, second] {
        world.wait_for_whole_log(&commit, "ci");
    }
}

#[test]
fn a_mirror_that_is_lost_under_an_idle_runner_is_made_again() {
    let mut world = watched();
    let earlier = world.push_workflow(PASSES);
    world.settle();

    world.lose_mirror(ONE);
    let later = world.push("main", []);

    for commit in [later, earlier] {
        world.wait_for_whole_log(&commit, "ci");
        assert_eq!(world.statuses(&commit, "ci"), [Success]);
    }
}
