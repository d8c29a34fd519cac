//! The cached directories: restoring them, noticing a change, and packing them.
//!
//! An archive's first entry, `times`, holds the checkout's times. The others are named `N/PATH`, for a path in the
//! workflow's Nth directory, and carry their exact time in a PAX record.

use std::collections::HashMap;
use std::collections::hash_map::Entry as Slot;
use std::fs::{self, Metadata, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Component, Path, PathBuf};

use knotless_agent::wire;
use tar::{Entry, EntryType, Header};

use self::times::{Time, Times};
use crate::archive::{self, Builder};
use crate::workspace::Workspace;

mod times;

const TIMES: &str = "times";
/// Inside the cached directory, so that it is on the same filesystem even when that is a mount.
const STAGING: &str = ".knotless-restoring";

pub struct Cache {
    dirs: Vec<PathBuf>,
    checkout: PathBuf,
    /// Never part of a cache, whatever directories the workflow names.
    private: PathBuf,
    times: Times,
    fingerprint: Option<u64>,
}

impl Cache {
    pub fn new(workspace: &Workspace, paths: &[String]) -> Self {
        let resolve = |path: &String| {
            let path = workspace.resolve(path);
            // The image may have a link here. One that a step makes later is not followed.
            fs::canonicalize(&path).unwrap_or_else(|_| path.components().collect())
        };
        let private = workspace.checkout.join(".git");
        let dirs = paths.iter().map(resolve).collect();
        Self { dirs, checkout: workspace.checkout.clone(), private, times: Times::default(), fingerprint: None }
    }

    /// The directories with their numbers, less those that lie inside another.
    fn outermost(&self) -> impl Iterator<Item = (usize, &PathBuf)> {
        self.dirs.iter().enumerate().filter(|&(index, dir)| {
            let covers = |(other_index, other)| dir.starts_with(other) && (dir != other || other_index < index);
            !self.dirs.iter().enumerate().any(covers)
        })
    }

    /// What the image has in a directory goes only once the whole archive has proved sound.
    pub fn restore(&mut self, input: impl Read) -> io::Result<()> {
        let mut folders = Vec::new();
        let staged = archive::read(input, |entry| self.stage(entry, &mut folders));
        let result = staged.and_then(|()| self.dirs.iter().try_for_each(|dir| swap_in(dir)));
        if result.is_err() {
            self.times = Times::default();
            self.dirs.iter().for_each(|dir| drop(fs::remove_dir_all(dir.join(STAGING))));
            return result;
        }
        // Last, since filling a folder changes its time and may need a permission that it is to lose.
        for (path, attributes) in folders.iter().rev() {
            // The top folder may be the image's, and not ours to change.
            let _ = attributes.apply(path);
        }
        Ok(())
    }

    fn stage(&mut self, entry: &mut Entry<'_, impl Read>, folders: &mut Vec<(PathBuf, Attributes)>) -> io::Result<()> {
        let name = entry.path()?.into_owned();
        if name == Path::new(TIMES) {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            self.times = wire::decode(&bytes)?;
            return Ok(());
        }
        let (dir, rest) = self.locate(&name)?;
        let path = dir.join(STAGING).join(rest);
        let attributes = Attributes::of(entry)?;
        match entry.header().entry_type() {
            EntryType::Directory => {
                folders.push((dir.join(rest), attributes));
                fs::create_dir_all(&path).map_err(|error| archive::at(dir, &error))
            }
            EntryType::Link => {
                let original = entry.link_name()?.unwrap_or_default();
                let (dir, rest) = self.locate(&original)?;
                fs::hard_link(dir.join(STAGING).join(rest), path)
            }
            _ => archive::place(entry, &path).and_then(|()| attributes.apply(&path)),
        }
    }

