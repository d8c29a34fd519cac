//! Bringing the mirror up to date with no more git processes than the changes need.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use knotless_core::oid::Oid;

use super::{CHECKS, CLAIMS, Forge, LOGS, OWN_CHECKS, RECORDS, REQUESTS};
use crate::git::{Listing, Remote};
use crate::util;

/// Past this many changed refs, one pattern is quicker than their names.
const BY_NAME: usize = 32;

impl Forge {
    /// Lists the remote, and fetches the refs that `wanted` picks once it knows the default branch.
    ///
    /// It changes nothing unless it succeeds, so every wanted ref that this forge shows can be read.
    pub async fn look(&mut self, wanted: impl Fn(&str, Option<&str>) -> bool) -> Result<()> {
        let mut tries = 0;
        loop {
            let (mut code, mut records) = self.list().await?;
            let named = code.head.take();
            let head = default_branch(named.as_deref(), &code);
            code.head.clone_from(&head);
            let fetched = async {
                self.open_mirror(&code, &records).await?;
                self.prune(&code, &records).await?;
                let (origin, keeper) = (self.code.clone(), self.records().clone());
                let wanted = |name: &str| wanted(name, head.as_deref());
                self.fetch(&origin, &mut code, wanted).await?;
                self.fetch(&keeper, &mut records, wanted).await
            };
            match fetched.await {
                // A ref may have gone between the listing and the fetch.
                Err(_) if tries == 0 => (tries, self.mirrored) = (1, None),
                Err(error) => return Err(error),
                Ok(()) => {
                    let own = self.own_checks_ref();
                    let others = |refs: &BTreeMap<String, Oid>| {
                        refs.iter()
                            .filter(|(name, _)| name.starts_with(CHECKS) && Some(*name) != own.as_ref())
                            .map(|(_, oid)| oid.clone())
                            .collect::<Vec<_>>()
                    };
                    if others(&records.refs) != others(&self.record_refs) {
                        self.found.clear();
                    }
                    (self.refs, self.record_refs, self.default_is_guessed) =
                        (Arc::new(code), records.refs, named != head);
                    return Ok(());
                }
            }
        }
    }

    /// All the code, and all records but logs and what the runner itself wrote.
    pub async fn look_as_runner(&mut self) -> Result<()> {
        let own = self.own_checks_ref().filter(|_| self.own_checks.is_some());
        self.look(|name, _| !name.starts_with(LOGS) && Some(name) != own.as_deref()).await
    }

    /// The default branch, for its trust file, and the records that a command reads.
    pub async fn look_as_reader(&mut self, also: &[&str]) -> Result<()> {
        self.look(|name, head| {
            Some(name) == head || name.starts_with(CHECKS) || name == REQUESTS || also.contains(&name)
        })
        .await
    }

    pub(super) async fn fetch_record(&mut self, name: &str) -> Result<()> {
        let (keeper, mut records) =
            (self.records().clone(), Listing { refs: self.record_refs.clone(), ..Listing::default() });
        self.fetch(&keeper, &mut records, |other| other == name).await?;
        self.record_refs = records.refs;
        Ok(())
    }

    fn own_checks_ref(&self) -> Option<String> {
        self.authority.own.as_ref().map(|(name, _)| format!("{CHECKS}{name}"))
    }

    async fn list(&self) -> Result<(Listing, Listing)> {
        let mut code = self.git.list(&self.code).await?;
        let mut records = match &self.elsewhere {
            Some(keeper) => self.git.list(keeper).await.with_context(|| format!("--records {keeper}"))?,
            None => code.clone(),
        };

        code.refs.retain(|name, _| is_code(name));
        records.refs.retain(|name, _| {
            [REQUESTS, CLAIMS].contains(&name.as_str()) || name.starts_with(CHECKS) || name.starts_with(LOGS)
        });
        Ok((code, records))
    }

    async fn open_mirror(&mut self, code: &Listing, records: &Listing) -> Result<()> {
        if self.mirrored.as_ref().is_some_and(|mirrored| !mirrored.refs.is_empty()) && self.git.dir.exists() {
            return Ok(());
        }
        let sha256 = code.refs.values().chain(records.refs.values()).any(Oid::is_sha256);
        let made = |error| anyhow::anyhow!("cannot make the mirror {}: {error}", self.git.dir.display());
        self.objects.close();
        self.git.init(sha256).map_err(made)?;
        if self.borrows {
            return self.git.borrow_from(&self.local_dirs()).map_err(made);
        }
        if !self.git.interactive {
            remove_locks(&self.git.dir);
        }
        let shown = self.git.show_refs(&[]).await;
        if let Err(error) = &shown {
            tracing::warn!("{}: its mirror is damaged, and is made anew: {error}", self.code);
            util::remove_tree(&self.git.dir);
            self.git.init(sha256).map_err(made)?;
            self.own_checks = None;
        }
        self.mirrored = Some(shown.unwrap_or_default());
        Ok(())
    }

