//! `try`: a working tree's workflows, one after another, on the terminal.

mod snapshot;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use knotless_core::board::Source;
use knotless_core::cause::Cause;
use knotless_core::check::{Check, CheckId, Event, Status, Target};
use knotless_core::workflow::{self, Parsed, Workflow};
use knotless_core::{plan, text};
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

pub use self::snapshot::Snapshot;
use super::terminal::{self, LogPrinter, say};
use crate::disk::Disk;
use crate::executor::Backend;
use crate::options::SandboxFlags;
use crate::run::{self, Order, Signal, Witness, Workshop};
use crate::util;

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

/// A workshop in a temporary folder, for runs that leave no record.
pub struct Bench {
    pub shop: Workshop,
    pub scratch: TempDir,
    signal: watch::Receiver<Signal>,
}

impl Bench {
    pub async fn open(flags: &SandboxFlags) -> Result<Self> {
        let backend = Backend::open(flags, &util::nonce()).await?;
        let scratch =
            tempfile::Builder::new().prefix("knotless-").tempdir().context("cannot make a temporary folder")?;
        let disk = Disk::open(scratch.path(), 0, 10 << 30, &[])?;
        let (tell, heard) = watch::channel(Signal::default());
        let (mut interrupt, mut terminate, mut hangup) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
        tokio::spawn(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
            }
            tell.send_replace(Signal { cancel: Some(Cause::Interrupted.into()), draining: true });
        });
        Ok(Self { shop: Workshop::new(backend, disk), scratch, signal: heard })
    }

    /// As a pull would be run: with no secrets, and without the steps that are only for some refs.
    pub async fn run(&self, snapshot: &Snapshot, workflow: &Workflow, screen: &mut Screen) {
        let archive = |name: &String| (name.clone(), self.scratch.path().join(util::digest(name)));
        let order = Order {
            check: screen.check.id.clone(),
            workflow: workflow.clone(),
            repository: snapshot.slug.clone(),
            git: snapshot.git.clone(),
            refs: snapshot.refs.clone(),
            source: Source { commit: snapshot.commit.clone(), merge: None },
            secrets: BTreeMap::new(),
            cache: None,
            inputs: workflow.after.iter().map(archive).filter(|(_, path)| Path::exists(path)).collect(),
            artifacts: archive(&workflow.name).1,
        };
        let (verdict, remains) = run::run(&self.shop, &order, screen, self.signal.clone()).await;
        screen.check.end(verdict.unwrap_or(Cause::Interrupted.into()));
        if let Some(remains) = remains {
            remains.clear().await;
        }
    }

    pub async fn close(self) {
        self.shop.backend.close().await;
    }
}

impl Snapshot {
    pub fn check(&self, workflow: &str) -> Check {
        let target = Target { event: Event::Pull, ..Target::push(&self.git_ref, &self.commit) };
        Check::queued(CheckId { target, workflow: workflow.to_owned(), attempt: 1 }, "", util::now_ms())
    }
}

pub struct Screen {
    /// Without one the run is silent.
    pub printer: Option<LogPrinter>,
    pub check: Check,
}

impl Witness for Screen {
    fn update(&mut self, change: &mut dyn FnMut(&mut Check)) {
        change(&mut self.check);
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        self.printer.iter_mut().for_each(|printer| printer.print(bytes));
        Ok(())
    }

    fn note(&mut self, line: &str) -> u64 {
        self.printer.iter_mut().for_each(|printer| printer.note(line));
        0
    }

    fn expose(&mut self, _: bool) -> Result<(), Cause> {
        Ok(())
    }
}
