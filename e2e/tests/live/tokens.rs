//! A kubeconfig that changes, or a token that dies, under a running runner.

use std::time::Duration;

use e2e::{Kubeconfig, PASSES, Process, Proxy, World, lab, wait_until};
use serde_json::json;

use crate::support::{ends, held};

const HOUR: i64 = 3600;

fn scoped(world: &World) -> Kubeconfig {
    Kubeconfig::read(&world.kubeconfig())
}

/// Makes `change`, and waits until the runner says that it has looked at the file.
fn noticed(runner: &mut Process, change: impl FnOnce()) {
    let before = runner.log().lines_with(&["kubeconfig"]);
    change();
    runner.wait_for_lines(before + 1, &["kubeconfig"]);
}

/// The new file leads through a proxy, which so shows that the runner uses it.
fn reloads(world: &World, replace: impl FnOnce(&Kubeconfig)) {
    let proxy = Proxy::start(&scoped(world), "", Duration::ZERO);
    let mut runner = world.start(&[]);

    noticed(&mut runner, || replace(&proxy.kubeconfig));

    world.result(&world.push_workflow("ci", PASSES), "ci").passed();
    assert_eq!(proxy.count(&["POST", "/jobs"]), 1);
}

#[test]
fn a_kubeconfig_replaced_by_a_rename_is_reloaded() {
    let world = World::on_kubernetes();
    reloads(&world, |new| new.write(&world.kubeconfig()));
}

#[test]
fn a_kubeconfig_rewritten_in_place_is_reloaded() {
    let world = World::on_kubernetes();
    reloads(&world, |new| std::fs::write(world.kubeconfig(), new.text()).unwrap());
}

#[test]
fn a_kubeconfig_behind_a_swapped_symlink_is_reloaded() {
    let world = World::on_kubernetes();
    let point_at = |name: &str, content: &Kubeconfig| {
        let (target, link) = (world.root().join(name), world.kubeconfig().with_extension("new"));
        content.write(&target);
        std::os::unix::fs::symlink(target, &link).unwrap();
        std::fs::rename(link, world.kubeconfig()).unwrap();
    };
    point_at("first", &scoped(&world));

    reloads(&world, |new| point_at("second", new));
}

#[test]
fn a_broken_kubeconfig_keeps_the_last_good_client_and_is_not_quoted() {
    let world = World::on_kubernetes();
    let (mut runner, broken) = (world.start(&[]), format!("token: {}: [", scoped(&world).token()));

    noticed(&mut runner, || std::fs::write(world.kubeconfig(), broken).unwrap());

    world.result(&world.push_workflow("ci", PASSES), "ci").passed();
}

#[test]
fn the_runner_warns_in_the_tokens_last_hour() {
    let Some(lab) = lab() else { return };
    let world = World::on_kubernetes();
    let mut runner = world.start(&[]);

    lab.with_token_life(&scoped(&world), -23 * HOUR, HOUR / 2).write(&world.kubeconfig());

    runner.wait_for_log(&["WARN", "token", "expires"]);
}

#[test]
fn a_run_that_starts_under_one_token_is_cleaned_up_under_the_next() {
    let world = World::on_kubernetes();
    let first = scoped(&world);
    let (mut runner, commit) = held(&world, &[]);

    // A token names its account by id, so a new account of the same name does not bring it back.
    world.kubectl(&["delete", "serviceaccount", "knotless-run"]);
    noticed(&mut runner, || _ = world.refresh(&["--force"]).exits(0));
    wait_until("the first token to be dead", || !first.is_accepted());
    world.open_gate();

    ends(&world, &mut runner, &commit, "success", &["passed"]);
}

#[test]
fn an_expired_token_gives_each_run_one_error_and_a_refresh_retries_those_still_current() {
    let Some(lab) = lab() else { return };
    let world = World::on_kubernetes();
    let mut runner = world.start(&[]);
    noticed(&mut runner, || lab.with_token_life(&scoped(&world), -25 * HOUR, -HOUR).write(&world.kubeconfig()));
    let old = world.push_workflow("ci", PASSES);
    ends(&world, &mut runner, &old, "error", &["token", "knotless-refresh"]);
    let current = world.push("main", []);
    ends(&world, &mut runner, &current, "error", &["token", "knotless-refresh"]);

    world.refresh(&[]).exits(0);

    world.result_of_attempt(&current, "ci", 2).passed();
    assert_eq!(world.attempts(&old, "ci").len(), 1);
}

#[test]
fn a_refused_token_starts_no_loop_against_the_api() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    let mut runner = world.start(&[]);
    noticed(&mut runner, || proxy.kubeconfig.with_token("revoked").write(&world.kubeconfig()));
    world.result(&world.push_workflow("ci", PASSES), "ci").is("error", &["token"]);
    let before = proxy.requests().len();

    // An absence can only be watched for.
    std::thread::sleep(Duration::from_secs(10));

    assert!(proxy.requests().len() - before <= 10, "{:#?}", &proxy.requests()[before..]);
}

#[test]
fn a_run_that_a_passing_refusal_of_the_token_ended_is_retried_after_a_restart() {
    let world = World::on_kubernetes().with_workflow("ci", PASSES);
    let (proxy, commit) = (world.behind_proxy(), world.tip("main"));
    proxy.refuse_tokens();
    world.once(&[]).exits(1);
    world.result(&commit, "ci").is("error", &["token"]);
    proxy.stop_refusing();

    let _runner = world.start(&[]);

    world.result_of_attempt(&commit, "ci", 2).passed();
}

#[test]
fn a_credential_plugin_is_run_again_once_its_token_is_refused() {
    let world = World::on_kubernetes();
    let [answer, kubeconfig] = ["answer.json", "plugin.kubeconfig"].map(|name| world.root().join(name));
    let version = "client.authentication.k8s.io/v1";
    let offer = |token: String| {
        let status = json!({"token": token, "expirationTimestamp": "2999-01-01T00:00:00Z"});
        std::fs::write(&answer, json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string())
    };
    let first = scoped(&world);
    offer(first.token()).unwrap();
    let plugin = json!({"apiVersion": version, "command": "cat", "args": [answer], "interactiveMode": "Never"});
    first.with_user(json!({"exec": plugin})).write(&kubeconfig);
    let mut runner = world.start(&["--kubeconfig", kubeconfig.to_str().unwrap()]);

    world.kubectl(&["delete", "serviceaccount", "knotless-run"]);
    world.refresh(&["--force"]).exits(0);
    offer(scoped(&world).token()).unwrap();
    wait_until("the first token to be dead", || !first.is_accepted());

    ends(&world, &mut runner, &world.push_workflow("ci", PASSES), "success", &["passed"]);
    runner.log().says(&["credential plugin again"]);
}
