//! A runner whose disk is full, or under its floor.

use knotless_core::check::Status::{Cancelled, Error, Queued, Running, Success};
use knotless_core::oid::Oid;
use knotless_sim::{PullState, Room, World};

use crate::support::*;

#[test]
fn a_disk_under_its_floor_pauses_the_queue_until_there_is_room() {
    let mut world = ready(&on_pull("true"));
    let base = world.tip("main");
    world.start(ONE);
    world.set_room(ONE, Room::UnderFloor);
    let pulls = ["a", "b", "c", "d"].map(|branch| world.queue_new(branch));

    world.advance(30 * MINUTE);

    assert!(pulls.iter().all(|pull| matches!(world.pull(*pull), PullState::Queued(_))));
    world.queue_pause().expect("the pause is published").says(&["disk"]);
    world.status(ONE).queues[0].pause.as_ref().expect("the status page has the pause").says(&["disk"]);

    world.set_room(ONE, Room::Plenty);
    world.wait_for_merge(pulls[3]);
    assert_eq!(world.landed(&base), ["Add a", "Add b", "Add c", "Add d"]);
}

#[test]
fn a_finish_step_outlives_a_full_disk() {
    let (mut world, commit) = held(HOLDS_IN_FINISH);

    world.set_room(ONE, Room::None);
    world.advance(MINUTE);
    world.release();
    world.advance(MINUTE);
    world.set_room(ONE, Room::Plenty);

    world.result(&commit, "ci");
    world.settle();
    assert_eq!((world.statuses(&commit, "ci"), world.deploys().len()), (vec![Success], 1));
}

#[test]
fn a_branch_that_does_not_fit_is_named_and_is_checked_once_it_does() {
    let mut world = watched();
    world.push_workflow(PASSES);
    world.set_oversized(ONE, &["refs/heads/large"]);

    let large = world.push("large", [("noise", "text")]);

    let small = world.push("small", [("a", "text")]);
    world.result(&small, "ci").passed();
    world.status(ONE).troubles.concat().says(&["refs/heads/large is not checked"]);
    assert_eq!(world.statuses(&large, "ci"), []);
    world.set_oversized(ONE, &[]);
    world.result(&large, "ci").passed();
}

#[test]
fn a_queued_pull_that_does_not_fit_waits_and_then_lands() {
    let mut world = ready(&on_pull("true"));
    world.set_oversized(ONE, &["refs/heads/large"]);
    world.start(ONE);

    let pull = world.queue_new("large");

    world.advance(10 * MINUTE);
    world.queue_pause().unwrap().says(&["pull #1 cannot be fetched"]);
    world.set_oversized(ONE, &[]);
    world.wait_for_merge(pull);
}

#[test]
fn nothing_lands_on_a_base_that_does_not_fit() {
    let mut world = ready(&on_pull("true"));
    world.start(ONE);
    world.set_oversized(ONE, &[MAIN]);
    let pull = world.open_pull("a", &[("a", "text")]);
    let base = world.push("main", [("noise", "text")]);

    world.queue(pull);

    world.advance(10 * MINUTE);
    world.queue_pause().unwrap().says(&["does not fit"]);
    world.set_oversized(ONE, &[]);
    world.wait_for_merge(pull);
    assert_eq!(world.landed(&base).len(), 1);
}

/// The first runner's full disk has ended `ci`, and the second is to run `ship` after it.
fn with_a_follower_elsewhere() -> (World, Oid) {
    let mut world = World::new().with_trust(&[ONE, TWO]);
    world.start(ONE);
    world.start(TWO);
    let ship = only_on(TWO, &format!("{PASSES}\nafter: ci"));
    let commit = world.push_workflows(&[("ci", &only_on(ONE, &on_push("sleep 10"))), ("ship", &ship)]);
    world.wait_for_status(&commit, "ci", Running, &[]);
    world.set_room(ONE, Room::UnderFloor);
    world.result(&commit, "ci").is(Error, &["disk"]);
    (world, commit)
}

#[test]
fn what_comes_after_a_run_that_another_runners_disk_ended_waits_for_its_retry() {
    let (mut world, commit) = with_a_follower_elsewhere();
    world.advance(5 * MINUTE);

    world.set_room(ONE, Room::Plenty);

    world.result(&commit, "ship").passed();
}

#[test]
fn it_is_cancelled_in_the_end_if_that_runner_is_lost() {
    let (mut world, commit) = with_a_follower_elsewhere();
    world.wait_for_status(&commit, "ship", Queued, &["ci-1 to have room for ci"]);

    world.kill(ONE);

    world.result(&commit, "ship").is(Cancelled, &["comes after ci"]);
}

#[test]
fn a_ref_that_returns_to_a_commit_that_a_full_disk_ended_has_it_retried() {
    let (mut world, commit) = held(HOLDS);
    world.set_room(ONE, Room::UnderFloor);
    world.release();
    world.result(&commit, "ci").is(Error, &["disk"]);
    world.push_workflow(PASSES);
    world.advance(MINUTE);
    world.set_room(ONE, Room::Plenty);
    world.settle();
    assert_eq!(world.statuses(&commit, "ci"), [Error]);

    world.set_ref(MAIN, &commit);

    world.wait_for_held(1);
    world.release();
    world.result_of_attempt(&commit, "ci", 2).passed();
}
