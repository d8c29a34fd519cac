//! The cached directories: restoring them, noticing a change, and packing them or what has changed.
//!
//! An archive has the entry `times`, which holds the checkout's times. The others are named `N/PATH`, for a path in
//! the workflow's Nth directory. A layer begins with one more, `layer`.

use std::collections::hash_map::Entry as Slot;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{fs, thread};

use knotless_agent::protocol::Packed;
use serde::{Deserialize, Serialize};
use tar::{EntryType, Header};

use self::dirs::{Dirs, is_real_folder};
use self::restore::Restored;
use self::survey::{Item, Survey};
use self::times::Times;
use crate::archive::Builder;
use crate::checkout;
use crate::files::{self, TICK, Time};
use crate::workspace::Workspace;

mod dirs;
mod entry;
mod restore;
mod survey;
mod times;

const TIMES: &str = "times";
const LAYER: &str = "layer";
/// What an entry weighs beside its content.
const ENTRY: u64 = 512;

#[derive(Serialize, Deserialize)]
struct Layer {
    /// How many archives lie under it.
    depth: u32,
    removed: Vec<Vec<u8>>,
}

pub struct Cache {
    pub dirs: Dirs,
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
        let dirs = Dirs::new(workspace, paths);
        let absent = dirs.0.iter().flat_map(|dir| dir.path.ancestors()).filter(|dir| !dir.exists());
        Self {
            absent: absent.map(PathBuf::from).collect(),
            dirs,
            checkout: files::resolve(&workspace.checkout),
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
        if self.dirs.0.is_empty() {
            return Vec::new();
        }
        let listed: HashSet<_> =
            checkout::entries(listing).map(|(name, _)| self.checkout.join(OsStr::from_bytes(name))).collect();
        let folders = self.restored.folders.iter().rev();
        let folders: Vec<_> =
            folders.flat_map(|(name, attributes)| Some((self.dirs.path_of(name, "").ok()?, attributes))).collect();
        // The first release saved the folders that git tracks, and the empty ones that it had made itself.
        for (path, _) in
            folders.iter().filter(|(path, _)| !listed.contains(path) && self.restored.saved == Time::default())
        {
            if self.restored.times.tracks(&self.checkout, path)
                || self.dirs.0.iter().any(|dir| dir.path == *path) && self.absent.contains(path)
            {
                let _ = fs::remove_dir(path);
            }
        }
        // The checkout may have put a file or a link in a folder's place.
        let folders: Vec<_> = folders.into_iter().filter(|(path, _)| is_real_folder(path)).collect();

        let notes = self.dirs.make();
        // A folder that only the cache has made must not look like a build's fresh result.
        for dir in self.absent.iter().filter(|dir| !listed.contains(*dir)) {
            let _ = Time::LONG_AGO.apply(dir);
        }
        for (path, attributes) in folders {
            // The top folder may be the image's, and not ours to change.
            let _ = attributes.apply(&path);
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
            let path = self.dirs.path_of(name, "")?;
            entry::append(archive, name, &path, *mode).map_err(|error| files::at(&path, &error))?;
        }
        Ok(if is_layer { Packed::Layer } else { Packed::Whole })
    }

    /// For the log, after the steps: the paths that they have turned into something else.
    pub fn spoilt(&self) -> impl Iterator<Item = String> {
        let is_spoilt = |path: &Path| fs::symlink_metadata(path).is_ok_and(|now| !now.is_dir());
        let spoilt =
            self.dirs.0.iter().filter(move |dir| is_spoilt(&dir.path) && !self.times.tracks(&self.checkout, &dir.path));
        spoilt.map(|dir| format!("cache: {} is no longer a directory, and only directories are cached", dir.written))
    }

    fn survey(&self) -> io::Result<Survey> {
        let dirs = self.dirs.outermost().filter(|(_, dir)| is_real_folder(dir));
        Survey::take(dirs, &self.checkout.join(".git"), &|path| self.times.tracks(&self.checkout, path))
    }
}

fn append_value(archive: &mut Builder<impl Write>, name: &str, value: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(value).map_err(io::Error::other)?;
    let mut header = Header::new_gnu();
    header.set_size(bytes.len() as u64);
    archive.append_data(&mut header, name, &bytes[..])
}
