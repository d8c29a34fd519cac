//! One run, from its spec to its outcome. It is the same whatever the executor, and for `try` as for a check.

mod cache;
mod checkout;
mod cleanup;
mod company;
mod link;
pub mod log;
mod loss;
mod origin;
mod output;
mod policy;
mod resuming;
mod services;
mod setup;
mod spec;
mod standing;
mod starting;
mod steps;
#[cfg(test)]
mod tests;
mod transfer;

use std::collections::VecDeque;
use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use knotless_agent::protocol::{Command, Event, GRACE};
use knotless_core::cause::{Cause, Verdict};
use knotless_core::check::{Phase, Span, Status};
use knotless_core::{text, time};
use tokio::sync::{Notify, watch};

use self::checkout::{Checkouts, PendingCheckout};
pub use self::cleanup::Cleanup;
use self::cleanup::WorkFolder;
use self::company::{Company, Seat};
use self::link::{Link, Transport};
use self::origin::Questions;
use self::output::LogState;
pub use self::output::say_log_is_cut;
use self::policy::Probe;
pub use self::spec::{CachePlan, CacheUse, Checkout, CheckoutSource, Outcome, Resumed, RunReporter, RunSpec, Signal};
pub use self::standing::Standing;
use self::standing::{Began, Reader, Stage};
use crate::awake::{sleep, timeout};
use crate::disk::Disk;
use crate::executor::{Backend, Sandbox, SandboxSpec};
use crate::util::{self, host_failure};

/// For `stop`, and for the agent to answer a cancel.
const STOP_WITHIN: Duration = Duration::from_secs(5 * 60);
/// The same when the runner itself is going down.
const HURRY: Duration = Duration::from_secs(20);
/// In a run's budget: for packing and unpacking. The budget counts anew for as long as a transfer moves.
const TRANSFERS: Duration = Duration::from_secs(3600);

/// What all runs share.
pub struct RunContext {
    pub backend: Backend,
    pub disk: Arc<Disk>,
    checkouts: Checkouts,
    company: Company,
}

impl RunContext {
    pub fn new(backend: Backend, disk: Arc<Disk>) -> Self {
        Self { backend, disk, checkouts: Checkouts::default(), company: Company::default() }
    }
}

/// There is nothing to clean up after a run that ended before it had a sandbox, or that is left.
pub async fn run(
    context: &RunContext,
    spec: &RunSpec,
    reporter: &mut dyn RunReporter,
    signal: watch::Receiver<Signal>,
) -> (Outcome, Option<Cleanup>) {
    let dir = WorkFolder(context.disk.work().join(spec.sandbox.as_str()));
    let prepared = tokio::select! {
        prepared = prepare(context, spec, &dir) => prepared,
        () = handing_over(signal.clone()), if spec.resumed.is_none() => return (Outcome::Dropped, None),
    };
    let asked = match prepared {
        Ok(asked) => asked,
        Err(cause) => return (Outcome::Ended(cause.into()), None),
    };
    let (budget, memory) = (asked.budget, asked.size.memory.as_ref().map(|memory| memory.shown.clone()));
    let sandbox = context.backend.sandbox(asked, &dir.0);

    let standing = spec.resumed.as_ref().and_then(|resumed| resumed.standing.clone()).unwrap_or_else(Standing::new);
    let (link, mut transport) = link::new(reporter.first_needed());
    let (seat, service_end) = (OnceLock::new(), watch::Sender::default());
    let mut run = Run {
        context,
        spec,
        reporter,
        signal,
        reader: Reader::at(standing.place, output::masker(spec)),
        standing,
        unmarked_bytes: 0,
        memory,
        seat: &seat,
        probe: Probe::Unsent,
        agent_version: 1,
        service_end: service_end.subscribe(),
        questions: Questions::default(),
        moved: watch::Sender::default(),
        link,
        backlog: VecDeque::new(),
        log_state: LogState::Whole,
    };
    run.note_ungranted_secrets();
    run.pin_cache();

    let ordered = Notify::new();
    let (checkout, making) = checkout::pending(context, spec, &dir.0, &ordered);
    let origin = origin::serve(&*spec.checkout, &dir.0, run.questions.latest.subscribe(), run.link.sender());
    let mut outcome = tokio::select! {
        biased;
        outcome = Box::pin(run.execute(&sandbox, &mut transport, checkout, budget, &service_end)) => outcome,
        outcome = making => outcome,
        never = origin => match never {},
    };

    match &mut outcome {
        Outcome::Ended(verdict) => {
            if matches!(verdict.status, Status::Failure | Status::Error) && sandbox.is_made() {
                Box::pin(run.log_services(&sandbox)).await;
            }
            run.mention_cut(verdict);
        }
        Outcome::Left => {
            sandbox.leave();
            return (outcome, None);
        }
        Outcome::Dropped | Outcome::NoCheckout(_) => {}
    }

    // The masker is not flushed: what it still holds may be the start of a secret that the sandbox's end cut off.
    let (link, source) = (run.link, spec.checkout.clone());
    (outcome, Some(Cleanup { sandbox, link, transport, source, dir, seat: seat.into_inner() }))
}

