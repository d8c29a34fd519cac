//! Keeping a failed run's sandbox for somebody to look into.

use knotless_core::check::{Status, Target};
use knotless_core::oid::Oid;
use knotless_core::request::MAX_HOLD;
use knotless_sim::{Signer, World};

use crate::support::*;

/// The second attempt has ended, and was asked to be held for `seconds`.
fn rerun_with_hold(workflow: &str, seconds: u64) -> (World, Oid) {
    let mut world = World::new().with_trust(&[ONE]);
    world.flags(ONE).sandboxes_last = true;
    world.flags(ONE).jobs = 1;
    world.grant("KEY");
    world.start(ONE);
    world.settle();
    let commit = world.push_workflow(workflow);
    world.result(&commit, "ci");
    world.rerun_as(Signer::MAINTAINER, Target::push(MAIN, &commit), "ci", Some(seconds));
    world.result_of_attempt(&commit, "ci", 2);
    world.advance(MINUTE);
    (world, commit)
}

#[test]
fn the_verdict_is_published_first_and_the_sandbox_goes_when_the_time_is_up() {
    let (mut world, commit) = rerun_with_hold(&on_push("exit 1"), 600);
    let check = world.check(&commit, "ci");
    assert!(check.is(Status::Failure, &[]).held_until.is_some() && check.sandbox.is_some());
    assert_eq!(world.kept(), [check.id]);

    world.advance(10 * MINUTE);

    assert!(world.kept().is_empty() && world.check(&commit, "ci").sandbox.is_none());
}

#[test]
fn no_request_holds_it_past_the_limit() {
    let (mut world, _) = rerun_with_hold(&on_push("exit 1"), u64::MAX);
    world.advance(MAX_HOLD);
    assert!(world.kept().is_empty());
}

#[test]
fn a_run_that_passed_is_not_held() {
    assert!(rerun_with_hold(PASSES, 600).0.kept().is_empty());
}

#[test]
fn a_run_that_was_given_secrets_is_not_held() {
    assert!(rerun_with_hold(&format!("secrets: [KEY]\n{}", on_push("exit 1")), 600).0.kept().is_empty());
}

#[test]
fn a_cancel_a_newer_push_work_with_no_slot_and_a_drain_each_end_a_hold() {
    let endings: [fn(&mut World); 4] = [
        |world| drop(world.push("other", [("a", "")])),
        |world| world.cancel(&world.kept()[0], Signer::NOBODY),
        |world| drop(world.push("main", [("a", "")])),
        |world| world.drain(ONE),
    ];
    for end in endings {
        let (mut world, commit) = rerun_with_hold(&on_push("exit 1"), 3600);

        end(&mut world);
        world.advance(MINUTE);

        assert!(world.kept().is_empty() && world.left().is_empty());
        assert!(world.check(&commit, "ci").is(Status::Failure, &[]).held_until.is_none());
    }
}

#[test]
fn a_hold_does_not_outlive_a_runner_that_was_killed() {
    let (mut world, commit) = rerun_with_hold(&on_push("exit 1"), 3600);

    world.kill(ONE);
    world.start(ONE);
    world.settle();

    assert!(world.kept().is_empty() && world.left().is_empty() && world.check(&commit, "ci").sandbox.is_none());
}
