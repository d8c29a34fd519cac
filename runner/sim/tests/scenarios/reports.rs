//! Telling the operator's command and the git host.

use knotless_core::check::Status;
use knotless_core::report::{Channel, CheckReport, Report};
use knotless_sim::{PullState, World};

use crate::support::*;

fn reporting(runners: &[&str]) -> World {
    let mut world = World::new().with_trust(runners);
    for runner in runners {
        world.flags(runner).reports = true;
        world.start(runner);
    }
    world.settle();
    world
}

fn checks_told(world: &World, channel: Channel) -> Vec<&CheckReport> {
    let told = world.listeners.told.iter().filter(|told| told.channel == channel);
    told.filter_map(|told| if let Report::Check(check) = &told.report { Some(check) } else { None }).collect()
}

fn statuses_told(world: &World, channel: Channel) -> Vec<Status> {
    checks_told(world, channel).iter().map(|check| check.status).collect()
}

#[test]
fn the_host_hears_pending_and_then_the_result_and_the_command_only_the_result() {
    let mut world = reporting(&[ONE]);

    world.push_workflow(&on_push("sleep 5"));
    world.settle();

    assert!(matches!(statuses_told(&world, Channel::Host)[..], [Status::Queued | Status::Running, Status::Success]));
    assert_eq!(statuses_told(&world, Channel::Command), [Status::Success]);
}

#[test]
fn each_event_has_the_result_before_it_even_across_a_restart() {
    let mut world = reporting(&[ONE]);

    for script in ["true", "exit 1", "true"] {
        world.push_workflow(&on_push(script));
        world.settle();
        world.kill(ONE);
        world.start(ONE);
    }

    let previous: Vec<_> = checks_told(&world, Channel::Command).iter().map(|check| check.previous).collect();
    assert_eq!(previous, [None, Some(Status::Success), Some(Status::Failure)]);
}

#[test]
fn of_two_runners_one_tells_of_each_check_landing_and_ejection() {
    let mut world = reporting(&[ONE, TWO]);
    world.push_workflows(&[("ci", &on_pull("if bad exit 1")), ("broken", "on: push\nsteps: 3")]);
    world.push_removal("main", ".knotless/workflows/broken.yml");
    let (good, bad) = (world.queue_new("good"), world.queue_new("bad"));
    world.wait_for_merge(good);
    world.wait_for_ejection(bad);
    world.push_workflows(&[("broken", "on: push\nsteps: 3")]);
    world.settle();

    let mut keys: Vec<_> = world.events().iter().map(|event| event.key()).collect();
    keys.sort();
    assert!(keys.windows(2).all(|pair| pair[0] != pair[1]), "{keys:?}");
    assert_eq!(["landed", "ejected"].map(|kind| keys.iter().filter(|key| key.starts_with(kind)).count()), [1, 1]);
    assert!(checks_told(&world, Channel::Command).iter().any(|check| check.id.workflow == "broken"));
}

#[test]
fn a_listener_that_is_down_holds_up_no_check_nor_the_other_and_hears_it_all_after_a_restart() {
    let mut world = reporting(&[ONE]);
    world.listeners.down.insert(Channel::Command);
    for script in ["exit 1", "true"] {
        let commit = world.push_workflow(&on_push(script));
        world.result(&commit, "ci");
    }
    world.settle();
    assert!(world.events().is_empty() && statuses_told(&world, Channel::Host).ends_with(&[Status::Success]));
    world.status(ONE).troubles.concat().says(&["--notify-command", "tried again"]);

    world.kill(ONE);
    world.listeners.down.clear();
    world.start(ONE);
    world.settle();

    assert_eq!(statuses_told(&world, Channel::Command), [Status::Failure, Status::Success]);
}

#[test]
fn a_report_that_always_fails_does_not_hold_up_the_rest() {
    let mut world = reporting(&[ONE]);
    world.listeners.poison = Some("bad".to_owned());

    world.push_workflows(&[("bad", PASSES), ("ci", &on_push("sleep 5"))]);
    world.advance(5 * MINUTE);

    assert_eq!(statuses_told(&world, Channel::Command), [Status::Success]);
    assert_eq!(world.log(ONE).lines_with(&["gave up the report of bad", "to the git host"]), 1);

    // The command may have passed over the other, so the first is still owed.
    world.listeners.poison = None;
    world.advance(10 * MINUTE);
    assert_eq!(statuses_told(&world, Channel::Command), [Status::Success; 2]);
}

#[test]
fn a_new_branch_does_not_cover_the_default_branchs_status() {
    let mut world = reporting(&[ONE]);
    let commit = world.push_workflow(PASSES);
    world.settle();

    world.set_ref("fix", &commit);
    world.settle();

    let told = checks_told(&world, Channel::Host);
    assert!(told.iter().all(|check| check.commits.is_empty() != (*check.id.target.git_ref == *MAIN)), "{told:?}");
}

#[test]
fn a_rate_limit_is_waited_out() {
    let mut world = reporting(&[ONE]);
    world.listeners.limit = Some(10 * MINUTE);

    world.push_workflow(&on_push("sleep 5"));
    world.advance(9 * MINUTE);
    assert_eq!(statuses_told(&world, Channel::Host), []);

    world.advance(2 * MINUTE);
    assert_eq!(statuses_told(&world, Channel::Host), [Status::Success]);
}

#[test]
fn once_delivers_before_it_exits_and_does_not_wait_for_a_listener_that_is_down() {
    let mut world = ready(PASSES);
    world.flags(ONE).reports = true;
    world.listeners.down.insert(Channel::Host);

    assert!(world.once(ONE).passed);

    assert_eq!(statuses_told(&world, Channel::Command), [Status::Success]);
}

#[test]
fn a_branch_goes_once_it_has_landed_unless_another_pull_needs_it() {
    let mut world = ready(&on_pull("if bad exit 1"));
    let pulls = ["done", "below", "bad"].map(|branch| world.open_pull(branch, &[(branch, "")]));
    world.push("above", [("above", "")]);
    world.propose("below", "above");

    pulls.into_iter().for_each(|pull| world.queue_and_delete(pull));
    world.once(ONE);

    assert!(matches!(world.pull(pulls[1]), PullState::Merged(_)));
    assert_eq!(["done", "below", "bad"].map(|branch| world.find_tip(branch).is_some()), [false, true, true]);
}