/// What would stop a new run does not stop a resumed one, which may be half-way through a deploy.
async fn prepare(context: &RunContext, spec: &RunSpec, dir: &WorkFolder) -> Result<SandboxSpec, Cause> {
    let RunContext { backend, disk, .. } = context;
    let age = spec.resumed.as_ref().map(|resumed| resumed.age);
    let size = backend.size(&spec.workflow);
    let made = || util::private_dir(&dir.0).map_err(|error| host_failure("cannot make a work folder", &error));
    let size = if age.is_some() {
        let _ = made();
        size.unwrap_or_else(|_| backend.default_size())
    } else {
        let size = size?;
        if backend.runs_on_host() && !spec.workflow.services.is_empty() {
            return Err(Cause::ServicesOnHost);
        }
        disk.make_room(0).await?;
        made().map(|()| size)?
    };

    let services = spec.workflow.services.clone();
    let ports = if services.is_empty() { Duration::ZERO } else { backend.flags().service_timeout };
    let budget =
        spec.workflow.steps.iter().map(|step| step.timeout).sum::<Duration>() + ports + STOP_WITHIN + TRANSFERS;
    let image = backend.image(&spec.workflow).to_owned();
    Ok(SandboxSpec { name: spec.sandbox.to_string(), check: spec.check.clone(), image, size, services, budget, age })
}

struct Run<'a> {
    context: &'a RunContext,
    spec: &'a RunSpec,
    reporter: &'a mut dyn RunReporter,
    signal: watch::Receiver<Signal>,
    standing: Standing,
    reader: Reader,
    /// Of the agent's events since the standing was last reported.
    unmarked_bytes: usize,
    /// The limit, as the operator wrote it.
    memory: Option<String>,
    seat: &'a OnceLock<Seat>,
    probe: Probe,
    /// Of its protocol.
    agent_version: u32,
    service_end: watch::Receiver<Option<Cause>>,
    questions: Questions,
    /// The bytes of all its transfers.
    moved: watch::Sender<u64>,
    link: Link,
    /// Events that came while the reporter was busy.
    backlog: VecDeque<Event>,
    log_state: LogState,
}

