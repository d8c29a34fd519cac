//! Writing a runner's checks and logs: first into its mirror, then, when the remote allows, out.
//!
//! Each commit has the one before as its parent, so that git sends only the difference. Every so often the history is
//! cut off and old records are pruned, which keeps both refs bounded.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::Result;
use knotless_core::cause::Kind;
use knotless_core::check::{Check, CheckId, LogRef};
use knotless_core::oid::Oid;
use knotless_core::record::{self, Checks, Profile};
use sha2::{Digest, Sha256};

use super::checks::{PROFILE, path_of};
use super::{Forge, OWN_CHECKS, OWN_LOGS};
use crate::git::{Content, Draft, Pushed, Start};
use crate::secrets::Keys;
use crate::util;

const MAX_HISTORY: u32 = 200;
const DAY_MS: u64 = 24 * 3600 * 1000;
/// A check of a branch's or a tag's present commit is kept whatever its age.
const CHECKS_KEPT_MS: u64 = 90 * DAY_MS;
const LOGS_KEPT_MS: u64 = 30 * DAY_MS;
const LOGS_KEPT_BYTES: u64 = 128 << 20;

pub enum Update {
    Put {
        check: Box<Check>,
        log: PathBuf,
    },
    /// Takes back a placeholder, now that another runner's check stands.
    Withdraw(CheckId),
}

pub struct Publisher {
    runner: String,
    logs: Option<Oid>,
    /// How many commits the checks ref has.
    history: u32,
    /// How far the logs of pending checks have been written.
    written: HashMap<CheckId, Written>,
    /// As last recorded, if it is valid under the present trust.
    pub profile: Option<Profile>,
}

#[derive(Clone, Default)]
struct Written {
    hash: Sha256,
    bytes: u64,
    chunks: u32,
}

type Changes = Vec<(String, Option<Content>)>;

impl Publisher {
    /// Carries on from the mirror or from the remote, whichever is later: either may have been lost or restored.
    pub async fn resume(forge: &mut Forge, runner: &str) -> Result<Self> {
        let mut this =
            Self { runner: runner.to_owned(), logs: None, history: 0, written: HashMap::new(), profile: None };
        let [checks_ref, logs_ref] = Forge::refs_of(runner);
        let (local, remote) = (forge.objects.resolve(OWN_CHECKS).await?, forge.record_refs.get(&checks_ref).cloned());
        let mut age = async |head: &Option<Oid>| match head {
            Some(head) => anyhow::Ok(Some(forge.profile_at(runner, head).await?.map(|profile| profile.alive_until))),
            None => Ok(None),
        };
        let checks = if local != remote && age(&remote).await? > age(&local).await? {
            forge.fetch_record(&logs_ref).await?;
            this.logs = forge.record_refs.get(&logs_ref).cloned();
            remote
        } else {
            this.logs = forge.objects.resolve(OWN_LOGS).await?;
            local
        };
        if let Some(head) = checks
            && let Some(commit) =
                forge.objects.read(head.as_str(), 4096).await?.filter(|object| object.kind == "commit")
        {
            this.history = String::from_utf8_lossy(&commit.bytes)
                .rsplit(' ')
                .next()
                .and_then(|n| n.parse().ok())
                .unwrap_or(MAX_HISTORY);
            this.profile = forge.profile_at(runner, &head).await?;
            forge.own_checks = Some(head);
        }
        forge.found.clear();
        Ok(this)
    }

    pub fn log_bytes(&self, id: &CheckId) -> u64 {
        self.written.get(id).map_or(0, |written| written.bytes)
    }

