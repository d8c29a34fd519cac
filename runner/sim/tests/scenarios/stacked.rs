//! Branches that hold commits which a squash has landed, or is about to.

use knotless_core::oid::Oid;
use knotless_sim::World;

use crate::support::*;

fn with_flag(workflow: &str) -> World {
    let mut world = ready(workflow);
    world.push("main", [("flag", "off")]);
    world
}

#[track_caller]
fn flag(world: &World) -> String {
    world.file(&world.tip("main"), "flag").unwrap().to_string()
}

fn land(world: &mut World, branch: &str, files: &[(&str, &str)]) {
    let pull = world.open_pull(branch, files);
    world.queue(pull);
    world.wait_for_merge(pull);
}

/// `upper` starts at `lower`, which turns the flag on.
fn stack(world: &mut World, files: &[(&str, &str)]) -> [u64; 2] {
    let lower = world.open_pull("lower", &[("flag", "on")]);
    world.set_ref("upper", &world.tip("lower"));
    [lower, world.open_pull("upper", files)]
}

#[test]
fn a_branch_that_is_used_again_can_undo_what_it_landed() {
    let mut world = with_flag(&on_pull("true"));
    world.start(ONE);
    land(&mut world, "work", &[("flag", "on")]);

    land(&mut world, "work", &[("flag", "off"), ("new", "")]);

    assert_eq!(flag(&world), "off");
}

#[test]
fn a_branch_that_is_used_again_does_not_bring_back_what_main_has_undone() {
    let mut world = with_flag(&on_pull("true"));
    world.start(ONE);
    land(&mut world, "work", &[("flag", "on")]);
    world.push("main", [("flag", "off")]);

    land(&mut world, "work", &[("new", "")]);

    assert_eq!(flag(&world), "off");
}

#[test]
fn a_pull_is_merged_from_one_that_is_earlier_in_its_batch() {
    let mut world = with_flag(&on_pull("true"));
    let pulls = stack(&mut world, &[("flag", "off"), ("new", "")]);
    pulls.iter().for_each(|pull| world.queue(*pull));

    world.start(ONE);

    assert_eq!(world.wait_for_merge(pulls[1]), world.batch());
    assert_eq!(world.runs().iter().filter(|run| run.check.target.pull.is_none()).count(), 1);
    assert_eq!(flag(&world), "off");
}

#[test]
fn a_pull_that_only_undoes_the_one_before_it_is_not_ejected_as_empty() {
    let mut world = with_flag(&on_pull("true"));
    let pulls = stack(&mut world, &[("flag", "off")]);
    pulls.iter().for_each(|pull| world.queue(*pull));

    world.start(ONE);

    world.wait_for_merge(pulls[1]);
    assert_eq!(flag(&world), "off");
}

#[test]
fn a_pull_is_merged_from_the_part_that_it_shares_with_one_that_has_landed() {
    let mut world = with_flag(&on_pull("true"));
    let [lower, upper] = stack(&mut world, &[("flag", "off"), ("new", "")]);
    world.push("lower", [("after-review", "")]);
    world.start(ONE);
    world.queue(lower);
    world.wait_for_merge(lower);

    world.queue(upper);

    world.wait_for_merge(upper);
    assert_eq!(flag(&world), "off");
}

#[test]
fn a_runner_that_never_saw_a_landed_head_builds_the_drivers_batch() {
    let mut world = ready_for_two(&on_pull("true"));
    world.push("main", [("flag", "off")]);
    let [lower, upper] = stack(&mut world, &[("flag", "off"), ("new", "")]);
    world.push("lower", [("after-review", "")]);
    world.start(ONE);
    world.queue(lower);
    world.wait_for_merge(lower);
    world.delete_ref("lower");
    world.push_workflow(&only_on(TWO, &on_pull("true")));
    world.queue(upper);
    world.advance(20 * SECOND);

    world.start(TWO);

    world.wait_for_merge(upper);
    assert_eq!(flag(&world), "off");
}

#[test]
fn a_pulls_own_checks_and_their_paths_go_by_the_same_merge() {
    let mut world = with_flag("on: {pull: {base: main, paths: flag}}\nsteps: [{run: 'true'}]");
    world.start(ONE);
    land(&mut world, "work", &[("flag", "on")]);

    world.open_pull("work", &[("flag", "off"), ("new", "")]);

    world.result(&world.tip("work"), "ci").passed().reason.lacks("skipped");
    let seen = &world.runs().last().unwrap().source.commit;
    assert_eq!(world.file(seen, "flag").as_deref(), Some("off"));
}

const ON_ANY_PULL: &str = "on: pull\nsteps: [{run: 'true'}]";

fn land_on(world: &mut World, base: &str, branch: &str) -> Oid {
    let pull = world.propose(base, branch);
    world.queue(pull);
    world.wait_for_merge(pull)
}

#[test]
fn a_squash_that_was_cherry_picked_does_not_count_for_the_commits_below_it() {
    let mut world = with_flag(ON_ANY_PULL);
    world.start(ONE);
    world.set_ref("release", &world.tip("main"));
    world.push("main", [("earlier", "")]);
    land_on(&mut world, "release", "main");
    world.push("main", [("flag", "on")]);
    world.push("fix", [("fix", "")]);
    let squash = land_on(&mut world, "main", "fix");
    world.cherry_pick("release", &squash);

    land_on(&mut world, "release", "main");

    assert_eq!(world.file(&world.tip("release"), "flag").as_deref(), Some("on"));
}

/// `upper` has turned the flag on in `lower`, and now turns it off. Gives their pulls for `main`.
fn landed_on_another_branch() -> (World, [u64; 2]) {
    let mut world = with_flag(ON_ANY_PULL);
    world.start(ONE);
    world.push("lower", [("lower", "")]);
    world.push("upper", [("flag", "on")]);
    land_on(&mut world, "lower", "upper");
    let pulls = [world.propose("main", "lower"), world.open_pull("upper", &[("flag", "off"), ("new", "")])];
    (world, pulls)
}

#[test]
fn a_head_that_has_landed_by_way_of_another_branch_counts() {
    let (mut world, pulls) = landed_on_another_branch();

    for pull in pulls {
        world.queue(pull);
        world.wait_for_merge(pull);
    }

    assert_eq!(flag(&world), "off");
}

#[test]
fn a_head_that_is_about_to_land_by_way_of_another_branch_counts() {
    let (mut world, pulls) = landed_on_another_branch();

    pulls.iter().for_each(|pull| world.queue(*pull));

    world.wait_for_merge(pulls[1]);
    assert_eq!(flag(&world), "off");
}
