//! An SSH public key, and the signatures that it made.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use ssh_key::{PublicKey, SshSig};

pub(super) const PRIVATE: &str =
    "this is a private key, which must stay secret; give the public one, from its .pub file";

/// The kinds whose signatures this build can verify.
const KINDS: [&str; 6] = [
    "ssh-ed25519",
    "ssh-rsa",
    "ecdsa-sha2-nistp256",
    "ecdsa-sha2-nistp384",
    "sk-ssh-ed25519@openssh.com",
    "sk-ecdsa-sha2-nistp256@openssh.com",
];

/// Shown and stored as `ssh-ed25519 AAAA...`. The comment is no part of it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Key(PublicKey);

impl Key {
    /// Whether this key signed `message` for `namespace`, as `ssh-keygen -Y sign` does.
    pub fn verifies(&self, namespace: &str, message: &[u8], armored_sshsig: &str) -> bool {
        SshSig::from_pem(armored_sshsig.trim())
            .is_ok_and(|signature| self.0.verify(namespace, message, &signature).is_ok())
    }
}

impl FromStr for Key {
    type Err = String;

    /// No error quotes the text, which may be a secret given by mistake.
    fn from_str(text: &str) -> Result<Self, String> {
        if is_private(text) {
            return Err(PRIVATE.to_owned());
        }
        let mut words = text.trim_start_matches('\u{feff}').split_whitespace();
        let (kind, data) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        if !KINDS.contains(&kind) {
            return Err(match kind {
                "ssh-dss" | "ecdsa-sha2-nistp521" => format!("{kind} keys are not supported; use ssh-ed25519"),
                _ if kind.ends_with("-cert-v01@openssh.com") => "this is a certificate; give the key itself".to_owned(),
                _ => "this is not an OpenSSH public key, which is one line such as ssh-ed25519 AAAA...".to_owned(),
            });
        }
        if words.any(|word| word.starts_with("AAAA")) {
            return Err("there is more than one key here; give each a name of its own".to_owned());
        }
        let key = PublicKey::from_openssh(&format!("{kind} {data}"));
        key.map(Self).map_err(|_| format!("this {kind} key is damaged or cut short; copy the whole line again"))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_openssh().map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        key.to_string()
    }
}

pub(super) fn is_private(text: &str) -> bool {
    ["PRIVATE KEY--", "PuTTY-User-Key-File", "AGE-SECRET-KEY-"].iter().any(|mark| text.contains(mark))
}
