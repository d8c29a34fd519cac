//! How a runner is set up: the flags of the command line, and the library's [`Options`].

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::{Args, FromArgMatches};
use knotless_core::units::{parse_duration, parse_size};

use crate::executor::{Executor, SandboxFlags};
use crate::flag_values::{address, log_size, positive_duration, positive_seconds};
use crate::mirror::AddressPattern;
use crate::{http, util};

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

    /// As `--hosts`.
    pub fn hosts(mut self, file: impl Into<PathBuf>) -> Self {
        self.0.hosts = Some(file.into());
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
    /// Addresses that submodules may have besides the watched repositories, such as 'https://example.org/team/*'
    #[arg(long, value_name = "PATTERN")]
    pub allow_submodule: Vec<AddressPattern>,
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
    /// A file with a token that is good for /poke alone
    #[arg(long, value_name = "FILE", requires = "listen")]
    pub poke_token_file: Option<PathBuf>,
    /// Where people reach the status page, for the links in reports and in `checks`
    #[arg(long, value_name = "URL", value_parser = http::base_url)]
    pub public_url: Option<String>,
    /// Shell text that is run for each ended check, landing and ejection, with one line of JSON on its input
    #[arg(long, value_name = "CMD")]
    pub notify_command: Option<String>,
    /// The git hosts' APIs and tokens, for commit statuses [default: /etc/knotless/hosts.json if it exists]
    #[arg(long, value_name = "FILE")]
    pub hosts: Option<PathBuf>,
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The installer reads the runner's command line, and must know which flags are followed by no value.
    #[test]
    fn the_installers_switches_are_what_the_flags_say() {
        let command = WatchFlags::augment_args(clap::Command::new("knotless-run"));
        let switches = command.get_arguments().filter(|flag| !flag.get_action().takes_values());
        let generated: String = switches.filter_map(|flag| Some(format!("--{}\n", flag.get_long()?))).collect();

        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../installer/src/runner-switches.txt");
        if env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, &generated).unwrap();
        }

        assert_eq!(
            std::fs::read_to_string(path).unwrap(),
            generated,
            "{path} is stale: run this test with UPDATE_DOCS=1"
        );
    }
}
