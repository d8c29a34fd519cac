//! Stopping a runner on purpose.

use e2e::{PASSES, Process, Signal, World, wait_until};

use crate::support::held;

/// Two signals sent together would arrive as one.
fn begin_draining(runner: &mut Process, signal: Signal) {
    let lines = runner.log().lines().count();
    runner.signal(signal);
    wait_until("the runner to take the signal", || runner.log().lines().count() > lines);
}

#[test]
fn sigterm_finishes_started_runs_and_the_next_start_picks_up_the_waiting_ones() {
    let world = World::on_kubernetes();
    let (mut runner, started) = held(&world, &["--jobs", "1"]);
    let waiting = world.push("topic", [(".knotless/workflows/ci.yml", PASSES)]);
    world.wait_for_status(&waiting, "ci", "queued", &[]);

    begin_draining(&mut runner, Signal::TERM);
    world.open_gate();

    assert_eq!(runner.wait(), Some(0));
    runner.log().says(&["handed over"]);
    world.result(&started, "ci").passed();
    assert!(!world.attempts(&waiting, "ci")[0].has_ended());
    world.once(&[]).exits(0);
    world.result(&waiting, "ci").passed();
}

#[test]
fn sigterm_drops_a_run_whose_pod_still_waits_for_a_node() {
    let world = World::on_kubernetes().with_workflow("ci", PASSES);
    let runner = world.start(&["--node-selector", "e2e=nowhere"]);
    world.namespace().wait_for("pods");

    runner.stop().says(&["handed over"]);

    world.assert_nothing_left();
    world.once(&[]).exits(0);
    world.wait_for_status(&world.tip("main"), "ci", "success", &[]);
}

#[test]
fn a_second_signal_cancels_started_runs_and_cleans_up() {
    let world = World::on_kubernetes();
    let (mut runner, commit) = held(&world, &[]);
    begin_draining(&mut runner, Signal::TERM);

    runner.stop().says(&["handed over"]);

    world.result(&commit, "ci").is("cancelled", &["told to stop"]);
    world.assert_nothing_left();
}

#[test]
fn a_drain_that_outlasts_its_timeout_ends_the_run_and_cleans_up() {
    let world = World::on_kubernetes();
    let (runner, commit) = held(&world, &["--drain-timeout", "2s"]);

    runner.stop().says(&["handed over", "stopped before"]);

    world.assert_nothing_left();
    world.result(&commit, "ci").is("error", &["stopped before"]);
}

#[test]
fn sigusr1_drains_past_the_drain_timeout() {
    let world = World::on_shell();
    let (mut runner, commit) = held(&world, &["--drain-timeout", "1s"]);

    begin_draining(&mut runner, Signal::USR1);
    // The passing of the timeout is the very thing under test.
    std::thread::sleep(std::time::Duration::from_secs(3));
    world.open_gate();

    assert_eq!(runner.wait(), Some(0));
    world.result(&commit, "ci").passed();
}
