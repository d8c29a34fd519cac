//! Batches, and what lands.

use knotless_core::cause::Cause;
use knotless_core::check::Status::{Cancelled, Error, Success};
use knotless_core::ledger;
use knotless_core::request::Outcome;
use knotless_sim::{Lane, PullState, PushFault};

use crate::support::*;

#[test]
fn a_batch_takes_pulls_in_order_up_to_the_limit() {
    let mut world = ready(&on_pull("true"));
    let base = world.tip("main");
    for branch in ["c", "a", "b"] {
        world.queue_new(branch);
    }
    world.flags(ONE).batch_max = 2;

    assert!(world.once(ONE).passed);

    world.log(ONE).says(&["landed #1, #2 on main", "landed #3 on main"]);
    assert_eq!(world.landed(&base), ["Add c", "Add a", "Add b"]);
}

#[test]
fn a_pull_waits_for_its_preflight_while_a_ready_one_lands() {
    let mut world = ready(&preflight("if slow hold"));
    let [slow, quick] = ["slow", "quick"].map(|branch| world.queue_new(branch));
    world.start(ONE);

    let first = world.wait_for_merge(quick);
    world.settle();
    assert!(matches!(world.pull(slow), PullState::Queued(_)));
    assert_eq!(world.tip("main"), first);

    world.release();
    world.wait_for_held_batch();
    world.release();
    assert_eq!(world.wait_for_merge(slow), world.tip("main"));
}

#[test]
fn a_failing_batch_is_halved_and_the_innocent_land() {
    let mut world = ready(&on_pull("if bad exit 1"));
    let base = world.tip("main");
    let pulls = ["a", "b", "bad", "c"].map(|branch| world.queue_new(branch));

    assert!(!world.once(ONE).passed);

    world.log(ONE).says(&["of #1, #2, #3, #4 onto main", "landed #1, #2 on main"]);
    world.wait_for_ejection(pulls[2]).says(&["fails when squashed onto main"]);
    assert_eq!(world.landed(&base), ["Add a", "Add b", "Add c"]);
}

#[test]
fn when_the_base_moves_the_batch_is_rebuilt() {
    let mut world = ready(&on_pull("batch hold"));
    let pull = world.queue_new("change");
    world.start(ONE);
    let first = world.wait_for_held_batch();

    let moved = world.push("main", [("other", "")]);

    world.result(&first, "ci").is(Cancelled, &[]);
    world.wait_for_held_batch();
    world.release();
    assert_eq!(world.wait_for_merge(pull), world.tip("main"));
    assert_eq!(world.landed(&moved), ["Add change"]);
}

#[test]
fn dequeueing_a_pull_cancels_its_batch() {
    let mut world = ready(&on_pull("batch hold"));
    let (base, pull) = (world.tip("main"), world.queue_new("change"));
    world.start(ONE);
    let batch = world.wait_for_held_batch();

    world.dequeue(pull);

    world.result(&batch, "ci").is(Cancelled, &["given up"]);
    world.settle();
    assert_eq!((world.pull(pull), world.tip("main")), (&PullState::Open, base));
}

#[test]
fn a_batch_that_ends_in_an_error_is_retried_and_lands() {
    let mut world = ready(&on_pull("batch hold"));
    let pull = world.queue_new("change");
    world.start(ONE);
    world.wait_for_held_batch();

    world.break_run(&world.held()[0], Cause::Deleted("job"));

    world.wait_for_held_batch();
    world.release();
    let commit = world.wait_for_merge(pull);
    assert_eq!(world.statuses(&commit, "ci"), [Error, Success]);
}

#[test]
fn each_base_branch_has_its_own_queue_and_its_own_workflows() {
    let mut world = ready(&on_pull("exit 1"));
    let main = world.push_workflows(&[("release", "on: {pull: {base: release}}\nsteps: [{run: 'true'}]")]);
    world.push("release", []);
    world.push("fix", [("fix", "")]);
    let backport = world.propose("release", "fix");
    world.queue(backport);
    let other = world.queue_new("change");

    assert!(!world.once(ONE).passed);

    assert_eq!(world.wait_for_merge(backport), world.tip("release"));
    world.wait_for_ejection(other);
    assert_eq!(world.tip("main"), main);
}

#[test]
fn nothing_lands_until_its_checks_are_published() {
    let mut world = ready(&on_pull("true"));
    let (base, pull) = (world.tip("main"), world.queue_new("change"));
    world.break_pushes(Lane::Checks, PushFault::Refused);

    world.start(ONE);
    world.wait_for_log(ONE, &["batch", "passed"]);
    world.advance(10 * MINUTE);

    assert_eq!(world.tip("main"), base);
    assert!(matches!(world.pull(pull), PullState::Queued(_)));

    world.heal(Lane::Checks);
    let merged = world.wait_for_merge(pull);
    world.check(&merged, "ci").passed();
}

#[test]
fn a_landing_that_is_rejected_once_lands() {
    let mut world = ready(&on_pull("true"));
    let pull = world.queue_new("change");
    world.break_pushes(Lane::Landing, PushFault::RefusedOnce);

    world.start(ONE);

    assert_eq!(world.wait_for_merge(pull), world.tip("main"));
    assert_eq!(world.pushes(Lane::Landing), 2);
}

#[test]
fn a_pull_that_is_closed_just_as_it_lands_is_merged() {
    let mut world = ready(&on_pull("true"));
    let pull = world.queue_new("change");
    world.break_pushes(Lane::Landing, PushFault::Slow(20 * SECOND));
    world.start(ONE);
    world.wait_until("the landing to be on its way", |world| world.pushes(Lane::Landing) > 0);

    world.close(pull);

    let outcome = Outcome::Merged(world.wait_for_merge(pull));
    assert_eq!(outcome, Outcome::Merged(world.tip("main")));
    assert_eq!(world.ledger().pulls[&pull].state, ledger::PullState::Concluded { outcome, verified: true });
}

#[test]
fn one_push_concludes_a_whole_batch() {
    let mut world = ready(&on_pull("true"));
    let pulls = ["a", "b", "c"].map(|branch| world.queue_new(branch));

    assert!(world.once(ONE).passed);

    assert!(pulls.iter().all(|pull| matches!(world.pull(*pull), PullState::Merged(_))));
    assert_eq!((world.pushes(Lane::Landing), world.pushes(Lane::Outcomes)), (1, 1));
}

#[test]
fn a_mirror_that_is_lost_during_a_batch_is_made_again() {
    let mut world = ready(&on_pull("batch sleep 30"));
    let (base, pull) = (world.tip("main"), world.queue_new("change"));
    world.start(ONE);
    world.advance(15 * SECOND);

    world.lose_mirror(ONE);

    let merged = world.wait_for_merge(pull);
    assert_eq!(world.landed(&base), ["Add change"]);
    assert_eq!(world.statuses(&merged, "ci"), [Success]);
}
