//! The mirrors of submodules. Each is fetched only when it lacks a commit, and is evicted like a cache.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};
use knotless_core::oid::Oid;
use tokio::sync::{Mutex as Turn, OwnedMutexGuard};

use super::{Allowed, Mirror, NoRoom, Owner, is_code};
use crate::disk::Disk;
use crate::git::Remote;
use crate::util::lock;

pub struct SideMirrors {
    pub allowed: Allowed,
    /// By address. They stay open, since opening one walks all of its objects.
    mirrors: Mutex<HashMap<String, Arc<Turn<Mirror>>>>,
}

impl SideMirrors {
    pub fn new(allowed: Allowed) -> Self {
        Self { allowed, mirrors: Mutex::default() }
    }

    /// For one user at a time.
    pub async fn take(&self, remote: &Remote, disk: &Arc<Disk>) -> OwnedMutexGuard<Mirror> {
        let mirror = {
            let mut mirrors = lock(&self.mirrors);
            // Commits choose the addresses, so those that led nowhere are forgotten.
            mirrors.retain(|_, mirror| {
                Arc::strong_count(mirror) > 1 || mirror.try_lock().is_ok_and(|it| it.git.dir.exists())
            });
            let new = || {
                Mirror::new(
                    disk.mirror(&format!("submodule {remote}")),
                    remote.to_string(),
                    Owner::Runner(disk.clone()),
                )
            };
            mirrors.entry(remote.to_string()).or_insert_with(|| Arc::new(Turn::new(new()))).clone()
        };
        mirror.lock_owned().await
    }
}

impl Mirror {
    /// By way of the branches and tags. Asked for by its id, a remote would also hand out what is under `refs/knotless/`.
    pub async fn fetch_commit(&self, remote: &Remote, commit: &Oid) -> Result<()> {
        if self.git.dir.exists() {
            self.open(Some(commit)).await?;
            self.mark_fetched()?;
            if self.leads_to(commit).await? {
                return Ok(());
            }
        }

        let mut listing = self.list(remote).await?;
        self.open(Some(commit)).await?;
        // A run that is cancelled drops its fetch at any point.
        lock(&self.state).has_leftovers = true;
        self.remove_leftovers().await;
        self.prune(|name| !listing.refs.contains_key(name)).await?;
        let head = listing.head.clone();
        let unfetched = self.fetch_code(remote, &mut listing, head.as_deref(), is_code).await?;
        self.mark_fetched()?;
        self.pack().await;

        if !self.leads_to(commit).await? {
            self.confirm_whole().await?;
            ensure!(unfetched.is_empty(), NoRoom);
            bail!("no branch or tag of {remote} has the commit {}; push it there", commit.short());
        }
        Ok(())
    }

    async fn leads_to(&self, commit: &Oid) -> Result<bool> {
        let beyond = self.git.call([
            "rev-list",
            "--max-count=1",
            &format!("{commit}^{{commit}}"),
            "--not",
            "--branches",
            "--tags",
        ]);
        let beyond = beyond.output().await?;
        Ok(beyond.status.success() && beyond.stdout.is_empty())
    }
}
