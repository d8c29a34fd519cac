//! The Job and the pod, as the cluster holds them.

use e2e::{GATE, PASSES, World, lab, one_step, wait_for, wait_until};
use serde_json::json;

use crate::support::{held, passes, pushed};

fn enforce(world: &World, level: &str) {
    let label = format!("pod-security.kubernetes.io/enforce={level}");
    world.kubectl(&["label", "--overwrite", "namespace", &world.namespace().name, &label]);
}

#[test]
fn the_pod_has_no_token_no_service_links_and_no_retries() {
    let world = World::on_kubernetes();
    let (_runner, commit) = held(&world, &[]);

    let (job, pod) = (world.namespace().wait_for("jobs"), world.namespace().wait_for("pods"));

    assert_eq!(pod["spec"]["automountServiceAccountToken"], false);
    assert_eq!(pod["spec"]["enableServiceLinks"], false);
    assert_eq!(pod["spec"]["restartPolicy"], "Never");
    assert_eq!(pod["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"], "false");
    assert_eq!(pod["metadata"]["labels"]["app.kubernetes.io/managed-by"], "knotless-run");
    assert_eq!(job["spec"]["backoffLimit"], 0);
    assert_eq!(job["spec"]["ttlSecondsAfterFinished"], 30);
    assert_eq!(job["metadata"]["annotations"]["knotless-run/commit"], commit);
    assert_eq!(job["metadata"]["annotations"]["knotless-run/workflow"], "ci");
    world
        .knotless(&["--version"])
        .stdout
        .says(&[job["metadata"]["annotations"]["knotless-run/version"].as_str().unwrap()]);
    assert_eq!(world.in_sandboxes("test -e /var/run/secrets/kubernetes.io || echo none"), "none\n");
}

#[test]
fn the_deadline_is_the_start_timeout_until_the_agent_answers() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    proxy.refuse("/exec");
    let deadline = || world.namespace().wait_for("jobs")["spec"]["activeDeadlineSeconds"].as_u64().unwrap();
    let (_runner, _) = pushed(&world, &one_step(GATE), &["--start-timeout", "5m"]);
    assert!((300..600).contains(&deadline()), "{}", deadline());

    proxy.stop_refusing();

    wait_until("the deadline to cover the step's 30 minutes", || deadline() >= 1800);
}

#[test]
fn the_pod_is_admitted_under_the_baseline_level() {
    let world = World::on_kubernetes();
    enforce(&world, "baseline");

    passes(&world, PASSES, &[]);
}

#[test]
fn run_as_is_admitted_under_the_restricted_level_with_a_writable_checkout_and_home() {
    let world = World::on_kubernetes();
    enforce(&world, "restricted");

    let log = passes(&world, &one_step("id -u; touch new README.md \"$HOME/file\""), &["--run-as", "4321"]);

    assert_eq!(log.step_lines(), ["4321"]);
}

#[test]
fn an_executor_size_sets_a_cpu_request_and_a_memory_limit() {
    let world = World::on_kubernetes();
    let (_runner, _) = pushed(&world, &format!("executor: small\n{}", one_step(GATE)), &["--size", "small=30m,96Mi"]);

    let resources = world.namespace().wait_for("pods")["spec"]["containers"][0]["resources"].take();

    assert_eq!(resources, json!({"requests": {"cpu": "30m", "memory": "96Mi"}, "limits": {"memory": "96Mi"}}));
}

#[test]
fn an_unknown_size_is_an_error_that_lists_the_known_ones() {
    let world = World::on_kubernetes();

    let (_runner, commit) = pushed(&world, &format!("executor: huge\n{PASSES}"), &["--size", "small=30m,96Mi"]);

    world.result(&commit, "ci").is("error", &["huge", "small"]);
}

#[test]
fn the_operators_placement_flags_reach_the_pod() {
    let Some(lab) = lab() else { return };
    let world = World::on_kubernetes();
    let (node, class) = (lab.own_node(), &world.namespace().name);
    let manifest =
        json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": class}, "handler": "runc"});
    world.namespace().apply(&manifest);

    let (_runner, _) =
        held(&world, &[node.flags(), ["--runtime-class", class, "--image-pull-secret", "registry"]].concat());

    let spec = world.namespace().wait_for("pods")["spec"].take();
    world.kubectl(&["delete", "runtimeclass", class]);
    assert_eq!(spec["nodeName"], node.name());
    assert_eq!(spec["runtimeClassName"], *class);
    assert_eq!(spec["imagePullSecrets"], json!([{"name": "registry"}]));
}

#[test]
fn the_deadline_moves_on_while_the_run_lives() {
    let world = World::on_kubernetes();
    let (_runner, _) = held(&world, &["--agent-timeout", "20s"]);
    let deadline = || world.namespace().wait_for("jobs")["spec"]["activeDeadlineSeconds"].as_u64().unwrap();
    let first = wait_for("the deadline to cover the step", || Some(deadline()).filter(|seconds| *seconds > 3600));

    wait_until("a later deadline", || deadline() > first);
}
