//! The state folder's bulk, and keeping it within bounds.

mod caches;
mod eviction;
mod history;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use knotless_core::cause::Cause;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

pub use self::caches::{CacheForm, CacheKey, CacheOwner, CacheTop, Caches, ListedCache, NotKept, Promotion};
pub use self::eviction::Reach;
pub use self::history::{CheckSummary, CommitSummary, EndedCheck, History, Index, KeptChecks, RunDir};
use crate::util::{self, host_failure, lock};

pub const FOLDERS: [&str; 4] = ["work", "mirrors", "caches", "runs"];
/// How the name of a checkout that runs share begins.
const CHECKOUT: &str = "checkout-";
/// Free space is looked at again after this much of logs and archives.
const STRIDE: u64 = 1 << 20;

pub struct Disk {
    root: PathBuf,
    floor: u64,
    pub caches: Caches,
    pub history: History,
    /// The mirrors of the repositories that are being watched, and those that a checkout is being made from.
    in_use: Mutex<Vec<PathBuf>>,
    /// All the bytes that have been admitted.
    admitted: AtomicU64,
    /// Held during an eviction, so that two do not both make the same room.
    evicting: Mutex<()>,
}

impl Disk {
    /// The caller holds the folder's lock, so whatever is in `work/` was left by a runner that is gone.
    pub fn open(root: &Path, floor: u64, cache_max: u64, repositories: &[String]) -> io::Result<Arc<Self>> {
        util::remove_tree(&root.join("work"));
        FOLDERS.iter().try_for_each(|name| util::private_dir(&root.join(name)))?;
        let caches = Caches::new(root.join("caches"), cache_max);
        let history = History::new(root);
        let disk = Self {
            root: root.to_owned(),
            floor,
            caches,
            history,
            in_use: Mutex::default(),
            admitted: AtomicU64::new(0),
            evicting: Mutex::default(),
        };
        lock(&disk.in_use).extend(repositories.iter().map(|name| disk.mirror(name)));
        disk.caches.trim();
        Ok(Arc::new(disk))
    }

    pub fn work(&self) -> PathBuf {
        self.root.join("work")
    }

    /// For an archive that can be made again. It is the first to be evicted.
    pub fn place_for_checkout(&self) -> PathBuf {
        self.work().join(format!("{CHECKOUT}{}", util::nonce()))
    }

    pub fn mirror(&self, repository: &str) -> PathBuf {
        self.root.join("mirrors").join(util::digest(repository) + ".git")
    }

    /// Keeps one of its mirrors from being evicted, until the result is dropped.
    pub fn keep(&self, mirror: &Path) -> Kept<'_> {
        lock(&self.in_use).push(mirror.to_owned());
        Kept { disk: self, mirror: mirror.to_owned() }
    }

    pub fn floor(&self) -> u64 {
        self.floor
    }

    pub fn free(&self) -> u64 {
        free_space(&self.root).unwrap_or(u64::MAX)
    }

    /// Evicts what can be made again, the least missed first, until `bytes` more fit above the floor. It evicts nothing
    /// if all of that would not be enough, and costs one system call while there is room.
    pub async fn make_room(self: &Arc<Self>, bytes: u64) -> Result<(), Cause> {
        self.make_room_within(Reach::History, bytes).await
    }

    pub async fn make_room_within(self: &Arc<Self>, reach: Reach, bytes: u64) -> Result<(), Cause> {
        if self.lacking(bytes) == 0 {
            return Ok(());
        }

        let disk = self.clone();
        let evicted = spawn_blocking(move || disk.evict_for(bytes, reach)).await;
        evicted.map_err(|error| host_failure("cannot make room", &error))?
    }

    /// The bytes that eviction could free. It looks at every evictable file.
    pub async fn reclaimable(self: &Arc<Self>, reach: Reach) -> u64 {
        let disk = self.clone();
        spawn_blocking(move || disk.evictable(reach).map(|item| item.size).sum()).await.unwrap_or(0)
    }

    /// For each piece of a stream. Of several streams, the heaviest is likeliest to be refused.
    pub async fn admit(self: &Arc<Self>, bytes: usize) -> Result<(), Cause> {
        let into_stride = self.admitted.fetch_add(bytes as u64, Ordering::Relaxed) % STRIDE;
        if into_stride + bytes as u64 >= STRIDE { self.make_room(STRIDE).await } else { Ok(()) }
    }

    /// Whether a stream that was refused may go on.
    pub fn would_admit(&self) -> bool {
        self.lacking(STRIDE) == 0
    }

    fn lacking(&self, bytes: u64) -> u64 {
        self.floor.saturating_add(bytes).saturating_sub(self.free())
    }

    pub fn incoming(self: &Arc<Self>) -> Result<IncomingArchive, Cause> {
        let file = NamedTempFile::new_in(self.work()).map_err(|error| host_failure("cannot make a file", &error))?;
        Ok(IncomingArchive { disk: self.clone(), file, size: 0 })
    }
}

pub struct Kept<'a> {
    disk: &'a Disk,
    mirror: PathBuf,
}

impl Drop for Kept<'_> {
    fn drop(&mut self) {
        let mut in_use = lock(&self.disk.in_use);
        if let Some(index) = in_use.iter().position(|path| *path == self.mirror) {
            in_use.swap_remove(index);
        }
    }
}

pub fn free_space(path: &Path) -> io::Result<u64> {
    let stats = rustix::fs::statvfs(path)?;
    Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
}

/// An archive on its way from an agent. It is never looked into, and vanishes unless it is kept.
pub struct IncomingArchive {
    disk: Arc<Disk>,
    file: NamedTempFile,
    size: u64,
}

impl IncomingArchive {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        self.disk.admit(bytes.len()).await?;
        self.append(bytes)
    }

    fn append(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        self.size += bytes.len() as u64;
        self.file.write_all(bytes).map_err(|error| host_failure("cannot store an archive", &error))
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn keep(self, path: &Path) -> Result<(), Cause> {
        self.file.persist(path).map(drop).map_err(|failed| host_failure("cannot store an archive", &failed.error))
    }
}
