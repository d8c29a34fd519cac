//! The runner's main job. Each repository has a task that owns its engine and carries out what the engine decides.

mod answers;
mod checkpoint;
mod commits;
mod disk_gauge;
mod effects;
mod metrics;
mod progress;
mod repository;
mod run_spec;
mod runner;
mod runs;
mod signals;
mod slots;
pub mod source;
mod task;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use knotless_core::engine::Life;
use knotless_host::version::VERSION;
use sd_notify::NotifyState;
use tokio::task::JoinSet;
use tracing::info;

pub(crate) use self::checkpoint::handover_format;
use self::repository::Repository;
use self::runner::Runner;
use self::signals::Signals;
use self::task::RepoTask;
use crate::options::{Options, WatchFlags};
use crate::util::lock;
use crate::web;

/// The next start removes whatever is left.
const CLEANUP_IN_HANDOVER: Duration = Duration::from_millis(200);

/// Watches the repositories and runs their checks, until a signal ends it or, with [`Options::once`], until all
/// that is due is done. It needs a multi-threaded Tokio runtime.
pub async fn watch(options: Options) -> Result<Summary, Error> {
    serve(options.0).await.map_err(Error)
}

/// The runner could not start.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Error(anyhow::Error);

/// How a runner's life went.
#[derive(Debug)]
pub struct Summary {
    passed: bool,
}

impl Summary {
    /// With [`Options::once`]: every repository was reached, every check passed and was published, and no pull was
    /// ejected. Without it, always true.
    pub fn passed(&self) -> bool {
        self.passed
    }
}

async fn serve(flags: WatchFlags) -> anyhow::Result<Summary> {
    info!("knotless-run {VERSION} is starting");
    let signals = Signals::listen()?;
    let (runner, remotes) = Runner::start(flags).await?;
    let repositories: Vec<_> = remotes.into_iter().map(|remotes| Arc::new(Repository::new(&runner, remotes))).collect();

    // They end when this set is dropped.
    let mut services = JoinSet::new();
    if let Some(address) = runner.flags.listen {
        let status = runner.status(repositories.iter().map(|repository| repository.view()).collect());
        let poked = repositories.clone();
        let sweep = move || {
            for repository in &poked {
                repository.poke.notify_one();
            }
        };
        let guard = web::Guard::new(
            address,
            runner.flags.listen_token_file.as_deref(),
            runner.flags.poke_token_file.as_deref(),
        )?;
        services.spawn(web::bind(address, guard, status, sweep).await?);
    }
    services.spawn(signals.obey(runner.clone()));
    services.spawn(feed_watchdog(repositories.clone()));
    services.spawn(expire_history(runner.clone()));
    if !runner.context.backend.runs_on_host() {
        let _ = sd_notify::notify(&[NotifyState::Status(&handover_format())]);
    }
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    // All are made before any runs, so that no new run takes the slot of one that is to be resumed.
    let tasks: Vec<_> = repositories.into_iter().map(RepoTask::new).collect();
    let mut tasks: JoinSet<_> = tasks.into_iter().map(RepoTask::run).collect();
    let mut passed = true;
    let mut reached = false;
    while let Some(exit) = tasks.join_next().await {
        // Without its task a repository's checks would hang; a restart ends them.
        let exit = exit.context("a repository's task failed")?;
        passed &= exit.passed;
        reached |= exit.reached;
    }

    let patience = if *runner.life.borrow() == Life::HandingOver { CLEANUP_IN_HANDOVER } else { Duration::MAX };
    let _ = tokio::time::timeout(patience, runner.context.backend.close()).await;
    if *runner.life.borrow() != Life::Working {
        info!("handed over: the next start picks up whatever was waiting");
        return Ok(Summary { passed: passed || !runner.flags.once });
    }
    if !reached {
        bail!("no repository could be reached");
    }
    Ok(Summary { passed })
}

/// On the runtime, and through each engine's lock, so that the feeding stops if either is stuck.
async fn feed_watchdog(repositories: Vec<Arc<Repository>>) {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    loop {
        for repository in &repositories {
            drop(lock(&repository.deciding));
        }
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(limit / 3).await;
    }
}

async fn expire_history(runner: Arc<Runner>) {
    loop {
        let disk = runner.context.disk.clone();
        let _ = tokio::task::spawn_blocking(move || disk.history.expire()).await;
        tokio::time::sleep(Duration::from_secs(3600)).await;
    }
}
