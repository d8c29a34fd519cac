//! Which secrets a run is granted, from the operator's file and from sealed records.

mod file;
mod keys;
mod seal;

use std::collections::BTreeMap;

use knotless_core::cause::Cause;
use knotless_core::check::TrustedRef;
use knotless_core::ledger::SecretRecord;
use knotless_core::workflow::RefPatterns;
use secrecy::SecretSlice;
use serde::{Deserialize, Serialize};

pub use self::file::SecretsFile;
pub use self::keys::Keys;
pub use self::seal::seal;
use crate::git::Remote;

/// A variable and its name must fit in the 128 KiB that Linux allows one.
pub const MAX_BYTES: usize = 64 << 10;

/// By name.
pub type Granted = BTreeMap<String, SecretSlice<u8>>;

pub struct SecretSources<'a> {
    pub repository: &'a Remote,
    pub default_branch: Option<&'a str>,
    pub file: &'a SecretsFile,
    pub keys: &'a Keys,
    pub sealed: &'a BTreeMap<String, SecretRecord>,
    pub seen: &'a BTreeMap<String, LastSealed>,
}

/// The latest record that was ever accepted for a sealed name.
#[derive(Clone, Serialize, Deserialize)]
pub struct LastSealed {
    pub sequence: u64,
    /// `None` for a removal.
    refs: Option<Vec<String>>,
}

impl From<&SecretRecord> for LastSealed {
    fn from(record: &SecretRecord) -> Self {
        Self { sequence: record.sequence, refs: record.sealed.as_ref().map(|sealed| sealed.refs.clone()) }
    }
}

impl SecretSources<'_> {
    pub fn grant(&self, git_ref: TrustedRef, names: &[String]) -> Result<Granted, Cause> {
        let mut granted = Granted::new();
        let Some(first) = names.first() else { return Ok(granted) };

        let failed = |name: &String, why: String| Cause::Secret { name: name.clone(), why };
        let mut operators = self.file.of(self.repository).map_err(|error| failed(first, error.to_string()))?;
        for name in names {
            let value = match operators.remove(name).filter(|secret| self.covers(secret.refs(), git_ref)) {
                Some(secret) => Some(secret.into_value()),
                None => self.unseal(name, git_ref).map_err(|why| failed(name, why))?,
            };
            if let Some(value) = value {
                granted.insert(name.clone(), value);
            }
        }
        Ok(granted)
    }

    fn unseal(&self, name: &str, git_ref: TrustedRef) -> Result<Option<SecretSlice<u8>>, String> {
        let record = self.sealed.get(name);
        let sealed =
            record.and_then(|record| record.sealed.as_ref()).filter(|sealed| self.covers(&sealed.refs, git_ref));

        // Going on would bring back an older value or a removed one, or run a deploy without its key.
        if let Some(lost) =
            self.seen.get(name).filter(|seen| Some(seen.sequence) > record.map(|record| record.sequence))
            && (sealed.is_some() || lost.refs.as_ref().is_some_and(|refs| self.covers(refs, git_ref)))
        {
            return Err("its latest record is gone, or its signer is no longer a maintainer; set it again".to_owned());
        }
        sealed.map(|sealed| seal::open(name, sealed, &self.keys.identity(self.repository))).transpose()
    }

    fn covers(&self, patterns: &[String], git_ref: TrustedRef) -> bool {
        match patterns {
            [] => self.default_branch == Some(git_ref.as_str()),
            _ => RefPatterns::new(patterns).is_ok_and(|patterns| patterns.matches(git_ref.as_str())),
        }
    }
}

pub fn check_value(value: &[u8]) -> Result<(), &'static str> {
    if value.len() > MAX_BYTES {
        Err("a secret may be at most 64 KiB")
    } else if value.contains(&0) {
        Err("a secret cannot hold a NUL byte, since it becomes a variable; encode it with base64")
    } else {
        Ok(())
    }
}
