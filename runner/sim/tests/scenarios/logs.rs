//! Logs are bulky, so a remote may refuse them or take its time. Nothing else waits for them.

use knotless_core::check::Status::Success;
use knotless_core::oid::Oid;
use knotless_sim::{Lane, PushFault, World};

use crate::support::*;

const TALKERS: [&str; 3] = ["a", "b", "c"];

/// Three runs print something every five seconds for five minutes, to a remote that is not local.
fn with_talkative_runs() -> (World, Oid) {
    let mut world = World::new();
    world.flags(ONE).is_local = false;
    world.start(ONE);
    let talkative =
        format!("on: {{push: {{refs: main}}}}\nsteps: [{}{{run: hold}}]", "{run: print 100; sleep 5}, ".repeat(60));
    let commit = world.push_workflows(&TALKERS.map(|name| (name, talkative.as_str())));
    world.wait_until("the runs to start", |world| world.running().len() == TALKERS.len());
    (world, commit)
}

fn pushes(world: &World) -> usize {
    world.pushes(Lane::Checks) + world.pushes(Lane::Logs)
}

#[test]
fn a_log_too_large_for_one_push_is_split_and_holds_up_no_result() {
    let mut world = watched();
    world.limit_pushes(Some(1 << 20));

    let noisy = world.push_workflow(&on_push("print 2700000"));

    world.result(&noisy, "ci").passed();
    let later = world.push_workflow(PASSES);
    world.result(&later, "ci").passed();
    assert!(world.wait_for_whole_log(&noisy, "ci") > 2_700_000);
}

#[test]
fn a_log_that_the_remote_refuses_is_given_up_with_a_note_and_holds_up_no_result() {
    let mut world = watched();
    world.break_pushes(Lane::Logs, PushFault::Refused);

    let first = world.push_workflow(PASSES);

    world.result(&first, "ci").passed();
    let second = world.push("main", []);
    world.result(&second, "ci").passed();
    world.wait_until("the note", |world| world.check(&first, "ci").log_note.is_some());
    world.check(&first, "ci").log_note.unwrap().says(&["the remote refused this log"]);
}

#[test]
fn a_new_commit_is_run_and_its_result_published_while_a_log_push_is_held() {
    let mut world = watched();
    world.break_pushes(Lane::Logs, PushFault::Slow(2 * MINUTE));
    let first = world.push_workflow(PASSES);
    world.wait_until("a log push", |world| world.pushes(Lane::Logs) > 0);

    let second = world.push("topic", []);

    world.advance(10 * SECOND);
    world.check(&second, "ci").passed();
    for commit in [first, second] {
        world.wait_for_whole_log(&commit, "ci");
    }
}

#[test]
fn a_log_push_that_is_held_past_the_claim_timeout_loses_no_claim() {
    let mut world = ready_for_two(&on_push("print 100; hold"));
    let commit = world.tip("main");
    world.break_pushes(Lane::Logs, PushFault::Slow(10 * MINUTE));
    world.start(ONE);
    world.wait_until("a log push", |world| world.pushes(Lane::Logs) > 0);
    world.start(TWO);

    world.advance(10 * MINUTE);

    world.log(TWO).lacks("taking over");
    world.heal(Lane::Logs);
    world.release();
    assert_eq!(&*world.result(&commit, "ci").passed().runner, ONE);
    assert_eq!((world.statuses(&commit, "ci"), world.runs().len()), (vec![Success], 1));
}

#[test]
fn talkative_runs_together_make_at_most_six_pushes_a_minute_to_a_distant_remote() {
    let (mut world, commit) = with_talkative_runs();
    let logged = |world: &World| TALKERS.map(|name| world.log_bytes(&world.check(&commit, name)));
    world.advance(MINUTE);

    for _ in 0..3 {
        let (pushed, before) = (pushes(&world), logged(&world));
        world.advance(MINUTE);

        assert!(pushes(&world) - pushed <= 6, "{} pushes in a minute", pushes(&world) - pushed);
        assert!(logged(&world).iter().zip(before).all(|(now, before)| *now > before), "a log stands still");
    }
}

#[test]
fn results_go_to_a_distant_remote_at_once_however_many_there_are() {
    let (mut world, _) = with_talkative_runs();
    world.advance(MINUTE);
    let quick = ["d", "e", "f", "g", "h", "i", "j", "k"];

    // One after another in the one free slot, so that each result needs a push of its own.
    let takes_a_while = on_push("sleep 3");
    let paths = quick.map(|name| format!(".knotless/workflows/{name}.yml"));
    let commit = world.push("topic", paths.iter().map(|path| (path.as_str(), takes_a_while.as_str())));

    for name in quick {
        world.wait_for_log(ONE, &[&format!("{name} for topic"), "passed"]);
        world.advance(5 * SECOND);
        world.check(&commit, name).passed();
    }
}
