//! The operator's secrets file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use knotless_core::workflow::{RefPatterns, check_variable_name};
use knotless_host::paths;
use secrecy::SecretSlice;
use serde::Deserialize;

use crate::git::Remote;
use crate::private_json::{Object, PrivateJson};

const EXPECTED: &str = "expected {REPO: {NAME: \"value\" or {\"value\": \"...\", \"refs\": [...]}}}, each NAME a variable's \
    name, each value at most 64 KiB and without NUL, and no empty list of refs";

pub struct SecretsFile(PrivateJson);

#[derive(Deserialize)]
#[serde(try_from = "Written")]
pub struct Secret(Grant);

#[derive(Deserialize)]
#[serde(untagged)]
enum Written {
    Plain(String),
    Granted(Grant),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Grant {
    value: String,
    refs: Option<Vec<String>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct Name(String);

impl SecretsFile {
    pub fn new(given: Option<PathBuf>) -> Self {
        Self(PrivateJson { name: "secrets", given, default: paths::RUN_SECRETS, expected: EXPECTED })
    }

    /// Fails on a file that cannot be used, and returns a warning for each key that matches nothing.
    pub fn inspect(&self, watched: &[Remote]) -> Result<Vec<String>> {
        let unmatched = self.read()?.into_keys().filter(|key| !watched.iter().any(|remote| remote.is_named(key)));
        let warning = |key: String| {
            // Only what looks like an address is shown: in a file of the wrong shape a key could be anything.
            let shown = Remote::new(&key).ok().filter(|_| key.contains('/'));
            let shown = shown.map(|remote| if key.contains("://") { remote.to_string() } else { key.clone() });
            format!(
                "{} has secrets for {}, which matches no watched repository",
                self.0.path().display(),
                shown.as_deref().unwrap_or("a name")
            )
        };
        Ok(unmatched.map(warning).collect())
    }

    pub(super) fn of(&self, repository: &Remote) -> Result<BTreeMap<String, Secret>> {
        let matching = self.read()?.into_iter().filter(|(key, _)| repository.is_named(key));
        Ok(matching.flat_map(|(_, secrets)| secrets.0).map(|(Name(name), secret)| (name, secret)).collect())
    }

    fn read(&self) -> Result<BTreeMap<String, Object<Name, Secret>>> {
        self.0.read()
    }
}

impl Secret {
    /// Empty for the default branch.
    pub fn refs(&self) -> &[String] {
        self.0.refs.as_deref().unwrap_or_default()
    }

    pub fn into_value(self) -> SecretSlice<u8> {
        self.0.value.into_bytes().into()
    }
}

impl TryFrom<Written> for Secret {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let grant = match written {
            Written::Plain(value) => Grant { value, refs: None },
            Written::Granted(grant) => grant,
        };
        super::check_value(grant.value.as_bytes())?;
        match &grant.refs {
            Some(refs) if refs.is_empty() || RefPatterns::new(refs).is_err() => Err("invalid refs"),
            _ => Ok(Self(grant)),
        }
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        check_variable_name(&name).map(|()| Self(name))
    }
}
