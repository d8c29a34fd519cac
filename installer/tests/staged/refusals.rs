//! Each refusal exits 2, names its cause and changes nothing.

use std::os::unix::fs::symlink;

use crate::stage::{ENV, OLD, REPO, RUNNER, STATE, Said, Stage, UNIT, write_program};

#[track_caller]
fn refused(stage: &Stage, arguments: &[&str]) -> Said {
    stage.unchanged_by(2, |stage| stage.install(arguments))
}

#[track_caller]
fn assert_foreign(path: &str, text: &str) {
    let stage = Stage::empty();
    stage.write(path, text, 0o600);
    refused(&stage, &[REPO]).says("another program's installation").says(path);
    stage.unchanged_by(2, |stage| stage.run(&["uninstall", "--purge"])).says(path);
}

#[test]
fn another_programs_binary_is_left_alone() {
    assert_foreign(RUNNER, "theirs");
}

#[test]
fn another_programs_unit_is_left_alone() {
    assert_foreign(UNIT, "[Service]\nExecStart=/opt/theirs\n");
}

#[test]
fn a_packaged_unit_of_the_same_name_is_not_shadowed() {
    assert_foreign("usr/lib/systemd/system/knotless-run.service", "[Service]\n");
}

#[test]
fn another_programs_env_file_is_left_alone() {
    assert_foreign(ENV, "KNOTLESS_APPVIEW=https://example.org\n");
}

#[test]
fn another_programs_state_is_left_alone() {
    assert_foreign(STATE, r#"{"cursor": 7}"#);
}

#[test]
fn somebody_elses_account_is_not_taken_over() {
    let stage = Stage::empty();
    stage.write("etc/passwd", "knotless:x:1000:1000::/home/knotless:/bin/sh\n", 0o644);
    refused(&stage, &[]).says("the user knotless, whose home is /home/knotless");
}

#[test]
fn a_short_lived_admin_certificate_needs_a_command_to_renew_it() {
    let stage = Stage::empty();
    let admin = stage.kubeconfig_with_certificate("1");

    refused(&stage, &["--admin-kubeconfig", &admin]).says("expires at").says("--admin-command");

    stage.install(&["--admin-kubeconfig", &admin, "--admin-command", "fetch"]).passes();
}

#[test]
fn a_lasting_admin_certificate_needs_no_command() {
    let stage = Stage::empty();
    stage.install(&["--admin-kubeconfig", &stage.kubeconfig_with_certificate("365")]).passes();
}

#[test]
fn an_installed_certificate_near_its_end_is_pointed_out_but_blocks_no_upgrade() {
    let stage = Stage::installed();
    let admin = std::fs::read_to_string(stage.kubeconfig_with_certificate("1")).unwrap();
    stage.write("etc/knotless/admin.kubeconfig", &admin, 0o600);
    stage.install(&[]).passes().says("expires at");
}

#[test]
fn a_broken_admin_kubeconfig_is_not_quoted() {
    let stage = Stage::empty();
    let admin = stage.given("admin", "users: [{user: {token: hunter2\n");
    refused(&stage, &["--admin-kubeconfig", &admin]).says(&admin).never_says("hunter2");
}

#[test]
fn a_missing_admin_kubeconfig_is_named() {
    refused(&Stage::empty(), &["--admin-kubeconfig", "nowhere"]).says("cannot read --admin-kubeconfig nowhere");
}

#[test]
fn an_admin_kubeconfig_that_would_not_work_as_a_copy_is_refused() {
    let stage = Stage::empty();
    stage.given("token", "lasting");
    refused(&stage, &["--admin-kubeconfig", &stage.kubeconfig("tokenFile: token")]).says("--flatten");
}

#[test]
fn a_credential_in_a_url_is_refused_without_being_printed() {
    refused(&Stage::empty(), &["https://ada:hunter2@example.org/app"]).says("git-credentials").never_says("hunter2");
}

#[test]
fn a_line_break_cannot_add_a_variable_to_the_env_file() {
    refused(&Stage::empty(), &["--", "--name", "a\nLD_PRELOAD=x"]).says("control character");
}

#[test]
fn once_is_refused_for_a_service() {
    refused(&Stage::empty(), &["--", "--once"]).says("--once");
}

#[test]
fn a_state_folder_that_the_unit_could_not_write_to_is_refused() {
    refused(&Stage::empty(), &["--", "--state-dir", "/srv/state"]).says("--state-dir");
}

#[test]
fn a_drain_that_would_outlast_the_stop_timeout_is_refused() {
    refused(&Stage::empty(), &["--", "--drain-timeout", "20m"]).says("--drain-timeout");
}

#[test]
fn a_faulty_env_file_stops_an_upgrade_before_it_starts() {
    let stage = Stage::installed();
    stage.write(ENV, "export KNOTLESS_ARGS=--pulls\n", 0o600);
    refused(&stage, &[]).says("/etc/knotless/env:1:");
}

#[test]
fn a_private_key_is_not_taken_for_known_hosts() {
    let other = Stage::installed();
    let key = other.root.join("etc/knotless/ssh/id_ed25519");
    refused(&Stage::empty(), &["--known-hosts", key.to_str().unwrap()]).says("is not a known_hosts file");
}

#[test]
fn a_missing_binary_is_named() {
    let stage = Stage::empty();
    std::fs::remove_file(stage.release(OLD).join("knotless-refresh")).unwrap();
    refused(&stage, &[]).says("knotless-refresh").says("--bin-dir");
}

#[test]
fn a_binary_that_does_not_run_replaces_nothing() {
    let stage = Stage::installed();
    write_program(&stage.release(OLD).join("knotless-run"), "#!/bin/sh\necho 'GLIBC_9 not found' >&2; exit 1\n");
    refused(&stage, &[]).says("does not run on this host").says("GLIBC_9");
}

#[test]
fn a_link_out_of_the_root_is_not_followed() {
    let (stage, outside) = (Stage::empty(), Stage::empty());
    symlink(&outside.root, stage.root.join("etc")).unwrap();

    refused(&stage, &[]).says("leads out of --root");

    assert_eq!(outside.snapshot().len(), 1);
}

#[test]
fn a_link_in_place_of_the_state_does_not_hand_its_target_to_the_runner() {
    let stage = Stage::installed();
    stage.remove(STATE);
    symlink("../../../etc/knotless/admin.kubeconfig", stage.root.join(STATE)).unwrap();
    refused(&stage, &[]).says("state.json is a symbolic link");
}

#[test]
fn two_installers_do_not_work_at_once() {
    let stage = Stage::empty();
    let held = std::fs::File::open(&stage.root).unwrap();
    held.lock().unwrap();
    refused(&stage, &[]).says("another knotless-install");
}
