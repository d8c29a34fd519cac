//! When a schedule has fired, and so when it next may.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::oid::Oid;
use crate::time::Timestamp;

/// A clock that is further behind the last firing is believed, or one wrong reading could silence a schedule for years.
const CLOCK_STEP: Duration = Duration::from_secs(3600);
const REMEMBERED: usize = 32;

/// Among several runners, the first to put it in the claims decides the commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Firing {
    /// [`crate::workflow::Schedule::text`].
    pub schedule: String,
    pub time: Timestamp,
    pub commit: Oid,
}

/// What a runner knows of one schedule's past.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fired {
    /// Only a later time is due.
    since: Timestamp,
    /// In the order in which they were noted.
    times: Vec<Timestamp>,
}

impl Fired {
    pub fn first_seen(now: Timestamp) -> Self {
        Self { since: now, times: Vec::new() }
    }

    pub fn follow_clock(&mut self, now: Timestamp) {
        if self.since > now + CLOCK_STEP {
            self.since = now;
        }
    }

    pub fn has(&self, time: Timestamp) -> bool {
        self.times.contains(&time)
    }

    pub fn is_due(&self, time: Timestamp) -> bool {
        time > self.since && !self.has(time)
    }

    /// The times that are `listed` in the claims are never forgotten, or they would be news again.
    pub fn note(&mut self, time: Timestamp, listed: &[Timestamp]) {
        self.since = self.since.max(time);
        self.times.retain(|other| *other != time);
        self.times.push(time);
        let old = self.times.len().saturating_sub(REMEMBERED);
        self.times.extract_if(..old, |time| !listed.contains(time)).count();
    }
}
