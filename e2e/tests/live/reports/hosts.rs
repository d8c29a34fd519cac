//! GitHub and GitLab, as their API references describe them. Gitea is the real one, in `pulls`.

use e2e::{Outcome, World, one_step, run};
use serde_json::{Value, json};

use super::stand_in::{Call, Reply, StandIn};
use crate::pulls::{PULLS, Pulls, in_batches, ready};

/// Git is told to find it in the world's folder, so nothing looks for that host.
const URL: &str = "https://git.example.invalid/acme/app.git";
const TOKEN: &str = "made-up-for-this-test";
const MORE: &str = "Link: <https://elsewhere.invalid/?page=2>; rel=\"next\"";

fn hosted(world: &World, kind: &str, mut answer: impl FnMut(&Call) -> Reply + Send + 'static) -> StandIn {
    let host = StandIn::start(move |call| match call.headers.get("authorization") {
        Some(given) if *given == format!("Bearer {TOKEN}") && call.headers.contains_key("user-agent") => answer(call),
        given => Reply::new(401, json!({ "message": format!("Bad credentials: {given:?}") })),
    });
    name_token(world, kind, &host, TOKEN);
    run(world.host.command("git").args(["config", "--global", &format!("url.{}.insteadOf", world.url), URL]), b"")
        .exits(0);
    host
}

fn name_token(world: &World, kind: &str, host: &StandIn, token: &str) {
    let entry = json!({ "kind": kind, "api": format!("http://{}/api", host.address), "token": token });
    std::fs::write(world.hosts_file(), json!({ "git.example.invalid": entry }).to_string()).unwrap();
}

fn once(world: &World) -> Outcome {
    let outcome = run(world.watch_command(PULLS).args(["--once", "--public-url", "https://ci.example.org", URL]), b"");
    outcome.output().lacks(TOKEN);
    outcome
}

/// With a pull that will land and one that will be ejected, and their heads.
fn two_pulls() -> (World, [String; 2]) {
    let world = ready(World::on_shell(), &in_batches("test ! -e bad"));
    let heads = ["good", "bad"].map(|branch| {
        world.queue_new(branch);
        world.tip(branch)
    });
    (world, heads)
}

fn last_state(statuses: &[Value], key: &str, context: &str) -> Value {
    statuses.iter().rfind(|status| status[key] == context).unwrap_or(&Value::Null)["state"].clone()
}

#[test]
fn github_is_told_through_a_rate_limit_an_outage_and_several_pages() {
    let (world, [good, bad]) = two_pulls();
    let pull = |number: u32, branch: &str, head: &str, from: u32| json!({ "number": number, "base": { "ref": "main", "repo": { "id": 1 } }, "head": { "ref": branch, "sha": head, "repo": { "id": from } } });
    let (forks, ours) =
        (json!([pull(5, "good", &good, 2)]), json!([pull(6, "bad", &bad, 1), pull(7, "good", &good, 1)]));
    let (mut calls, mut comments, mut has_failed_to_close) = (0, Vec::new(), false);
    let github = hosted(&world, "github", move |call| {
        calls += 1;
        match call.line.replace(" /api/repos/acme/app/", " ").as_str() {
            _ if calls == 1 => Reply::new(403, json!({ "message": "API rate limit exceeded" }))
                .with("x-ratelimit-remaining: 0")
                .with("x-ratelimit-reset: 1"),
            "GET pulls?state=open&per_page=30&page=1" => Reply::new(200, forks.clone()).with(MORE),
            "GET pulls?state=open&per_page=30&page=2" => Reply::new(200, ours.clone()),
            "PATCH pulls/7" if !std::mem::replace(&mut has_failed_to_close, true) => Reply::new(502, Value::Null),
            "PATCH pulls/7" => Reply::new(200, json!({})),
            line if line.starts_with("GET issues/") => Reply::new(200, json!(comments)),
            line if line.starts_with("POST issues/") || line.starts_with("POST statuses/") => {
                comments.extend(call.body.get("body").map(|_| call.body.clone()));
                Reply::new(201, json!({}))
            }
            _ => Reply::new(404, json!({ "message": "Not Found" })),
        }
    });

    once(&world).exits(1);

    let taken = |method: &str, path: &str| github.taken(&format!("{method} /api/repos/acme/app/{path}"));
    let [of_good, of_bad] = [good, bad].map(|head| taken("POST", &format!("statuses/{head}")));
    assert_eq!([&of_good, &of_bad].map(|all| last_state(all, "context", "knotless/ci/batch")), ["success", "failure"]);
    assert_eq!(last_state(&of_bad, "context", "knotless/ci/pull"), "success");
    assert!(
        of_bad
            .iter()
            .all(|status| status["target_url"].as_str().unwrap().starts_with("https://ci.example.org/checks/"))
    );
    assert_eq!(taken("PATCH", "pulls/"), [json!({ "state": "closed" })]);
    assert!(matches!(&taken("POST", "issues/7/comments")[..], [one] if one.to_string().contains(&world.tip("main"))));
    assert!(matches!(&taken("POST", "issues/6/comments")[..], [one] if one.to_string().contains("show 2 --log")));
}

