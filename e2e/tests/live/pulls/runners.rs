//! Several runners on one repository.

use std::process::Command;

use e2e::{GATE, Kubeconfig, PASSES, Process, World, lab, one_step, run, wait_until};

use super::{Hold, PULLS, Pulls, assert_jobs_made, in_batches, landed, on_pull, write_program};

const THREE: [&str; 3] = ["ci-1", "ci-2", "ci-3"];
const TWO: &[&str] = &["ci-1", "ci-2"];
const IMPATIENT: &[&str] = &["--claim-timeout", "8s"];

fn command(world: &World, name: &str, flags: &[&str]) -> Command {
    let mut command = world.watch_command(&[PULLS, &["--name", name], flags].concat());
    command.arg(&world.url);
    command
}

fn watching(world: &World, command: &mut Command) -> Process {
    let mut runner = world.spawn(command);
    runner.wait_for_log(&["watching"]);
    runner
}

fn start(world: &World, name: &str, flags: &[&str]) -> Process {
    watching(world, &mut command(world, name, flags))
}

/// With its wall clock off by `offset`. The `faketime` command would fork, and so keep signals from the runner.
fn start_skewed(world: &World, name: &str, offset: &str) -> (SharedClock, Process) {
    let library = run(world.host.command("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]), b"");
    assert_eq!(library.code, Some(0), "this test needs the package faketime\n{library}");
    let mut command = command(world, name, IMPATIENT);
    command.env("LD_PRELOAD", library.read()).env("FAKETIME", offset).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    let runner = watching(world, &mut command);
    (SharedClock(runner.id()), runner)
}

/// What libfaketime leaves under a process's id. A later process with that id would fail to make it.
struct SharedClock(u32);

impl Drop for SharedClock {
    fn drop(&mut self) {
        for name in ["faketime_shm", "sem.faketime_sem"] {
            let _ = std::fs::remove_file(format!("/dev/shm/{name}_{}", self.0));
        }
    }
}

fn claims(world: &World, name: &str) -> serde_json::Value {
    let record = world.remote_git(&["show", &format!("refs/knotless/claims:{name}")]);
    serde_json::from_str::<serde_json::Value>(record.lines().next().unwrap()).unwrap()["body"].take()
}

fn lines_with(runners: &[Process], words: &[&str]) -> Vec<usize> {
    runners.iter().map(|runner| runner.log().lines_with(words)).collect()
}

#[test]
fn three_runners_make_one_check_and_one_job_for_each_workflow_and_honour_runners() {
    let world = World::on_kubernetes().with_trust(&THREE);
    let runners = THREE.map(|name| start(&world, name, &[]));
    let pinned = format!("runners: [ci-3]\n{PASSES}");
    let workflows = [("a", PASSES), ("b", PASSES), ("pinned", &pinned)];
    workflows.iter().for_each(|(name, text)| world.write(&format!(".knotless/workflows/{name}.yml"), text));

    let commit = world.push("main", []);

    workflows.iter().for_each(|(name, _)| _ = world.result(&commit, name).passed());
    world.assert_nothing_left();
    let logs = runners.map(Process::stop);
    assert_eq!(world.checks(&["--commit", &commit, "--all"]).len(), 3);
    assert_eq!(world.result(&commit, "pinned").runner, "ci-3");
    assert_eq!(logs.iter().map(|log| log.lines_with(&["starting", "for main at"])).sum::<usize>(), 3);
    assert_jobs_made(&world, 3);
}

#[test]
fn runners_that_race_for_many_pushes_run_each_once() {
    let world = World::on_shell().with_trust(&THREE);
    let runs = world.root().join("runs");
    let mut commits =
        vec![world.push_workflow("ci", &one_step(&format!("echo $KNOTLESS_RUN_SHA >>{}", runs.display())))];
    let runners = THREE.map(|name| start(&world, name, &["--jobs", "1"]));

    commits.extend((0..8).map(|number| world.push(&format!("topic-{number}"), [])));

    commits.iter().for_each(|commit| _ = world.result(commit, "ci").passed());
    drop(runners.map(Process::stop));
    let mut ran: Vec<_> = std::fs::read_to_string(runs).unwrap().lines().map(str::to_owned).collect();
    ran.sort();
    commits.sort();
    assert_eq!(ran, commits);
}

#[test]
fn one_runner_drives_the_queue_and_another_runs_the_batchs_workflow_that_names_it() {
    let world = World::on_shell().with_trust(&THREE);
    world.push_workflow("second", &format!("runners: [ci-2]\n{}", on_pull("true")));
    let base = world.push_workflow("third", &format!("runners: [ci-3]\n{}", on_pull("true")));
    let pulls = ["a", "b"].map(|branch| world.queue_new(branch));

    let runners = THREE.map(|name| world.spawn(&mut command(&world, name, &[])));

    pulls.iter().for_each(|pull| drop(world.wait_for_merge(pull)));
    assert_eq!(landed(&world, &base), ["Add a", "Add b"]);
    let checks = world.checks(&["--queue", "main", "--all"]);
    assert_eq!(checks.iter().map(|check| check.passed().runner.as_str()).collect::<Vec<_>>(), ["ci-2", "ci-3"]);
    let built = lines_with(&runners, &["built the batch"]);
    assert_eq!(built.iter().sum::<usize>(), 1);
    assert_eq!(lines_with(&runners, &["landed #1, #2"]), built);
}

#[test]
fn a_dead_runners_check_is_taken_over_and_on_its_return_it_only_removes_its_job() {
    let world = World::on_kubernetes().with_trust(TWO).with_workflow("ci", &one_step(GATE));
    let (commit, first) = (world.tip("main"), start(&world, "ci-1", IMPATIENT));
    world.wait_for_status(&commit, "ci", "running", &[]);
    let mut second = start(&world, "ci-2", IMPATIENT);

    first.kill();

    second.wait_for_log(&["claim of ci-1", "expired"]);
    world.wait_at_gates(2);
    world.open_gate();
    assert_eq!(world.result_of_attempt(&commit, "ci", 2).passed().runner, "ci-2");
    world.result(&commit, "ci").is("error", &["ci-1", "silent"]);
    world.once(IMPATIENT).stdout.lacks("starting ci");
    assert_eq!(world.attempts(&commit, "ci").len(), 2);
    assert_jobs_made(&world, 2);
}

#[test]
fn a_dead_runners_deploy_is_not_run_again_by_another() {
    let world = World::on_shell().with_trust(TWO);
    let hold = Hold::new(&world);
    let commit =
        world.push_workflow("ci", &format!("on: {{push: }}\nsteps:\n- finish: true\n  run: {}", hold.script()));
    let first = start(&world, "ci-1", IMPATIENT);
    hold.wait_for(1);
    first.kill();

    world.once(&[IMPATIENT, &["--name", "ci-2"]].concat()).exits(1);

    world.result(&commit, "ci").is("error", &["ci-1", "knotless-run rerun"]);
    assert_eq!((hold.arrivals(), world.attempts(&commit, "ci").len()), (1, 1));
}

#[test]
fn a_dead_drivers_queue_is_taken_over_though_its_clock_was_ahead() {
    let world = World::on_shell().with_trust(TWO);
    let hold = Hold::new(&world);
    let base = world.push_workflow("ci", &in_batches(&hold.script()));
    let pull = world.queue_new("change");
    let (_clock, first) = start_skewed(&world, "ci-1", "+5m");
    hold.wait_for(1);
    let (_clock, mut second) = start_skewed(&world, "ci-2", "-5m");

    first.kill();
    hold.release();

    second.wait_for_log(&["landed #1"]);
    assert_eq!(world.wait_for_merge(&pull), world.tip("main"));
    assert_eq!(world.checks(&["--queue", "main"])[0].passed().commit, world.tip("main"));
    world.once(&[PULLS, IMPATIENT].concat());
    assert_eq!(landed(&world, &base), ["Add change"]);
}

#[test]
fn a_live_runner_keeps_its_claims_though_its_clock_is_behind() {
    let world = World::on_shell().with_trust(TWO);
    let hold = Hold::new(&world);
    world.push_workflow("ci", &in_batches(&hold.script()));
    let pull = world.queue_new("change");
    let (_clock, _behind) = start_skewed(&world, "ci-1", "-5m");
    hold.wait_for(1);
    let (_clock, ahead) = start_skewed(&world, "ci-2", "+5m");

    // The counter follows its runner's clock, in milliseconds.
    let counter = || claims(&world, "ci-1")["counter"].as_i64().unwrap();
    let first = counter();
    assert!(jiff::Timestamp::now().as_millisecond() - first > 290_000, "the clock is not skewed");
    wait_until("more than the claim timeout to pass", || counter() > first + 12_000);
    assert_eq!(world.checks(&["--queue", "main"])[0].status, "running");
    hold.release();

    world.wait_for_merge(&pull);
    ahead.stop().lacks("taking over").lacks("built the batch");
    assert_eq!(hold.arrivals(), 1);
}

#[test]
fn a_runner_that_was_frozen_past_its_claims_lands_nothing_twice() {
    let world = World::on_shell().with_trust(TWO);
    let hold = Hold::new(&world);
    let base = world.push_workflow("ci", &in_batches(&hold.script()));
    let pull = world.queue_new("change");
    let mut first = start(&world, "ci-1", IMPATIENT);
    hold.wait_for(1);
    first.signal(e2e::Signal::STOP);
    hold.release();
    let _second = start(&world, "ci-2", IMPATIENT);
    world.wait_for_merge(&pull);

    first.signal(e2e::Signal::CONT);

    world.wait_for_merge(&world.queue_new("next"));
    first.stop().lacks("landed #1");
    assert_eq!(landed(&world, &base), ["Add change", "Add next"]);
}

#[test]
fn one_runners_pass_is_never_shown_without_what_another_has_claimed() {
    let world = World::on_shell().with_trust(TWO);
    let (fast, slow) = (Hold::new(&world), world.root().join("slow"));
    let unpublished = format!("grep -q checks/ci-2 && test -e {} && exit 1; exit 0", slow.display());
    let mut second = start(&world, "ci-2", &[]);
    std::fs::write(&slow, "").unwrap();
    write_program(format!("{}/hooks/pre-receive", world.url).as_ref(), &unpublished);
    world.write(".knotless/workflows/slow.yml", &format!("runners: [ci-2]\n{}", one_step("exit 1")));
    let commit = world.push_workflow("fast", &format!("runners: [ci-1]\n{}", one_step(&fast.script())));
    second.wait_for_log(&["slow", "code 1"]);
    let _first = start(&world, "ci-1", &[]);
    fast.wait_for(1);

    fast.release();

    world.result(&commit, "fast").passed();
    world.checks_command(&[]).exits(1).stdout.says(&["slow", "claimed by the runner ci-2"]);
    std::fs::remove_file(slow).unwrap();
    world.result(&commit, "slow").is("failure", &["code 1"]);
}

#[test]
fn a_check_ends_when_the_only_runner_that_may_take_it_dies_before_it_has() {
    let world = World::on_shell().with_trust(TWO);
    let hold = Hold::new(&world);
    world.write(".knotless/workflows/busy.yml", &format!("runners: [ci-2]\n{}", one_step(&hold.script())));
    let commit = world.push_workflow("ci", &format!("runners: [ci-2]\n{PASSES}"));
    let mut second = start(&world, "ci-2", &["--jobs", "1", "--agent-timeout", "15s"]);
    world.wait_for_status(&commit, "ci", "queued", &["free slot"]);
    second.signal(e2e::Signal::KILL);

    let mut first = start(&world, "ci-1", &["--start-timeout", "2s"]);

    first.wait_for_log(&["ci for main", "ci-2 has gone silent"]);
    world.result_of_attempt(&commit, "ci", 2).is("error", &["none of", "ci-2"]);
}

#[test]
fn a_batch_that_a_departed_runners_dead_token_ended_is_tried_again() {
    let Some(lab) = lab() else { return };
    let world = World::on_kubernetes().with_trust(TWO).with_workflow("ci", &on_pull("true"));
    let dead = world.root().join("dead.kubeconfig");
    lab.with_token_life(&Kubeconfig::read(&world.kubeconfig()), -90_000, -3600).write(&dead);
    let pull = world.queue_new("change");
    let first = start(&world, "ci-1", &["--kubeconfig", dead.to_str().unwrap()]);
    world.wait_for_check(&["--queue", "main"], "names the token", |check| check.reason.has(&["token"]));
    first.stop();

    let _second = start(&world, "ci-2", IMPATIENT);

    assert_eq!(world.wait_for_merge(&pull), world.tip("main"));
}
