//! Several runners on one repository.

use knotless_core::check::Status::{Error, Queued, Running, Success};
use knotless_core::oid::Oid;
use knotless_sim::{Room, World};

use crate::support::*;

const THREE: [&str; 3] = [ONE, TWO, "ci-3"];

/// The first runner's batch of pull #1 is held. Gives the base.
fn with_a_held_batch(first_clock: i64, second_clock: i64) -> (World, Oid) {
    let mut world = ready_for_two(&on_pull("batch hold"));
    let base = world.tip("main");
    world.queue_new("change");
    world.skew_clock(ONE, first_clock);
    world.skew_clock(TWO, second_clock);
    world.start(ONE);
    world.wait_for_held_batch();
    (world, base)
}

fn release_on(world: &mut World, runner: &str) {
    let is_held_there =
        |world: &World| world.running().iter().any(|(name, id)| name == runner && world.held().contains(id));
    world.wait_until(&format!("a step to be held on {runner}"), is_held_there);
    world.release();
}

#[test]
fn three_runners_make_one_check_and_one_run_for_each_workflow_and_honour_runners() {
    let mut world = World::new().with_trust(&THREE);
    for runner in THREE {
        world.start(runner);
    }

    let commit = world.push_workflows(&[("a", PASSES), ("b", PASSES), ("pinned", &only_on("ci-3", PASSES))]);

    world.settle();
    assert_eq!(world.checks(&commit).iter().map(|check| check.status).collect::<Vec<_>>(), [Success; 3]);
    assert_eq!(&*world.check(&commit, "pinned").runner, "ci-3");
    assert_eq!(world.runs().len(), 3);
}

#[test]
fn a_dead_runners_check_is_taken_over_and_on_its_return_it_runs_nothing() {
    let mut world = ready_for_two(HOLDS);
    let commit = world.tip("main");
    world.start(ONE);
    world.wait_for_status(&commit, "ci", Running, &[]);
    world.start(TWO);

    world.kill(ONE);

    world.wait_for_log(TWO, &["claim of ci-1", "expired"]);
    release_on(&mut world, TWO);
    assert_eq!(&*world.result_of_attempt(&commit, "ci", 2).passed().runner, TWO);
    world.result(&commit, "ci").is(Error, &[ONE, "silent"]);
    world.once(ONE);
    assert_eq!(world.statuses(&commit, "ci"), [Error, Success]);
    assert_eq!(world.runs().len(), 2);
}

#[test]
fn a_dead_drivers_queue_is_taken_over_though_its_clock_was_ahead() {
    let (mut world, base) = with_a_held_batch(300, -300);
    world.start(TWO);

    world.kill(ONE);

    release_on(&mut world, TWO);
    world.wait_for_log(TWO, &["landed #1"]);
    assert_eq!(world.wait_for_merge(1), world.tip("main"));
    world.check(&world.tip("main"), "ci").passed();
    world.once(ONE);
    assert_eq!(world.landed(&base), ["Add change"]);
}

#[test]
fn a_live_runner_keeps_its_claims_though_its_clock_is_behind() {
    let (mut world, _) = with_a_held_batch(-300, 300);
    world.start(TWO);

    world.advance(10 * MINUTE);

    assert_eq!(world.statuses(&world.batch(), "ci"), [Running]);
    world.release();
    let merged = world.wait_for_merge(1);
    world.log(TWO).lacks("taking over").lacks("built the batch");
    assert_eq!(world.commits_run().iter().filter(|commit| **commit == merged).count(), 1);
}

#[test]
fn a_runner_that_was_frozen_past_its_claims_lands_nothing_twice() {
    let (mut world, base) = with_a_held_batch(0, 0);
    world.pause(ONE, 10 * MINUTE, false);
    world.release();
    world.start(TWO);
    release_on(&mut world, TWO);
    world.wait_for_merge(1);

    world.advance(10 * MINUTE);

    let next = world.queue_new("next");
    world.wait_for_held_batch();
    world.release();
    world.wait_for_merge(next);
    world.log(ONE).lacks("landed #1");
    assert_eq!(world.landed(&base), ["Add change", "Add next"]);
}

#[test]
fn a_short_pause_gives_a_runs_true_result() {
    let mut world = ready_for_two(&on_push("sleep 10"));
    let commit = world.tip("main");
    world.start(ONE);
    world.wait_for_status(&commit, "ci", Running, &[]);
    world.start(TWO);

    world.pause(ONE, 15 * SECOND, false);

    world.settle();
    assert_eq!(world.statuses(&commit, "ci"), [Success]);
}

#[test]
fn a_check_ends_when_the_only_runner_that_may_take_it_dies_before_it_has() {
    let mut world = World::new().with_trust(&[ONE, TWO]);
    let commit = world.push_workflows(&[("busy", &only_on(TWO, HOLDS)), ("ci", &only_on(TWO, PASSES))]);
    world.flags(TWO).jobs = 1;
    world.start(TWO);
    world.wait_for_status(&commit, "ci", Queued, &["free slot"]);
    world.kill(TWO);

    world.start(ONE);

    world.wait_for_log(ONE, &["ci for main", "ci-2 has gone silent"]);
    world.result_of_attempt(&commit, "ci", 2).is(Error, &["none of", TWO]);
}

#[test]
fn a_runner_keeps_no_claim_on_what_only_another_may_run() {
    let mut world = World::new().with_trust(&[ONE, TWO]);
    world.start(ONE);
    world.start(TWO);
    let commit = world.push_workflow(&only_on(TWO, PASSES));
    let before = world.claims_head();
    world.wait_until("its claim", |world| world.claims_head() != before);
    world.cut_off(TWO, true);
    world.advance(5 * SECOND);
    let before = world.claims_head();
    world.wait_until("the takeover's claim", |world| world.claims_head() != before);

    // The second runner lets go before the first has confirmed its takeover.
    world.cut_off(ONE, true);
    world.drain(TWO);
    world.cut_off(TWO, false);
    world.wait_for_exit(TWO);
    world.set_room(TWO, Room::UnderFloor);
    world.start(TWO);
    world.advance(10 * SECOND);
    world.cut_off(ONE, false);
    world.advance(MINUTE);
    world.set_room(TWO, Room::Plenty);

    world.result(&commit, "ci").passed();
}
