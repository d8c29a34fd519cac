//! `secrets-key.json`: the one seed from which all of a runner's keys come, so that a backup never goes stale.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use knotless_core::record::{self, Record};
use knotless_core::trust::Key;
use secrecy::{ExposeSecret, SecretBox};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use crate::format::Format;
use crate::git::Remote;
use crate::util;

const FORMAT: Format = Format { name: "knotless-run-keys", version: 1 };

#[derive(Serialize, Deserialize)]
struct Stored {
    seed: String,
}

pub struct Keys {
    seed: SecretBox<[u8; 32]>,
    signing: PrivateKey,
    pub public: Key,
}

impl Keys {
    /// Makes the file if there is none.
    pub fn open(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join("secrets-key.json");
        if !path.exists() {
            create(state_dir, &path).with_context(|| format!("cannot make {}", path.display()))?;
        }

        let stored: Option<Stored> = FORMAT.read(&path)?;
        let seed = stored.and_then(|stored| hex::decode(stored.seed).ok()?.try_into().ok());
        let seed: [u8; 32] =
            seed.with_context(|| format!("{} is damaged; restore it from a backup", path.display()))?;

        let signing = PrivateKey::from(Ed25519Keypair::from_seed(&derive(&seed, "signing")));
        let public = signing.public_key().to_openssh()?.parse().map_err(anyhow::Error::msg)?;
        Ok(Self { seed: Box::new(seed).into(), signing, public })
    }

    pub fn sign(&self, body: &impl Record, repository: Option<&str>) -> String {
        let line = record::payload(body, repository, Some(&self.public));
        let signature = self.signing.sign(record::NAMESPACE, HashAlg::Sha256, line.as_bytes());
        let armored = signature.and_then(|signature| signature.to_pem(LineEnding::LF));
        format!("{line}\n{}", armored.expect("an Ed25519 key signs anything"))
    }

    /// Different for each repository, so that what is sealed for one opens in no other.
    pub(super) fn identity(&self, repository: &Remote) -> age::pq::Identity {
        let secret = derive(self.seed.expose_secret(), &format!("sealing {repository}"));
        let text = bech32::encode_upper::<bech32::Bech32>(bech32::Hrp::parse_unchecked("age-secret-key-pq-"), &secret);
        text.ok().and_then(|text| text.parse().ok()).expect("any 32 bytes are an age identity")
    }

    pub fn recipient(&self, repository: &Remote) -> String {
        self.identity(repository).to_public().to_string()
    }
}

/// `key` may run beside a starting runner, and the first to write must win.
fn create(state_dir: &Path, path: &Path) -> std::io::Result<()> {
    util::private_dir(state_dir)?;
    let mut file = tempfile::NamedTempFile::new_in(state_dir)?;
    file.write_all(&FORMAT.encode(&Stored { seed: hex::encode(util::random::<32>()) }))?;

    // Root may be asking for the key of a runner that has yet to start.
    let owner = rustix::fs::stat(state_dir)?;
    let _ = std::os::unix::fs::fchown(file.as_file(), Some(owner.st_uid), Some(owner.st_gid));
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != std::io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => std::fs::File::open(state_dir)?.sync_all(),
    }
}

/// The seed goes last, after a purpose of fixed length, so that no derived key can be extended into another.
fn derive(seed: &[u8; 32], purpose: &str) -> [u8; 32] {
    Sha256::new().chain_update(Sha256::digest(purpose)).chain_update(seed).finalize().into()
}
