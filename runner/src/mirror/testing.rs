//! A repository and a runner's mirror of it, for tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use knotless_core::oid::Oid;
use tempfile::TempDir;

use super::{Mirror, Owner, Unfetched, is_code};
use crate::disk::Disk;
use crate::git::Remote;

pub const MAIN: &str = "refs/heads/main";

/// A working tree, whose `.git` is the remote.
pub struct Origin {
    pub root: TempDir,
    pub remote: Remote,
}

impl Origin {
    pub fn new(object_format: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let tree = root.path().join("origin");
        fs::create_dir(&tree).unwrap();
        git(&tree, &["init", "-q", "-b", "main", &format!("--object-format={object_format}")]);

        let origin = Self { remote: Remote::new(tree.to_str().unwrap()).unwrap(), root };
        origin.commit(&[("README", b"hello")]);
        origin
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("origin").join(name)
    }

    #[track_caller]
    pub fn git(&self, arguments: &[&str]) -> String {
        git(&self.path(""), arguments)
    }

    pub fn commit(&self, files: &[(&str, &[u8])]) -> Oid {
        for (name, bytes) in files {
            fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
            fs::write(self.path(name), bytes).unwrap();
        }
        self.git(&["add", "--all"]);
        self.git(&["commit", "-q", "--allow-empty", "-m", "change"]);
        self.oid("HEAD")
    }

    #[track_caller]
    pub fn oid(&self, name: &str) -> Oid {
        self.git(&["rev-parse", name]).parse().unwrap()
    }

    pub fn mirror(&self, floor: u64) -> Mirror {
        let name = self.remote.to_string();
        let disk = Disk::open(&self.root.path().join("state"), floor, u64::MAX, std::slice::from_ref(&name)).unwrap();
        Mirror::new(disk.mirror(&name), name, Owner::Runner(disk))
    }
}

#[track_caller]
fn git(dir: &Path, arguments: &[&str]) -> String {
    let mut command = Command::new("git");
    command.current_dir(dir).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    let output =
        command.args(["-c", "user.name=a", "-c", "user.email=a@example.org"]).args(arguments).output().unwrap();
    assert!(output.status.success(), "git {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

pub async fn look(mirror: &Mirror, origin: &Origin) -> Result<Unfetched> {
    let mut listing = mirror.list(&origin.remote).await?;
    listing.retain(is_code);
    mirror.open(listing.refs.values().next()).await?;
    let unfetched = mirror.fetch_code(&origin.remote, &mut listing, Some(MAIN), |_| true).await?;
    mirror.mark_fetched().map(|()| unfetched)
}

pub async fn fetched(origin: &Origin) -> Mirror {
    let mirror = origin.mirror(0);
    look(&mirror, origin).await.unwrap();
    mirror
}

/// It does not compress.
pub fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    getrandom::fill(&mut noise).unwrap();
    noise
}
