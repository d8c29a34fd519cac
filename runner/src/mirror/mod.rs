//! A local copy of a repository's git objects, and what is made from them. All of it can be made again.
//!
//! Every use goes through [`Mirror::read`] or [`Mirror::write`], which check the mirror after a failure. One that is
//! lost or damaged is given up, and [`Mirror::open`] makes it anew.

mod allowed;
pub mod checkout;
mod fetch;
mod health;
mod history;
mod housekeeping;
mod merge;
mod objects;
pub mod origin;
mod side;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod workflows;

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use knotless_core::oid::Oid;
use tokio::sync::{Notify, RwLock, Semaphore};

pub use self::allowed::{AddressPattern, Allowed};
use self::fetch::Oversized;
pub use self::fetch::{NoRoom, Unfetched, is_code};
use self::health::WalkSchedule;
pub use self::objects::{Commit, Objects};
pub use self::side::SideMirrors;
pub use self::workflows::read_workflows;
use crate::disk::Disk;
use crate::git::{Git, Listing};
use crate::util::{self, lock};

/// Merges, diffs and logs that run at once.
const SLOW_CALLS: usize = 3;
/// In a cached mirror: the file by which commands take turns.
const TURN: &str = "turn";

pub struct Mirror {
    pub git: Git,
    pub objects: Objects,
    /// Says that the mirror has been given up, and waits for [`Mirror::open`].
    pub given_up: Notify,
    /// The repository's name in logs.
    repository: String,
    owner: Owner,
    state: Mutex<State>,
    /// Shared by every git that writes here, so that cleaning up removes nothing that is in use.
    writers: RwLock<()>,
    slow_calls: Semaphore,
    walks: tokio::sync::Mutex<WalkSchedule>,
}

pub enum Owner {
    /// Its only user, whose fetches keep this disk's floor.
    Runner(Arc<Disk>),
    /// Any number of commands, which take turns to fetch.
    Commands,
    /// One command, which reads these local repositories' objects in place and so fetches nothing.
    Borrower(Vec<PathBuf>),
}

#[derive(Default)]
struct State {
    generation: u64,
    opened: Option<Opened>,
    /// The folder is to be emptied before it is opened again.
    is_damaged: bool,
    /// A git that failed may have left files behind.
    has_leftovers: bool,
    packs_fetched: u32,
    oversized: Oversized,
}

struct Opened {
    /// Held, so that no other folder can take its inode.
    folder: File,
    is_sha256: bool,
    /// As they were on opening, and as fetches have changed them since.
    refs: Listing,
    /// The branches and tags among them, once a look has fetched.
    code: Option<Arc<Listing>>,
}

impl Mirror {
    pub fn new(dir: PathBuf, repository: String, owner: Owner) -> Self {
        let git = Git { dir, interactive: !matches!(owner, Owner::Runner(_)) };
        Self {
            objects: Objects::new(&git),
            git,
            given_up: Notify::new(),
            repository,
            owner,
            state: Mutex::default(),
            writers: RwLock::new(()),
            slow_calls: Semaphore::new(SLOW_CALLS),
            walks: tokio::sync::Mutex::default(),
        }
    }

    /// Does nothing to one that is open and in place. `sample` is any id from the remote, for its format.
    pub async fn open(&self, sample: Option<&Oid>) -> Result<()> {
        let format = sample.map(Oid::is_sha256);
        if self.is_open() && self.with_opened(|opened| format.is_none_or(|format| format == opened.is_sha256))? {
            return Ok(());
        }

        lock(&self.state).opened = None;
        self.objects.close().await;
        let opened = self.prepare(format).await;
        let opened = opened.with_context(|| format!("cannot make the mirror {}", self.git.dir.display()))?;

        let mut state = lock(&self.state);
        state.generation += 1;
        state.is_damaged = false;
        state.opened = Some(opened);
        Ok(())
    }

