//! A pull's own checks.

use knotless_core::check::Event;
use knotless_core::check::Status::{Cancelled, Failure};
use knotless_sim::PullState;

use crate::support::*;

#[test]
fn a_pull_is_checked_merged_with_its_base_and_again_when_its_head_moves() {
    let mut world = ready(&on_pull("if ours if theirs exit 7"));
    world.open_pull("change", &[("theirs", "first")]);
    let first = world.tip("change");
    world.push("main", [("ours", "")]);
    world.start(ONE);
    assert_eq!(world.result(&first, "ci").is(Failure, &["code 7"]).id.target.event, Event::Pull);

    let second = world.push_removal("change", "theirs");

    world.result(&second, "ci").passed();
}

#[test]
fn neither_a_pull_nor_its_batch_gets_a_secret_that_its_landing_gets() {
    let mut world = watched();
    world.grant("TOKEN");
    let base = world.push_workflow("on: {push: {refs: main}, pull: }\nsecrets: [TOKEN]\nsteps: [{run: 'true'}]");
    let pull = world.open_pull("change", &[("a", "")]);
    world.result(&world.tip("change"), "ci").passed();
    world.settle();

    world.queue(pull);

    let landing = world.wait_for_merge(pull);
    world.settle();
    let given: Vec<_> =
        world.deploys().iter().map(|deploy| &deploy.id.target).map(|at| (at.event, &at.commit)).collect();
    assert_eq!(given, [(Event::Push, &base), (Event::Push, &landing)]);
    assert_eq!(world.runs().len(), 4);
}

#[test]
fn a_conflict_fails_the_checks_without_a_run_and_names_the_files() {
    let mut world = ready(&on_pull("true"));
    world.open_pull("change", &[("a.txt", "theirs"), ("b.txt", "theirs"), ("clean.txt", "")]);
    world.push("main", [("a.txt", "ours"), ("b.txt", "ours")]);

    assert!(!world.once(ONE).passed);

    world
        .check(&world.tip("change"), "ci")
        .is(Failure, &["conflicts with main", "a.txt", "b.txt"])
        .reason
        .lacks("clean");
    assert!(world.runs().is_empty());
}

#[test]
fn closing_a_pull_cancels_its_run() {
    let mut world = ready(&on_pull("hold"));
    let pull = world.open_pull("change", &[("a", "")]);
    world.start(ONE);
    world.wait_for_held(1);

    world.close(pull);

    world.result(&world.tip("change"), "ci").is(Cancelled, &["closed"]);
    assert!(!world.ledger().pulls[&pull].is_open());
    assert!(world.running().is_empty());
}

#[test]
fn without_the_flag_a_runner_leaves_pulls_and_queues_alone() {
    let mut world = ready(&on_pull("true"));
    let pull = world.queue_new("change");
    world.flags(ONE).pulls = false;

    assert!(world.once(ONE).passed);

    assert!(world.checks(&world.tip("change")).is_empty());
    assert!(matches!(world.pull(pull), PullState::Queued(_)));
}
