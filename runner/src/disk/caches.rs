//! Caches at rest: one file for each key, holding a line of JSON and then the agent's archive.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use knotless_core::cause::Cause;
use knotless_core::units::show_size;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::IncomingArchive;
use crate::format::{Format, Unreadable};
use crate::util::{self, lock};

const FORMAT: Format = Format { name: "knotless-run-cache", version: 1 };

/// All that a cache belongs to.
#[derive(Serialize)]
pub struct CacheKey<'a> {
    pub repository: &'a str,
    pub workflow: &'a str,
    pub git_ref: &'a str,
    pub image: &'a str,
    pub paths: &'a [String],
    /// The names of the granted secrets, sorted.
    pub secrets: &'a [&'a str],
}

#[derive(Serialize, Deserialize)]
struct CacheHeader {
    /// The place of its commit in the order in which the ref moved.
    order: u64,
}

struct CacheFile {
    path: PathBuf,
    size: u64,
    last_use: SystemTime,
}

/// How many runs are reading each file.
type Leases = HashMap<PathBuf, usize>;

pub struct Caches {
    dir: PathBuf,
    pub max: u64,
    /// Also held while a file is replaced or evicted.
    leases: Arc<Mutex<Leases>>,
}

/// An open cache, which stays as it is whatever is promoted meanwhile, and is not evicted.
pub struct Lease {
    pub file: File,
    pub size: u64,
    path: PathBuf,
    leases: Arc<Mutex<Leases>>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut leases = lock(&self.leases);
        leases.entry(self.path.clone()).and_modify(|count| *count -= 1);
        leases.retain(|_, count| *count > 0);
    }
}

impl Caches {
    pub(super) fn new(dir: PathBuf, max: u64) -> Self {
        Self { dir, max, leases: Arc::default() }
    }

    pub fn path(&self, key: &CacheKey) -> PathBuf {
        self.dir.join(util::digest(&serde_json::to_string(key).expect("a key always serializes")))
    }

    pub fn lease(&self, path: &Path) -> Result<Option<Lease>, Unreadable> {
        let mut leases = lock(&self.leases);
        let Ok(mut file) = File::open(path) else { return Ok(None) };
        read_header(&mut file)?;
        // The file's time is its last use.
        let _ = file.set_modified(SystemTime::now());
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        *leases.entry(path.to_owned()).or_default() += 1;
        Ok(Some(Lease { file, size, path: path.to_owned(), leases: self.leases.clone() }))
    }

    pub fn begin(incoming: &mut IncomingArchive, order: u64) -> Result<(), Cause> {
        incoming.append(&FORMAT.encode(&CacheHeader { order }))
    }

    /// Puts a whole archive in place, or says why not. It may evict, and so block.
    pub fn promote(&self, incoming: IncomingArchive, path: &Path, order: u64) -> Result<(), String> {
        let leases = lock(&self.leases);
        match File::open(path).map(|mut file| read_header(&mut file)) {
            Ok(Ok(CacheHeader { order: kept })) if kept > order => {
                return Err("a newer commit's cache is there".to_owned());
            }
            Ok(Err(newer @ Unreadable::Newer(_))) => return Err(newer.to_string()),
            _ => {}
        }

        let mut others = self.by_last_use();
        others.retain(|file| file.path != path);
        if !self.evict_to_fit(&others, incoming.size(), &leases) {
            return Err("the caches in use leave no room for it under --cache-max".to_owned());
        }
        incoming.keep(path).map_err(|cause| cause.to_string())
    }

    /// For a limit that has been lowered since the last start.
    pub(super) fn trim(&self) {
        self.evict_to_fit(&self.by_last_use(), 0, &lock(&self.leases));
    }

    /// Tells whether `bytes` more now fit under the limit beside `files`. It evicts nothing if they cannot.
    fn evict_to_fit(&self, files: &[CacheFile], bytes: u64, leases: &Leases) -> bool {
        let (in_use, idle): (Vec<_>, Vec<_>) = files.iter().partition(|file| leases.contains_key(&file.path));
        let size_of = |files: &[&CacheFile]| files.iter().map(|file| file.size).sum::<u64>();
        let Some(room) = self.max.checked_sub(size_of(&in_use) + bytes) else { return false };

        let mut kept = size_of(&idle);
        for file in idle {
            if kept > room && fs::remove_file(&file.path).is_ok() {
                kept -= file.size;
                let max = show_size(self.max);
                let size = show_size(file.size);
                warn!("cache pressure: --cache-max is {max}; evicted the least recently used cache ({size})");
            }
        }
        kept <= room
    }

    pub fn total(&self) -> u64 {
        self.by_last_use().iter().map(|file| file.size).sum()
    }

