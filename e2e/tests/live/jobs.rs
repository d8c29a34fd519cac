//! The main job: a push runs its workflows as Jobs, and what a step can count on.

use e2e::{GATE, PASSES, World, lab, one_step};

use crate::support::{held, passes, pushed};

#[test]
fn a_push_runs_as_a_job_and_its_check_and_log_can_be_read_from_elsewhere() {
    let world = World::on_kubernetes();
    let (mut runner, commit) = held(&world, &[]);
    world.wait_for_status(&commit, "ci", "running", &[]);
    assert_eq!(world.namespace().list("jobs").len(), 1);

    world.open_gate();

    let check = world.result(&commit, "ci");
    check.passed();
    assert_eq!((&*check.event, &*check.runner, check.reference.as_deref()), ("push", "ci-1", Some("refs/heads/main")));
    assert_eq!((&*check.steps[0].name, &*check.steps[0].status), ("work", "success"));
    assert!(check.steps[0].duration_ms.is_some());
    assert_eq!(world.log(&commit, "ci").step_lines(), ["before", "after"]);
    assert!(world.checks_command(&[]).read().starts_with(&format!("success\tci\t{}", &commit[..7])));
    runner.wait_for_log(&["job"]);
    runner.wait_for_log(&["pod"]);
    world.assert_nothing_left();
}

#[test]
fn each_triggered_workflow_gets_a_job_of_its_own() {
    let world = World::on_kubernetes().with_workflow("a", &one_step(GATE)).with_workflow("b", &one_step(GATE));
    let commit = world.push_workflow("off", "on: {}\nsteps: [{run: exit 1}]");
    let _runner = world.start(&[]);
    world.wait_at_gates(2);
    assert_eq!(world.namespace().list("jobs").len(), 2);

    world.open_gate();

    world.result(&commit, "a").passed();
    world.result(&commit, "b").passed();
    assert_eq!(world.checks(&[]).len(), 2);
}

#[test]
fn a_step_gets_the_run_variables_and_its_env_as_typed() {
    let world = World::on_kubernetes();
    let script = r#"echo "$CI $KNOTLESS_RUN_REF $KNOTLESS_RUN_REPO $PWD [$KNOTLESS_RUN_PULL]"
echo "$KNOTLESS_RUN_SHA"; echo "$VERSION $TEXT"; test -d "$KNOTLESS_RUN_OUTPUTS""#;

    let log = passes(&world, &format!("env: {{VERSION: 1.10, TEXT: '$(CI) $$'}}\n{}", one_step(script)), &[]);

    assert_eq!(log.step_lines(), ["true refs/heads/main acme/app /work []", &world.tip("main"), "1.10 $(CI) $$"]);
}

#[test]
fn files_last_from_step_to_step_and_variables_and_cd_do_not() {
    let steps =
        "steps:\n- run: echo kept >/outside; export GONE=no; cd /\n- run: cat /outside -; echo \"[$GONE] $PWD\"";

    let log = passes(&World::on_kubernetes(), &format!("on: {{push: }}\n{steps}"), &[]);

    assert_eq!(log.step_lines(), ["kept", "[] /work"]);
}

#[test]
fn a_step_for_other_refs_is_skipped() {
    let workflow = "on: {push: }\nsteps:\n- {on: {refs: [refs/tags/v*]}, run: exit 1}\n- run: echo reached";

    assert_eq!(passes(&World::on_kubernetes(), workflow, &[]).step_lines(), ["reached"]);
}

#[test]
fn a_child_left_in_the_background_does_not_hold_the_run() {
    passes(&World::on_kubernetes(), &one_step("sleep 600 &"), &[]);
}

#[test]
fn a_step_that_kills_every_other_process_still_gives_its_result() {
    let log = passes(&World::on_kubernetes(), &one_step("kill -9 -1 || true; echo survived"), &[]);

    assert_eq!(log.step_lines(), ["survived"]);
}

#[test]
fn names_that_fit_no_label_still_run() {
    let world = World::on_kubernetes();
    let _runner = world.start(&["--name", "Office_runner.1-"]);
    let name = format!("Prüfung_{}-", "x".repeat(190));

    let commit = world.push("feature/ü/-", [(format!(".knotless/workflows/{name}.yml").as_str(), PASSES)]);

    world.result(&commit, &name).passed();
}

#[test]
fn a_newer_push_cancels_the_older_run_and_removes_its_job() {
    let world = World::on_kubernetes();
    let (_runner, old) = held(&world, &[]);

    let new = world.push_workflow("ci", PASSES);

    world.result(&old, "ci").is("cancelled", &["superseded", &new[..7]]);
    world.result(&new, "ci").passed();
    world.assert_nothing_left();
}

#[test]
fn no_script_reaches_the_api_server_and_no_secret_is_made() {
    let Some(lab) = lab() else { return };
    let world = World::on_kubernetes();
    let (_runner, commit) = pushed(&world, &one_step("echo a-script-in-the-stream"), &[]);

    world.result(&commit, "ci").passed();

    let (audit, namespace) = (lab.audit_log(), format!("/namespaces/{}/", world.namespace().name));
    assert!(audit.lines_with(&[&namespace, "/exec"]) > 0);
    assert_eq!(audit.lines_with(&[&format!("{namespace}secrets")]), 0);
    assert!(!audit.contains("a-script-in-the-stream"));
}
