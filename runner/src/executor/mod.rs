//! An executor gives a run a sandbox and a byte pipe to the agent in it. It knows nothing of steps.

mod bootstrap;
mod docker;
mod flags;
pub mod kubernetes;
mod pipe;
mod resources;
mod shell;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use knotless_core::cause::Cause;
use knotless_core::check::{CheckId, Phase};
use knotless_core::workflow::Workflow;
use tokio::sync::watch;

use self::bootstrap::Agent;
pub use self::flags::{Executor, SandboxFlags};
use self::kubernetes::Cluster;
pub use self::pipe::Pipe;
use self::resources::Size;
use crate::util;

pub struct Backend {
    config: Arc<BackendConfig>,
    cluster: Option<Arc<Cluster>>,
}

/// What all the sandboxes of one runner share.
struct BackendConfig {
    flags: SandboxFlags,
    agent: Agent,
    instance: String,
}

/// One sandbox, as it is asked for.
pub struct SandboxSpec {
    /// Unique, and fit for a Job, a label or a container.
    pub name: String,
    pub check: CheckId,
    pub image: String,
    pub size: Size,
    /// The longest that the run can last once its agent has answered.
    pub budget: Duration,
}

/// Why a sandbox is not up yet.
#[derive(Clone, PartialEq)]
pub struct Waiting {
    pub phase: Phase,
    pub reason: String,
    /// It may be minutes, so a runner that is draining does not wait for it.
    pub blocked: bool,
}

impl Backend {
    /// Finds what is wrong with the flags before any run does.
    pub async fn open(flags: &SandboxFlags, instance: &str) -> Result<Self> {
        let agent = Agent::load(flags.agent.as_deref())?;
        let config = Arc::new(BackendConfig { flags: flags.clone(), agent, instance: instance.to_owned() });
        let mut cluster = None;
        match flags.executor {
            Executor::Kubernetes => cluster = Some(Cluster::open(config.clone()).await?),
            Executor::Docker => docker::open(instance).await?,
            Executor::Shell => {}
        }
        Ok(Self { config, cluster })
    }

    pub fn flags(&self) -> &SandboxFlags {
        &self.config.flags
    }

    /// Whether steps share this machine's files and disk with the runner.
    pub fn runs_on_host(&self) -> bool {
        self.flags().executor == Executor::Shell
    }

    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.cluster.as_ref()
    }

    /// Names the credentials in use: what one set could not run is tried again under the next.
    pub fn credentials(&self) -> String {
        self.cluster().map(|cluster| cluster.access.generation()).unwrap_or_default()
    }

    pub fn image<'a>(&'a self, workflow: &'a Workflow) -> &'a str {
        workflow.image.as_deref().unwrap_or(&self.flags().default_image)
    }

    pub fn size(&self, workflow: &Workflow) -> Result<Size, Cause> {
        let flags = self.flags();
        let Some(name) = &workflow.size else {
            return Ok(Size { cpu: flags.cpu.clone(), memory: flags.memory.clone() });
        };
        let found = flags.size.iter().rev().find(|(known, _)| known == name).map(|(_, size)| size.clone());
        let known = || flags.size.iter().map(|(known, _)| known.clone()).collect();
        found.ok_or_else(|| Cause::UnknownSize { name: name.clone(), known: known() })
    }

    /// Makes nothing yet. `dir` is a folder of the run's own on this host.
    pub fn sandbox(&self, spec: SandboxSpec, dir: &Path) -> Sandbox {
        let config = self.config.clone();
        match (&self.cluster, self.flags().executor) {
            (Some(cluster), _) => Sandbox::Job(kubernetes::JobSandbox::new(cluster.clone(), spec)),
            (None, Executor::Docker) => Sandbox::Container(docker::Container::new(config, spec)),
            (None, _) => Sandbox::Process(shell::Process::new(config, dir)),
        }
    }

    /// The last try at removing whatever is still owed.
    pub async fn close(&self) {
        if let Some(cluster) = self.cluster() {
            cluster.close().await;
        }
    }
}

pub enum Sandbox {
    Job(kubernetes::JobSandbox),
    Container(docker::Container),
    Process(shell::Process),
}

impl Sandbox {
    /// Returns once the agent has answered. It may be dropped at any point: [`Self::remove`] still finds everything.
    pub async fn start(&self, waiting: &watch::Sender<Option<Waiting>>) -> Result<Pipe, Cause> {
        match self {
            Self::Job(job) => job.start(waiting).await,
            Self::Container(container) => container.start(waiting).await,
            Self::Process(process) => process.start().await,
        }
    }

    /// A new pipe to the same agent. It fails only when there is no hope of one.
    pub async fn reattach(&self) -> Result<Pipe, Cause> {
        match self {
            Self::Job(job) => job.reattach().await,
            Self::Container(container) => container.reattach().await,
            Self::Process(_) => Err(Cause::Agent("its process ended, or stopped answering".to_owned())),
        }
    }

    /// Looks after a started sandbox, and returns if it learns of its end other than through the pipe.
    pub async fn monitor(&self) -> Cause {
        match self {
            Self::Job(job) => job.monitor().await,
            _ => std::future::pending().await,
        }
    }

    pub async fn remove(&self) {
        match self {
            Self::Job(job) => job.remove().await,
            Self::Container(container) => container.remove().await,
            Self::Process(process) => process.remove().await,
        }
    }
}

/// Recognisable to a person, and valid as a DNS label whatever the workflow is called.
pub fn sandbox_name(workflow: &str) -> String {
    let words = workflow.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let slug: String = words.flat_map(|word| word.chars().chain(['-'])).take(24).collect();
    format!("knotless-{}-{}", slug.to_lowercase().trim_end_matches('-'), hex::encode(util::random::<5>()))
}
