//! Each way out of the queue but landing.

use std::path::Path;

use e2e::{GATE, Image, World};

use super::{PULLS, Pulls, assert_jobs_made, ended, in_batches, landed, on_pull, preflight, ready, write_program};

const CLASH: &str = "test ! -e left || test ! -e right";

/// With a runner that lives on, so that it is the ejection that leaves no Job.
#[track_caller]
fn is_ejected(world: &World, pull: &str, reason: &[&str]) {
    let (base, _runner) = (world.tip("main"), world.start(PULLS));
    world.wait_for_ejection(pull).says(reason);
    world.knotless(&["show", &world.url, pull]).stdout.says(&["state: ejected"]).says(reason);
    world.assert_nothing_left();
    assert_eq!(world.tip("main"), base);
}

#[test]
fn a_conflicting_pull_is_ejected_without_a_job() {
    let world = ready(World::on_kubernetes(), &on_pull("true"));
    let pull = world.queue_new("a.txt");
    world.push("main", [("a.txt", "ours")]);

    is_ejected(&world, &pull, &["conflicts with main in a.txt"]);

    assert_jobs_made(&world, 0);
}

#[test]
fn a_pull_whose_preflight_fails_is_ejected_without_a_batch() {
    let world = ready(World::on_kubernetes(), &preflight("exit 3"));

    is_ejected(&world, &world.queue_new("change"), &["pre-flight failed", "ci", "code 3"]);

    assert_jobs_made(&world, 1);
}

#[test]
fn a_pull_that_passed_but_fails_when_squashed_is_ejected() {
    let world = ready(World::on_kubernetes(), &preflight(CLASH));
    let pull = world.open_pull("left", &[("left", "")]);
    world.once(PULLS).exits(0);
    world.push("main", [("right", "")]);

    world.queue(&pull);

    is_ejected(&world, &pull, &["fails when squashed onto main: ci"]);
    ended(&world, &["--pull", &pull]).passed();
    ended(&world, &["--queue", "main"]).is("failure", &[]);
}

#[test]
fn of_two_pulls_that_fail_only_together_the_first_lands_and_the_second_is_ejected() {
    let world = ready(World::on_kubernetes(), &preflight(CLASH));
    let (base, pulls) = (world.tip("main"), ["left", "right"].map(|name| world.open_pull(name, &[(name, "")])));
    world.once(PULLS).exits(0);
    pulls.iter().for_each(|pull| world.queue(pull));

    let _runner = world.start(PULLS);

    world.wait_for_ejection(&pulls[1]).says(&["fails when squashed onto main together with #1"]);
    assert_eq!(world.wait_for_merge(&pulls[0]), world.tip("main"));
    assert_eq!(landed(&world, &base), ["Add left"]);
    world.assert_nothing_left();
}

#[test]
fn a_push_while_its_batch_runs_ejects_the_pull_and_removes_the_job() {
    let world = ready(World::on_kubernetes(), &in_batches(GATE));
    let (base, pull) = (world.tip("main"), world.queue_new("change"));
    let _runner = world.start(PULLS);
    world.wait_at_gate();

    let head = world.push("change", [("unreviewed", "")]);

    world.wait_for_ejection(&pull).says(&["pushed to after it was queued", &head[..7]]);
    ended(&world, &["--queue", "main"]).is("cancelled", &[]);
    world.result(&head, "ci").passed();
    world.assert_nothing_left();
    assert_eq!(world.tip("main"), base);
}

#[test]
fn a_landing_that_the_remote_refuses_ejects_the_pull_with_the_remotes_words() {
    let world = ready(World::on_kubernetes(), &preflight("true"));
    let hook = "if grep -q ' refs/heads/main$'; then echo frozen for the release; exit 1; fi";
    write_program(&Path::new(&world.url).join("hooks/pre-receive"), hook);

    is_ejected(&world, &world.queue_new("change"), &["refused the landing on main", "frozen for the release"]);
}

#[test]
fn an_error_ejects_only_when_it_persists_and_says_so() {
    let world = World::on_kubernetes();
    let workflow = format!("image: \"{}\"\n{}", world.image(Image::NoShell), on_pull("true"));
    let world = ready(world, &workflow);

    is_ejected(&world, &world.queue_new("change"), &["could not be checked", "persisted through 3 attempts"]);

    assert_eq!(world.checks(&["--queue", "main", "--all"]).len(), 3);
}

#[test]
fn a_pull_that_removes_the_only_workflow_does_not_pass() {
    let world = ready(World::on_shell(), &on_pull("exit 1"));
    let pull = world.open_pull("change", &[(".knotless/workflows/ci.yml", "on: {}\nsteps: [{run: exit 1}]\n")]);

    world.queue(&pull);

    is_ejected(&world, &pull, &["no workflow checks it"]);
}

#[test]
fn a_pull_whose_branch_is_deleted_is_ejected() {
    let world = ready(World::on_shell(), &on_pull("true"));
    let pull = world.queue_new("change");

    world.git(&["push", "-q", "origin", ":change"]);

    is_ejected(&world, &pull, &["branch was deleted"]);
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

#[test]
fn an_ejected_pull_lands_once_it_is_mended_and_queued_again() {
    let world = ready(World::on_shell(), &preflight("grep mended change"));
    let pull = world.queue_new("change");
    is_ejected(&world, &pull, &["pre-flight failed"]);

    world.push("change", [("change", "mended")]);
    world.queue(&pull);
    world.once(PULLS).exits(0);

    assert_eq!(world.wait_for_merge(&pull), world.tip("main"));
}
