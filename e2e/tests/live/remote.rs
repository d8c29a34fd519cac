//! A remote that cannot take our records, and asking for a new attempt.

use std::os::unix::fs::PermissionsExt;

use e2e::{Outcome, PASSES, World, one_step, wait_until};

use crate::support::{held, pushed};

/// Gives the hook's path. Each refusal adds a line to the file `refusals`.
fn refuse_records(world: &World) -> String {
    let (hook, refusals) = (format!("{}/hooks/pre-receive", world.url), world.root().join("refusals"));
    let script = format!("#!/bin/sh\nif grep -q refs/knotless/; then echo >>{}; exit 1; fi\n", refusals.display());
    std::fs::create_dir_all(format!("{}/hooks", world.url)).unwrap();
    std::fs::write(&refusals, "").unwrap();
    std::fs::write(&hook, script).unwrap();
    std::fs::set_permissions(&hook, PermissionsExt::from_mode(0o755)).unwrap();
    hook
}

fn rerun(world: &World) -> Outcome {
    world.knotless(&["rerun", &world.url, "--ref", "refs/heads/main", "--workflow", "ci"])
}

#[test]
fn a_result_is_kept_while_the_remote_is_unreachable_and_published_later() {
    let world = World::on_kubernetes();
    let (mut runner, commit) = held(&world, &[]);
    let (away, warnings) = (world.root().join("away.git"), runner.log().lines_with(&["WARN"]));
    std::fs::rename(&world.url, &away).unwrap();
    world.open_gate();
    runner.wait_for_log(&["passed"]);
    runner.wait_for_lines(warnings + 1, &["WARN"]);
    world.assert_nothing_left();

    std::fs::rename(&away, &world.url).unwrap();

    world.result(&commit, "ci").passed();
    assert_eq!(world.log(&commit, "ci").step_lines(), ["before", "after"]);
    assert_eq!(runner.log().lines_with(&["WARN"]), warnings + 1);
}

#[test]
fn a_remote_that_refuses_our_refs_gets_one_warning_that_names_records() {
    let world = World::on_kubernetes();
    let hook = refuse_records(&world);
    let (mut runner, commit) = pushed(&world, PASSES, &[]);
    runner.wait_for_log(&["passed"]);
    wait_until("a second refusal", || world.root().join("refusals").metadata().unwrap().len() >= 2);

    std::fs::remove_file(hook).unwrap();

    world.result(&commit, "ci").passed();
    assert_eq!(runner.log().lines_with(&["WARN", "--records"]), 1);
}

#[test]
fn an_unpublished_result_outlasts_a_restart() {
    let world = World::on_shell().with_workflow("ci", PASSES);
    let hook = refuse_records(&world);
    world.once(&[]);
    std::fs::remove_file(hook).unwrap();

    world.once(&[]).exits(0);

    assert_eq!(world.log(&world.tip("main"), "ci").step_lines(), ["hello"]);
    assert_eq!(world.attempts(&world.tip("main"), "ci").len(), 1);
}

#[test]
fn records_can_be_kept_in_another_repository() {
    let world = World::on_shell().with_workflow("ci", PASSES);
    refuse_records(&world);
    let records = world.another_repo("records");

    world.once(&["--records", &records.url]).exits(0);

    world.checks(&["--records", &records.url])[0].passed();
}

#[test]
fn a_signed_rerun_makes_one_new_attempt() {
    let world = World::on_kubernetes().with_trust(&["ci-1"]).with_workflow("ci", &one_step("exit 1"));
    world.once(&[]).exits(1);

    rerun(&world).exits(0);
    world.once(&[]).exits(1);
    world.once(&[]).exits(0);

    assert_eq!(world.attempts(&world.tip("main"), "ci").len(), 2);
}

#[test]
fn a_rerun_with_no_trust_file_is_refused_with_the_command_that_sets_it_up() {
    let world = World::on_shell().with_workflow("ci", PASSES);

    let outcome = rerun(&world);

    assert_ne!(outcome.code, Some(0));
    outcome.stderr.says(&["knotless-run trust add"]);
}

#[test]
fn a_rerun_signed_by_someone_who_is_no_maintainer_runs_nothing() {
    let world = World::on_shell().with_trust(&["ci-1"]).with_workflow("ci", PASSES);
    world.once(&[]).exits(0);
    world.git(&["config", "--global", "user.signingkey", &world.user.ssh_key("stranger")]);

    assert_ne!(rerun(&world).code, Some(0));
    world.once(&[]).exits(0);

    assert_eq!(world.attempts(&world.tip("main"), "ci").len(), 1);
}

#[test]
fn the_rerun_command_that_a_runner_prints_names_its_records() {
    let world = World::on_shell().with_workflow("ci", &format!("secrets: [TOKEN]\n{PASSES}"));
    let records = world.another_repo("records");
    crate::granting::grant(&world, serde_json::json!({ "TOKEN": "for the deploy" }));

    let log = world.once(&["--records", &records.url]).stdout;

    log.says(&[&format!("knotless-run rerun {} --records {} --ref main --workflow ci", world.url, records.url)]);
}
