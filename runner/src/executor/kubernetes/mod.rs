//! A Job for each run.

mod access;
mod diagnosis;
mod enforcement;
mod exec;
mod janitor;
mod job;
mod manifest;
mod pulls;
mod reach;
mod sidecars;
mod terminal;
mod watch_cache;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::NamespaceResourceScope;
use knotless_core::backoff::Backoff;
use knotless_core::names::SandboxName;
use knotless_host::paths::DEFAULT_NAMESPACE;
use kube::{Api, Resource};
use tokio::sync::Semaphore;

pub use self::access::{Access, ApiError};
pub use self::enforcement::{Enforcement, NOT_ENFORCED};
use self::janitor::Janitor;
pub use self::job::JobSandbox;
pub(super) use self::terminal::attach_terminal;
use self::watch_cache::WatchCache;
use super::BackendConfig;

pub struct Cluster {
    config: Arc<BackendConfig>,
    pub access: Arc<Access>,
    /// Fixed at startup, so that a reloaded kubeconfig cannot strand the Jobs that exist.
    pub namespace: String,
    pub enforcement: Enforcement,
    watch_cache: WatchCache,
    janitor: Janitor,
    /// Only so many runs at a time try to attach before their container is reported running. It saves a lone run
    /// much of its start-up, and would flood the API in a crowd.
    eager: Semaphore,
}

impl Cluster {
    pub(super) async fn open(config: Arc<BackendConfig>, spared: &[SandboxName]) -> Result<Arc<Self>> {
        let flags = &config.flags.cluster;
        if let Some(kubectl) = flags.kubectl.as_deref().filter(|kubectl| !is_program(kubectl)) {
            bail!("--kubectl {} is not there, or cannot be run", kubectl.display());
        }
        let (access, of_context) = Access::open(flags).await?;
        let namespace = flags.namespace.clone().or(of_context).unwrap_or_else(|| DEFAULT_NAMESPACE.to_owned());
        let cluster = Arc::new(Self {
            enforcement: Enforcement::new(flags.require_policy),
            config,
            access,
            namespace,
            watch_cache: WatchCache::default(),
            janitor: Janitor::default(),
            eager: Semaphore::new(2),
        });

        for name in spared {
            cluster.watch_cache.enter(name);
        }

        let background = cluster.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = background.access.keep_fresh() => {}
                () = background.keep_watch() => {}
                () = background.keep_clean() => {}
                () = background.janitor.stopped() => {}
            }
        });
        Ok(cluster)
    }

    /// One request with the present credentials and a deadline.
    async fn call<K, T, F>(&self, request: impl Fn(Api<K>) -> F) -> Result<T, ApiError>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        F: Future<Output = kube::Result<T>>,
    {
        self.access.call(|client| request(Api::namespaced(client, &self.namespace))).await
    }
}

fn is_program(path: &Path) -> bool {
    let runs = |path: &Path| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
    match path.components().count() {
        1 => std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|dir| runs(&dir.join(path))),
        _ => runs(path),
    }
}

/// Between tries against the API.
fn backoff(most: Duration) -> Backoff {
    Backoff::new(Duration::from_millis(100), most)
}
