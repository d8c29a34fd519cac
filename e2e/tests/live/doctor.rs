//! `knotless-run doctor`: each thing that it checks, and the fix that it names.

use e2e::{Kubeconfig, World, lab};

#[test]
fn a_healthy_host_passes_after_a_real_smoke_job() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();

    world.doctor(&[]).exits(0).output().says(&["kubeconfig", "token", "permission", "app.git", "disk", "job"]);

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
