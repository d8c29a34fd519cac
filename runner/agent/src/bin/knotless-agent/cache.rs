//! The cached directories: restoring them, noticing a change, and packing them or what has changed.
//!
//! An archive has the entry `times`, which holds the checkout's times. The others are named `N/PATH`, for a path in
//! the workflow's Nth directory. A layer begins with one more, `layer`.

use std::collections::hash_map::Entry as Slot;
use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use knotless_agent::protocol::Packed;
use knotless_agent::wire;
use serde::{Deserialize, Serialize};
use tar::{EntryType, Header};

use self::restore::Restored;
use self::survey::{Item, Survey};
use self::times::Times;
use crate::archive::Builder;
use crate::files::{self, Time};
use crate::workspace::Workspace;

mod entry;
mod restore;
mod survey;
mod times;

const TIMES: &str = "times";
const LAYER: &str = "layer";
/// What an entry weighs beside its content.
const ENTRY: u64 = 512;
/// The longest that the clock which stamps files stands still.
const TICK: Duration = Duration::from_millis(10);
/// How programs say that they wanted a file, or nothing, where a directory is.
const SIGNS_OF_TRIPPING: [&str; 5] = ["is a directory", "eisdir", "exists", "permission denied", "not a file"];

#[derive(Serialize, Deserialize)]
struct Layer {
    /// How many archives lie under it.
    depth: u32,
    removed: Vec<Vec<u8>>,
}

pub struct Cache {
    /// As the workflow has them.
    paths: Vec<String>,
    dirs: Vec<PathBuf>,
    checkout: PathBuf,
    /// The directories and their parents that the image lacks.
    absent: Vec<PathBuf>,
    restored: Restored,
    times: Times,
    /// The stamp of each item before the steps. What was restored and then gave way to the checkout has none.
    before: HashMap<PathBuf, Option<u64>>,
}

impl Cache {
    pub fn new(workspace: &Workspace, paths: Vec<String>) -> Self {
        let resolve = |path: &String| {
            let path = workspace.resolve(path);
            // The image may have a link here. One that a step makes later is not followed.
            fs::canonicalize(&path).unwrap_or_else(|_| path.components().collect())
        };
        let dirs: Vec<PathBuf> = paths.iter().map(resolve).collect();
        let absent =
            dirs.iter().flat_map(|dir| dir.ancestors()).filter(|dir| !dir.exists()).map(PathBuf::from).collect();
        let checkout = workspace.checkout.clone();
        Self {
            paths,
            dirs,
            checkout,
            absent,
            restored: Restored::default(),
            times: Times::default(),
            before: HashMap::new(),
        }
    }

    pub fn restore(&mut self, input: impl Read) -> io::Result<()> {
        self.restored = Restored::default();
        self.restored = restore::restore(input, &self.dirs)?;
        Ok(())
    }

    /// Readies the directories once the checkout is there. Returns lines for the log.
    pub fn settle(&mut self, listing: &[u8]) -> Vec<String> {
        if self.dirs.is_empty() {
            return Vec::new();
        }
        let fresh: Vec<_> = self.absent.iter().filter(|dir| !is_listed(listing, &self.checkout, dir)).collect();
        let problem = |(path, dir): (&String, &PathBuf)| match fs::create_dir_all(dir).err()? {
            _ if dir.is_file() => Some(format!("cache: {path} is a file, and only directories are cached")),
            error => Some(format!("cannot make the cache directory {}: {error}", dir.display())),
        };
        let notes = self.paths.iter().zip(&self.dirs).filter_map(problem).collect();

        // A folder that only the cache has made must not look like a build's fresh result.
        for dir in fresh {
            let _ = Time::LONG_AGO.apply(dir);
        }
        for (name, attributes) in self.restored.folders.iter().rev() {
            // The checkout may have put a file or a link there, and the top folder may not be ours to change.
            let path = path_of(&self.dirs, name)
                .ok()
                .filter(|path| fs::canonicalize(path).is_ok_and(|real| real == *path && real.is_dir()));
            let _ = path.map(|path| attributes.apply(&path));
        }
        self.times = self.restored.times.carry_over(&self.checkout, listing, self.restored.saved);

        let settled = Instant::now();
        let survey = self.survey().unwrap_or_default();
        let is_cold = self.restored.depth == 0;
        let known = survey.items.iter().filter(|item| is_cold || self.restored.names.contains(&item.name));
        self.before = self.restored.names.iter().map(|name| (name.clone(), None)).collect();
        self.before.extend(known.map(|item| (item.name.clone(), Some(item.stamp))));
        // Or a step's first change could leave a stamp as it is.
        thread::sleep(TICK.saturating_sub(settled.elapsed()));
        notes
    }

