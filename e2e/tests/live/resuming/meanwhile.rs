//! What happens while no runner is there.

use e2e::{GATE, Kubeconfig, PASSES, Signal, World, needs, one_step, wait_until};
use serde_json::json;

use super::{SECRET, passed_once, resumed, under_both, wait_for_checkpoint};
use crate::granting::{grant, open_pull};
use crate::pulls::{Hold, write_program};
use crate::support::{held, is_retried, pushed};

under_both! {
    a_steps_timeout_keeps_counting,
    the_agents_timeout_keeps_counting,
    a_newer_push_cancels_the_run_and_its_stop_runs,
    output_that_may_hold_a_changed_secret_is_left_out,
    the_sandbox_of_a_repository_that_is_no_longer_watched_is_removed,
}

/// It has written its process id to `/tmp/pid`.
fn wait_for_the_step_to_be_ended(world: &World) {
    wait_until("the step to be ended", || {
        world.in_sandboxes("test -e /proc/$(cat /tmp/pid) || echo gone").contains("gone")
    });
}

fn a_steps_timeout_keeps_counting(world: &World) {
    let workflow = format!("on: push\nsteps:\n- timeout: 15s\n  run: echo $$ >/tmp/pid; {GATE}");
    let (runner, commit) = pushed(world, &workflow, &[]);
    world.wait_at_gate();

    runner.kill();
    wait_for_the_step_to_be_ended(world);
    let _runner = resumed(world);

    world.result(&commit, "ci").is("failure", &["timed out"]);
}

fn the_agents_timeout_keeps_counting(world: &World) {
    let (runner, commit) = held(world, &["--agent-timeout", "15s"]);

    runner.kill();
    wait_until("the agent to give up", || world.steps_at_gates() == 0);

    is_retried(world, &mut world.start(&[]), &commit, &["runner was killed"]);
}

fn a_newer_push_cancels_the_run_and_its_stop_runs(world: &World) {
    let (runner, old) = pushed(world, &format!("stop: echo stopped\n{}", one_step(&format!("{GATE}; echo on"))), &[]);
    world.wait_at_gate();

    runner.kill();
    let new = world.push_workflow("ci", PASSES);
    let _runner = world.start(&[]);

    world.result(&old, "ci").is("cancelled", &["superseded"]);
    assert_eq!(world.log(&old, "ci").step_lines(), ["stopped"]);
    passed_once(world, &new);
}

fn output_that_may_hold_a_changed_secret_is_left_out(world: &World) {
    grant(world, json!({ "TOKEN": SECRET }));
    let steps = format!("- run: echo before; {GATE}; echo $TOKEN | tee kept\n- run: cat kept; test $TOKEN = renewed");
    let (runner, commit) = pushed(world, &format!("on: push\nsecrets: [TOKEN]\nsteps:\n{steps}"), &[]);
    wait_for_checkpoint(world, &commit, "\nbefore");

    runner.kill();
    grant(world, json!({ "TOKEN": "renewed" }));
    world.open_gate();
    let _runner = resumed(world);

    assert_eq!(passed_once(world, &commit), ["before"]);
    world.log(&commit, "ci").says(&["TOKEN was changed or lost while the runner was away", "step 2 passed"]);
}

fn the_sandbox_of_a_repository_that_is_no_longer_watched_is_removed(world: &World) {
    let (runner, _) = held(world, &[]);

    runner.kill();
    let _runner = world.spawn(world.watch_command(&[]).arg(&world.another_repo("other").url));

    world.assert_nothing_left();
}

#[test]
fn a_run_waits_for_a_dead_token_to_be_refreshed() {
    let world = World::on_kubernetes();
    let first = Kubeconfig::read(&world.kubeconfig());
    let (runner, commit) = held(&world, &[]);

    runner.kill();
    world.kubectl(&["delete", "serviceaccount", "knotless-run"]);
    wait_until("the first token to be dead", || !first.is_accepted());
    let mut runner = resumed(&world);
    runner.wait_for_log(&["cannot look for it yet", "token"]);
    world.refresh(&["--force"]).exits(0);
    world.open_gate();

    assert_eq!(passed_once(&world, &commit), ["before", "after"]);
}

