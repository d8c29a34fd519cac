//! What users have stored must open in every later release, and what they have not must be left alone.

use std::fs;

use crate::{Desk, PASSES, says};

fn is_refused(name: &str, content: &str, why: &str) {
    let desk = Desk::with_repository(PASSES);
    desk.write(name, content);

    let output = desk.once("app", 2);

    says(&output, name);
    says(&output, why);
    assert_eq!(fs::read_to_string(desk.path(name)).unwrap(), content);
}

#[test]
fn a_newer_state_is_refused_and_kept() {
    is_refused("state/state.json", r#"{"format":"knotless-run-state","version":2}"#, "newer");
}

#[test]
fn another_programs_state_is_refused_and_kept() {
    is_refused("state/state.json", r#"{"repos":{}}"#, "another program's");
}

#[test]
fn newer_keys_are_refused_and_kept() {
    is_refused("state/secrets-key.json", r#"{"format":"knotless-run-keys","version":2}"#, "newer");
}

#[test]
fn another_programs_keys_are_refused_and_kept() {
    is_refused("state/secrets-key.json", r#"{"key":"x"}"#, "another program's");
}

#[test]
fn keys_of_version_1_give_the_same_public_key_for_ever() {
    let desk = Desk::new();
    desk.write(
        "state/secrets-key.json",
        &format!(r#"{{"format":"knotless-run-keys","version":1,"seed":"{}"}}"#, "00".repeat(32)),
    );
    assert_eq!(
        desk.run("key --state-dir state", 0).trim(),
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGjLjvTiDIXL1bonc4ozpKSmEPmzewixBE2EJL0MjXt3"
    );
}

/// The fixture has a run that a kill broke, so that every part of it has to be understood.
#[test]
fn a_state_of_version_1_is_carried_on_from() {
    let desk = Desk::with_repository(PASSES);
    let head = desk.command("git").args(["-C", "app", "rev-parse", "HEAD"]).output().unwrap().stdout;
    let state =
        include_str!("state-1.json").replace("REPOSITORY", desk.path("app").canonicalize().unwrap().to_str().unwrap());
    desk.write("state/state.json", &state.replace("COMMIT", String::from_utf8(head).unwrap().trim()));

    desk.once("app --name ci", 0);

    let attempts = desk.run("checks app --all", 1);
    says(&attempts, "the runner was killed during the run\nsuccess");
}

#[test]
fn somebodys_own_folder_is_not_taken_for_a_state_folder() {
    let desk = Desk::with_repository(PASSES);
    desk.write("state/work/thesis.txt", "the only copy");

    for _ in 0..2 {
        says(&desk.once("app", 2), "files of its own in work/");
    }

    assert_eq!(fs::read_to_string(desk.path("state/work/thesis.txt")).unwrap(), "the only copy");
}
