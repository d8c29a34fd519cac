//! A bare repository, and a developer's clone of it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::gate;
use crate::home::Home;
use crate::process::run;
use crate::wait::{patience, wait_within};

const LOOK_ANYWAY: Duration = Duration::from_secs(5);
/// Where the records are out of sight.
const LOOK_BLINDLY: Duration = Duration::from_millis(1500);

pub struct Repo {
    /// The bare repository's path, as the runner and the commands are given it.
    pub url: String,
    pub clone: PathBuf,
    /// The developer's account. It shares nothing with a runner's but the repository.
    pub user: Home,
    gates: PathBuf,
}

impl Repo {
    /// Makes `acme/NAME.git` under `root`, with one commit on `main`.
    pub(crate) fn new(root: &Path, name: &str, user: Home) -> Self {
        let (url, clone) = (format!("{}/acme/{name}.git", root.display()), root.join("clones").join(name));
        run(user.command("git").args(["init", "-q", "--bare", &url]), b"").exits(0);
        // Or each push, commit and fetch starts one more git, which finds nothing to tidy.
        run(user.command("git").args(["-C", &url, "config", "receive.autogc", "false"]), b"").exits(0);
        run(user.command("git").args(["clone", "-q", "--config", "maintenance.auto=false", &url]).arg(&clone), b"")
            .exits(0);
        let repo = Self { url, clone, user, gates: gate::folder(root) };
        repo.write("README.md", name);
        repo.commit("Start");
        repo.git(&["push", "-q", "origin", "main"]);
        repo
    }

    /// Commits `files` on `branch` and pushes it; gives the commit. A new branch starts at `main`.
    #[track_caller]
    pub fn push<'a>(&self, branch: &str, files: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
        self.switch(branch);
        files.into_iter().for_each(|(path, text)| self.write(path, text));
        let commit = self.commit(&format!("Change {branch}"));
        self.git(&["push", "-q", "origin", &format!("HEAD:refs/heads/{branch}")]);
        commit
    }

    /// Pushes `.knotless/workflows/NAME.yml` to `main`; gives the commit.
    #[track_caller]
    pub fn push_workflow(&self, name: &str, text: &str) -> String {
        self.push("main", [(format!(".knotless/workflows/{name}.yml").as_str(), text)])
    }

    /// Checks out the remote's `branch`, which a merge queue may have moved. Uncommitted changes come along.
    #[track_caller]
    pub fn switch(&self, branch: &str) {
        self.git(&["fetch", "-q", "--prune", "origin"]);
        let exists = !self.git(&["branch", "--remotes", "--list", &format!("origin/{branch}")]).is_empty();
        self.git(&["checkout", "-q", "-B", branch, &format!("origin/{}", if exists { branch } else { "main" })]);
    }

    /// Writes a file in the clone, with each [`GATE`](crate::GATE) in it made into shell text.
    pub fn write(&self, path: &str, text: &str) {
        let path = self.clone.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, gate::expand(text, &self.gates)).unwrap();
    }

    /// Commits all of the clone's changes, or none; gives the commit.
    #[track_caller]
    pub fn commit(&self, message: &str) -> String {
        self.git(&["add", "--all"]);
        self.git(&["commit", "-q", "--allow-empty", "-m", message]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// Where the remote's `name`, such as `main`, points now.
    #[track_caller]
    pub fn tip(&self, name: &str) -> String {
        self.remote_git(&["rev-parse", "--verify", name])
    }

    /// Waits for what the records will show. A look starts many processes, so unless a record ref of a repository
    /// on this machine has moved, it is repeated only now and then.
    #[track_caller]
    pub fn wait_for_records<T>(&self, what: &str, mut look: impl FnMut() -> Result<T, String>) -> T {
        let (folder, mut last) = (Path::new(&self.url).join("refs/knotless"), None::<(_, Instant, String)>);
        wait_within(patience(), what, || {
            // Git moves a ref by a rename, which changes its folder's time.
            let changed = ["", "checks", "logs"].map(|name| folder.join(name).metadata().ok()?.modified().ok());
            let pause = if folder.exists() { LOOK_ANYWAY } else { LOOK_BLINDLY };
            match &last {
                Some((before, when, seen)) if *before == changed && when.elapsed() < pause => Err(seen.clone()),
                _ => look().inspect_err(|seen| last = Some((changed, Instant::now(), seen.clone()))),
            }
        })
    }

    /// Runs git in the clone; gives its output, trimmed.
    #[track_caller]
    pub fn git(&self, arguments: &[&str]) -> String {
        run(self.user.command("git").current_dir(&self.clone).args(arguments), b"").read()
    }

    /// Runs git in the bare repository.
    #[track_caller]
    pub fn remote_git(&self, arguments: &[&str]) -> String {
        run(self.user.command("git").current_dir(&self.url).args(arguments), b"").read()
    }
}
