//! A remote that cannot take our records, and asking for a new attempt.

use e2e::{Outcome, PASSES, World};

use crate::pulls::write_program;

const DEPLOYS: &str = "on: push\nsteps: [{run: echo deployed, finish: true}]\n";

/// Gives the hook's path.
fn refuse_records(world: &World) -> String {
    let hook = format!("{}/hooks/pre-receive", world.url);
    write_program(hook.as_ref(), "! grep -q refs/knotless/");
    hook
}

fn rerun(world: &World) -> Outcome {
    world.knotless(&["rerun", &world.url, "--ref", "refs/heads/main", "--workflow", "ci"])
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
fn a_rerun_of_a_deploy_with_no_trust_file_is_refused_with_the_command_that_sets_it_up() {
    let world = World::on_shell().with_workflow("ci", DEPLOYS);

    let outcome = rerun(&world);

    assert_ne!(outcome.code, Some(0));
    outcome.stderr.says(&["knotless-run trust add"]);
}

#[test]
fn a_rerun_of_a_deploy_signed_by_someone_who_is_no_maintainer_runs_nothing() {
    let world = World::on_shell().with_trust(&["ci-1"]).with_workflow("ci", DEPLOYS);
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
