//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use knotless_core::units::parse_duration;
use knotless_host::version::VERSION;

/// Keeps the runner's scoped kubeconfig alive.
///
/// From an admin kubeconfig it ensures the namespace, a service account and its Role, and gets a token. It renews
/// once half the token's life has gone or the cluster no longer accepts it, so run it from a timer.
#[derive(Parser)]
#[command(name = crate::NAME, version = VERSION, subcommand_negates_reqs = true, arg_required_else_help = true)]
#[command(args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub renew: Option<Renew>,
    /// Shell text to run on a failure or a token near its end; the message is on its input and in $KNOTLESS_ALERT
    #[arg(long, value_name = "CMD", global = true)]
    pub alert_command: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Say how long a kubeconfig's credential has left, and alert in its last hour
    Check { file: PathBuf },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Renew {
    /// The admin's kubeconfig; with --admin-command, where the fresh one is kept
    #[arg(long, value_name = "FILE")]
    pub admin_kubeconfig: PathBuf,
    /// The scoped kubeconfig to write
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    /// Where runs happen [default: the old file's, then knotless-runs]
    #[arg(long, value_name = "NAME", value_parser = knotless_host::kubeconfig::namespace)]
    pub namespace: Option<String>,
    /// The token's life, from 10m; the cluster may grant less
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = ttl)]
    pub ttl: Duration,
    /// Renew now, even if it is not due
    #[arg(long)]
    pub force: bool,
    /// Shell text that prints a fresh admin kubeconfig, run before each renewal
    #[arg(long, value_name = "CMD")]
    pub admin_command: Option<String>,
    /// The admin kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// Who owns the file: a user's name or number [default: the old file's owner, then you]
    #[arg(long, value_name = "USER")]
    pub owner: Option<String>,
}

fn ttl(text: &str) -> Result<Duration, String> {
    let ttl = parse_duration(text)?;
    if ttl < Duration::from_secs(600) { Err("Kubernetes issues no token for less than 10m".into()) } else { Ok(ttl) }
}