    /// Into the mirror. Nothing changes unless all of it does.
    pub async fn record(
        &mut self,
        forge: &mut Forge,
        keys: &Keys,
        updates: Vec<Update>,
        profile: Profile,
    ) -> Result<()> {
        let cut = self.history >= MAX_HISTORY;
        let (mut checks, mut logs) = if cut { self.expired(forge).await? } else { Default::default() };
        let (mut by_commit, mut written) = (BTreeMap::<Oid, Vec<Check>>::new(), self.written.clone());
        for update in updates {
            let id = match &update {
                Update::Put { check, .. } => check.id.clone(),
                Update::Withdraw(id) => id.clone(),
            };
            if !by_commit.contains_key(&id.target.commit) {
                by_commit.insert(id.target.commit.clone(), self.recorded(forge, &id.target.commit).await?);
            }
            let siblings = by_commit.entry(id.target.commit.clone()).or_default();
            let old = siblings.iter().position(|check| check.id == id).map(|index| siblings.remove(index));
            match update {
                Update::Withdraw(_) => {
                    siblings.extend(old.filter(|old| old.status.has_ended() && old.cause != Some(Kind::NoRunner)))
                }
                Update::Put { mut check, log } => {
                    let progress = written.entry(id.clone()).or_default();
                    check.log = progress.extend(&check, &log, &mut logs).or(old.and_then(|old| old.log));
                    if check.status.has_ended() {
                        written.remove(&id);
                    }
                    siblings.push(*check);
                }
            }
        }
        let repository = forge.authority.repository().map(str::to_owned);
        checks.push((PROFILE.to_owned(), Some(Content::Bytes(keys.sign(&profile, repository.as_deref()).into()))));
        for (commit, siblings) in by_commit {
            forge.found.remove(&commit);
            let signed = (!siblings.is_empty()).then(|| keys.sign(&Checks(siblings), repository.as_deref()));
            checks.push((path_of(&commit), signed.map(|text| Content::Bytes(text.into()))));
        }

        let history = if cut { 1 } else { self.history + 1 };
        let mut drafts = Vec::new();
        for (name, head, changes) in
            [(OWN_CHECKS, forge.own_checks.clone(), checks), (OWN_LOGS, self.logs.clone(), logs)]
        {
            let start = match head {
                _ if changes.is_empty() && !cut => continue,
                Some(head) if cut => {
                    forge.objects.resolve(&format!("{head}^{{tree}}")).await?.map_or(Start::Empty, Start::Tree)
                }
                head => head.map_or(Start::Empty, Start::Parent),
            };
            drafts.push(Draft { name, start, message: format!("knotless-run {history}"), changes });
        }
        let mut commits = forge.git.import(&drafts).await?.into_iter();
        forge.own_checks = commits.next();
        self.logs = commits.next().or(self.logs.take());
        (self.history, self.written, self.profile) = (history, written, Some(profile));
        Ok(())
    }

    /// Read through their signature like anyone's, so that nothing planted in our ref is ever signed anew.
    async fn recorded(&self, forge: &mut Forge, commit: &Oid) -> Result<Vec<Check>> {
        let Some(head) = forge.own_checks.clone() else { return Ok(Vec::new()) };
        Ok(forge.checks_of(&self.runner, &head, commit).await?.map(|(checks, _)| checks).unwrap_or_default())
    }

    /// The refs in which the remote differs from the mirror. Logs first: a check vouches for its log.
    fn unpushed(&self, forge: &Forge) -> Vec<(String, Oid)> {
        let [checks, logs] = Forge::refs_of(&self.runner);
        let both = [(logs, self.logs.clone()), (checks, forge.own_checks.clone())];
        let made = both.into_iter().filter_map(|(name, oid)| Some((name, oid?)));
        made.filter(|(name, oid)| forge.record_refs.get(name) != Some(oid)).collect()
    }

    pub fn is_pushed(&self, forge: &Forge) -> bool {
        self.unpushed(forge).is_empty()
    }

    pub async fn push(&self, forge: &mut Forge) -> Result<Pushed> {
        let unpushed = self.unpushed(forge);
        let refs: Vec<_> = unpushed.iter().map(|(name, oid)| (name.as_str(), oid)).collect();
        let pushed = if refs.is_empty() { Pushed::Done } else { forge.git.overwrite(forge.records(), &refs).await? };
        if pushed == Pushed::Done {
            forge.record_refs.extend(unpushed);
        }
        Ok(pushed)
    }

