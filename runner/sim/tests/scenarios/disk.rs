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
