//! Caches at rest: who is reading which, what replaces what, and what makes way. None is ever unpacked here.

mod stack;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use knotless_agent::protocol::MAX_LAYERS;
use knotless_core::cause::Cause;
use knotless_core::units::show_size;
use serde::{Deserialize, Serialize};
use tracing::warn;

use self::stack::{HEADER, Header, Layer};
use super::IncomingArchive;
use crate::format::Unreadable;
use crate::util::{self, lock};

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

/// For people, since a key cannot be read back from a file's name.
#[derive(Clone, Serialize, Deserialize)]
pub struct CacheOwner {
    pub repository: String,
    pub workflow: String,
    #[serde(rename = "ref")]
    pub git_ref: String,
}

/// Where a run's cache goes if it passes.
#[derive(Clone)]
pub struct Promotion {
    pub path: PathBuf,
    /// Its commit's place in the ref's order.
    pub order: u64,
    pub owner: CacheOwner,
}

pub struct ListedCache {
    /// The first release did not say.
    pub owner: Option<CacheOwner>,
    pub size: u64,
    pub last_use: SystemTime,
    stored: Stored,
}

impl ListedCache {
    /// A run that is reading it is not disturbed.
    pub fn remove(&self) -> bool {
        self.stored.remove()
    }
}

/// A cache as it was when a run restored it.
#[derive(Clone, Serialize, Deserialize)]
pub struct CacheTop {
    key: String,
    /// Of its topmost layer.
    id: String,
}

/// What an incoming archive is.
pub enum CacheForm {
    /// A whole cache from an older agent.
    Single,
    /// A whole cache, which layers may be put on.
    Bottom,
    Layer(CacheTop),
}

#[derive(Debug, PartialEq)]
pub enum NotKept {
    Refused(String),
    /// What the layer was made for is gone, or there is no room for both.
    MustBeWhole,
}

/// All the files of one key.
struct Stored {
    key: PathBuf,
    files: Vec<(PathBuf, Metadata)>,
    last_use: SystemTime,
}

impl Stored {
    fn remove(&self) -> bool {
        self.files.iter().all(|(file, _)| fs::remove_file(file).is_ok())
    }

    /// The inode and the size of each.
    fn layers(&self) -> impl Iterator<Item = (u64, u64)> {
        self.files.iter().map(|(_, metadata)| (metadata.ino(), metadata.len()))
    }
}

/// How many runs are reading each cache.
type Leases = HashMap<PathBuf, usize>;

pub struct Caches {
    dir: PathBuf,
    pub max: u64,
    /// Also held while a file is replaced or evicted.
    leases: Arc<Mutex<Leases>>,
}

/// An open cache, which stays as it is whatever is promoted meanwhile, and is not evicted.
pub struct Lease {
    files: VecDeque<File>,
    pub size: u64,
    /// Unless no layer can be put on it.
    pub top: Option<CacheTop>,
    path: PathBuf,
    leases: Arc<Mutex<Leases>>,
}

