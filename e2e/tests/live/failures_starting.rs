//! The failure matrix, before the first step: see `docs/reference/failures.md`.

use std::time::Duration;

use e2e::{GATE, Image, PASSES, World, lab, one_step, wait_until};

use crate::support::{ends, pushed, with_image};

/// Under the default start timeout of 30 minutes, which no test would wait for.
fn image_fails(image: &str, cause: &[&str]) {
    let world = World::on_kubernetes();

    let (mut runner, commit) = pushed(&world, &with_image(image, "true"), &[]);

    ends(&world, &mut runner, &commit, "error", cause);
}

#[test]
fn an_image_that_does_not_exist_is_an_error_that_quotes_the_registry() {
    let Some(lab) = lab() else { return };
    image_fails(&lab.missing_image(), &[&lab.missing_image(), "not found"]);
}

#[test]
fn a_denied_pull_is_an_error_that_quotes_the_registry() {
    let Some(lab) = lab() else { return };
    image_fails(&lab.denied_image(), &[&lab.denied_image(), "auth"]);
}

#[test]
fn an_invalid_image_name_is_an_error() {
    image_fails("lab.invalid/UPPER::1", &["UPPER::1", "invalid reference"]);
}

#[test]
fn an_image_without_sh_is_an_error_that_names_the_tool() {
    image_fails(e2e::cluster().image(Image::NoShell), &["`sh`"]);
}

#[test]
fn a_pod_too_large_for_any_node_says_so_and_ends_at_the_start_timeout() {
    let world = World::on_kubernetes();

    let (mut runner, commit) = pushed(&world, PASSES, &["--cpu", "512", "--start-timeout", "20s"]);

    world.wait_for_status(&commit, "ci", "queued", &["insufficient cpu"]);
    ends(&world, &mut runner, &commit, "error", &["--start-timeout", "insufficient cpu"]);
}

#[test]
fn time_spent_behind_our_own_pods_does_not_count_towards_the_start_timeout() {
    let Some(lab) = lab() else { return };
    let world = World::on_kubernetes().with_workflow("a", &one_step(GATE)).with_workflow("b", &one_step(GATE));
    let node = lab.own_node();
    let _runner = world.start(&[node.flags(), ["--cpu", "1500m", "--start-timeout", "50s"]].concat());
    world.wait_at_gate();

    // The passing of the timeout is the very thing under test. It is long, since both pods must also start within it.
    std::thread::sleep(Duration::from_secs(55));
    assert!(world.checks(&[]).iter().all(|check| !check.has_ended()), "{:#?}", world.checks(&[]));
    world.open_gate();
    world.open_gate();

    world.result(&world.tip("main"), "a").passed();
    world.result(&world.tip("main"), "b").passed();
    world.assert_nothing_left();
}

#[test]
fn a_denied_network_policy_is_an_error_and_no_pod_ever_starts() {
    let world = World::on_kubernetes();
    let mut runner = world.start(&[]);
    let patch = r#"[{"op":"replace","path":"/rules/3/verbs","value":["list","delete"]}]"#;
    world.kubectl(&["patch", "role", "knotless-run", "--type=json", "-p", patch]);

    let commit = world.push_workflow("ci", PASSES);

    ends(&world, &mut runner, &commit, "error", &["NetworkPolicy", "forbidden"]);
    assert_eq!(world.kubectl(&["get", "events", "--field-selector=reason=SuccessfulCreate", "-o", "name"]), "");
}

fn waits_for_quota(limit: &str) {
    let world = World::on_kubernetes();
    world.kubectl(&["create", "quota", "full", "--hard", limit]);
    wait_until("the quota to take effect", || {
        world.namespace().wait_for("resourcequotas")["status"]["used"].is_object()
    });
    let (mut runner, commit) = pushed(&world, PASSES, &[]);
    world.wait_for_status(&commit, "ci", "queued", &["quota"]);

    world.kubectl(&["delete", "quota", "full"]);

    ends(&world, &mut runner, &commit, "success", &["passed"]);
}

#[test]
fn a_full_quota_of_pods_is_waited_for() {
    waits_for_quota("pods=0");
}

#[test]
fn a_full_quota_of_jobs_is_waited_for() {
    waits_for_quota("count/jobs.batch=0");
}

#[test]
fn a_pod_security_refusal_is_an_error_that_quotes_the_rule() {
    let world = World::on_kubernetes();
    let label = "pod-security.kubernetes.io/enforce=restricted";
    world.kubectl(&["label", "--overwrite", "namespace", &world.namespace().name, label]);

    let (mut runner, commit) = pushed(&world, PASSES, &[]);

    ends(&world, &mut runner, &commit, "error", &["PodSecurity", "runAsNonRoot"]);
}

#[test]
fn no_failure_keeps_the_only_slot() {
    let world = World::on_kubernetes();
    let failing = [
        ("invalid", with_image("lab.invalid/UPPER::1", "true")),
        ("no-shell", with_image(world.image(Image::NoShell), "true")),
        ("unknown-size", format!("executor: other\n{PASSES}")),
        ("exits", one_step("exit 1")),
        ("hangs", "on: {push: }\nsteps: [{timeout: 1s, run: sleep 600}]".into()),
        ("shared", "on: {push: }\nsteps: [{uses: a/b/c@1}]".into()),
        ("broken", "on: [".into()),
    ];
    failing.iter().for_each(|(name, text)| world.write(&format!(".knotless/workflows/{name}.yml"), text));
    let commit = world.push("main", []);
    let _runner = world.start(&["--jobs", "1"]);
    failing.iter().for_each(|(name, _)| assert_ne!(world.result(&commit, name).status, "success"));

    world.git(&["rm", "-qr", ".knotless"]);
    let next = world.push_workflow("ci", PASSES);

    world.result(&next, "ci").passed();
    world.assert_nothing_left();
}

/// Apart from the others, since no pod can be counted on to start within a timeout that a test would wait out.
#[test]
fn a_start_timeout_does_not_keep_the_only_slot() {
    let world = World::on_kubernetes().with_workflow("a", PASSES).with_workflow("b", PASSES);

    let _runner = world.start(&["--jobs", "1", "--cpu", "512", "--start-timeout", "2s"]);

    for name in ["a", "b"] {
        world.result(&world.tip("main"), name).is("error", &["--start-timeout"]);
    }
}
