//! `on.schedule`. The simulator's clock starts at 08:00.

use std::time::Duration;

use knotless_core::check::Status::{Cancelled, Error, Success};
use knotless_sim::{Lane, PushFault, World};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

fn hourly(steps: &str) -> String {
    format!("on: {{schedule: '30 * * * *'}}\nsteps: [{steps}]")
}

fn started(mut world: World, runners: &[&str]) -> World {
    runners.iter().for_each(|runner| world.start(runner));
    world.settle();
    world
}

fn alone() -> World {
    started(ready(&hourly("{run: 'true'}")), &[ONE])
}

fn two() -> World {
    started(ready_for_two(&hourly("{run: 'true', finish: true}")), &[ONE, TWO])
}

fn runs_after(world: &mut World, time: Duration) -> usize {
    world.advance(time);
    world.runs().len()
}

#[test]
fn it_fires_at_each_of_its_times_at_the_default_branchs_tip_and_not_at_first_sight() {
    let mut world = alone();
    let first = world.tip("main");
    assert_eq!(runs_after(&mut world, 28 * MINUTE), 0);
    assert_eq!(runs_after(&mut world, 2 * MINUTE), 1);
    world.push("topic", [("a", "")]);
    let second = world.push("main", [("b", "")]);

    world.advance(2 * HOUR);

    assert_eq!(world.commits_run(), [first, second.clone(), second.clone()]);
    assert_eq!(world.statuses(&second, "ci"), [Success; 2]);
}

#[test]
fn a_long_sweep_neither_delays_it_nor_has_it_run_an_old_tip() {
    let mut world = ready(&hourly("{run: 'true'}"));
    world.flags(ONE).sweep = 24 * HOUR;
    world.flags(ONE).is_local = false;
    let mut world = started(world, &[ONE]);
    let tip = world.push("main", [("a", "")]);

    world.advance(30 * MINUTE);

    assert_eq!(world.commits_run(), [tip]);
}

#[test]
fn after_a_time_down_it_fires_once_even_with_several_lines() {
    let mut world = started(ready("on: {schedule: ['30 * * * *', '45 * * * *']}\nsteps: [{run: 'true'}]"), &[ONE]);
    world.kill(ONE);
    world.advance(5 * HOUR);

    world.once(ONE);
    world.once(ONE);

    assert_eq!(world.runs().len(), 1);
}

#[test]
fn a_changed_schedule_waits_for_its_next_time() {
    let mut world = started(ready("on: {schedule: '0 0 1 1 *'}\nsteps: [{run: 'true'}]"), &[ONE]);
    world.advance(40 * MINUTE);

    world.push_workflow(&hourly("{run: 'true'}"));

    assert_eq!([runs_after(&mut world, 40 * MINUTE), runs_after(&mut world, 20 * MINUTE)], [0, 1]);
}

#[test]
fn a_crash_at_any_moment_neither_loses_nor_repeats_it() {
    for (effects, is_shared) in (0..24).flat_map(|effects| [(effects, false), (effects, true)]) {
        let workflow = hourly("{run: 'true'}");
        let mut world = if is_shared { ready_for_two(&workflow) } else { ready(&workflow) };
        world.flags(ONE).sweep = HOUR;
        world.start(ONE);
        world.advance(29 * MINUTE);

        world.kill_after(ONE, effects);
        world.advance(2 * MINUTE);
        let first = world.tip("main");
        let second = world.push("main", [("a", "")]);
        world.kill(ONE);
        world.start(ONE);
        world.advance(10 * MINUTE);

        let statuses = [world.statuses(&first, "ci"), world.statuses(&second, "ci")].concat();
        assert_eq!(statuses.iter().filter(|status| **status == Success).count(), 1, "{effects} {is_shared}");
    }
}

#[test]
fn two_runners_fire_it_once_whatever_their_clocks_and_the_tips_that_they_see() {
    let mut world = two();
    world.skew_clock(TWO, -300);
    assert_eq!(runs_after(&mut world, 31 * MINUTE), 1);

    world.push("main", [("a", "")]);

    assert_eq!(runs_after(&mut world, 20 * MINUTE), 1);
}

#[test]
fn a_runner_that_returns_does_not_fire_what_another_did_at_an_earlier_tip() {
    let mut world = two();
    world.kill(TWO);
    assert_eq!(runs_after(&mut world, 2 * HOUR), 2);
    world.kill(ONE);
    world.push("main", [("a", "")]);

    world.start(TWO);

    assert_eq!([runs_after(&mut world, 10 * MINUTE), runs_after(&mut world, 30 * MINUTE)], [2, 3]);
}

#[test]
fn it_runs_on_the_runner_that_it_names_whoever_fires_it() {
    let mut world = started(ready_for_two(&only_on(TWO, &hourly("{run: 'true'}"))), &[ONE, TWO]);
    world.skew_clock(ONE, 600);

    world.advance(25 * MINUTE);

    assert_eq!(&*world.check(&world.tip("main"), "ci").passed().runner, TWO);
}

