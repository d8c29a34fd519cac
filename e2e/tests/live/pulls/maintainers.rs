//! Maintainers who come and go, as the guide tells it.

use e2e::{Outcome, World};

use super::{PULLS, Pulls, on_pull, ready};

const TRUST: &str = ".knotless/trust.yml";

/// Lists a new key under `name`, by a pull that the present key lands. Gives the new one.
fn list_by_pull(world: &World, name: &str) -> String {
    let key = world.user.ssh_key("new-key");
    world.switch("trust");
    world.knotless_in_clone(&["trust", "add", "maintainer", name, &format!("{key}.pub")]).exits(0);
    let pull = world.open_pull("trust", &[]);
    world.queue(&pull);
    world.once(PULLS).exits(0);
    world.wait_for_merge(&pull);
    key
}

fn queue_with(world: &World, pull: &str, key: &str) -> Outcome {
    world.knotless(&["queue", "add", &world.url, pull, "--signing-key", key])
}

#[test]
fn what_a_maintainer_queued_does_not_land_after_they_leave_and_the_log_says_why() {
    let world = ready(World::on_shell(), &on_pull("true"));
    let before = world.remote_git(&["show", &format!("main:{TRUST}")]);
    let key = list_by_pull(&world, "second");
    let pull = world.open_pull("change", &[("a", "")]);
    queue_with(&world, &pull, &key).exits(0);
    world.once(&[]).exits(0);

    let base = world.push("main", [(TRUST, before.as_str())]);

    world.once(PULLS).exits(0).stdout.says(&["ignored the request to queue pull #2", "not a maintainer's"]);
    assert_eq!((world.pull(&pull).state.as_str(), world.tip("main")), ("open", base));
    world.pull(&pull).reason.says(&["ignored", "not a maintainer's"]);
}

#[test]
fn a_replaced_key_stops_counting_and_what_it_landed_stays_merged() {
    let world = ready(World::on_shell(), &on_pull("true"));
    let key = list_by_pull(&world, "ada");
    let pull = world.open_pull("change", &[("a", "")]);

    world.ask(["queue", "add"], &pull).exits(1).stderr.says(&["not a maintainer's"]);
    queue_with(&world, &pull, &key).exits(0);

    assert_eq!(world.wait_for_merge("1"), world.tip("main"));
}

#[test]
fn where_anyone_is_a_maintainer_a_pull_lands_unsigned() {
    let world = World::on_shell().with_workflow("ci", &on_pull("true"));
    world.push("main", [(TRUST, "maintainers: anyone\n")]);
    let pull = world.queue_new("change");

    world.once(PULLS).exits(0);

    assert_eq!(world.wait_for_merge(&pull), world.tip("main"));
}
