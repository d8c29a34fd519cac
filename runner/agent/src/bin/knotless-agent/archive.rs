//! Compressed tar archives on the link, and the files that go in and out of them.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, BufWriter, Cursor, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::Path;

use knotless_agent::protocol::{Command, Event, Packed};
use knotless_agent::wire::{self, CHUNK};
use tar::{Entry, Header};
use zstd::zstd_safe::CParameter;

use crate::files::{self, at};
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
    // One archive may follow another.
    archive.set_ignore_zeros(true);
    for entry in archive.entries()? {
        visit(&mut entry?)?;
    }
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

/// Makes a folder, file or link at `path`, in place of whatever is there. It never writes through a link.
pub fn place(entry: &mut Entry<'_, impl Read>, path: &Path, mode: u32) -> io::Result<()> {
    let kind = entry.header().entry_type();
    match entry.link_name()? {
        _ if kind.is_dir() => {
            let make = || DirBuilder::new().mode(mode).create(path);
            let is_folder = || fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir());
            replacing(path, || make().or_else(|error| if is_folder() { Ok(()) } else { Err(error) }))
        }
        Some(target) if kind.is_symlink() => replacing(path, || symlink(&target, path)),
        _ => {
            let size = entry.size();
            fill(&new_file(path, mode)?, entry, size).map_err(|error| at(path, &error))
        }
    }
}

pub fn new_file(path: &Path, mode: u32) -> io::Result<File> {
    replacing(path, || OpenOptions::new().write(true).create_new(true).mode(mode).open(path))
}

/// Writes the next `size` bytes, in few calls.
pub fn fill(file: &File, content: impl Read, size: u64) -> io::Result<()> {
    let mut file = BufWriter::with_capacity(size.min(CHUNK as u64) as usize, file);
    io::copy(&mut content.take(size), &mut file)?;
    file.flush()
}

/// Calls `make` again if something was in the way.
pub fn replacing<T>(path: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let made = match make() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => files::remove(path).and_then(|()| make()),
        made => made,
    };
    made.map_err(|error| at(path, &error))
}

pub type Builder<W> = tar::Builder<BufWriter<zstd::Encoder<'static, W>>>;

pub fn builder<W: Write>(output: W) -> io::Result<Builder<W>> {
    let mut encoder = zstd::Encoder::new(output, 1)?;
    encoder.include_checksum(true)?;
    // Build output repeats itself across files. A window of 32 MiB takes a quarter off its size, and saves time
    // as long as it is searched for long matches alone.
    encoder.long_distance_matching(true)?;
    encoder.window_log(25)?;
    for tuning in [CParameter::LdmMinMatch(256), CParameter::LdmHashRateLog(9), CParameter::LdmHashLog(16)] {
        encoder.set_parameter(tuning)?;
    }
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

/// Sends the archive that `fill` makes, unless that answers [`Packed::Nothing`].
pub fn upload<'a>(
    link: &'a Link,
    limit: u64,
    fill: impl FnOnce(&mut Builder<BufWriter<Upload<'a>>>) -> io::Result<Packed>,
) -> Packed {
    let sent =
        builder(BufWriter::with_capacity(CHUNK, Upload { link, room: limit })).and_then(|mut archive| {
            match fill(&mut archive)? {
                Packed::Nothing => Ok(Packed::Nothing),
                packed => finish(archive).map(|()| packed),
            }
        });
    sent.unwrap_or_else(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => Packed::TooLarge,
        _ => Packed::Failed(error.to_string()),
    })
}
