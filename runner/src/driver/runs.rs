//! The task that owns one run.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures::FutureExt;
use futures::future::{OptionFuture, select};
use knotless_core::cause::{Cause, Verdict};
use knotless_core::check::{Check, CheckId};
use knotless_core::engine::{Input, Permit, RunEnd, RunOrder, RunSignal};
use knotless_core::names::SandboxName;
use tokio::sync::{mpsc, oneshot, watch};
use tracing::warn;

use super::checkpoint::{Checkpoint, Keeper};
use super::progress::{EngineReporter, ProgressFeed};
use super::repository::Repository;
use super::run_spec;
use crate::run::log::Log;
use crate::run::{self, Cleanup, Outcome, RunSpec, Signal};
use crate::util::{self, host_failure, lock};

/// A handover does not wait longer for a last checkpoint. The one before it serves too.
const LAST_CHECKPOINT: Duration = Duration::from_millis(200);

type Inbox = mpsc::UnboundedSender<Input>;

/// The engine's way to a run.
pub struct RunHandle {
    signal: watch::Sender<Signal>,
    answers: mpsc::UnboundedSender<Result<Permit, Verdict>>,
    /// Dropping it ends a hold.
    holding: oneshot::Sender<()>,
    cleanup: oneshot::Receiver<Cleanup>,
}

impl RunHandle {
    pub fn signal(&self, RunSignal { cancel, draining, handing_over }: RunSignal) {
        self.signal.send_replace(Signal { cancel, draining, handing_over });
    }

    pub fn answer_exposing(&self, answer: Result<Permit, Verdict>) {
        // A run that has been cancelled no longer waits for it.
        let _ = self.answers.send(answer);
    }
}

/// The future gives [`Input::Ended`], whatever becomes of the run.
pub fn start(
    repository: Arc<Repository>,
    order: Box<RunOrder>,
    inbox: Inbox,
) -> (RunHandle, impl Future<Output = Input>) {
    let (signal, heard) = watch::channel(Signal::default());
    let (answer, answers) = mpsc::unbounded_channel();
    let (leave_cleanup, cleanup) = oneshot::channel();
    let (holding, released) = oneshot::channel::<()>();

    let task = async move {
        let (id, may_be_held) = (order.check.clone(), order.may_be_held);
        let run = Run { repository: &repository, inbox: &inbox, signal: heard, answers };
        let (end, cleanup) = survive(Box::pin(run.execute(*order))).await;
        match cleanup {
            Some(mut cleanup) if may_be_held => drop(tokio::spawn(async move {
                tokio::select! {
                    _ = released => {}
                    never = Box::pin(cleanup.hold()) => match never {},
                }
                let _ = leave_cleanup.send(cleanup);
            })),
            Some(cleanup) => drop(leave_cleanup.send(cleanup)),
            None => {}
        }
        Input::Ended(id, end)
    };
    (RunHandle { signal, answers: answer, holding, cleanup }, task)
}

async fn survive(run: impl Future<Output = (RunEnd, Option<Cleanup>)>) -> (RunEnd, Option<Cleanup>) {
    AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(|panic| (failed(bug(&*panic)), None))
}

/// There is no `run` for one that an earlier life left and this one did not take up.
pub async fn clear(repository: Arc<Repository>, id: CheckId, sandbox: SandboxName, run: Option<RunHandle>) -> Input {
    let runner = &repository.runner;
    let remove = async {
        let cleanup = run.map(|RunHandle { holding, cleanup, .. }| {
            drop(holding);
            cleanup
        });
        match OptionFuture::from(cleanup).await.and_then(Result::ok) {
            Some(cleanup) => Box::pin(cleanup.run()).await,
            None => Box::pin(runner.context.backend.discard(&sandbox)).await,
        }
    };
    repository.run_dir(&id).forget_checkpoint();
    if let Err(panic) = AssertUnwindSafe(remove).catch_unwind().await {
        warn!("cannot clean up after {id}: {}", bug(&*panic));
    }
    Input::Cleared { id, is_disk_full: runner.disk_gauge.measure().await }
}

struct Run<'a> {
    repository: &'a Arc<Repository>,
    inbox: &'a Inbox,
    signal: watch::Receiver<Signal>,
    answers: mpsc::UnboundedReceiver<Result<Permit, Verdict>>,
}

