//! A runner that is killed while it lands two pulls.

use knotless_core::check::Event;
use knotless_core::oid::Oid;
use knotless_core::request::{Action, Outcome};
use knotless_sim::{Lane, PullState, PushFault, Signer, World};

use crate::support::*;

/// What becomes of the push in which the runner is killed.
enum Push {
    Lost,
    Done,
    /// It is still under way when the next runner has finished.
    Late,
}

struct Scene {
    world: World,
    base: Oid,
}

impl Scene {
    fn new() -> Self {
        let mut world = ready(&on_pull("true"));
        let base = world.tip("main");
        world.queue_new("a");
        world.queue_new("b");
        Self { world, base }
    }

    fn and_its_state_is_lost(mut self) -> Self {
        self.world.lose_state(ONE);
        self
    }

    #[track_caller]
    fn each_pull_lands_once(self) {
        let Self { mut world, base } = self;
        assert!(world.once(ONE).reached);
        world.advance(5 * MINUTE);

        assert_eq!(world.landed(&base), ["Add a", "Add b"]);
        let PullState::Merged(first) = world.pull(1) else { panic!("the first pull is {:?}", world.pull(1)) };
        assert_eq!(world.landed(first), ["Add b"]);
        assert_eq!(*world.pull(2), PullState::Merged(world.tip("main")));
        assert!(world.ledger().pulls.values().all(|pull| !pull.is_open()));
        assert_eq!(world.check(&world.tip("main"), "ci").passed().id.target.event, Event::Batch);
    }
}

fn killed_in(lane: Lane, push: Push) -> Scene {
    let mut scene = Scene::new();
    let world = &mut scene.world;
    match push {
        Push::Lost => world.break_pushes(lane, PushFault::Cut),
        Push::Late => world.break_pushes(lane, PushFault::Slow(2 * MINUTE)),
        Push::Done => {}
    }
    world.spawn(ONE);
    world.wait_until("the push to be on its way", |world| world.pushes(lane) > 0);
    world.kill(ONE);
    world.advance(SECOND);
    world.heal(lane);
    scene
}

#[test]
fn a_landing_that_never_arrived_is_made_again() {
    killed_in(Lane::Landing, Push::Lost).each_pull_lands_once();
}

#[test]
fn a_landing_that_arrives_late_lands_nothing_twice() {
    killed_in(Lane::Landing, Push::Late).and_its_state_is_lost().each_pull_lands_once();
}

#[test]
fn a_landing_that_arrived_is_recorded_by_the_next_start() {
    killed_in(Lane::Landing, Push::Done).each_pull_lands_once();
}

#[test]
fn a_landing_that_arrived_is_found_even_without_the_state() {
    killed_in(Lane::Landing, Push::Done).and_its_state_is_lost().each_pull_lands_once();
}

#[test]
fn outcomes_that_never_arrived_are_recorded_again() {
    killed_in(Lane::Outcomes, Push::Lost).each_pull_lands_once();
}

#[test]
fn outcomes_that_arrived_are_not_recorded_again() {
    let mut scene = killed_in(Lane::Outcomes, Push::Done);

    scene.world.once(ONE);

    assert_eq!(scene.world.pushes(Lane::Outcomes), 1);
    scene.each_pull_lands_once();
}

/// An earlier release made a push for each.
#[test]
fn a_batch_of_which_only_the_first_outcome_is_recorded_is_concluded() {
    let mut scene = killed_in(Lane::Outcomes, Push::Lost);
    let world = &mut scene.world;
    let entry = world.ledger().queues()[MAIN][0].clone();
    let outcome = Outcome::Merged(world.parent(&world.tip("main")));

    let conclude =
        Action::Conclude { pull: entry.pull, request: entry.request, runner: ONE.into(), outcome, batch: None };
    world.request(conclude, Signer::named(ONE));

    assert!(matches!(world.pull(1), PullState::Merged(_)));
    scene.each_pull_lands_once();
}

#[test]
fn a_pull_that_landed_is_merged_even_if_its_branch_is_deleted_before_the_next_start() {
    let mut scene = killed_in(Lane::Landing, Push::Done);
    scene.world.delete_ref("a");
    scene.each_pull_lands_once();
}

#[test]
fn a_pull_that_landed_is_merged_even_if_it_is_dequeued_before_the_next_start() {
    let mut scene = killed_in(Lane::Landing, Push::Done);
    scene.world.dequeue(1);
    scene.each_pull_lands_once();
}

#[test]
fn a_kill_after_any_effect_loses_and_repeats_nothing() {
    for effects in 0.. {
        let mut scene = Scene::new();
        let world = &mut scene.world;
        world.spawn(ONE);
        world.kill_after(ONE, effects);
        let has_merged = |world: &World| matches!(world.pull(2), PullState::Merged(_));
        world.wait_until("the kill", |world| !world.is_running(ONE) || has_merged(world));
        let was_too_late = has_merged(world);
        world.kill(ONE);

        scene.each_pull_lands_once();

        if was_too_late {
            break;
        }
    }
}
