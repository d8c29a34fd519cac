//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

/// Installs, verifies, upgrades and rolls back a knotless-run host.
#[derive(Parser)]
#[command(name = "knotless-install", version = knotless_host::version::VERSION, arg_required_else_help = true)]
#[command(after_help = "Exit status: 0 done; 1 a fault was found, or a step failed and was undone; 2 refused.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// Stage the files in DIR: make no user, start nothing, and touch nothing outside it
    #[arg(long, global = true, value_name = "DIR")]
    pub root: Option<PathBuf>,

    /// Print the plan and change nothing
    #[arg(long, global = true)]
    pub dry_run: bool,

    /// Install, and let the runner use Docker, which is as good as root on this host
    #[arg(long, global = true)]
    pub allow_docker: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Install, upgrade or repair. Configuration and state are never overwritten
    Install(Install),
    /// Check paths, owners, modes, the env files and the units
    Verify,
    /// Go back to the binaries and units from before the last upgrade
    Rollback,
    /// Stop the runner and remove its binaries and units
    Uninstall {
        /// Also delete the configuration, the state, the keys and the user
        #[arg(long)]
        purge: bool,
    },
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

#[derive(Args, Default)]
pub struct Install {
    /// The repositories to watch
    #[arg(value_name = "REPO")]
    pub repositories: Vec<String>,

    /// A kubeconfig that may make the namespace, its Role and tokens; it is copied for root alone
    #[arg(long, value_name = "FILE")]
    pub admin_kubeconfig: Option<PathBuf>,

    /// A shell command that prints a fresh admin kubeconfig
    #[arg(long, value_name = "CMD")]
    pub admin_command: Option<String>,

    /// A shell command to run when the token cannot be renewed
    #[arg(long, value_name = "CMD")]
    pub alert_command: Option<String>,

    /// The namespace for runs [default: knotless-runs]
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,

    /// Trust the ssh host keys in FILE, instead of asking each host for its own
    #[arg(long, value_name = "FILE")]
    pub known_hosts: Option<PathBuf>,

    /// The folder with knotless-run and knotless-refresh [default: this program's]
    #[arg(long, value_name = "DIR")]
    pub bin_dir: Option<PathBuf>,

    /// The runner's own flags, such as --pulls
    #[arg(last = true, value_name = "RUNNER_FLAG")]
    pub runner_flags: Vec<String>,
}
