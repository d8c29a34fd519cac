//! Steps that the tests of secrets, caches and artifacts share.

use e2e::{Check, Outcome, Repo, Text, World, binary, run};
use serde_json::{Value, json};

/// Its step prints the digest of `TOKEN`, which masking leaves alone, or `unset`.
pub const SHOWS_TOKEN: &str = r#"
on: {push: {refs: [refs/*]}, pull: }
secrets: [TOKEN]
steps:
- run: if test -n "${TOKEN+set}"; then printf %s "$TOKEN" | sha256sum; else echo unset; fi
"#;

/// What a quoting or trimming fault would change.
pub const AWKWARD: &str = " it's \"quoted\" $HOME $(id) `id` $$ \\n %s é\r\n\tsecond line\n\n";

/// What [`SHOWS_TOKEN`] prints for `value`.
pub fn digest(world: &World, value: &str) -> String {
    run(&mut world.user.command("sha256sum"), value.as_bytes()).read()
}

/// Writes the operator's file, with these secrets for the world's repository.
pub fn grant(world: &World, secrets: Value) {
    std::fs::write(world.secrets_file(), json!({ &world.url: secrets }).to_string()).unwrap();
}

/// Runs `secret set`, once a runner has published its key.
#[track_caller]
pub fn seal(repo: &Repo, name: &str, value: &str, flags: &[&str]) -> Outcome {
    e2e::wait_for("a runner to publish its key", || {
        let mut command = repo.user.command(binary("knotless-run"));
        let outcome = run(command.args(["secret", "set", &repo.url, name]).args(flags), value.as_bytes());
        (!outcome.stderr.contains("no trusted runner has published")).then_some(outcome)
    })
}

/// Waits for `workflow` to pass at `commit`, and gives its log.
#[track_caller]
pub fn passed(repo: &Repo, commit: &str, workflow: &str) -> Text {
    let (check, log) = (repo.result(commit, workflow), repo.log(commit, workflow));
    assert_eq!(check.status, "success", "{log}");
    log
}

/// Opens a pull of `branch` into `main`; gives its number.
#[track_caller]
pub fn open_pull(world: &World, branch: &str) -> String {
    world.knotless(&["pull", "open", &world.url, "main", branch, "Change it"]).read()
}

/// Waits for `workflow` to pass on a pull, and gives its log.
#[track_caller]
pub fn pull_passed(world: &World, pull: &str, workflow: &str) -> Text {
    let flags = ["--pull", pull, "--workflow", workflow];
    let check = world.wait_for_check(&flags, "has ended", Check::has_ended);
    let log = world.checks_command(&[&flags[..], &["--log"]].concat()).stdout;
    assert_eq!(check.status, "success", "{log}");
    // The check's own line follows its log.
    Text(log.trim_end().rsplit_once('\n').unwrap_or_default().0.to_owned())
}

/// Queues a pull and waits until it lands; gives the commit.
#[track_caller]
pub fn land(world: &World, pull: &str) -> String {
    let before = world.tip("main");
    world.knotless(&["queue", "add", &world.url, pull]).exits(0);
    e2e::wait_for("the pull to land", || Some(world.tip("main")).filter(|tip| *tip != before))
}

#[track_caller]
pub fn rerun(world: &World, git_ref: &str, workflow: &str) -> Outcome {
    world.knotless(&["rerun", &world.url, "--ref", git_ref, "--workflow", workflow])
}

/// Pushes several workflows to `main` in one commit.
#[track_caller]
pub fn push_workflows(world: &World, workflows: &[(&str, &str)]) -> String {
    let paths: Vec<_> = workflows.iter().map(|(name, _)| format!(".knotless/workflows/{name}.yml")).collect();
    world.push("main", paths.iter().zip(workflows).map(|(path, (_, text))| (path.as_str(), *text)))
}
