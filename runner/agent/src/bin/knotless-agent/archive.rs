//! Compressed tar archives on the link, and the files that go in and out of them.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, BufWriter, Cursor, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use knotless_agent::protocol::{Command, Event, Packed};
use knotless_agent::wire::{self, CHUNK};
use tar::{Entry, EntryType, Header};

use crate::link::Link;

/// The chunks of one archive, as a reader.
pub struct Download<'a> {
    link: &'a Link,
    chunk: Cursor<Vec<u8>>,
    ended: bool,
}

impl<'a> Download<'a> {
    pub fn new(link: &'a Link) -> Self {
        Self { link, chunk: Cursor::default(), ended: false }
    }

    pub fn skip_rest(mut self) -> io::Result<()> {
        io::copy(&mut self, &mut io::sink()).map(drop)
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.chunk.read(buffer)?;
            if length > 0 || self.ended || buffer.is_empty() {
                return Ok(length);
            }
            match self.link.receive_in_transfer()? {
                Some(Command::Chunk(bytes)) => self.chunk = Cursor::new(bytes),
                Some(Command::End) | None => self.ended = true,
                _ => return Err(wire::invalid("a command inside an archive")),
            }
        }
    }
}

/// Visits every entry, and succeeds only if the archive is whole. tar alone would accept one that is cut between
/// two entries; zstd's checksum, at the very end, does not.
pub fn read<R: Read>(
    input: R,
    mut visit: impl FnMut(&mut Entry<'_, io::BufReader<zstd::Decoder<'static, io::BufReader<R>>>>) -> io::Result<()>,
) -> io::Result<()> {
    let mut archive = tar::Archive::new(io::BufReader::with_capacity(CHUNK, zstd::Decoder::new(input)?));
    for entry in archive.entries()? {
        visit(&mut entry?)?;
    }
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

/// Makes a folder, file or link at `path`, in place of whatever is there. It never writes through a link.
pub fn place(entry: &mut Entry<'_, impl Read>, path: &Path) -> io::Result<()> {
    let kind = entry.header().entry_type();
    let mode = entry.header().mode()? & 0o777;
    let target = entry.link_name()?.map(PathBuf::from);
    let create = || match (kind, &target) {
        (EntryType::Directory, _) => fs::create_dir(path).map(|()| None),
        (EntryType::Symlink, Some(target)) => symlink(target, path).map(|()| None),
        _ => OpenOptions::new().write(true).create_new(true).mode(mode).open(path).map(Some),
    };
    let file = match create() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            if kind.is_dir() && fs::symlink_metadata(path)?.is_dir() {
                return Ok(());
            }
            remove(path).and_then(|()| create())
        }
        created => created,
    };
    if let Some(file) = file.map_err(|error| at(path, &error))? {
        let capacity = usize::try_from(entry.size()).map_or(CHUNK, |size| size.min(CHUNK));
        let mut file = BufWriter::with_capacity(capacity, file);
        io::copy(entry, &mut file).and_then(|_| file.flush()).map_err(|error| at(path, &error))?;
    }
    Ok(())
}

pub fn remove(path: &Path) -> io::Result<()> {
    if fs::symlink_metadata(path)?.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}

pub fn at(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Calls `visit` for `path` and all below it, parents first. Links are not followed, and `false` skips a folder.
pub fn walk(path: &Path, visit: &mut impl FnMut(&Path, &Metadata) -> io::Result<bool>) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path).map_err(|error| at(path, &error))?;
    if visit(path, &metadata)? && metadata.is_dir() {
        let listed = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut children: Vec<PathBuf> = listed.map_err(|error| at(path, &error))?;
        children.sort_unstable();
        children.iter().try_for_each(|child| walk(child, visit))?;
    }
    Ok(())
}

pub type Builder<W> = tar::Builder<BufWriter<zstd::Encoder<'static, W>>>;

pub fn builder<W: Write>(output: W) -> io::Result<Builder<W>> {
    let mut encoder = zstd::Encoder::new(output, 1)?;
    encoder.include_checksum(true)?;
    // Build output repeats itself across files. A window of 32 MiB takes a third off its size, in no more time.
    encoder.long_distance_matching(true)?;
    encoder.window_log(25)?;
    Ok(tar::Builder::new(BufWriter::with_capacity(CHUNK, encoder)))
}

pub fn finish<W: Write>(builder: Builder<W>) -> io::Result<()> {
    builder.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?.flush()
}

pub fn header(metadata: &Metadata) -> Header {
    let mut header = Header::new_gnu();
    header.set_metadata(metadata);
    header.set_mtime(metadata.mtime().try_into().unwrap_or(0));
    header
}

/// Adds a folder, file or link. Sockets, pipes and devices mean nothing in another sandbox.
pub fn append(archive: &mut Builder<impl Write>, name: &Path, path: &Path, metadata: &Metadata) -> io::Result<()> {
    let mut header = header(metadata);
    if metadata.is_dir() {
        archive.append_data(&mut header, name, io::empty())
    } else if metadata.is_symlink() {
        knotless_agent::tar_link(archive, header, name, &fs::read_link(path)?)
    } else if metadata.is_file() {
        let file = File::open(path).map_err(|error| at(path, &error))?;
        archive.append_data(&mut header, name, file.take(metadata.len()))
    } else {
        Ok(())
    }
}

pub struct Upload<'a> {
    link: &'a Link,
    room: u64,
}

impl Write for Upload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(CHUNK)];
        let Some(room) = self.room.checked_sub(bytes.len() as u64) else {
            self.room = 0;
            return Err(io::ErrorKind::FileTooLarge.into());
        };
        self.room = room;
        self.link.wait_for_room()?;
        self.link.send(Event::Chunk(bytes.to_vec()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends the archive that `fill` makes. `fill` answers `false` when there is nothing worth sending.
pub fn upload<'a>(
    link: &'a Link,
    limit: u64,
    fill: impl FnOnce(&mut Builder<BufWriter<Upload<'a>>>) -> io::Result<bool>,
) -> Packed {
    let sent = builder(BufWriter::with_capacity(CHUNK, Upload { link, room: limit })).and_then(|mut archive| {
        if fill(&mut archive)? { finish(archive).map(|()| Packed::Whole) } else { Ok(Packed::Nothing) }
    });
    sent.unwrap_or_else(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => Packed::TooLarge,
        _ => Packed::Failed(error.to_string()),
    })
}
