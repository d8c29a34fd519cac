//! Each way out of the queue but landing.

use knotless_core::cause::Cause;
use knotless_core::check::Status::{Cancelled, Error, Failure};
use knotless_sim::{Lane, PushFault, World};

use crate::support::*;

const CLASH: &str = "if left if right exit 1";

/// With a runner that lives on, so that it is the ejection that leaves no run.
#[track_caller]
fn is_ejected(world: &mut World, pull: u64, reason: &[&str]) {
    let base = world.tip("main");
    world.start(ONE);
    world.wait_for_ejection(pull).says(reason);
    world.settle();
    assert!(world.running().is_empty());
    assert_eq!(world.tip("main"), base);
}

#[test]
fn a_conflicting_pull_is_ejected_without_a_run() {
    let mut world = ready(&on_pull("true"));
    let pull = world.queue_new("a.txt");
    world.push("main", [("a.txt", "ours")]);

    is_ejected(&mut world, pull, &["conflicts with main in a.txt"]);

    assert!(world.runs().is_empty());
}

#[test]
fn a_pull_whose_preflight_fails_is_ejected_without_a_batch() {
    let mut world = ready(&preflight("exit 3"));
    let pull = world.queue_new("change");

    is_ejected(&mut world, pull, &["pre-flight failed", "ci", "code 3"]);

    assert_eq!(world.commits_run(), [world.tip("change")]);
}

#[test]
fn a_pull_that_passed_but_fails_when_squashed_is_ejected() {
    let mut world = ready(&preflight(CLASH));
    let pull = world.open_pull("left", &[("left", "")]);
    assert!(world.once(ONE).passed);
    world.push("main", [("right", "")]);

    world.queue(pull);

    is_ejected(&mut world, pull, &["fails when squashed onto main: ci"]);
    world.check(&world.tip("left"), "ci").passed();
    world.check(&world.batch(), "ci").is(Failure, &[]);
}

#[test]
fn of_two_pulls_that_fail_only_together_the_first_lands_and_the_second_is_ejected() {
    let mut world = ready(&preflight(CLASH));
    let base = world.tip("main");
    let [left, right] = ["left", "right"].map(|name| world.open_pull(name, &[(name, "")]));
    assert!(world.once(ONE).passed);
    world.queue(left);
    world.queue(right);

    world.start(ONE);

    world.wait_for_ejection(right).says(&["fails when squashed onto main together with #1"]);
    assert_eq!(world.wait_for_merge(left), world.tip("main"));
    assert_eq!(world.landed(&base), ["Add left"]);
    assert!(world.running().is_empty());
}

#[test]
fn a_push_while_its_batch_runs_ejects_the_pull_and_cancels_the_batch() {
    let mut world = ready(&on_pull("batch hold"));
    let (base, pull) = (world.tip("main"), world.queue_new("change"));
    world.start(ONE);
    let batch = world.wait_for_held_batch();

    let head = world.push("change", [("unreviewed", "")]);

    world.wait_for_ejection(pull).says(&["pushed to after it was queued", head.short()]);
    world.result(&batch, "ci").is(Cancelled, &[]);
    world.result(&head, "ci").passed();
    assert!(world.running().is_empty());
    assert_eq!(world.tip("main"), base);
}

#[test]
fn a_refusal_of_the_landing_that_stands_ejects_the_pull_with_the_remotes_words() {
    let mut world = ready(&preflight("true"));
    let pull = world.queue_new("change");

    world.break_pushes(Lane::Landing, PushFault::Refused);

    is_ejected(&mut world, pull, &["refused the landing on main", "a hook declined"]);
}

#[test]
fn an_error_ejects_only_when_it_persists_and_says_so() {
    let mut world = ready(&on_pull("break"));
    let pull = world.queue_new("change");

    is_ejected(&mut world, pull, &["could not be checked", "persisted through 3 attempts"]);

    assert_eq!(world.statuses(&world.batch(), "ci"), [Error; 3]);
}

#[test]
fn a_pull_that_removes_the_only_workflow_does_not_pass() {
    let mut world = ready(&on_pull("exit 1"));
    let pull = world.open_pull("change", &[(WORKFLOW, "on: {}\nsteps: [{run: exit 1}]\n")]);

    world.queue(pull);

    is_ejected(&mut world, pull, &["no workflow checks it"]);
}

#[test]
fn a_pull_whose_branch_is_deleted_is_ejected() {
    let mut world = ready(&on_pull("true"));
    let pull = world.queue_new("change");

    world.delete_ref("change");

    is_ejected(&mut world, pull, &["branch was deleted"]);
}

#[test]
fn an_ejected_pull_lands_once_it_is_mended_and_queued_again() {
    let mut world = ready(&preflight("if bad exit 1"));
    let pull = world.open_pull("change", &[("good", ""), ("bad", "")]);
    world.queue(pull);
    is_ejected(&mut world, pull, &["pre-flight failed"]);
    world.kill(ONE);

    world.push_removal("change", "bad");
    world.queue(pull);

    assert!(world.once(ONE).passed);
    assert_eq!(world.wait_for_merge(pull), world.tip("main"));
}

#[test]
fn a_registry_that_is_down_for_a_minute_and_a_half_ejects_nobody() {
    let mut world = ready(&on_pull("batch sleep 5"));
    world.start(ONE);
    let pull = world.queue_new("change");

    let mut was_paused = false;
    for _ in 0..90 {
        world.advance(SECOND);
        for (_, id) in world.running() {
            world.break_run(&id, Cause::Image { image: "alpine".to_owned(), message: "503".to_owned() });
        }
        was_paused |= world.queue_pause().is_some_and(|why| why.contains("503"));
    }

    world.wait_for_merge(pull);
    assert!(was_paused);
}

#[test]
fn a_stored_batch_whose_head_is_gone_with_the_mirror_does_not_hold_the_queue_up() {
    let mut world = ready(&on_pull("if first batch hold"));
    let pull = world.queue_new("first");
    world.start(ONE);
    world.wait_for_held_batch();
    world.kill(ONE);
    world.lose_mirror(ONE);
    world.delete_ref("first");
    let next = world.queue_new("second");

    world.start(ONE);

    world.wait_for_ejection(pull).says(&["branch was deleted"]);
    world.wait_for_merge(next);
}