#[test]
fn a_run_whose_pod_was_deleted_ends_and_is_retried() {
    let world = World::on_kubernetes();
    let (runner, commit) = held(&world, &[]);

    runner.kill();
    world.kubectl(&["delete", "pods", "--all"]);

    is_retried(&world, &mut world.start(&[]), &commit, &["runner was killed"]);
    world.checks_command(&["--commit", &commit, "--all", "--log"]).stdout.says(&["the run cannot be resumed"]);
}

#[test]
fn a_deploy_whose_container_was_started_anew_is_not_run_again() {
    needs!(Docker);
    let world = World::on_docker();
    let workflow = format!("on: push\nsteps:\n- finish: true\n  run: echo deploying; {GATE}");
    let (runner, commit) = pushed(&world, &workflow, &[]);
    wait_for_checkpoint(&world, &commit, "\ndeploying");

    runner.kill();
    world.docker().run(&["restart", "--timeout=0", &world.docker().run(&["ps", "--quiet"]).read()]).exits(0);
    let _runner = resumed(&world);

    world.result(&commit, "ci").is("error", &["runner was killed", "not retried"]);
    assert_eq!(world.log(&commit, "ci").step_lines(), ["deploying"]);
}

#[test]
fn a_run_that_another_runner_has_taken_over_is_given_up_and_removed() {
    let world = World::on_kubernetes().with_trust(&["ci-1", "ci-2"]);
    let impatient = ["--claim-timeout", "10s"];
    let (runner, commit) = held(&world, &impatient);
    let left = world.leftovers();

    runner.kill();
    let _other = world.start(&[&impatient[..], &["--name", "ci-2"]].concat());
    world.wait_at_gates(2);
    let runner = world.start(&impatient);

    wait_until("the first Job to go", || left.lines().all(|object| !world.leftovers().contains(object)));
    world.open_gate();
    assert_eq!(world.result_of_attempt(&commit, "ci", 2).passed().runner, "ci-2");
    runner.log().lacks("resuming");
}

#[test]
fn a_step_is_not_stalled_by_output_that_nobody_takes_and_the_log_says_what_is_missing() {
    let world = World::on_kubernetes();
    grant(&world, json!({ "TOKEN": SECRET }));
    let flood = "yes $TOKEN$TOKEN$TOKEN | head -n 250000";
    let script = format!("echo first; {GATE}; {flood}; echo last; touch /tmp/done");
    let (runner, commit) = pushed(&world, &format!("secrets: [TOKEN]\n{}", one_step(&script)), &[]);
    world.wait_at_gate();

    runner.kill();
    world.open_gate();
    wait_until("the step to end", || world.in_sandboxes("ls /tmp").contains("done"));
    let _runner = resumed(&world);

    let lines = passed_once(&world, &commit);
    let [first, flood @ .., last] = &lines[..] else { panic!("{lines:?}") };
    assert_eq!([first, last], ["first", "last"]);
    assert_eq!(flood.iter().find(|line| !line.chars().all(|c| c == '*')), None);
    assert_eq!(
        world.log(&commit, "ci").lines_with(&["MiB of output are left out here: the runner was out of reach"]),
        1
    );
}

#[test]
fn a_cache_that_was_made_with_a_secret_since_removed_is_not_kept() {
    let world = World::on_kubernetes();
    grant(&world, json!({ "TOKEN": SECRET }));
    let script = format!("ls kept; echo $TOKEN >kept/token; echo made; {GATE}");
    let (runner, commit) = pushed(&world, &format!("secrets: [TOKEN]\ncache: [kept]\n{}", one_step(&script)), &[]);
    wait_for_checkpoint(&world, &commit, "\nmade");

    runner.kill();
    grant(&world, json!({}));
    let _runner = resumed(&world);
    world.open_gate();

    passed_once(&world, &commit);
    world.log(&commit, "ci").says(&["TOKEN is not granted", "cache: not saved: its secrets"]);
    let next =
        world.push("topic", [(".knotless/workflows/ci.yml", &*format!("cache: [kept]\n{}", one_step("ls kept")))]);
    assert_eq!(passed_once(&world, &next), [""; 0]);
}

