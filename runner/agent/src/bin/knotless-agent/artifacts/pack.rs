//! Packing artifacts. Each entry either arrives usable, however it is fetched, or is left out with a note.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use knotless_agent::protocol::Packed;
use tar::Header;

use super::{entry_name, follow};
use crate::archive::{self, Builder};
use crate::files;
use crate::workspace::Workspace;

const MAX_NOTES: usize = 20;

/// Only a failure to write the archive is an error.
pub fn pack(
    archive: &mut Builder<impl Write>,
    workspace: &Workspace,
    paths: &[String],
    note: &mut dyn FnMut(String),
) -> io::Result<Packed> {
    let mut packer =
        Packer { archive, sources: HashMap::new(), names: HashMap::new(), links: Vec::new(), left_out: 0, note };
    let named = paths.iter().map(|path| (workspace.resolve(path), entry_name(Path::new(path))));
    for (root, name) in named.chain([(workspace.outputs.clone(), PathBuf::new())]) {
        // The named path itself may be a link, as `result` is after a Nix build.
        match fs::canonicalize(&root) {
            Ok(real) => packer.add(&real, name)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                (packer.note)(format!("the artifact {} does not exist", root.display()));
            }
            Err(error) => packer.leave_out(&root, &error),
        }
    }
    // Last, since what becomes of one depends on what is kept.
    for (path, name) in std::mem::take(&mut packer.links) {
        packer.add_link(&path, name)?;
    }

    if let more @ 1.. = packer.left_out.saturating_sub(MAX_NOTES) {
        (packer.note)(format!("artifacts: {more} more are left out"));
    }
    Ok(if packer.sources.is_empty() { Packed::Nothing } else { Packed::Whole })
}

struct Packer<'a, W: Write> {
    archive: &'a mut Builder<W>,
    /// What each name in the archive was made from, and whether it is a folder. Folders are there for their parents too.
    sources: HashMap<PathBuf, (PathBuf, bool)>,
    /// The name of each file and folder that is kept.
    names: HashMap<PathBuf, PathBuf>,
    links: Vec<(PathBuf, PathBuf)>,
    left_out: usize,
    note: &'a mut dyn FnMut(String),
}

