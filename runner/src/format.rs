//! The envelope of every file that the runner stores.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A stored JSON format. A newer or a foreign file is refused, and an error never quotes one.
pub struct Format {
    pub name: &'static str,
    pub version: u32,
}

#[derive(Serialize, Deserialize)]
struct Stamped<T> {
    format: String,
    version: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it has format version {0}, which a newer knotless-run wrote; upgrade, or move it away")]
    Newer(u32),
    #[error("it is damaged, or another program's (line {0}); restore it from a backup, or move it away")]
    Foreign(usize),
}

impl Format {
    pub fn encode(&self, content: &impl Serialize) -> Vec<u8> {
        let stamped = Stamped { format: self.name.to_owned(), version: self.version, content };
        [serde_json::to_vec(&stamped).expect("stored values always serialize"), b"\n".to_vec()].concat()
    }

    pub fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, Unreadable> {
        let foreign = |error: serde_json::Error| Unreadable::Foreign(error.line());
        let stamp: Stamped<()> = serde_json::from_slice(bytes).map_err(foreign)?;
        if stamp.format != self.name {
            Err(Unreadable::Foreign(1))
        } else if stamp.version > self.version {
            Err(Unreadable::Newer(stamp.version))
        } else {
            serde_json::from_slice(bytes).map_err(foreign)
        }
    }

    pub fn read<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>> {
        let read = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(anyhow::Error::from).and_then(|bytes| Ok(self.decode(&bytes)?)),
        };
        read.map(Some).with_context(|| format!("cannot open {}", path.display()))
    }
}
