//! Records that a pusher has made up, altered, replayed or rewound. They are written as `docs/reference/records.md` says.

use e2e::{World, run};
use serde_json::{Value, json};

use super::{PULLS, Pulls, REQUESTS, on_pull, ready};

fn with_a_pull() -> World {
    let world = ready(World::on_shell(), &on_pull("true"));
    world.open_pull("change", &[("a", "")]);
    world
}

fn maintainer(world: &World) -> String {
    world.git(&["config", "user.signingkey"])
}

fn envelope(world: &World, kind: &str, body: Value) -> Value {
    let trust = world.remote_git(&["show", "main:.knotless/trust.yml"]);
    let id = trust.lines().find_map(|line| line.strip_prefix("id: ")).unwrap().trim_matches(['"', '\'']);
    json!({ "version": 1, "kind": kind, "repository": id, "signer": null, "body": body })
}

/// To queue pull #1 at its branch's tip, as the next request.
fn queue_request(world: &World) -> Value {
    let proposal = json!({
        "base": "refs/heads/main", "branch": "refs/heads/change", "title": "Add change", "body": "",
        "author": { "name": "Ada", "email": "ada@example.org" },
    });
    let body = json!({
        "parent": world.tip(REQUESTS), "nonce": "handmade", "time": 0,
        "action": "queue", "pull": 1, "head": world.tip("change"), "proposal": proposal,
    });
    envelope(world, "request", body)
}

fn signed(world: &World, mut envelope: Value, key: &str) -> String {
    let public = std::fs::read_to_string(format!("{key}.pub")).unwrap();
    envelope["signer"] = public.split(' ').take(2).collect::<Vec<_>>().join(" ").into();
    let mut sign = world.user.command("ssh-keygen");
    let line = envelope.to_string();
    format!("{line}\n{}\n", run(sign.args(["-Y", "sign", "-n", "knotless-run", "-f", key]), line.as_bytes()).read())
}

fn git_with(world: &World, arguments: &[&str], input: &str) -> String {
    run(world.user.command("git").current_dir(&world.url).args(arguments), input.as_bytes()).read()
}

fn append(world: &World, record: &str) {
    let commit = git_with(world, &["commit-tree", "-p", REQUESTS, &format!("{REQUESTS}^{{tree}}")], record);
    world.remote_git(&["update-ref", REQUESTS, &commit]);
}

#[track_caller]
fn lands_nothing(world: &World, why: &str) {
    let base = world.tip("main");
    let log = world.once(PULLS).exits(0).stdout;
    assert_eq!(log.lines_with(&["ignored the request", why]), 1, "{log}");
    assert_eq!((world.pull("1").state.as_str(), world.tip("main")), ("open", base));
}

/// Shows that the requests below fail for the one fault that each is given.
#[test]
fn a_handmade_request_that_a_maintainer_signed_lands() {
    let world = with_a_pull();
    append(&world, &signed(&world, queue_request(&world), &maintainer(&world)));

    world.once(PULLS).exits(0);

    assert_eq!(world.wait_for_merge("1"), world.tip("main"));
}

#[test]
fn a_request_altered_to_another_head_lands_nothing() {
    let world = with_a_pull();
    let (request, reviewed) = (signed(&world, queue_request(&world), &maintainer(&world)), world.tip("change"));
    append(&world, &request.replace(&reviewed, &world.push("change", [("unreviewed", "")])));
    lands_nothing(&world, "altered");
}

#[test]
fn a_pull_cannot_grant_itself_trust() {
    let world = with_a_pull();
    let key = world.user.ssh_key("stranger");
    world.knotless_in_clone(&["trust", "add", "maintainer", "stranger", &format!("{key}.pub")]).exits(0);
    world.push("change", []);
    world.remote_git(&["grep", "stranger", "change", "--", ".knotless/trust.yml"]);

    let asked = world.knotless_in_clone(&["queue", "add", &world.url, "1", "--signing-key", &key]);
    append(&world, &signed(&world, queue_request(&world), &key));

    asked.exits(1).stderr.says(&["not a maintainer's"]);
    lands_nothing(&world, "not a maintainer's");
}

#[test]
fn a_made_up_outcome_is_shown_as_unverified() {
    let world = with_a_pull();
    let body = json!({
        "parent": world.tip(REQUESTS), "nonce": "handmade", "time": 0,
        "action": "conclude", "pull": 1, "request": "", "runner": "ci-1", "outcome": { "merged": world.tip("change") },
    });

    append(&world, &envelope(&world, "request", body).to_string());

    world.pull("1").reason.says(&["unverified"]);
}

/// A runner has read that pull #1 was queued and then dequeued.
fn dequeued() -> World {
    let world = with_a_pull();
    world.queue("1");
    world.ask(["queue", "remove"], "1").exits(0);
    world.once(PULLS).exits(0);
    world
}

#[test]
fn requests_rewound_to_before_a_dequeue_land_nothing_and_the_printed_command_restores_them() {
    let world = dequeued();
    let (base, whole) = (world.tip("main"), world.tip(REQUESTS));

    world.remote_git(&["update-ref", REQUESTS, &format!("{whole}^")]);

    let mut runner = world.start(PULLS);
    runner.wait_for_log(&["rewound", "nothing lands"]);
    let log = runner.log();
    let restore = log.lines().find_map(|line| line.split_once("until it is restored: ")).unwrap().1;
    run(world.host.command("sh").args(["-c", restore]), b"").exits(0);
    runner.wait_for_log(&["whole again"]);
    runner.log().lacks("built the batch");
    assert_eq!((world.tip("main"), world.tip(REQUESTS)), (base, whole));
    world.queue("1");
    world.wait_for_merge("1");
}
