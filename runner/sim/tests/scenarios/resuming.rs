//! Runs that outlive their runner.

use knotless_core::cause::Cause;
use knotless_core::check::Status::{Cancelled, Error, Queued, Running, Success};
use knotless_core::oid::Oid;
use knotless_sim::{Lane, PushFault, World};

use crate::support::*;

/// A run stands at its `hold`, in a sandbox that lasts.
fn lasting(mut world: World) -> (World, Oid) {
    world.flags(ONE).sandboxes_last = true;
    world.start(ONE);
    world.wait_for_held(1);
    let commit = world.tip("main");
    (world, commit)
}

#[track_caller]
fn assert_passed_in_one_run(world: &mut World, commit: &Oid) {
    world.settle();
    assert_eq!(world.statuses(commit, "ci"), [Success]);
    assert_eq!(world.commits_run().iter().filter(|run| *run == commit).count(), 1);
    assert_eq!(world.left(), []);
}

#[test]
fn a_run_goes_on_as_the_same_attempt_through_several_kills() {
    let (mut world, commit) = lasting(ready(HOLDS));

    for _ in 0..3 {
        world.kill(ONE);
        world.start(ONE);
        world.wait_for_held(1);
    }
    world.release();

    assert_passed_in_one_run(&mut world, &commit);
}

#[test]
fn a_deploy_that_ended_while_no_runner_was_there_has_its_true_result() {
    let (mut world, commit) = lasting(ready(HOLDS_IN_FINISH));
    world.kill(ONE);
    world.release();
    world.advance(MINUTE);

    assert!(world.once(ONE).passed);

    assert_passed_in_one_run(&mut world, &commit);
    assert!(world.check(&commit, "ci").exposed);
    assert_eq!(world.deploys().len(), 1);
}

#[test]
fn a_kill_after_any_effect_from_the_last_step_on_costs_nothing() {
    for effects in 0..25 {
        let (mut world, commit) = lasting(ready("on: push\nsteps: [{run: hold}, {run: sleep 1, finish: true}]"));

        world.kill_after(ONE, effects);
        world.release();
        world.advance(MINUTE);
        world.kill(ONE);
        world.start(ONE);

        assert_passed_in_one_run(&mut world, &commit);
        assert_eq!(world.deploys().len(), 1);
    }
}

#[test]
fn a_run_whose_agent_has_given_up_is_retried() {
    let (mut world, commit) = lasting(ready(HOLDS));
    world.kill(ONE);
    world.advance(11 * MINUTE);

    world.start(ONE);

    world.result(&commit, "ci").is(Error, &["runner was killed"]);
    world.wait_for_held(1);
    world.release();
    world.result_of_attempt(&commit, "ci", 2).passed();
}

#[test]
fn a_deploy_that_cannot_be_resumed_is_not_retried() {
    let (mut world, commit) = lasting(ready(HOLDS_IN_FINISH));
    world.kill(ONE);
    world.advance(11 * MINUTE);

    world.once(ONE);

    world.check(&commit, "ci").is(Error, &["runner was killed", "not retried"]);
    assert_eq!(world.left(), []);
}

#[test]
fn a_push_that_came_meanwhile_cancels_the_run_before_its_deploy() {
    let (mut world, old) = lasting(ready("on: push\nsteps: [{run: hold}, {run: 'true', finish: true}]"));
    world.kill(ONE);
    world.release();
    let new = world.push_workflow(PASSES);

    world.once(ONE);

    world.check(&old, "ci").is(Cancelled, &["superseded"]);
    world.check(&new, "ci").passed();
    assert!(world.deploys().is_empty());
}

#[test]
fn a_push_that_came_meanwhile_waits_for_a_finish_step() {
    let (mut world, old) = lasting(ready(HOLDS_IN_FINISH));
    world.kill(ONE);
    let new = world.push_workflow(PASSES);

    world.start(ONE);

    world.wait_for_status(&new, "ci", Queued, &["waiting for its run at"]);
    world.release();
    assert_passed_in_one_run(&mut world, &old);
    world.check(&new, "ci").passed();
}

