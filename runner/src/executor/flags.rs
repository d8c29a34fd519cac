//! The flags that choose an executor and shape its sandboxes.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::{Args, ValueEnum};
use knotless_host::paths;

use super::resources::{self, Cpu, Size, Space, Toleration};
use crate::flag_values::{agent_timeout, positive_duration};

/// Where steps run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Executor {
    /// One Job for each run
    Kubernetes,
    /// One container for each run
    Docker,
    /// Straight on this machine, as this user, with no isolation
    Shell,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Executor")]
pub struct SandboxFlags {
    /// Where steps run
    #[arg(long, value_enum, default_value_t = Executor::Kubernetes)]
    pub executor: Executor,
    /// For a workflow without `image`
    #[arg(long, value_name = "IMAGE", default_value = "buildpack-deps:bookworm-scm")]
    pub default_image: String,
    /// The CPU that a run requests
    #[arg(long, value_name = "Q", default_value = "250m")]
    pub cpu: Cpu,
    /// The CPU that a run is limited to, unless its size requests more [default: none]
    #[arg(long, value_name = "Q")]
    pub cpu_limit: Option<Cpu>,
    /// The memory that a run requests and is limited to [default: none]
    #[arg(long, value_name = "Q")]
    pub memory: Option<Space>,
    /// The ephemeral storage that a run's pod requests and is limited to [default: none]
    #[arg(long, value_name = "Q")]
    pub disk: Option<Space>,
    /// A size that a workflow can name with `executor:`, such as large=2,3Gi
    #[arg(long, value_name = "NAME=CPU,MEMORY[,DISK]", value_parser = resources::named_size)]
    pub size: Vec<(String, Size)>,
    /// The CPU that each of a run's services requests
    #[arg(long, value_name = "Q", default_value = "100m")]
    pub service_cpu: Cpu,
    /// The memory that each service requests and is limited to [default: 512Mi with --memory, else none]
    #[arg(long, value_name = "Q")]
    pub service_memory: Option<Space>,
    /// The ephemeral storage that each service requests and is limited to [default: none]
    #[arg(long, value_name = "Q")]
    pub service_disk: Option<Space>,
    /// How long the first step waits for the services' ports
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = positive_duration)]
    pub service_timeout: Duration,
    /// How long a run may wait for its node and its image, time behind our own pods aside
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = positive_duration)]
    pub start_timeout: Duration,
    /// Run steps as this user, in a pod that meets the restricted Pod Security level
    #[arg(long, value_name = "UID", value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pub run_as: Option<u32>,
    /// A build of the agent for another architecture
    #[arg(long, value_name = "FILE")]
    pub agent: Option<PathBuf>,
    /// How long an agent, and a reader of checks, waits for a silent runner
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = agent_timeout)]
    pub agent_timeout: Duration,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Kubernetes")]
pub struct ClusterFlags {
    /// [default: $KUBECONFIG, then /etc/knotless/tenant.kubeconfig, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// [default: the kubeconfig's current context]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// [default: the context's, then knotless-runs]
    #[arg(long, value_name = "NAME", value_parser = knotless_host::kubeconfig::namespace)]
    pub namespace: Option<String>,
    /// Carry the stream through this kubectl, for a proxy that passes no WebSocket
    #[arg(long, value_name = "PATH")]
    pub kubectl: Option<PathBuf>,
    /// A Secret of the namespace with which nodes pull images
    #[arg(long, value_name = "NAME")]
    pub image_pull_secret: Vec<String>,
    /// Run only on nodes with this label
    #[arg(long, value_name = "KEY=VALUE", value_parser = resources::label)]
    pub node_selector: Vec<(String, String)>,
    /// A taint that the pods tolerate
    #[arg(long, value_name = "KEY[=VALUE][:EFFECT]")]
    pub toleration: Vec<Toleration>,
    /// The pods' RuntimeClass
    #[arg(long, value_name = "NAME")]
    pub runtime_class: Option<String>,
    /// A private range that steps may reach, besides DNS and public addresses
    #[arg(long, value_name = "CIDR")]
    pub allow_egress: Vec<ipnet::IpNet>,
    /// End a run as an error, before its first step, if its network policy is not seen to bind
    #[arg(long)]
    pub require_policy: bool,
}

impl SandboxFlags {
    /// What no flag shows by itself.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.cpu_limit.as_ref().is_none_or(|limit| limit.millis >= self.cpu.millis.max(10)),
            "--cpu-limit is under 10m, or under --cpu, which is {}m",
            self.cpu.millis
        );
        ensure!(
            !self.cluster.require_policy || self.executor == Executor::Kubernetes,
            "--require-policy needs --executor kubernetes, since no other has a network policy"
        );
        Ok(())
    }

    pub(super) fn service_size(&self) -> Size {
        // An operator who limits runs means no service to be without a limit.
        let default = || self.memory.as_ref().and_then(|_| "512Mi".parse().ok());
        Size {
            cpu: self.service_cpu.clone(),
            memory: self.service_memory.clone().or_else(default),
            disk: self.service_disk.clone(),
        }
    }

    /// In thousandths of a core. A limit under the request would be refused.
    pub(super) fn cpu_limit_of(&self, size: &Size) -> Option<u64> {
        self.cpu_limit.as_ref().map(|limit| limit.millis.max(size.cpu.millis))
    }
}

impl ClusterFlags {
    pub fn kubeconfigs(&self) -> Vec<PathBuf> {
        let installed = PathBuf::from(paths::TENANT_KUBECONFIG);
        match (&self.kubeconfig, env::var_os("KUBECONFIG").filter(|list| !list.is_empty()), env::home_dir()) {
            (Some(file), ..) => vec![file.clone()],
            (_, Some(list), _) => env::split_paths(&list).collect(),
            (_, _, Some(home)) if !installed.exists() => vec![home.join(".kube/config")],
            _ => vec![installed],
        }
    }
}
