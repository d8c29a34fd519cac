//! Git object ids and ref names.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::names::RefName;

/// A full object id. It is checked, so one from a record is safe as a git argument or a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Oid(Arc<str>);

impl Oid {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn short(&self) -> &str {
        &self.0[..12]
    }

    pub fn is_sha256(&self) -> bool {
        self.0.len() == 64
    }
}

impl TryFrom<String> for Oid {
    type Error = NotAnOid;

    fn try_from(text: String) -> Result<Self, NotAnOid> {
        let hex = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        if hex && matches!(text.len(), 40 | 64) { Ok(Self(text.into())) } else { Err(NotAnOid) }
    }
}

impl FromStr for Oid {
    type Err = NotAnOid;

    fn from_str(text: &str) -> Result<Self, NotAnOid> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Oid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("not a full git object id")]
pub struct NotAnOid;

/// `refs/heads/main` as people say it: `main`.
pub fn short_ref(name: &str) -> &str {
    name.strip_prefix("refs/heads/").or_else(|| name.strip_prefix("refs/tags/")).unwrap_or(name)
}

/// A bare name is a branch.
pub fn full_ref(name: &str) -> RefName {
    if name.starts_with("refs/") { name.into() } else { format!("refs/heads/{name}").into() }
}

#[cfg(test)]
pub(crate) fn numbered(number: u64) -> Oid {
    Oid(format!("{number:040x}").into())
}
