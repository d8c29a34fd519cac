//! What is in the cached directories at one moment, in enough detail to tell a change.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::files::{self, Time, at};

pub struct Item {
    /// As in the archive.
    pub name: PathBuf,
    pub mode: u32,
    /// Of a file's content, less its holes.
    pub size: u64,
    /// Changes with anything about it.
    pub stamp: u64,
    /// Its device and inode, if it has several names.
    pub inode: Option<(u64, u64)>,
    is_tracked: bool,
}

#[derive(Default)]
pub struct Survey {
    /// A folder comes before what is in it.
    pub items: Vec<Item>,
    /// Folders that were closed to their owner, with their modes. They stay open until the survey is dropped.
    opened: Vec<(PathBuf, u32)>,
}

impl Survey {
    /// What git tracks is left out, unless it is a folder with more in it: kept, it would outlive a commit that
    /// deletes it.
    pub fn take<'a>(
        dirs: impl Iterator<Item = (usize, &'a Path)>,
        private: &Path,
        is_tracked: &impl Fn(&Path) -> bool,
    ) -> io::Result<Self> {
        let mut survey = Self::default();
        for (index, dir) in dirs {
            survey.add(dir, index.to_string().into(), private, is_tracked)?;
        }
        survey.keep(|item| !item.is_tracked);
        Ok(survey)
    }

    /// Keeps these items, and the folders that lead to them.
    pub fn keep(&mut self, is_wanted: impl Fn(&Item) -> bool) {
        let mut kept: Vec<Item> = Vec::new();
        while let Some(item) = self.items.pop() {
            if is_wanted(&item) || kept.last().is_some_and(|next| next.name.starts_with(&item.name)) {
                kept.push(item);
            }
        }
        kept.reverse();
        self.items = kept;
    }

    fn add(
        &mut self,
        path: &Path,
        name: PathBuf,
        private: &Path,
        is_tracked: &impl Fn(&Path) -> bool,
    ) -> io::Result<()> {
        let metadata = fs::symlink_metadata(path).map_err(|error| at(path, &error))?;
        let mode = metadata.mode();
        let mut hasher = DefaultHasher::new();
        (mode, metadata.ino(), metadata.len(), Time::of(&metadata), metadata.ctime(), metadata.ctime_nsec())
            .hash(&mut hasher);
        let inode = (!metadata.is_dir() && metadata.nlink() > 1).then(|| (metadata.dev(), metadata.ino()));
        let size = if metadata.is_file() { metadata.len().min(metadata.blocks() * 512) } else { 0 };
        self.items.push(Item {
            name: name.clone(),
            mode,
            size,
            stamp: hasher.finish(),
            inode,
            is_tracked: is_tracked(path),
        });
        if !metadata.is_dir() {
            return Ok(());
        }

        if mode & 0o500 != 0o500 && files::set_mode(path, mode | 0o500).is_ok() {
            self.opened.push((path.to_owned(), mode));
        }
        for child in files::children(path).map_err(|error| at(path, &error))?.iter().filter(|child| *child != private) {
            self.add(child, name.join(child.file_name().unwrap_or_default()), private, is_tracked)?;
        }
        Ok(())
    }
}

impl Drop for Survey {
    fn drop(&mut self) {
        for (path, mode) in self.opened.iter().rev() {
            let _ = files::set_mode(path, *mode);
        }
    }
}
