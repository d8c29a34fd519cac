//! One file, folder, link or node of a cache, to and from its entry in an archive.

use std::collections::VecDeque;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt, lchown};
use std::path::Path;

use knotless_agent::wire;
use rustix::fs::{CWD, FileType, Mode, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tar::{Entry, EntryType};

use crate::archive::{self, Builder};
use crate::files::{self, Time};

/// The PAX record that holds an entry's exact time.
pub const MTIME: &str = "mtime";
/// The one that holds its [`Extras`] in hexadecimal, if it has any.
const EXTRAS: &str = "knotless.extras";

/// What a tar header has no room for.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Extras {
    xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    /// Of a file with holes. Its entry holds the extents alone.
    layout: Option<Layout>,
    device: u64,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Layout {
    size: u64,
    /// Where each begins, and its length.
    extents: Vec<(u64, u64)>,
}

/// `mode` is the one that it had before it was opened up.
pub fn append(archive: &mut Builder<impl Write>, name: &Path, path: &Path, mode: u32) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    let open = || {
        File::open(path)
            .or_else(|error| files::set_mode(path, mode | 0o400).or(Err(error)).and_then(|()| File::open(path)))
    };
    let file = metadata.is_file().then(open).transpose()?;
    let layout = file.as_ref().and_then(|file| Layout::of(file, &metadata));
    let extras = Extras { xattrs: xattrs(path), layout, device: metadata.rdev() };

    let mut records = vec![(MTIME, Time::of(&metadata).to_string())];
    if extras != Extras::default() {
        records.push((EXTRAS, hex::encode(postcard::to_stdvec(&extras).map_err(io::Error::other)?)));
    }
    archive.append_pax_extensions(records.iter().map(|(key, value)| (*key, value.as_bytes())))?;

    let mut header = archive::header(&metadata);
    header.set_mode(mode);
    if let Some(file) = file {
        let extents = extras.layout.map_or(vec![(0, metadata.len())], |layout| layout.extents);
        header.set_size(extents.iter().map(|(_, length)| length).sum());
        return archive.append_data(&mut header, name, Extents { file, left: extents.into() });
    }
    if metadata.is_symlink() {
        return knotless_agent::tar_link(archive, header, name, &fs::read_link(path)?);
    }
    if !metadata.is_dir() {
        // It stands for sockets and devices too, which the mode tells apart.
        header.set_entry_type(EntryType::Fifo);
    }
    archive.append_data(&mut header, name, io::empty())
}

/// Makes it at `path`, and gives the attributes that it has yet to get.
pub fn place(entry: &mut Entry<'_, impl Read>, path: &Path) -> io::Result<Attributes> {
    let time = time_of(entry)?;
    let extras = record(entry, EXTRAS)?.map(|text| wire::decode(&hex::decode(text).map_err(io::Error::other)?));
    let Extras { xattrs, layout, device } = extras.transpose()?.unwrap_or_default();
    let header = entry.header();
    let id = |id: u64| u32::try_from(id).map_err(io::Error::other);
    let (kind, mode, owner) = (header.entry_type(), header.mode()?, (id(header.uid()?)?, id(header.gid()?)?));

    if let Some(Layout { size, extents }) = layout {
        let mut file = archive::new_file(path, 0o600)?;
        file.set_len(size)?;
        for (start, length) in extents {
            file.seek(SeekFrom::Start(start))?;
            archive::fill(&file, &mut *entry, length)?;
        }
    } else if kind.is_fifo() {
        let kind = FileType::from_raw_mode(mode as _);
        archive::replacing(path, || Ok(rustix::fs::mknodat(CWD, path, kind, Mode::RUSR | Mode::WUSR, device as _)?))?;
    } else {
        archive::place(entry, path, 0o700)?;
    }
    Ok(Attributes { mode: (!kind.is_symlink()).then_some(mode), owner, xattrs, time })
}

pub fn time_of(entry: &mut Entry<'_, impl Read>) -> io::Result<Option<Time>> {
    Ok(record(entry, MTIME)?.and_then(|text| Time::parse(&text)))
}

fn record(entry: &mut Entry<'_, impl Read>, key: &str) -> io::Result<Option<String>> {
    let mut records = entry.pax_extensions()?.into_iter().flatten().flatten();
    Ok(records.find(|record| record.key() == Ok(key)).and_then(|found| Some(found.value().ok()?.to_owned())))
}

pub struct Attributes {
    /// A link has no mode of its own.
    mode: Option<u32>,
    owner: (u32, u32),
    xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    time: Option<Time>,
}

impl Attributes {
    /// In this order, since a change of owner clears capabilities and the setuid bit.
    pub fn apply(&self, path: &Path) -> io::Result<()> {
        if self.owner != (0, 0) {
            // Only root may, and anyone else owns the files already.
            let _ = lchown(path, Some(self.owner.0), Some(self.owner.1));
        }
        for (name, value) in &self.xattrs {
            // This node's filesystem may not take them.
            let _ = rustix::fs::lsetxattr(path, &name[..], value, XattrFlags::empty());
        }
        if let Some(mode) = self.mode {
            files::set_mode(path, mode)?;
        }
        self.time.map_or(Ok(()), |time| time.apply(path))
    }
}

/// Less SELinux's label, which is this pod's own.
fn xattrs(path: &Path) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut names = vec![0; rustix::fs::llistxattr_query(path).unwrap_or(0)];
    if names.is_empty() || rustix::fs::llistxattr(path, &mut names[..]).is_err() {
        return Vec::new();
    }
    let read = |name: &[u8]| {
        let mut value = vec![0; rustix::fs::lgetxattr_query(path, name).ok()?];
        rustix::fs::lgetxattr(path, name, &mut value[..]).ok()?;
        Some((name.to_vec(), value))
    };
    names
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty() && *name != b"security.selinux")
        .filter_map(read)
        .collect()
}

impl Layout {
    fn of(file: &File, metadata: &Metadata) -> Option<Self> {
        if metadata.blocks() * 512 >= metadata.len() {
            return None;
        }
        let (mut extents, mut end) = (Vec::new(), 0);
        loop {
            let start = match rustix::fs::seek(file, rustix::fs::SeekFrom::Data(end)) {
                Err(Errno::NXIO) => return Some(Self { size: metadata.len(), extents }),
                found => found.ok()?,
            };
            end = rustix::fs::seek(file, rustix::fs::SeekFrom::Hole(start)).ok()?;
            extents.push((start, end - start));
        }
    }
}

/// Reads these parts of a file, one after another.
struct Extents {
    file: File,
    left: VecDeque<(u64, u64)>,
}

impl Read for Extents {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.left.pop_front_if(|(_, length)| *length == 0);
        let Some((start, length)) = self.left.front_mut() else { return Ok(0) };
        let size = (*length).min(buffer.len() as u64);
        self.file.read_exact_at(&mut buffer[..size as usize], *start)?;
        *start += size;
        *length -= size;
        Ok(size as usize)
    }
}