    /// First, since `a` cannot be fetched while a deleted `a/b` is still there.
    async fn prune(&mut self, code: &Listing, records: &Listing) -> Result<()> {
        let Some(mirrored) = &mut self.mirrored else { return Ok(()) };
        let listed = |name: &String| code.refs.contains_key(name) || records.refs.contains_key(name);
        let is_gone = |name: &String| (is_code(name) || name.starts_with(RECORDS)) && !listed(name);
        let commands: String =
            mirrored.refs.keys().filter(|name| is_gone(name)).map(|name| format!("delete {name}\n")).collect();
        if !commands.is_empty() {
            self.git.call(["update-ref", "--stdin"]).input(commands).bytes().await?;
            mirrored.refs.retain(|name, _| !is_gone(name));
        }
        Ok(())
    }

    /// A ref may have moved since the listing, which is corrected to what was really fetched.
    async fn fetch(&mut self, remote: &Remote, listing: &mut Listing, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let own = self.own_checks_ref();
        let Some(mirrored) = &mut self.mirrored else { return Ok(()) };
        let is_here = |name: &String, oid| {
            mirrored.refs.get(name) == Some(oid)
                || Some(name) == own.as_ref() && mirrored.refs.get(OWN_CHECKS) == Some(oid)
        };
        let stale = listing.refs.iter().filter(|(name, oid)| wanted(name) && !is_here(name, oid));
        let stale: Vec<String> = stale.map(|(name, _)| name.clone()).collect();
        let names: Vec<&str> = stale.iter().map(String::as_str).collect();
        let Some(is_code) = names.first().map(|name| is_code(name)) else { return Ok(()) };
        let now = if is_code && names.len() > BY_NAME {
            self.git.fetch(remote, &["refs/heads/*", "refs/tags/*"], &["--prune", "--update-shallow"]).await?;
            self.git.call(["pack-refs", "--all"]).bytes().await?;
            self.git.show_refs(&[]).await?
        } else {
            // A command reads only a tip's files, so it does without history where the remote allows that.
            if !(is_code && self.git.interactive && self.git.fetch(remote, &names, &["--depth=1"]).await.is_ok()) {
                self.git.fetch(remote, &names, &["--update-shallow"]).await?;
            }
            self.git.show_refs(if names.len() > BY_NAME { &[] } else { &names }).await?
        };
        for name in stale {
            listing.peeled.remove(&name);
            listing.peeled.extend(now.peeled.get(&name).map(|commit| (name.clone(), commit.clone())));
            match now.refs.get(&name) {
                Some(oid) => listing.refs.insert(name, oid.clone()),
                None => listing.refs.remove(&name),
            };
        }
        mirrored.refs.extend(now.refs);
        Ok(())
    }

    /// Packs the mirror and drops what has long been unreachable, if git finds that worthwhile.
    pub fn housekeeping(&self) -> impl Future<Output = ()> + use<> {
        let settings = [
            // Each fetch and push reads every branch's tip, which is ten times slower while it is loose.
            "maintenance.loose-objects.auto=256",
            "gc.auto=6700",
            "gc.autoDetach=false",
            "gc.pruneExpire=3.days.ago",
            "pack.threads=1",
            "pack.windowMemory=32m",
        ];
        let call = self.git.call(settings.iter().flat_map(|setting| ["-c", setting]));
        let tasks = ["loose-objects", "pack-refs", "gc"].map(|task| format!("--task={task}"));
        let call = call.args(["maintenance", "run", "--auto", "--quiet"]).args(tasks);
        async {
            if let Err(error) = call.bytes().await {
                tracing::debug!("git maintenance: {error}");
            }
        }
    }
}

fn is_code(name: &str) -> bool {
    name.starts_with("refs/heads/") || name.starts_with("refs/tags/")
}

/// A new bare repository's `HEAD` often names a branch that nobody ever pushes.
fn default_branch(head: Option<&str>, listing: &Listing) -> Option<String> {
    let usual = ["refs/heads/main", "refs/heads/master"];
    let named = head.into_iter().chain(usual).find(|name| listing.refs.contains_key(*name));
    let branches: Vec<_> = listing.refs.keys().filter(|name| name.starts_with("refs/heads/")).collect();
    named.map(str::to_owned).or_else(|| if let [only] = branches[..] { Some(only.clone()) } else { None })
}

/// A killed git leaves them, and a runner's mirror has no other user.
fn remove_locks(dir: &Path) {
    for path in util::entries(dir) {
        if path.extension().is_some_and(|extension| extension == "lock") {
            let _ = std::fs::remove_file(path);
        } else if path.is_dir() && !path.ends_with("objects") {
            remove_locks(&path);
        }
    }
}
