//! Telling a mirror that is lost or damaged from one that is sound.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use knotless_core::engine::Pushed;
use knotless_core::oid::Oid;
use tracing::{debug, warn};

use super::{Mirror, NOT_READY, Owner};
use crate::git::{Listing, Overrun, complaint};
use crate::util::{self, lock};

const LEAST_BETWEEN_WALKS: Duration = Duration::from_secs(10);

/// An error that proves the mirror to be unsound.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Damage(pub String);

/// Keeps walks over every object to a tenth of the time.
#[derive(Default)]
pub(super) struct WalkSchedule {
    next: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    /// Starts no process.
    Files,
    Refs,
    /// Unless that was done a moment ago.
    ObjectsIfDue,
    Objects,
}

impl Mirror {
    /// Succeeds if an object that git calls missing was really never here.
    pub async fn confirm_sound(&self) -> Result<()> {
        self.check(self.generation(), Depth::ObjectsIfDue).await;
        ensure!(self.is_open(), NOT_READY);
        Ok(())
    }

    /// The same, however lately it was checked.
    pub(super) async fn confirm_whole(&self) -> Result<()> {
        self.check(self.generation(), Depth::Objects).await;
        ensure!(self.is_open(), NOT_READY);
        Ok(())
    }

    /// Whether a checkout of `commit`, begun in `generation`, failed for the mirror's sake.
    pub async fn is_to_blame(&self, generation: u64, commit: &Oid, failure: &str) -> bool {
        if self.calls_corrupt(failure) {
            self.give_up(generation, failure);
        }
        self.check(generation, Depth::Objects).await;

        self.check_commit(generation, commit).await;
        self.generation() != generation || !self.is_ready()
    }

    /// No ref leads to a merge's commit, so no other check sees it.
    async fn check_commit(&self, generation: u64, commit: &Oid) {
        if self.generation() != generation || !self.is_open() {
            return;
        }
        let walked =
            self.git.call(["rev-list", "--objects", "--quiet", commit.as_str(), "--not", "--all"]).output().await;
        if walked.is_ok_and(|walked| has_failed(&walked)) {
            self.give_up(generation, &format!("it lacks the commit {}", commit.short()));
        }
    }

    /// A push that the mirror could not feed looks like one that the remote has refused.
    pub async fn pushing(&self, commit: &Oid, push: impl Future<Output = Pushed>) -> Pushed {
        let generation = self.generation();
        let pushed = push.await;
        let (Pushed::Refused(why) | Pushed::Failed(why)) = &pushed else { return pushed };

        self.check_after_transfer(generation, why).await;
        if speaks_of_objects(why) {
            self.check_commit(generation, commit).await;
        }
        if self.is_open() && self.generation() == generation { pushed } else { Pushed::Failed(NOT_READY.to_owned()) }
    }

    pub(super) async fn check_after_failure(&self, generation: u64, error: &anyhow::Error) {
        let message = format!("{error:#}");
        if error.is::<Damage>() || self.calls_corrupt(&message) {
            self.give_up(generation, &message);
        } else if !error.is::<Overrun>() {
            self.check(generation, Depth::ObjectsIfDue).await;
        }
    }

    /// Most likely the remote is down, so git is not asked unless it spoke of objects.
    pub(super) async fn check_after_transfer(&self, generation: u64, message: &str) {
        if self.calls_corrupt(message) {
            return self.give_up(generation, message);
        }
        self.check(generation, if speaks_of_objects(message) { Depth::ObjectsIfDue } else { Depth::Files }).await;
    }

