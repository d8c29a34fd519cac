//! `knotless-refresh`: keeps the runner's scoped kubeconfig alive, so that the runner never holds an admin's.

mod cli;
mod cluster;
mod commands;
mod life;
mod renew;
mod scoped;

use std::io::Write;
use std::process::ExitCode;

use anyhow::anyhow;
use clap::{CommandFactory, Parser};
use knotless_host::{kubeconfig, logging};

use crate::cli::{Cli, Command};
use crate::life::Life;

const NAME: &str = "knotless-refresh";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    logging::init(NAME);
    let result = match (cli.command, cli.renew) {
        (Some(Command::Completions { shell }), _) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), NAME, &mut script);
            std::io::stdout().write_all(&script).map_err(Alert::failed)
        }
        (Some(Command::Check { file }), _) => check(file).await,
        (None, Some(flags)) => renew::run(&flags).await,
        (None, None) => unreachable!("clap requires the flags where there is no subcommand"),
    };
    let Err(Alert { cause, status }) = result else { return ExitCode::SUCCESS };
    let message = format!("{cause:#}");
    tracing::error!("{message}");
    if let Some(command) = cli.alert_command
        && let Err(cause) = commands::alert(&command, &message).await
    {
        tracing::error!("the alert was not sent: {cause:#}");
    }
    ExitCode::from(status)
}

/// Judges the file alone, and asks no cluster.
async fn check(file: std::path::PathBuf) -> Result<(), Alert> {
    let loaded = kubeconfig::load(std::slice::from_ref(&file), None).await.map_err(Alert::unstarted)?;
    let life = Life::of(&loaded)
        .ok_or_else(|| Alert::failed(anyhow!("the credential in {} does not say when it expires", file.display())))?;
    life.report(&file, jiff::Timestamp::now())
}

/// Something that the operator must hear of.
struct Alert {
    cause: anyhow::Error,
    status: u8,
}

impl Alert {
    fn failed(cause: impl Into<anyhow::Error>) -> Self {
        Self { cause: cause.into(), status: 1 }
    }

    /// A flag, or a file that one names, is wrong.
    fn unstarted(cause: impl Into<anyhow::Error>) -> Self {
        Self { cause: cause.into(), status: 2 }
    }
}