/// Its archives, one after another.
impl Read for Lease {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(file) = self.files.front_mut() {
            match file.read(buffer)? {
                0 if !buffer.is_empty() => self.files.pop_front(),
                length => return Ok(length),
            };
        }
        Ok(0)
    }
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

    /// An agent that knows no layers gets only what one of its kind has made.
    pub fn lease(&self, path: &Path, knows_layers: bool) -> Result<Option<Lease>, Unreadable> {
        let mut leases = lock(&self.leases);
        let stack = stack::open(path)?;
        let Some(top) = stack.last().filter(|top| knows_layers || top.path == path) else { return Ok(None) };
        // The topmost file's time is the last use. Those under it may be another cache's too.
        let _ = top.file.set_modified(SystemTime::now());
        let key = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let top = top.header.id.clone().map(|id| CacheTop { key, id });

        *leases.entry(path.to_owned()).or_default() += 1;
        let (size, files) =
            (stack.iter().map(|layer| layer.size).sum(), stack.into_iter().map(|layer| layer.file).collect());
        Ok(Some(Lease { files, size, top, path: path.to_owned(), leases: self.leases.clone() }))
    }

    pub fn still_has(&self, top: &CacheTop) -> bool {
        self.up_to(top).is_some()
    }

    /// The layers that a run restored, if there is room for one more.
    fn up_to(&self, top: &CacheTop) -> Option<Vec<Layer>> {
        let mut stack = stack::open(&self.dir.join(&top.key)).ok()?;
        stack.truncate(1 + stack.iter().position(|layer| layer.header.id.as_ref() == Some(&top.id))?);
        Some(stack).filter(|stack| stack.len() <= MAX_LAYERS)
    }

    pub fn begin(incoming: &mut IncomingArchive) -> Result<(), Cause> {
        incoming.append(&[b' '; HEADER])
    }

    /// Puts an archive in place. It may evict, and so block.
    pub fn promote(&self, incoming: IncomingArchive, promotion: Promotion, form: &CacheForm) -> Result<(), NotKept> {
        let (path, order, owner) = (&*promotion.path, promotion.order, Some(promotion.owner));
        let refused = |why: &dyn ToString| NotKept::Refused(why.to_string());
        let leases = lock(&self.leases);
        match stack::open(path) {
            Ok(kept) if kept.last().is_some_and(|top| top.header.order > order) => {
                return Err(refused(&"a newer commit's cache is there"));
            }
            Err(newer @ Unreadable::Newer(_)) => return Err(refused(&newer)),
            _ => {}
        }
        let under = match form {
            CacheForm::Layer(top) => self.up_to(top).ok_or(NotKept::MustBeWhole)?,
            _ => Vec::new(),
        };

        let mut others = self.by_last_use();
        others.retain(|stored| stored.key != path);
        let Some(evicted) = self.to_fit(&others, &under, incoming.size(), &leases) else {
            let why = "the caches in use leave no room for it under --cache-max";
            return Err(if under.is_empty() { refused(&why) } else { NotKept::MustBeWhole });
        };

        let id = (!matches!(form, CacheForm::Single)).then(util::nonce);
        let header = Header { order, id, owner, under: under.last().and_then(|layer| layer.header.id.clone()) };
        header.write_into(incoming.file.as_file()).map_err(|error| refused(&error))?;
        let kept = match form {
            CacheForm::Single => incoming.keep(path).map(|()| stack::cut(path, 0)).map_err(|cause| refused(&cause)),
            _ => put_on(&under, incoming, path),
        };
        // Only now, since one of them may have had some of its layers to lend.
        kept.map(|()| self.evict(&evicted))
    }

    /// For a limit that has been lowered since the last start.
    pub(super) fn trim(&self) {
        let leases = lock(&self.leases);
        self.evict(&self.to_fit(&self.by_last_use(), &[], 0, &leases).unwrap_or_default());
    }

    /// Those of `all` that must go for `bytes` more on top of `under` to fit under the limit, unless they cannot.
    fn to_fit<'a>(&self, all: &'a [Stored], under: &[Layer], bytes: u64, leases: &Leases) -> Option<Vec<&'a Stored>> {
        // A layer that caches share counts once, and goes with the last of them.
        let mut users = HashMap::<_, usize>::new();
        for layer in all.iter().flat_map(Stored::layers).chain(under.iter().map(|layer| (layer.inode, layer.size))) {
            *users.entry(layer).or_default() += 1;
        }
        let mut total = bytes + users.keys().map(|(_, size)| size).sum::<u64>();

        let mut idle = all.iter().filter(|stored| !leases.contains_key(&stored.key));
        let mut chosen = Vec::new();
        while total > self.max {
            let next = idle.next()?;
            for layer in next.layers() {
                let left = users.entry(layer).and_modify(|users| *users -= 1).or_default();
                total -= if *left == 0 { layer.1 } else { 0 };
            }
            chosen.push(next);
        }
        chosen.retain(|stored| stored.layers().any(|layer| users[&layer] == 0));
        Some(chosen)
    }

    fn evict(&self, chosen: &[&Stored]) {
        for stored in chosen.iter().filter(|stored| stored.remove()) {
            let (max, size) = (show_size(self.max), show_size(stored.layers().map(|(_, size)| size).sum()));
            warn!("cache pressure: --cache-max is {max}; evicted the least recently used cache ({size})");
        }
    }

    /// For a command beside the runner. The most recently used first.
    pub fn list(state_dir: &Path) -> Vec<ListedCache> {
        let describe = |stored: Stored| ListedCache {
            owner: stack::open(&stored.key).ok().and_then(|mut stack| stack.pop()?.header.owner),
            size: stored.layers().map(|(_, size)| size).sum(),
            last_use: stored.last_use,
            stored,
        };
        Self::new(state_dir.join("caches"), 0).by_last_use().into_iter().rev().map(describe).collect()
    }

    pub fn total(&self) -> u64 {
        self.by_last_use().iter().flat_map(Stored::layers).collect::<HashMap<_, _>>().values().sum()
    }

    /// Those that no run is reading, the least recently used first, each with its share of the disk.
    pub(super) fn idle(&self) -> Vec<(PathBuf, u64)> {
        let share = |(_, file): &(_, Metadata)| file.blocks() * 512 / file.nlink().max(1);
        let all = self.by_last_use().into_iter().map(|Stored { key, files, .. }| (key, files.iter().map(share).sum()));
        let leases = lock(&self.leases);
        all.filter(|(key, _)| !leases.contains_key(key)).collect()
    }

    pub(super) fn remove_if_idle(&self, path: &Path) -> bool {
        let leases = lock(&self.leases);
        !leases.contains_key(path) && self.by_last_use().iter().any(|stored| stored.key == path && stored.remove())
    }

    fn by_last_use(&self) -> Vec<Stored> {
        let mut files: Vec<_> = util::entries(&self.dir).collect();
        files.sort_by_cached_key(|file| file.extension().and_then(|depth| depth.to_str()?.parse::<usize>().ok()));

        let mut all = BTreeMap::new();
        for file in files {
            let Ok(metadata) = file.metadata() else { continue };
            let stored = all.entry(file.with_extension("")).or_insert_with_key(|key| Stored {
                key: key.clone(),
                files: Vec::new(),
                last_use: SystemTime::UNIX_EPOCH,
            });
            stored.last_use = metadata.modified().unwrap_or(stored.last_use);
            stored.files.push((file, metadata));
        }
        let mut all: Vec<_> = all.into_values().collect();
        all.sort_by_key(|stored| stored.last_use);
        all
    }
}

/// Layers of another key are shared with it, as hard links.
fn put_on(under: &[Layer], incoming: IncomingArchive, key: &Path) -> Result<(), NotKept> {
    let is_borrowed = under.first().is_some_and(|bottom| bottom.path != stack::layer_path(key, 0));
    if is_borrowed {
        stack::cut(key, 0);
    }
    incoming.keep(&stack::layer_path(key, under.len())).map_err(|cause| NotKept::Refused(cause.to_string()))?;
    // The bottom last, so that a crash leaves all of it or none.
    for (depth, layer) in under.iter().enumerate().rev().filter(|_| is_borrowed) {
        fs::hard_link(&layer.path, stack::layer_path(key, depth)).map_err(|_| NotKept::MustBeWhole)?;
    }
    stack::cut(key, under.len() + 1);
    let _ = fs::remove_file(key);
    Ok(())
}