    /// Its refs, or `None` if it is damaged.
    pub(super) async fn check_on_opening(&self) -> Result<Option<Listing>> {
        lock(&self.state).has_leftovers = true;
        self.remove_leftovers().await;

        // A command must be quick, and finds any other damage when it reads.
        let depth = if matches!(self.owner, Owner::Runner(_)) { Depth::Objects } else { Depth::Refs };
        match self.inspect(depth).await {
            Ok(refs) => Ok(Some(refs)),
            Err(error) if error.is::<Damage>() => {
                self.report_damage(&error.to_string());
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    async fn check(&self, generation: u64, depth: Depth) {
        if self.generation() != generation || !self.is_open() || matches!(self.owner, Owner::Borrower(_)) {
            return;
        }
        match self.inspect(depth).await {
            Ok(_) => {}
            Err(error) if error.is::<Damage>() => self.give_up(generation, &error.to_string()),
            Err(error) => debug!("{}: cannot check its mirror: {error:#}", self.repository),
        }
    }

    /// An error that is no [`Damage`] means that git could not tell.
    async fn inspect(&self, depth: Depth) -> Result<Listing> {
        let dir = self.git.dir.clone();
        if let Some(file) = tokio::task::spawn_blocking(move || empty_object(&dir)).await? {
            bail!(Damage(format!("{} is empty", file.display())));
        }
        if depth == Depth::Files {
            return Ok(Listing::default());
        }

        let shown = self.git.call(["show-ref", "--dereference"]).output().await?;
        // Status 1 says that there are none.
        ensure!(matches!(shown.status.code(), Some(0 | 1)), Damage(complaint(&shown)));
        let refs = Listing::parse(&shown.stdout);

        // Git finds nothing amiss where a ref has gone together with its objects.
        let fetched = self.with_opened(|opened| opened.refs.refs.clone()).unwrap_or_default();
        for (name, oid) in &fetched {
            let is_lost = !refs.refs.contains_key(name) && self.objects.find(oid, 0).await?.is_none();
            ensure!(!is_lost, Damage(format!("{name} is gone")));
        }

        if depth != Depth::Refs {
            self.walk_objects(depth).await?;
        }
        Ok(refs)
    }

    async fn walk_objects(&self, depth: Depth) -> Result<()> {
        let mut schedule = self.walks.lock().await;
        let began = Instant::now();
        if depth == Depth::ObjectsIfDue && schedule.next.is_some_and(|next| began < next) {
            return Ok(());
        }

        // `fsck --connectivity-only` does the same, but calls missing what is written while it runs.
        let walked = match self.git.call(["rev-list", "--objects", "--quiet", "--all"]).output().await {
            Err(error) if error.is::<Overrun>() => None,
            walked => Some(walked?),
        };
        if let Some(failed) = walked.filter(has_failed) {
            bail!(Damage(complaint(&failed)));
        }
        schedule.next = Some(Instant::now() + LEAST_BETWEEN_WALKS.max(began.elapsed() * 10));
        Ok(())
    }

    /// By the path, since git passes on what a remote says of its own objects in the same words.
    fn calls_corrupt(&self, message: &str) -> bool {
        let Some(folder) = self.git.dir.file_name() else { return false };
        let signs = ["is corrupt", "is empty", "too small", "does not match", "not a GIT packfile"];
        message.contains(&format!("{}/objects/", folder.display())) && signs.iter().any(|sign| message.contains(sign))
    }

    pub(super) fn give_up(&self, generation: u64, why: &str) {
        let mut state = lock(&self.state);
        if state.generation != generation || state.opened.take().is_none() {
            return;
        }
        state.is_damaged = true;
        drop(state);

        self.report_damage(why);
        self.given_up.notify_one();
    }

    fn report_damage(&self, why: &str) {
        if !matches!(self.owner, Owner::Borrower(_)) {
            warn!("{}: its mirror is damaged, and is made anew: {why}", self.repository);
        }
    }
}

fn speaks_of_objects(message: &str) -> bool {
    let signs = ["object", "unable to read", "bad tree", "bad config", "delta", "broken", "missing"];
    signs.iter().any(|sign| message.contains(sign))
}

/// A git that a signal ended has found nothing.
fn has_failed(output: &Output) -> bool {
    output.status.code().is_some_and(|code| code != 0)
}

pub(super) fn is_in_place(dir: &Path, opened: &File) -> bool {
    let (Ok(now), Ok(then)) = (dir.metadata(), opened.metadata()) else { return false };
    let has_parts = ["HEAD", "objects", "refs"].iter().all(|part| dir.join(part).exists());
    (now.dev(), now.ino()) == (then.dev(), then.ino()) && has_parts
}

/// Git does not sync loose objects, so a power cut leaves empty ones, which it then takes for present.
fn empty_object(dir: &Path) -> Option<PathBuf> {
    let is_hex =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit));
    let folders = util::entries(&dir.join("objects")).filter(is_hex);
    let mut objects = folders.flat_map(|folder| util::entries(&folder)).filter(is_hex);
    objects.find(|object| object.metadata().is_ok_and(|object| object.len() == 0))
}
