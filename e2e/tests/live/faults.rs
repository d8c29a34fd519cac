//! Faults of the remote and of the host, alone and in a row: they delay work, and neither lose nor repeat it.

mod deploys;
mod fetches;
mod logs;
mod mirror;
mod queue;
mod records;
mod torn_looks;

use std::fs;
use std::path::{Path, PathBuf};

use e2e::{Home, World, patience, run, wait_within};

use crate::status_page::site::Site;

/// Counts how often its script has run on this machine.
struct Counter(PathBuf);

impl Counter {
    fn new(world: &World, name: &str) -> Self {
        let path = world.root().join(name);
        fs::write(&path, "").unwrap();
        Self(path)
    }

    fn script(&self) -> String {
        format!("echo >>{}", self.0.display())
    }

    fn count(&self) -> u64 {
        self.0.metadata().unwrap().len()
    }
}

/// Gives an address of the world's repository that `account` takes for one on another machine.
fn distant_url(world: &World, account: &Home) -> &'static str {
    const URL: &str = "distant://acme/app";
    let rewrite = format!("url.{}.insteadOf", world.url);
    run(account.command("git").args(["config", "--global", &rewrite, URL]), b"").exits(0);
    URL
}

#[track_caller]
fn wait_for_unhealthy(site: &Site, words: &[&str]) {
    wait_within(patience(), &format!("/healthz to fail with {words:?}"), || match site.get("/healthz") {
        answer if answer.status == 503 && answer.body.has(words) => Ok(()),
        answer => Err(answer.body.0),
    });
}

/// At any depth. A runner may be removing some meanwhile.
fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if entry.path().is_dir() {
            files.extend(files_under(&entry.path()));
        } else {
            files.push(entry.path());
        }
    }
    files
}
