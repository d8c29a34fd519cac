use crate::stage::{ENV, NEW, RUNNER, Said, Stage, UNIT, write_program};

#[track_caller]
fn faults_after(damage: impl FnOnce(&Stage)) -> Said {
    let stage = Stage::installed();
    damage(&stage);
    stage.unchanged_by(1, |stage| stage.run(&["verify"]))
}

#[track_caller]
fn faults_of_env(text: &str) -> Said {
    faults_after(|stage| stage.write(ENV, text, 0o600))
}

#[test]
fn an_empty_root_does_not_verify() {
    Stage::empty().run(&["verify"]).exits(1).says("/usr/local/bin/knotless-run is missing");
}

#[test]
fn every_fault_is_named_at_once() {
    faults_after(|stage| {
        stage.chmod(ENV, 0o644);
        stage.chmod("etc/knotless/admin.kubeconfig", 0o640);
        stage.remove("usr/local/bin/knotless-refresh");
    })
    .says("/etc/knotless/env has mode 0644, and must have 0600")
    .says("/etc/knotless/admin.kubeconfig has mode 0640")
    .says("/usr/local/bin/knotless-refresh is missing");
}

#[test]
fn a_folder_in_which_the_admin_kubeconfig_could_be_replaced_is_a_fault() {
    faults_after(|stage| stage.chmod("etc/knotless", 0o777)).says("/etc/knotless has mode 0777");
}

#[test]
fn a_secrets_file_that_others_can_read_is_a_fault() {
    faults_after(|stage| stage.write("etc/knotless/run-secrets.json", "{}", 0o644)).says("run-secrets.json has mode");
}

#[test]
fn state_that_is_not_the_runners_is_a_fault() {
    faults_after(|stage| stage.write("etc/passwd", "knotless:x:64242:64242::/var/lib/knotless:/bin/false\n", 0o644))
        .says("/var/lib/knotless/state.json belongs to user")
        .says("must belong to knotless")
        .never_says("admin.kubeconfig");
}

#[test]
fn a_misspelt_key_in_a_unit_is_a_fault() {
    faults_after(|stage| stage.write(UNIT, &stage.read(UNIT).replace("ProtectSystem=", "ProtectSistem="), 0o644))
        .says("ProtectSistem");
}

#[test]
fn a_misspelt_key_in_the_timer_is_a_fault() {
    let timer = "etc/systemd/system/knotless-refresh-kubeconfig.timer";
    faults_after(|stage| stage.write(timer, &stage.read(timer).replace("OnCalendar", "OnCalender"), 0o644))
        .says("OnCalender");
}

#[test]
fn a_binary_that_is_not_the_named_release_is_a_fault() {
    faults_after(|stage| write_program(&stage.root.join(RUNNER), &format!("#!/bin/sh\necho 'knotless-run {NEW}'\n")))
        .says("is not what /etc/knotless/release names");
}

#[test]
fn shell_syntax_in_the_env_file_is_named_by_line_and_never_quoted() {
    faults_of_env("export A=hunter2\nB=hunter2 # why\nhunter2\nKNOTLESS_ARGS=$hunter2\n")
        .says("env:1: systemd ignores a line that starts with `export`")
        .says("env:2: a comment after a value")
        .says("env:3: expected NAME=value")
        .says("env:4: systemd expands no `$`")
        .never_says("hunter2");
}

#[test]
fn a_misspelt_variable_is_a_fault() {
    faults_of_env("KNOTLESS_ARG=--pulls\n").says("did you mean KNOTLESS_ARGS?");
}

#[test]
fn an_open_quote_among_the_flags_is_a_fault() {
    faults_of_env("KNOTLESS_ARGS=--name ada's\n").says("env:1: a quote in KNOTLESS_ARGS is never closed");
}

#[test]
fn the_refreshers_env_file_is_checked_too() {
    faults_after(|stage| stage.write("etc/knotless/refresh.env", "\nA=\"open\n", 0o600)).says("refresh.env:2:");
}