impl Run<'_> {
    fn note_ungranted_secrets(&mut self) {
        let RunSpec { workflow, secrets, .. } = self.spec;
        for name in workflow.secrets.iter().filter(|name| !secrets.contains_key(*name)) {
            if self.spec.grant_failure().is_none() && self.standing.refused.insert(name.clone()) {
                self.note(&format!("{name} is not granted"));
            }
        }
    }

    async fn execute(
        &mut self,
        sandbox: &Sandbox,
        transport: &mut Transport,
        mut checkout: PendingCheckout<'_>,
        budget: Duration,
        service_end: &watch::Sender<Option<Cause>>,
    ) -> Outcome {
        let (signal, is_resumed) = (self.signal.clone(), self.spec.resumed.is_some());
        let mut overdue = pin!(overdue(signal.clone()));
        let reached = tokio::select! {
            biased;
            () = handing_over(signal.clone()) => {
                return if is_resumed || sandbox.is_made() { Outcome::Left } else { Outcome::Dropped };
            }
            reached = self.reach(sandbox, &checkout) => reached,
            verdict = &mut overdue => return self.interrupted(verdict),
        };
        let (pipe, resume) = match reached {
            Ok(reached) => reached,
            Err(outcome) => return outcome,
        };
        let can_be_resumed = pipe.greeting.is_some();
        if !can_be_resumed {
            self.probe = Probe::Impossible;
        }
        self.agent_version = pipe.greeting.map_or(1, |greeting| greeting.version);
        if let Some(cause) = self.unknown_to_agent() {
            transport.attach(pipe);
            return self.interrupted(cause.into());
        }
        if !self.has_origin_and_layers() && resume.is_none() {
            self.note("the agent given by --agent is older than this runner: it has no origin, and ignores #! lines");
        }
        self.memory = self.memory.take().or_else(|| sandbox.memory_limit());
        transport.attach(pipe);

        let outlasted = transfer::stands_still_for(budget, self.moved.subscribe());
        let spec = self.spec;
        let follow_services = async {
            let cause = sandbox.service_end().await;
            service_end.send_replace(Some(if spec.alone { cause } else { cause.among_neighbours() }));
            pending().await
        };
        let lost = tokio::select! {
            biased;
            () = handing_over(signal), if can_be_resumed => return Outcome::Left,
            // What the agent has said comes before what the cluster says of it.
            verdict = self.run_in_sandbox(&mut checkout, resume) => {
                return Outcome::Ended(verdict.unwrap_or_else(Verdict::from));
            }
            cause = transport.maintain(sandbox) => cause,
            cause = sandbox.monitor() => cause,
            never = follow_services => never,
            verdict = overdue => return self.interrupted(verdict),
            () = outlasted => Cause::Agent("it outlasted all of the run's timeouts".to_owned()),
        };
        transport.detach();
        self.lost(lost)
    }

    async fn run_in_sandbox(
        &mut self,
        checkout: &mut PendingCheckout<'_>,
        resume: Option<u64>,
    ) -> Result<Verdict, Cause> {
        if let Stage::Starting(phase) = self.standing.stage {
            self.end_phase(phase);
            self.set_reason(Status::Running, "preparing the checkout");
            self.standing.began = Began::now();
            self.enter(Stage::Inputs(0));
        }
        if let Some(own) = resume {
            self.catch_up(own).await?;
        }
        self.link.send(Command::Prepare(self.setup()));
        self.begin_probe();

        let mut signal = self.signal.clone();
        loop {
            match self.standing.stage {
                Stage::Starting(_) | Stage::Inputs(_) => {
                    let service_end = services::ended(self.service_end.clone());
                    tokio::select! {
                        cause = service_end => return Ok(cause.into()),
                        uploaded = self.upload_inputs(checkout) => uploaded?,
                        verdict = cancelled(&mut signal) => return Ok(verdict),
                    }
                    self.begin_steps();
                }
                // Not even `stop` runs before this.
                Stage::Steps { .. } if !self.standing.is_past_policy => {
                    let service_end = services::ended(self.service_end.clone());
                    tokio::select! {
                        biased;
                        cause = service_end => return Ok(cause.into()),
                        ready = async { self.await_policy().await?; self.await_services().await } => ready?,
                        verdict = cancelled(&mut signal) => return Ok(verdict),
                    }
                    self.standing.is_past_policy = true;
                }
                Stage::Steps { .. } => {
                    self.run_steps().await?;
                    self.begin_stop();
                }
                Stage::Stop { .. } => self.run_stop().await?,
                Stage::Artifacts | Stage::Cache(_) => return self.save().await,
            }
        }
    }

    async fn save(&mut self) -> Result<Verdict, Cause> {
        self.set_reason(Status::Running, "saving artifacts and caches");
        if self.standing.stage == Stage::Artifacts {
            let saved = self.save_artifacts().await;
            if let Some(verdict) = self.standing.failure.clone() {
                if let Err(cause) = saved {
                    self.note(&cause.to_string());
                }
                self.end_phase(Phase::Saving);
                return Ok(verdict);
            }
            saved?;
            self.enter(Stage::Cache(self.standing.began.elapsed()));
        }
        self.save_cache().await;
        self.end_phase(Phase::Saving);
        Ok(Cause::Passed(self.standing.began.elapsed()).into())
    }

    fn enter(&mut self, stage: Stage) {
        self.standing.stage = stage;
        self.mark();
    }

    /// Only where the standing, the log and the check agree: a later life may go on from here.
    fn mark(&mut self) {
        self.standing.place = self.reader.place();
        self.reporter.reached(&self.standing, std::mem::take(&mut self.unmarked_bytes));
    }

    fn set_reason(&mut self, status: Status, reason: &str) {
        self.reporter.update(&mut |check| {
            check.status = status;
            check.reason = text::line(reason, 1000);
        });
    }

    fn end_phase(&mut self, phase: Phase) -> Duration {
        let took = std::mem::replace(&mut self.standing.phase_began, Began::now()).elapsed();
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

async fn handing_over(mut signal: watch::Receiver<Signal>) {
    if signal.wait_for(|signal| signal.handing_over).await.is_err() {
        pending().await
    }
}

/// Ends a cancelled run that does not end by itself.
async fn overdue(mut signal: watch::Receiver<Signal>) -> Verdict {
    let verdict = cancelled(&mut signal).await;
    let _ = timeout(STOP_WITHIN, signal.wait_for(|signal| signal.draining)).await;
    sleep(GRACE + HURRY).await;
    verdict
}

fn out_of_turn() -> Cause {
    Cause::Agent("it sent a message out of turn".to_owned())
}
