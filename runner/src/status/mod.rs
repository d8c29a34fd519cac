//! What a runner shows of itself. The driver publishes it, and the status page reads it.

pub mod metrics;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use knotless_core::check::{Check, CheckId};
use knotless_core::engine::{Life, RepoStatus};
use knotless_core::oid::Oid;
use tokio::sync::watch;

use self::metrics::Metrics;
use crate::disk::{CommitSummary, Disk, EndedCheck, Index, KeptChecks, RunDir};
use crate::executor::Executor;
use crate::executor::kubernetes::Cluster;
use crate::util::lock;

/// It offers no way to change anything.
pub struct RunnerStatus {
    pub settings: ShownSettings,
    pub repositories: Vec<RepoView>,
    metrics: watch::Receiver<Metrics>,
    life: watch::Receiver<Life>,
    disk: Arc<Disk>,
    index: Mutex<Index>,
    cluster: Option<Arc<Cluster>>,
}

pub struct ShownSettings {
    pub name: String,
    pub executor: Executor,
    pub jobs: u16,
    pub log_max: u64,
    pub cache_max: u64,
    pub state_dir: PathBuf,
}

pub struct RepoView {
    /// Its key in the history, and its name in logs.
    pub name: String,
    /// `owner/name`.
    pub slug: String,
    pub latest: watch::Receiver<Arc<RepoStatus>>,
    pub commits: Arc<dyn CommitSource>,
}

pub trait CommitSource: Send + Sync {
    /// `None` if the mirror cannot tell.
    fn describe<'a>(&'a self, commit: &'a Oid) -> BoxFuture<'a, Option<CommitSummary>>;
    /// What other runners have published of it, as far as the mirror can tell.
    fn others_checks<'a>(&'a self, commit: &'a Oid) -> BoxFuture<'a, Vec<Check>>;
}

pub struct DiskStatus {
    pub free: u64,
    pub floor: u64,
}

pub struct ClusterStatus {
    pub is_token_rejected: bool,
    /// How long the token has left, and whether that is alarming.
    pub token_life: Option<(Duration, bool)>,
    pub leftovers: usize,
}

/// A check's folder, for reading.
pub struct RunFiles(RunDir);

impl RunFiles {
    pub fn log(&self) -> PathBuf {
        self.0.log()
    }

    pub fn artifacts(&self) -> PathBuf {
        self.0.artifacts()
    }

    pub fn kept(&self) -> Option<EndedCheck> {
        self.0.kept()
    }
}

impl RepoView {
    pub fn status(&self) -> Arc<RepoStatus> {
        self.latest.borrow().clone()
    }
}

impl RunnerStatus {
    pub fn new(
        settings: ShownSettings,
        repositories: Vec<RepoView>,
        metrics: watch::Receiver<Metrics>,
        life: watch::Receiver<Life>,
        disk: Arc<Disk>,
        cluster: Option<Arc<Cluster>>,
    ) -> Self {
        let index = Mutex::new(Index::new(&disk.history));
        Self { settings, repositories, metrics, life, disk, index, cluster }
    }

    /// By repository.
    pub fn statuses(&self) -> Vec<(&str, Arc<RepoStatus>)> {
        self.repositories.iter().map(|watched| (watched.name.as_str(), watched.status())).collect()
    }

    pub fn watched(&self, repository: &str) -> Option<&RepoView> {
        self.repositories.iter().find(|watched| watched.name == repository)
    }

    /// `owner/name`, where the repository is still watched and no other has the same.
    pub fn short_name<'a>(&'a self, repository: &'a str) -> &'a str {
        let is_unique = |slug: &&str| self.repositories.iter().filter(|other| other.slug == *slug).count() == 1;
        self.watched(repository).map(|watched| watched.slug.as_str()).filter(is_unique).unwrap_or(repository)
    }

    /// The reverse of [`Self::short_name`].
    pub fn full_name<'a>(&'a self, given: &'a str) -> &'a str {
        let watched = self.watched(given).or_else(|| self.repositories.iter().find(|watched| watched.slug == given));
        watched.map_or(given, |watched| &watched.name)
    }

    pub async fn describe(&self, repository: &str, commit: &Oid) -> Option<CommitSummary> {
        self.watched(repository)?.commits.describe(commit).await
    }

    /// It starts nothing new, and exits once its runs have ended.
    pub fn is_draining(&self) -> bool {
        *self.life.borrow() != Life::Working
    }

    pub fn metrics(&self) -> Metrics {
        self.metrics.borrow().clone()
    }

    pub fn files_of(&self, repository: &str, id: &CheckId) -> RunFiles {
        RunFiles(self.disk.history.of(repository, id))
    }

    pub fn files_named(&self, name: &str) -> Option<RunFiles> {
        self.disk.history.named(name).map(RunFiles)
    }

    /// The first call reads every record.
    pub fn ended(&self) -> Arc<KeptChecks> {
        lock(&self.index).checks(&self.disk.history)
    }

    pub fn disk(&self) -> DiskStatus {
        DiskStatus { free: self.disk.free(), floor: self.disk.floor() }
    }

    /// It looks at every cache.
    pub fn cache_bytes(&self) -> u64 {
        self.disk.caches.total()
    }

    pub fn cluster(&self) -> Option<ClusterStatus> {
        self.cluster.as_ref().map(|cluster| ClusterStatus {
            is_token_rejected: cluster.access.is_rejected(),
            token_life: cluster.access.life(),
            leftovers: cluster.leftovers(),
        })
    }
}
