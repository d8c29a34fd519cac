//! A runner that dies without warning.

use std::time::Duration;

use e2e::{Check, PASSES, World, needs, one_step, wait_until};
use serde_json::json;

use crate::granting::grant;
use crate::support::{held, pushed};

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
    let (runner, commit) = pushed(&world, PASSES, &["--start-timeout", "50s", "--agent-timeout", "15s"]);
    world.wait_for_status(&commit, "ci", "queued", &[]);
    wait_until("the runner to reach for its pod", || proxy.count(&["/exec"]) > 0);

    runner.kill();

    wait_until("the cluster to tidy up", || world.leftovers().is_empty());
    world.wait_for_status(&commit, "ci", "error", &["ci-1", "silent"]);
}

#[test]
fn kills_at_random_moments_cost_no_step_and_no_line_on_kubernetes() {
    resumes_after_kills(&World::on_kubernetes());
}

#[test]
fn kills_at_random_moments_cost_no_step_and_no_line_on_docker() {
    needs!(Docker);
    resumes_after_kills(&World::on_docker());
}

/// Runs are short here, so more of the kills fall in the runner's own bookkeeping.
#[test]
fn kills_at_random_moments_lose_no_check_on_the_shell() {
    let world = World::on_shell();

    let commits = kill_again_and_again(&world, &one_step("sleep 0.2"), 30, Duration::from_millis(800));

    for commit in &commits {
        has_its_check(&world, commit);
    }
}

fn resumes_after_kills(world: &World) {
    grant(world, json!({ "TOKEN": { "value": "open-sesame", "refs": ["refs/*"] } }));
    // Each line's secret comes in two halves.
    let count = |first: u32, half: &str, rest: &str| {
        let line = format!("printf \"$n {half}\"; sleep 0.03; echo {rest}");
        format!("mkdir started{first}; for n in $(seq {first} {}); do {line}; done", first + 29)
    };
    let plain = |first| format!("- secrets: []\n  run: {}", count(first, "no", "ne"));
    let deploy = format!("- run: {}", count(60, "${TOKEN%-*}", "-${TOKEN#*-}"));
    let workflow =
        ["on: {push: {refs: [refs/*]}}\nsecrets: [TOKEN]\nsteps:", &plain(0), &plain(30), &deploy, &plain(90)];

    let commits = kill_again_and_again(world, &workflow.join("\n"), 8, Duration::from_secs(5));

    let line = |number| format!("{number} {}", if (60..90).contains(&number) { "***" } else { "none" });
    let expected: Vec<_> = (0..120).map(line).collect();
    let mut passed_at_once = 0;
    for commit in &commits {
        // Only a kill before there was a sandbox costs an attempt.
        let attempts = has_its_check(world, commit);
        assert!(attempts.iter().all(|check| check.status == "success" || check.steps.is_empty()), "{attempts:#?}");
        if attempts.iter().any(|check| check.status == "success") {
            assert_eq!(world.log(commit, "ci").step_lines(), expected);
        }
        passed_at_once += usize::from(attempts.len() == 1);
    }
    let resumed: usize = world.logs().iter().map(|log| log.lines_with(&["resuming"])).sum();
    assert!(resumed > 0 && passed_at_once > 0, "{resumed} were resumed, and {passed_at_once} passed at once");
}

/// Pushes once in each life, and gives the commits. `KNOTLESS_E2E_SEED` chooses other moments.
fn kill_again_and_again(world: &World, workflow: &str, lives: usize, longest_life: Duration) -> Vec<String> {
    let mut state: u64 = std::env::var("KNOTLESS_E2E_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("seed {state}");
    let mut fraction = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 40) as f64 / (1 << 24) as f64
    };
    world.push_workflow("ci", workflow);
    world.once(&[]).exits(0);

    let mut commits = Vec::new();
    for number in 0..lives {
        let runner = world.spawn(world.watch_command(&[]).arg(&world.url));
        // A branch each, so that none supersedes another.
        commits.push(world.push(&format!("topic-{number}"), []));
        std::thread::sleep(longest_life.mul_f64(fraction()));
        runner.kill();
        let saved = std::fs::read(world.state_dir("ci-1").join("state.json")).unwrap();
        serde_json::from_slice::<serde_json::Value>(&saved).expect("state.json opens");
    }
    assert_ne!(world.once(&[]).code, Some(2));
    commits
}

/// Gives its attempts.
#[track_caller]
fn has_its_check(world: &World, commit: &str) -> Vec<Check> {
    let attempts = world.attempts(commit, "ci");
    let (last, earlier) = attempts.split_last().unwrap_or_else(|| panic!("the check of {commit} is lost"));
    earlier.iter().for_each(|check| _ = check.is("error", &["runner was killed"]));
    let killed_twice = last.attempt == 2 && last.reason.has(&["runner was killed"]);
    assert!(attempts.len() <= 2 && (last.status == "success" || killed_twice), "{attempts:#?}");
    attempts
}
