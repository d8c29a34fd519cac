//! Who may cancel and rerun what.

use knotless_core::check::{Status, Target};
use knotless_sim::Signer;

use crate::support::*;

const WITH_A_SECRET: &str = "on: push\nsecrets: [KEY]\nsteps: [{run: hold}]";

#[test]
fn a_pusher_cancels_a_run_and_it_is_not_retried() {
    let (mut world, commit) = held(HOLDS);

    world.cancel(&world.held()[0], Signer::NOBODY);
    world.settle();

    world.result(&commit, "ci").is(Status::Cancelled, &["cancelled on request"]);
    assert_eq!((world.runs().len(), world.running().len()), (1, 0));
}

#[test]
fn a_check_that_waits_is_cancelled_without_running() {
    let mut world = watched();
    let commit = world.push_workflows(&[("ci", HOLDS), ("later", &format!("after: ci\n{PASSES}"))]);
    world.settle();

    world.cancel(&world.check(&commit, "later").id, Signer::NOBODY);
    world.settle();
    world.release();
    world.settle();

    assert_eq!((world.statuses(&commit, "later"), world.runs().len()), (vec![Status::Cancelled], 1));
}

#[test]
fn only_a_maintainer_cancels_a_run_with_a_secret_or_a_finish_step() {
    for workflow in [WITH_A_SECRET, HOLDS_IN_FINISH] {
        let mut world = watched();
        world.grant("KEY");
        let commit = world.push_workflow(workflow);
        world.wait_for_held(1);
        let id = world.held().remove(0);

        world.cancel(&id, Signer::NOBODY);
        world.settle();
        assert_eq!(world.statuses(&commit, "ci"), [Status::Running]);
        world.log(ONE).says(&["ignored the request to cancel", "only a maintainer"]);

        world.cancel(&id, Signer::MAINTAINER);
        world.result(&commit, "ci").is(Status::Cancelled, &[]);
    }
}

#[test]
fn a_pusher_cannot_cancel_a_batch_and_a_maintainer_who_does_lands_nothing() {
    let mut world = ready(&on_pull("hold"));
    let (base, pull) = (world.tip("main"), world.queue_new("change"));
    world.start(ONE);
    world.settle();
    let batch = world.batch();
    let id = world.check(&batch, "ci").id;

    world.cancel(&id, Signer::NOBODY);
    world.settle();
    assert_eq!(world.statuses(&batch, "ci"), [Status::Running]);

    world.cancel(&id, Signer::MAINTAINER);
    world.wait_for_ejection(pull).says(&["cancelled"]);
    assert_eq!(world.tip("main"), base);
}

#[test]
fn a_cancel_that_is_asked_while_the_runner_is_away_is_heeded_when_it_resumes() {
    let mut world = ready(HOLDS);
    world.flags(ONE).sandboxes_last = true;
    world.start(ONE);
    world.settle();
    let id = world.held().remove(0);
    world.kill(ONE);

    world.cancel(&id, Signer::NOBODY);
    world.start(ONE);

    world.result(&id.target.commit, "ci").is(Status::Cancelled, &["on request"]);
}

#[test]
fn a_pushers_rerun_runs_the_test_and_leaves_the_deploy_to_a_maintainer() {
    let mut world = watched();
    let ship = "on: push\nafter: ci\nsteps: [{run: 'true', finish: true}]";
    let commit = world.push_workflows(&[
        ("ci", &on_push("first exit 1")),
        ("ship", ship),
        ("tidy", &format!("after: ci\n{PASSES}")),
    ]);
    world.settle();

    world.rerun_as(Signer::NOBODY, Target::push(MAIN, &commit), "ci", None);
    world.settle();

    assert_eq!(world.statuses(&commit, "ci"), [Status::Failure, Status::Success]);
    assert_eq!(world.statuses(&commit, "tidy"), [Status::Cancelled, Status::Success]);
    assert!(world.deploys().is_empty());
}

#[test]
fn a_pusher_cannot_ask_for_an_attempt_before_the_last_has_ended() {
    let (mut world, commit) = held(HOLDS);
    world.settle();

    world.rerun_as(Signer::NOBODY, Target::push(MAIN, &commit), "ci", None);
    world.settle();

    assert_eq!(world.statuses(&commit, "ci"), [Status::Running]);
    world.log(ONE).says(&["only a maintainer may ask for that"]);
}

#[test]
fn a_pushers_rerun_gets_no_secret_that_has_been_granted_since() {
    let mut world = watched();
    let commit = world.push_workflow(&WITH_A_SECRET.replace("hold", "print 10; exit 1"));
    world.settle();
    world.grant("KEY");

    world.rerun_as(Signer::NOBODY, Target::push(MAIN, &commit), "ci", None);

    assert!(!world.result_of_attempt(&commit, "ci", 2).exposed);
}

#[test]
fn a_rerun_and_its_cancel_that_are_read_together_run_nothing() {
    let mut world = ready(PASSES);
    world.once(ONE);
    let commit = world.tip("main");

    world.rerun_as(Signer::NOBODY, Target::push(MAIN, &commit), "ci", None);
    world.cancel(&world.check(&commit, "ci").id.next(), Signer::NOBODY);
    world.once(ONE);

    assert_eq!((world.statuses(&commit, "ci"), world.runs().len()), (vec![Status::Success, Status::Cancelled], 1));
}