#[test]
fn a_deploy_is_not_started_at_a_commit_that_the_branch_left_while_it_fired() {
    let mut world = started(ready_for_two(&hourly("{run: 'true', finish: true}")), &[ONE]);
    let old = world.tip("main");
    world.break_pushes(Lane::Claims, PushFault::Slow(40 * SECOND));
    world.wait_until("it to fire", |world| world.pushes(Lane::Claims) > 0);

    world.push("main", [("a", "")]);

    world.result(&old, "ci").is(Cancelled, &["moved since its schedule fired"]);
    assert!(world.deploys().is_empty());
}

#[test]
fn a_clock_that_goes_back_repeats_nothing_and_one_that_goes_ahead_fires_once() {
    let mut world = alone();
    assert_eq!(runs_after(&mut world, 3 * HOUR), 3);
    world.push("main", [("a", "")]);

    world.skew_clock(ONE, -2 * 3600);
    assert_eq!(runs_after(&mut world, 2 * HOUR), 3);

    world.skew_clock(ONE, 24 * 3600);
    assert_eq!(runs_after(&mut world, 10 * MINUTE), 4);
}

#[test]
fn a_clock_that_was_a_year_ahead_for_a_moment_does_not_silence_it() {
    let mut world = two();
    world.skew_clock(ONE, 365 * 24 * 3600);
    assert_eq!(runs_after(&mut world, 5 * MINUTE), 1);

    world.skew_clock(ONE, 0);

    assert_eq!(runs_after(&mut world, 40 * HOUR), 41);
}

#[test]
fn runs_that_outlast_their_period_do_not_pile_up() {
    let mut world = started(ready(&hourly("{run: hold, timeout: 1d}")), &[ONE]);
    world.advance(4 * HOUR);
    assert_eq!(world.attempts(&world.tip("main"), "ci").len(), 1);

    world.release();
    world.settle();
    world.release();

    assert_eq!(runs_after(&mut world, 10 * MINUTE), 2);
}

#[test]
fn of_the_times_that_a_dead_token_ended_only_the_last_is_retried() {
    let mut world = alone();
    world.kill_token(ONE);
    world.advance(3 * HOUR);

    world.revive_token(ONE, true);
    world.settle();

    assert_eq!(world.statuses(&world.tip("main"), "ci").iter().filter(|status| **status == Success).count(), 1);
}

#[test]
fn a_workflow_comes_after_one_that_fires_with_it() {
    let mut world = watched();
    let commit = world.push_workflows(&[
        ("ci", &hourly("{run: exit 1}")),
        ("ship", &format!("after: ci\n{}", hourly("{run: 'true'}"))),
    ]);

    world.result(&commit, "ship").is(Cancelled, &["after ci"]);
}

#[test]
fn a_branch_that_stands_still_keeps_its_last_ten() {
    let mut world = alone();

    assert_eq!(runs_after(&mut world, 13 * HOUR), 13);

    let kept: Vec<_> = world.attempts(&world.tip("main"), "ci").into_iter().map(|check| check.id).collect();
    assert_eq!(kept, world.runs()[3..].iter().map(|run| run.check.clone()).collect::<Vec<_>>());
}

#[test]
fn nothing_is_deployed_after_a_file_that_is_broken() {
    let mut world = watched();
    let ship = format!("after: ci\n{}", hourly("{run: 'true', finish: true}"));
    world.push_workflows(&[("ci", "stpes: []"), ("ship", &ship)]);

    world.result(&world.tip("main"), "ship").is(Cancelled, &["after ci"]);
}

#[test]
fn a_long_run_does_not_hold_up_another_workflow_with_the_same_schedule() {
    let mut world = watched();
    let commit =
        world.push_workflows(&[("soak", &hourly("{run: hold, timeout: 1d}")), ("quick", &hourly("{run: 'true'}"))]);

    world.advance(3 * HOUR);

    assert_eq!(world.statuses(&commit, "quick"), [Success; 3]);
}

#[test]
fn once_ends_though_the_run_outlasts_its_period() {
    let mut world = ready("on: {schedule: '* * * * *'}\nsteps: [{run: sleep 90}]");
    world.once(ONE);
    world.advance(5 * MINUTE);

    world.once(ONE);

    assert_eq!(world.runs().len(), 1);
}

#[test]
fn the_runner_that_it_names_makes_up_for_it_after_a_time_down() {
    let daily = "on: {schedule: '30 8 * * *'}\nsteps: [{run: 'true'}]";
    let mut world = started(ready_for_two(&only_on(TWO, daily)), &[ONE, TWO]);
    world.kill(TWO);
    world.advance(3 * HOUR);
    world.check(&world.tip("main"), "ci").is(Error, &["took it"]);

    world.start(TWO);

    assert_eq!(runs_after(&mut world, 5 * MINUTE), 1);
}

#[test]
fn a_runner_does_not_fire_a_time_that_one_with_a_fast_clock_fired_while_it_was_down() {
    let mut world = two();
    world.kill(ONE);
    world.skew_clock(TWO, 3 * 3600);
    assert_eq!(runs_after(&mut world, 2 * HOUR), 3);
    world.kill(TWO);
    world.push("main", [("a", "")]);

    world.start(ONE);

    assert_eq!(runs_after(&mut world, 2 * HOUR + 45 * MINUTE), 3);
}
