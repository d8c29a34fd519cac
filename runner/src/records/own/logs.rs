//! Writing a runner's logs, which go out apart from its checks.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use knotless_core::check::{Check, CheckId, LogRef};
use knotless_core::engine::{LOG_CHUNK, LogPart, LogsUpdate, Pushed, Written};
use knotless_core::oid::Oid;
use knotless_core::time::Timestamp;

use super::log_hash::{LogHash, chunk_name, folder_of};
use super::{OWN_LOGS, OwnRecords};
use crate::git::Change;
use crate::records::Records;
use crate::records::logs::FETCH_LOGS_WITHIN;
use crate::util::{self, lock};

const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
const KEPT_BYTES: u64 = 128 << 20;
/// Holds a commit until the remote has taken it.
const UNPUSHED_LOGS: &str = "refs/own/unpushed-logs";

impl OwnRecords {
    /// What a check says of its whole log. It reads the file, so it blocks.
    pub fn describe_log(check: &Check, log: &Path) -> io::Result<LogRef> {
        let mut hash = LogHash::new(check.id.target.commit.is_sha256());
        hash.extend(log, log.metadata()?.len())?;
        Ok(hash.log_ref(check))
    }

    /// Also gives each part's log up to its end; `None` where the file is gone or too short, and was left out.
    pub async fn push_logs(
        &self,
        update: LogsUpdate,
        file_of: impl Fn(&CheckId) -> PathBuf + Sync,
    ) -> Result<(Written, Vec<Option<LogRef>>)> {
        let Records { mirror, remotes, .. } = &self.records;
        let _turn = self.moving_logs.lock().await;

        let mut base = update.base.clone();
        if let Some(wanted) = &base
            && mirror.read(mirror.objects.find(wanted, 0)).await?.is_none()
        {
            base = mirror.fetch_ref(remotes.records(), &self.logs_ref, FETCH_LOGS_WITHIN).await?;
        }

        let (commit, logs) = mirror.read(self.write_logs(base.as_ref(), &update, &file_of)).await?;
        let pushed = self.overwrite(&self.logs_ref, &commit).await;
        // The push has been made, whatever becomes of this.
        if pushed == Pushed::Done {
            match mirror.write(mirror.git.set_ref(OWN_LOGS, &commit)).await {
                Ok(()) => self.lacks_logs.store(false, Ordering::Relaxed),
                Err(error) => tracing::debug!("cannot set {OWN_LOGS}: {error:#}"),
            }
        }
        Ok((Written { commit, pushed }, logs))
    }

    pub fn lacks_logs(&self) -> bool {
        self.lacks_logs.load(Ordering::Relaxed)
    }

    /// An earlier release takes a mirror that has our checks and not our logs to mean that there are none, so after a rollback it
    /// would overwrite the remote's. It may take long, and only other logs wait for it.
    pub async fn take_back_logs(&self) {
        let _turn = self.moving_logs.lock().await;
        if self.lacks_logs()
            && let Err(error) = self.fetch_own_logs().await
        {
            tracing::debug!("cannot set {OWN_LOGS}: {error:#}");
        }
        self.lacks_logs.store(false, Ordering::Relaxed);
    }

    async fn fetch_own_logs(&self) -> Result<()> {
        let Records { mirror, remotes, .. } = &self.records;
        match mirror.fetch_ref(remotes.records(), &self.logs_ref, FETCH_LOGS_WITHIN).await? {
            Some(head) => mirror.write(mirror.git.set_ref(OWN_LOGS, &head)).await,
            None => Ok(()),
        }
    }