impl Run<'_> {
    async fn execute(self, order: RunOrder) -> (RunEnd, Option<Cleanup>) {
        let repository = self.repository;
        let mirror = repository.mirror();
        let generation = mirror.generation();
        if !mirror.is_ready() && order.resumed.is_none() {
            return (RunEnd::MirrorLost, None);
        }

        let credentials: Arc<str> = repository.runner.context.backend.credentials().into();
        let (log, stored) = match self.open_log(&order) {
            Ok(opened) => opened,
            Err(cause) => return (failed(cause), None),
        };
        let spec = match run_spec::make(repository, order, stored.as_ref().map(|stored| stored.standing.clone())).await
        {
            Ok(spec) => spec,
            Err(cause) => return (failed(cause), None),
        };
        let (outcome, cleanup) = self.run_and_report(&spec, log, stored).await;

        let end = match outcome {
            Outcome::Ended(verdict) => RunEnd::Verdict { verdict, credentials },
            Outcome::Dropped => RunEnd::Dropped,
            Outcome::Left => RunEnd::Left,
            Outcome::NoCheckout(cause) => {
                match mirror.is_to_blame(generation, &spec.source.commit, &cause.to_string()).await {
                    true => RunEnd::MirrorLost,
                    false => RunEnd::Verdict { verdict: cause.into(), credentials },
                }
            }
        };
        (end, cleanup)
    }

    /// For a resumed run, as of its checkpoint.
    fn open_log(&self, order: &RunOrder) -> Result<(Log, Option<Checkpoint>), Cause> {
        let runner = &self.repository.runner;
        let dir = self.repository.run_dir(&order.check);
        let unusable = |error: anyhow::Error| {
            warn!("cannot resume {}: {error:#}", order.check);
            Cause::RunnerKilled
        };

        if order.resumed.is_some() && !dir.log_tail().exists() {
            return Err(unusable(anyhow!("its sandbox was never made, or has been removed")));
        }
        if order.resumed.is_some()
            && let Some(stored) = Checkpoint::read(&dir, &order.sandbox).map_err(unusable)?
        {
            let log = Log::reopen(&dir.log(), &dir.log_tail(), stored.log).map_err(|error| unusable(error.into()))?;
            return Ok((log, Some(stored)));
        }
        let tail = (!runner.context.backend.runs_on_host()).then(|| dir.log_tail());
        let log = dir.create().and_then(|()| Log::create(&dir.log(), tail.as_deref(), runner.flags.log_max));
        Ok((log.map_err(|error| host_failure("cannot start its log", &error))?, None))
    }

    async fn run_and_report(self, spec: &RunSpec, log: Log, stored: Option<Checkpoint>) -> (Outcome, Option<Cleanup>) {
        let Self { repository, inbox, signal, answers } = self;
        let runner = &repository.runner;
        let dir = repository.run_dir(&spec.check);
        let lasts = !runner.context.backend.runs_on_host();
        let keeper = lasts.then(|| Keeper::new(dir.clone(), log.files.clone(), stored.as_ref()));
        let check = stored.map(|stored| stored.check).unwrap_or_else(|| Check {
            reason: "starting".to_owned(),
            ..Check::queued(spec.check.clone(), &runner.name, util::now())
        });

        let is_granted_nothing =
            spec.secrets.is_empty() && spec.resumed.as_ref().is_none_or(|resumed| resumed.grant_failure.is_none());
        let check = Check { unguarded: is_granted_nothing, ..check };
        let feed = ProgressFeed::new(check, dir, keeper, inbox.clone());
        let mut reporter =
            EngineReporter { feed: &feed, sandbox: &spec.sandbox, log, answers, metrics: &runner.metrics };
        let mut keeping = pin!(OptionFuture::from(feed.keeper.as_ref().map(Keeper::keep)));
        let (mut outcome, cleanup) = tokio::select! {
            biased;
            ended = run::run(&runner.context, spec, &mut reporter, signal) => ended,
            never = feed.keep_sending() => never,
            _ = &mut keeping, if lasts => unreachable!("the keeper has not been closed"),
        };
        if let Some(keeper) = &feed.keeper {
            if let Outcome::Left = outcome {
                let _ = tokio::time::timeout(LAST_CHECKPOINT, select(pin!(keeper.flush()), keeping)).await;
                return (outcome, cleanup);
            }
            keeper.close();
            keeping.await;
        }

        if let Err(error) = reporter.log.close(&mut lock(&feed.check)) {
            warn!("{}: the end of the log of {} is lost: {error}", repository.name, spec.check);
            if let Outcome::Ended(verdict) = &mut outcome {
                run::say_log_is_cut(verdict);
            }
        }
        feed.send();
        (outcome, cleanup)
    }
}

/// For a cause that has nothing to do with the cluster's credentials.
fn failed(cause: Cause) -> RunEnd {
    RunEnd::Verdict { verdict: cause.into(), credentials: Arc::default() }
}

fn bug(panic: &(dyn Any + Send)) -> Cause {
    let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Cause::Host(format!("a bug in knotless-run ended the run: it panicked: {}", message.unwrap_or("with no message")))
}

#[cfg(test)]
mod tests {
    use knotless_core::cause::Kind;

    use super::*;

    #[tokio::test]
    async fn a_run_that_panics_ends_as_a_bug() {
        let step = std::hint::black_box(7);

        let (end, _) = survive(async { panic!("there is no step {step}") }).await;

        let RunEnd::Verdict { verdict, .. } = end else { panic!("it has no verdict") };
        assert_eq!(verdict.kind, Kind::Host);
        assert_eq!(verdict.reason, "a bug in knotless-run ended the run: it panicked: there is no step 7");
    }
}
