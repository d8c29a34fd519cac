//! Maintainers who come and go.

use knotless_core::request::Action;
use knotless_core::trust;
use knotless_sim::{Signer, World};

use crate::support::*;

#[test]
fn a_maintainer_who_joins_by_a_pull_can_queue_once_it_has_landed() {
    let mut world = ready(&on_pull("true"));
    let listing = world.open_pull("trust", &[(trust::FILE, &World::trust_file(&["ada", "second"], &[ONE]))]);
    world.queue(listing);
    assert!(world.once(ONE).passed);
    let pull = world.open_pull("change", &[("a", "")]);

    world.request(world.queue_action(pull), Signer::named("second"));

    assert!(world.once(ONE).passed);
    assert_eq!(world.wait_for_merge(pull), world.tip("main"));
}

#[test]
fn a_rerun_of_a_deploy_signed_by_someone_who_is_no_maintainer_runs_nothing() {
    let mut world = ready("on: push\nsteps: [{run: 'true', finish: true}]");
    assert!(world.once(ONE).passed);
    let check = world.check(&world.tip("main"), "ci").id.next();

    world.request(Action::Rerun { check, hold: None }, Signer::named("stranger"));

    assert!(world.once(ONE).passed);
    world.log(ONE).says(&["ignored", "rerun", "not a maintainer's"]);
    assert_eq!(world.runs().len(), 1);
}

#[test]
fn a_runner_says_why_it_ignores_a_request_to_queue() {
    let mut world = watched();
    let pull = world.open_pull("change", &[("a", "")]);
    world.push(
        "main",
        [(trust::FILE, World::trust_file(&["ada"], &[ONE]).replace("maintainers", "maintaners").as_str())],
    );
    world.settle();

    world.queue(pull);
    world.settle();

    world.profile(ONE).unheeded["1"].says(&["until the trust file is put right", "maintaners"]);
}

#[test]
fn a_runner_without_pulls_says_that_it_drives_no_queue() {
    let mut world = ready(PASSES);
    world.flags(ONE).pulls = false;

    world.once(ONE);

    world.profile(ONE).no_queues.as_ref().unwrap().says(&["without --pulls"]);
}
