//! The task that owns one run.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use knotless_core::cause::{Cause, Verdict};
use knotless_core::check::{Check, CheckId};
use knotless_core::engine::{Input, Permit, RunEnd, RunOrder, RunSignal};
use tokio::sync::{mpsc, watch};
use tracing::warn;

use super::progress::{EngineReporter, ProgressFeed};
use super::repository::Repository;
use super::run_spec;
use crate::run::log::Log;
use crate::run::{self, Cleanup, Outcome, Signal};
use crate::util::{self, host_failure, lock};

type Inbox = mpsc::UnboundedSender<Input>;

/// The engine's way to a run.
pub struct RunHandle {
    signal: watch::Sender<Signal>,
    answers: mpsc::UnboundedSender<Result<Permit, Verdict>>,
}

impl RunHandle {
    pub fn signal(&self, RunSignal { cancel, draining }: RunSignal) {
        self.signal.send_replace(Signal { cancel, draining });
    }

    pub fn answer_exposing(&self, answer: Result<Permit, Verdict>) {
        // A run that has been cancelled no longer waits for it.
        let _ = self.answers.send(answer);
    }
}

pub fn start(repository: Arc<Repository>, order: Box<RunOrder>, inbox: Inbox) -> (RunHandle, impl Future<Output = ()>) {
    let (signal, heard) = watch::channel(Signal::default());
    let (answer, answers) = mpsc::unbounded_channel();

    let task = async move {
        let id = order.check.clone();
        let run = Run { repository: &repository, inbox: &inbox, signal: heard, answers };
        supervise(id, &inbox, Box::pin(run.execute(*order)), repository.runner.disk_gauge.measure()).await;
    };
    (RunHandle { signal, answers: answer }, task)
}

/// Sends [`Input::Ended`] and then [`Input::Cleared`], whatever becomes of the run.
async fn supervise(
    id: CheckId,
    inbox: &Inbox,
    run: impl Future<Output = (RunEnd, Option<Cleanup>)>,
    is_disk_full: impl Future<Output = bool>,
) {
    let (end, cleanup) =
        AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(|panic| (failed(bug(&*panic)), None));
    let _ = inbox.send(Input::Ended(id.clone(), end));

    if let Some(cleanup) = cleanup
        && let Err(panic) = AssertUnwindSafe(cleanup.run()).catch_unwind().await
    {
        warn!("cannot clean up after {id}: {}", bug(&*panic));
    }
    let is_disk_full = is_disk_full.await;
    let _ = inbox.send(Input::Cleared { id, is_disk_full });
}

struct Run<'a> {
    repository: &'a Arc<Repository>,
    inbox: &'a Inbox,
    signal: watch::Receiver<Signal>,
    answers: mpsc::UnboundedReceiver<Result<Permit, Verdict>>,
}

impl Run<'_> {
    async fn execute(self, order: RunOrder) -> (RunEnd, Option<Cleanup>) {
        let Self { repository, inbox, signal, answers } = self;
        let runner = &repository.runner;
        let mirror = repository.mirror();
        let generation = mirror.generation();
        if !mirror.is_ready() {
            return (RunEnd::MirrorLost, None);
        }

        let credentials: Arc<str> = runner.context.backend.credentials().into();
        let spec = match run_spec::make(repository, order).await {
            Ok(spec) => spec,
            Err(cause) => return (failed(cause), None),
        };
        let dir = repository.run_dir(&spec.check);
        let log = match dir.create().and_then(|()| Log::create(&dir.log(), runner.flags.log_max)) {
            Ok(log) => log,
            Err(error) => return (failed(host_failure("cannot start its log", &error)), None),
        };

        let check =
            Check { reason: "starting".to_owned(), ..Check::queued(spec.check.clone(), &runner.name, util::now()) };
        let feed = ProgressFeed::new(check, dir.log(), inbox.clone());
        let mut reporter = EngineReporter { feed: &feed, log, answers, metrics: &runner.metrics };
        let (mut outcome, cleanup) = tokio::select! {
            biased;
            ended = run::run(&runner.context, &spec, &mut reporter, signal) => ended,
            never = feed.keep_sending() => never,
        };

        if let Err(error) = reporter.log.close(&mut lock(&feed.check)) {
            warn!("{}: the end of the log of {} is lost: {error}", repository.name, spec.check);
            if let Outcome::Ended(verdict) = &mut outcome {
                run::say_log_is_cut(verdict);
            }
        }
        feed.send();

        let end = match outcome {
            Outcome::Ended(verdict) => RunEnd::Verdict { verdict, credentials },
            Outcome::Dropped => RunEnd::Dropped,
            Outcome::NoCheckout(cause) => {
                match mirror.is_to_blame(generation, &spec.source.commit, &cause.to_string()).await {
                    true => RunEnd::MirrorLost,
                    false => RunEnd::Verdict { verdict: cause.into(), credentials },
                }
            }
        };
        (end, cleanup)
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
    use knotless_core::check::Target;

    use super::*;

    #[tokio::test]
    async fn a_run_that_panics_ends_as_a_bug_and_is_cleared() {
        let target = Target::push("refs/heads/main", &"0".repeat(40).parse().unwrap());
        let id = CheckId { target, workflow: "ci".into(), attempt: 1 };
        let (to_inbox, mut inbox) = mpsc::unbounded_channel();
        let step = std::hint::black_box(7);

        supervise(id, &to_inbox, async { panic!("there is no step {step}") }, async { false }).await;

        let Ok(Input::Ended(_, RunEnd::Verdict { verdict, .. })) = inbox.try_recv() else {
            panic!("it has no verdict")
        };
        assert_eq!(verdict.kind, Kind::Host);
        assert_eq!(verdict.reason, "a bug in knotless-run ended the run: it panicked: there is no step 7");
        assert!(matches!(inbox.try_recv(), Ok(Input::Cleared { .. })));
    }
}
