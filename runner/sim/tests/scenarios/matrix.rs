//! A matrix's cells are checks like any other.

use knotless_core::check::Status::{Cancelled, Failure, Success};
use knotless_core::check::Target;

use crate::support::*;

const MATRIX: &str = "matrix: {V: [a, b]}\n";

#[test]
fn cells_run_side_by_side_and_a_newer_push_supersedes_each() {
    let mut world = watched();
    let old = world.push_workflow(&format!("{MATRIX}{HOLDS}"));
    world.wait_for_held(2);

    world.push("main", [("a", "")]);

    for cell in ["ci (a)", "ci (b)"] {
        world.result(&old, cell).is(Cancelled, &["superseded"]);
    }
}

#[test]
fn what_comes_after_a_matrix_runs_once_every_cell_has_been_rerun_and_passed() {
    let mut world = watched();
    let flaky = format!("{MATRIX}{}", on_push("first exit 3"));
    let commit = world.push_workflows(&[("ci", &flaky), ("ship", &format!("after: ci\n{PASSES}"))]);
    world.settle();

    world.rerun(Target::push(MAIN, &commit), "ci (a)");
    world.settle();
    assert_eq!([world.statuses(&commit, "ci (b)"), world.statuses(&commit, "ship")], [[Failure], [Cancelled]]);

    world.rerun(Target::push(MAIN, &commit), "ci (b)");
    world.settle();
    assert_eq!(world.statuses(&commit, "ship"), [Cancelled, Success]);
}

#[test]
fn a_batch_lands_only_once_its_last_cell_has_passed() {
    let mut world = ready(&format!("{MATRIX}{}", on_pull("batch hold")));
    world.flags(ONE).jobs = 1;
    let (base, pull) = (world.tip("main"), world.queue_new("change"));
    world.start(ONE);
    world.wait_for_held(1);

    world.release();
    world.settle();
    assert_eq!((world.tip("main"), world.held().len()), (base, 1));

    world.release();
    world.wait_for_merge(pull);
}