    async fn write_logs(
        &self,
        base: Option<&Oid>,
        update: &LogsUpdate,
        file_of: &(impl Fn(&CheckId) -> PathBuf + Sync),
    ) -> Result<(Oid, Vec<Option<LogRef>>)> {
        let in_use = update.live.iter().chain(update.parts.iter().map(|part| &part.check.id));
        let in_use: Vec<String> = in_use.map(|id| util::digest(&id.key())).collect();
        let is_in_use = |folder: &str| in_use.iter().any(|name| folder.ends_with(name));
        lock(&self.hashes).retain(|folder, _| is_in_use(folder));

        let (base, next) = self.next_after(&self.logs_ref, base).await?;
        let mut changes = match base.as_ref().filter(|_| next.prunes()) {
            Some(base) => self.expired_logs(base, is_in_use).await?,
            None => Vec::new(),
        };

        let mut logs = Vec::new();
        for part in &update.parts {
            let file = file_of(&part.check.id);
            let hash = self.hash_up_to_end(part, file.clone()).await?;
            if let Some(hash) = &hash {
                changes.extend(self.chunks_to_write(base.as_ref(), &folder_of(&part.check), hash, &file).await?);
            }
            logs.push(hash.map(|hash| hash.log_ref(&part.check)));
        }

        match base {
            Some(base) if changes.is_empty() => Ok((base, logs)),
            _ => Ok((self.commit(UNPUSHED_LOGS, next, &changes).await?, logs)),
        }
    }

    /// Reads only what follows the whole chunks that were hashed before.
    async fn hash_up_to_end(&self, part: &LogPart, file: PathBuf) -> Result<Option<LogHash>> {
        let folder = folder_of(&part.check);
        let known = lock(&self.hashes).remove(&folder).filter(|known| known.bytes <= part.start);
        let mut whole_chunks = known.unwrap_or_else(|| LogHash::new(part.check.id.target.commit.is_sha256()));

        let end = part.end;
        let hashed = tokio::task::spawn_blocking(move || {
            whole_chunks.extend(&file, end - end % LOG_CHUNK)?;
            let mut all = whole_chunks.clone();
            all.extend(&file, end)?;
            io::Result::Ok((whole_chunks, all))
        });
        match hashed.await? {
            Ok((whole_chunks, all)) => {
                lock(&self.hashes).insert(folder, whole_chunks);
                Ok(Some(all))
            }
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Makes the folder exactly these chunks, whatever an earlier life of this runner, or anyone else, left in it.
    async fn chunks_to_write(
        &self,
        base: Option<&Oid>,
        folder: &str,
        hash: &LogHash,
        file: &Path,
    ) -> Result<Vec<Change>> {
        let mut present = match base {
            Some(base) => self.records.mirror.objects.folder(base, folder).await?,
            None => Vec::new(),
        };

        let mut changes = Vec::new();
        let is_in_order = (0..).zip(&present).all(|(number, entry)| entry.name == chunk_name(number));
        if !is_in_order || present.len() > hash.chunks.len() {
            changes.push(Change::Remove(folder.to_owned()));
            present.clear();
        }
        for (number, blob) in hash.chunks.iter().enumerate() {
            if present.get(number).is_none_or(|entry| entry.oid != *blob) {
                let path = format!("{folder}/{}", chunk_name(number));
                changes.push(Change::Copy { path, file: file.to_owned(), range: hash.range_of(number) });
            }
        }
        Ok(changes)
    }

    async fn expired_logs(&self, head: &Oid, is_in_use: impl Fn(&str) -> bool) -> Result<Vec<Change>> {
        let mut sizes = BTreeMap::<(Timestamp, String), u64>::new();
        for file in self.files(head).await? {
            let folder = file.path.rsplit_once('/').map_or(&*file.path, |(folder, _)| folder);
            *sizes.entry((created(folder).unwrap_or_default(), folder.to_owned())).or_default() += file.size;
        }

        let now = util::now();
        let mut newer_bytes = 0;
        let mut expired = Vec::new();
        for ((created, folder), size) in sizes.into_iter().rev().filter(|((_, folder), _)| !is_in_use(folder)) {
            if newer_bytes > KEPT_BYTES || now.since(created) > KEPT_FOR {
                expired.push(Change::Remove(folder));
            }
            newer_bytes += size;
        }
        Ok(expired)
    }
}

fn created(folder: &str) -> Option<Timestamp> {
    folder.split(['/', '-']).nth(1)?.parse().ok().map(Timestamp::from_millis)
}