impl<W: Write> Packer<'_, W> {
    fn add(&mut self, path: &Path, name: PathBuf) -> io::Result<()> {
        match fs::symlink_metadata(path) {
            Ok(_) if name == Path::new("~") => self.leave_out(path, &"that name stands for a home"),
            Ok(metadata) if metadata.is_dir() => return self.add_folder(path, name, &metadata),
            Ok(metadata) if metadata.is_file() => return self.add_file(path, name, &metadata),
            Ok(metadata) if metadata.is_symlink() => self.links.push((path.to_owned(), name)),
            Ok(_) => self.leave_out(path, &"it is a pipe, a socket or a device"),
            Err(error) => self.leave_out(path, &error),
        }
        Ok(())
    }

    fn add_folder(&mut self, path: &Path, name: PathBuf, metadata: &Metadata) -> io::Result<()> {
        let children = match files::children(path) {
            Ok(children) => children,
            Err(error) => {
                self.leave_out(path, &error);
                return Ok(());
            }
        };
        // Two folders of one name are merged.
        let is_there = name.as_os_str().is_empty() || self.sources.get(&name).is_some_and(|(_, is_folder)| *is_folder);
        if !is_there {
            if !self.claim(path, &name, true) {
                return Ok(());
            }
            self.archive.append_data(&mut header(metadata, 0o700), &name, io::empty())?;
        }
        self.names.entry(path.to_owned()).or_insert_with(|| name.clone());
        children.iter().try_for_each(|child| self.add(child, name.join(child.file_name().unwrap_or_default())))
    }

    fn add_file(&mut self, path: &Path, name: PathBuf, metadata: &Metadata) -> io::Result<()> {
        match File::open(path) {
            Err(error) => self.leave_out(path, &error),
            Ok(file) if self.claim(path, &name, false) => {
                let mut content = Content { file, left: metadata.len(), error: None };
                self.archive.append_data(&mut header(metadata, 0o400), &name, &mut content)?;
                if let Some(error) = &content.error {
                    (self.note)(format!("artifacts: {} is kept with zeros for its end: {error}", path.display()));
                }
                if content.file.read(&mut [0]).is_ok_and(|length| length > 0) {
                    (self.note)(format!(
                        "artifacts: {} is cut to the size that it claims; keep a copy of it",
                        path.display()
                    ));
                }
                self.names.entry(path.to_owned()).or_insert(name);
            }
            Ok(_) => {}
        }
        Ok(())
    }

    /// It stays a link if what it leads to is kept, and becomes a copy of any other file.
    fn add_link(&mut self, path: &Path, name: PathBuf) -> io::Result<()> {
        let read = || {
            io::Result::Ok((
                fs::symlink_metadata(path)?,
                fs::read_link(path)?,
                fs::canonicalize(path)?,
                fs::metadata(path)?,
            ))
        };
        let (metadata, target, real, found) = match read() {
            Ok(read) => read,
            Err(error) => {
                self.leave_out(path, &format!("it is a link that leads nowhere: {error}"));
                return Ok(());
            }
        };
        match self.names.get(&real) {
            Some(kept) => {
                let is_sound = self.leads_to(&name, &target, &real);
                let target = if is_sound { target } else { way(&name, kept) };
                if self.claim(path, &name, false) {
                    knotless_agent::tar_link(self.archive, header(&metadata, 0), &name, &target)?;
                }
            }
            None if found.is_file() => self.add_file(&real, name, &found)?,
            None => self.leave_out(path, &format!("it is a link to {}, which is not kept", real.display())),
        }
        Ok(())
    }

    /// Whether a link with these words would lead to `real` in the archive as it stands.
    fn leads_to(&self, name: &Path, target: &Path, real: &Path) -> bool {
        let mut later_parts = target.components().skip_while(|part| *part == Component::ParentDir);
        let source = follow(name, target).and_then(|end| self.sources.get(&end));
        later_parts.all(|part| part != Component::ParentDir)
            && source.is_some_and(|(source, _)| fs::canonicalize(source).is_ok_and(|source| source == real))
    }

    /// Takes a name, unless something has it already or is in the way of its folders.
    fn claim(&mut self, path: &Path, name: &Path, is_folder: bool) -> bool {
        let parents = || name.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty());
        let in_the_way = parents().filter_map(|parent| self.sources.get(parent)).find(|(_, is_folder)| !is_folder);
        if let Some((other, _)) = self.sources.get(name).or(in_the_way) {
            if other != path {
                self.leave_out(path, &format!("its name is taken by {}", other.display()));
            }
            return false;
        }
        for (parent, source) in parents().zip(path.ancestors().skip(1)) {
            self.sources.entry(parent.to_owned()).or_insert_with(|| (source.to_owned(), true));
        }
        self.sources.insert(name.to_owned(), (path.to_owned(), is_folder));
        true
    }

    fn leave_out(&mut self, path: &Path, why: &dyn std::fmt::Display) {
        self.left_out += 1;
        if self.left_out <= MAX_NOTES {
            (self.note)(format!("artifacts: {} is left out: {why}", path.display()));
        }
    }
}

/// With the permissions that whoever extracts it needs, and none that would lend their identity.
fn header(metadata: &Metadata, at_least: u32) -> Header {
    let mut header = archive::header(metadata);
    header.set_mode(metadata.mode() & 0o777 | at_least);
    header
}

/// The words for a link at `from` that leads to `to`.
fn way(from: &Path, to: &Path) -> PathBuf {
    let folder = from.parent().unwrap_or(from);
    let shared = folder.iter().zip(to).take_while(|(one, other)| one == other).count();
    let way: PathBuf = folder.iter().skip(shared).map(|_| "..".as_ref()).chain(to.iter().skip(shared)).collect();
    if way.as_os_str().is_empty() { ".".into() } else { way }
}

/// Gives as many bytes as the header has promised, whatever becomes of the file, so that the rest can follow.
struct Content {
    file: File,
    left: u64,
    error: Option<io::Error>,
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = self.left.min(buffer.len() as u64) as usize;
        let buffer = &mut buffer[..size];
        buffer.fill(0);
        if self.error.is_none() {
            self.error = self.file.read_exact(buffer).err();
        }
        self.left -= size as u64;
        Ok(size)
    }
}
