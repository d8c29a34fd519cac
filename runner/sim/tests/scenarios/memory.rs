//! A run with no memory limit that the kernel kills.

use knotless_core::cause::Cause;
use knotless_core::check::Status::{Error, Failure, Success};
use knotless_sim::World;

use crate::support::*;

fn ran_alone(world: &World) -> Vec<bool> {
    world.runs().iter().map(|order| order.alone).collect()
}

#[test]
fn a_neighbours_victim_is_an_error_and_passes_alone() {
    let (mut world, commit) = held(HOLDS);

    world.crowd_out(&world.held()[0]);
    world.wait_for_held(1);
    world.release();

    world.settle();
    assert_eq!(world.statuses(&commit, "ci"), [Error, Success]);
    assert_eq!(ran_alone(&world), [false, true]);
}

#[test]
fn a_run_that_is_killed_alone_too_is_a_failure() {
    let mut world = watched();

    let commit = world.push_workflow(&on_push("hog"));

    world.settle();
    assert_eq!(world.statuses(&commit, "ci"), [Error, Failure]);
}

#[test]
fn the_next_commit_has_company_again() {
    let mut world = watched();
    world.push_workflow(&on_push("hog"));
    world.settle();

    world.push_workflow(PASSES);

    world.settle();
    assert_eq!(ran_alone(&world), [false, true, false]);
}

#[test]
fn the_retry_is_not_the_one_that_an_accident_has_used_up() {
    let (mut world, commit) = held(HOLDS);
    world.break_run(&world.held()[0], Cause::NodeLost("node".to_owned()));
    world.wait_for_held(1);

    world.crowd_out(&world.held()[0]);
    world.wait_for_held(1);
    world.release();

    world.settle();
    assert_eq!(world.statuses(&commit, "ci"), [Error, Error, Success]);
}

#[test]
fn it_is_still_alone_after_a_restart() {
    let (mut world, _) = held(HOLDS);
    world.crowd_out(&world.held()[0]);
    world.wait_for_held(1);
    world.advance(MINUTE);

    world.kill(ONE);
    world.start(ONE);

    world.wait_for_held(1);
    assert_eq!(ran_alone(&world), [false, true, true]);
}

#[test]
fn one_that_may_have_deployed_is_not_retried() {
    let (mut world, commit) = held(HOLDS_IN_FINISH);

    world.crowd_out(&world.held()[0]);

    world.settle();
    world.check(&commit, "ci").is(Error, &["memory", "not retried"]);
}

#[test]
fn a_pull_whose_batch_was_a_neighbours_victim_lands() {
    let mut world = ready(&on_pull("batch hold"));
    let pull = world.queue_new("change");
    world.start(ONE);
    world.wait_for_held_batch();

    world.crowd_out(&world.held()[0]);

    world.wait_for_held_batch();
    world.release();
    let commit = world.wait_for_merge(pull);
    assert_eq!(world.statuses(&commit, "ci"), [Error, Success]);
}

#[test]
fn a_pull_that_takes_all_memory_is_ejected() {
    let mut world = ready(&on_pull("batch hog"));
    let pull = world.queue_new("change");

    world.start(ONE);

    world.wait_for_ejection(pull).says(&["out of memory"]);
}
