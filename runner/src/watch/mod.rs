//! The runner's main job: a task for each repository, which looks, compares and acts.

mod attempt;
pub mod metrics;
mod planning;
mod publishing;
mod queues;
mod records;
mod repo;
mod scheduling;
mod sharing;
mod shutdown;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use knotless_core::queue::Entry;
use knotless_core::text::shell_word;
use knotless_core::trust;
use knotless_host::version::VERSION;
use sd_notify::NotifyState;
use tokio::sync::{Notify, Semaphore, watch as cell};
use tokio::task::JoinSet;
use tracing::{info, warn};

use self::metrics::Metrics;
use self::repo::Repo;
use self::shutdown::Life;
use crate::disk::Disk;
use crate::executor::{Backend, Executor};
use crate::git::Remote;
use crate::options::{Options, WatchFlags};
use crate::run::RunContext;
use crate::secrets::{Keys, SecretsFile};
use crate::state::Store;

/// Watches the repositories and runs their checks, until SIGTERM or SIGINT or, with [`Options::once`], until all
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

/// What the repositories' tasks, the runs and the status page share.
pub struct Runner {
    pub name: String,
    pub flags: WatchFlags,
    pub store: Store,
    pub shop: RunContext,
    pub repositories: Vec<Arc<Watched>>,
    pub metrics: Mutex<Metrics>,
    keys: Keys,
    secrets: SecretsFile,
    slots: Arc<Semaphore>,
    life: cell::Sender<Life>,
}

/// One repository, from outside its task.
pub struct Watched {
    pub remote: Remote,
    /// Its key in the state, and its name in logs.
    pub name: String,
    /// For the commands that it prints.
    address: String,
    /// Asks for a sweep.
    pub poke: Notify,
    /// Says that a run has ended.
    wake: Notify,
    pub outlook: Mutex<Outlook>,
}

#[derive(Clone, Default)]
pub struct Outlook {
    /// Why it cannot be reached, or its records cannot be written.
    pub trouble: Option<String>,
    /// Each base branch with its queue.
    pub queues: Vec<(String, Vec<QueueRow>)>,
}

/// An entry, its pull's title, and what it waits for.
pub type QueueRow = (Entry, String, String);

async fn serve(flags: WatchFlags) -> anyhow::Result<Summary> {
    info!("knotless-run {VERSION} is starting");
    let signals = shutdown::Signals::listen()?;
    let records = flags.records.as_deref().map(Remote::new).transpose().context("--records")?;
    let runner = Arc::new(Runner::start(flags, records.as_ref()).await?);
    // Both end when this set is dropped.
    let mut services = JoinSet::new();
    if let Some(page) = crate::web::bind(&runner).await? {
        services.spawn(page);
    }
    services.spawn(signals.obey(runner.clone()));
    services.spawn(keep_house(runner.clone()));
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    let mut tasks = JoinSet::new();
    for watched in &runner.repositories {
        tasks.spawn(Repo::new(runner.clone(), watched.clone(), records.clone()).run());
    }
    let (mut passed, mut reached) = (true, false);
    while let Some(ended) = tasks.join_next().await {
        // Without its task a repository's checks would hang; a restart ends them.
        let ended = ended.context("a repository's task failed")?;
        (passed, reached) = (passed && ended.passed, reached || ended.reached);
    }
    runner.shop.backend.close().await;
    if *runner.life.borrow() != Life::Working {
        info!("handed over: the next start picks up whatever was waiting");
        return Ok(Summary { passed: passed || !runner.flags.once });
    }
    if !reached {
        bail!("no repository could be reached");
    }
    Ok(Summary { passed })
}

impl Runner {
    async fn start(flags: WatchFlags, records: Option<&Remote>) -> anyhow::Result<Self> {
        if flags.pulls && flags.sandbox.executor == Executor::Shell && !flags.unsafe_shell_pulls {
            bail!(
                "--pulls with --executor shell would run any pusher's code as this user, who holds the runner's keys\n  \
                 choose another executor, or pass --unsafe-shell-pulls"
            );
        }
        let remotes = distinct(&flags.repositories)?;
        if flags.records.is_some() && remotes.len() != 1 {
            bail!("--records goes with exactly one repository");
        }
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = flags.name.clone().unwrap_or_else(host);
        trust::check_name(&name).map_err(|why| anyhow!("the runner's name (--name) cannot be used: {why}"))?;
        let secrets = SecretsFile::new(flags.secrets.clone());
        secrets.inspect(&remotes)?.iter().for_each(|warning| warn!("{warning}"));

        let dir = flags.state.path()?;
        let (store, keys) = (Store::open(&dir)?, Keys::open(&dir)?);
        let backend = Backend::open(&flags.sandbox, &store.with(|state| state.instance.clone())).await?;
        let names: Vec<_> = remotes.iter().map(Remote::to_string).collect();
        let disk = Disk::open(&dir, flags.disk_floor, flags.cache_max, &names);
        let disk = disk.with_context(|| format!("cannot use the state folder {}", dir.display()))?;
        let records =
            records.map(|remote| format!(" --records {}", shell_word(&remote.to_string()))).unwrap_or_default();
        let watched = |(remote, name): (Remote, String)| {
            let address = format!("{}{records}", shell_word(&name));
            Arc::new(Watched {
                remote,
                name,
                address,
                poke: Notify::new(),
                wake: Notify::new(),
                outlook: Mutex::default(),
            })
        };
        Ok(Self {
            repositories: remotes.into_iter().zip(names).map(watched).collect(),
            slots: Arc::new(Semaphore::new(flags.jobs.into())),
            shop: RunContext::new(backend, disk),
            metrics: Mutex::default(),
            life: cell::Sender::new(Life::Working),
            name,
            flags,
            store,
            keys,
            secrets,
        })
    }
}

/// A repository that is named twice is watched once.
fn distinct(given: &[String]) -> anyhow::Result<Vec<Remote>> {
    let mut remotes: Vec<Remote> = Vec::new();
    for url in given {
        if !remotes.iter().any(|remote| remote.is_named(url)) {
            remotes.push(Remote::new(url)?);
        }
    }
    if remotes.is_empty() { Err(anyhow!("no repository is given")) } else { Ok(remotes) }
}

async fn keep_house(runner: Arc<Runner>) {
    let feed_watchdog = async {
        let Some(limit) = sd_notify::watchdog_enabled() else { return };
        loop {
            // Through the state's lock, so that a deadlock on it stops the feeding.
            let _ = runner.store.with(|_| sd_notify::notify(&[NotifyState::Watchdog]));
            tokio::time::sleep(limit / 3).await;
        }
    };
    let expire = async {
        loop {
            let disk = runner.shop.disk.clone();
            let _ = tokio::task::spawn_blocking(move || disk.history.expire()).await;
            tokio::time::sleep(Duration::from_secs(3600)).await;
        }
    };
    tokio::join!(feed_watchdog, expire);
}
