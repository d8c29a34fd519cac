//! The task that owns one run, and keeps its record.

use std::sync::Arc;

use futures::future::BoxFuture;
use knotless_core::board::{Circumstances, Stage, Work};
use knotless_core::cause::{Cause, Verdict};
use knotless_core::check::{Check, CheckId};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tracing::{info, warn};

use super::{Runner, Watched};
use crate::run::log::Log;
use crate::run::{self, CacheUse, Outcome, RunReporter, RunSpec, Signal};
use crate::util::{self, host_failure, lock};

pub struct Attempt {
    pub runner: Arc<Runner>,
    pub watched: Arc<Watched>,
    pub signal: watch::Sender<Signal>,
}

impl Attempt {
    /// The slot is held until the sandbox is gone, and freed on every path by being dropped. `heard` is held as long:
    /// by it the repository's task knows that the run is alive.
    pub async fn run(self, order: RunSpec, heard: watch::Receiver<Signal>, _slot: OwnedSemaphorePermit) {
        let (runner, id) = (&self.runner, &order.check);
        info!("{}: starting {id}", self.watched.name);
        let (credentials, dir) =
            (runner.shop.backend.credentials(), runner.shop.disk.history.of(&self.watched.name, id));
        let log = match dir.create().and_then(|()| Log::create(&dir.log(), runner.flags.log_max)) {
            Ok(log) => log,
            Err(error) => {
                return runner.finish(&self.watched, id, host_failure("cannot start its log", &error).into(), "");
            }
        };
        let mut record = Record { attempt: &self, id, log };
        let (verdict, remains) = run::run(&runner.shop, &order, &mut record, heard.clone()).await;

        let mut check = self.work(id, |work| work.check.clone());
        if let Some(Err(error)) = check.as_mut().map(|check| record.log.close(check)) {
            warn!("{}: the end of the log of {id} is lost: {error}", self.watched.name);
        }
        self.work(id, |work| work.check.steps = check.map(|check| check.steps).unwrap_or_default());
        match verdict {
            Outcome::Ended(verdict) => runner.finish(&self.watched, id, verdict, &credentials),
            Outcome::NoCheckout(cause) => runner.finish(&self.watched, id, cause.into(), &credentials),
            Outcome::Dropped => {
                info!("{}: dropped {id}, which was still waiting", self.watched.name);
                self.work(id, |work| work.stage = Stage::Waiting);
            }
        }
        if let Some(remains) = remains {
            remains.run().await;
        }
    }

    fn work<T>(&self, id: &CheckId, act: impl FnOnce(&mut Work) -> T) -> Option<T> {
        self.runner.store.repo(&self.watched.name, |state| state.board.get_mut(id).map(act))
    }
}

impl Runner {
    /// Ends a check. The repository's task stores and publishes it.
    pub(super) fn finish(&self, watched: &Watched, id: &CheckId, verdict: Verdict, credentials: &str) {
        let around = Circumstances { now: util::now_ms(), address: &watched.address, credentials };
        self.store.repo(&watched.name, |state| state.board.finish(id, verdict, &around));
        watched.wake.notify_one();
    }
}

struct Record<'a> {
    attempt: &'a Attempt,
    id: &'a CheckId,
    log: Log,
}

impl RunReporter for Record<'_> {
    fn update(&mut self, change: &mut dyn FnMut(&mut Check)) {
        self.attempt.work(self.id, |work| change(&mut work.check));
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        self.log.write(bytes).map_err(|error| host_failure("cannot write the log", &error))
    }

    fn note(&mut self, line: &str) -> u64 {
        // A full disk ends the run at its next output.
        self.log.note(line).unwrap_or(0)
    }

    fn expose(&mut self, finishing: bool) -> BoxFuture<'_, Result<(), Verdict>> {
        // Under the state's lock, a cancel either has come and is obeyed, or comes too late for a `finish` step.
        let cancel = self.attempt.work(self.id, |work| {
            if work.cancel.is_none() {
                (work.check.exposed, work.finishing) = (true, work.finishing || finishing);
            }
            work.cancel.clone()
        });
        if let Some(verdict) = cancel.flatten() {
            self.attempt.signal.send_modify(|signal| signal.cancel = Some(verdict));
        }
        Box::pin(async {
            self.attempt.runner.store.save().map_err(|error| host_failure("cannot store the run", &error).into())
        })
    }

    fn moved_cache(&mut self, moved: CacheUse) {
        lock(&self.attempt.runner.metrics).moved_cache(&moved);
    }
}
