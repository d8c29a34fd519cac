//! A mirror that is lost or damaged, at any moment, costs only time.

use std::fs;

use e2e::{PASSES, World};

use super::files_under;
use crate::pulls::{Hold, PULLS, Pulls, in_batches, landed, ready};

/// By a rename, since a running runner could refill a folder while it is being deleted.
fn lose_mirrors(world: &World) {
    fs::rename(world.state_dir("ci-1").join("mirrors"), world.root().join("lost-mirrors")).unwrap();
}

/// As a power cut leaves files whose names had reached the disk, and whose contents had not.
fn empty_loose_objects(world: &World) {
    let mut objects = files_under(&world.state_dir("ci-1").join("mirrors"));
    objects.retain(|file| file.ancestors().nth(2).unwrap().ends_with("objects"));
    objects.retain(|file| file.parent().unwrap().file_name().unwrap().len() == 2);
    assert!(!objects.is_empty(), "the mirror has no loose object");

    for object in objects {
        // Git leaves them read-only.
        fs::remove_file(&object).and_then(|()| fs::write(&object, "")).unwrap();
    }
}

/// Its one attempt passed, and its log can be read.
#[track_caller]
fn assert_checked_once(world: &World, commit: &str) {
    world.result(commit, "ci").passed();
    world.wait_for_records("its log", || match world.log(commit, "ci") {
        log if log.step_lines() == ["hello"] => Ok(()),
        log => Err(log.0),
    });
    assert_eq!(world.attempts(commit, "ci").len(), 1);
}

#[test]
fn a_mirror_that_is_lost_during_a_batch_is_made_again() {
    let world = World::on_shell();
    let batch = Hold::new(&world);
    let world = ready(world, &in_batches(&batch.script()));
    let (base, pull) = (world.tip("main"), world.queue_new("change"));
    let _runner = world.start(PULLS);
    batch.wait_for(1);
    world.wait_for_check(&["--queue", "main"], "exists", |_| true);
    world.knotless(&["queue", "list", &world.url]).stdout.says(&["#1\ttesting"]);

    lose_mirrors(&world);
    batch.release();

    let merged = world.wait_for_merge(&pull);
    assert_eq!(landed(&world, &base), ["Add change"]);
    world.result(&merged, "ci").passed();
    for flags in [["--queue", "main", "--all"], ["--pull", &pull, "--all"]] {
        let checks = world.checks(&flags);
        assert!(checks.iter().all(|check| check.status != "error"), "{checks:#?}");
    }
}

/// Returns once a log is published, and the mirror that wrote it is gone.
fn with_logs_and_no_mirror() -> World {
    let world = World::on_shell().with_workflow("ci", PASSES);
    world.once(&[]).exits(0);
    lose_mirrors(&world);
    world
}

/// After a rollback, the earlier release would overwrite the remote's logs without this ref.
fn has_own_logs(world: &World) -> bool {
    files_under(&world.state_dir("ci-1").join("mirrors")).iter().any(|file| {
        let is_packed = || fs::read_to_string(file).is_ok_and(|refs| refs.contains("refs/own/logs"));
        file.ends_with("refs/own/logs") || file.ends_with("packed-refs") && is_packed()
    })
}

#[test]
fn a_watching_runner_takes_its_logs_back_into_a_new_mirror() {
    let world = with_logs_and_no_mirror();
    let mut runner = world.start(&[]);
    runner.wait_for_lines(1, &["watching"]);

    e2e::wait_until("the logs in the mirror", || has_own_logs(&world));
}

#[test]
fn a_single_sweep_takes_its_logs_back_into_a_new_mirror() {
    let world = with_logs_and_no_mirror();

    world.once(&[]).exits(0);

    assert!(has_own_logs(&world));
}

#[test]
fn a_mirror_whose_objects_are_emptied_under_a_running_runner_is_made_again() {
    let world = World::on_shell().with_workflow("ci", PASSES);
    let earlier = world.tip("main");
    let _runner = world.start(&[]);
    assert_checked_once(&world, &earlier);

    empty_loose_objects(&world);
    let later = world.push("main", [("a.txt", "new")]);

    assert_checked_once(&world, &later);
    assert_checked_once(&world, &earlier);
}

#[test]
fn a_mirror_whose_objects_are_emptied_while_the_runner_is_down_is_made_again() {
    let world = World::on_shell().with_workflow("ci", PASSES);
    let earlier = world.tip("main");
    world.once(&[]).exits(0);

    empty_loose_objects(&world);
    let later = world.push("main", [("a.txt", "new")]);
    let _runner = world.start(&[]);

    assert_checked_once(&world, &later);
    assert_checked_once(&world, &earlier);
}
