//! Records that a pusher has made up, altered, replayed or rewound. They are written as `docs/reference/records.md` says.

use e2e::{World, run};
use serde_json::{Value, json};

use super::{Hold, PULLS, Pulls, REQUESTS, ended, in_batches, on_pull, preflight, ready};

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

/// Makes `record` all that `runner` has said, of `commit`.
fn put_checks(world: &World, runner: &str, commit: &str, record: &str) {
    let blob = git_with(world, &["hash-object", "-w", "--stdin"], record);
    let folder = git_with(world, &["mktree"], &format!("100644 blob {blob}\t{commit}\n"));
    let tree = git_with(world, &["mktree"], &format!("040000 tree {folder}\t{}\n", &commit[..2]));
    let head = git_with(world, &["commit-tree", &tree], "forged");
    world.remote_git(&["update-ref", &format!("refs/knotless/checks/{runner}"), &head]);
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
fn an_unsigned_request_lands_nothing() {
    let world = with_a_pull();
    append(&world, &queue_request(&world).to_string());
    lands_nothing(&world, "unsigned");
}

#[test]
fn a_request_signed_by_a_stranger_lands_nothing() {
    let world = with_a_pull();
    append(&world, &signed(&world, queue_request(&world), &world.user.ssh_key("stranger")));
    lands_nothing(&world, "not a maintainer's");
}

#[test]
fn a_request_signed_for_another_repository_lands_nothing() {
    let world = with_a_pull();
    let mut request = queue_request(&world);
    request["repository"] = "0123456789abcdef".into();
    append(&world, &signed(&world, request, &maintainer(&world)));
    lands_nothing(&world, "another repository");
}

#[test]
fn a_request_altered_to_another_head_lands_nothing() {
    let world = with_a_pull();
    let (request, reviewed) = (signed(&world, queue_request(&world), &maintainer(&world)), world.tip("change"));
    append(&world, &request.replace(&reviewed, &world.push("change", [("unreviewed", "")])));
    lands_nothing(&world, "altered");
}

#[test]
fn a_request_that_approves_another_title_lands_nothing() {
    let world = with_a_pull();
    let mut request = queue_request(&world);
    request["body"]["proposal"]["title"] = "Something else".into();
    append(&world, &signed(&world, request, &maintainer(&world)));
    lands_nothing(&world, "another base, title, body or author");
}

#[test]
fn a_request_replayed_after_a_dequeue_lands_nothing() {
    let world = with_a_pull();
    world.queue("1");
    let request = world.remote_git(&["log", "-1", "--format=%B", REQUESTS]);
    world.ask(["queue", "remove"], "1").exits(0);
    append(&world, &request);
    lands_nothing(&world, "replay");
}

#[test]
fn rubbish_among_the_requests_does_not_stop_the_queue() {
    let world = with_a_pull();
    append(&world, "rubbish");
    append(&world, r#"{"version":2}"#);
    world.queue("1");

    world.once(PULLS).exits(0).stdout.says(&["not a record of this format", "needs a newer knotless-run"]);

    assert_eq!(world.wait_for_merge("1"), world.tip("main"));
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

#[test]
fn a_forged_pass_of_a_batch_lands_nothing() {
    let world = World::on_shell().with_trust(&["ci-1", "ci-2"]);
    let hold = Hold::new(&world);
    let base = world.push_workflow("ci", &in_batches(&format!("{}; exit 1", hold.script())));
    let pull = world.queue_new("change");
    let mut runner = world.start(PULLS);
    let batch = world.wait_for_check(&["--queue", "main"], "runs", |check| check.status == "running").commit;
    let pass = json!([{
        "event": "batch", "ref": "refs/heads/main", "commit": batch, "workflow": "ci", "attempt": 2, "runner": "ci-2",
        "status": "success", "reason": "passed", "cause": "passed", "created": 0, "exposed": false,
        "timeline": [], "steps": [],
    }]);
    let pass = envelope(&world, "checks", pass);

    put_checks(&world, "ci-2", &batch, &pass.to_string());
    runner.wait_for_log(&["ignored the checks", "ci-2", "unsigned"]);
    put_checks(&world, "ci-2", &batch, &signed(&world, pass, &maintainer(&world)));
    runner.wait_for_log(&["ignored the checks", "does not list for the runner ci-2"]);
    hold.release();

    world.wait_for_ejection(&pull).says(&["fails when squashed"]);
    assert_eq!(world.tip("main"), base);
}

#[test]
fn a_failed_preflight_altered_to_a_pass_lands_nothing() {
    let world = World::on_shell().with_trust(&["ci-1", "ci-2"]);
    let base = world.push_workflow("ci", &preflight("test $KNOTLESS_RUN_REF = refs/heads/main"));
    let (pull, head) = (world.open_pull("change", &[("a", "")]), world.tip("change"));
    world.once(&[PULLS, &["--name", "ci-2"]].concat()).exits(1);
    let record = world.remote_git(&["show", &format!("refs/knotless/checks/ci-2:{}/{head}", &head[..2])]);

    put_checks(&world, "ci-2", &head, &record.replace("failure", "success"));
    world.queue(&pull);

    world.once(PULLS).exits(1).stdout.says(&["ignored the checks", "altered"]);
    world.wait_for_ejection(&pull).says(&["pre-flight failed"]);
    assert_eq!(world.tip("main"), base);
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

#[test]
fn requests_rewound_and_built_upon_land_nothing_and_fail_a_single_sweep() {
    let world = dequeued();
    let base = world.tip("main");
    world.remote_git(&["update-ref", REQUESTS, &format!("{REQUESTS}^")]);
    world.queue_new("later");

    world.once(PULLS).exits(1).stdout.says(&["rewound"]);

    assert_eq!(world.tip("main"), base);
}

#[test]
fn deleted_checks_are_put_back_and_not_run_again() {
    let world = with_a_pull();
    world.once(PULLS).exits(0);

    world.remote_git(&["update-ref", "-d", "refs/knotless/checks/ci-1"]);

    world.once(PULLS).exits(0).stdout.lacks("starting ci");
    assert_eq!(ended(&world, &["--pull", "1"]).passed().attempt, 1);
}

#[test]
fn rewound_claims_release_nothing() {
    const CLAIMS: &str = "refs/knotless/claims";
    let world = World::on_shell().with_trust(&["ci-1", "ci-2"]).with_workflow("ci", e2e::PASSES);
    world.once(&[]).exits(0);
    let (idle, hold, _first) = (world.tip(CLAIMS), Hold::new(&world), world.start(&[]));
    let commit = world.push_workflow("ci", &e2e::one_step(&hold.script()));
    hold.wait_for(1);
    let mut second = world.start(&["--name", "ci-2"]);
    e2e::wait_until("ci-2 to have read the claims", || {
        !world.remote_git(&["for-each-ref", "refs/knotless/checks/ci-2"]).is_empty()
    });

    world.remote_git(&["update-ref", CLAIMS, &idle]);

    second.wait_for_log(&["ignored the claims of ci-1", "rewound"]);
    hold.release();
    assert_eq!(world.result(&commit, "ci").passed().runner, "ci-1");
    second.stop();
    assert_eq!(hold.arrivals(), 1);
}
