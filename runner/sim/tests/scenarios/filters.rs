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
    let mut world = pipeline(CODE, "if src/a hold", ALL);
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
fn a_new_branch_goes_by_the_run_where_it_starts_and_not_by_a_later_one() {
    let mut world = pipeline(CODE, "if src/a exit 1", ALL);
    let broken = push_code(&mut world);
    world.push_removal("main", "src/a");
    world.push("main", [("src/b", "")]);
    world.settle();
    push_readme(&mut world);
    world.settle();

    world.set_ref("topic", &broken);
    let topic = world.push("topic", [("README.md", "topic")]);

    world.result(&topic, "ship").is(Cancelled, &["after test"]);
}

#[test]
fn a_workflow_that_has_never_run_is_not_taken_to_have_passed() {
    let mut world = pipeline(CODE, "true", ALL);
    push_code(&mut world);
    world.settle();

    let audit = format!("{CODE}\nsteps: [{{run: exit 1}}]");
    let added = world.push_workflows(&[("audit", &audit), ("ship", &format!("{ALL}\nafter: audit\n{DEPLOYS}"))]);

    world.result(&added, "ship").is(Cancelled, &["after audit"]);
}

#[test]
fn a_workflow_that_first_sight_held_back_is_not_taken_to_have_passed() {
    let test = format!("{CODE}\nsecrets: [KEY]\nsteps: [{{run: exit 1}}]");
    let mut world = ready(&test).with_workflow("ship", &format!("{ALL}\nafter: ci\n{DEPLOYS}"));
    world.grant("KEY");
    world.start(ONE);
    world.settle();

    let readme = push_readme(&mut world);

    world.result(&readme, "ship").is(Cancelled, &["after ci"]);
}

#[test]
fn a_pass_is_remembered_across_pushes_that_leave_the_workflow_out() {
    let mut world = pipeline(CODE, "true", ALL);
    let code = push_code(&mut world);

    for _ in 0..3 {
        world.settle();
        push_readme(&mut world);
    }
    world.settle();

    let tests = world.runs().iter().rfind(|run| run.check.workflow == "test").unwrap().check.target.commit.clone();
    assert_eq!(tests, code);
}

const BUILDS: &str = "on: {push: {paths: src/**}}\nartifacts: [out]";

#[track_caller]
fn assert_last_run_had_artifacts(world: &World, commit: &Oid) {
    let run = world.runs().last().unwrap().clone();
    assert_eq!((run.check.workflow.as_str(), &run.check.target.commit, run.inputs.len()), ("ship", commit, 1));
}

#[test]
fn a_deploy_that_is_carried_over_gets_its_artifacts_made_again() {
    let mut world = watched();
    let ship = format!("{CODE}\nafter: test\nsteps: [{{run: exit 1}}]");
    world.push_workflows(&[("test", &format!("{BUILDS}\nsteps: [{{run: artifact}}]")), ("ship", &ship)]);
    push_code(&mut world);
    world.settle();

    let readme = push_readme(&mut world);
    world.settle();

    assert_last_run_had_artifacts(&world, &readme);
}

#[test]
fn a_deploy_that_was_left_to_finish_and_runs_again_gets_its_artifacts_made_again() {
    let mut world = watched();
    let ship = format!("{CODE}\nafter: test\nsteps: [{{run: sleep 20; exit 1}}]");
    world.push_workflows(&[("test", &format!("{BUILDS}\nsteps: [{{run: artifact}}]")), ("ship", &ship)]);
    push_code(&mut world);
    world.advance(10 * SECOND);

    let readme = push_readme(&mut world);
    world.settle();

    assert_last_run_had_artifacts(&world, &readme);
}

#[test]
fn a_branch_that_is_deleted_and_made_anew_is_compared_with_what_it_last_deployed() {
    let mut world = watched();
    world.push_workflow(&format!("{CODE}\n{DEPLOYS}"));
    world.settle();
    let old = world.push("staging", [("src/a", "")]);
    world.settle();
    world.delete_ref("staging");
    world.settle();

    let new = world.push("staging", [("README.md", "")]);
    world.settle();

    assert_eq!(deployed_since(&world, 0), [old, new]);
}

/// `main` is back at the first of two commits that it has deployed.
fn rolled_back() -> (World, Oid) {
    let mut world = watched();
    world.push_workflow(&format!("{CODE}\n{DEPLOYS}"));
    let good = push_code(&mut world);
    world.settle();
    world.push("main", [("src/b", "")]);
    world.settle();
    world.set_ref("main", &good);
    world.settle();
    (world, good)
}

#[test]
fn after_a_branch_has_gone_back_its_next_push_deploys_whatever_it_changes() {
    let (mut world, _) = rolled_back();

    let readme = push_readme(&mut world);
    world.settle();

    assert_eq!(deployed_since(&world, 2), [readme]);
}

#[test]
fn a_branch_that_goes_back_while_its_deploys_take_turns_is_deployed_at_its_next_push() {
    let mut world = watched();
    world.push_workflow(&format!("{CODE}\nsuperseded: finish\nsteps: [{{run: sleep 20, finish: true}}]"));
    let good = push_code(&mut world);
    world.advance(5 * SECOND);
    let bad = world.push("main", [("src/b", "")]);
    world.advance(5 * SECOND);
    world.set_ref("main", &good);
    world.settle();

    let readme = push_readme(&mut world);
    world.settle();

    assert_eq!(deployed_since(&world, 0), [good, bad, readme]);
}

