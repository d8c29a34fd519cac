//! Several runners on one repository.

use std::process::Command;

use e2e::{Process, World, one_step};

use super::{Hold, PULLS, Pulls, landed, on_pull, write_program};

const THREE: [&str; 3] = ["ci-1", "ci-2", "ci-3"];
const TWO: &[&str] = &["ci-1", "ci-2"];
const IMPATIENT: &[&str] = &["--claim-timeout", "8s"];

fn command(world: &World, name: &str, flags: &[&str]) -> Command {
    let mut command = world.watch_command(&[PULLS, &["--name", name], flags].concat());
    command.arg(&world.url);
    command
}

fn start(world: &World, name: &str, flags: &[&str]) -> Process {
    let mut runner = world.spawn(&mut command(world, name, flags));
    runner.wait_for_log(&["watching"]);
    runner
}

fn lines_with(runners: &[Process], words: &[&str]) -> Vec<usize> {
    runners.iter().map(|runner| runner.log().lines_with(words)).collect()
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
