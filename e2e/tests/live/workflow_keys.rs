//! `after`, `on.asked`, `stop`, `finish`, `uses`, `attach`, and the variables of a pull and a batch.

use e2e::{GATE, PASSES, World, one_step};
use serde_json::json;

use crate::granting::{SHOWS_TOKEN, digest, grant, land, open_pull, passed, pull_passed, push_workflows, rerun};
use crate::support::pushed;

fn after(names: &str) -> String {
    format!("after: [{names}]\n{PASSES}")
}

#[test]
fn a_run_that_waits_for_another_holds_no_slot_and_no_pod() {
    let world = World::on_kubernetes();
    let _runner = world.start(&["--jobs", "2"]);

    let commit = push_workflows(&world, &[("a", &after("b")), ("b", &one_step(GATE)), ("c", &one_step(GATE))]);

    world.wait_at_gates(2);
    world.wait_for_status(&commit, "a", "queued", &["waiting for the workflow b"]);
    assert_eq!(world.namespace().list("jobs").len(), 2);
    world.open_gate();
    passed(&world, &commit, "a");
}

#[test]
fn a_failure_cancels_all_that_comes_after_and_is_named() {
    let world = World::on_shell();
    let _runner = world.start(&[]);

    let commit =
        push_workflows(&world, &[("build", &one_step("false")), ("test", &after("build")), ("ship", &after("test"))]);

    assert!(world.result(&commit, "test").is("cancelled", &["after build"]).steps.is_empty());
    world.result(&commit, "ship").is("cancelled", &["after test"]);
}

#[test]
fn a_workflow_that_was_not_triggered_does_not_block() {
    let world = World::on_shell();
    let _runner = world.start(&[]);

    let commit = push_workflows(&world, &[("build", "on: pull\nsteps: [{run: 'false'}]"), ("ship", &after("build"))]);

    passed(&world, &commit, "ship");
}

#[test]
fn a_cycle_is_an_error_that_spares_other_workflows() {
    let world = World::on_shell();
    let _runner = world.start(&[]);

    let commit = push_workflows(&world, &[("a", &after("b")), ("b", &after("a")), ("c", PASSES)]);

    world.result(&commit, "a").is("error", &["a.yml:1", "cycle", "a -> b -> a"]);
    world.result(&commit, "b").is("error", &["cycle"]);
    passed(&world, &commit, "c");
}

#[test]
fn an_unknown_name_in_after_is_an_error() {
    let world = World::on_shell();

    let (_runner, commit) = pushed(&world, &after("biuld"), &[]);

    world.result(&commit, "ci").is("error", &["no workflow is named", "biuld"]);
}

#[test]
fn an_asked_workflow_runs_only_when_asked_with_its_refs_secrets() {
    let world = World::on_shell().with_trust(&["ci-1"]);
    grant(&world, json!({ "TOKEN": "hunter2" }));
    let _runner = world.start(&[]);
    let asked = SHOWS_TOKEN.replace("push: {refs: [refs/*]}, pull: ", "asked: {refs: main}");
    let commit = push_workflows(&world, &[("deploy", &asked), ("ci", PASSES)]);
    passed(&world, &commit, "ci");
    assert!(world.attempts(&commit, "deploy").is_empty());

    rerun(&world, "main", "deploy").exits(0);

    assert_eq!(passed(&world, &commit, "deploy").step_lines(), [digest(&world, "hunter2")]);
    assert_eq!(world.result(&commit, "deploy").event, "asked");
}

#[test]
fn asking_on_a_ref_that_on_asked_does_not_name_is_refused() {
    let world = World::on_shell().with_trust(&["ci-1"]);
    world.push_workflow("deploy", "on: {asked: {refs: main}}\nsteps: [{run: echo hello}]");
    world.push("feature", []);

    rerun(&world, "feature", "deploy").exits(1).stderr.says(&["on.asked", "refs/heads/feature"]);
}

#[test]
fn an_asked_run_is_held_back_by_an_earlier_one_that_was_asked_for_and_failed() {
    let world = World::on_shell().with_trust(&["ci-1"]);
    let _runner = world.start(&[]);
    let build = "on: asked\nsteps: [{run: exit 1}]";
    let commit = push_workflows(&world, &[("build", build), ("deploy", &format!("after: build\n{build}"))]);
    rerun(&world, "main", "build").exits(0);
    world.result(&commit, "build").is("failure", &[]);

    rerun(&world, "main", "deploy").exits(0);

    world.result(&commit, "deploy").is("cancelled", &["after build"]);
}

fn stops_after(steps: &str, status: &str, cause: &str) {
    let world = World::on_shell();

    let (_runner, commit) = pushed(&world, &format!("on: push\nstop: echo stopped\nsteps: {steps}"), &[]);

    world.result(&commit, "ci").is(status, &[cause]);
    assert_eq!(world.log(&commit, "ci").step_lines(), ["stopped"]);
}

