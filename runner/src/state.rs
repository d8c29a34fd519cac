//! `state.json`: what the runner has seen and what it still owes.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use knotless_core::state::RepoState;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::disk;
use crate::format::Format;
use crate::util::{self, lock};

const FORMAT: Format = Format { name: "knotless-run-state", version: 1 };

pub struct Store {
    path: PathBuf,
    /// Labels all that this runner makes, so that it finds its own leftovers and nobody else's.
    pub instance: String,
    /// Never locked for longer than it takes to copy.
    contents: Mutex<Contents>,
    /// The revision that the file holds. Whoever has it is the one writer, so an older state cannot overtake a newer.
    written: Arc<tokio::sync::Mutex<u64>>,
    lock_file: File,
}

impl Drop for Store {
    fn drop(&mut self) {
        // A child that another thread has just forked shares the lock until its exec, so closing is not enough.
        let _ = self.lock_file.unlock();
    }
}

#[derive(Clone)]
struct Contents {
    /// Grows with each change.
    revision: u64,
    /// Each `trust.yml` id, with the one repository that may use it.
    pins: BTreeMap<String, String>,
    /// Each repository's part as JSON, so that saving one costs the others only a copy.
    parts: BTreeMap<String, Arc<str>>,
}

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    instance: String,
    pins: BTreeMap<String, String>,
    repositories: BTreeMap<String, R>,
}

impl Store {
    pub fn open(dir: &Path) -> Result<Self> {
        let path = dir.join("state.json");
        let lock_file = lock_folder(dir, path.exists())?;

        let fresh = || Stored { instance: util::nonce(), pins: BTreeMap::new(), repositories: BTreeMap::new() };
        let Stored::<RepoState> { instance, pins, repositories } = FORMAT.read(&path)?.unwrap_or_else(fresh);
        let parts = repositories.into_iter().map(|(name, state)| (name, to_json(&state))).collect();
        let contents = Mutex::new(Contents { revision: 0, pins, parts });

        let store = Self { path, instance, contents, written: Arc::default(), lock_file };
        if !store.path.exists() {
            store.write()?;
        }
        Ok(store)
    }

    /// As it was last saved.
    pub fn load(&self, repository: &str) -> RepoState {
        let part = lock(&self.contents).parts.get(repository).cloned();
        part.map(|json| serde_json::from_str(&json).expect("it was serialized from this type")).unwrap_or_default()
    }

    /// Gives the id to this repository, unless another has it. Returns its owner. The next save stores it.
    pub fn pin(&self, id: &str, repository: &str) -> String {
        let mut contents = lock(&self.contents);
        if !contents.pins.contains_key(id) {
            contents.pins.insert(id.to_owned(), repository.to_owned());
            contents.revision += 1;
        }
        contents.pins[id].clone()
    }

    /// Returns once it is on disk. One write serves all who have asked while the last was under way.
    pub async fn save(self: &Arc<Self>, repository: &str, state: Box<RepoState>) -> Result<()> {
        let part = spawn_blocking(move || to_json(&state)).await?;
        let revision = self.replace(repository, part);

        let mut written = self.written.clone().lock_owned().await;
        if *written >= revision {
            return Ok(());
        }
        let store = self.clone();
        spawn_blocking(move || store.write().map(|revision| *written = revision)).await?
    }

    fn replace(&self, repository: &str, part: Arc<str>) -> u64 {
        let mut contents = lock(&self.contents);
        if contents.parts.get(repository) != Some(&part) {
            contents.parts.insert(repository.to_owned(), part);
            contents.revision += 1;
        }
        contents.revision
    }

