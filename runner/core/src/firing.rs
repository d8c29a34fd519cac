//! When a schedule has fired, and so when it next may.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::oid::Oid;
use crate::time::Timestamp;
use crate::workflow::{Parsed, Schedule};

/// A clock that is further behind the last firing is believed, or one wrong reading could silence a schedule for years.
const CLOCK_STEP: Duration = Duration::from_secs(3600);
const REMEMBERED: usize = 32;

/// Among several runners, the first to put it in the claims decides the commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Firing {
    /// A key of [`groups`].
    pub schedule: String,
    pub time: Timestamp,
    pub commit: Oid,
    /// For a runner that has missed them, and whose clock has yet to reach them.
    pub earlier: Vec<Timestamp>,
}

/// The workflows that fire together: one file's cells, and those with the same schedule that `after` joins to them.
pub struct Group<'a> {
    pub schedule: &'a Schedule,
    pub workflows: Vec<&'a Parsed>,
}

/// By the schedule's text and the group's first file.
pub fn groups(files: &[Parsed]) -> BTreeMap<String, Group<'_>> {
    fn schedule_of(file: &Parsed) -> Option<&Schedule> {
        file.workflow.as_ref()?.on.schedule.as_ref()
    }
    let waits_for =
        |one: &Parsed, other: &Parsed| one.workflow.as_ref().is_some_and(|one| one.after.contains(&other.name));

    let mut left: Vec<_> = files.iter().filter(|file| schedule_of(file).is_some()).collect();
    let mut groups = BTreeMap::new();
    while let Some((first, schedule)) = left.first().and_then(|first| Some((*first, schedule_of(first)?))) {
        let (mut workflows, mut next) = (vec![left.remove(0)], 0);
        while let Some(&member) = workflows.get(next) {
            let joins = |other: &mut &Parsed| {
                other.file == member.file
                    || schedule_of(other) == Some(schedule) && (waits_for(member, other) || waits_for(other, member))
            };
            workflows.extend(left.extract_if(.., joins));
            next += 1;
        }
        // A broken file may have had this schedule, so what comes after it must not run without it.
        let broken =
            files.iter().filter(|file| file.workflow.is_none() && workflows.iter().any(|one| waits_for(one, file)));
        workflows.extend(broken.collect::<Vec<_>>());
        groups.insert(format!("{} in {}", schedule.text(), first.file), Group { schedule, workflows });
    }
    groups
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

    pub fn times(&self) -> &[Timestamp] {
        &self.times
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
