//! `secret set`: values sealed to the runners' keys, and what a pusher can do to their records.

use e2e::{Process, Repo, World};
use serde_json::{Value, json};

use crate::granting::{AWKWARD, SHOWS_TOKEN, digest, grant, passed, seal};

const VALUE: &str = "hunter2-of-the-owner";
const REQUESTS: &str = "refs/knotless/requests";
/// No record needs a signature under this, so the sealing alone must stop a forgery.
const ANYONE: (&str, &str) = (".knotless/trust.yml", "maintainers: anyone\n");

fn with_sealed_token(world: World) -> (World, Process) {
    let runner = world.start(&[]);
    seal(&world, "TOKEN", VALUE, &[]).exits(0);
    (world, runner)
}

fn signed() -> (World, Process) {
    with_sealed_token(World::on_shell().with_trust(&["ci-1"]))
}

fn unsigned() -> (World, Process) {
    let world = World::on_shell();
    world.push("main", [ANYONE]);
    with_sealed_token(world)
}

/// Appends to `to` a copy of the last record of `from`, fitted to its new place and then edited.
fn copy_record(from: &Repo, to: &Repo, edit: impl FnOnce(&mut Value)) {
    let message = from.remote_git(&["log", "-1", "--format=%B", REQUESTS]);
    let (line, signature) = message.split_once('\n').unwrap_or((&message, ""));
    let mut record: Value = serde_json::from_str(line).unwrap();
    let (parent, body) = (to.tip(REQUESTS), &mut record["body"]);
    body["sequence"] = json!(body["sequence"].as_u64().unwrap() + 1);
    (body["parent"], body["nonce"]) = (json!(parent), json!("copied"));
    edit(body);
    let (tree, message) = (format!("{parent}^{{tree}}"), format!("{record}\n{signature}"));
    let commit = to.remote_git(&["commit-tree", &tree, "-p", &parent, "-m", &message]);
    to.remote_git(&["update-ref", REQUESTS, &commit]);
}

#[test]
fn a_sealed_value_reaches_a_granted_ref_byte_for_byte_and_no_other() {
    let world = World::on_kubernetes().with_trust(&["ci-1"]);
    let _runner = world.start(&[]);

    seal(&world, "TOKEN", AWKWARD, &["--ref", "release/*"]).exits(0).stdout.says(&["sealed TOKEN to ci-1"]);

    let (main, release) = (world.push_workflow("ci", SHOWS_TOKEN), world.push("release/1", []));
    assert_eq!(passed(&world, &release, "ci").step_lines(), [digest(&world, AWKWARD)]);
    assert_eq!(passed(&world, &main, "ci").says(&["TOKEN is not granted"]).step_lines(), ["unset"]);
}

#[test]
fn the_operators_file_wins_over_a_sealed_secret() {
    let (world, _runner) = signed();
    grant(&world, json!({ "TOKEN": "the operator's" }));

    let commit = world.push_workflow("ci", SHOWS_TOKEN);

    assert_eq!(passed(&world, &commit, "ci").step_lines(), [digest(&world, "the operator's")]);
}

#[test]
fn a_removed_secret_is_no_longer_listed_or_granted() {
    let (world, _runner) = signed();
    assert_eq!(world.knotless(&["secret", "list", &world.url]).read(), "TOKEN\tthe default branch\tci-1");

    world.knotless(&["secret", "remove", &world.url, "TOKEN"]).exits(0);

    assert_eq!(world.knotless(&["secret", "list", &world.url]).read(), "");
    assert_eq!(passed(&world, &world.push_workflow("ci", SHOWS_TOKEN), "ci").step_lines(), ["unset"]);
}

#[test]
fn a_value_that_cannot_be_a_variable_is_refused() {
    let (world, _runner) = signed();

    for (value, why) in [("", "empty"), ("a\0b", "NUL"), (&"x".repeat(65537), "64 KiB")] {
        seal(&world, "OTHER", value, &[]).exits(2).stderr.says(&[why]);
    }
}

#[test]
fn a_record_that_a_pusher_altered_is_ignored() {
    let (world, mut runner) = signed();

    copy_record(&world, &world, |record| record["sealed"]["refs"] = json!(["refs/heads/*"]));

    runner.wait_for_log(&["ignored", "altered"]);
    let (main, feature) = (world.push_workflow("ci", SHOWS_TOKEN), world.push("feature", []));
    assert_eq!(passed(&world, &feature, "ci").step_lines(), ["unset"]);
    assert_eq!(passed(&world, &main, "ci").step_lines(), [digest(&world, VALUE)]);
}

