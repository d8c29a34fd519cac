//! Which secrets a run is granted, from the operator's file and from sealed records.

mod file;
mod keys;
mod seal;

use std::collections::BTreeMap;

use knotless_core::cause::Cause;
use knotless_core::engine::SecretScope;
use knotless_core::workflow::RefPatterns;
use secrecy::SecretSlice;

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
    pub file: &'a SecretsFile,
    pub keys: &'a Keys,
    pub scope: &'a SecretScope,
}

impl SecretSources<'_> {
    pub fn grant(&self) -> Result<Granted, Cause> {
        let names = self.scope.names();
        let mut granted = Granted::new();
        let Some(first) = names.first() else { return Ok(granted) };

        let failed = |name: &String, why: String| Cause::Secret { name: name.clone(), why };
        let mut operators = self.file.of(self.repository).map_err(|error| failed(first, error.to_string()))?;
        for name in names {
            let value = match operators.remove(name).filter(|secret| self.covers(secret.refs())) {
                Some(secret) => Some(secret.into_value()),
                None => self.unseal(name).map_err(|why| failed(name, why))?,
            };
            if let Some(value) = value {
                granted.insert(name.clone(), value);
            }
        }
        Ok(granted)
    }

    fn unseal(&self, name: &str) -> Result<Option<SecretSlice<u8>>, String> {
        let record = self.scope.sealed(name);
        let sealed = record.and_then(|record| record.sealed.as_ref()).filter(|sealed| self.covers(&sealed.refs));

        // Going on would bring back an older value or a removed one, or run a deploy without its key.
        if let Some(lost) =
            self.scope.last_sealed(name).filter(|seen| Some(seen.sequence) > record.map(|record| record.sequence))
            && (sealed.is_some() || lost.refs.as_ref().is_some_and(|refs| self.covers(refs)))
        {
            return Err("its latest record is gone, or its signer is no longer a maintainer; set it again".to_owned());
        }
        sealed.map(|sealed| seal::open(name, sealed, &self.keys.identity(self.repository))).transpose()
    }

    fn covers(&self, patterns: &[String]) -> bool {
        match patterns {
            [] => self.scope.is_default_branch(),
            _ => RefPatterns::new(patterns).is_ok_and(|patterns| patterns.matches(self.scope.git_ref())),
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
