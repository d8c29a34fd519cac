//! `cancel`, and what a pusher may rerun.

use e2e::{GATE, Outcome, World, binary, one_step, run};

use crate::support::pushed;

/// As somebody who has no signing key.
fn as_pusher(world: &World, arguments: &[&str]) -> Outcome {
    run(world.host.command(binary("knotless-run")).current_dir(&world.clone).args(arguments), b"")
}

#[test]
fn a_pusher_cancels_a_run_which_runs_stop_and_reruns_all_that_did_not_pass() {
    let world = World::on_kubernetes().with_trust(&["ci-1"]).with_workflow("fine", e2e::PASSES);
    let (_runner, commit) = pushed(&world, &format!("stop: echo tidied\n{}", one_step(GATE)), &[]);
    world.wait_at_gate();
    world.result(&commit, "fine").passed();
    world.wait_for_status(&commit, "ci", "running", &[]);

    as_pusher(&world, &["cancel"]).exits(0).stdout.says(&["asked to cancel ci"]);

    world.result(&commit, "ci").is("cancelled", &["on request"]);
    world.log(&commit, "ci").says(&["tidied"]);
    world.assert_nothing_left();
    as_pusher(&world, &["cancel"]).exits(1).stderr.says(&["no check is queued"]);

    as_pusher(&world, &["rerun"]).exits(0).stdout.says(&["asked for ci"]).lacks("fine");
    world.open_gate();
    world.result_of_attempt(&commit, "ci", 2).passed();
}

#[test]
fn a_deploy_is_cancelled_and_rerun_only_by_a_maintainer() {
    let world = World::on_shell().with_trust(&["ci-1"]);
    let (_runner, commit) = pushed(&world, &format!("{}  finish: true\n", one_step(GATE)), &[]);
    world.wait_at_gate();
    world.wait_for_status(&commit, "ci", "running", &[]);

    as_pusher(&world, &["cancel"]).exits(1).stderr.says(&["needs a maintainer"]);
    world.knotless_in_clone(&["cancel", "--workflow", "ci"]).exits(0);

    world.result(&commit, "ci").is("cancelled", &[]);
    as_pusher(&world, &["rerun"]).exits(1).stderr.says(&["needs a maintainer"]);
}
