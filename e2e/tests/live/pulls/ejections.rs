//! The ejections that rest on what git says.

use std::path::Path;

use e2e::World;

use super::{PULLS, Pulls, on_pull, ready, write_program};

#[track_caller]
fn is_ejected(world: &World, pull: &str, reason: &[&str]) {
    let (base, _runner) = (world.tip("main"), world.start(PULLS));
    world.wait_for_ejection(pull).says(reason);
    world.knotless(&["show", &world.url, pull]).stdout.says(&["state: ejected"]).says(reason);
    assert_eq!(world.tip("main"), base);
}

#[test]
fn a_landing_that_the_remote_refuses_ejects_the_pull_with_the_remotes_words() {
    let world = ready(World::on_shell(), &on_pull("true"));
    let hook = "if grep -q ' refs/heads/main$'; then echo frozen for the release; exit 1; fi";
    write_program(&Path::new(&world.url).join("hooks/pre-receive"), hook);

    is_ejected(&world, &world.queue_new("change"), &["refused the landing on main", "frozen for the release"]);
}

#[test]
fn a_pull_that_changes_nothing_is_ejected() {
    let world = ready(World::on_shell(), &on_pull("true"));
    let pull = world.queue_new("change");

    world.push("main", [("change", "new\n")]);

    is_ejected(&world, &pull, &["changes nothing"]);
}

#[test]
fn of_two_pulls_that_conflict_with_each_other_the_first_lands() {
    let world = ready(World::on_shell(), &on_pull("true"));
    let pulls = ["one", "two"].map(|branch| world.open_pull(branch, &[("a.txt", branch)]));
    pulls.iter().for_each(|pull| world.queue(pull));

    world.once(PULLS).exits(1);

    assert_eq!(world.wait_for_merge(&pulls[0]), world.tip("main"));
    world.wait_for_ejection(&pulls[1]).says(&["conflicts with main in a.txt"]);
}
