//! `state.json`: what the runner has seen and what it still owes.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use knotless_core::board::Board;
use knotless_core::oid::Oid;
use knotless_core::queue::Queue;
use serde::{Deserialize, Serialize};

use crate::disk;
use crate::format::Format;
use crate::secrets::LastSealed;
use crate::util::{self, lock};

const FORMAT: Format = Format { name: "knotless-run-state", version: 1 };

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    /// Labels all that this runner makes, so that it finds its own leftovers and nobody else's.
    pub instance: String,
    /// Each `trust.yml` id, with the one repository that may use it.
    pub pins: BTreeMap<String, String>,
    pub repositories: BTreeMap<String, RepoState>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RepoState {
    /// The branches and tags as last planned for. `None` before first sight.
    pub refs: Option<BTreeMap<String, Oid>>,
    /// The default branch, while the repository's `HEAD` does not name it.
    pub guessed_default: Option<String>,
    /// The head that each open pull was last planned at.
    pub pulls: BTreeMap<u64, Oid>,
    /// The last request that has been acted on.
    pub requests: Option<Oid>,
    pub secrets: BTreeMap<String, LastSealed>,
    /// The blob of the last `trust.yml` that could be used.
    pub trust: Option<Oid>,
    pub queues: BTreeMap<String, Queue>,
    pub board: Board,
    clock: u64,
}

impl RepoState {
    /// Always grows. It follows the time, so that it does so even after the state is restored from a backup.
    pub fn tick(&mut self) -> u64 {
        self.clock = util::now_ms().max(self.clock + 1);
        self.clock
    }
}

pub struct Store {
    path: PathBuf,
    state: Mutex<State>,
    /// What the file holds. Locked for the whole of a save, so that an older state cannot overtake a newer one.
    saved: Mutex<Vec<u8>>,
    _lock: File,
}

impl Store {
    pub fn open(dir: &Path) -> Result<Self> {
        let (path, lock) = (dir.join("state.json"), dir.join("lock"));
        // The runner deletes from these folders as it sees fit.
        let is_ours = path.exists() || lock.metadata().is_ok_and(|lock| lock.len() == 0);
        let is_used = |name: &&str| util::entries(&dir.join(name)).next().is_some();
        if let Some(name) = disk::FOLDERS.into_iter().find(is_used).filter(|_| !is_ours) {
            bail!(
                "{} is no runner's state folder, and has files of its own in {name}/\n  pass another --state-dir",
                dir.display()
            );
        }
        let made = util::private_dir(dir).and_then(|()| File::options().create(true).append(true).open(lock));
        let file = made.with_context(|| format!("cannot use the state folder {} (--state-dir)", dir.display()))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "another runner holds the lock on the state folder {}\n  stop it, or pass another --state-dir",
                dir.display()
            ),
            locked => locked.with_context(|| format!("cannot lock the state folder {}", dir.display()))?,
        }
        let state = FORMAT.read(&path)?.unwrap_or_else(|| State { instance: util::nonce(), ..State::default() });
        let store = Self { path, state: Mutex::new(state), saved: Mutex::default(), _lock: file };
        if !store.path.exists() {
            store.save()?;
        }
        Ok(store)
    }

    pub fn with<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        act(&mut lock(&self.state))
    }

    pub fn repo<T>(&self, name: &str, act: impl FnOnce(&mut RepoState) -> T) -> T {
        self.with(|state| act(state.repositories.entry(name.to_owned()).or_default()))
    }

    pub fn save(&self) -> io::Result<()> {
        let mut saved = lock(&self.saved);
        let bytes = self.with(|state| FORMAT.encode(state));
        if bytes != *saved {
            let named = |error: io::Error| {
                io::Error::new(error.kind(), format!("cannot write {}: {error}", self.path.display()))
            };
            knotless_host::atomic::write(&self.path, &bytes, 0o600).map_err(named)?;
            *saved = bytes;
        }
        Ok(())
    }
}
