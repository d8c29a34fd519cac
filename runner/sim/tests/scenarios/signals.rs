//! Stopping a runner on purpose.

use std::time::Duration;

use knotless_core::cause::Cause;
use knotless_core::check::Status::{Cancelled, Error, Queued};
use knotless_sim::{Lane, PushFault, World};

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

fn a_slow_log_is_left_to_the_next_start(stop: fn(&mut World), within: Duration) {
    let mut world = watched();
    world.break_pushes(Lane::Logs, PushFault::Slow(60 * MINUTE));
    let commit = world.push_workflow(PASSES);
    world.result(&commit, "ci").passed();

    stop(&mut world);

    world.advance(within);
    assert!(!world.is_running(ONE));
    world.heal(Lane::Logs);
    world.start(ONE);
    world.wait_for_whole_log(&commit, "ci");
}

#[test]
fn a_drain_waits_a_minute_for_a_slow_log() {
    a_slow_log_is_left_to_the_next_start(|world| world.drain(ONE), MINUTE + SECOND);
}

#[test]
fn a_second_sigterm_waits_only_seconds_for_a_slow_log() {
    a_slow_log_is_left_to_the_next_start(|world| world.cancel_runs(ONE, Cause::Interrupted), 16 * SECOND);
}