#[test]
fn a_secret_given_wider_refs_does_not_open() {
    let (world, _runner) = unsigned();

    copy_record(&world, &world, |record| record["sealed"]["refs"] = json!(["refs/heads/*"]));

    let commit = world.push("feature", [(".knotless/workflows/ci.yml", SHOWS_TOKEN)]);
    assert!(world.result(&commit, "ci").is("error", &["TOKEN", "cannot be opened", "other refs"]).steps.is_empty());
}

#[test]
fn a_renamed_secret_does_not_open() {
    let (world, _runner) = unsigned();

    copy_record(&world, &world, |record| record["name"] = json!("OTHER"));

    let commit = world.push_workflow("ci", &SHOWS_TOKEN.replace("TOKEN", "OTHER"));
    world.result(&commit, "ci").is("error", &["OTHER", "cannot be opened", "another name"]);
}

#[test]
fn a_secret_copied_to_another_repository_of_the_same_runner_does_not_open() {
    let world = World::on_shell();
    let other = world.another_repo("other");
    world.push("main", [ANYONE]);
    other.push("main", [ANYONE]);
    let mut runner = world.start(&[&other.url]);
    runner.wait_for_lines(2, &["watching"]);
    seal(&world, "TOKEN", VALUE, &[]).exits(0);
    seal(&other, "TOKEN", "its own", &[]).exits(0);
    let own = other.remote_git(&["log", "-1", "--format=%B", REQUESTS]);
    let own: Value = serde_json::from_str(own.lines().next().unwrap()).unwrap();
    let recipient = own["body"]["sealed"]["boxes"].as_object().unwrap().keys().next().unwrap();

    copy_record(&world, &other, |record| {
        let boxes = &mut record["sealed"]["boxes"];
        *boxes = json!({ recipient: boxes.as_object().unwrap().values().next() });
    });

    other.result(&other.push_workflow("ci", SHOWS_TOKEN), "ci").is("error", &["TOKEN", "cannot be opened"]);
}

#[test]
fn a_runner_that_lost_its_key_ends_the_run_as_an_error() {
    let (world, runner) = unsigned();
    runner.stop();
    std::fs::remove_file(world.state_dir("ci-1").join("secrets-key.json")).unwrap();

    let commit = world.push_workflow("ci", SHOWS_TOKEN);
    world.once(&[]).exits(1);

    world.result(&commit, "ci").is("error", &["TOKEN", "not sealed to this runner", "set it again"]);
}

#[test]
fn rewinding_the_records_does_not_bring_back_an_old_value() {
    let (world, runner) = signed();
    let old = world.tip(REQUESTS);
    seal(&world, "TOKEN", "rotated", &[]).exits(0);
    let first = world.push_workflow("ci", SHOWS_TOKEN);
    assert_eq!(passed(&world, &first, "ci").step_lines(), [digest(&world, "rotated")]);
    runner.stop();

    world.remote_git(&["update-ref", REQUESTS, &old]);
    let second = world.push("main", []);
    world.once(&[]).output().says(&["rewound"]);

    assert_eq!(passed(&world, &second, "ci").step_lines(), [digest(&world, "rotated")]);
}

#[test]
fn once_its_signer_has_left_a_secret_is_an_error_only_where_it_was_granted() {
    let (world, _runner) = signed();
    passed(&world, &world.push_workflow("ci", SHOWS_TOKEN), "ci");
    let (old, new) = (world.user.path().join("maintainer.pub"), world.user.ssh_key("successor") + ".pub");
    let key = |file: &std::path::Path| std::fs::read_to_string(file).unwrap().split(' ').nth(1).unwrap().to_owned();
    let trust = std::fs::read_to_string(world.clone.join(ANYONE.0)).unwrap().replace(&key(&old), &key(new.as_ref()));

    let granted = world.push("main", [(ANYONE.0, &*trust)]);

    world.result(&granted, "ci").is("error", &["TOKEN", "no longer a maintainer"]);
    passed(&world, &world.push("feature", []), "ci").says(&["TOKEN is not granted"]);
}
