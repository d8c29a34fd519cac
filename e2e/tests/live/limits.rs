//! Memory, disk and CPU: what a run is given, and how it ends when it takes more.

use e2e::{GATE, PASSES, World, lab, needs, one_step, wait_for, wait_until};
use serde_json::json;

use crate::support::{ends, held, passes, pushed};

const HOG: &str = "dd if=/dev/zero of=/dev/null bs=400M count=1";
/// No process owns these pages, so cgroup v1 too kills the largest one, which is the agent.
const FILL: &str = "exec 2>/dev/null; sleep 1; while true; do head -c 1000000 /dev/zero >>/dev/shm/fill || true; done";

#[test]
fn running_out_of_memory_is_a_failure_that_names_the_limit() {
    let world = World::on_kubernetes();

    let (mut runner, commit) = pushed(&world, &one_step(HOG), &["--memory", "64Mi"]);

    ends(&world, &mut runner, &commit, "failure", &["memory", "64"]);
}

#[test]
fn a_plain_exit_137_is_not_memory() {
    let world = World::on_kubernetes();

    let (mut runner, commit) = pushed(&world, &one_step("exit 137"), &["--memory", "64Mi"]);

    ends(&world, &mut runner, &commit, "failure", &["code 137"]).reason.lacks("memory");
}

#[test]
fn running_out_of_memory_with_the_agent_is_the_steps_failure_and_the_log_says_what_was_lost() {
    let world = World::on_kubernetes();
    let workflow = format!("stop: echo stopped\n{}", one_step(FILL));

    let (mut runner, commit) = pushed(&world, &workflow, &["--memory", "32Mi"]);

    let step = ends(&world, &mut runner, &commit, "failure", &["memory", "32Mi"]).steps.remove(0);
    assert!(step.status == "failure" && step.duration_ms >= Some(1000), "{step:?}");
    world.log(&commit, "ci").says(&["`stop` did not", "artifacts are lost"]).lacks("stopped");
}

#[test]
fn a_stop_that_takes_the_agent_with_it_fails_no_step() {
    let world = World::on_kubernetes();

    let (mut runner, commit) = pushed(&world, &format!("stop: {FILL}\n{PASSES}"), &["--memory", "32Mi"]);

    let check = ends(&world, &mut runner, &commit, "error", &["after its steps had passed", "memory"]);
    assert_eq!(check.steps[0].status, "success");
}

#[test]
fn a_container_that_ends_with_137_and_no_reason_most_likely_lacked_memory() {
    let Some(lab) = lab() else { return };
    let world = World::on_kubernetes();
    let (mut runner, commit) = held(&world, &["--memory", "64Mi"]);

    lab.kill_container(&world.namespace().wait_for("pods"));

    let check = ends(&world, &mut runner, &commit, "failure", &["137", "most likely", "memory", "64Mi"]);
    assert_eq!(check.steps[0].status, "failure");
}

#[test]
fn with_no_limit_a_kill_for_memory_is_an_error_and_a_failure_only_once_it_has_run_alone() {
    let Some(lab) = lab() else { return };
    let (world, node) = (World::on_kubernetes(), lab.own_node());
    node.limit_memory(200);
    world.write(".knotless/workflows/neighbour.yml", &one_step(GATE));

    let (_runner, commit) = pushed(&world, &one_step(HOG), &node.flags());

    world.result(&commit, "ci").is("error", &["memory", "another run may be to blame"]);
    world.wait_for_status(&commit, "ci", "queued", &["other runs to end"]);
    world.open_gate();
    world.result(&commit, "neighbour").passed();
    world.result_of_attempt(&commit, "ci", 2).is("failure", &["memory", "no limit"]);
    world.assert_nothing_left();
    assert_eq!(world.attempts(&commit, "ci").len(), 2);
}

#[test]
fn writing_more_than_the_disk_limit_is_the_steps_failure() {
    let world = World::on_kubernetes();

    let (mut runner, commit) =
        pushed(&world, &one_step("head -c 50000000 /dev/zero >big; sleep 600"), &["--disk", "20Mi"]);

    let check = ends(&world, &mut runner, &commit, "failure", &["20Mi", "--disk"]);
    assert_eq!(check.steps[0].status, "failure");
}

#[test]
fn a_size_may_ask_for_disk_and_for_more_cpu_than_the_limit() {
    let world = World::on_kubernetes();
    let flags = ["--size", "big=60m,96Mi,2Gi", "--cpu-limit", "50m", "--disk", "1Gi"];
    let (_runner, _) = pushed(&world, &format!("executor: big\n{}", one_step(GATE)), &flags);

    let resources = world.namespace().wait_for("pods")["spec"]["containers"][0]["resources"].take();

    let both = json!({"cpu": "60m", "memory": "96Mi", "ephemeral-storage": "2Gi"});
    assert_eq!(resources, json!({"requests": both, "limits": both}));
}

#[test]
fn a_cpu_limit_gets_the_pod_past_a_quota_that_demands_one() {
    let world = World::on_kubernetes().with_workflow("ci", PASSES);
    world.kubectl(&["create", "quota", "cpu", "--hard", "limits.cpu=4"]);
    wait_until("the quota to take effect", || {
        world.namespace().wait_for("resourcequotas")["status"]["used"].is_object()
    });
    world.once(&[]).exits(1).stdout.says(&["must specify limits.cpu"]);

    passes(&world, PASSES, &["--cpu-limit", "1"]);
}

#[test]
fn a_cpu_limit_reaches_a_container() {
    needs!(Docker);
    let world = World::on_docker();
    let (_runner, _) = held(&world, &["--cpu-limit", "500m"]);

    let id =
        wait_for("the container", || world.docker().run(&["ps", "--quiet"]).read().lines().next().map(str::to_owned));

    assert_eq!(world.docker().run(&["inspect", "--format={{.HostConfig.CpuQuota}}", &id]).read(), "50000");
}
