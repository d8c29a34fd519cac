//! A remote that cannot take our records, and asking for a new attempt.

use knotless_core::check::Status::Failure;
use knotless_core::check::Target;
use knotless_sim::{Lane, PushFault, World};

use crate::support::*;

#[test]
fn a_result_is_kept_while_the_remote_is_unreachable_and_published_later() {
    let (mut world, commit) = held(HOLDS);
    world.settle();
    world.set_remote_down(true);
    world.release();
    world.wait_for_log(ONE, &["passed"]);
    world.advance(5 * MINUTE);
    assert!(world.running().is_empty());

    world.set_remote_down(false);

    world.result(&commit, "ci").passed();
    world.wait_for_whole_log(&commit, "ci");
    assert_eq!(world.log(ONE).lines_with(&["WARN"]), 1);
}

#[test]
fn a_remote_that_refuses_our_refs_gets_one_warning_that_names_records() {
    let mut world = World::new();
    for lane in Lane::ALL {
        world.break_pushes(lane, PushFault::Refused);
    }
    world.start(ONE);
    let commit = world.push_workflow(PASSES);
    world.wait_for_log(ONE, &["passed"]);
    world.advance(5 * MINUTE);

    for lane in Lane::ALL {
        world.heal(lane);
    }

    world.result(&commit, "ci").passed();
    assert_eq!(world.log(ONE).lines_with(&["WARN", "--records"]), 1);
}

#[test]
fn a_signed_rerun_makes_one_new_attempt() {
    let mut world = ready(&on_push("exit 1"));
    let commit = world.tip("main");
    assert!(!world.once(ONE).passed);

    world.rerun(Target::push(MAIN, &commit), "ci");

    assert!(!world.once(ONE).passed);
    assert!(world.once(ONE).passed);
    assert_eq!(world.statuses(&commit, "ci"), [Failure; 2]);
}
