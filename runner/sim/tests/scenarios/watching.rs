//! Which pushes run what.

use knotless_core::check::Status::{Cancelled, Error, Failure, Queued};

use crate::support::*;

#[test]
fn first_sight_checks_the_default_branch_and_leaves_old_ones_alone() {
    let mut world = ready(PASSES);
    let old = world.push("old", [("a.txt", "a")]);

    assert!(world.once(ONE).passed);

    world.check(&world.tip("main"), "ci").passed();
    assert!(world.checks(&old).is_empty());
}

#[test]
fn once_fails_for_a_failure_and_does_not_run_it_again() {
    let mut world = ready(&on_push("exit 1"));

    assert!(!world.once(ONE).passed);
    assert!(world.once(ONE).passed);

    assert_eq!(world.statuses(&world.tip("main"), "ci"), [Failure]);
}

#[test]
fn a_push_that_touches_none_of_the_paths_gets_no_check() {
    let mut world = ready("on: {push: {paths: [src/**]}}\nsteps: [{run: 'true'}]");
    assert!(world.once(ONE).passed);

    let elsewhere = world.push("main", [("docs/a.md", "a")]);
    assert!(world.once(ONE).passed);
    let within = world.push("main", [("src/deep/a.rs", "a")]);
    assert!(world.once(ONE).passed);

    assert!(world.checks(&elsewhere).is_empty());
    world.check(&within, "ci").passed();
}

#[test]
fn a_broken_workflow_is_an_error_with_its_line_and_the_others_still_run() {
    let mut world = ready(PASSES).with_workflow("bad", "on: {push: }\nstep: []\n");

    assert!(!world.once(ONE).passed);

    world.check(&world.tip("main"), "bad").is(Error, &["bad.yml:2", "steps"]);
    world.check(&world.tip("main"), "ci").passed();
}

#[test]
fn superseded_finish_runs_every_push_in_order() {
    let (mut world, first) = held(&format!("superseded: finish\n{}", on_push("if second exit 0; hold")));
    let second = world.push("main", [("second", "")]);
    world.settle();
    world.check(&second, "ci").is(Queued, &[]);
    assert_eq!(world.runs().len(), 1);

    world.release();

    world.result(&second, "ci").passed();
    world.check(&first, "ci").passed();
    assert_eq!(world.commits_run(), [first, second]);
}

#[test]
fn deleting_a_branch_cancels_its_run() {
    let mut world = watched();
    let commit = world.push("topic", [(WORKFLOW, HOLDS)]);
    world.wait_for_held(1);

    world.delete_ref("topic");

    world.result(&commit, "ci").is(Cancelled, &["deleted"]);
}

#[test]
fn a_ref_that_returns_to_a_superseded_commit_gets_it_checked_after_all() {
    let (mut world, first) = held(HOLDS);
    let second = world.push_workflow(PASSES);
    world.result(&second, "ci").passed();

    world.set_ref("main", &first);

    world.wait_for_held(1);
    world.release();
    world.result_of_attempt(&first, "ci", 2).passed();
}
