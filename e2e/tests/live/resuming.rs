//! Runs that outlive their runner.

mod meanwhile;
mod transfers;

use std::path::PathBuf;

use e2e::{GATE, Process, Signal, World, lab, one_step, wait_until};
use serde_json::json;

use crate::granting::{grant, passed};
use crate::support::{held, is_retried, name_of, pushed, under_both};

const SECRET: &str = "hunter2-of-the-operator";

under_both! {
    a_step_goes_on_across_a_kill,
    steps_that_ended_with_no_runner_there_count,
    a_deploy_goes_on_across_kills_that_each_split_its_secret,
    stop_goes_on_across_a_kill_and_the_failure_stands,
    sighup_leaves_the_step_running,
    what_a_power_cut_left_after_the_checkpoint_is_taken_back,
}

/// Asserts that the first attempt passed, and gives what its steps printed.
#[track_caller]
fn passed_once(world: &World, commit: &str) -> Vec<String> {
    let log = passed(world, commit, "ci");
    assert_eq!(world.attempts(commit, "ci").len(), 1, "{log}");
    world.assert_nothing_left();
    log.step_lines().into_iter().map(str::to_owned).collect()
}

/// Only what a checkpoint holds is published.
#[track_caller]
fn wait_for_checkpoint(world: &World, commit: &str, output: &str) {
    wait_until(&format!("the log to show {output:?}"), || world.log(commit, "ci").contains(output));
}

/// Of the only run so far.
fn run_folder(world: &World) -> PathBuf {
    world.state_dir("ci-1").join("runs").read_dir().unwrap().next().unwrap().unwrap().path()
}

fn resumed(world: &World) -> Process {
    let mut runner = world.start(&[]);
    runner.wait_for_log(&["resuming"]);
    runner
}

fn a_step_goes_on_across_a_kill(world: &World) {
    let (runner, commit) = held(world, &[]);

    runner.kill();
    let _runner = resumed(world);
    world.open_gate();

    assert_eq!(passed_once(world, &commit), ["before", "after"]);
    assert_eq!(world.log(&commit, "ci").lines_with(&["==> step 1: work"]), 1);
    let is_kept = |name| run_folder(world).join(name).exists();
    assert_eq!(["log", "checkpoint.json", "log.tail"].map(is_kept), [true, false, false]);
}

fn steps_that_ended_with_no_runner_there_count(world: &World) {
    let steps = format!("- run: echo one; {GATE}\n- run: echo two\n- run: echo three; {GATE}\n- run: echo four");
    let (runner, commit) = pushed(world, &format!("on: push\nsteps:\n{steps}; touch /tmp/done"), &[]);
    world.wait_at_gate();

    runner.kill();
    wait_until("the last step to end", || {
        world.open_gates();
        world.in_sandboxes("ls /tmp").contains("done")
    });
    let _runner = resumed(world);

    assert_eq!(passed_once(world, &commit), ["one", "two", "three", "four"]);
    assert!(world.result(&commit, "ci").steps.iter().all(|step| step.status == "success"));
}

fn a_deploy_goes_on_across_kills_that_each_split_its_secret(world: &World) {
    grant(world, json!({ "TOKEN": SECRET }));
    let split = format!("printf '%s' \"$n ${{TOKEN%-of-*}}\"; {GATE}; echo \"-of-${{TOKEN#*-of-}} end\"");
    let deploy = format!("- finish: true\n  run: |\n    for n in 1 2 3; do {split}; done");
    let workflow = format!("on: push\nsecrets: [TOKEN]\nsteps:\n{deploy}\n- run: echo again $TOKEN");
    let (mut runner, commit) = pushed(world, &workflow, &[]);

    for number in 1..=3 {
        wait_for_checkpoint(world, &commit, &format!("\n{number} "));
        runner.kill();
        let stored = std::fs::read_to_string(run_folder(world).join("checkpoint.json")).unwrap();
        assert!(!stored.contains("hunter2"), "{stored}");
        world.open_gate();
        runner = resumed(world);
    }

    assert_eq!(passed_once(world, &commit), ["1 *** end", "2 *** end", "3 *** end", "again ***"]);
}

