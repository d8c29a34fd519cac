//! One run, from its spec to its outcome. It is the same whatever the executor, and for `try` as for a check.

mod cleanup;
mod link;
pub mod log;
mod output;
mod spec;
mod steps;
#[cfg(test)]
mod tests;
mod transfer;

use std::collections::VecDeque;
use std::future::pending;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use knotless_agent::protocol::{Command, Event, Setup};
use knotless_core::cause::{Cause, Verdict};
use knotless_core::check::{Phase, Span, Status};
use knotless_core::mask::Masker;
use knotless_core::{text, time};
use tokio::sync::{Semaphore, oneshot, watch};

pub use self::cleanup::Cleanup;
use self::cleanup::WorkFolder;
use self::link::{Link, Transport};
use self::output::LogState;
pub use self::output::say_log_is_cut;
pub use self::spec::{CachePlan, CacheUse, Checkout, CheckoutSource, Outcome, RunReporter, RunSpec, Signal};
use crate::awake::{sleep, timeout};
use crate::disk::Disk;
use crate::executor::{self, Backend, Pipe, Sandbox, SandboxSpec, Waiting};
use crate::util::{self, host_failure};

/// For `stop`, and for the agent to answer a cancel.
const STOP_WITHIN: Duration = Duration::from_secs(5 * 60);
/// The same when the runner itself is going down.
const HURRY: Duration = Duration::from_secs(20);
/// In the Job's deadline: for the checkout, the caches and the artifacts.
const TRANSFERS: Duration = Duration::from_secs(3600);

/// What all runs share.
pub struct RunContext {
    pub backend: Backend,
    pub disk: Arc<Disk>,
    /// Making a checkout is all CPU and disk, so more at once would only take more memory.
    checkouts: Semaphore,
}

impl RunContext {
    pub fn new(backend: Backend, disk: Arc<Disk>) -> Self {
        Self { backend, disk, checkouts: Semaphore::new(2) }
    }
}

/// There is nothing to clean up after a run that ended before it had a sandbox.
pub async fn run(
    context: &RunContext,
    spec: &RunSpec,
    reporter: &mut dyn RunReporter,
    signal: watch::Receiver<Signal>,
) -> (Outcome, Option<Cleanup>) {
    let name = executor::sandbox_name(&spec.workflow.name);
    let dir = WorkFolder(context.disk.work().join(&name));
    let prepared = async {
        let size = context.backend.size(&spec.workflow)?;
        context.disk.make_room(0).await?;
        util::private_dir(&dir.0).map_err(|error| host_failure("cannot make a work folder", &error))?;
        Ok::<_, Cause>(size)
    };
    let size = match prepared.await {
        Ok(size) => size,
        Err(cause) => return (Outcome::Ended(cause.into()), None),
    };

    let memory = size.memory.as_ref().map(|memory| memory.shown.clone());
    let budget = spec.workflow.steps.iter().map(|step| step.timeout).sum::<Duration>() + STOP_WITHIN + TRANSFERS;
    let image = context.backend.image(&spec.workflow).to_owned();
    let sandbox = context.backend.sandbox(SandboxSpec { name, check: spec.check.clone(), image, size, budget }, &dir.0);

    let (link, mut transport) = link::new();
    let mut run = Run {
        context,
        spec,
        reporter,
        signal,
        masker: output::masker(spec),
        memory,
        link,
        backlog: VecDeque::new(),
        log_state: LogState::Whole,
        must_finish: false,
        passed_in: None,
        phase_start: Instant::now(),
    };
    run.note_unmet_requests();

    // The checkout is made while the sandbox starts.
    let (made, checkout) = oneshot::channel();
    let mut outcome = tokio::select! {
        biased;
        outcome = Box::pin(run.execute(&sandbox, &mut transport, checkout, budget)) => outcome,
        outcome = make_checkout(context, spec, &dir.0, made) => outcome,
    };

    if let Outcome::Ended(verdict) = &mut outcome {
        run.mention_cut(verdict);
    }

    // The masker is not flushed: what it still holds may be the start of a secret that the sandbox's end cut off.
    (outcome, Some(Cleanup { sandbox, link: run.link, transport, dir }))
}

