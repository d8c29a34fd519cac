//! What all repositories share, and how a runner starts.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use knotless_core::engine::{Credentials, Life};
use knotless_core::names::RunnerName;
use knotless_core::trust;
use tokio::sync::{Semaphore, watch};
use tracing::warn;

use super::disk_gauge::DiskGauge;
use crate::disk::Disk;
use crate::executor::{Backend, Executor};
use crate::git::Remote;
use crate::mirror::{Allowed, SideMirrors};
use crate::options::WatchFlags;
use crate::records::Remotes;
use crate::report::{HostsFile, Reporter};
use crate::run::RunContext;
use crate::secrets::{Keys, SecretsFile};
use crate::state::Store;
use crate::status::metrics::Metrics;
use crate::status::{RepoView, RunnerStatus, ShownSettings};

pub struct Runner {
    pub name: RunnerName,
    pub flags: WatchFlags,
    pub store: Arc<Store>,
    pub context: RunContext,
    pub side_mirrors: Arc<SideMirrors>,
    pub keys: Arc<Keys>,
    pub secrets: SecretsFile,
    pub reporter: Reporter,
    pub slots: Arc<Semaphore>,
    pub disk_gauge: DiskGauge,
    pub life: watch::Sender<Life>,
    pub metrics: watch::Sender<Metrics>,
    state_dir: PathBuf,
}

impl Runner {
    /// Also returns the repositories to watch.
    pub async fn start(flags: WatchFlags) -> Result<(Arc<Self>, Vec<Remotes>)> {
        let elsewhere = flags.records.as_deref().map(Remote::new).transpose().context("--records")?;
        if flags.pulls && flags.sandbox.executor == Executor::Shell && !flags.unsafe_shell_pulls {
            bail!(
                "--pulls with --executor shell would run any pusher's code as this user, who holds the runner's keys\n  \
                 choose another executor, or pass --unsafe-shell-pulls"
            );
        }
        let remotes = distinct(&flags.repositories)?;
        if elsewhere.is_some() && remotes.len() != 1 {
            bail!("--records goes with exactly one repository");
        }

        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = flags.name.clone().unwrap_or_else(host);
        trust::check_name(&name).map_err(|why| anyhow!("the runner's name (--name) cannot be used: {why}"))?;

        let secrets = SecretsFile::new(flags.secrets.clone());
        for warning in secrets.inspect(&remotes)? {
            warn!("{warning}");
        }

        let hosts = HostsFile::new(flags.hosts.clone());
        for (_, warning) in hosts.unused(&remotes)? {
            warn!("{warning}");
        }
        let reporter = Reporter { command: flags.notify_command.clone(), hosts, public_url: flags.public_url.clone() };

        let state_dir = flags.state.path()?;
        let store = Arc::new(Store::open(&state_dir)?);
        let keys = Arc::new(Keys::open(&state_dir)?);
        let names: Vec<_> = remotes.iter().map(Remote::to_string).collect();
        let left: Vec<_> = names.iter().flat_map(|name| store.load(name).sandboxes().collect::<Vec<_>>()).collect();
        let backend = Backend::open(&flags.sandbox, &store.instance, &left).await?;
        let disk = Disk::open(&state_dir, flags.disk_floor, flags.cache_max, &names);
        let disk = disk.with_context(|| format!("cannot use the state folder {}", state_dir.display()))?;

        let allowed = Allowed { watched: remotes.clone(), patterns: flags.allow_submodule.clone() };
        let runner = Self {
            name: name.into(),
            slots: Arc::new(Semaphore::new(flags.jobs.into())),
            disk_gauge: DiskGauge::new(disk.clone()),
            context: RunContext::new(backend, disk),
            side_mirrors: Arc::new(SideMirrors::new(allowed)),
            life: watch::Sender::default(),
            metrics: watch::Sender::default(),
            flags,
            store,
            keys,
            secrets,
            reporter,
            state_dir,
        };
        let remotes = remotes.into_iter().map(|code| Remotes { code, elsewhere: elsewhere.clone() });
        Ok((Arc::new(runner), remotes.collect()))
    }

    pub fn credentials(&self) -> Credentials {
        let backend = &self.context.backend;
        let access = backend.cluster().map(|cluster| &cluster.access);
        Credentials {
            fingerprint: backend.credentials().into(),
            is_rejected: access.is_some_and(|access| access.is_rejected()),
            work: access.is_some_and(|access| access.works()),
        }
    }

    pub fn status(&self, repositories: Vec<RepoView>) -> RunnerStatus {
        let settings = ShownSettings {
            name: self.name.to_string(),
            executor: self.flags.sandbox.executor,
            jobs: self.flags.jobs,
            log_max: self.flags.log_max,
            cache_max: self.flags.cache_max,
            state_dir: self.state_dir.clone(),
        };
        let cluster = self.context.backend.cluster().cloned();
        RunnerStatus::new(
            settings,
            repositories,
            self.metrics.subscribe(),
            self.life.subscribe(),
            self.context.disk.clone(),
            cluster,
        )
    }
}

/// A repository that is named twice is watched once.
fn distinct(given: &[String]) -> Result<Vec<Remote>> {
    let mut remotes: Vec<Remote> = Vec::new();
    for url in given {
        if !remotes.iter().any(|remote| remote.is_named(url)) {
            remotes.push(Remote::new(url)?);
        }
    }
    if remotes.is_empty() { Err(anyhow!("no repository is given")) } else { Ok(remotes) }
}