#[test]
fn gitlab_is_told_through_a_rate_limit_and_several_pages() {
    let (world, [good, bad]) = two_pulls();
    let request = |iid: u32, base: &str, branch: &str, head: &str| json!([{ "iid": iid, "target_branch": base, "source_branch": branch, "sha": head, "source_project_id": 1, "target_project_id": 1 }]);
    let requests =
        [request(5, "release", "good", &good), request(7, "main", "good", &good), request(6, "main", "bad", &bad)];
    let mut calls = 0;
    let gitlab = hosted(&world, "gitlab", move |call| {
        calls += 1;
        match call
            .line
            .replace(" /api/projects/acme%2Fapp/", " ")
            .replace("merge_requests?state=opened&source_branch=", "")
            .as_str()
        {
            _ if calls == 2 => Reply::new(429, json!("Retry later")).with("Retry-After: 1"),
            "GET good&per_page=30&page=1" => Reply::new(200, requests[0].clone()).with(MORE),
            "GET good&per_page=30&page=2" => Reply::new(200, requests[1].clone()),
            "GET bad&per_page=30&page=1" => Reply::new(200, requests[2].clone()),
            line if line.starts_with("GET merge_requests/") => Reply::new(200, json!([])),
            line if line.starts_with("POST statuses/") && call.body["state"] == "pending" => {
                Reply::new(400, json!({ "message": "Cannot transition status via :enqueue from :pending" }))
            }
            line if line.starts_with("POST statuses/") || line.contains(" merge_requests/") => {
                Reply::new(201, json!({}))
            }
            _ => Reply::new(404, json!({ "message": "404 Project Not Found" })),
        }
    });

    once(&world).exits(1).stderr.lacks("gave up");

    let taken = |method: &str, path: &str| gitlab.taken(&format!("{method} /api/projects/acme%2Fapp/{path}"));
    let states =
        [good, bad].map(|head| last_state(&taken("POST", &format!("statuses/{head}")), "name", "knotless/ci/batch"));
    assert_eq!(states, ["success", "failed"]);
    assert_eq!(taken("PUT", "merge_requests/7"), [json!({ "state_event": "close" })]);
    assert_eq!([5, 6, 7].map(|iid| taken("POST", &format!("merge_requests/{iid}/notes")).len()), [0, 1, 1]);
    assert_eq!(taken("PUT", "").len(), 1);
}

#[test]
fn a_wrong_token_fails_doctor_and_holds_up_no_check_and_the_report_follows_the_right_one() {
    let world = World::on_shell().with_workflow("ci", &one_step("true"));
    let github = hosted(&world, "github", |_| Reply::new(200, json!({ "permissions": { "push": true } })));
    name_token(&world, "github", &github, "an-old-token");

    world.doctor(&[URL]).exits(1).stdout.says(&["FAIL  API for", "401", "hosts file"]).lacks("an-old-token");
    once(&world).exits(0).output().says(&["tried again later", "401"]).lacks("an-old-token");

    name_token(&world, "github", &github, TOKEN);
    world.doctor(&[URL]).exits(0).stdout.says(&["it takes the token"]);
    once(&world).exits(0);
    assert_eq!(last_state(&github.taken("POST"), "context", "knotless/ci"), "success");
}

#[test]
fn a_hosts_file_that_others_can_read_is_refused() {
    let world = World::on_shell();
    std::fs::set_permissions(world.hosts_file(), std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();

    world.once(&[]).exits(2).stdout.says(&["hosts.json", "chmod"]);
}

#[test]
fn a_branch_is_deleted_once_it_has_landed_unless_it_has_moved() {
    let world = ready(World::on_shell(), &in_batches("true"));
    for branch in ["done", "moved"] {
        let pull = world.open_pull(branch, &[(branch, "")]);
        world.knotless(&["queue", "add", &world.url, &pull, "--delete-branch"]).exits(0);
    }
    // Somebody pushes to the branch in the moment after its landing.
    let moves = format!("if grep -q refs/heads/main; then git update-ref refs/heads/moved {}; fi", world.tip("main"));
    crate::pulls::write_program(&std::path::Path::new(&world.url).join("hooks/post-receive"), &moves);

    world.once(PULLS).exits(0);

    assert_eq!(world.remote_git(&["for-each-ref", "--format=%(refname:short)", "refs/heads"]), "main\nmoved");
    world.wait_for_merge("2");
}
