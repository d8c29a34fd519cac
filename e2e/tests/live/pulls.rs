//! Pulls, the merge queue and several runners, with the steps that their tests share.

mod checks;
mod commands;
mod ejections;
mod forged;
pub mod gitea;
mod hook;
mod killed;
mod landing;
mod maintainers;
mod remote_helper;
mod runners;
mod signing;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use e2e::{Check, Outcome, Repo, Text, World, wait_until};
use serde::Deserialize;

/// A runner's flags. The second does nothing on Kubernetes.
pub const PULLS: &[&str] = &["--pulls", "--unsafe-shell-pulls"];
pub const REQUESTS: &str = "refs/knotless/requests";

/// A workflow for pulls and batches of `main`, with `script` as its one step.
pub fn on_pull(script: &str) -> String {
    e2e::one_step(script).replacen("{push: }", "{pull: {base: main}}", 1)
}

/// `script` runs in batches alone.
pub fn in_batches(script: &str) -> String {
    on_pull(&format!("if test $KNOTLESS_RUN_REF = refs/heads/main; then\n{script}\nfi"))
}

/// Trusts the developer and the runner `ci-1`, and has `workflow` as `ci`.
pub fn ready(world: World, workflow: &str) -> World {
    world.with_trust(&["ci-1"]).with_workflow("ci", workflow)
}

/// What `show --json` prints.
#[derive(Debug, Deserialize)]
pub struct Pull {
    pub state: String,
    pub reason: Text,
    pub commit: Option<String>,
}

/// What a developer does with pulls, which go by their numbers.
pub trait Pulls {
    fn open_pull(&self, branch: &str, files: &[(&str, &str)]) -> String;
    fn ask(&self, command: [&str; 2], pull: &str) -> Outcome;
    fn pull(&self, pull: &str) -> Pull;
    fn wait_for_end(&self, pull: &str, state: &str) -> Pull;

    #[track_caller]
    fn queue(&self, pull: &str) {
        self.ask(["queue", "add"], pull).exits(0);
    }

    /// Opens and queues a pull that adds a file of its branch's name.
    #[track_caller]
    fn queue_new(&self, branch: &str) -> String {
        let pull = self.open_pull(branch, &[(branch, "new\n")]);
        self.queue(&pull);
        pull
    }

    /// Gives its squash commit.
    #[track_caller]
    fn wait_for_merge(&self, pull: &str) -> String {
        self.wait_for_end(pull, "merged").commit.unwrap()
    }

    #[track_caller]
    fn wait_for_ejection(&self, pull: &str) -> Text {
        self.wait_for_end(pull, "ejected").reason
    }
}

impl Pulls for Repo {
    /// Its title is `Add BRANCH`.
    #[track_caller]
    fn open_pull(&self, branch: &str, files: &[(&str, &str)]) -> String {
        self.push(branch, files.iter().copied());
        self.user.knotless(&["pull", "open", &self.url, "main", branch, &format!("Add {branch}")]).read()
    }

    #[track_caller]
    fn ask(&self, [noun, verb]: [&str; 2], pull: &str) -> Outcome {
        self.user.knotless(&[noun, verb, &self.url, pull])
    }

    #[track_caller]
    fn pull(&self, pull: &str) -> Pull {
        serde_json::from_str(&self.user.knotless(&["show", &self.url, pull, "--json"]).read()).unwrap()
    }

    #[track_caller]
    fn wait_for_end(&self, pull: &str, state: &str) -> Pull {
        let ended = self.wait_for_records(&format!("pull #{pull} to leave the queue"), || match self.pull(pull) {
            shown if shown.state == "queued" => Err(format!("{shown:?}")),
            shown => Ok(shown),
        });
        assert_eq!(ended.state, state, "{ended:?}");
        ended
    }
}

#[track_caller]
fn ended(repo: &Repo, flags: &[&str]) -> Check {
    repo.wait_for_check(flags, "has ended", Check::has_ended)
}

/// The subjects of what `main` has gained since `base`, oldest first.
#[track_caller]
pub fn landed(world: &World, base: &str) -> Vec<String> {
    let subjects = world.remote_git(&["log", "--reverse", "--format=%s", &format!("{base}..main")]);
    subjects.lines().map(str::to_owned).collect()
}

pub fn write_program(path: &Path, script: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, format!("#!/bin/sh\n{script}\n")).unwrap();
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
}

/// The developer's second clone, which reaches the repository by `url`.
fn clone_at(world: &World, url: &str) -> Repo {
    let mut repo = world.another_repo("elsewhere");
    repo.git(&["remote", "set-url", "origin", url]);
    repo.url = url.to_owned();
    repo
}

/// Holds scripts on this machine still, and counts them. Unlike a gate, it stays open once it is opened.
pub struct Hold(PathBuf);

impl Hold {
    pub fn new(world: &World) -> Self {
        let hold = Self(world.root().join("hold"));
        std::fs::write(&hold.0, "").unwrap();
        std::fs::write(hold.0.with_extension("arrivals"), "").unwrap();
        hold
    }

    pub fn script(&self) -> String {
        format!("echo >>{0}.arrivals; while test -e {0}; do sleep 0.1; done", self.0.display())
    }

    pub fn arrivals(&self) -> u64 {
        self.0.with_extension("arrivals").metadata().unwrap().len()
    }

    #[track_caller]
    pub fn wait_for(&self, arrivals: u64) {
        wait_until(&format!("{arrivals} script(s) to be held"), || self.arrivals() >= arrivals);
    }

    pub fn release(&self) {
        std::fs::remove_file(&self.0).unwrap();
    }
}
