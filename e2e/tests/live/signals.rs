//! Stopping a runner on purpose.

use e2e::{GATE, PASSES, Process, Signal, World, one_step, wait_until};

use crate::status_page::site::Site;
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

#[test]
fn sighup_lets_a_shell_run_finish_first() {
    let world = World::on_shell();
    let (mut runner, commit) = held(&world, &[]);

    begin_draining(&mut runner, Signal::HUP);
    world.open_gate();

    assert_eq!(runner.wait(), Some(0));
    runner.log().says(&["draining", "handed over"]);
    world.result(&commit, "ci").passed();
}

#[test]
fn sighup_cuts_a_drain_short_and_keeps_the_run() {
    let world = World::on_kubernetes();
    let (mut runner, commit) = held(&world, &[]);
    begin_draining(&mut runner, Signal::TERM);

    runner.signal(Signal::HUP);

    assert_eq!(runner.wait(), Some(0));
    let _runner = world.start(&[]);
    world.open_gate();
    world.result(&commit, "ci").passed();
}

#[test]
fn under_nohup_sighup_is_ignored() {
    let world = World::on_shell();
    let plain = world.watch_command(&[]);
    let mut nohup = world.host.command("nohup");
    let mut runner = world.spawn(nohup.arg(plain.get_program()).args(plain.get_args()).arg(&world.url));
    runner.wait_for_log(&["watching"]);

    runner.signal(Signal::HUP);

    world.result(&world.push_workflow("ci", PASSES), "ci").passed();
    runner.log().lacks("draining");
}

#[test]
fn a_drain_shows_on_the_page_in_its_health_in_a_metric_and_to_checks() {
    let world = World::on_shell();
    let mut site = Site::start(&world, &[]);
    world.push_workflow("ci", &one_step(GATE));
    world.wait_at_gate();
    site.get("/metrics").body.says(&["knotless_run_draining 0"]);

    begin_draining(&mut site.runner, Signal::USR1);
    let waiting = world.push("topic", [(".knotless/workflows/ci.yml", PASSES)]);

    site.wait_for_section("/", "troubles", &["draining"]);
    let health = site.get("/healthz");
    assert!(health.status == 200 && health.body.starts_with("ok\ndraining: "), "{}", health.body);
    site.get("/metrics").body.says(&["knotless_run_draining 1"]);
    let remarks = || world.checks_command(&["--ref", "topic"]).stderr;
    wait_until("checks to tell of the drain", || remarks().contains("the runner ci-1 is draining"));

    world.open_gate();
    assert_eq!(site.runner.wait(), Some(0));
    world.once(&[]).exits(0);
    world.result(&waiting, "ci").passed();
    world.push("topic", []);
    remarks().says(&["no checks"]).lacks("draining");
}
