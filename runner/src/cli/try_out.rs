//! `try`: a working tree's workflows, one after another, on the terminal.

mod scratch;
mod snapshot;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use knotless_core::cause::Cause;
use knotless_core::check::{Check, Status};
use knotless_core::workflow::{self, Parsed, Triggers, Workflow};
use knotless_core::{plan, text};
use serde_json::Value;

pub use self::scratch::{ScratchRunner, TerminalReporter};
pub use self::snapshot::Snapshot;
use super::table::{Cell, Format, Table};
use super::terminal::LogPrinter;
use crate::executor::SandboxFlags;
use crate::run::RunReporter;

#[derive(Args)]
pub struct Try {
    /// The working tree, with its uncommitted changes and without what git ignores
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Only this workflow, and those that it comes after [default: all that are not off]
    #[arg(long, value_name = "W")]
    workflow: Option<String>,
    /// When a step fails, open a shell in its sandbox, for at most 2h
    #[arg(long)]
    hold: bool,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

impl Try {
    pub async fn run(self) -> Result<bool> {
        let runner = ScratchRunner::open(&self.sandbox).await?;
        let snapshot = Snapshot::take(&self.dir, runner.scratch.path())
            .await
            .with_context(|| format!("cannot read {}", self.dir.display()))?;
        let files = snapshot.workflows().await?;
        ensure!(!files.is_empty(), "{} has no workflows in {}", self.dir.display(), workflow::DIR);

        let is_on = |file: &&Parsed| file.workflow.as_ref().is_none_or(|workflow| workflow.on != Triggers::default());
        let names: Vec<_> = files.iter().map(|file| file.name.clone()).collect();
        let is_named = self.workflow.as_deref().map(|wanted| workflow::meant_by(wanted, &names));
        let is_chosen = |file: &&Parsed| is_named.as_ref().map_or(is_on(file), |is_named| is_named(&file.name));
        let mut order = Vec::new();
        for file in files.iter().filter(is_chosen) {
            add_in_order(&file.name, &files, &mut order);
        }
        order.retain(|file| is_on(file) || is_chosen(file));
        if let Some(name) = self.workflow.as_ref().filter(|_| order.is_empty()) {
            bail!("--workflow: there is no {name}; there are: {}", text::some_of(&names));
        }
        ensure!(!order.is_empty(), "every workflow is off; name one with --workflow");

        let mut checks: Vec<Check> = Vec::new();
        for file in order {
            let mut reporter = TerminalReporter { printer: Some(LogPrinter::new()), check: snapshot.check(&file.name) };
            reporter.note(&format!("workflow {}", file.name));

            let failed = |workflow: &Workflow| {
                checks
                    .iter()
                    .find(|check| workflow.after.contains(&check.id.workflow) && check.status != Status::Success)
            };
            let obstacle = file.workflow.as_ref().map_or(Some(plan::broken(file)), |workflow| {
                plan::unrunnable(workflow).or(failed(workflow).map(|check| Cause::After(check.id.workflow.clone())))
            });
            if let Some(cause) = obstacle {
                reporter.check.end(cause.into());
            } else if let Some(workflow) = &file.workflow {
                runner.run(&snapshot, workflow, &mut reporter, self.hold).await;
            }

            reporter.note(&format!("{}: {}", reporter.check.status, reporter.check.reason));
            checks.push(reporter.check);
        }
        runner.close().await;

        let mut table = Table::new(["STATUS", "WORKFLOW", "REASON"]);
        for check in &checks {
            table.add(
                [Cell::status(check.status), Cell::of(&check.id.workflow), Cell::new(&check.reason, usize::MAX)],
                Value::Null,
            );
        }
        table.print(Format::default());
        Ok(checks.iter().all(|check| check.status == Status::Success))
    }
}

/// Adds a workflow after those that it comes after. A cycle has made its members broken files, which end the walk.
fn add_in_order<'a>(name: &str, files: &'a [Parsed], order: &mut Vec<&'a Parsed>) {
    if order.iter().any(|placed| placed.name == name) {
        return;
    }
    let Some(file) = files.iter().find(|file| file.name == name) else { return };

    for earlier in file.workflow.iter().flat_map(|workflow| &workflow.after) {
        add_in_order(earlier, files, order);
    }
    order.push(file);
}
