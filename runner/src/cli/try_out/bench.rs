//! Runs that leave no record, for `try` and `doctor`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use knotless_core::board::Source;
use knotless_core::cause::Cause;
use knotless_core::check::{Check, CheckId, Event, Target};
use knotless_core::workflow::Workflow;
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::{LogPrinter, Snapshot};
use crate::disk::Disk;
use crate::executor::Backend;
use crate::options::SandboxFlags;
use crate::run::{self, Order, Signal, Witness, Workshop};
use crate::util;

/// A workshop in a temporary folder.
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
