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

pub struct Caches {
    dir: PathBuf,
    pub max: u64,
    /// How many runs are reading each file. Also held while a file is replaced or evicted.
    leases: Arc<Mutex<HashMap<PathBuf, usize>>>,
}

/// An open cache, which stays as it is whatever is promoted meanwhile, and is not evicted.
pub struct Lease {
    pub file: File,
    pub size: u64,
    path: PathBuf,
    leases: Arc<Mutex<HashMap<PathBuf, usize>>>,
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
        incoming.write(&FORMAT.encode(&CacheHeader { order }))
    }

    /// Puts a whole archive in place, or says why not.
    pub fn promote(&self, incoming: IncomingArchive, path: &Path, order: u64) -> Result<(), String> {
        let leases = lock(&self.leases);
        match File::open(path).map(|mut file| read_header(&mut file)) {
            Ok(Ok(CacheHeader { order: kept })) if kept > order => {
                return Err("a newer commit's cache is there".to_owned());
            }
            Ok(Err(newer @ Unreadable::Newer(_))) => return Err(newer.to_string()),
            _ => {}
        }
        let replaced = fs::metadata(path).map_or(0, |metadata| metadata.len());
        while (self.total() + incoming.size()).saturating_sub(replaced) > self.max {
            let evicted = self.evict_except(|other| other == path || leases.contains_key(other));
            self.report(&evicted.ok_or("the caches in use leave no room for it under --cache-max")?);
        }
        incoming.keep(path).map_err(|cause| cause.to_string())
    }

    /// For a limit that has been lowered since the last start.
    pub(super) fn trim(&self) {
        while let Some(evicted) = (self.total() > self.max).then(|| self.evict()).flatten() {
            self.report(&evicted);
        }
    }

    fn report(&self, evicted: &str) {
        tracing::warn!("cache pressure: --cache-max is {}; evicted {evicted}", show_size(self.max));
    }

    pub fn total(&self) -> u64 {
        util::entries(&self.dir).filter_map(|path| path.metadata().ok()).map(|metadata| metadata.len()).sum()
    }

    pub(super) fn evict(&self) -> Option<String> {
        let leases = lock(&self.leases);
        self.evict_except(|path| leases.contains_key(path))
    }

    fn evict_except(&self, spared: impl Fn(&Path) -> bool) -> Option<String> {
        let idle = util::entries(&self.dir).filter(|path| !spared(path));
        let (metadata, path) = idle
            .filter_map(|path| Some((path.metadata().ok()?, path)))
            .min_by_key(|(metadata, _)| metadata.modified().ok())?;
        fs::remove_file(path).ok().map(|()| format!("the least recently used cache ({})", show_size(metadata.len())))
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
            incoming.write(&[order; 1000]).unwrap();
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
    fn a_newer_releases_cache_is_neither_read_nor_overwritten() {
        let caches = Fixture::new();
        fs::write(caches.path("a"), "{\"format\":\"knotless-run-cache\",\"version\":2}\n").unwrap();
        assert!(caches.0.caches.lease(&caches.path("a")).is_err());
        caches.promote("a", 1).unwrap_err();
    }
}
