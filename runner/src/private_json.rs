//! An operator's file of credentials. It is read anew at each use, and no message quotes it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::marker::PhantomData;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use serde::de::{DeserializeOwned, Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

const MAX_BYTES: u64 = 16 << 20;
const TWICE: &str = "this key is written twice in its object; join the two, or remove one";

pub struct PrivateJson {
    /// As in `the secrets file`. It is also the flag's name.
    pub name: &'static str,
    /// Only the default one may be absent.
    pub given: Option<PathBuf>,
    pub default: &'static str,
    /// What it should look like.
    pub expected: &'static str,
}

/// A JSON object. Of a key that is written twice, a plain map would drop the first in silence.
pub struct Object<K, V>(pub BTreeMap<K, V>);

impl PrivateJson {
    pub fn path(&self) -> &Path {
        self.given.as_deref().unwrap_or(Path::new(self.default))
    }

    pub fn read<V: DeserializeOwned>(&self) -> Result<BTreeMap<String, V>> {
        let (name, path) = (self.name, self.path().display());
        let unreadable = |error| anyhow!("cannot read the {name} file {path} (--{name}): {error}");
        let file = match File::open(self.path()) {
            // Another user's installation is none of this runner's business.
            Err(_) if self.given.is_none() && !self.path().exists() => return Ok(BTreeMap::new()),
            opened => opened.map_err(unreadable)?,
        };

        let mode = file.metadata().map_err(unreadable)?.permissions().mode() & 0o777;
        if mode & 0o077 != 0 {
            bail!("the {name} file {path} can be read or written by others (mode {mode:04o}); run chmod 600 on it");
        }

        let mut bytes = Vec::new();
        if file.take(MAX_BYTES).read_to_end(&mut bytes).map_err(unreadable)? as u64 == MAX_BYTES {
            return Err(unreadable(io::Error::other("it is larger than 16 MiB")));
        }
        if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
            bail!("the {name} file {path} is UTF-16; save it as UTF-8");
        }

        let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
        let parsed =
            serde_json::from_slice::<Object<String, V>>(if text.trim_ascii().is_empty() { b"{}" } else { text });
        parsed.map(|object| object.0).map_err(|error| {
            let expected = match error.is_data() {
                true if error.to_string().starts_with(TWICE) => TWICE,
                true => self.expected,
                false => {
                    "this is not JSON in UTF-8, which allows no comments, trailing commas or line breaks in a string"
                }
            };
            anyhow!("the {name} file {path}, line {}, column {}: {expected}", error.line(), error.column())
        })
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
