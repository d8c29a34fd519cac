//! What was cancelled only for coming after a workflow runs when that one is tried again and passes.

use knotless_core::check::Status::{Cancelled, Success};
use knotless_core::check::Target;
use knotless_core::oid::Oid;
use knotless_sim::World;

use crate::support::*;

const FLAKY: &str = "first exit 1; sleep 10";

fn after(names: &str) -> String {
    format!("on: push\nafter: {names}\nsuperseded: finish\nsteps: [{{run: 'true', finish: true}}]")
}

fn failed(workflows: &[(&str, &str)]) -> (World, Oid) {
    let mut world = watched();
    let commit = world.push_workflows(workflows);
    world.settle();
    world.check(&commit, "ship").is(Cancelled, &["comes after"]);
    (world, commit)
}

fn rerun(world: &mut World, commit: &Oid, workflow: &str) {
    world.rerun(Target::push(MAIN, commit), workflow);
    world.settle();
}

#[test]
fn a_whole_chain_runs_once_its_first_workflow_passes() {
    let (mut world, commit) =
        failed(&[("test", &on_push(FLAKY)), ("build", &after("test")), ("ship", &after("build"))]);

    rerun(&mut world, &commit, "test");

    assert_eq!(world.statuses(&commit, "build"), [Cancelled, Success]);
    assert_eq!(world.statuses(&commit, "ship"), [Cancelled, Success]);
}

#[test]
fn a_rerun_that_fails_again_deploys_nothing() {
    let (mut world, commit) = failed(&[("test", &on_push("exit 1")), ("ship", &after("test"))]);

    rerun(&mut world, &commit, "test");

    world.check(&commit, "ship").is(Cancelled, &["comes after test"]);
    assert!(world.deploys().is_empty());
}

#[test]
fn it_stays_cancelled_while_another_that_it_comes_after_has_not_passed() {
    let flaky = on_push(FLAKY);
    let (mut world, commit) = failed(&[("test", &flaky), ("lint", &flaky), ("ship", &after("[test, lint]"))]);

    rerun(&mut world, &commit, "test");
    assert_eq!(world.statuses(&commit, "ship"), [Cancelled]);

    rerun(&mut world, &commit, "lint");
    assert_eq!(world.statuses(&commit, "ship"), [Cancelled, Success]);
}

#[test]
fn it_does_not_run_once_its_commit_is_no_longer_the_tip() {
    let test = format!("superseded: finish\n{}", on_push(FLAKY));
    let (mut world, commit) = failed(&[("test", &test), ("ship", &after("test"))]);
    world.rerun(Target::push(MAIN, &commit), "test");
    world.advance(5 * SECOND);

    world.push("main", [("newer", "")]);
    world.settle();

    world.check(&commit, "test").passed();
    assert!(world.deploys().is_empty());
}

#[test]
fn a_rerun_does_not_repeat_a_deploy_that_was_made() {
    let mut world = watched();
    let commit = world.push_workflows(&[("test", PASSES), ("ship", &after("test"))]);
    world.settle();

    rerun(&mut world, &commit, "test");

    assert_eq!(world.statuses(&commit, "ship"), [Success]);
}

#[test]
fn two_runners_deploy_it_once() {
    let mut world = World::new().with_trust(&[ONE, TWO]);
    world.start(ONE);
    world.start(TWO);
    let commit = world.push_workflows(&[("test", &on_push(FLAKY)), ("ship", &after("test"))]);
    world.settle();

    rerun(&mut world, &commit, "test");

    assert_eq!(world.statuses(&commit, "ship"), [Cancelled, Success]);
    assert_eq!(world.deploys().len(), 1);
}

#[test]
fn a_pulls_checks_follow_the_same_rule() {
    let mut world = ready(&on_pull(FLAKY)).with_workflow("next", &format!("after: ci\n{}", on_pull("true")));
    world.start(ONE);
    let pull = world.open_pull("change", &[("a", "")]);
    let head = world.tip("change");
    world.settle();

    world.rerun(Target::pull(pull, "refs/heads/change", &head), "ci");
    world.settle();

    assert_eq!(world.statuses(&head, "next"), [Cancelled, Success]);
}
