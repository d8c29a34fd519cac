//! One run, from an order to its verdict. It is the same whatever the executor, and for `try` as for a check.

mod checkout;
mod link;
pub mod log;
mod order;
mod steps;
mod transfer;

use std::future::pending;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::maybe_done;
use knotless_agent::protocol::{Command, Event, Setup};
use knotless_core::cause::{Cause, Verdict};
use knotless_core::check::{Phase, Span, Status};
use knotless_core::mask::Masker;
use knotless_core::text;
use secrecy::ExposeSecret;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use self::checkout::Checkout;
use self::link::{Line, Link};
pub use self::order::{CachePlan, CacheUse, Order, Signal, Witness};
use crate::disk::{self, Disk};
use crate::executor::{self, Backend, Pipe, Request, Sandbox, Waiting};
use crate::util;

/// For `stop`, and for the agent to answer a cancel.
const STOP_WITHIN: Duration = Duration::from_secs(5 * 60);
/// The same when the runner itself is going down.
const HURRY: Duration = Duration::from_secs(20);
/// In the Job's deadline: for the checkout, the caches and the artifacts.
const TRANSFERS: Duration = Duration::from_secs(3600);

/// What all runs share.
pub struct Workshop {
    pub backend: Backend,
    pub disk: Arc<Disk>,
    /// Making a checkout is all CPU and disk, so more at once would only take more memory.
    checkouts: Semaphore,
}

impl Workshop {
    pub fn new(backend: Backend, disk: Arc<Disk>) -> Self {
        Self { backend, disk, checkouts: Semaphore::new(2) }
    }
}

/// What is left to do once the verdict is known. It is apart so that nobody waits for it.
#[must_use]
pub struct Remains {
    sandbox: Sandbox,
    farewell: Option<(Link, Line)>,
    dir: PathBuf,
}

/// The verdict is `None` for a run that a drain dropped before it had begun.
pub async fn run(
    shop: &Workshop,
    order: &Order,
    witness: &mut dyn Witness,
    signal: watch::Receiver<Signal>,
) -> (Option<Verdict>, Option<Remains>) {
    let name = executor::sandbox_name(&order.workflow.name);
    let dir = shop.disk.work().join(&name);
    let prepared = shop.backend.size(&order.workflow).and_then(|size| {
        shop.disk.make_room(0)?;
        util::private_dir(&dir).map_err(|error| disk::trouble("cannot make a work folder", &error))?;
        Ok(size)
    });
    let size = match prepared {
        Ok(size) => size,
        Err(cause) => return (Some(cause.into()), None),
    };
    let memory = size.memory.as_ref().map(|memory| memory.shown.clone());
    let budget = order.workflow.steps.iter().map(|step| step.timeout).sum::<Duration>() + STOP_WITHIN + TRANSFERS;
    let image = shop.backend.image(&order.workflow).to_owned();
    let sandbox = shop.backend.sandbox(Request { name, check: order.check.clone(), image, size, budget }, &dir);

    let masker = Masker::new(order.secrets.values().map(ExposeSecret::expose_secret));
    let (link, line) = link::new();
    let mut run = Run { shop, order, witness, signal, masker, memory, link, since: Instant::now() };
    run.introduce();
    let (verdict, line) = run.conduct(&sandbox, line, &dir, budget).await;
    // The masker is not flushed: what it still holds may be the start of a secret that the sandbox's end cut off.
    let Run { link, .. } = run;
    (verdict, Some(Remains { farewell: line.map(|line| (link, line)), sandbox, dir }))
}

impl Remains {
    pub async fn clear(self) {
        // The policy goes with the Job, so the steps' processes should be gone before.
        if let Some((mut link, mut line)) = self.farewell {
            link.send(Command::Exit);
            let bye = async { while link.receive().await != Event::Bye {} };
            tokio::select! {
                _ = timeout(Duration::from_secs(2), bye) => {}
                _ = line.carry() => {}
            }
        }
        self.sandbox.remove().await;
        let _ = tokio::task::spawn_blocking(move || util::remove_tree(&self.dir)).await;
    }
}

struct Run<'a> {
    shop: &'a Workshop,
    order: &'a Order,
    witness: &'a mut dyn Witness,
    signal: watch::Receiver<Signal>,
    masker: Masker,
    /// The limit, as the operator wrote it.
    memory: Option<String>,
    link: Link,
    /// The start of the phase that it is in.
    since: Instant,
}

