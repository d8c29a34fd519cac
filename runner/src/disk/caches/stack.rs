//! One cache's files. Each holds a line of JSON, and then an archive from the agent.
//!
//! `KEY.0` is a whole cache, and `KEY.1` and so on are layers of changes. Each names the one under it, so a stack ends
//! at the first file that is missing or left over from another, and what is below that is an older cache, but a sound
//! one. A plain `KEY` is a whole cache as the first release has it, which would misread the others.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use knotless_agent::protocol::MAX_LAYERS;
use serde::{Deserialize, Serialize};

use super::CacheOwner;
use crate::format::{Format, Unreadable};

const FORMAT: Format = Format { name: "knotless-run-cache", version: 1 };
/// The line is written last, into this much room.
pub const HEADER: usize = 1024;

#[derive(Serialize, Deserialize)]
pub struct Header {
    /// The place of its commit in the order in which the ref moved.
    pub order: u64,
    pub id: Option<String>,
    pub under: Option<String>,
    pub owner: Option<CacheOwner>,
}

impl Header {
    pub fn write_into(mut self, file: &File) -> io::Result<()> {
        if FORMAT.encode(&self).len() > HEADER {
            self.owner = None;
        }
        let mut line = FORMAT.encode(&self).trim_ascii_end().to_vec();
        line.resize(HEADER - 1, b' ');
        line.push(b'\n');
        file.write_all_at(&line, 0)
    }
}

pub struct Layer {
    pub path: PathBuf,
    pub header: Header,
    /// At the start of the archive.
    pub file: File,
    pub size: u64,
    pub inode: u64,
}

impl Layer {
    fn open(path: PathBuf) -> Result<Option<Self>, Unreadable> {
        let Ok(mut file) = File::open(&path) else { return Ok(None) };
        let mut line = Vec::new();
        let read = BufReader::new((&file).take(HEADER as u64)).read_until(b'\n', &mut line);
        read.and_then(|length| file.seek(SeekFrom::Start(length as u64))).map_err(|_| Unreadable::Foreign(1))?;
        let (size, inode) = file.metadata().map_or((0, 0), |metadata| (metadata.len(), metadata.ino()));
        Ok(Some(Self { path, header: FORMAT.decode(&line)?, file, size, inode }))
    }
}

pub fn layer_path(key: &Path, depth: usize) -> PathBuf {
    key.with_extension(depth.to_string())
}

/// From the bottom up. Saving in either form removes the other, so a plain file beside a stack is the later of them.
pub fn open(key: &Path) -> Result<Vec<Layer>, Unreadable> {
    if let Some(single) = Layer::open(key.to_owned())? {
        return Ok(vec![single]);
    }
    let mut stack = Vec::from_iter(Layer::open(layer_path(key, 0))?);
    while let Some(top) = stack.last().filter(|_| stack.len() <= MAX_LAYERS) {
        match Layer::open(layer_path(key, stack.len())) {
            Ok(Some(next)) if next.header.under == top.header.id => stack.push(next),
            Err(newer @ Unreadable::Newer(_)) => return Err(newer),
            _ => break,
        }
    }
    Ok(stack)
}

/// Removes the layers from `depth` up.
pub fn cut(key: &Path, depth: usize) {
    for depth in depth..=MAX_LAYERS {
        let _ = fs::remove_file(layer_path(key, depth));
    }
}
