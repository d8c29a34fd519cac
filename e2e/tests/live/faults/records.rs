//! After a rollback, a runner finds records of its own that it cannot read.

use std::fs;

use e2e::{PASSES, World, run};

const OWN_CHECKS: &str = "refs/knotless/checks/ci-1";

/// Puts the record at `path` in the next version, as a newer release would have.
fn raise_version(world: &World, path: &str) {
    let record = world.remote_git(&["show", &format!("{OWN_CHECKS}:{path}")]);
    let newer = record.replacen(r#""version":1"#, r#""version":2"#, 1);
    assert_ne!(newer, record);

    let message = world.remote_git(&["log", "-1", "--format=%B", OWN_CHECKS]);
    let data = |text: &str| format!("data {}\n{text}\n", text.len());
    let commit = format!("commit {OWN_CHECKS}\ncommitter a <a@b> 1 +0000\n{}from {OWN_CHECKS}^0\n", data(&message));
    let stream = format!("{commit}M 100644 inline {path}\n{}", data(&newer));
    run(world.user.command("git").current_dir(&world.url).arg("fast-import"), stream.as_bytes()).exits(0);

    // Or the runner would take the remote's copy for tampering, and put its own back.
    fs::remove_dir_all(world.state_dir("ci-1").join("mirrors")).unwrap();
}

#[test]
fn a_newer_checks_record_is_kept_when_its_commit_is_checked_on_another_ref() {
    let world = World::on_shell().with_workflow("ci", PASSES);
    let commit = world.tip("main");
    world.once(&[]).exits(0);
    let path = format!("{}/{commit}", &commit[..2]);
    raise_version(&world, &path);
    let blob = || world.tip(&format!("{OWN_CHECKS}:{path}"));
    let newer = blob();

    world.git(&["push", "-q", "origin", "main:refs/heads/topic"]);
    world.once(&[]).exits(0);

    assert_eq!(blob(), newer, "the newer record was overwritten");
    let checks = world.checks(&["--ref", "topic"]);
    assert_eq!(checks[0].passed().reference.as_deref(), Some("refs/heads/topic"));
}
