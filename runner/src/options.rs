//! How a runner is set up: the flags of the command line, and the library's [`Options`].

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::{Args, FromArgMatches, ValueEnum};
use knotless_core::units::{parse_duration, parse_size};
use knotless_host::paths;

use crate::executor::resources::{self, Cpu, Memory, Size, Toleration};
use crate::util;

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

/// What [`watch`](crate::watch()) is to do. Whatever is not set has the command line's default.
pub struct Options(pub(crate) WatchFlags);

impl Options {
    /// There is no default executor: Docker and the shell are used only when named.
    pub fn new(executor: Executor) -> Self {
        let defaults = WatchFlags::augment_args(clap::Command::new("knotless-run")).get_matches_from(["", "."]);
        let mut flags = WatchFlags::from_arg_matches(&defaults).expect("the defaults are valid");
        flags.sandbox.executor = executor;
        flags.repositories.clear();
        Self(flags)
    }

    /// Adds a repository to watch: a path or any git URL.
    pub fn repository(mut self, url: impl Into<String>) -> Self {
        self.0.repositories.push(url.into());
        self
    }

    /// As `--state-dir`.
    pub fn state_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.0.state.state_dir = Some(dir.into());
        self
    }

    /// As `--kubeconfig`.
    pub fn kubeconfig(mut self, file: impl Into<PathBuf>) -> Self {
        self.0.sandbox.cluster.kubeconfig = Some(file.into());
        self
    }

    /// As `--secrets`.
    pub fn secrets(mut self, file: impl Into<PathBuf>) -> Self {
        self.0.secrets = Some(file.into());
        self
    }

    /// As `--once`.
    pub fn once(mut self) -> Self {
        self.0.once = true;
        self
    }
}

#[derive(Args)]
pub struct WatchFlags {
    /// A repository to watch: a path or any git URL
    #[arg(value_name = "REPO", required = true)]
    pub repositories: Vec<String>,
    /// Also check pulls and drive merge queues
    #[arg(long)]
    pub pulls: bool,
    /// Allow --pulls with --executor shell, which runs any pusher's code as this user
    #[arg(long)]
    pub unsafe_shell_pulls: bool,
    /// The most pulls in one batch
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub batch_max: u16,
    /// Do all that is due, queues to their end, then exit
    #[arg(long)]
    pub once: bool,
    /// This runner's name in checks, trust.yml and `runners:` [default: the host's name]
    #[arg(long)]
    pub name: Option<String>,
    /// The most runs at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    pub jobs: u16,
    /// Seconds between looks at each repository; fractions are allowed
    #[arg(long, value_name = "SECS", default_value = "10", value_parser = positive_seconds)]
    pub sweep: Duration,
    #[command(flatten)]
    pub state: StateDir,
    /// The operator's secrets [default: /etc/knotless/run-secrets.json if it exists]
    #[arg(long, value_name = "FILE")]
    pub secrets: Option<PathBuf>,
    /// With one REPO: another repository in which to keep its records
    #[arg(long, value_name = "URL")]
    pub records: Option<String>,
    /// The most that one cache, all caches together, or one run's artifacts may take
    #[arg(long, value_name = "SIZE", default_value = "10GiB", value_parser = parse_size)]
    pub cache_max: u64,
    /// Free space to keep on the state folder's disk
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_size)]
    pub disk_floor: u64,
    /// The most that one log may take; a longer one keeps its start and its end
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = log_size)]
    pub log_max: u64,
    /// How long another runner may be silent before its claims are taken over
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = positive_duration)]
    pub claim_timeout: Duration,
    /// How long after SIGTERM started runs may go on
    #[arg(long, value_name = "DURATION", default_value = "14m", value_parser = parse_duration)]
    pub drain_timeout: Duration,
    /// Serve the status page, metrics and /poke here, such as 127.0.0.1:8080
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    pub listen: Option<SocketAddr>,
    /// A file with the token that requests must show; needed off loopback
    #[arg(long, value_name = "FILE", requires = "listen")]
    pub listen_token_file: Option<PathBuf>,
    #[command(flatten)]
    pub sandbox: SandboxFlags,
}

#[derive(Args)]
pub struct StateDir {
    /// Where the runner keeps its state [default: $STATE_DIRECTORY, then the XDG state folder]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

impl StateDir {
    pub fn path(&self) -> anyhow::Result<PathBuf> {
        let systemd = || env::split_paths(&env::var_os("STATE_DIRECTORY")?).find(|dir| dir.is_absolute());
        let dir = self.state_dir.clone().or_else(systemd).or_else(|| util::xdg_dir("XDG_STATE_HOME", ".local/state"));
        std::path::absolute(dir.context("there is no home folder to keep state in\n  pass --state-dir DIR")?)
            .context("--state-dir")
    }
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
    /// The memory that a run requests and is limited to [default: none]
    #[arg(long, value_name = "Q")]
    pub memory: Option<Memory>,
    /// A size that a workflow can name with `executor:`, such as large=2,3Gi
    #[arg(long, value_name = "NAME=CPU,MEMORY", value_parser = resources::named_size)]
    pub size: Vec<(String, Size)>,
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

#[derive(Args, Clone)]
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

pub fn seconds(text: &str) -> Result<Duration, String> {
    let bare = text.parse().ok().filter(|seconds| *seconds <= 1e9).map(Duration::try_from_secs_f64);
    match bare {
        Some(Ok(duration)) => Ok(duration),
        _ => parse_duration(text).map_err(|_| "expected a number of seconds, such as 10 or 0.5".to_owned()),
    }
}

fn positive_seconds(text: &str) -> Result<Duration, String> {
    at_least(seconds(text)?, Duration::from_millis(1), "1ms")
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    at_least(parse_duration(text)?, Duration::from_secs(1), "1s")
}

fn agent_timeout(text: &str) -> Result<Duration, String> {
    at_least(parse_duration(text)?, Duration::from_secs(5), "5s, to outlast two heartbeats")
}

fn log_size(text: &str) -> Result<u64, String> {
    at_least(parse_size(text)?, 4 << 10, "4KiB")
}

fn at_least<T: PartialOrd>(value: T, least: T, shown: &str) -> Result<T, String> {
    if value < least { Err(format!("must be at least {shown}")) } else { Ok(value) }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.strip_prefix("localhost:").map_or(text.to_owned(), |port| format!("127.0.0.1:{port}"));
    text.parse().map_err(|_| "expected an address and a port, such as 127.0.0.1:8080".to_owned())
}