#[test]
fn a_batch_goes_on_and_lands() {
    let mut world = ready(&on_pull("batch hold"));
    let pull = world.open_pull("topic", &[("file", "text")]);
    world.queue(pull);
    let (mut world, _) = lasting(world);
    let batch = world.held()[0].target.commit.clone();

    world.kill(ONE);
    world.start(ONE);
    world.wait_for_held(1);
    world.release();

    assert_passed_in_one_run(&mut world, &batch);
    assert_eq!(world.tip("main"), batch);
}

#[test]
fn a_run_whose_pull_was_closed_meanwhile_is_cancelled() {
    let mut world = ready(&on_pull("hold"));
    let pull = world.open_pull("topic", &[("file", "text")]);
    let (mut world, _) = lasting(world);
    world.kill(ONE);
    world.close(pull);

    world.once(ONE);

    assert_eq!(world.statuses(&world.tip("topic"), "ci"), [Cancelled]);
    assert_eq!(world.left(), []);
}

#[test]
fn a_run_that_another_runner_has_taken_over_is_given_up() {
    let (mut world, commit) = lasting(ready_for_two(HOLDS));
    world.start(TWO);
    world.kill(ONE);
    world.result(&commit, "ci").is(Error, &["ci-1 has gone silent"]);
    world.wait_for_held(1);

    world.start(ONE);

    world.wait_until("its sandbox to go", |world| world.left().is_empty());
    assert_eq!(Vec::from_iter(world.running().into_iter().map(|(runner, _)| runner)), [TWO]);
    world.log(ONE).lacks("resuming");
}

#[test]
fn a_run_whose_claim_is_taken_is_given_up_before_any_result_says_so() {
    let (mut world, commit) = lasting(ready_for_two(HOLDS_IN_FINISH));
    world.start(TWO);
    world.kill(ONE);
    world.break_pushes(Lane::Checks, PushFault::Refused);
    world.wait_for_log(TWO, &["taking over"]);

    world.start(ONE);
    world.heal(Lane::Checks);

    world.settle();
    world.log(ONE).lacks("resuming");
    assert_eq!((world.statuses(&commit, "ci"), world.left()), (vec![Error], vec![]));
}

#[test]
fn a_restart_within_the_claims_time_keeps_the_run_from_other_runners() {
    let (mut world, commit) = lasting(ready_for_two(HOLDS));
    world.start(TWO);
    world.kill(ONE);
    world.advance(MINUTE);

    world.start(ONE);
    world.advance(10 * MINUTE);
    world.release();

    assert_passed_in_one_run(&mut world, &commit);
}

#[test]
fn a_run_that_is_left_keeps_its_slot() {
    let mut world = ready(HOLDS);
    world.flags(ONE).jobs = 1;
    let (mut world, _) = lasting(world);
    world.kill(ONE);
    let other = world.push("topic", []);

    world.start(ONE);

    world.wait_for_status(&other, "ci", Queued, &["free slot"]);
}

#[test]
fn a_handover_takes_under_a_second_however_slow_the_remote() {
    let (mut world, commit) = lasting(ready(HOLDS_IN_FINISH));
    Lane::ALL.into_iter().for_each(|lane| world.break_pushes(lane, PushFault::Slow(MINUTE)));
    world.advance(3 * SECOND);

    world.hand_over(ONE);

    world.advance(SECOND);
    assert!(!world.is_running(ONE) && world.left().len() == 1);
    Lane::ALL.into_iter().for_each(|lane| world.heal(lane));
    world.advance(2 * MINUTE);
    world.start(ONE);
    world.release();
    assert_passed_in_one_run(&mut world, &commit);
}

