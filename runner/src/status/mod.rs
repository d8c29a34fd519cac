//! What a runner shows of itself. The driver publishes it, and the status page reads it.

pub mod metrics;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use knotless_core::check::CheckId;
use knotless_core::engine::{Life, RepoStatus};
use tokio::sync::watch;

use self::metrics::Metrics;
use crate::disk::{Disk, EndedCheck, RunDir};
use crate::executor::Executor;
use crate::executor::kubernetes::Cluster;

/// It offers no way to change anything.
pub struct RunnerStatus {
    pub settings: ShownSettings,
    pub repositories: Vec<RepoView>,
    metrics: watch::Receiver<Metrics>,
    life: watch::Receiver<Life>,
    disk: Arc<Disk>,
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
        Self { settings, repositories, metrics, life, disk, cluster }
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

    /// Newest first.
    pub fn ended(&self) -> impl Iterator<Item = EndedCheck> + use<> {
        self.disk.history.ended()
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
