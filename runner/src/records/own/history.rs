//! The short history of a runner's checks, and of its logs.
//!
//! Each commit has the one before as its parent, since git leaves out of a push only what parents share. Every so often
//! old records are pruned and the history is cut, in two steps: a bridge, whose parents are the old head and a new root
//! with the same tree; then, once the remote has the bridge and with it the root, a commit on that root alone.

use anyhow::{Context, Result};
use knotless_core::oid::Oid;

use super::OwnRecords;
use crate::git::{self, Change, Draft, Start};
use crate::mirror::Commit;
use crate::util::{self, lock};

pub(super) const MAX_HISTORY: u32 = 200;

/// Where the next commit goes.
pub(super) enum Next {
    Plain {
        start: Start,
        number: u32,
    },
    /// `prunes` unless the head is itself a bridge, which has yet to reach the remote.
    Bridge {
        head: Oid,
        tree: Oid,
        prunes: bool,
    },
}

impl Next {
    pub fn prunes(&self) -> bool {
        matches!(self, Self::Bridge { prunes: true, .. })
    }
}

pub(super) struct StoredFile {
    pub path: String,
    pub blob: Oid,
    pub size: u64,
}

impl OwnRecords {
    /// Also gives `base` back, if it is a commit: anyone can push anything to our refs.
    pub(super) async fn next_after(&self, remote_ref: &str, base: Option<&Oid>) -> Result<(Option<Oid>, Next)> {
        let objects = &self.records.mirror.objects;
        let commit = match base {
            Some(base) => objects.commit(base).await?,
            None => None,
        };
        let Some((head, commit)) = base.cloned().zip(commit) else {
            return Ok((None, Next::Plain { start: Start::Empty, number: 1 }));
        };

        let is_on_remote = lock(&self.on_remote).get(remote_ref) == Some(&head);
        let next = match (self.root_under(&commit).await?, number(&commit)) {
            (Some(root), _) if is_on_remote => Next::Plain { start: Start::Parent(root), number: 2 },
            (None, number @ ..MAX_HISTORY) => Next::Plain { start: Start::Parent(head.clone()), number: number + 1 },
            (root, _) => Next::Bridge { head: head.clone(), tree: commit.tree, prunes: root.is_none() },
        };
        Ok((Some(head), next))
    }

    /// Writes the commit, and sets the mirror's ref `name` to it.
    pub(super) async fn commit(&self, name: &str, next: Next, changes: &[Change]) -> Result<Oid> {
        let mirror = &self.records.mirror;
        let git = &mirror.git;
        let written = async {
            match next {
                Next::Plain { start, number } => {
                    git.import(Draft { name, start, message: &message(number), changes }).await
                }
                Next::Bridge { head, tree, .. } => {
                    let start = Start::Tree(tree);
                    let root = git.import(Draft { name, start, message: &message(1), changes }).await?;
                    let tree = mirror.objects.tree_of(&root).await?.context("a commit has no tree")?;

                    let time = util::now().seconds();
                    let bridge =
                        git.commit(&tree, &[&head, &root], &message(MAX_HISTORY), &git::identity(), time).await?;
                    git.set_ref(name, &bridge).await.map(|()| bridge)
                }
            }
        };
        mirror.write(written).await
    }

    /// The new root, if this is a bridge.
    async fn root_under(&self, commit: &Commit) -> Result<Option<Oid>> {
        let [_, second] = &commit.parents[..] else { return Ok(None) };
        let root = self.records.mirror.objects.commit(second).await?;
        Ok(root.filter(|root| root.parents.is_empty() && root.tree == commit.tree).map(|_| second.clone()))
    }

    /// A path that is not of our making is left out, and so left alone.
    pub(super) async fn files(&self, head: &Oid) -> Result<Vec<StoredFile>> {
        let mirror = &self.records.mirror;
        let listing = mirror.slow_bytes(mirror.git.call(["ls-tree", "-r", "-l", head.as_str()])).await?;
        let file = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "blob", blob, size, path] if !path.starts_with('"') => {
                Some(StoredFile { path: path.to_owned(), blob: blob.parse().ok()?, size: size.parse().ok()? })
            }
            _ => None,
        };
        Ok(String::from_utf8_lossy(&listing).lines().filter_map(file).collect())
    }
}

/// Every release counts the history by it.
fn message(number: u32) -> String {
    format!("knotless-run {number}")
}

fn number(commit: &Commit) -> u32 {
    let message = String::from_utf8_lossy(&commit.message);
    message.trim_end().rsplit(' ').next().and_then(|number| number.parse().ok()).unwrap_or(MAX_HISTORY)
}
