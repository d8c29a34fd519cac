//! Nothing deploys twice by itself.

use knotless_core::cause::Cause;
use knotless_core::check::Status::{Cancelled, Error, Success};
use knotless_core::check::Target;
use knotless_core::trust;
use knotless_sim::{Lane, PushFault, World};

use crate::support::*;

fn deploy_on(refs: &str) -> String {
    format!("on: {{push: {{refs: ['{refs}']}}}}\nsteps: [{{run: 'true', finish: true}}]")
}

#[test]
fn a_deploy_whose_runner_cannot_publish_and_is_restarted_is_not_repeated_by_another() {
    let mut world = World::new().with_trust(&[ONE, TWO]);
    world.break_pushes(Lane::Checks, PushFault::Refused);
    let commit = world.push_workflows(&[("deploy", &deploy_on("main"))]);
    world.start(ONE);
    world.wait_for_log(ONE, &["deploy for main", "passed"]);
    world.drain(ONE);
    world.wait_for_exit(ONE);

    // New work makes it write its claims afresh, from what it remembers.
    world.start(ONE);
    world.push("topic", [(WORKFLOW, &*only_on(ONE, PASSES))]);
    world.wait_for_log(ONE, &["ci for topic", "passed"]);
    world.start(TWO);
    world.advance(10 * MINUTE);

    world.heal(Lane::Checks);
    world.wait_for_status(&commit, "deploy", Success, &[]);
    world.settle();
    assert_eq!(world.deploys().len(), 1);
}

#[test]
fn a_push_that_misspells_anyone_is_deployed_by_one_of_two_runners() {
    let mut world = World::new();
    world.push("main", [(trust::FILE, "maintainers: anyone\n")]);
    world.start(ONE);
    world.start(TWO);
    world.settle();

    let commit = world.push("main", [(trust::FILE, "maintainers: anyoen\n"), (WORKFLOW, &deploy_on("main"))]);

    world.result(&commit, "ci").passed();
    for runner in [ONE, TWO] {
        world.drain(runner);
        world.wait_for_exit(runner);
        assert!(world.once(runner).reached);
    }
    assert_eq!(world.deploys().len(), 1);
}

#[test]
fn a_remote_that_is_briefly_empty_and_then_restored_deploys_no_old_tag() {
    let mut world = ready(&deploy_on("refs/tags/*"));
    let commit = world.tip("main");
    world.set_ref("refs/tags/before-the-runner", &commit);
    world.start(ONE);
    world.settle();
    world.set_ref("refs/tags/deployed", &commit);
    world.settle();

    world.empty_remote();
    world.advance(MINUTE);
    world.restore_remote();
    world.settle();

    world.set_ref("refs/tags/new", &commit);
    world.settle();
    let tags: Vec<_> = world.deploys().iter().map(|deploy| deploy.id.target.git_ref.as_str()).collect();
    assert_eq!(tags, ["refs/tags/deployed", "refs/tags/new"]);
}

#[test]
fn a_runner_that_has_lost_its_claim_stops_before_its_finish_step() {
    let mut world = ready_for_two("on: push\nsteps: [{run: sleep 200}, {run: 'true', finish: true}]");
    let commit = world.tip("main");
    world.start(ONE);
    world.advance(10 * SECOND);
    world.start(TWO);

    world.cut_off(ONE, true);
    world.advance(4 * MINUTE);
    world.cut_off(ONE, false);

    world.wait_for_log(ONE, &["ci-2 took it over"]);
    assert!(world.deploys().is_empty());
    world.result_of_attempt(&commit, "ci", 2).passed();
    assert_eq!(world.deploys().len(), 1);
}

#[test]
fn an_evicted_run_that_began_a_finish_step_is_not_retried_and_prints_the_rerun_command() {
    let (mut world, commit) = held(HOLDS_IN_FINISH);

    world.break_run(&world.held()[0], Cause::Evicted("its node is drained".to_owned()));

    let words = ["evicted", "knotless-run rerun", "--workflow ci"];
    world.result(&commit, "ci").is(Error, &words);
    world.settle();
    world.log(ONE).says(&words);
    assert_eq!(world.statuses(&commit, "ci"), [Error]);
}

#[test]
fn on_first_sight_a_workflow_with_secrets_waits_for_a_rerun() {
    let mut world = ready(&format!("secrets: [TOKEN]\n{PASSES}"));
    let commit = world.tip("main");
    world.seal("TOKEN", true);
    assert!(world.once(ONE).passed);
    world.log(ONE).says(&["ci would be given secrets", "--ref main --workflow ci"]);
    assert!(world.runs().is_empty());

    world.rerun(Target::push(MAIN, &commit), "ci");

    assert!(world.once(ONE).passed);
    assert_eq!(world.deploys().len(), 1);
}

#[test]
fn a_runner_that_was_away_deploys_no_commit_that_its_branch_has_gone_back_from() {
    let mut world = World::new().with_trust(&[ONE, TWO]);
    world.flags(ONE).jobs = 1;
    let deploy = format!("superseded: finish\n{}", deploy_on("main"));
    world.start(ONE);
    world.push("topic", [(WORKFLOW, &*only_on(ONE, HOLDS))]);
    world.wait_for_held(1);
    let first = world.push_workflow(&deploy);
    world.advance(SECOND);
    let second = world.push("main", [("second", "text")]);
    world.advance(SECOND);
    world.drain(ONE);
    world.release();
    world.wait_for_exit(ONE);
    let third = world.push("main", [("third", "text")]);
    world.start(TWO);
    world.result(&third, "ci").passed();
    world.set_ref(MAIN, &first);
    world.wait_for_status(&first, "ci", Success, &[]);

    world.start(ONE);

    world.result(&second, "ci").is(Cancelled, &["superseded"]);
}
