//! The command line.

mod artifacts;
mod attach;
mod cache;
mod cancel;
mod checks;
mod doctor;
mod here;
mod lint;
mod mistyped;
mod naming;
mod pulls;
mod queue;
mod report;
mod rerun;
mod runs;
mod secret;
mod session;
mod show;
mod signer;
mod subject;
mod table;
mod terminal;
mod trust;
mod try_out;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use knotless_core::text;
use knotless_host::logging;
use knotless_host::version::VERSION;

use self::terminal::{remark, say};
use crate::options::{Options, StateDir, WatchFlags};
use crate::secrets::Keys;

const NAME: &str = "knotless-run";

/// Continuous integration and a merge queue for a git repository, run as Kubernetes Jobs.
///
/// Without a command it watches each REPO and runs its checks. The exit status is 0 for good; 1 when a check or a
/// request did not pass, or a check is pending or absent; and 2 when it could not start.
#[derive(Parser)]
#[command(name = NAME, version = VERSION, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    watch: WatchFlags,
    /// For the installer. It is no subcommand, since an older build would take that for a repository.
    #[arg(long, hide = true, exclusive = true)]
    handover_format: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a working tree's workflows now, streaming their output; nothing is recorded
    Try(Box<try_out::Try>),
    /// Report every problem in workflow files
    Lint(lint::Lint),
    /// Show the checks of a ref, a commit, a pull or a queue's batch
    Checks(checks::Checks),
    /// List the recent checks, newest first: status, workflow, event, ref, commit, time and reason
    Runs(runs::Runs),
    /// Ask for a new attempt at a workflow
    Rerun(rerun::Rerun),
    /// Cancel checks that are queued or running, or end a hold
    Cancel(cancel::Cancel),
    /// Open a terminal in the sandbox of a check that is running or held
    Attach(attach::Attach),
    /// Open, list and close pulls
    #[command(subcommand)]
    Pull(pulls::PullCommand),
    /// Show a pull: open, queued, merged, closed or ejected, with the reason
    Show(show::Show),
    /// Add to, remove from and list the merge queues
    #[command(subcommand)]
    Queue(queue::QueueCommand),
    /// Seal secrets to a repository's runners
    #[command(subcommand)]
    Secret(secret::Secret),
    /// List or extract a run's artifacts, on the runner's host or through its status page
    Artifacts(artifacts::Artifacts),
    /// On the runner's host: list and clear its caches
    #[command(subcommand)]
    Cache(cache::Cache),
    /// Edit the working tree's .knotless/trust.yml
    #[command(subcommand)]
    Trust(trust::Trust),
    /// Print this runner's public key, making it if there is none
    Key(StateDir),
    /// Check the kubeconfig, the token, the permissions, the repositories and the disk, and run a smoke Job
    Doctor(Box<doctor::Doctor>),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

/// A request that was understood and turned down: exit status 1, where any other error is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

macro_rules! refuse {
    ($($words:tt)*) => { return Err($crate::cli::Refusal(format!($($words)*)).into()) };
}
use refuse;

pub fn main() -> ExitCode {
    let cli = match parse() {
        Ok(cli) => cli,
        Err(error) => return fail(&error),
    };
    if cli.command.is_none() {
        logging::init(NAME)
    } else {
        logging::init_for_warnings(NAME)
    }
    // The work is mostly waiting, and each further thread costs a small host memory.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let passed = runtime.map_err(Into::into).and_then(|runtime| {
        let may_hand_over = cli.command.is_none() && !cli.watch.once;
        let passed = runtime.block_on(Box::pin(dispatch(cli)));
        // A chore that is still at work, such as expiring old logs, must not hold that up.
        if may_hand_over {
            runtime.shutdown_timeout(Duration::from_millis(200));
        }
        passed
    });
    match passed.and_then(|passed| terminal::ensure_written().map(|()| passed)) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => fail(&error),
    }
}

fn fail(error: &anyhow::Error) -> ExitCode {
    remark!("error: {}", text::block(&format!("{error:#}")));
    ExitCode::from(if error.is::<Refusal>() { 1 } else { 2 })
}

fn parse() -> Result<Cli> {
    let definition = Cli::command();
    let commands: Vec<_> = definition.get_subcommands().map(clap::Command::get_name).chain(["help"]).collect();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(answer) => {
            // Clap would blame the flags of the command that was meant.
            let first = std::env::args_os().nth(1).unwrap_or_default().to_string_lossy().into_owned();
            if answer.use_stderr() && !commands.contains(&&*first) {
                mistyped::refuse(&first, &commands, true)?;
            }
            answer.exit()
        }
    };
    let has_flags = std::env::args_os().len() > cli.watch.repositories.len() + 1;
    cli.watch.repositories.iter().try_for_each(|word| mistyped::refuse(word, &commands, has_flags))?;
    Ok(cli)
}

/// Tells whether all went well.
async fn dispatch(cli: Cli) -> Result<bool> {
    if cli.handover_format {
        say!("{}", crate::driver::handover_format());
        return Ok(true);
    }
    let Some(command) = cli.command else { return Ok(crate::watch(Options(cli.watch)).await?.passed()) };
    match command {
        Command::Try(command) => return Box::pin(command.run()).await,
        Command::Lint(command) => return command.run(),
        Command::Checks(command) => return command.run().await,
        Command::Doctor(command) => return Box::pin(command.run()).await,
        Command::Attach(command) => return Box::pin(command.run()).await,
        Command::Runs(command) => command.run().await?,
        Command::Cancel(command) => command.run().await?,
        Command::Cache(command) => command.run().await?,
        Command::Rerun(command) => command.run().await?,
        Command::Pull(command) => command.run().await?,
        Command::Show(command) => command.run().await?,
        Command::Queue(command) => command.run().await?,
        Command::Secret(command) => command.run().await?,
        Command::Artifacts(command) => command.run().await?,
        Command::Trust(command) => command.run().await?,
        Command::Key(state) => say!("{}", Keys::open(&state.path()?)?.public),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), NAME, &mut script);
            terminal::write(&script);
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use clap_markdown::{MarkdownOptions, help_markdown_custom};

    #[test]
    fn the_reference_is_what_the_flags_say() {
        let options =
            MarkdownOptions::new().title("Command line".to_owned()).show_footer(false).show_table_of_contents(false);
        let generated = help_markdown_custom::<super::Cli>(&options)
            .replace(
                "This document contains the help content for the `knotless-run` command-line program.",
                "Generated from the flags by `UPDATE_DOCS=1 cargo test -p knotless-run --lib`.",
            )
            .replace("###### ", "");
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/cli.md");
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, &generated).unwrap();
        }
        assert!(
            std::fs::read_to_string(path).unwrap() == generated,
            "{path} is stale: run this test with UPDATE_DOCS=1"
        );
    }
}