#[test]
fn a_branch_that_goes_back_past_a_revert_that_did_not_deploy_is_deployed_at_its_next_push() {
    let mut world = watched();
    world.push_workflow(&format!("{CODE}\nsteps: [{{run: if refuse exit 1}}, {{run: 'true', finish: true}}]"));
    let good = push_code(&mut world);
    world.settle();
    world.push("main", [("src/a", "bad")]);
    world.settle();
    world.push("main", [("src/a", ""), ("refuse", "")]);
    world.settle();
    world.set_ref("main", &good);
    world.settle();

    let readme = push_readme(&mut world);
    world.settle();

    assert_eq!(deployed_since(&world, 2), [readme]);
}

#[test]
fn a_runner_that_sees_a_push_late_does_not_take_it_for_going_back() {
    let mut world = ready_for_two(&format!("{CODE}\nsteps: [{{run: if src/a exit 1}}, {{run: 'true', finish: true}}]"));
    world.start(ONE);
    world.start(TWO);
    push_code(&mut world);
    world.settle();
    world.kill(TWO);
    world.push_removal("main", "src/a");
    world.settle();
    world.start(TWO);
    world.settle();
    let before = world.deploys().len();

    push_readme(&mut world);
    world.settle();

    assert_eq!(deployed_since(&world, before), []);
}

#[test]
fn a_rerun_does_not_take_a_missing_record_for_a_pass() {
    let mut world = pipeline(CODE, "if src/a exit 1", "on: {push: {paths: deploy/**}}");
    push_code(&mut world);
    world.settle();
    let topic = world.push("topic", [("README.md", "topic")]);
    world.settle();

    world.rerun(Target::push("refs/heads/topic", &topic), "ship");

    world.result(&topic, "ship").is(Cancelled, &["after test"]);
}

#[test]
fn a_finish_step_is_not_repeated_for_the_sake_of_its_artifacts() {
    let mut world = watched();
    let publish = format!("{BUILDS}\nsteps: [{{run: artifact, finish: true}}]");
    world.push_workflows(&[
        ("publish", &publish),
        ("smoke", &format!("{CODE}\nafter: publish\nsteps: [{{run: exit 1}}]")),
    ]);
    let code = push_code(&mut world);
    world.settle();

    let readme = push_readme(&mut world);

    world.result(&readme, "smoke").is(Failure, &[]);
    assert_eq!(deployed_since(&world, 0), [code]);
}

#[test]
fn a_rerun_at_the_commit_that_a_branch_went_back_to_leaves_nothing_due() {
    let (mut world, good) = rolled_back();
    world.rerun(Target::push(MAIN, &good), "ci");
    world.settle();

    push_readme(&mut world);
    world.settle();

    assert_eq!(deployed_since(&world, 2), [good]);
}

#[test]
fn a_deploy_waits_for_a_filtered_workflow_that_another_runner_was_left_to_finish() {
    let mut world = ready_for_two(&only_on(ONE, &format!("{CODE}\nsteps: [{{run: if src/a hold}}]")));
    world.start(ONE);
    world.start(TWO);
    world.settle();
    let ship = only_on(TWO, &format!("{ALL}\nafter: ci\n{DEPLOYS}"));
    let code = world.push("main", [("src/a", ""), (".knotless/workflows/ship.yml", &ship)]);
    world.wait_for_held(1);
    world.advance(MINUTE);

    let readme = push_readme(&mut world);
    world.advance(MINUTE);
    assert_eq!(deployed_since(&world, 0), []);
    world.release();
    world.settle();

    world.check(&code, "ci").passed();
    assert_eq!(deployed_since(&world, 0), [readme]);
}

#[test]
fn a_rerun_that_passes_releases_what_a_possible_deploy_held_back() {
    let mut world = watched();
    let migrate = format!("{CODE}\nsteps: [{{run: if src/a first exit 1, finish: true}}]");
    world.push_workflows(&[("migrate", &migrate), ("ship", &format!("{ALL}\nafter: migrate\n{DEPLOYS}"))]);
    push_code(&mut world);
    world.settle();
    let readme = push_readme(&mut world);
    world.result(&readme, "ship").is(Cancelled, &["after migrate"]);

    // Its first attempt at this commit fails too.
    for _ in 0..2 {
        world.rerun(Target::push(MAIN, &readme), "migrate");
        world.settle();
    }

    world.check(&readme, "ship").passed();
}

#[test]
fn skip_ci_in_a_message_has_no_effect() {
    let mut world = pipeline(ALL, "true", ALL);

    // The model's message is the path.
    let commit = world.push("main", [("[skip ci]", "")]);

    world.result(&commit, "ship").passed();
}

#[test]
fn a_deploy_goes_by_a_rerun_at_its_own_commit_and_not_by_an_earlier_pass() {
    let mut world = pipeline(CODE, "if docs/bad exit 1", ALL);
    push_code(&mut world);
    world.settle();
    world.kill(ONE);
    let docs = world.push("main", [("docs/bad", "")]);
    world.rerun(Target::push(MAIN, &docs), "test");

    world.start(ONE);

    world.result(&docs, "ship").is(Cancelled, &["after test"]);
}
