//! Telling the engine how a run is getting on, and asking it before the run may deploy.

use std::sync::Mutex;
use std::time::Duration;

use futures::future::BoxFuture;
use knotless_core::cause::{Cause, Verdict};
use knotless_core::check::Check;
use knotless_core::engine::{Input, Permit, Progress};
use knotless_core::names::SandboxName;
use tokio::sync::{Notify, mpsc, watch};

use super::checkpoint::{Checkpoint, Keeper};
use super::metrics;
use crate::disk::RunDir;
use crate::run::log::Log;
use crate::run::{CacheUse, RunReporter, Standing};
use crate::status::metrics::Metrics;
use crate::util::{host_failure, lock};

/// How often the log's length is looked at.
const LOG_TICK: Duration = Duration::from_millis(500);

/// Sends one message for any number of changes.
pub struct ProgressFeed {
    pub check: Mutex<Check>,
    dir: RunDir,
    /// Unless the run cannot outlive the runner.
    pub keeper: Option<Keeper>,
    inbox: mpsc::UnboundedSender<Input>,
    changed: Notify,
    sent: Mutex<Option<Progress>>,
}

impl ProgressFeed {
    pub fn new(check: Check, dir: RunDir, keeper: Option<Keeper>, inbox: mpsc::UnboundedSender<Input>) -> Self {
        Self { check: Mutex::new(check), dir, keeper, inbox, changed: Notify::new(), sent: Mutex::default() }
    }

    pub async fn keep_sending<T>(&self) -> T {
        loop {
            if tokio::time::timeout(LOG_TICK, self.changed.notified()).await.is_err() {
                self.dir.mark_alive();
            }
            self.send();
        }
    }

    /// Unless nothing has changed.
    pub fn send(&self) {
        let Check { id, status, reason, timeline, steps, stop, services_offset, artifacts, unguarded, .. } =
            lock(&self.check).clone();
        let log_bytes = self
            .keeper
            .as_ref()
            .map_or_else(|| self.dir.log().metadata().map_or(0, |file| file.len()), Keeper::log_bytes);
        let progress = Progress {
            status,
            reason,
            timeline,
            steps,
            stop,
            services_offset,
            artifacts,
            has_no_secrets: unguarded,
            log_bytes,
        };

        if lock(&self.sent).replace(progress.clone()).as_ref() != Some(&progress) {
            let _ = self.inbox.send(Input::Progress(id, Box::new(progress)));
        }
    }
}

pub struct EngineReporter<'a> {
    pub feed: &'a ProgressFeed,
    pub sandbox: &'a SandboxName,
    pub log: Log,
    /// The engine's answers to [`Input::Exposing`].
    pub answers: mpsc::UnboundedReceiver<Result<Permit, Verdict>>,
    pub metrics: &'a watch::Sender<Metrics>,
}

impl RunReporter for EngineReporter<'_> {
    fn update(&mut self, change: &mut dyn FnMut(&mut Check)) {
        change(&mut lock(&self.feed.check));
        self.feed.changed.notify_one();
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        self.log.write(bytes).map_err(|error| host_failure("cannot write the log", &error))
    }

    fn note(&mut self, line: &str) -> u64 {
        // A full disk is noticed at the run's next output.
        self.log.note(line).unwrap_or(0)
    }

    fn expose(&mut self, finishing: bool) -> BoxFuture<'_, Result<(), Verdict>> {
        Box::pin(async move {
            // The answer to a question that was given up permits nothing.
            while self.answers.try_recv().is_ok() {}

            if let Some(keeper) = &self.feed.keeper {
                keeper.flush().await;
            }
            self.feed.send();
            let id = lock(&self.feed.check).id.clone();
            let _ = self.feed.inbox.send(Input::Exposing { id, finishing });
            self.answers.recv().await.unwrap_or_else(|| Err(Cause::Interrupted.into())).map(drop)
        })
    }

    fn moved_cache(&mut self, moved: CacheUse) {
        self.metrics.send_modify(|metrics| metrics::count_cache(metrics, &moved));
    }

    fn reached(&mut self, standing: &Standing, bytes: usize) {
        if let Some(keeper) = &self.feed.keeper {
            let (sandbox, check) = (self.sandbox.clone(), lock(&self.feed.check).clone());
            keeper.offer(Checkpoint { sandbox, standing: standing.clone(), log: self.log.mark(), check }, bytes);
        }
    }

    fn first_needed(&self) -> Option<watch::Receiver<u64>> {
        self.feed.keeper.as_ref().map(|keeper| keeper.first_needed.subscribe())
    }
}