#[test]
fn secrets_that_cannot_be_read_spare_the_running_step_and_fail_the_next_that_needs_them() {
    let world = World::on_kubernetes();
    grant(&world, json!({ "TOKEN": SECRET }));
    let steps = format!("- run: {GATE}\n- {{secrets: [], run: 'true'}}\n- run: 'true'");
    let (runner, commit) = pushed(&world, &format!("on: push\nsecrets: [TOKEN]\nsteps:\n{steps}"), &[]);
    world.wait_at_gate();

    runner.kill();
    // The file is whole at the start, which would refuse it otherwise, and broken by the first look.
    let away = format!("{}.away", world.url);
    std::fs::rename(&world.url, &away).unwrap();
    let mut runner = world.spawn(world.watch_command(&[]).arg(&world.url));
    runner.wait_for_log(&["cannot be reached"]);
    std::fs::write(world.secrets_file(), "{").unwrap();
    std::fs::rename(&away, &world.url).unwrap();
    runner.wait_for_log(&["resuming"]);
    world.open_gate();

    let check = world.result(&commit, "ci");
    check.is("error", &["TOKEN"]);
    assert_eq!(check.steps.iter().map(|step| step.status == "success").collect::<Vec<_>>(), [true, true, false]);
}

#[test]
fn a_run_that_was_killed_at_its_gate_deploys_once_with_the_new_secret_and_all_its_output() {
    let world = World::on_kubernetes().with_trust(&["ci-1", "ci-2"]);
    grant(&world, json!({ "TOKEN": SECRET }));
    let steps = format!("- {{secrets: [], run: '{GATE}'}}\n- run: echo deployed $TOKEN; test $TOKEN = renewed");
    let (runner, commit) = pushed(&world, &format!("on: push\nsecrets: [TOKEN]\nsteps:\n{steps}"), &[]);
    world.wait_at_gate();
    // Its deploy cannot be announced.
    let hold = Hold::new(&world);
    let hook = format!("grep -q refs/knotless/claims || exit 0\nrm \"$0\"\n{}; exit 1", hold.script());
    write_program(format!("{}/hooks/pre-receive", world.url).as_ref(), &hook);
    world.open_gate();
    wait_for_checkpoint(&world, &commit, "step 1 passed");

    runner.kill();
    hold.release();
    grant(&world, json!({ "TOKEN": "renewed" }));
    let _runner = resumed(&world);

    assert_eq!(passed_once(&world, &commit), ["deployed ***"]);
}

#[test]
fn a_run_that_was_being_cancelled_is_not_taken_for_one_that_passed() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    let steps = format!("- run: echo $$ >/tmp/pid; {GATE}\n- run: echo never");
    let (mut runner, commit) = pushed(&world, &format!("on: push\nstop: echo stopped\nsteps:\n{steps}"), &[]);
    world.wait_at_gate();
    wait_for_checkpoint(&world, &commit, "==> step 1");
    let checkpoint = super::run_folder(&world).join("checkpoint.json");
    let before = std::fs::read(&checkpoint).unwrap();
    // The agent hears the cancel, and the runner nothing of what comes of it.
    proxy.mute_servers(true);

    runner.signal(Signal::TERM);
    runner.wait_for_log(&["draining"]);
    runner.signal(Signal::TERM);
    wait_for_the_step_to_be_ended(&world);
    runner.kill();
    std::fs::write(checkpoint, before).unwrap();
    proxy.mute_servers(false);

    let mut runner = resumed(&world);
    world.wait_for_check(&["--commit", &commit, "--all"], "is retried", |check| check.attempt == 2);
    let logs = world.checks_command(&["--commit", &commit, "--all", "--log"]).stdout;
    logs.says(&["\nstopped\n"]).lacks("\nnever\n");
    is_retried(&world, &mut runner, &commit, &["runner was killed"]);
}

#[test]
fn a_run_whose_pull_was_closed_is_cancelled() {
    let world = World::on_kubernetes().with_trust(&["ci-1"]);
    world.push_workflow("ci", &format!("on: pull\nstop: echo stopped\nsteps:\n- run: {GATE}"));
    let head = world.push("topic", [("file", "text")]);
    let pull = open_pull(&world, "topic");
    let runner = world.start(&["--pulls"]);
    world.wait_at_gate();

    runner.kill();
    world.knotless(&["pull", "close", &world.url, &pull]).exits(0);
    let _runner = world.start(&["--pulls"]);

    world.result(&head, "ci").is("cancelled", &[]);
    assert_eq!(world.log(&head, "ci").step_lines(), ["stopped"]);
    world.assert_nothing_left();
}
