//! What `scripts/package.sh` puts in its packages. That they run is shown in e2e.

use std::process::Command;

use crate::stage::{OLD, Said, Stage, checkout, said};

fn package(stage: &Stage, version: &str) -> Said {
    let mut script = Command::new(checkout().join("scripts/package.sh"));
    said(script.arg("--bin-dir").arg(stage.release(version)).arg("--out").arg(&stage.root))
}

fn sh(stage: &Stage, script: &str) -> Said {
    said(Command::new("sh").current_dir(&stage.root).args(["-ec", script])).passes()
}

#[test]
fn both_packages_hold_the_programs_and_completions_and_match_their_checksums() {
    let stage = Stage::empty();

    package(&stage, OLD).passes();

    sh(&stage, "sha256sum --check SHA256SUMS").says(".deb: OK").says(".tar.gz: OK");
    for list in ["dpkg-deb --contents *.deb", "tar -tf *.tar.gz"] {
        sh(&stage, list)
            .says("/bin/knotless-refresh")
            .says("/share/bash-completion/completions/knotless-run")
            .says("/share/zsh/vendor-completions/_knotless-install")
            .says("/share/fish/vendor_completions.d/knotless-refresh.fish");
    }
}

#[test]
fn the_tarballs_wrapper_runs_its_own_installer() {
    let stage = Stage::empty();
    package(&stage, OLD).passes();
    sh(&stage, "tar -xf *.tar.gz && */deploy/install.sh --dry-run").says("knotless-install install --dry-run");
}

#[test]
fn a_packages_version_names_the_commit_and_any_dirt() {
    let stage = Stage::empty();

    package(&stage, "0.1.0 (cccccccccccccccc, dirty)").passes().says("dirty tree");

    sh(&stage, "dpkg-deb --field *.deb Version").says("0.1.0+").says(".gcccccccccccc.dirty");
}

#[test]
fn a_missing_binary_makes_no_package() {
    let stage = Stage::empty();
    std::fs::remove_file(stage.release(OLD).join("knotless-refresh")).unwrap();
    stage.unchanged_by(2, |stage| package(stage, OLD)).says("knotless-refresh");
}
