//! Upgrade, rollback, uninstall, and failing halfway.

use std::process::Command;

use crate::stage::{ENV, NEW, OLD, REPO, RUNNER, STATE, Stage, UNIT, said, write_program};

const RELEASE: &str = "etc/knotless/release";
const MISSPELT: (&str, &str) = ("etc/systemd/system/knotless-run.service.d/mine.conf", "[Service]\nNise=5\n");

fn upgraded() -> Stage {
    let stage = Stage::installed();
    stage.install_version(NEW, &[]).passes();
    stage
}

fn kept(stage: &Stage) -> [String; 4] {
    [ENV, STATE, "etc/knotless/admin.kubeconfig", "etc/knotless/ssh/id_ed25519"].map(|path| stage.read(path))
}

#[test]
fn an_upgrade_replaces_the_binaries_and_keeps_the_rest() {
    let stage = Stage::installed();
    let before = kept(&stage);

    stage.install_version(NEW, &[]).passes().says(&format!("goes back to {OLD}"));

    assert!(stage.read(RUNNER).contains(NEW) && stage.read(RELEASE).contains(NEW));
    assert_eq!(kept(&stage), before);
    assert!(stage.snapshot().keys().all(|path| path.extension().is_none_or(|end| end != "undo")));
}

#[test]
fn a_rollback_brings_back_the_binaries_and_the_units() {
    let stage = Stage::installed();
    let old_unit = stage.read(UNIT).replace("RestartSec=5", "RestartSec=6");
    stage.write(UNIT, &old_unit, 0o644);
    stage.install_version(NEW, &[]).passes();
    assert_ne!(stage.read(UNIT), old_unit);

    stage.run(&["rollback"]).passes();

    assert_eq!(stage.read(UNIT), old_unit);
    assert!(stage.read("usr/local/bin/knotless-refresh").contains(OLD));
    stage.run(&["verify"]).passes().says(OLD);
}

#[test]
fn the_installed_installer_keeps_the_units_of_a_rollback() {
    let stage = Stage::installed();
    stage.write(UNIT, &stage.read(UNIT).replace("RestartSec=5", "RestartSec=6"), 0o644);
    stage.install_version(NEW, &[]).passes();
    stage.run(&["rollback"]).passes();
    let installer = stage.root.join("usr/local/bin/knotless-install");
    said(Command::new("install").arg(env!("CARGO_BIN_EXE_knotless-install")).arg(&installer)).passes();

    stage.unchanged_by(0, |stage| said(Command::new(installer).arg("install").arg("--root").arg(&stage.root)));
}

#[test]
fn a_second_rollback_undoes_the_first() {
    upgraded().unchanged_by(0, |stage| {
        stage.run(&["rollback"]).passes();
        stage.run(&["rollback"])
    });
}

#[test]
fn repeating_an_upgrade_keeps_the_way_back() {
    let stage = upgraded();
    stage.install_version(NEW, &[]).passes();
    stage.run(&["rollback"]).passes().says(&format!("Rolled back to knotless-run {OLD}"));
}

#[test]
fn an_upgrade_that_was_cut_short_is_finished_and_keeps_the_way_back() {
    let stage = upgraded();
    // As if killed just after the runner's binary was replaced.
    write_program(
        &stage.root.join("usr/local/bin/knotless-refresh"),
        &stage.read("usr/local/lib/knotless/previous/knotless-refresh"),
    );
    stage.write(RELEASE, &stage.read("usr/local/lib/knotless/previous/release"), 0o644);

    stage.install_version(NEW, &[]).passes();

    stage.run(&["rollback"]).passes();
    assert!(stage.read(RUNNER).contains(OLD));
}

#[test]
fn there_is_no_rollback_before_an_upgrade() {
    Stage::installed().unchanged_by(2, |stage| stage.run(&["rollback"])).says("only an upgrade keeps one");
}

#[test]
fn a_dry_run_of_a_rollback_or_a_purge_changes_nothing() {
    let stage = upgraded();
    stage.unchanged_by(0, |stage| stage.run(&["--dry-run", "rollback"])).says("write /usr/local/bin/knotless-run");
    stage.unchanged_by(0, |stage| stage.run(&["--dry-run", "uninstall", "--purge"])).says("delete /var/lib/knotless");
}

#[test]
fn an_upgrade_that_fails_halfway_leaves_the_old_installation() {
    let stage = upgraded();
    stage.write(MISSPELT.0, MISSPELT.1, 0o644);
    stage.chmod(ENV, 0o640);

    stage
        .unchanged_by(1, |stage| stage.install_version("0.3.0 (cccc)", &["--allow-docker", "--", "--pulls"]))
        .says("write /usr/local/bin/knotless-run")
        .says("Nise")
        .says("put back as it was");
}

#[test]
fn a_first_install_that_fails_halfway_leaves_nothing() {
    let stage = Stage::empty();
    stage.write(MISSPELT.0, MISSPELT.1, 0o644);
    stage.unchanged_by(1, |stage| stage.install(&[REPO])).says("make the ssh key");
}

#[test]
fn uninstall_keeps_configuration_and_state_for_the_next_install() {
    let stage = upgraded();
    let before = kept(&stage);

    stage.run(&["uninstall"]).passes().says("--purge");

    assert!(![RUNNER, UNIT, RELEASE, "usr/local/lib/knotless"].iter().any(|path| stage.has(path)));
    stage.install(&[]).passes();
    assert_eq!(kept(&stage), before);
}

#[test]
fn a_purge_leaves_no_file_even_after_a_plain_uninstall() {
    let stage = upgraded();
    stage.install_version(NEW, &["--allow-docker"]).passes();
    stage.run(&["uninstall"]).passes();

    stage.run(&["uninstall", "--purge"]).passes();

    let left: Vec<_> = stage
        .snapshot()
        .into_keys()
        .filter(|path| !path.is_dir() || path.to_str().unwrap().contains("knotless"))
        .collect();
    assert!(left.is_empty(), "{left:?}");
}

#[test]
fn uninstalling_nothing_is_no_error() {
    Stage::empty().unchanged_by(0, |stage| stage.run(&["uninstall", "--purge"])).says("not installed");
}
