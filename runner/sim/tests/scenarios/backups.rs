//! A runner's state, or the remote, goes back in time.

use knotless_core::check::Status::{Error, Running, Success};
use knotless_core::oid::Oid;
use knotless_sim::World;

use crate::support::*;

/// The backup has the deploy of this commit as waiting for a slot. Since then it has begun.
fn deploy_after_backup() -> (World, Oid) {
    let mut world = World::new().with_trust(&[ONE]);
    world.flags(ONE).jobs = 1;
    world.start(ONE);
    world.push("other", [(WORKFLOW, HOLDS)]);
    world.wait_for_held(1);
    let commit = world.push_workflow(HOLDS_IN_FINISH);
    world.advance(10 * SECOND);
    world.back_up(ONE);

    world.release();
    world.wait_for_held(1);
    world.advance(10 * SECOND);
    world.check(&commit, "ci").is(Running, &[]);
    (world, commit)
}

#[test]
fn a_backup_and_a_newer_push_do_not_overwrite_a_result() {
    let (mut world, commit) = deploy_after_backup();
    world.release();
    world.result(&commit, "ci").passed();

    world.restore_backup(ONE);
    world.push("main", [("newer", "")]);
    world.start(ONE);
    world.advance(MINUTE);

    assert!(world.check(&commit, "ci").is(Success, &[]).exposed);
}

#[test]
fn a_backup_and_a_newer_push_do_not_hide_a_deploy_that_was_cut_in_half() {
    let (mut world, commit) = deploy_after_backup();

    world.restore_backup(ONE);
    world.push("main", [("newer", "")]);
    world.start(ONE);

    world.result(&commit, "ci").is(Error, &["may have deployed"]);
}

#[test]
fn claims_that_the_remote_has_lost_are_put_back() {
    let mut world = ready_for_two(PASSES);
    world.start(ONE);
    world.settle();
    let older = world.claims_head();
    let commit = world.push_workflow("on: push\nsteps: [{run: 'true', finish: true}]");
    world.result(&commit, "ci").passed();
    world.settle();

    world.set_claims(older.clone());
    world.settle();
    world.kill(ONE);
    world.delete_checks(ONE);
    world.start(TWO);
    world.advance(10 * MINUTE);

    assert_ne!(world.claims_head(), older);
    assert_eq!(world.deploys().len(), 1);
}
