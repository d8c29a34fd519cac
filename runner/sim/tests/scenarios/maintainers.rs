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
fn a_rerun_signed_by_someone_who_is_no_maintainer_runs_nothing() {
    let mut world = ready(PASSES);
    assert!(world.once(ONE).passed);
    let check = world.check(&world.tip("main"), "ci").id.next();

    world.request(Action::Rerun { check }, Signer::named("stranger"));

    assert!(world.once(ONE).passed);
    world.log(ONE).says(&["ignored the request to rerun", "not a maintainer's"]);
    assert_eq!(world.runs().len(), 1);
}
