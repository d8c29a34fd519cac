//! The operator's secrets file. It is read anew for each run, and no message quotes it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::marker::PhantomData;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use knotless_core::workflow::{RefPatterns, check_variable_name};
use knotless_host::paths;
use secrecy::SecretSlice;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::git::Remote;

const MAX_FILE_BYTES: u64 = 16 << 20;

pub struct SecretsFile {
    /// From `--secrets`. Only the default one may be absent.
    given: Option<PathBuf>,
}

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

/// A JSON object. Of a key that is written twice, a plain map would drop the first in silence.
struct Object<K, V>(BTreeMap<K, V>);

const TWICE: &str = "this key is written twice in its object; join the two, or remove one";

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct Name(String);

impl SecretsFile {
    pub fn new(given: Option<PathBuf>) -> Self {
        Self { given }
    }

    /// Fails on a file that cannot be used, and returns a warning for each key that matches nothing.
    pub fn inspect(&self, watched: &[Remote]) -> Result<Vec<String>> {
        let unmatched = self.read()?.0.into_keys().filter(|key| !watched.iter().any(|remote| remote.is_named(key)));
        let warning = |key: String| {
            // Only what looks like an address is shown: in a file of the wrong shape a key could be anything.
            let shown = Remote::new(&key).ok().filter(|_| key.contains('/'));
            let shown = shown.map(|remote| if key.contains("://") { remote.to_string() } else { key.clone() });
            format!(
                "{} has secrets for {}, which matches no watched repository",
                self.path().display(),
                shown.as_deref().unwrap_or("a name")
            )
        };
        Ok(unmatched.map(warning).collect())
    }

    pub(super) fn of(&self, repository: &Remote) -> Result<BTreeMap<String, Secret>> {
        let matching = self.read()?.0.into_iter().filter(|(key, _)| repository.is_named(key));
        Ok(matching.flat_map(|(_, secrets)| secrets.0).map(|(Name(name), secret)| (name, secret)).collect())
    }

    fn path(&self) -> &Path {
        self.given.as_deref().unwrap_or(Path::new(paths::RUN_SECRETS))
    }

    fn read(&self) -> Result<Object<String, Object<Name, Secret>>> {
        let path = self.path().display();
        let unreadable = |error| anyhow!("cannot read the secrets file {path} (--secrets): {error}");
        let file = match File::open(self.path()) {
            // Another user's installation is none of this runner's business.
            Err(_) if self.given.is_none() && !self.path().exists() => return Ok(Object(BTreeMap::new())),
            opened => opened.map_err(unreadable)?,
        };

        let mode = file.metadata().map_err(unreadable)?.permissions().mode() & 0o777;
        if mode & 0o077 != 0 {
            bail!("the secrets file {path} can be read or written by others (mode {mode:04o}); run chmod 600 on it");
        }

        let mut bytes = Vec::new();
        if file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).map_err(unreadable)? as u64 == MAX_FILE_BYTES {
            return Err(unreadable(io::Error::other("it is larger than 16 MiB")));
        }
        if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
            bail!("the secrets file {path} is UTF-16; save it as UTF-8");
        }

        let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
        serde_json::from_slice(if text.trim_ascii().is_empty() { b"{}" } else { text }).map_err(|error| {
            let expected = match error.is_data() {
                true if error.to_string().starts_with(TWICE) => TWICE,
                true => "expected {REPO: {NAME: \"value\" or {\"value\": \"...\", \"refs\": [...]}}}, each NAME a variable's \
                    name, each value at most 64 KiB and without NUL, and no empty list of refs",
                false => "this is not JSON in UTF-8, which allows no comments, trailing commas or line breaks in a string",
            };
            anyhow!("the secrets file {path}, line {}, column {}: {expected}", error.line(), error.column())
        })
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

impl<'de, K: Deserialize<'de> + Ord, V: Deserialize<'de>> Deserialize<'de> for Object<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries(PhantomData))
    }
}

struct Entries<K, V>(PhantomData<(K, V)>);

impl<'de, K: Deserialize<'de> + Ord, V: Deserialize<'de>> Visitor<'de> for Entries<K, V> {
    type Value = Object<K, V>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut map = BTreeMap::new();
        while let Some(key) = entries.next_key()? {
            if map.contains_key(&key) {
                return Err(A::Error::custom(TWICE));
            }
            map.insert(key, entries.next_value()?);
        }
        Ok(Object(map))
    }
}
