//! Branches that hold commits which a squash has landed, or is about to.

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
