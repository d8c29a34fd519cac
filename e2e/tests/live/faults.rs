//! Faults of the remote and of the host, alone and in a row: they delay work, and neither lose nor repeat it.

mod deploys;
mod fetches;
mod logs;
mod mirror;
mod queue;
mod records;

use std::fs;
use std::path::{Path, PathBuf};

use e2e::{Home, PATIENCE, World, run, wait_until, wait_within};

use crate::pulls::write_program;
use crate::status_page::site::Site;

const MAIN: &str = "refs/heads/main";
const CHECKS: &str = "refs/knotless/checks/";
const LOGS: &str = "refs/knotless/logs/";

/// The remote's `pre-receive` hook.
struct Hook(PathBuf);

impl Hook {
    /// Runs `script` in each push that moves a ref which starts with one of `prefixes`. Its failure refuses the push.
    fn on(world: &World, prefixes: &[&str], script: &str) -> Self {
        let path = Path::new(&world.url).join("hooks/pre-receive");
        let patterns: Vec<_> = prefixes.iter().map(|prefix| format!("-e ' {prefix}'")).collect();

        // Renamed into place, since a runner may be pushing.
        let staged = path.with_extension("new");
        write_program(&staged, &format!("grep -q {} || exit 0\n{script}", patterns.join(" ")));
        fs::rename(staged, &path).unwrap();
        Self(path)
    }

    /// As [`Hook::on`], for the first such push alone.
    fn once_on(world: &World, prefixes: &[&str], script: &str) {
        Self::on(world, prefixes, &format!("rm \"$0\"\n{script}"));
    }

    fn remove(self) {
        fs::remove_file(self.0).unwrap();
    }
}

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

/// A runner publishes its own record once it has looked at the repository.
#[track_caller]
fn wait_for_first_look(world: &World, runner: &str) {
    let checks = format!("{CHECKS}{runner}");
    wait_until(&format!("{runner} to publish"), || !world.remote_git(&["for-each-ref", &checks]).is_empty());
}

#[track_caller]
fn wait_for_unhealthy(site: &Site, words: &[&str]) {
    wait_within(PATIENCE, &format!("/healthz to fail with {words:?}"), || match site.get("/healthz") {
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
