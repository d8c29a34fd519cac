//! Runs that leave no record, for `try` and `doctor`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures::future::BoxFuture;
use knotless_core::board::Source;
use knotless_core::cause::{Cause, Kind, Verdict};
use knotless_core::check::{Check, CheckId, Event, Target};
use knotless_core::names::SandboxName;
use knotless_core::request::MAX_HOLD;
use knotless_core::workflow::Workflow;
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::{LogPrinter, Snapshot};
use crate::disk::Disk;
use crate::driver::source::GitSource;
use crate::executor::{Backend, Executor, SandboxFlags, attach};
use crate::mirror::checkout::{MirrorCheckout, Supply};
use crate::run::{self, Cleanup, Outcome, RunContext, RunReporter, RunSpec, Signal};
use crate::util;

/// Runs workflows from a temporary folder.
pub struct ScratchRunner {
    pub context: RunContext,
    pub scratch: TempDir,
    signal: watch::Receiver<Signal>,
}

impl ScratchRunner {
    pub async fn open(flags: &SandboxFlags) -> Result<Self> {
        let backend = Backend::open(flags, &util::nonce(), &[]).await?;
        let scratch =
            tempfile::Builder::new().prefix("knotless-").tempdir().context("cannot make a temporary folder")?;
        let disk = Disk::open(scratch.path(), 0, 10 << 30, &[])?;

        let (sender, receiver) = watch::channel(Signal::default());
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        tokio::spawn(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
            }
            sender.send_replace(Signal {
                cancel: Some(Cause::Interrupted.into()),
                draining: true,
                handing_over: false,
            });
        });
        Ok(Self { context: RunContext::new(backend, disk), scratch, signal: receiver })
    }

    /// As a pull would be run: with no secrets, and without the steps that are only for some refs.
    pub async fn run(&self, snapshot: &Snapshot, workflow: &Workflow, reporter: &mut TerminalReporter, hold: bool) {
        let archive = |name: &String| (name.clone(), self.scratch.path().join(util::digest(name)));
        let spec = RunSpec {
            check: reporter.check.id.clone(),
            sandbox: SandboxName::new(&workflow.name, u64::from_le_bytes(util::random())),
            resumed: None,
            workflow: workflow.clone(),
            repository: snapshot.slug.clone(),
            checkout: Arc::new(snapshot.source()),
            source: Source { commit: snapshot.commit.clone(), merge: None },
            secrets: BTreeMap::new(),
            cache: None,
            inputs: workflow.after.iter().map(archive).filter(|(_, path)| Path::exists(path)).collect(),
            artifacts: archive(&workflow.name).1,
            alone: true,
        };

        let (outcome, cleanup) = run::run(&self.context, &spec, reporter, self.signal.clone()).await;
        reporter.check.end(match outcome {
            Outcome::Ended(verdict) => verdict,
            Outcome::NoCheckout(cause) => cause.into(),
            Outcome::Dropped | Outcome::Left => Cause::Interrupted.into(),
        });
        let Some(mut cleanup) = cleanup else { return };
        if hold && matches!(reporter.check.cause, Some(Kind::Step | Kind::Timeout)) {
            reporter.note(&format!("{}; this is its sandbox, which is removed when you leave", reporter.check.reason));
            if let Err(error) = Box::pin(self.visit(&spec.sandbox, &mut cleanup)).await {
                reporter.note(&format!("{error:#}"));
            }
        }
        cleanup.run().await;
    }

    async fn visit(&self, sandbox: &SandboxName, cleanup: &mut Cleanup) -> Result<()> {
        let (flags, folder) = (self.context.backend.flags(), cleanup.folder().to_owned());
        let terminal = async {
            match flags.executor {
                Executor::Kubernetes => Box::pin(attach::to_pod(&flags.cluster, sandbox)).await,
                Executor::Docker => attach::to_container(sandbox).await,
                Executor::Shell => attach::to_process(&folder).await,
            }
        };
        // Not an interrupt, which is for whatever runs in that terminal.
        let (mut terminate, mut hangup) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
        tokio::select! {
            left = terminal => left.map(drop),
            never = cleanup.hold() => match never {},
            () = tokio::time::sleep(MAX_HOLD) => bail!("the hold has ended"),
            _ = terminate.recv() => Ok(()),
            _ = hangup.recv() => Ok(()),
        }
    }

    pub async fn close(self) {
        self.context.backend.close().await;
    }
}

impl Snapshot {
    fn source(&self) -> GitSource {
        let checkout = MirrorCheckout {
            git: self.git.clone(),
            refs: self.refs.clone(),
            default_branch: self.refs.head.clone(),
            commit: self.commit.clone(),
            is_partial: self.is_partial,
            git_ref: Some(self.git_ref.clone()),
            supply: Supply::Folder(self.top.clone()),
        };
        let refs = self.refs.clone();
        GitSource::new(checkout, move || Some(refs.clone()))
    }

    pub fn check(&self, workflow: &str) -> Check {
        let target = Target { event: Event::Pull, ..Target::push(&self.git_ref, &self.commit) };
        Check::queued(CheckId { target, workflow: workflow.to_owned(), attempt: 1 }, &"".into(), util::now())
    }
}

pub struct TerminalReporter {
    /// Without one the run is silent.
    pub printer: Option<LogPrinter>,
    pub check: Check,
}

impl RunReporter for TerminalReporter {
    fn update(&mut self, change: &mut dyn FnMut(&mut Check)) {
        change(&mut self.check);
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        if let Some(printer) = &mut self.printer {
            printer.print(bytes);
        }
        Ok(())
    }

    fn note(&mut self, line: &str) -> u64 {
        if let Some(printer) = &mut self.printer {
            printer.note(line);
        }
        0
    }

    fn expose(&mut self, _: bool) -> BoxFuture<'_, Result<(), Verdict>> {
        Box::pin(async { Ok(()) })
    }
}
