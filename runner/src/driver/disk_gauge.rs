//! Whether the disk is under its floor, beyond what eviction can mend.

use std::sync::Arc;
use std::time::{Duration, Instant};

use knotless_core::cause::Cause;
use tokio::sync::{Mutex, watch};

use crate::disk::{Disk, Reach};

/// While the disk stays full: how often every evictable file is looked at again.
const RECOUNT_EVERY: Duration = Duration::from_secs(5);

pub struct DiskGauge {
    disk: Arc<Disk>,
    /// Its words stay the same until there is room again, since checks and queues publish them.
    pub full: watch::Sender<Option<String>>,
    /// When eviction was last found not to help. It is held during a measurement.
    counted: Mutex<Option<Instant>>,
}

impl DiskGauge {
    pub fn new(disk: Arc<Disk>) -> Self {
        Self { disk, full: watch::Sender::new(None), counted: Mutex::default() }
    }

    pub fn is_full(&self) -> bool {
        self.full.borrow().is_some()
    }

    /// False while [`Self::measure`] would find nothing to do, which takes one system call to tell.
    pub fn needs_measuring(&self) -> bool {
        self.is_full() || self.is_under_floor()
    }

    /// Evicts if that helps, and tells whether the disk is full.
    pub async fn measure(&self) -> bool {
        if !self.needs_measuring() {
            return false;
        }

        let mut counted = self.counted.lock().await;
        // An eviction that fails says so each time.
        if self.is_full() && self.is_under_floor() {
            if counted.is_some_and(|counted| counted.elapsed() < RECOUNT_EVERY) {
                return true;
            }
            *counted = Some(Instant::now());
            if self.disk.free().saturating_add(self.disk.reclaimable(Reach::History).await) < self.disk.floor() {
                return true;
            }
        }

        let why = self.disk.make_room(0).await.err().map(|cause| match cause {
            Cause::Disk(why) => why,
            other => other.to_string(),
        });
        let is_full = why.is_some();
        if is_full != self.is_full() {
            self.full.send_replace(why);
        }
        is_full
    }

    fn is_under_floor(&self) -> bool {
        self.disk.free() < self.disk.floor()
    }
}
