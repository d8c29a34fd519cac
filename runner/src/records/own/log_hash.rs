//! A log's hash, and the ids that git will give its chunks and their tree, all in one pass over the file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use knotless_core::check::{Check, LogRef};
use knotless_core::engine::LOG_CHUNK;
use knotless_core::oid::Oid;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::util;

/// Of a log's first bytes.
#[derive(Clone)]
pub(super) struct LogHash {
    is_sha256: bool,
    content: Sha256,
    pub bytes: u64,
    /// Each chunk's blob.
    pub chunks: Vec<Oid>,
}

impl LogHash {
    pub fn new(is_sha256: bool) -> Self {
        Self { is_sha256, content: Sha256::new(), bytes: 0, chunks: Vec::new() }
    }

    /// Goes on up to `end`. It can go on again later only if that is the end of a whole chunk.
    pub fn extend(&mut self, log: &Path, end: u64) -> io::Result<()> {
        let file = File::open(log)?;
        let mut buffer = vec![0; end.saturating_sub(self.bytes).min(LOG_CHUNK) as usize];
        while self.bytes < end {
            let chunk = &mut buffer[..(end - self.bytes).min(LOG_CHUNK) as usize];
            file.read_exact_at(chunk, self.bytes)?;

            self.content.update(&*chunk);
            self.chunks.push(self.object_id("blob", chunk));
            self.bytes += chunk.len() as u64;
        }
        Ok(())
    }

    pub fn range_of(&self, chunk: usize) -> Range<u64> {
        let start = chunk as u64 * LOG_CHUNK;
        start..self.bytes.min(start + LOG_CHUNK)
    }

    pub fn log_ref(&self, check: &Check) -> LogRef {
        let mut tree = Vec::new();
        for (number, blob) in self.chunks.iter().enumerate() {
            tree.extend(format!("100644 {}\0", chunk_name(number)).into_bytes());
            tree.extend(hex::decode(blob.as_str()).expect("an id is hexadecimal"));
        }

        LogRef {
            path: folder_of(check),
            bytes: self.bytes,
            sha256: hex::encode(self.content.clone().finalize()),
            tree: Some(self.object_id("tree", &tree)),
        }
    }

    fn object_id(&self, kind: &str, content: &[u8]) -> Oid {
        let header = format!("{kind} {}\0", content.len());
        let id = match self.is_sha256 {
            true => hex::encode(Sha256::new().chain_update(header).chain_update(content).finalize()),
            false => hex::encode(Sha1::new().chain_update(header).chain_update(content).finalize()),
        };
        id.try_into().expect("a hash is an id")
    }
}

/// Spread as the checks are, so that no push rewrites a large tree.
pub(super) fn folder_of(check: &Check) -> String {
    let spread = &check.id.target.commit.as_str()[..2];
    format!("{spread}/{}-{}", check.created.millis(), util::digest(&check.id.key()))
}

pub(super) fn chunk_name(number: usize) -> String {
    format!("{number:06}")
}