/// Returns only if it fails.
async fn make_checkout(context: &RunContext, spec: &RunSpec, dir: &Path, made: oneshot::Sender<Checkout>) -> Outcome {
    let turn = context.checkouts.acquire().await;
    let prepared = spec.checkout.prepare(&context.disk, dir).await;
    drop(turn);

    match prepared {
        Ok(checkout) => {
            let _ = made.send(checkout);
            pending().await
        }
        Err(cause @ Cause::Disk(_)) => Outcome::Ended(cause.into()),
        Err(cause) => Outcome::NoCheckout(cause),
    }
}

struct Run<'a> {
    context: &'a RunContext,
    spec: &'a RunSpec,
    reporter: &'a mut dyn RunReporter,
    signal: watch::Receiver<Signal>,
    masker: Masker,
    /// The limit, as the operator wrote it.
    memory: Option<String>,
    link: Link,
    /// Events that came while the reporter was busy.
    backlog: VecDeque<Event>,
    log_state: LogState,
    /// What is running is a `finish` step or `stop`, which a full disk must not end half-way.
    must_finish: bool,
    /// Set once it has passed and has only its cache left to save.
    passed_in: Option<Duration>,
    phase_start: Instant,
}

impl Run<'_> {
    fn note_unmet_requests(&mut self) {
        let RunSpec { workflow, secrets, .. } = self.spec;
        for name in workflow.secrets.iter().filter(|name| !secrets.contains_key(*name)) {
            self.note(&format!("{name} is not granted"));
        }
        if workflow.attach.is_some() {
            self.note("this runner does not offer `attach`");
        }
    }

    async fn execute(
        &mut self,
        sandbox: &Sandbox,
        transport: &mut Transport,
        checkout: oneshot::Receiver<Checkout>,
        budget: Duration,
    ) -> Outcome {
        match self.start(sandbox).await {
            Ok(pipe) => transport.attach(pipe),
            Err(outcome) => return outcome,
        }

        let signal = self.signal.clone();
        let lost = tokio::select! {
            // What the agent has said comes before what the cluster says of it.
            biased;
            verdict = self.run_in_sandbox(checkout) => return Outcome::Ended(verdict),
            cause = transport.maintain(sandbox) => cause,
            cause = sandbox.monitor() => cause,
            verdict = overdue(signal) => return self.interrupted(verdict),
            () = sleep(budget) => Cause::Agent("it outlasted all of the run's timeouts".to_owned()),
        };
        transport.detach();
        self.interrupted(lost.into())
    }

    fn interrupted(&mut self, verdict: Verdict) -> Outcome {
        let Some(took) = self.passed_in else { return Outcome::Ended(verdict) };

        self.note(&format!("cache: not saved: {}", verdict.reason));
        self.end_phase(Phase::Saving);
        Outcome::Ended(Cause::Passed(took).into())
    }

    async fn start(&mut self, sandbox: &Sandbox) -> Result<Pipe, Outcome> {
        let (report, mut reported) = watch::channel(None);
        let mut start = pin!(sandbox.start(&report));
        let mut phase = Phase::Scheduling;
        let mut blocked = false;

        let started = loop {
            match self.signal.borrow_and_update().clone() {
                Signal { cancel: Some(verdict), .. } => break Err(Outcome::Ended(verdict)),
                Signal { draining: true, .. } if blocked => break Err(Outcome::Dropped),
                _ => {}
            }
            tokio::select! {
                started = &mut start => break started.map_err(|cause| Outcome::Ended(cause.into())),
                Ok(()) = self.signal.changed() => {}
                Ok(()) = reported.changed() => {
                    let Some(waiting): Option<Waiting> = reported.borrow_and_update().clone() else { continue };
                    if waiting.phase != phase {
                        self.end_phase(phase);
                        phase = waiting.phase;
                    }
                    blocked = waiting.blocked;
                    self.note(&waiting.reason);
                    self.set_reason(Status::Queued, &waiting.reason);
                }
            }
        };
        self.end_phase(phase);
        started
    }

    async fn run_in_sandbox(&mut self, checkout: oneshot::Receiver<Checkout>) -> Verdict {
        let began = Instant::now();
        self.set_reason(Status::Running, "preparing the checkout");
        self.link.send(Command::Prepare(self.setup()));

        let mut signal = self.signal.clone();
        tokio::select! {
            uploaded = self.upload_inputs(checkout) => if let Err(cause) = uploaded {
                return cause.into();
            },
            verdict = cancelled(&mut signal) => return verdict,
        }
        self.run_and_save(began).await.unwrap_or_else(Verdict::from)
    }

    async fn run_and_save(&mut self, began: Instant) -> Result<Verdict, Cause> {
        let failure = self.run_steps().await?;
        self.run_stop().await?;

        self.set_reason(Status::Running, "saving artifacts and caches");
        let saved = self.save_artifacts().await;
        let verdict = match failure {
            Some(verdict) => {
                if let Err(cause) = saved {
                    self.note(&cause.to_string());
                }
                verdict
            }
            None => {
                saved?;
                self.passed_in = Some(began.elapsed());
                self.save_cache().await;
                Cause::Passed(began.elapsed()).into()
            }
        };
        self.end_phase(Phase::Saving);
        Ok(verdict)
    }

    fn setup(&self) -> Setup {
        let RunSpec { workflow, check, source, repository, .. } = self.spec;
        let merge = source.merge.as_ref();
        let pulls = merge.map(|merge| merge.pulls.iter().map(u64::to_string).collect::<Vec<_>>().join(","));
        let variables = [
            ("CI", "true".to_owned()),
            ("KNOTLESS_RUN_SHA", source.commit.to_string()),
            ("KNOTLESS_RUN_REF", check.target.git_ref.to_string()),
            ("KNOTLESS_RUN_REPO", repository.clone()),
            ("KNOTLESS_RUN_PULL", pulls.unwrap_or_default()),
            ("KNOTLESS_RUN_BASE", merge.map(|merge| merge.base.to_string()).unwrap_or_default()),
        ];

        // On the host an absolute path is this machine's own.
        let in_checkout = |path: &&String| !path.starts_with(['/', '~']) && !path.contains("..");
        let on_host = self.context.backend.runs_on_host();
        Setup {
            env: workflow.env.iter().cloned().chain(variables.map(|(name, value)| (name.to_owned(), value))).collect(),
            cache: workflow.cache.iter().filter(|path| !on_host || in_checkout(path)).cloned().collect(),
            artifacts: workflow.artifacts.clone(),
            artifacts_token: (!workflow.after.is_empty()).then(util::nonce),
        }
    }

    fn set_reason(&mut self, status: Status, reason: &str) {
        self.reporter.update(&mut |check| {
            check.status = status;
            check.reason = text::line(reason, 1000);
        });
    }

    fn end_phase(&mut self, phase: Phase) -> Duration {
        let took = std::mem::replace(&mut self.phase_start, Instant::now()).elapsed();
        self.reporter.update(&mut |check| check.timeline.push(Span { phase, duration_ms: time::millis(took) }));
        took
    }
}

async fn cancelled(signal: &mut watch::Receiver<Signal>) -> Verdict {
    let asked = signal.wait_for(|signal| signal.cancel.is_some()).await.ok().and_then(|signal| signal.cancel.clone());
    match asked {
        Some(verdict) => verdict,
        None => pending().await,
    }
}

/// Ends a cancelled run that does not end by itself.
async fn overdue(mut signal: watch::Receiver<Signal>) -> Verdict {
    let verdict = cancelled(&mut signal).await;
    let _ = timeout(STOP_WITHIN, signal.wait_for(|signal| signal.draining)).await;
    sleep(HURRY).await;
    verdict
}

fn out_of_turn() -> Cause {
    Cause::Agent("it sent a message out of turn".to_owned())
}