#[test]
fn stop_runs_after_a_failure() {
    stops_after("[{run: exit 3}, {run: echo unreached}]", "failure", "code 3");
}

#[test]
fn stop_runs_after_a_timeout() {
    stops_after("[{run: sleep 300, timeout: 1s}]", "failure", "timed out");
}

#[test]
fn stop_runs_after_a_cancel() {
    let world = World::on_kubernetes();
    let (_runner, commit) = pushed(&world, &format!("stop: echo stopped\n{}", one_step(GATE)), &[]);
    world.wait_at_gate();

    let newer = world.push_workflow("ci", PASSES);

    world.result(&commit, "ci").is("cancelled", &["superseded"]);
    assert_eq!(world.log(&commit, "ci").step_lines(), ["stopped"]);
    passed(&world, &newer, "ci");
}

#[test]
fn a_failing_stop_does_not_change_a_pass() {
    let world = World::on_shell();

    let (_runner, commit) = pushed(&world, &format!("stop: exit 4\n{PASSES}"), &[]);

    passed(&world, &commit, "ci").says(&["hello", "stop exited with code 4"]);
}

#[test]
fn a_newer_commit_does_not_cancel_a_run_whose_finish_step_has_started() {
    let world = World::on_shell();
    let workflow = format!("on: push\nsteps:\n- finish: true\n  run: {GATE}\n- run: echo last");
    let (_runner, commit) = pushed(&world, &workflow, &[]);
    world.wait_at_gate();

    let newer = world.push_workflow("ci", PASSES);
    world.wait_for_status(&newer, "ci", "queued", &["waiting for its run at"]);
    world.open_gate();

    assert_eq!(passed(&world, &commit, "ci").step_lines(), ["last"]);
    passed(&world, &newer, "ci");
}

#[test]
fn a_newer_commit_cancels_a_run_that_has_not_reached_its_finish_step() {
    let world = World::on_shell();
    let workflow = format!("on: push\nsteps:\n- run: {GATE}\n- {{finish: true, run: echo deployed}}");
    let (_runner, commit) = pushed(&world, &workflow, &[]);
    world.wait_at_gate();

    world.push_workflow("ci", PASSES);

    world.result(&commit, "ci").is("cancelled", &["superseded"]);
    assert!(world.log(&commit, "ci").step_lines().is_empty());
}

#[test]
fn a_run_whose_finish_step_has_started_is_not_retried() {
    let world = World::on_shell();
    let (runner, commit) = pushed(&world, &format!("on: push\nsteps:\n- finish: true\n  run: {GATE}"), &[]);
    world.wait_at_gate();

    runner.kill();
    world.once(&[]);

    world.result(&commit, "ci").is("error", &["not retried", "knotless-run rerun"]);
    assert_eq!(world.attempts(&commit, "ci").len(), 1);
}

#[test]
fn a_shared_step_is_an_error_before_any_job_is_made() {
    let world = World::on_kubernetes();
    let workflow = "on: push\nsteps: [{run: echo first}, {name: publish, uses: acme/steps/publish@1, with: {to: x}}]";

    let (_runner, commit) = pushed(&world, workflow, &[]);

    world.result(&commit, "ci").is("error", &["\"publish\"", "acme/steps/publish@1"]);
    assert_eq!(world.namespace().list("jobs,events").len(), 0);
}

#[test]
fn attach_is_not_run_and_the_log_says_so() {
    let world = World::on_shell();

    let (_runner, commit) = pushed(&world, &format!("attach: echo attached\n{PASSES}"), &[]);

    assert_eq!(passed(&world, &commit, "ci").says(&["does not offer `attach`"]).step_lines(), ["hello"]);
}

#[test]
fn a_pull_and_a_batch_are_told_their_number_base_and_commit() {
    let script =
        "test $KNOTLESS_RUN_SHA = $(git rev-parse HEAD); echo $KNOTLESS_RUN_PULL $KNOTLESS_RUN_BASE $KNOTLESS_RUN_REF";
    let world = World::on_shell().with_trust(&["ci-1"]);
    let base = world.push_workflow("ci", &format!("on: pull\nsteps:\n- run: {script}"));
    let _runner = world.start(&["--pulls", "--unsafe-shell-pulls"]);
    world.push("change", [("a.txt", "a")]);

    let pull = open_pull(&world, "change");

    assert_eq!(pull_passed(&world, &pull, "ci").step_lines(), [format!("1 {base} refs/heads/change")]);
    assert_eq!(passed(&world, &land(&world, &pull), "ci").step_lines(), [format!("1 {base} refs/heads/main")]);
}
