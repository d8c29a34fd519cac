//! `knotless-run doctor`: each thing that it checks, and the fix that it names.

use e2e::{Kubeconfig, World, lab};

use crate::pulls::write_program;

#[test]
fn a_healthy_host_passes_after_a_real_smoke_job() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();

    world.doctor(&[]).exits(0).output().says(&[
        "kubeconfig",
        "token",
        "permission",
        "app.git",
        "disk",
        "job",
        "network policy",
    ]);

    assert_eq!(proxy.count(&["POST", "/jobs"]), 1);
    assert!(proxy.count(&["/exec"]) >= 1);
}

#[test]
fn a_missing_kubeconfig_is_named_and_the_rest_is_still_checked() {
    let world = World::on_kubernetes();

    let outcome = world.doctor(&["--kubeconfig", "absent.yaml"]).exits(1);

    outcome.output().says(&["absent.yaml", "--kubeconfig", "app.git", "disk"]);
}

#[test]
fn an_expired_token_points_to_the_refresher() {
    let Some(lab) = lab() else { return };
    let world = World::on_kubernetes();
    lab.with_token_life(&Kubeconfig::read(&world.kubeconfig()), -90_000, -3600).write(&world.kubeconfig());

    world.doctor(&[]).exits(1).output().says(&["expired", "knotless-refresh"]).lacks("eyJ");
}

#[test]
fn a_missing_permission_is_named() {
    let world = World::on_kubernetes();
    let patch = r#"[{"op":"replace","path":"/rules/2/verbs","value":["get"]}]"#;
    world.kubectl(&["patch", "role", "knotless-run", "--type=json", "-p", patch]);

    let output = world.doctor(&["--start-timeout", "20s"]).exits(1).output();

    assert!(output.says(&["knotless-refresh"]).lines_with(&["create", "pods/exec"]) > 0, "{output}");
}

#[test]
fn an_unreachable_repository_is_named() {
    let world = World::on_shell();

    world.doctor(&[&format!("file://{}/absent.git", world.root().display())]).exits(1).output().says(&["absent.git"]);
}

#[test]
fn a_disk_under_its_floor_is_named() {
    World::on_shell().doctor(&["--disk-floor", "1000TiB"]).exits(1).output().says(&["disk", "--disk-floor"]);
}

#[test]
fn a_smoke_job_that_cannot_run_gives_its_cause() {
    let world = World::on_kubernetes();

    world
        .doctor(&["--default-image", "lab.invalid/UPPER::1"])
        .exits(1)
        .output()
        .says(&["UPPER::1", "invalid reference"]);
}

#[test]
fn a_hook_that_refuses_the_records_is_quoted() {
    let world = World::on_shell();
    write_program(format!("{}/hooks/pre-receive", world.url).as_ref(), "echo only branches here; exit 1");

    world.doctor(&[]).exits(1).output().says(&["cannot push", "only branches here", "--records"]);
}

#[test]
fn the_trial_push_leaves_no_ref() {
    let world = World::on_shell();
    let before = world.remote_git(&["for-each-ref"]);

    world.doctor(&[]).exits(0).output().says(&["takes pushes"]);

    assert_eq!(world.remote_git(&["for-each-ref"]), before);
}

#[test]
fn a_memory_limit_is_advised_until_there_is_one() {
    let world = World::on_kubernetes();

    assert_eq!(world.doctor(&[]).exits(0).output().says(&["pass --memory"]).lines_with(&["warn", "memory"]), 1);
    world.doctor(&["--memory", "128Mi"]).exits(0).output().lacks("--memory");
}
