//! Records that a pusher has made up, altered, replayed or rewound.

use knotless_core::cause::Cause;
use knotless_core::check::Check;
use knotless_core::check::Status::Success;
use knotless_core::ledger::PullState;
use knotless_core::record::Checks;
use knotless_core::request::Action;
use knotless_sim::{Signer, World};

use crate::support::*;

fn with_a_pull() -> World {
    let mut world = ready(&on_pull("true"));
    world.open_pull("change", &[("a", "")]);
    world
}

#[track_caller]
fn lands_nothing(mut world: World, why: &str) {
    let base = world.tip("main");
    assert!(world.once(ONE).passed);
    assert_eq!(world.log(ONE).lines_with(&["ignored the request", why]), 1);
    assert_eq!((&world.ledger().pulls[&1].state, world.tip("main")), (&PullState::Open, base));
}

fn queued_by(signer: Signer) -> World {
    let mut world = with_a_pull();
    world.request(world.queue_action(1), signer);
    world
}

#[test]
fn an_unsigned_request_lands_nothing() {
    lands_nothing(queued_by(Signer::NOBODY), "unsigned");
}

#[test]
fn a_request_signed_by_a_stranger_lands_nothing() {
    lands_nothing(queued_by(Signer::named("stranger")), "not a maintainer's");
}

#[test]
fn a_request_signed_for_another_repository_lands_nothing() {
    lands_nothing(queued_by(Signer { repository: "other", ..Signer::MAINTAINER }), "another repository");
}

#[test]
fn a_request_that_approves_another_title_lands_nothing() {
    let mut world = with_a_pull();
    let mut action = world.queue_action(1);
    if let Action::Queue { proposal, .. } = &mut action {
        proposal.title = "Something else".to_owned();
    }

    world.request(action, Signer::MAINTAINER);

    lands_nothing(world, "another base, title, body or author");
}

#[test]
fn a_request_replayed_after_a_dequeue_lands_nothing() {
    let mut world = queued_by(Signer::MAINTAINER);
    let (_, request) = world.request_texts().remove(0);
    world.dequeue(1);

    world.append_text(&request);

    lands_nothing(world, "replay");
}

#[test]
fn rubbish_among_the_requests_does_not_stop_the_queue() {
    let mut world = with_a_pull();
    world.append_text("rubbish");
    world.append_text(r#"{"version":2}"#);
    world.queue(1);

    assert!(world.once(ONE).passed);

    world.log(ONE).says(&["not a record of this format", "needs a newer knotless-run"]);
    assert_eq!(world.wait_for_merge(1), world.tip("main"));
}

#[test]
fn a_forged_pass_of_a_batch_lands_nothing() {
    let mut world = ready_for_two(&on_pull("batch hold; batch exit 1"));
    let (base, pull) = (world.tip("main"), world.queue_new("change"));
    world.start(ONE);
    let batch = world.wait_for_held_batch();
    let running = world.check(&batch, "ci");
    let mut pass = Check::queued(running.id.next(), &TWO.into(), running.created);
    pass.end(Cause::Passed(SECOND).into());
    let pass = Checks(vec![pass]);

    world.forge_checks(TWO, &batch, &World::sign_checks(&pass, Signer::NOBODY));
    world.wait_for_log(ONE, &["ignored the checks", TWO, "unsigned"]);
    world.forge_checks(TWO, &batch, &World::sign_checks(&pass, Signer::MAINTAINER));
    world.wait_for_log(ONE, &["ignored the checks", "does not list for the runner ci-2"]);
    world.release();

    world.wait_for_ejection(pull).says(&["fails when squashed"]);
    assert_eq!(world.tip("main"), base);
}

#[test]
fn a_failed_preflight_altered_to_a_pass_lands_nothing() {
    let mut world = ready_for_two(&preflight("batch exit 0; exit 1"));
    let pull = world.open_pull("change", &[("a", "")]);
    let (base, head) = (world.tip("main"), world.tip("change"));
    assert!(!world.once(TWO).passed);
    let record = world.checks_text(TWO, &head).unwrap();

    world.forge_checks(TWO, &head, &record.replace("failure", "success"));
    world.queue(pull);

    assert!(!world.once(ONE).passed);
    world.log(ONE).says(&["ignored the checks", "altered"]);
    world.wait_for_ejection(pull).says(&["pre-flight failed"]);
    assert_eq!(world.tip("main"), base);
}

#[test]
fn requests_rewound_and_built_upon_land_nothing_and_fail_a_single_sweep() {
    let mut world = queued_by(Signer::MAINTAINER);
    let (base, (queued, _)) = (world.tip("main"), world.request_texts().remove(0));
    world.dequeue(1);
    assert!(world.once(ONE).passed);

    world.set_requests(Some(queued));
    world.queue_new("later");

    assert!(!world.once(ONE).passed);
    world.log(ONE).says(&["rewound"]);
    assert_eq!(world.tip("main"), base);
}

#[test]
fn deleted_checks_are_put_back_and_not_run_again() {
    let mut world = with_a_pull();
    assert!(world.once(ONE).passed);

    world.delete_checks(ONE);

    assert!(world.once(ONE).passed);
    assert_eq!(world.statuses(&world.tip("change"), "ci"), [Success]);
    assert_eq!(world.runs().len(), 1);
}

#[test]
fn rewound_claims_release_nothing() {
    let mut world = ready_for_two(PASSES);
    assert!(world.once(ONE).passed);
    let idle = world.claims_head();
    world.start(ONE);
    let commit = world.push_workflow(HOLDS);
    world.wait_for_held(1);
    world.start(TWO);
    world.advance(5 * SECOND);

    world.set_claims(idle);

    world.wait_for_log(TWO, &["ignored the claims of ci-1", "rewound"]);
    world.advance(5 * MINUTE);
    world.release();
    assert_eq!(&*world.result(&commit, "ci").passed().runner, ONE);
    assert_eq!(world.runs().len(), 2);
}

/// A runner that was away may queue one, for all it knows of the first.
#[test]
fn another_runners_next_attempt_does_not_repeat_a_batchs_finish_step() {
    let mut world = ready_for_two("on: {pull: {base: main}}\nsteps: [{run: batch hold, finish: true}]");
    let pull = world.queue_new("change");
    world.start(ONE);
    let batch = world.wait_for_held_batch();
    let running = world.check(&batch, "ci");
    let next = Checks(vec![Check::queued(running.id.next(), &TWO.into(), running.created)]);

    world.forge_checks(TWO, &batch, &World::sign_checks(&next, Signer::named(TWO)));
    world.advance(MINUTE);
    world.release();
    world.advance(MINUTE);

    assert_eq!(world.deploys().iter().filter(|deploy| deploy.id.target.commit == batch).count(), 1);
    world.delete_checks(TWO);
    world.wait_for_ejection(pull);
}