    pub fn pack(&self, archive: &mut Builder<impl Write>, may_be_layer: bool) -> io::Result<Packed> {
        let mut survey = self.survey()?;
        let has_changed = |item: &Item| self.before.get(&item.name) != Some(&Some(item.stamp));
        let present: HashSet<_> = survey.items.iter().map(|item| &item.name).collect();
        let removed = self.before.keys().filter(|name| !present.contains(name));
        let mut removed: Vec<_> = removed.map(|name| name.as_os_str().as_bytes().to_vec()).collect();
        if removed.is_empty() && !survey.items.iter().any(has_changed) {
            return Ok(Packed::Nothing);
        }

        let weigh = |item: &Item| item.size + ENTRY;
        let (whole, changed) =
            (survey.items.iter().map(weigh), survey.items.iter().filter(|item| has_changed(item)).map(weigh));
        let is_layer = may_be_layer && self.restored.has_room_for(changed.sum(), whole.sum());
        if is_layer {
            // A file's names go together, or they would part when one of them is moved.
            let inodes: HashSet<_> =
                survey.items.iter().filter(|item| has_changed(item)).flat_map(|item| item.inode).collect();
            survey.keep(|item| has_changed(item) || item.inode.is_some_and(|inode| inodes.contains(&inode)));
            removed.sort_unstable();
            append_value(archive, LAYER, &Layer { depth: self.restored.depth, removed })?;
        }
        let saved = self.restored.saved.max(Time::now());
        archive.append_pax_extensions([(entry::MTIME, saved.to_string().as_bytes())])?;
        append_value(archive, TIMES, &self.times.untouched(&self.checkout, &self.dirs))?;

        let mut originals = HashMap::new();
        for Item { name, mode, inode, .. } in &survey.items {
            match inode.map(|inode| originals.entry(inode)) {
                Some(Slot::Occupied(original)) => {
                    let mut header = Header::new_gnu();
                    header.set_entry_type(EntryType::Link);
                    header.set_size(0);
                    archive.append_link(&mut header, name, original.get())?;
                    continue;
                }
                Some(Slot::Vacant(slot)) => drop(slot.insert(name)),
                None => {}
            }
            let path = path_of(&self.dirs, name)?;
            entry::append(archive, name, &path, *mode).map_err(|error| files::at(&path, &error))?;
        }
        Ok(if is_layer { Packed::Layer } else { Packed::Whole })
    }

    /// For the log, after the steps: the paths that they have turned into something else.
    pub fn spoilt(&self) -> impl Iterator<Item = String> {
        let is_spoilt = |dir: &Path| fs::symlink_metadata(dir).is_ok_and(|now| !now.is_dir()) && !self.is_tracked(dir);
        let spoilt = self.paths.iter().zip(&self.dirs).filter(move |(_, dir)| is_spoilt(dir));
        spoilt.map(|(path, _)| format!("cache: {path} is no longer a directory, and only directories are cached"))
    }

    /// For the log, from the last output of a step that failed: the paths that it seems to have taken for files.
    pub fn tripped_on(&self, output: &[u8]) -> Vec<String> {
        let output = String::from_utf8_lossy(output);
        let is_sign = |line: &&str| SIGNS_OF_TRIPPING.iter().any(|sign| line.to_ascii_lowercase().contains(sign));
        let is_in_path = |c: char| c.is_ascii_alphanumeric() || "/._-+@".contains(c);
        let words = output.lines().filter(is_sign).flat_map(|line| line.split(|c| !is_in_path(c)));
        let named: HashSet<_> = words.filter_map(|word| Path::new(word).file_name()).collect();

        let is_named = |dir: &Path| dir.is_dir() && dir.file_name().is_some_and(|name| named.contains(name));
        let tripped = self.paths.iter().zip(&self.dirs).filter(|(_, dir)| is_named(dir));
        let advice = "which is made before the first step; to keep a file, put it in a cached directory";
        tripped.map(|(path, _)| format!("cache: {path} is a directory, {advice}")).collect()
    }

    fn survey(&self) -> io::Result<Survey> {
        let is_covered = |index, dir: &PathBuf| {
            let covers = |(other_index, other)| dir.starts_with(other) && (dir != other || other_index < index);
            self.dirs.iter().enumerate().any(covers)
        };
        let outermost = self.dirs.iter().enumerate().filter(|&(index, dir)| !is_covered(index, dir));
        Survey::take(outermost, &self.checkout.join(".git"), &|path| self.is_tracked(path))
    }

    fn is_tracked(&self, path: &Path) -> bool {
        path.strip_prefix(&self.checkout).is_ok_and(|path| self.times.tracks(path))
    }
}

fn is_listed(listing: &[u8], checkout: &Path, path: &Path) -> bool {
    let Ok(name) = path.strip_prefix(checkout) else { return false };
    let name = Some(name.as_os_str().as_bytes());
    listing.split(|&byte| byte == 0).any(|line| line.splitn(2, |&byte| byte == b'\t').nth(1) == name)
}

fn append_value(archive: &mut Builder<impl Write>, name: &str, value: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(value).map_err(io::Error::other)?;
    let mut header = Header::new_gnu();
    header.set_size(bytes.len() as u64);
    archive.append_data(&mut header, name, &bytes[..])
}

/// The cached directory of an entry, and its path in there.
fn locate<'a>(dirs: &'a [PathBuf], name: &'a Path) -> io::Result<(&'a Path, &'a Path)> {
    let mut parts = name.components();
    let index = parts.next().and_then(|first| first.as_os_str().to_str()?.parse::<usize>().ok());
    match index.and_then(|index| dirs.get(index)) {
        Some(dir) if parts.clone().all(|part| matches!(part, Component::Normal(_))) => Ok((dir, parts.as_path())),
        _ => Err(wire::invalid("an entry outside the cached directories")),
    }
}

fn path_of(dirs: &[PathBuf], name: &Path) -> io::Result<PathBuf> {
    locate(dirs, name).map(|(dir, rest)| dir.components().chain(rest.components()).collect())
}
