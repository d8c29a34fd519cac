//! `try`: a working tree's workflows, one after another, on the terminal.

mod bench;
mod snapshot;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use knotless_core::cause::Cause;
use knotless_core::check::{Check, Event, Status};
use knotless_core::workflow::{self, Parsed, Workflow};
use knotless_core::{plan, text};

pub use self::bench::{Bench, Screen};
pub use self::snapshot::Snapshot;
use super::terminal::{self, LogPrinter, say};
use crate::options::SandboxFlags;
use crate::run::Witness;

#[derive(Args)]
pub struct Try {
    /// The working tree, with its uncommitted changes and without what git ignores
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Only this workflow, and those that it comes after [default: all that are not off]
    #[arg(long, value_name = "W")]
    workflow: Option<String>,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

impl Try {
    pub async fn run(self) -> Result<bool> {
        let bench = Bench::open(&self.sandbox).await?;
        let snapshot = Snapshot::take(&self.dir, bench.scratch.path())
            .await
            .with_context(|| format!("cannot read {}", self.dir.display()))?;
        let files = snapshot.workflows().await?;
        ensure!(!files.is_empty(), "{} has no workflows in {}", self.dir.display(), workflow::DIR);
        let is_on = |file: &&Parsed| {
            file.workflow.as_ref().is_none_or(|workflow| {
                [Event::Push, Event::Pull, Event::Asked].iter().any(|event| plan::trigger(workflow, *event).is_some())
            })
        };
        let mut order = Vec::new();
        match &self.workflow {
            Some(name) if files.iter().any(|file| file.name == *name) => line_up(name, &files, &mut order),
            Some(name) => bail!(
                "--workflow: there is no {name}; there are: {}",
                text::some_of(&files.iter().map(|file| file.name.clone()).collect::<Vec<_>>())
            ),
            None => files.iter().filter(is_on).for_each(|file| line_up(&file.name, &files, &mut order)),
        }
        order.retain(|file| is_on(file) || Some(&file.name) == self.workflow.as_ref());
        ensure!(!order.is_empty(), "every workflow is off; name one with --workflow");

        let mut checks: Vec<Check> = Vec::new();
        for file in order {
            let mut screen = Screen { printer: Some(LogPrinter::new()), check: snapshot.check(&file.name) };
            screen.note(&format!("workflow {}", file.name));
            let failed = |workflow: &Workflow| {
                checks
                    .iter()
                    .find(|check| workflow.after.contains(&check.id.workflow) && check.status != Status::Success)
            };
            let obstacle = file.workflow.as_ref().map_or(Some(plan::broken(file)), |workflow| {
                plan::unrunnable(workflow).or(failed(workflow).map(|check| Cause::After(check.id.workflow.clone())))
            });
            match (obstacle, &file.workflow) {
                (None, Some(workflow)) => bench.run(&snapshot, workflow, &mut screen).await,
                (obstacle, _) => obstacle.into_iter().for_each(|cause| screen.check.end(cause.into())),
            }
            screen.note(&format!("{}: {}", screen.check.status, screen.check.reason));
            checks.push(screen.check);
        }
        bench.close().await;
        for check in &checks {
            say!("{}\t{}\t{}", terminal::status(check.status), text::line(&check.id.workflow, 300), check.reason);
        }
        Ok(checks.iter().all(|check| check.status == Status::Success))
    }
}

/// Adds a workflow after those that it comes after. A cycle has made its members broken files, which end the walk.
fn line_up<'a>(name: &str, files: &'a [Parsed], order: &mut Vec<&'a Parsed>) {
    let Some(file) =
        files.iter().find(|file| file.name == name).filter(|_| order.iter().all(|placed| placed.name != name))
    else {
        return;
    };
    file.workflow.iter().flat_map(|workflow| &workflow.after).for_each(|earlier| line_up(earlier, files, order));
    order.push(file);
}
