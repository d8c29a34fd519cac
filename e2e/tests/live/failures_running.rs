//! The failure matrix, during a step: see `docs/reference/failures.md`.

use std::time::{Duration, Instant};

use e2e::{Signal, World, lab, wait_until};
use serde_json::json;

use crate::support::{ends, held, is_retried, name_of, pushed};

/// Evicts the run's pod as a node's drain does.
fn evict(world: &World) {
    let pods = world.namespace().list("pods");
    let pod = name_of(pods.iter().find(|pod| pod["metadata"]["deletionTimestamp"].is_null()).unwrap());
    let file = world.root().join("eviction.json");
    std::fs::write(
        &file,
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}).to_string(),
    )
    .unwrap();
    let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction", world.namespace().name);
    world.kubectl(&["create", "--raw", &path, "-f", file.to_str().unwrap()]);
}

#[test]
fn a_step_that_exits_nonzero_is_a_failure_and_ends_the_run() {
    let world = World::on_kubernetes();
    let workflow = "on: {push: }\nsteps: [{name: lint, run: exit 42}, {name: later, run: echo reached}]";

    let (mut runner, commit) = pushed(&world, workflow, &[]);

    ends(&world, &mut runner, &commit, "failure", &["lint", "code 42"]);
    assert!(world.log(&commit, "ci").step_lines().is_empty());
}

#[test]
fn a_step_that_times_out_is_a_failure_and_its_whole_tree_is_killed() {
    let world = World::on_kubernetes();
    let step = "sleep 601 & setsid sleep 602 & (setsid sleep 603 &); trap '' TERM; sleep 604";
    let stop = "stop: ps | grep -c 'sleep 60[0-9]' || true";
    let workflow = format!("on: {{push: }}\n{stop}\nsteps:\n- name: hang\n  timeout: 2s\n  run: {step}");

    let (mut runner, commit) = pushed(&world, &workflow, &[]);

    ends(&world, &mut runner, &commit, "failure", &["hang", "timed out"]);
    assert_eq!(world.log(&commit, "ci").step_lines().last(), Some(&"0"));
}

#[test]
fn an_eviction_is_an_error_and_is_retried() {
    let world = World::on_kubernetes();
    let (mut runner, commit) = held(&world, &[]);

    evict(&world);

    is_retried(&world, &mut runner, &commit, &["evicted"]);
}

#[test]
fn a_finish_step_that_the_kubelet_evicts_is_an_error_that_prints_the_rerun_command() {
    let world = World::on_kubernetes();
    let limits = json!({"limits": [{"type": "Container", "default": {"ephemeral-storage": "20Mi"}}]});
    world
        .namespace()
        .apply(&json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "disk"}, "spec": limits}));
    let workflow = "on: push\nsteps:\n- finish: true\n  run: head -c 50000000 /dev/zero >big; sleep 600";

    let (mut runner, commit) = pushed(&world, workflow, &[]);

    ends(&world, &mut runner, &commit, "error", &["evicted", "ephemeral"]);
    world.log(&commit, "ci").says(&["knotless-run rerun", "--workflow ci"]);
}

fn is_deleted(kind: &str) {
    let world = World::on_kubernetes();
    let (mut runner, commit) = held(&world, &[]);

    world.kubectl(&["delete", kind, "--all", "--wait=false"]);
    let deleted = Instant::now();

    world.result(&commit, "ci");
    assert!(deleted.elapsed() < Duration::from_secs(20), "it took {:?}", deleted.elapsed());
    ends(&world, &mut runner, &commit, "error", &[kind, "deleted"]);
}

#[test]
fn a_job_deleted_during_a_step_is_an_error_within_seconds_and_is_not_retried() {
    is_deleted("job");
}

#[test]
fn a_pod_deleted_during_a_step_is_an_error_within_seconds_and_is_not_retried() {
    is_deleted("pod");
}

#[test]
fn a_lost_node_is_an_error_within_a_minute_and_the_run_is_retried() {
    let Some(lab) = lab() else { return };
    let world = World::on_kubernetes();
    loses(&world, &lab.own_node());
}

pub fn loses(world: &World, node: &e2e::Node) {
    let (mut runner, commit) = held(world, &node.flags());
    let pod = world.namespace().wait_for("pods");

    node.kill();
    let lost = Instant::now();

    world.result(&commit, "ci").is("error", &[&node.name(), "lost"]);
    assert!(lost.elapsed() < Duration::from_secs(60), "it took {:?}", lost.elapsed());
    wait_until("the pod to be removed by force", || !world.leftovers().contains(name_of(&pod)));
    node.start();
    is_retried(world, &mut runner, &commit, &["lost"]);
}

fn outlasts_a_pause_of_the_runner(world: &World) {
    let (mut runner, commit) = held(world, &[]);

    runner.signal(Signal::STOP);
    // The fault itself: longer than the silence after which a stream is given up.
    std::thread::sleep(Duration::from_secs(15));
    runner.signal(Signal::CONT);
    world.open_gate();

    world.result(&commit, "ci").passed();
    assert_eq!(world.log(&commit, "ci").step_lines(), ["before", "after"]);
    runner.log().lacks("attaching again");
}

#[test]
fn a_paused_runner_gives_a_shell_runs_true_result() {
    outlasts_a_pause_of_the_runner(&World::on_shell());
}

#[test]
fn a_paused_runner_keeps_its_stream_to_a_pod() {
    outlasts_a_pause_of_the_runner(&World::on_kubernetes());
}