fn stop_goes_on_across_a_kill_and_the_failure_stands(world: &World) {
    let workflow =
        format!("on: push\nstop: echo stopping; {GATE}; echo stopped\nsteps: [run: exit 7, run: echo never]");
    let (runner, commit) = pushed(world, &workflow, &[]);
    world.wait_at_gate();

    runner.kill();
    let _runner = resumed(world);
    world.open_gate();

    world.result(&commit, "ci").is("failure", &["code 7"]);
    assert_eq!(world.log(&commit, "ci").step_lines(), ["stopping", "stopped"]);
}

fn sighup_leaves_the_step_running(world: &World) {
    let (mut runner, commit) = held(world, &[]);

    runner.signal(Signal::HUP);

    assert_eq!(runner.wait(), Some(0));
    // A cluster that enforces no policy is warned of.
    let log = runner.log();
    assert_eq!(
        log.says(&["handed over"]).lines_with(&["WARN"]),
        log.lines_with(&["WARN", "not seen to bind"]),
        "{log}"
    );
    assert_eq!(world.steps_at_gates(), 1);
    assert!(!world.attempts(&commit, "ci")[0].has_ended());
    let _runner = resumed(world);
    world.open_gate();
    assert_eq!(passed_once(world, &commit), ["before", "after"]);
}

/// A file system may keep a file's new length and lose its new content.
fn what_a_power_cut_left_after_the_checkpoint_is_taken_back(world: &World) {
    let (runner, commit) = held(world, &[]);
    wait_for_checkpoint(world, &commit, "before");

    runner.kill();
    let log = run_folder(world).join("log");
    std::fs::write(&log, [std::fs::read(&log).unwrap(), vec![0; 4096]].concat()).unwrap();
    let _runner = resumed(world);
    world.open_gate();

    assert_eq!(passed_once(world, &commit), ["before", "after"]);
}

#[test]
fn a_run_whose_checkpoint_could_not_be_stored_ends_and_is_retried() {
    let world = World::on_kubernetes();
    let (runner, commit) = held(&world, &[]);

    runner.kill();
    std::fs::write(run_folder(&world).join("checkpoint.json"), "").unwrap();

    is_retried(&world, &mut world.start(&[]), &commit, &["runner was killed"]);
}

#[test]
fn a_run_that_had_stored_no_checkpoint_is_followed_from_its_start() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    proxy.hold_execs();
    let (runner, commit) = pushed(&world, &one_step(&format!("echo before\n{GATE}\necho after")), &[]);
    world.namespace().wait_for("pods");

    runner.kill();
    let _ = std::fs::remove_file(run_folder(&world).join("checkpoint.json"));
    world.refresh(&["--force"]).exits(0);
    let _runner = resumed(&world);
    world.open_gate();

    assert_eq!(passed_once(&world, &commit), ["before", "after"]);
}

#[test]
fn a_run_that_waits_for_a_node_keeps_its_job() {
    let Some(lab) = lab() else { return };
    let world = World::on_kubernetes();
    let node = lab.own_node();
    node.remove();
    let (runner, commit) = pushed(&world, &one_step(&format!("{GATE}; echo ran")), &node.flags());
    world.wait_for_status(&commit, "ci", "queued", &["waiting for a node"]);
    let pod = world.namespace().wait_for("pods");

    runner.kill();
    let mut runner = world.start(&node.flags());
    runner.wait_for_log(&["waiting for a node"]);
    runner.signal(Signal::HUP);
    assert_eq!(runner.wait(), Some(0));
    let _runner = world.start(&node.flags());
    node.start();

    world.wait_at_gate();
    assert_eq!(world.namespace().list("pods").iter().map(name_of).collect::<Vec<_>>(), [name_of(&pod)]);
    world.open_gate();
    assert_eq!(passed_once(&world, &commit), ["ran"]);
}

#[test]
fn a_job_that_still_lacked_its_policy_gets_it_and_then_its_pod() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    proxy.refuse("/networkpolicies");
    let (runner, commit) = pushed(&world, &one_step(&format!("{GATE}; echo ran")), &[]);
    world.namespace().wait_for("jobs");

    runner.kill();
    proxy.stop_refusing();
    let _runner = resumed(&world);

    world.wait_at_gate();
    assert_eq!((world.namespace().list("networkpolicies").len(), proxy.count(&["POST", "/jobs"])), (1, 1));
    world.open_gate();
    assert_eq!(passed_once(&world, &commit), ["ran"]);
}
