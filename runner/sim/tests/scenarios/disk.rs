//! A runner whose disk is full, or under its floor.

use knotless_core::check::Status::Success;
use knotless_sim::{PullState, Room};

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
