//! Installs, verifies, upgrades and rolls back a runner host.
//!
//! Each command looks at the host and makes a [`plan::Plan`], changing nothing. `--dry-run` prints the plan; otherwise
//! [`transaction`] carries it out, and undoes it if a step fails.

mod admin;
mod cli;
mod drop_ins;
mod env_file;
mod foreign;
mod handover;
mod host;
mod install;
mod layout;
mod output;
mod plan;
mod readiness;
mod release;

mod rollback;
mod settings;
mod ssh;
mod systemd;
mod tool;
mod transaction;
mod uninstall;
mod verify;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::cli::{Cli, Command, Install};
use crate::host::Host;
use crate::output::{complain, say};

fn main() -> ExitCode {
    run(Cli::parse()).unwrap_or_else(|error| {
        complain(format!("error: {error:#}"));
        ExitCode::from(2)
    })
}

/// An `Err` is a refusal: nothing has been changed.
fn run(cli: Cli) -> Result<ExitCode> {
    let command = match cli.command {
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "knotless-install", &mut script);
            std::io::stdout().write_all(&script)?;
            return Ok(ExitCode::SUCCESS);
        }
        Some(command) => command,
        None if cli.allow_docker => Command::Install(Install::default()),
        None => anyhow::bail!("no command was given\n  choose install, verify, uninstall or rollback"),
    };
    anyhow::ensure!(!cli.allow_docker || matches!(command, Command::Install(_)), "--allow-docker goes with install");

    let host = Host::open(cli.root.as_deref())?;
    let changes_host = !cli.dry_run && !matches!(command, Command::Verify);
    let lock = if changes_host { host.lock()? } else { None };
    let plan = match command {
        Command::Install(request) => install::plan(&host, &request, cli.allow_docker)?,
        Command::Rollback => rollback::plan(&host)?,
        Command::Uninstall { purge } => uninstall::plan(&host, purge)?,
        Command::Verify | Command::Completions { .. } => return verify::report(&host),
    };

    if cli.dry_run {
        say("This is the plan. Nothing has been changed.");
        plan.steps.iter().for_each(|step| say(format!("  {step}")));
    } else if let Err(failure) = transaction::carry_out(&host, &plan.steps) {
        complain(format!("error: {failure:#}"));
        return Ok(ExitCode::FAILURE);
    } else {
        say(&plan.outcome);
    }
    drop(lock);
    output::list("Note:", &plan.notes);
    output::list("Still to do:", &plan.to_do);
    Ok(ExitCode::SUCCESS)
}
