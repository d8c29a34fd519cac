//! A runner that dies without warning.

use std::time::Duration;

use e2e::{PASSES, World, one_step, wait_until};

use crate::support::{held, is_retried, name_of, pushed};

#[test]
fn on_restart_the_attempt_ends_its_job_is_removed_and_the_run_is_retried() {
    let world = World::on_kubernetes();
    let (runner, commit) = held(&world, &[]);
    let job = world.namespace().wait_for("jobs");

    runner.kill();
    let mut runner = world.start(&[]);

    wait_until("the old Job to go", || !world.leftovers().contains(name_of(&job)));
    is_retried(&world, &mut runner, &commit, &["runner was killed"]);
}

#[test]
fn a_restarted_runner_leaves_another_runners_job_alone() {
    let world = World::on_kubernetes();
    let (_runner, commit) = held(&world, &[]);
    let other = world.another_repo("other");
    other.push_workflow("ci", PASSES);

    e2e::run(world.watch_command(&["--name", "ci-2", "--once"]).arg(&other.url), b"").exits(0);

    world.open_gate();
    world.result(&commit, "ci").passed();
}

#[test]
fn with_the_runner_gone_for_good_its_job_goes_by_itself_and_the_check_is_an_error() {
    let world = World::on_kubernetes();
    let (runner, commit) = held(&world, &["--agent-timeout", "15s"]);
    world.wait_for_status(&commit, "ci", "running", &[]);

    runner.kill();

    wait_until("the cluster to tidy up", || world.leftovers().is_empty());
    world.wait_for_status(&commit, "ci", "error", &["ci-1", "silent"]);
}

#[test]
fn with_the_runner_gone_before_the_agent_is_uploaded_its_job_goes_by_itself() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    proxy.hold_execs();
    let (runner, commit) = pushed(&world, PASSES, &["--start-timeout", "20s", "--agent-timeout", "15s"]);
    world.wait_for_status(&commit, "ci", "queued", &[]);
    wait_until("the runner to reach for its pod", || proxy.count(&["/exec"]) > 0);

    runner.kill();

    wait_until("the cluster to tidy up", || world.leftovers().is_empty());
    world.wait_for_status(&commit, "ci", "error", &["ci-1", "silent"]);
}

#[test]
fn kills_at_random_moments_lose_no_check_on_kubernetes() {
    survives_kills(&World::on_kubernetes(), 10, Duration::from_secs(4));
}

/// Runs are short here, so more of the kills fall in the runner's own bookkeeping.
#[test]
fn kills_at_random_moments_lose_no_check_on_the_shell() {
    survives_kills(&World::on_shell(), 30, Duration::from_millis(800));
}

/// `KNOTLESS_E2E_SEED` chooses other moments.
fn survives_kills(world: &World, pushes: usize, longest_life: Duration) {
    let mut state: u64 = std::env::var("KNOTLESS_E2E_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("seed {state}");
    let mut fraction = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 40) as f64 / (1 << 24) as f64
    };
    world.push_workflow("ci", &one_step("sleep 0.2"));
    world.once(&[]).exits(0);

    let mut commits = Vec::new();
    for number in 0..pushes {
        let runner = world.spawn(world.watch_command(&[]).arg(&world.url));
        // A branch each, so that none supersedes another.
        commits.push(world.push(&format!("topic-{number}"), []));
        std::thread::sleep(longest_life.mul_f64(fraction()));
        runner.kill();
        let saved = std::fs::read(world.state_dir("ci-1").join("state.json")).unwrap();
        serde_json::from_slice::<serde_json::Value>(&saved).expect("state.json opens");
    }
    assert_ne!(world.once(&[]).code, Some(2));

    for commit in &commits {
        let attempts = world.attempts(commit, "ci");
        let (last, earlier) = attempts.split_last().unwrap_or_else(|| panic!("the check of {commit} is lost"));
        earlier.iter().for_each(|check| _ = check.is("error", &["runner was killed"]));
        let killed_twice = last.attempt == 2 && last.reason.has(&["runner was killed"]);
        assert!(attempts.len() <= 2 && (last.status == "success" || killed_twice), "{attempts:#?}");
    }
}
