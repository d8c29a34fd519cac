//! `on.asked`, `stop`, `finish`, `attach`, and the variables of a pull and a batch.

use e2e::{GATE, PASSES, World, one_step};
use serde_json::json;

use crate::granting::{SHOWS_TOKEN, digest, grant, land, open_pull, passed, pull_passed, push_workflows, rerun};
use crate::support::pushed;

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
fn attach_is_not_run_with_the_steps() {
    let world = World::on_shell();

    let (_runner, commit) = pushed(&world, &format!("attach: echo attached\n{PASSES}"), &[]);

    assert_eq!(passed(&world, &commit, "ci").step_lines(), ["hello"]);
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

#[test]
fn a_steps_env_wins_over_the_workflows_and_ends_with_the_step() {
    let world = World::on_shell();
    let steps = r#"[{run: 'echo "$A|$B"', env: {A: "step's $(id)", B: 010}}, {run: 'echo "$A|${B-unset}"'}]"#;

    let log = crate::support::passes(&world, &format!("on: push\nenv: {{A: all}}\nsteps: {steps}"), &[]);

    assert_eq!(log.step_lines(), ["step's $(id)|010", "all|unset"]);
}

#[test]
fn a_step_is_told_its_event_workflow_and_attempt_unless_the_workflow_has_its_own() {
    let shows =
        "on: [push, pull]\nsteps: [{run: echo $KNOTLESS_RUN_EVENT $KNOTLESS_RUN_WORKFLOW $KNOTLESS_RUN_ATTEMPT}]";
    let world = World::on_shell().with_trust(&["ci-1"]);
    let _runner = world.start(crate::pulls::PULLS);
    let commit =
        push_workflows(&world, &[("ci", shows), ("own", &format!("env: {{KNOTLESS_RUN_EVENT: mine}}\n{shows}"))]);
    assert_eq!(passed(&world, &commit, "ci").step_lines(), ["push ci 1"]);
    assert_eq!(passed(&world, &commit, "own").step_lines(), ["mine own 1"]);

    world.push("change", [("a", "")]);
    let pull = open_pull(&world, "change");
    assert_eq!(pull_passed(&world, &pull, "ci").step_lines(), ["pull ci 1"]);
    crate::pulls::Pulls::queue(&*world, &pull);
    crate::pulls::Pulls::wait_for_merge(&*world, &pull);
    world.checks_command(&["--queue", "main", "--workflow", "ci", "--log"]).stdout.says(&["batch ci 1\n"]);
}

#[test]
fn excludes_leave_out_a_branch_and_a_path() {
    let world = World::on_shell();
    let on = r#"{push: {refs: ["*", "!wip/*"], paths: ["**", "!docs/**", docs/api.md]}}"#;
    world.push_workflow("ci", &PASSES.replacen("{push: }", on, 1));
    world.once(&[]).exits(0);
    let is_checked = |branch, file| {
        let commit = world.push(branch, [(file, "text")]);
        world.once(&[]).exits(0);
        !world.attempts(&commit, "ci").is_empty()
    };

    assert!(!is_checked("main", "docs/guide.md") && !is_checked("wip/a", "code"));
    assert!(is_checked("main", "docs/api.md") && is_checked("topic", "code"));
}
