//! `paths` loses no change, and lets no broken one through.

use knotless_core::cause::Cause;
use knotless_core::check::Status::{Cancelled, Failure, Queued};
use knotless_core::check::Target;
use knotless_core::oid::Oid;
use knotless_sim::World;

use crate::support::*;

const ALL: &str = "on: push";
const CODE: &str = "on: {push: {paths: src/**}}";
const DEPLOYS: &str = "steps: [{run: 'true', finish: true}]";

/// At rest, with `ship` after `test`, whose one step is `script`.
fn pipeline(test: &str, script: &str, ship: &str) -> World {
    let mut world = watched();
    let test = format!("{test}\nsteps: [{{run: '{script}'}}]");
    world.push_workflows(&[("test", &test), ("ship", &format!("{ship}\nafter: test\n{DEPLOYS}"))]);
    world.settle();
    world
}

fn push_code(world: &mut World) -> Oid {
    world.push("main", [("src/a", "")])
}

fn push_readme(world: &mut World) -> Oid {
    let text = format!("after {}", world.tip("main"));
    world.push("main", [("README.md", text.as_str())])
}

fn deployed_since(world: &World, count: usize) -> Vec<Oid> {
    world.deploys()[count..].iter().map(|deploy| deploy.id.target.commit.clone()).collect()
}

#[test]
fn a_deploy_that_a_readme_push_cancelled_runs_at_the_new_tip() {
    let mut world = pipeline(ALL, "if src/a sleep 20", CODE);
    let code = push_code(&mut world);
    world.advance(10 * SECOND);

    let readme = push_readme(&mut world);
    world.settle();

    world.check(&code, "ship").is(Cancelled, &[]);
    assert_eq!(deployed_since(&world, 0), [readme]);
}

#[test]
fn a_readme_push_does_not_deploy_code_that_failed() {
    let mut world = pipeline(CODE, "if src/a exit 1", ALL);
    let before = world.deploys().len();
    push_code(&mut world);
    world.settle();

    for _ in 0..2 {
        let readme = push_readme(&mut world);
        world.settle();
        world.check(&readme, "test").is(Failure, &[]);
        world.check(&readme, "ship").is(Cancelled, &["after test"]);
    }
    assert_eq!(deployed_since(&world, before), []);
}

#[test]
fn a_workflow_that_has_passed_is_due_no_more() {
    let mut world = pipeline(CODE, "true", ALL);
    push_code(&mut world);
    world.settle();

    let readme = push_readme(&mut world);

    world.result(&readme, "ship").passed();
    assert!(world.attempts(&readme, "test").is_empty());
}

#[test]
fn a_readme_push_lets_a_filtered_workflow_finish_and_what_comes_after_waits_for_it() {
    let mut world = pipeline(CODE, "hold", ALL);
    let code = push_code(&mut world);
    world.wait_for_held(1);

    push_readme(&mut world);
    world.advance(MINUTE);
    let readme = push_readme(&mut world);
    world.wait_for_status(&readme, "ship", Queued, &["waiting for the workflow test at", code.short()]);
    world.release();

    world.result(&readme, "ship").passed();
    world.check(&code, "test").passed();
    assert!(world.attempts(&readme, "test").is_empty());
}

#[test]
fn a_run_that_was_left_to_finish_and_fails_holds_back_the_deploy_of_the_tip() {
    let mut world = pipeline(CODE, "sleep 20; exit 1", ALL);
    let before = world.deploys().len();
    push_code(&mut world);
    world.advance(10 * SECOND);

    let readme = push_readme(&mut world);

    world.result(&readme, "ship").is(Cancelled, &["after test"]);
    assert_eq!(deployed_since(&world, before), []);
}

#[test]
fn what_is_due_outlasts_a_restart() {
    let mut world = pipeline(CODE, "sleep 20", CODE);
    push_code(&mut world);
    world.advance(10 * SECOND);
    let readme = push_readme(&mut world);
    world.advance(2 * SECOND);

    world.cancel_runs(ONE, Cause::Interrupted);
    world.wait_for_exit(ONE);
    world.start(ONE);
    world.settle();

    assert_eq!(deployed_since(&world, 0), [readme]);
}

#[test]
fn a_workflow_that_may_have_deployed_is_not_due_again_and_still_holds_back_what_comes_after() {
    let mut world = watched();
    let migrate = format!("{CODE}\nsteps: [{{run: exit 1, finish: true}}]");
    world.push_workflows(&[("migrate", &migrate), ("ship", &format!("{ALL}\nafter: migrate\n{DEPLOYS}"))]);
    let code = push_code(&mut world);
    world.settle();

    push_readme(&mut world);
    world.settle();
    let readme = push_readme(&mut world);
    world.result(&readme, "ship").is(Cancelled, &["after migrate", code.short()]);
    world.rerun(Target::push(MAIN, &readme), "ship");

    world.result_of_attempt(&readme, "ship", 2).is(Cancelled, &["after migrate"]);
    assert_eq!(deployed_since(&world, 0), [code]);
}

#[test]
fn a_change_that_came_with_a_broken_workflow_file_is_deployed_once_that_is_mended() {
    let mut world = watched();
    world.push("main", [(WORKFLOW, "steps: ["), ("src/a", "")]);
    world.settle();

    let mended = world.push_workflow(&format!("{CODE}\n{DEPLOYS}"));
    world.settle();

    assert_eq!(deployed_since(&world, 0), [mended]);
}

#[test]
fn a_new_branch_does_not_deploy_code_that_failed_where_it_starts() {
    let mut world = pipeline(CODE, "if src/a exit 1", ALL);
    push_code(&mut world);
    world.settle();

    let topic = world.push("topic", [("README.md", "topic")]);

    world.result(&topic, "ship").is(Cancelled, &["after test"]);
}

#[test]
fn skip_ci_in_a_message_has_no_effect() {
    let mut world = pipeline(ALL, "true", ALL);

    // The model's message is the path.
    let commit = world.push("main", [("[skip ci]", "")]);

    world.result(&commit, "ship").passed();
}
