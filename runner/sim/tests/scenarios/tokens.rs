//! A token that dies under a running runner.

use knotless_core::cause::Cause;
use knotless_core::check::Event;
use knotless_core::check::Status::Error;
use knotless_sim::World;

use crate::support::*;

#[test]
fn a_dead_token_gives_each_run_one_error_and_a_new_one_retries_those_still_current() {
    let mut world = watched();
    world.kill_token(ONE);
    let old = world.push_workflow(PASSES);
    world.result(&old, "ci").is(Error, &["token", "knotless-refresh"]);
    let current = world.push("main", []);
    world.advance(10 * MINUTE);
    assert_eq!(world.statuses(&current, "ci"), [Error]);

    world.revive_token(ONE, true);

    world.result_of_attempt(&current, "ci", 2).passed();
    assert_eq!(world.statuses(&old, "ci"), [Error]);
}

#[test]
fn a_run_that_a_passing_refusal_of_the_token_ended_is_retried_after_a_restart() {
    let mut world = ready(PASSES);
    let commit = world.tip("main");
    world.kill_token(ONE);
    assert!(!world.once(ONE).passed);
    world.check(&commit, "ci").is(Error, &["token"]);

    world.revive_token(ONE, false);
    world.start(ONE);

    world.result_of_attempt(&commit, "ci", 2).passed();
}

#[test]
fn a_batch_that_a_departed_runners_dead_token_ended_is_tried_again() {
    let mut world = ready_for_two(&on_pull("true"));
    let pull = world.queue_new("change");
    world.kill_token(ONE);
    world.start(ONE);
    world.advance(MINUTE);
    world.check(&world.batch(), "ci").is(Error, &["token"]);
    world.drain(ONE);
    world.wait_for_exit(ONE);

    world.start(TWO);

    assert_eq!(world.wait_for_merge(pull), world.tip("main"));
}

#[test]
fn an_exposed_batch_that_ends_on_a_dead_token_leaves_the_queue_and_is_not_repeated() {
    let mut world = ready("on: {pull: {base: main}}\nsteps: [{run: batch hold, finish: true}]");
    let (base, pull) = (world.tip("main"), world.queue_new("change"));
    world.start(ONE);
    world.wait_for_held_batch();

    world.kill_token(ONE);
    world.break_run(&world.held()[0], Cause::Token);
    world.advance(MINUTE);
    world.revive_token(ONE, true);

    world.wait_for_ejection(pull).says(&["token"]);
    world.settle();
    assert_eq!(world.deploys().iter().filter(|deploy| deploy.id.target.event == Event::Batch).count(), 1);
    assert_eq!(world.tip("main"), base);
}

#[test]
fn what_another_runners_dead_token_held_back_runs_once_that_one_is_refreshed() {
    let mut world = World::new().with_trust(&[ONE, TWO]);
    world.start(ONE);
    world.start(TWO);
    world.kill_token(ONE);
    let ship = only_on(TWO, &format!("{PASSES}\nafter: ci"));
    let commit = world.push_workflows(&[("ci", &only_on(ONE, PASSES)), ("ship", &ship)]);
    world.result(&commit, "ship").is(Error, &["token"]);

    world.revive_token(ONE, true);

    world.result_of_attempt(&commit, "ship", 2).passed();
}

#[test]
fn a_ref_that_returns_to_a_commit_that_a_dead_token_ended_has_it_retried_with_what_comes_after() {
    let mut world = watched();
    world.kill_token(ONE);
    let ship = format!("{PASSES}\nafter: ci");
    let commit = world.push("main", [(WORKFLOW, PASSES), (".knotless/workflows/ship.yml", &ship)]);
    world.result(&commit, "ship").is(Error, &["token"]);
    let newer = world.push("main", []);
    world.result(&newer, "ship").is(Error, &["token"]);
    world.revive_token(ONE, true);
    world.settle();

    world.set_ref(MAIN, &commit);

    world.result_of_attempt(&commit, "ci", 2).passed();
    world.result_of_attempt(&commit, "ship", 2).passed();
}
