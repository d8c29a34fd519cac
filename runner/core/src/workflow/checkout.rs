//! The `checkout` key.

use super::keys;
use super::reader::{Reader, flag};
use crate::yaml::{Entry, quoted};

/// What a checkout holds, besides the commit's own files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct CheckoutOptions {
    pub history: History,
    pub submodules: bool,
    pub lfs: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum History {
    /// All while it is small. Past that, git fetches old files when it needs them.
    #[default]
    Auto,
    Full,
}

pub(super) fn read(reader: &mut Reader, entry: &Entry) -> Option<CheckoutOptions> {
    let fields = reader.fields(&entry.node, "checkout", keys::CHECKOUT)?;
    Some(CheckoutOptions {
        history: fields.filled("history").and_then(|entry| reader.value(entry, history)).unwrap_or_default(),
        submodules: fields.filled("submodules").and_then(|entry| reader.value(entry, submodules)).unwrap_or(false),
        lfs: fields.filled("lfs").and_then(|entry| reader.value(entry, flag)).unwrap_or(false),
    })
}

fn history(text: &str) -> Result<History, String> {
    match text {
        "auto" => Ok(History::Auto),
        "full" => Ok(History::Full),
        _ => Err(format!("must be auto or full, not {}", quoted(text))),
    }
}

fn submodules(text: &str) -> Result<bool, String> {
    match text {
        "recursive" => Err("write true, which fetches nested submodules too".to_owned()),
        _ => flag(text),
    }
}
