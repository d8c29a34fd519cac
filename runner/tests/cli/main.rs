//! The commands that need no cluster, as a user runs them.

mod flags;
mod library;
mod lint;
mod stored;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use assert_cmd::Command;
use tempfile::TempDir;

const PASSES: &str = "on: {push: }\nsteps: [{run: echo hello}]\n";

/// A folder that is also the home of every command run in it.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        for name in ["secrets.json", "hosts.json"] {
            desk.write(name, "{}");
            fs::set_permissions(desk.path(name), fs::Permissions::from_mode(0o600)).unwrap();
        }
        desk
    }

    /// With a repository `app` whose one workflow is `ci`.
    fn with_repository(workflow: &str) -> Self {
        let desk = Self::new();
        desk.write("app/.knotless/workflows/ci.yml", workflow);
        for args in [
            &["init", "-qb", "main"][..],
            &["add", "."],
            &["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qm."],
        ] {
            desk.command("git").args(["-C", "app"]).args(args).assert().success();
        }
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.0.path())
            .env_clear()
            .env("HOME", self.0.path())
            .env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    /// Asserts the exit status, and gives standard output and then standard error.
    #[track_caller]
    fn run(&self, line: &str, status: i32) -> String {
        let output = self
            .command(env!("CARGO_BIN_EXE_knotless-run"))
            .args(line.split(' '))
            .assert()
            .code(status)
            .get_output()
            .clone();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    #[track_caller]
    fn once(&self, more: &str, status: i32) -> String {
        self.run(
            &format!("--once --executor shell --secrets secrets.json --hosts hosts.json --state-dir state --disk-floor 0 {more}"),
            status,
        )
    }
}

#[track_caller]
fn says(output: &str, words: &str) {
    assert!(output.contains(words), "no {words:?} in:\n{output}");
}
