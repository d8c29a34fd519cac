//! What users have stored must open in every later release, and what they have not must be left alone.

use std::fs;

use crate::{Desk, PASSES, says};

/// The address under which `released/make.sh` made its files.
const RELEASED: &str = "released://acme/app";

/// With the state folder and the repository that the first release wrote.
fn as_released() -> Desk {
    let desk = Desk::new();
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/released");
    desk.command("cp").args(["-R", &format!("{stored}/state"), "state"]).assert().success();

    desk.command("git").args(["init", "-qb", "main", "--bare", "app.git"]).assert().success();
    let export = fs::read(format!("{stored}/repository.export")).unwrap();
    desk.command("git").args(["-C", "app.git", "fast-import"]).write_stdin(export).assert().success();
    desk.write(".gitconfig", &format!("[url \"{}\"]\ninsteadOf = {RELEASED}\n", desk.path("app.git").display()));
    desk
}

fn tip_of_main(desk: &Desk) -> String {
    let output = desk.command("git").args(["-C", "app.git", "rev-parse", "main"]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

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
fn a_released_check_and_its_log_are_read_before_and_after_a_runner_has_published_more() {
    let desk = as_released();
    let (read, line) = (format!("checks {RELEASED} --workflow build --log"), format!("built {}", tip_of_main(&desk)));
    says(&desk.run(&read, 0), &line);

    let log = desk.once(&format!("{RELEASED} --name ci-1"), 0);

    assert!(!log.contains("starting build"), "{log}");
    says(&desk.run(&read, 0), &line);
}

#[test]
fn a_released_runs_artifacts_are_found() {
    let desk = as_released();
    let commit = tip_of_main(&desk);

    desk.run(&format!("artifacts {RELEASED} --state-dir state --commit {commit} --workflow build --out out"), 0);

    assert_eq!(fs::read_to_string(desk.path("out/builds")).unwrap(), format!("built {commit}\n"));
}

#[test]
fn a_released_pending_check_is_run() {
    let desk = as_released();
    let read = format!("checks {RELEASED} --ref topic --workflow second --all --log");
    desk.run(&read, 1);

    let log = desk.once(&format!("{RELEASED} --name ci-1"), 0);

    assert!(!log.contains("starting first"), "{log}");
    says(&desk.run(&read, 0), "\nat last\n");
}

#[test]
fn a_released_queued_pull_lands_and_its_deploy_is_given_the_sealed_secret() {
    let desk = as_released();
    says(&desk.run(&format!("show {RELEASED} 1"), 0), "queued");

    desk.once(&format!("{RELEASED} --name ci-1 --pulls --unsafe-shell-pulls"), 0);

    let shown = desk.run(&format!("show {RELEASED} 1 --json"), 0);
    says(&shown, "merged");
    says(&shown, &tip_of_main(&desk));
    says(&desk.run(&format!("checks {RELEASED} --workflow deploy"), 0), "success");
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
