//! `checkpoint.json`: a run's standing, with the log and the progress that go with it.
//!
//! A run never waits for the disk, except before a guarded step. The agent keeps whatever has come since the last
//! checkpoint, because only what is stored is acknowledged.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use knotless_agent::protocol;
use knotless_agent::wire::WINDOW;
use knotless_core::check::Check;
use knotless_core::names::SandboxName;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tracing::warn;

use crate::disk::RunDir;
use crate::format::Format;
use crate::run::Standing;
use crate::run::log::{LogFiles, LogMark};

const FORMAT: Format = Format { name: "knotless-run-checkpoint", version: 1 };
const EVERY: Duration = Duration::from_millis(500);
/// Of the agent's events. Early enough that it seldom runs out of room.
const AFTER_BYTES: usize = WINDOW / 4;

/// The installer has a runner leave its runs only to a build that says the same.
pub fn handover_format() -> String {
    format!("its runs can be handed over (checkpoint {}, agent {})", FORMAT.version, protocol::VERSION)
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    pub sandbox: SandboxName,
    pub standing: Standing,
    pub log: LogMark,
    pub check: Check,
}

impl Checkpoint {
    /// `None` if the run had stored none yet.
    pub fn read(dir: &RunDir, sandbox: &SandboxName) -> Result<Option<Self>> {
        Ok(FORMAT.read::<Self>(&dir.checkpoint())?.filter(|found| found.sandbox == *sandbox))
    }
}

/// Stores the latest checkpoint that it has been offered, now and then.
pub struct Keeper {
    dir: RunDir,
    log: Arc<LogFiles>,
    offer: watch::Sender<Offer>,
    hurry: Notify,
    kept: watch::Sender<Kept>,
    /// For the link: [`Standing::first_needed`] of what is stored.
    pub first_needed: watch::Sender<u64>,
}

#[derive(Default)]
struct Offer {
    checkpoint: Option<Checkpoint>,
    serial: u64,
    /// Of the agent's events since the last was taken.
    bytes: usize,
    is_closed: bool,
}

#[derive(Default)]
struct Kept {
    serial: u64,
    log_bytes: u64,
}

impl Keeper {
    pub fn new(dir: RunDir, log: Arc<LogFiles>, stored: Option<&Checkpoint>) -> Self {
        let kept = Kept { serial: 0, log_bytes: stored.map_or(0, |stored| stored.log.in_file()) };
        let first_needed = watch::Sender::new(stored.map_or(0, |stored| stored.standing.first_needed()));
        Self {
            dir,
            log,
            offer: watch::Sender::default(),
            hurry: Notify::new(),
            kept: watch::Sender::new(kept),
            first_needed,
        }
    }

    /// `bytes` of the agent's events have led from the last offer to this one.
    pub fn offer(&self, checkpoint: Checkpoint, bytes: usize) {
        self.offer.send_modify(|offer| {
            offer.checkpoint = Some(checkpoint);
            offer.serial += 1;
            offer.bytes += bytes;
            if offer.bytes >= AFTER_BYTES {
                self.hurry.notify_one();
            }
        });
    }

    /// How much of the log no later life will take back.
    pub fn log_bytes(&self) -> u64 {
        self.kept.borrow().log_bytes
    }

    /// Returns once no later life can go by anything older than the latest offer.
    pub async fn flush(&self) {
        let serial = self.offer.borrow().serial;
        self.hurry.notify_one();
        let _ = self.kept.subscribe().wait_for(|kept| kept.serial >= serial).await;
    }

    pub fn close(&self) {
        self.offer.send_modify(|offer| offer.is_closed = true);
        self.hurry.notify_one();
    }

    /// Returns after [`Self::close`], with no write under way.
    pub async fn keep(&self) {
        let mut has_warned = false;
        loop {
            let _ = tokio::time::timeout(EVERY, self.hurry.notified()).await;
            if self.offer.borrow().is_closed {
                return;
            }
            let mut taken = None;
            self.offer.send_modify(|offer| {
                offer.bytes = 0;
                taken = offer.checkpoint.take().map(|checkpoint| (checkpoint, offer.serial));
            });
            let Some((checkpoint, serial)) = taken else { continue };

            let (id, log_bytes) = (checkpoint.check.id.clone(), checkpoint.log.in_file());
            let first_needed = checkpoint.standing.first_needed();
            let (dir, log) = (self.dir.clone(), self.log.clone());
            let stored = tokio::task::spawn_blocking(move || store(&dir, &log, &checkpoint)).await;
            if let Err(error) = stored.unwrap_or_else(|error| Err(error.into()))
                && !std::mem::replace(&mut has_warned, true)
            {
                warn!("{id} may not outlive a restart, since its checkpoint cannot be stored: {error}");
            }
            // Even after a failure: a full disk must not stall a deploy.
            self.first_needed.send_replace(first_needed);
            self.kept.send_replace(Kept { serial, log_bytes });
        }
    }
}

fn store(dir: &RunDir, log: &LogFiles, checkpoint: &Checkpoint) -> io::Result<()> {
    let path = dir.checkpoint();
    let stored = log.sync().and_then(|()| knotless_host::atomic::write(&path, &FORMAT.encode(checkpoint), 0o600));
    if stored.is_err() {
        // The last one may not know of a secret that is given from now on. An empty file takes no room, and is refused.
        let _ = File::create(path).and_then(|empty| empty.sync_all());
    }
    stored
}
