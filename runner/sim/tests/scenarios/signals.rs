//! Stopping a runner on purpose.

use knotless_core::cause::Cause;
use knotless_core::check::Status::{Cancelled, Error, Queued};

use crate::support::*;

#[test]
fn a_drain_finishes_started_runs_and_the_next_start_picks_up_the_waiting_ones() {
    let mut world = ready(HOLDS);
    let started = world.tip("main");
    world.flags(ONE).jobs = 1;
    world.start(ONE);
    world.wait_for_held(1);
    let waiting = world.push("topic", [(WORKFLOW, PASSES)]);
    world.wait_for_status(&waiting, "ci", Queued, &[]);

    world.drain(ONE);
    world.release();

    world.wait_for_exit(ONE);
    world.check(&started, "ci").passed();
    assert_eq!(world.statuses(&waiting, "ci"), [Queued]);
    assert!(world.once(ONE).passed);
    world.check(&waiting, "ci").passed();
}

#[test]
fn an_interrupted_run_is_cancelled_and_not_retried() {
    let (mut world, commit) = held(HOLDS);

    world.cancel_runs(ONE, Cause::Interrupted);

    world.wait_for_exit(ONE);
    world.once(ONE);
    world.check(&commit, "ci").is(Cancelled, &["told to stop"]);
    assert_eq!(world.runs().len(), 1);
}

#[test]
fn a_run_that_outlasts_the_drain_is_retried() {
    let (mut world, commit) = held(HOLDS);

    world.cancel_runs(ONE, Cause::DrainTimeout);

    world.wait_for_exit(ONE);
    world.start(ONE);
    world.result(&commit, "ci").is(Error, &["stopped before"]);
    world.wait_for_held(1);
    world.release();
    world.result_of_attempt(&commit, "ci", 2).passed();
}
