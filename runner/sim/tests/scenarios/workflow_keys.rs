//! `after`, `on.asked`, `finish` and `uses`.

use knotless_core::check::Status::{Cancelled, Error, Failure, Queued};
use knotless_core::check::{Event, Target};
use knotless_sim::World;

use crate::support::*;

fn after(names: &str) -> String {
    format!("after: [{names}]\n{PASSES}")
}

#[test]
fn a_run_that_waits_for_another_holds_no_slot() {
    let mut world = World::new();
    world.flags(ONE).jobs = 2;
    world.start(ONE);

    let commit = world.push_workflows(&[("a", &after("b")), ("b", HOLDS), ("c", HOLDS)]);

    world.wait_for_held(2);
    world.wait_for_status(&commit, "a", Queued, &["waiting for the workflow b"]);
    assert_eq!(world.runs().len(), 2);
    world.release_where(|id| id.workflow == "b");
    world.result(&commit, "a").passed();
}

#[test]
fn a_failure_cancels_all_that_comes_after_and_is_named() {
    let mut world = watched();

    let commit =
        world.push_workflows(&[("build", &on_push("exit 1")), ("test", &after("build")), ("ship", &after("test"))]);

    world.result(&commit, "test").is(Cancelled, &["after build"]);
    world.result(&commit, "ship").is(Cancelled, &["after test"]);
    assert_eq!(world.runs().len(), 1);
}

#[test]
fn a_workflow_that_was_not_triggered_does_not_block() {
    let mut world = watched();

    let commit = world.push_workflows(&[("build", &on_pull("exit 1")), ("ship", &after("build"))]);

    world.result(&commit, "ship").passed();
}

#[test]
fn a_cycle_is_an_error_that_spares_other_workflows() {
    let mut world = watched();

    let commit = world.push_workflows(&[("a", &after("b")), ("b", &after("a")), ("c", PASSES)]);

    world.result(&commit, "a").is(Error, &["a.yml:1", "cycle", "a -> b -> a"]);
    world.result(&commit, "b").is(Error, &["cycle"]);
    world.result(&commit, "c").passed();
}

#[test]
fn an_unknown_name_in_after_is_an_error() {
    let mut world = watched();

    let commit = world.push_workflow(&after("biuld"));

    world.result(&commit, "ci").is(Error, &["no workflow is named", "biuld"]);
}

#[test]
fn an_asked_run_is_held_back_by_an_earlier_one_that_was_asked_for_and_failed() {
    let mut world = watched();
    let build = "on: asked\nsteps: [{run: exit 1}]";
    let commit = world.push_workflows(&[("build", build), ("deploy", &format!("after: build\n{build}"))]);
    let asked = Target { event: Event::Asked, ..Target::push(MAIN, &commit) };
    world.rerun(asked.clone(), "build");
    world.result(&commit, "build").is(Failure, &[]);

    world.rerun(asked, "deploy");

    world.result(&commit, "deploy").is(Cancelled, &["after build"]);
}

#[test]
fn a_newer_commit_does_not_cancel_a_run_whose_finish_step_has_started() {
    let (mut world, commit) = held("on: push\nsteps: [{run: hold, finish: true}, {run: sleep 10}]");

    let newer = world.push_workflow(PASSES);

    world.wait_for_status(&newer, "ci", Queued, &["waiting for its run at"]);
    world.release();
    world.result(&commit, "ci").passed();
    world.result(&newer, "ci").passed();
}

#[test]
fn a_newer_commit_cancels_a_run_that_has_not_reached_its_finish_step() {
    let (mut world, commit) = held("on: push\nsteps: [{run: hold}, {run: 'true', finish: true}]");

    world.push_workflow(PASSES);

    world.result(&commit, "ci").is(Cancelled, &["superseded"]);
    assert!(world.deploys().is_empty());
}

#[test]
fn a_shared_step_is_an_error_before_any_run_starts() {
    let mut world = watched();

    let commit = world
        .push_workflow("on: push\nsteps: [{run: 'true'}, {name: publish, uses: acme/steps/publish@1, with: {to: x}}]");

    world.result(&commit, "ci").is(Error, &["\"publish\"", "acme/steps/publish@1"]);
    assert!(world.runs().is_empty());
}
