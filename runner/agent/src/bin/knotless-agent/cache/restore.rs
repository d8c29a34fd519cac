//! Unpacking a cache and its layers beside what the image has, and swapping them in.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use knotless_agent::protocol::MAX_LAYERS;
use knotless_agent::wire;
use rustix::fs::Access;
use serde::de::DeserializeOwned;
use tar::Entry;

use super::dirs::Dirs;
use super::entry::{self, Attributes};
use super::times::Times;
use super::{ENTRY, LAYER, Layer, TIMES};
use crate::archive;
use crate::files::{self, Time};

/// Inside the cached directory, so that it is on the same filesystem even when that is a mount.
const STAGING: &str = ".knotless-restoring";

/// What the archives held, all told.
#[derive(Default)]
pub struct Restored {
    /// How many there were.
    pub depth: u32,
    /// Of all their entries, those that a later one replaced included.
    weight: u64,
    pub times: Times,
    /// When the last was made, by its node's clock.
    pub saved: Time,
    pub names: HashSet<PathBuf>,
    /// By name. They get these last: filling a folder changes its time, and may need a permission that it is to lose.
    pub folders: BTreeMap<PathBuf, Attributes>,
}

/// What the image has in a directory goes only once all the archives have proved sound.
pub fn restore(input: impl Read, dirs: &Dirs) -> io::Result<Restored> {
    let mut restored = Restored::default();
    let result = archive::read(input, |entry| restored.stage(entry, dirs)).and_then(|()| match restored.depth {
        0 => Err(wire::invalid("it is empty")),
        _ => {
            dirs.outermost().try_for_each(|(_, dir)| ensure_can_be_emptied(dir))?;
            dirs.outermost().try_for_each(|(_, dir)| swap_in(dir))
        }
    });
    if result.is_err() {
        for (_, dir) in dirs.outermost() {
            let _ = files::remove(&dir.join(STAGING));
        }
    }
    result.map(|()| restored)
}

impl Restored {
    /// Whether one more layer would leave a restore with at most half as much again to unpack as the `whole` needs.
    pub fn has_room_for(&self, layer: u64, whole: u64) -> bool {
        (1..=MAX_LAYERS).contains(&(self.depth as usize)) && self.weight + layer <= whole + whole / 2
    }

    fn stage(&mut self, entry: &mut Entry<'_, impl Read>, dirs: &Dirs) -> io::Result<()> {
        let name: PathBuf = entry.path()?.components().collect();
        let staged = |name: &Path| dirs.path_of(name, STAGING);

        if name == Path::new(TIMES) {
            self.depth += 1;
            self.saved = entry::time_of(entry)?.unwrap_or_default();
            self.times = decode(entry)?;
            return Ok(());
        }
        if name == Path::new(LAYER) {
            let Layer { depth, removed } = decode(entry)?;
            if depth != self.depth {
                return Err(wire::invalid("a layer is missing"));
            }
            for name in removed.iter().map(|name| Path::new(OsStr::from_bytes(name))) {
                files::remove(&staged(name)?)?;
                self.names.remove(name);
                self.folders.remove(name);
            }
            return Ok(());
        }

        let (path, kind) = (staged(&name)?, entry.header().entry_type());
        self.weight += entry.size() + ENTRY;
        self.folders.remove(&name);
        if kind.is_hard_link() {
            let original = staged(&entry.link_name()?.unwrap_or_default())?;
            archive::replacing(&path, || fs::hard_link(&original, &path))?;
        } else if kind.is_dir() {
            if let Some(dir) = path.parent().filter(|_| path.ends_with(STAGING)) {
                fs::create_dir_all(dir).map_err(|error| files::at(dir, &error))?;
            }
            self.folders.insert(name.clone(), entry::place(entry, &path)?);
        } else {
            entry::place(entry, &path)?.apply(&path)?;
        }
        self.names.insert(name);
        Ok(())
    }
}

fn decode<T: DeserializeOwned>(entry: &mut impl Read) -> io::Result<T> {
    let mut bytes = Vec::new();
    entry.read_to_end(&mut bytes)?;
    wire::decode(&bytes)
}

/// The image may have folders there that belong to another user.
fn ensure_can_be_emptied(folder: &Path) -> io::Result<()> {
    let Some(metadata) = fs::symlink_metadata(folder).ok().filter(|metadata| metadata.is_dir()) else { return Ok(()) };
    let children = files::children(folder).unwrap_or_default();
    if !children.is_empty() && metadata.uid() != rustix::process::geteuid().as_raw() {
        rustix::fs::access(folder, Access::WRITE_OK).map_err(|error| files::at(folder, &error.into()))?;
    }
    children.iter().filter(|child| !child.ends_with(STAGING)).try_for_each(|child| ensure_can_be_emptied(child))
}

/// With nothing staged, a step had removed the directory.
fn swap_in(dir: &Path) -> io::Result<()> {
    let staging = dir.join(STAGING);
    for old in files::children(dir).unwrap_or_default().iter().filter(|old| **old != staging) {
        files::remove(old).map_err(|error| files::at(old, &error))?;
    }
    for new in files::children(&staging).unwrap_or_default() {
        fs::rename(&new, dir.join(new.file_name().unwrap_or_default()))?;
    }
    files::remove(&staging)
}