    /// Returns the revision that it wrote.
    fn write(&self) -> Result<u64> {
        let Contents { revision, pins, parts } = lock(&self.contents).clone();

        let mut bytes =
            FORMAT.encode(&Stored::<()> { instance: self.instance.clone(), pins, repositories: BTreeMap::new() });
        // The parts go into the last field, which is empty so far.
        let end = bytes.split_off(bytes.len() - "}}\n".len());
        let fields: Vec<_> = parts.iter().map(|(name, part)| format!("{}:{part}", to_json(name))).collect();
        bytes.extend(fields.join(",").into_bytes());
        bytes.extend(end);

        let written = knotless_host::atomic::write(&self.path, &bytes, 0o600);
        written.map(|()| revision).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn to_json(value: &impl Serialize) -> Arc<str> {
    serde_json::to_string(value).expect("stored values always serialize").into()
}

fn lock_folder(dir: &Path, has_state: bool) -> Result<File> {
    let path = dir.join("lock");

    // The runner deletes from these folders as it sees fit.
    let is_ours = has_state || path.metadata().is_ok_and(|lock| lock.len() == 0);
    let is_used = |name: &&str| util::entries(&dir.join(name)).next().is_some();
    if let Some(name) = disk::FOLDERS.into_iter().find(is_used).filter(|_| !is_ours) {
        bail!(
            "{} is no runner's state folder, and has files of its own in {name}/\n  pass another --state-dir",
            dir.display()
        );
    }

    let made = util::private_dir(dir).and_then(|()| File::options().create(true).append(true).open(path));
    let file = made.with_context(|| format!("cannot use the state folder {} (--state-dir)", dir.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!(
            "another runner holds the lock on the state folder {}\n  stop it, or pass another --state-dir",
            dir.display()
        ),
        locked => locked.map(|()| file).with_context(|| format!("cannot lock the state folder {}", dir.display())),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn state(clock: u64) -> Box<RepoState> {
        let mut json = serde_json::to_value(RepoState::default()).unwrap();
        json["clock"] = clock.into();
        serde_json::from_value(json).unwrap()
    }

    #[tokio::test]
    async fn saving_one_repository_keeps_the_others_and_the_pins() {
        let dir = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open(dir.path()).unwrap());
        store.pin("id", "a \"quoted\" one");
        let saves = tokio::join!(store.save("a \"quoted\" one", state(1)), store.save("b", state(2)));
        assert!(saves.0.is_ok() && saves.1.is_ok());
        drop(store);

        Arc::new(Store::open(dir.path()).unwrap()).save("b", state(3)).await.unwrap();

        let store = Store::open(dir.path()).unwrap();
        assert!(store.load("a \"quoted\" one") == *state(1) && store.load("b") == *state(3));
        assert_eq!(store.pin("id", "b"), "a \"quoted\" one");
    }

    #[tokio::test]
    async fn nothing_is_written_when_nothing_has_changed() {
        let dir = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open(dir.path()).unwrap());
        store.save("a", state(1)).await.unwrap();
        fs::remove_file(&store.path).unwrap();

        store.save("a", state(1)).await.unwrap();

        assert!(!store.path.exists());
    }

    #[test]
    fn a_slow_write_holds_up_neither_the_async_workers_nor_other_repositories() {
        let dir = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open(dir.path()).unwrap());
        let before = fs::read(&store.path).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();

        runtime.block_on(async {
            // While this test holds the pool's one thread, whatever goes to the pool waits.
            let hold = || {
                let (release, released) = std::sync::mpsc::channel::<()>();
                let (to_taken, taken) = tokio::sync::oneshot::channel();
                spawn_blocking(move || (to_taken.send(()), released.recv()));
                (release, taken)
            };
            let mut save = std::pin::pin!(store.save("a", state(1)));
            let (before_json, _) = hold();
            assert!(futures::poll!(&mut save).is_pending());
            let (before_write, taken) = hold();
            drop(before_json);
            taken.await.unwrap();

            assert!(futures::poll!(&mut save).is_pending());
            assert_eq!(fs::read(&store.path).unwrap(), before);
            assert_eq!(store.pin("id", "b"), "b");

            drop(before_write);
            save.await.unwrap();
        });
        assert_ne!(fs::read(&store.path).unwrap(), before);
    }

    #[tokio::test]
    async fn what_could_not_be_written_is_written_by_the_next_save() {
        let dir = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open(dir.path()).unwrap());
        fs::remove_file(&store.path).unwrap();
        fs::create_dir(&store.path).unwrap();
        assert!(store.save("a", state(1)).await.is_err());
        fs::remove_dir(&store.path).unwrap();

        store.save("a", state(1)).await.unwrap();

        assert!(store.path.is_file());
    }
}
