//! The state folder on a real filesystem of 16 MiB.

use std::path::PathBuf;

use e2e::{Check, GATE, PASSES, Process, World, needs, one_step};

use crate::granting::passed;

const NOISE: &str = "head -c 30000000 /dev/urandom";

/// The mount is the runner's own, so it goes with the runner whatever becomes of the test.
pub fn start_on_small_disk(world: &World, flags: &[&str]) -> Process {
    let state = world.state_dir("ci-1");
    std::fs::create_dir_all(&state).unwrap();
    let (watch, mut command) = (world.watch_command(flags), world.host.command("unshare"));
    command.args(["--mount", "sh", "-c", r#"mount -t tmpfs -o size=16m,mode=700 tmpfs "$0" && exec "$@""#]).arg(state);
    let mut runner = world.spawn(command.arg(watch.get_program()).args(watch.get_args()).arg(&world.url));
    runner.wait_for_log(&["watching"]);
    runner
}

pub fn state_of(world: &World, runner: &Process) -> PathBuf {
    format!("/proc/{}/root{}", runner.id(), world.state_dir("ci-1").display()).into()
}

fn is_an_error_and_the_next_run_passes(world: &World, workflow: &str, flags: &[&str]) {
    let mut runner = start_on_small_disk(world, flags);

    world.result(&world.push_workflow("ci", workflow), "ci").is("error", &["disk is full"]);

    let work = state_of(world, &runner).join("work");
    e2e::wait_until("its work folder to go", || work.read_dir().unwrap().count() == 0);
    passed(world, &world.push_workflow("ci", PASSES), "ci");
    assert!(runner.is_running());
}

#[test]
fn artifacts_that_do_not_fit_end_one_run() {
    needs!(Root);
    let workflow = one_step(&format!("{NOISE} >$KNOTLESS_RUN_OUTPUTS/noise"));

    is_an_error_and_the_next_run_passes(&World::on_kubernetes(), &workflow, &[]);
}

#[test]
fn a_log_that_does_not_fit_ends_one_run() {
    needs!(Root);
    let workflow = one_step("yes | head -c 30000000");

    is_an_error_and_the_next_run_passes(&World::on_kubernetes(), &workflow, &["--log-max", "64MiB"]);
}

#[test]
fn a_shell_step_that_fills_its_work_folder_ends_one_run() {
    needs!(Root);
    is_an_error_and_the_next_run_passes(&World::on_shell(), &one_step(&format!("{NOISE} >noise")), &[]);
}

#[test]
fn a_shell_step_that_crosses_the_floor_is_stopped() {
    needs!(Root);
    let workflow = one_step("head -c 13000000 /dev/zero >zeros; sleep 300");

    is_an_error_and_the_next_run_passes(&World::on_shell(), &workflow, &["--disk-floor", "4MiB"]);
}

#[test]
fn a_disk_that_something_else_fills_ends_one_run() {
    needs!(Root);
    let world = World::on_shell();
    let mut runner = start_on_small_disk(&world, &["--disk-floor", "4MiB"]);
    let filler = state_of(&world, &runner).join("filler");
    std::fs::write(&filler, vec![1; 13 << 20]).unwrap();

    world.result(&world.push_workflow("ci", PASSES), "ci").is("error", &["disk is full", "--disk-floor"]);

    runner.wait_for_log(&["disk pressure"]);
    std::fs::remove_file(filler).unwrap();
    passed(&world, &world.push("main", []), "ci");
}

#[test]
fn the_mirror_of_a_repository_that_is_no_longer_watched_makes_way() {
    needs!(Root);
    let world = World::on_shell();
    let mut runner = start_on_small_disk(&world, &["--disk-floor", "4MiB"]);
    let (staged, mirror) =
        (state_of(&world, &runner).join("old.git"), state_of(&world, &runner).join("mirrors/old.git"));
    std::fs::create_dir(&staged).unwrap();
    std::fs::write(staged.join("pack"), vec![1; 13 << 20]).unwrap();
    std::fs::rename(staged, &mirror).unwrap();

    runner.wait_for_log(&["disk pressure", "evicted the mirror"]);

    passed(&world, &world.push_workflow("ci", PASSES), "ci");
    assert!(!mirror.exists());
}

#[test]
fn a_cache_that_does_not_fit_is_dropped_and_the_run_passes() {
    needs!(Root);
    let world = World::on_kubernetes();
    let _runner = start_on_small_disk(&world, &[]);

    let commit = world.push_workflow("ci", &format!("cache: [kept]\n{}", one_step(&format!("{NOISE} >kept/noise"))));

    passed(&world, &commit, "ci").says(&["cache: not saved", "disk is full"]);
}

#[test]
fn the_floor_is_kept_by_evicting_caches_and_then_old_artifacts() {
    needs!(Root);
    let world = World::on_kubernetes();
    let mut runner = start_on_small_disk(&world, &["--disk-floor", "6MiB"]);
    let writes = |path: &str| format!("cache: [kept]\n{}", one_step(&format!("head -c 6000000 /dev/urandom >{path}")));
    passed(&world, &world.push_workflow("ci", &writes("kept/noise")), "ci").says(&["cache: saved"]);

    passed(&world, &world.push_workflow("ci", &writes("$KNOTLESS_RUN_OUTPUTS/noise")), "ci");
    runner.wait_for_log(&["disk pressure", "evicted the least recently used cache"]);
    passed(&world, &world.push("main", []), "ci").says(&["artifacts:", "kept"]);
    runner.wait_for_log(&["disk pressure", "evicted the oldest run"]);

    let stats = rustix::fs::statvfs(state_of(&world, &runner)).unwrap();
    assert!(stats.f_bavail * stats.f_frsize >= 6 << 20);
}

fn finishing(script: &str) -> String {
    format!("{}  finish: true\n", one_step(script))
}

#[test]
fn a_finish_step_outlives_a_full_disk_and_its_log_is_cut_short() {
    needs!(Root);
    let world = World::on_shell();
    let _runner = start_on_small_disk(&world, &[]);
    // More output than can be on its way, so that some of it meets the full disk.
    let script = format!("{NOISE} >noise || true\nyes | head -c 5000000\nrm noise\necho deployed");

    let commit = world.push_workflow("ci", &finishing(&script));

    passed(&world, &commit, "ci").says(&["the log is cut short", "disk is full", "deployed"]);
}

#[test]
fn a_check_says_so_if_the_end_of_its_long_log_meets_a_full_disk() {
    needs!(Root);
    let world = World::on_shell();
    let _runner = start_on_small_disk(&world, &["--log-max", "1MiB"]);
    // Past the limit before the disk fills, so that no write fails until the log is closed.
    let script = format!("yes | head -c 5000000\n{NOISE} >noise || true");

    let commit = world.push_workflow("ci", &finishing(&script));

    world.result(&commit, "ci").is("success", &["its log is cut short"]);
}

#[test]
fn a_finish_step_that_crosses_the_floor_gives_its_true_result() {
    needs!(Root);
    let world = World::on_shell();
    let mut runner = start_on_small_disk(&world, &["--disk-floor", "4MiB"]);
    let commit = world.push_workflow("ci", &finishing(&format!("head -c 13000000 /dev/zero >zeros\n{GATE}\nexit 3")));

    runner.wait_for_log(&["disk pressure"]);
    e2e::wait_until("the step to end", || {
        world.open_gates() || world.attempts(&commit, "ci").iter().any(Check::has_ended)
    });

    world.result(&commit, "ci").is("failure", &["exited with code 3"]);
}