    async fn prepare(&self, format: Option<bool>) -> Result<Opened> {
        let config = std::fs::read_to_string(self.git.dir.join("config")).unwrap_or_default();
        let was_sha256 = config.contains("sha256");
        let is_sha256 = format.unwrap_or(was_sha256);

        let mut refs = None;
        if !config.is_empty() && is_sha256 == was_sha256 && !lock(&self.state).is_damaged {
            self.git.init(is_sha256)?;
            refs = self.check_on_opening().await?;
        }
        if refs.is_none() {
            self.empty_folder().await;
            self.git.init(is_sha256)?;
        }
        if let Owner::Borrower(lenders) = &self.owner {
            self.git.borrow_from(lenders)?;
        }
        Ok(Opened { folder: File::open(&self.git.dir)?, is_sha256, refs: refs.unwrap_or_default(), code: None })
    }

    /// Says that a look has fetched all that it wants, so that the mirror can be read.
    pub fn mark_fetched(&self) -> Result<()> {
        self.with_opened(|opened| {
            if opened
                .code
                .as_ref()
                .is_none_or(|code| !code.refs.iter().eq(opened.refs.refs.iter().filter(|(name, _)| is_code(name))))
            {
                let mut code = opened.refs.clone();
                code.retain(is_code);
                opened.code = Some(Arc::new(code));
            }
        })
    }

    /// Grows with each opening, after which a commit that was not on the remote may be gone.
    pub fn generation(&self) -> u64 {
        lock(&self.state).generation
    }

    /// Gives up a mirror whose folder has gone.
    pub fn is_open(&self) -> bool {
        let generation = self.generation();
        match self.with_opened(|opened| health::is_in_place(&self.git.dir, &opened.folder)) {
            Ok(true) => true,
            Ok(false) => {
                self.give_up(generation, "its folder is gone, or was replaced");
                false
            }
            Err(_) => false,
        }
    }

    /// It is open, and a look has fetched since.
    pub fn is_ready(&self) -> bool {
        self.is_open() && self.with_opened(|opened| opened.code.is_some()).unwrap_or(false)
    }

    /// The branches and tags that it holds.
    pub fn code_refs(&self) -> Arc<Listing> {
        self.with_opened(|opened| opened.code.clone()).ok().flatten().unwrap_or_default()
    }

    /// A ref as it was on opening, or was last fetched or noted.
    pub fn known_ref(&self, name: &str) -> Option<Oid> {
        self.with_opened(|opened| opened.refs.refs.get(name).cloned()).ok().flatten()
    }

    /// Takes a ref to be there, so that it is not fetched or written again.
    pub fn note_ref(&self, name: &str, oid: &Oid) {
        let _ = self.with_opened(|opened| opened.refs.refs.insert(name.to_owned(), oid.clone()));
    }

    /// For what needs all that the last look fetched.
    pub fn read<T>(&self, operation: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        // Unboxed, each layer of an async wrapper has room for it twice, and these wrappers nest.
        let operation = Box::pin(operation);
        async {
            ensure!(self.is_ready(), NOT_READY);
            self.checked(operation).await
        }
    }

    /// For what adds objects or moves refs. It must not call this in its turn.
    pub fn write<T>(&self, operation: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        let operation = Box::pin(operation);
        self.checked(async {
            let _writing = self.writers.read().await;
            operation.await.inspect_err(|_| lock(&self.state).has_leftovers = true)
        })
    }

    /// A result counts only if the mirror has been the same one throughout.
    pub async fn checked<T>(&self, operation: impl Future<Output = Result<T>>) -> Result<T> {
        ensure!(self.is_open(), NOT_READY);
        let generation = self.generation();

        let result = operation.await;
        if let Err(error) = &result {
            self.check_after_failure(generation, error).await;
        } else if !self.is_open() || self.generation() != generation {
            bail!(NOT_READY);
        }
        result
    }

    /// Commands share a cached mirror. The turn lasts until the result is dropped.
    pub fn take_turn(&self) -> Result<Option<File>> {
        if !matches!(self.owner, Owner::Commands) {
            return Ok(None);
        }
        util::private_dir(&self.git.dir)?;
        let file = File::create(self.git.dir.join(TURN))?;
        file.lock()?;
        Ok(Some(file))
    }

    fn with_opened<T>(&self, act: impl FnOnce(&mut Opened) -> T) -> Result<T> {
        lock(&self.state).opened.as_mut().map(act).context(NOT_READY)
    }
}

const NOT_READY: &str = "the mirror is being made anew";
