//! An executor gives a run a sandbox and a byte pipe to the agent in it. It knows nothing of steps.

pub mod attach;
mod bootstrap;
mod docker;
mod flags;
pub mod kubernetes;
mod pipe;
mod resources;
mod services;
mod shell;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use knotless_core::cause::Cause;
use knotless_core::check::{CheckId, Phase};
use knotless_core::names::SandboxName;
use knotless_core::workflow::{Service, Workflow};
use tokio::sync::watch;

use self::bootstrap::Agent;
pub use self::flags::{ClusterFlags, Executor, SandboxFlags};
use self::kubernetes::{Cluster, Enforcement};
pub use self::pipe::{Greeting, Pipe};
use self::resources::Size;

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
    pub services: Vec<Service>,
    /// The longest that the run can last once its agent has answered.
    pub budget: Duration,
    /// For one that an earlier life of the runner made: how long ago. It is never made anew, since steps may have run.
    pub age: Option<Duration>,
}

/// The state of a sandbox that an earlier life made.
pub enum Found {
    Starting,
    Running,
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
    /// Finds what is wrong with the flags before any run does. Removes what earlier lives left, but for `spared`.
    pub async fn open(flags: &SandboxFlags, instance: &str, spared: &[SandboxName]) -> Result<Self> {
        flags.check()?;
        let agent = Agent::load(flags.agent.as_deref())?;
        let config = Arc::new(BackendConfig { flags: flags.clone(), agent, instance: instance.to_owned() });
        let mut cluster = None;
        match flags.executor {
            Executor::Kubernetes => cluster = Some(Cluster::open(config.clone(), spared).await?),
            Executor::Docker => docker::open(instance, spared).await?,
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

    /// Only where sandboxes have a network policy.
    pub fn enforcement(&self) -> Option<&Enforcement> {
        self.cluster().map(|cluster| &cluster.enforcement)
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
        let Some(name) = &workflow.size else { return Ok(self.default_size()) };
        let found = flags.size.iter().rev().find(|(known, _)| known == name);
        let found = found.map(|(_, size)| Size { disk: size.disk.clone().or(flags.disk.clone()), ..size.clone() });
        let known = || flags.size.iter().map(|(known, _)| known.clone()).collect();
        found.ok_or_else(|| Cause::UnknownSize { name: name.clone(), known: known() })
    }

    pub fn default_size(&self) -> Size {
        let SandboxFlags { cpu, memory, disk, .. } = self.flags();
        Size { cpu: cpu.clone(), memory: memory.clone(), disk: disk.clone() }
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

    /// Removes a sandbox that was spared or left, and that no run has taken up.
    pub async fn discard(&self, name: &SandboxName) {
        match (&self.cluster, self.flags().executor) {
            (Some(cluster), _) => cluster.discard(name).await,
            (None, Executor::Docker) => docker::discard(name).await,
            (None, _) => {}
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
            Self::Job(job) => Box::pin(job.start(waiting)).await,
            Self::Container(container) => container.start(waiting).await,
            Self::Process(process) => process.start().await,
        }
    }

    /// Whether a later life would find it.
    pub fn is_made(&self) -> bool {
        match self {
            Self::Job(job) => job.is_made(),
            Self::Container(container) => container.is_made(),
            Self::Process(_) => false,
        }
    }

    /// Of one that runs. A namespace may give a limit where the runner has asked for none.
    pub fn memory_limit(&self) -> Option<String> {
        if let Self::Job(job) = self { job.memory_limit() } else { None }
    }

    /// For one that an earlier life made. It outwaits an outage. An error says why the sandbox is of no more use.
    pub async fn find(&self) -> Result<Found, String> {
        match self {
            Self::Job(job) => job.find().await,
            Self::Container(container) => container.find().await,
            Self::Process(_) => Err("its processes ended with the runner".to_owned()),
        }
    }

    /// This life's first pipe to one that it has found running.
    pub async fn rejoin(&self) -> Result<Pipe, Cause> {
        tokio::select! {
            pipe = self.reattach() => pipe,
            cause = self.monitor() => Err(cause),
        }
    }

    /// It stays as it is, for the next start.
    pub fn leave(self) {
        if let Self::Job(job) = self {
            job.leave();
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

    /// Returns once one of a started sandbox's services has ended.
    pub async fn service_end(&self) -> Cause {
        match self {
            Self::Job(job) => job.service_end().await,
            Self::Container(container) => container.service_end().await,
            Self::Process(_) => std::future::pending().await,
        }
    }

    /// Its last lines, each whole.
    pub async fn service_output(&self, service: &str) -> Result<Vec<u8>, String> {
        let output = match self {
            Self::Job(job) => job.service_output(service).await?,
            Self::Container(container) => container.service_output(service).await?,
            Self::Process(_) => Vec::new(),
        };
        Ok(services::whole_lines(output))
    }

    pub async fn remove(&self) {
        match self {
            Self::Job(job) => job.remove().await,
            Self::Container(container) => container.remove().await,
            Self::Process(process) => process.remove().await,
        }
    }
}