    /// Those that no run is reading, the least recently used first.
    pub(super) fn idle(&self) -> Vec<PathBuf> {
        let files = self.by_last_use();
        let leases = lock(&self.leases);
        files.into_iter().map(|file| file.path).filter(|path| !leases.contains_key(path)).collect()
    }

    pub(super) fn remove_if_idle(&self, path: &Path) -> bool {
        let leases = lock(&self.leases);
        !leases.contains_key(path) && fs::remove_file(path).is_ok()
    }

    fn by_last_use(&self) -> Vec<CacheFile> {
        let describe = |path: PathBuf| {
            let metadata = path.metadata().ok()?;
            Some(CacheFile { path, size: metadata.len(), last_use: metadata.modified().ok()? })
        };
        let mut files: Vec<_> = util::entries(&self.dir).filter_map(describe).collect();
        files.sort_by_key(|file| file.last_use);
        files
    }
}

/// Leaves the file at the start of the archive.
fn read_header(file: &mut File) -> Result<CacheHeader, Unreadable> {
    let mut line = Vec::new();
    let read = BufReader::new(file.take(1024)).read_until(b'\n', &mut line);
    read.and_then(|length| file.seek(SeekFrom::Start(length as u64))).map_err(|_| Unreadable::Foreign(1))?;
    FORMAT.decode(&line)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::Disk;
    use super::*;

    struct Fixture(Arc<Disk>, tempfile::TempDir);

    impl Fixture {
        /// With room for two caches.
        fn new() -> Self {
            let dir = tempfile::tempdir().unwrap();
            Self(Disk::open(dir.path(), 0, 2500, &[]).unwrap(), dir)
        }

        fn path(&self, name: &str) -> PathBuf {
            self.1.path().join("caches").join(name)
        }

        fn promote(&self, name: &str, order: u8) -> Result<(), String> {
            let mut incoming = self.0.incoming().unwrap();
            Caches::begin(&mut incoming, order.into()).unwrap();
            incoming.append(&[order; 1000]).unwrap();
            self.0.caches.promote(incoming, &self.path(name), order.into())?;
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(order.into());
            File::open(self.path(name)).unwrap().set_modified(time).unwrap();
            Ok(())
        }

        fn lease(&self, name: &str) -> Lease {
            self.0.caches.lease(&self.path(name)).unwrap().unwrap()
        }

        fn kept(&self) -> Vec<&str> {
            ["a", "b", "c"].into_iter().filter(|name| self.path(name).exists()).collect()
        }
    }

    fn first_byte(mut lease: Lease) -> u8 {
        let mut byte = [0];
        lease.file.read_exact(&mut byte).unwrap();
        byte[0]
    }

    #[test]
    fn an_older_commit_never_replaces_a_newer_ones_cache() {
        let caches = Fixture::new();
        caches.promote("a", 2).unwrap();
        caches.promote("a", 1).unwrap_err();
        assert_eq!(first_byte(caches.lease("a")), 2);
    }

    #[test]
    fn a_lease_keeps_its_content_through_a_promotion() {
        let caches = Fixture::new();
        caches.promote("a", 1).unwrap();
        let lease = caches.lease("a");
        caches.promote("a", 2).unwrap();
        assert_eq!(first_byte(lease), 1);
    }

    #[test]
    fn the_least_recently_used_goes_first() {
        let caches = Fixture::new();
        caches.promote("a", 1).unwrap();
        caches.promote("b", 2).unwrap();
        drop(caches.lease("a"));
        caches.promote("c", 3).unwrap();
        assert_eq!(caches.kept(), ["a", "c"]);
    }

    #[test]
    fn one_in_use_is_never_evicted() {
        let caches = Fixture::new();
        caches.promote("a", 1).unwrap();
        caches.promote("b", 2).unwrap();
        let _leases = (caches.lease("a"), caches.lease("b"));
        caches.promote("c", 3).unwrap_err();
        assert_eq!(caches.kept(), ["a", "b"]);
    }

    #[test]
    fn nothing_is_evicted_for_one_that_cannot_fit() {
        let caches = Fixture::new();
        caches.promote("a", 1).unwrap();
        caches.promote("b", 2).unwrap();
        let _lease = caches.lease("b");
        let mut large = caches.0.incoming().unwrap();
        large.append(&[0; 2000]).unwrap();

        caches.0.caches.promote(large, &caches.path("c"), 3).unwrap_err();

        assert_eq!(caches.kept(), ["a", "b"]);
    }

    #[test]
    fn a_newer_releases_cache_is_neither_read_nor_overwritten() {
        let caches = Fixture::new();
        fs::write(caches.path("a"), "{\"format\":\"knotless-run-cache\",\"version\":2}\n").unwrap();
        assert!(caches.0.caches.lease(&caches.path("a")).is_err());
        caches.promote("a", 1).unwrap_err();
    }
}