    fn locate<'a>(&self, name: &'a Path) -> io::Result<(&Path, &'a Path)> {
        let mut parts = name.components();
        let index = parts.next().and_then(|first| first.as_os_str().to_str()?.parse::<usize>().ok());
        match index.and_then(|index| self.dirs.get(index)) {
            Some(dir) if parts.clone().all(|part| matches!(part, Component::Normal(_))) => Ok((dir, parts.as_path())),
            _ => Err(wire::invalid("an entry outside the cached directories")),
        }
    }

    /// Readies the directories once the checkout is there. Returns lines for the log.
    pub fn settle(&mut self, listing: &[u8]) -> Vec<String> {
        if self.dirs.is_empty() {
            return Vec::new();
        }
        let problem = |dir: &PathBuf| {
            let error = fs::create_dir_all(dir).err()?;
            Some(format!("cannot make the cache directory {}: {error}", dir.display()))
        };
        let notes = self.dirs.iter().filter_map(problem).collect();
        self.times = self.times.carry_over(&self.checkout, listing);
        self.fingerprint = self.take_fingerprint().ok();
        notes
    }

    pub fn pack(&mut self, archive: &mut Builder<impl Write>) -> io::Result<bool> {
        if Some(self.take_fingerprint()?) == self.fingerprint {
            return Ok(false);
        }
        let times = postcard::to_stdvec(&self.times.untouched(&self.checkout)).map_err(io::Error::other)?;
        let mut header = Header::new_gnu();
        header.set_size(times.len() as u64);
        archive.append_data(&mut header, TIMES, &times[..])?;

        let mut originals = HashMap::new();
        self.each_entry(|index, name, path, metadata| {
            if metadata.is_file() && metadata.nlink() > 1 {
                match originals.entry((index, metadata.ino())) {
                    Slot::Occupied(original) => {
                        let mut header = archive::header(metadata);
                        header.set_entry_type(EntryType::Link);
                        header.set_size(0);
                        return archive.append_link(&mut header, name, original.get());
                    }
                    Slot::Vacant(slot) => drop(slot.insert(name.to_owned())),
                }
            }
            archive.append_pax_extensions([("mtime", Time::of(metadata).to_string().as_bytes())])?;
            archive::append(archive, name, path, metadata)
        })?;
        Ok(true)
    }

    fn take_fingerprint(&self) -> io::Result<u64> {
        let mut hasher = DefaultHasher::new();
        self.each_entry(|_, name, _, metadata| {
            (name, metadata.mode()).hash(&mut hasher);
            // A folder's times change with every scratch file that comes and goes.
            if !metadata.is_dir() {
                (metadata.len(), Time::of(metadata), metadata.ctime(), metadata.ctime_nsec()).hash(&mut hasher);
            }
            Ok(())
        })?;
        Ok(hasher.finish())
    }

    /// Tracked files are left out: kept, one that a later commit deletes would come back.
    fn each_entry(&self, mut visit: impl FnMut(usize, &Path, &Path, &Metadata) -> io::Result<()>) -> io::Result<()> {
        for (index, dir) in self.outermost() {
            if !fs::symlink_metadata(dir).is_ok_and(|metadata| metadata.is_dir()) {
                continue;
            }
            archive::walk(dir, &mut |path, metadata| {
                let tracked = || path.strip_prefix(&self.checkout).is_ok_and(|path| self.times.tracks(path));
                let plain = metadata.is_file() || metadata.is_symlink();
                let wanted = (metadata.is_dir() || plain && !tracked()) && path != self.private;
                if wanted {
                    let name = Path::new(&index.to_string()).join(path.strip_prefix(dir).unwrap_or(path));
                    visit(index, &name, path, metadata)?;
                }
                Ok(wanted)
            })?;
        }
        Ok(())
    }
}

fn swap_in(dir: &Path) -> io::Result<()> {
    let staging = dir.join(STAGING);
    let Ok(staged) = fs::read_dir(&staging) else { return Ok(()) };
    let staged: Vec<_> = staged.collect::<io::Result<_>>()?;
    for old in fs::read_dir(dir)?.flatten().map(|entry| entry.path()).filter(|old| *old != staging) {
        archive::remove(&old).map_err(|error| archive::at(&old, &error))?;
    }
    staged.iter().try_for_each(|entry| fs::rename(entry.path(), dir.join(entry.file_name())))?;
    fs::remove_dir(staging)
}

struct Attributes {
    /// A link has no mode of its own.
    mode: Option<u32>,
    owner: (u32, u32),
    time: Option<Time>,
}

impl Attributes {
    fn of(entry: &mut Entry<'_, impl Read>) -> io::Result<Self> {
        let mut records = entry.pax_extensions()?.into_iter().flatten().flatten();
        let time =
            records.find(|record| record.key() == Ok("mtime")).and_then(|found| Time::parse(found.value().ok()?));
        let header = entry.header();
        let id = |id: u64| u32::try_from(id).map_err(io::Error::other);
        let mode = Some(header.mode()?).filter(|_| !header.entry_type().is_symlink());
        Ok(Self { mode, owner: (id(header.uid()?)?, id(header.gid()?)?), time })
    }

    fn apply(&self, path: &Path) -> io::Result<()> {
        if self.owner != (0, 0) {
            // Only root may, and anyone else owns the files already.
            let _ = lchown(path, Some(self.owner.0), Some(self.owner.1));
        }
        if let Some(mode) = self.mode {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        self.time.map_or(Ok(()), |time| time.apply(path))
    }
}