#[test]
fn a_start_that_cannot_reach_the_remote_leaves_the_run_to_a_later_one() {
    let (mut world, commit) = lasting(ready(HOLDS));
    world.kill(ONE);
    world.cut_off(ONE, true);

    assert!(!world.once(ONE).reached);

    world.cut_off(ONE, false);
    world.release();
    world.start(ONE);
    assert_passed_in_one_run(&mut world, &commit);
}

#[test]
fn a_runner_whose_executor_has_changed_ends_the_run_and_clears_its_sandbox() {
    let (mut world, commit) = lasting(ready(HOLDS));
    world.kill(ONE);
    world.flags(ONE).sandboxes_last = false;

    world.start(ONE);

    world.result(&commit, "ci").is(Error, &["runner was killed"]);
    assert_eq!(world.left(), []);
}

#[test]
fn a_drain_is_published_until_the_next_start() {
    let (mut world, commit) = held(HOLDS);

    world.drain(ONE);

    world.wait_until("the drain to be shown", |world| world.is_shown_draining(ONE));
    world.wait_for_status(&commit, "ci", Running, &[]);
    world.release();
    world.wait_for_exit(ONE);
    assert!(world.is_shown_draining(ONE));
    world.start(ONE);
    world.wait_until("the drain to be over", |world| !world.is_shown_draining(ONE));
}

#[test]
fn an_idle_runner_stops_without_a_push() {
    let mut world = watched();
    let pushes = world.pushes(Lane::Checks);

    world.drain(ONE);

    world.wait_for_exit(ONE);
    assert_eq!(world.pushes(Lane::Checks), pushes);
}

#[test]
fn a_drain_waits_for_a_run_that_it_has_yet_to_resume() {
    let (mut world, commit) = lasting(ready(HOLDS));
    world.kill(ONE);
    world.set_remote_down(true);
    world.spawn(ONE);

    world.drain(ONE);

    world.advance(MINUTE);
    assert!(world.is_running(ONE));
    world.set_remote_down(false);
    world.release();
    world.wait_for_exit(ONE);
    assert_passed_in_one_run(&mut world, &commit);
}

#[test]
fn a_cancel_removes_a_sandbox_that_it_has_yet_to_resume() {
    let (mut world, _) = lasting(ready(HOLDS));
    world.kill(ONE);
    world.set_remote_down(true);
    world.spawn(ONE);

    world.cancel_runs(ONE, Cause::Interrupted);

    world.wait_for_exit(ONE);
    assert_eq!(world.left(), []);
}

#[test]
fn a_run_that_cannot_be_resumed_for_want_of_a_look_gives_up_its_slot_with_its_agent() {
    let (mut world, commit) = lasting(ready(HOLDS));
    world.kill(ONE);
    world.set_remote_down(true);
    world.spawn(ONE);

    world.advance(9 * MINUTE);
    assert_eq!(world.left().len(), 1);
    world.advance(2 * MINUTE);
    assert_eq!(world.left(), []);

    world.set_remote_down(false);
    world.wait_for_held(1);
    world.release();
    world.settle();
    assert_eq!(world.statuses(&commit, "ci"), [Error, Success]);
}

#[test]
fn a_backup_from_before_a_runs_deploy_does_not_repeat_it() {
    let (mut world, commit) = lasting(ready("on: push\nsteps: [{run: hold}, {run: hold, finish: true}]"));
    world.advance(MINUTE);
    world.back_up(ONE);
    world.release();
    world.wait_for_held(1);
    world.advance(MINUTE);

    world.restore_backup(ONE);
    // One has a result to publish while the other is still being planned, so before the run is resumed.
    world.push("broken", [(WORKFLOW, "steps: [")]);
    world.push("other", [(WORKFLOW, "on: {push: {paths: src/**}}\nsteps: [{run: 'true'}]")]);
    world.start(ONE);

    world.result(&commit, "ci").is(Error, &["may have deployed"]);
    world.advance(MINUTE);
    assert_eq!((world.statuses(&commit, "ci"), world.deploys().len()), (vec![Error], 1));
}
