//! The failures that need the cluster to themselves. The module's name sorts last, so that no other test waits.

use e2e::{PASSES, World, lab};

use crate::failures_running::loses;
use crate::support::{ends, pushed};
use crate::transport::{assert_counted_once, counting};

#[test]
fn a_step_goes_on_through_a_restart_of_the_api_server() {
    let Some(lab) = lab() else { return };
    let world = World::alone_on_kubernetes();
    let (mut runner, commit) = pushed(&world, &counting(), &[]);
    world.wait_at_gate();

    lab.restart_api();
    world.open_gate();

    ends(&world, &mut runner, &commit, "failure", &["code 7"]);
    assert_counted_once(&world.log(&commit, "ci"));
}

#[test]
fn with_no_nodes_at_all_a_run_waits_and_passes_once_one_joins() {
    let Some(lab) = lab() else { return };
    let world = World::alone_on_kubernetes();
    let node = lab.shared_node();
    node.remove();
    let (mut runner, commit) = pushed(&world, PASSES, &[]);
    world.wait_for_status(&commit, "ci", "queued", &["no nodes"]);

    node.start();

    ends(&world, &mut runner, &commit, "success", &["passed"]);
}

#[test]
fn losing_the_only_node_is_an_error_within_a_minute() {
    let Some(lab) = lab() else { return };
    let world = World::alone_on_kubernetes();
    loses(&world, &lab.shared_node());
}