impl Run<'_> {
    fn introduce(&mut self) {
        let Order { workflow, secrets, .. } = self.order;
        for name in workflow.secrets.iter().filter(|name| !secrets.contains_key(*name)) {
            self.note(&format!("{name} is not granted"));
        }
        if workflow.attach.is_some() {
            self.note("this runner does not offer `attach`");
        }
    }

    /// Also returns the line to the agent, if that may still be listening.
    async fn conduct(
        &mut self,
        sandbox: &Sandbox,
        mut line: Line,
        dir: &Path,
        budget: Duration,
    ) -> (Option<Verdict>, Option<Line>) {
        let (shop, order, signal) = (self.shop, self.order, self.signal.clone());
        // Made while the sandbox starts.
        let mut checkout = pin!(maybe_done(checkout::prepare(shop, order, dir)));
        let started = tokio::select! {
            started = self.start(sandbox) => started,
            never = checkout.as_mut().then(|()| pending()) => never,
        };
        match started {
            Ok(pipe) => line.attach(pipe),
            Err(verdict) => return (verdict, None),
        }
        let checkout = async {
            checkout.as_mut().await;
            checkout.take_output().expect("it is done")
        };
        let (verdict, listening) = tokio::select! {
            // What the agent has said comes before what the cluster says of it.
            biased;
            verdict = self.work(checkout) => (verdict, true),
            cause = line.maintain(sandbox) => (cause.into(), false),
            cause = sandbox.attend() => (cause.into(), false),
            verdict = overdue(signal) => (verdict, true),
            () = sleep(budget) => (Cause::Agent("it outlasted all of the run's timeouts".to_owned()).into(), false),
        };
        (Some(verdict), listening.then_some(line))
    }

    async fn start(&mut self, sandbox: &Sandbox) -> Result<Pipe, Option<Verdict>> {
        let (report, mut reported) = watch::channel(None);
        let mut start = pin!(sandbox.start(&report));
        let (mut phase, mut blocked) = (Phase::Scheduling, false);
        let started = loop {
            match self.signal.borrow_and_update().clone() {
                Signal { cancel: Some(verdict), .. } => break Err(Some(verdict)),
                Signal { draining: true, .. } if blocked => break Err(None),
                _ => {}
            }
            tokio::select! {
                started = &mut start => break started.map_err(|cause| Some(cause.into())),
                Ok(()) = self.signal.changed() => {}
                Ok(()) = reported.changed() => {
                    let Some(Waiting { phase: now, reason, blocked: is_blocked }) = reported.borrow_and_update().clone() else { continue };
                    if now != phase {
                        self.end_phase(std::mem::replace(&mut phase, now));
                    }
                    blocked = is_blocked;
                    self.note(&reason);
                    self.set_reason(Status::Queued, &reason);
                }
            }
        };
        self.end_phase(phase);
        started
    }

    async fn work(&mut self, checkout: impl Future<Output = Result<Checkout, Cause>>) -> Verdict {
        let (began, mut signal) = (Instant::now(), self.signal.clone());
        self.set_reason(Status::Running, "preparing the checkout");
        self.link.send(Command::Prepare(self.setup()));
        let furnished = tokio::select! {
            furnished = self.furnish(checkout) => furnished.map_err(Verdict::from),
            verdict = cancelled(&mut signal) => Err(verdict),
        };
        if let Err(verdict) = furnished {
            return verdict;
        }
        let concluded = async {
            let failure = self.run_steps().await?;
            self.run_stop().await?;
            let saved = self.save(failure.is_none()).await;
            match (failure, saved) {
                (None, saved) => saved.map(|()| Cause::Passed(began.elapsed()).into()),
                (Some(verdict), saved) => {
                    saved.unwrap_or_else(|cause| _ = self.note(&cause.to_string()));
                    Ok(verdict)
                }
            }
        };
        concluded.await.unwrap_or_else(|cause: Cause| cause.into())
    }

    fn setup(&self) -> Setup {
        let Order { workflow, check, source, repository, .. } = self.order;
        let merge = source.merge.as_ref();
        let pulls = merge.map(|merge| merge.pulls.iter().map(u64::to_string).collect::<Vec<_>>().join(","));
        let variables = [
            ("CI", "true".to_owned()),
            ("KNOTLESS_RUN_SHA", source.commit.to_string()),
            ("KNOTLESS_RUN_REF", check.target.git_ref.clone()),
            ("KNOTLESS_RUN_REPO", repository.clone()),
            ("KNOTLESS_RUN_PULL", pulls.unwrap_or_default()),
            ("KNOTLESS_RUN_BASE", merge.map(|merge| merge.base.to_string()).unwrap_or_default()),
        ];
        // Under the shell executor an absolute path is this machine's own.
        let in_checkout = |path: &&String| !path.starts_with(['/', '~']) && !path.contains("..");
        let on_host = self.shop.backend.flags().executor == crate::Executor::Shell;
        Setup {
            env: workflow.env.iter().cloned().chain(variables.map(|(name, value)| (name.to_owned(), value))).collect(),
            cache: workflow.cache.iter().filter(|path| !on_host || in_checkout(path)).cloned().collect(),
            artifacts: workflow.artifacts.clone(),
            artifacts_token: (!workflow.after.is_empty()).then(util::nonce),
        }
    }

    /// The agent's next event that is not merely for the log.
    async fn receive(&mut self) -> Result<Event, Cause> {
        loop {
            match self.link.receive().await {
                Event::Note(line) => _ = self.note(&self.defuse(&line)),
                Event::Output(bytes) => {
                    let mut masked = Vec::with_capacity(bytes.len());
                    self.masker.push(&bytes, &mut masked);
                    self.shop.disk.admit(masked.len())?;
                    self.witness.write(&masked)?;
                }
                Event::Fault(why) => return Err(Cause::Agent(self.defuse(&why))),
                event => return Ok(event),
            }
        }
    }

    /// The agent's words may quote a file's name, which a step chose.
    fn defuse(&self, words: &str) -> String {
        let (mut masker, mut masked) =
            (Masker::new(self.order.secrets.values().map(ExposeSecret::expose_secret)), Vec::new());
        masker.push(words.as_bytes(), &mut masked);
        masker.flush(&mut masked);
        text::line(&String::from_utf8_lossy(&masked), 500)
    }

    fn note(&mut self, line: &str) -> u64 {
        self.witness.note(&text::line(line, 1200))
    }

    fn set_reason(&mut self, status: Status, reason: &str) {
        self.witness.update(&mut |check| (check.status, check.reason) = (status, text::line(reason, 1000)));
    }

    fn end_phase(&mut self, phase: Phase) -> Duration {
        let took = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        self.witness.update(&mut |check| check.timeline.push(Span { phase, duration_ms: util::millis(took) }));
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