    async fn expired(&self, forge: &mut Forge) -> Result<(Changes, Changes)> {
        let (now, refs) = (util::now_ms(), forge.refs.clone());
        let tips: HashSet<_> = refs.refs.values().chain(refs.peeled.values()).map(path_of).collect();
        let mut checks = Changes::new();
        for (path, oid, _) in files(forge, forge.own_checks.clone()).await? {
            if path != PROFILE && !tips.contains(&path) {
                let bytes = forge.objects.blob(oid.as_str(), record::MAX_BYTES).await?.unwrap_or_default();
                if record::peek::<Checks>(&bytes)
                    .is_some_and(|found| found.0.iter().all(|check| check.created + CHECKS_KEPT_MS < now))
                {
                    checks.push((path, None));
                }
            }
        }
        let mut sizes = BTreeMap::<(u64, String), u64>::new();
        for (path, _, size) in files(forge, self.logs.clone()).await? {
            let folder = path.rsplit_once('/').map_or(&*path, |(folder, _)| folder);
            *sizes.entry((log_created(folder).unwrap_or(0), folder.to_owned())).or_default() += size;
        }
        let live: Vec<_> = self.written.keys().map(|id| util::digest(&id.key())).collect();
        let newest_first =
            sizes.into_iter().rev().filter(|((_, path), _)| !live.iter().any(|name| path.ends_with(name)));
        let mut total = 0;
        let logs = newest_first.filter(|((created, _), size)| {
            total += size;
            total - size > LOGS_KEPT_BYTES || *created < now.saturating_sub(LOGS_KEPT_MS)
        });
        Ok((checks, logs.map(|((_, path), _)| (path, None)).collect()))
    }
}

/// Spread as the checks are, so that no publish rewrites a large tree.
fn log_folder(check: &Check) -> String {
    format!("{}/{}-{}", &check.id.target.commit.as_str()[..2], check.created, util::digest(&check.id.key()))
}

fn log_created(folder: &str) -> Option<u64> {
    folder.split(['/', '-']).nth(1)?.parse().ok()
}

/// Path, blob and size. A path that is not of our making is left alone.
async fn files(forge: &Forge, head: Option<Oid>) -> Result<Vec<(String, Oid, u64)>> {
    let Some(head) = head else { return Ok(Vec::new()) };
    let listing = forge.git.call(["ls-tree", "-r", "-l", head.as_str()]).text().await?;
    let file = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "blob", oid, size, path] if !path.starts_with('"') => {
            Some((path.to_owned(), oid.parse().ok()?, size.parse().ok()?))
        }
        _ => None,
    };
    Ok(listing.lines().filter_map(file).collect())
}

impl Written {
    /// Adds what the file has gained as one more chunk.
    fn extend(&mut self, check: &Check, log: &Path, changes: &mut Changes) -> Option<LogRef> {
        let path = log_folder(check);
        let (mut file, start) = (File::open(log).ok()?, self.bytes);
        let length = file.metadata().ok()?.len().saturating_sub(start);
        file.seek(SeekFrom::Start(start)).ok()?;
        let (mut gained, mut buffer) = (file.take(length), vec![0; 64 << 10]);
        while let Ok(read @ 1..) = gained.read(&mut buffer) {
            self.hash.update(&buffer[..read]);
            self.bytes += read as u64;
        }
        if self.bytes > start {
            // An earlier life of this runner may have cut the log into other chunks.
            changes.extend((self.chunks == 0).then(|| (path.clone(), None)));
            changes
                .push((format!("{path}/{:06}", self.chunks), Some(Content::Slice(log.to_owned(), start..self.bytes))));
            self.chunks += 1;
        }
        (self.bytes > 0).then(|| LogRef { path, bytes: self.bytes, sha256: hex::encode(self.hash.clone().finalize()) })
    }
}

#[cfg(test)]
mod tests;
