//! A working tree as a commit, made in a scratch repository so that the user's own is not written to.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use knotless_core::oid::Oid;
use knotless_core::workflow::{self, Parsed};

use crate::git::{self, Call, Git, Listing, Remote};
use crate::mirror::{Objects, read_workflows};
use crate::util;

pub struct Snapshot {
    /// The working tree's root.
    pub top: PathBuf,
    pub git: Git,
    pub commit: Oid,
    pub git_ref: String,
    pub refs: Arc<Listing>,
    pub slug: String,
    pub is_partial: bool,
}

impl Snapshot {
    pub async fn take(dir: &Path, scratch: &Path) -> Result<Self> {
        ensure!(dir.is_dir(), "it is not a folder");
        let dir = dir.canonicalize()?;
        let ask = async |args: &[&str]| Call::within(&dir, args).text().await.ok();
        let git = Git { dir: scratch.join("snapshot.git"), interactive: false };

        // A folder with workflows of its own inside a larger repository stands alone.
        let top = ask(&["rev-parse", "--show-toplevel"]).await.map(PathBuf::from);
        let Some(top) = top.filter(|top| *top == dir || !dir.join(workflow::DIR).is_dir()) else {
            git.init(false)?;
            let in_folder =
                |args: &[&str]| Call::within(&dir, args).env("GIT_DIR", &git.dir).env("GIT_WORK_TREE", &dir);
            let commit = commit_all(&git, in_folder, None).await?;
            return Ok(Self {
                git,
                commit,
                git_ref: "refs/heads/main".to_owned(),
                refs: Arc::default(),
                slug: slug(&dir),
                is_partial: false,
                top: dir,
            });
        };

        git.init(ask(&["rev-parse", "--show-object-format"]).await.as_deref() == Some("sha256"))?;
        git.borrow_from(&[dir.join(ask(&["rev-parse", "--git-common-dir"]).await.unwrap_or_default())])?;

        // A copy of the index knows which files are tracked though ignored, and which have not changed.
        let index = dir.join(ask(&["rev-parse", "--git-path", "index"]).await.unwrap_or_default());
        if let Ok(modified) = index.metadata().and_then(|index| index.modified()) {
            std::fs::copy(index, git.dir.join("index"))?;
            // By its time git tells which entries may have changed in the moment that it was written.
            std::fs::File::open(git.dir.join("index"))?.set_modified(modified)?;
        }

        let in_tree = |args: &[&str]| {
            Call::within(&top, args)
                .env("GIT_INDEX_FILE", git.dir.join("index"))
                .env("GIT_OBJECT_DIRECTORY", git.dir.join("objects"))
        };
        let head = ask(&["rev-parse", "--verify", "HEAD"]).await.and_then(|head| head.parse().ok());
        let commit = commit_all(&git, in_tree, head).await?;

        let all = Listing::parse(ask(&["show-ref"]).await.unwrap_or_default().as_bytes()).refs;
        // The checkout's `origin/` branches are the clone's own where it has them, and else its local ones.
        let name = |name: &str| match name.strip_prefix("refs/remotes/origin/") {
            Some(branch) => (branch != "HEAD").then(|| format!("refs/heads/{branch}")),
            None => (name.starts_with("refs/heads/") || name.starts_with("refs/tags/")).then(|| name.to_owned()),
        };
        let refs = Listing {
            head: ask(&["symbolic-ref", "refs/remotes/origin/HEAD"]).await.and_then(|head| name(&head)),
            refs: all.into_iter().filter_map(|(full, oid)| Some((name(&full)?, oid))).collect(),
            ..Listing::default()
        };

        let git_ref = ask(&["symbolic-ref", "HEAD"]).await.unwrap_or_else(|| "HEAD".to_owned());
        let origin = ask(&["remote", "get-url", "origin"]).await.and_then(|url| Remote::new(&url).ok());
        Ok(Self {
            git,
            commit,
            git_ref,
            refs: Arc::new(refs),
            slug: origin.map_or_else(|| slug(&top), |origin| origin.slug()),
            is_partial: ask(&["config", "--get-regexp", r"^remote\..*\.promisor$", "true"]).await.is_some(),
            top,
        })
    }

    pub async fn workflows(&self) -> Result<Vec<Parsed>> {
        read_workflows(&Objects::new(&self.git), &self.commit).await
    }
}

/// `HEAD` itself, where nothing has changed.
async fn commit_all(git: &Git, call: impl Fn(&[&str]) -> Call, head: Option<Oid>) -> Result<Oid> {
    call(&["add", "--all"]).bytes().await?;
    let tree = call(&["write-tree"]).oid().await?;
    match &head {
        Some(head) if git.call(["rev-parse", &format!("{head}^{{tree}}")]).oid().await? == tree => Ok(head.clone()),
        _ => {
            git.commit(&tree, &Vec::from_iter(&head), "The working tree\n", &git::identity(), util::now().seconds())
                .await
        }
    }
}

fn slug(dir: &Path) -> String {
    Remote::new(&dir.to_string_lossy()).map(|remote| remote.slug()).unwrap_or_default()
}
