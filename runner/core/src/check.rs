//! A check: one attempt at one workflow, as it is stored and published.

mod target;

use std::fmt::{self, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::target::{Event, Target};
pub use crate::cause::Status;
use crate::cause::{Kind, Verdict};
use crate::names::{ClaimKey, RunnerName, SandboxName};
use crate::oid::Oid;
use crate::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    #[serde(flatten)]
    pub id: CheckId,
    pub runner: RunnerName,
    pub status: Status,
    pub reason: String,
    /// Absent until the check has ended.
    pub cause: Option<Kind>,
    /// On its runner's clock.
    pub created: Timestamp,
    /// It was handed a secret or started a `finish` step, so it may have deployed something.
    pub exposed: bool,
    /// It ended for a fault of the runner's side, though its cause can also be a commit's own doing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outage: bool,
    pub timeline: Vec<Span>,
    pub steps: Vec<StepResult>,
    /// Once it has begun. It is no step, and its failure is not the check's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<Box<StepResult>>,
    /// Where its services' output starts in the log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub services_offset: Option<u64>,
    pub log: Option<LogRef>,
    /// Why `log` stops short of the whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_note: Option<String>,
    /// The size of the archive that its runner keeps.
    pub artifacts: Option<u64>,
    /// It is a push's or a pull's, with no secret and no `finish` step, so any pusher may cancel or rerun it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unguarded: bool,
    /// Where `attach` finds it, while it runs or is held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<SandboxName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_until: Option<Timestamp>,
    /// Among several runners: this one has undertaken to report it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reported: bool,
}

impl Check {
    pub fn queued(id: CheckId, runner: &RunnerName, created: Timestamp) -> Self {
        Self {
            id,
            runner: runner.clone(),
            status: Status::Queued,
            reason: "waiting for a free slot".to_owned(),
            cause: None,
            created,
            exposed: false,
            outage: false,
            timeline: Vec::new(),
            steps: Vec::new(),
            stop: None,
            services_offset: None,
            log: None,
            log_note: None,
            artifacts: None,
            unguarded: false,
            sandbox: None,
            held_until: None,
            reported: false,
        }
    }

    pub fn log_offsets_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        let steps = self.steps.iter_mut().chain(self.stop.as_deref_mut());
        steps.flat_map(|step| &mut step.log_offset).chain(&mut self.services_offset)
    }

    pub fn end(&mut self, verdict: Verdict) {
        for step in self.steps.iter_mut().chain(self.stop.as_deref_mut()) {
            step.status = match step.status {
                StepStatus::Queued => StepStatus::Skipped,
                StepStatus::Running if verdict.status == Status::Cancelled => StepStatus::Cancelled,
                StepStatus::Running => StepStatus::Error,
                ended => ended,
            };
        }
        self.sandbox = None;
        self.status = verdict.status;
        self.cause = Some(verdict.kind);
        self.reason = verdict.reason;
    }

    /// From its creation, as far as it is on record.
    pub fn duration(&self) -> Duration {
        let spans = self.timeline.iter().map(|span| span.duration_ms);
        Duration::from_millis(spans.chain(self.steps.iter().map(|step| step.duration_ms)).fold(0, u64::saturating_add))
    }

    /// It did not pass, and nothing in its commit is to blame.
    pub fn is_blameless(&self) -> bool {
        self.outage || self.cause.is_some_and(Kind::is_blameless)
    }

    /// Whoever wrote this had given it a slot, and so knows what it did.
    pub fn was_started(&self) -> bool {
        !self.timeline.is_empty()
    }

    /// Which record to believe when several runners have written of one workflow: the highest. What a runner says
    /// of its own run beats what another says on its behalf.
    pub fn precedence(&self) -> (u32, u8) {
        let weight = match (self.status, self.cause) {
            (_, Some(Kind::NoRunner)) => 0,
            (Status::Queued, _) => 1,
            (Status::Running, _) => 2,
            (_, Some(Kind::RunnerLost)) => 3,
            (Status::Cancelled, _) if !self.was_started() => 3,
            _ => 4,
        };
        (self.id.attempt, weight)
    }
}

/// What a check's plan says of others, and its record does not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Relations {
    /// The workflows that it waits for at its own commit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    /// Those whose changes its steps see: a pull itself, or all of a batch's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pulls: Vec<u64>,
}

/// The accepted check of one workflow, among records of any.
pub fn latest<'a>(checks: impl IntoIterator<Item = &'a Check>, target: &Target, workflow: &str) -> Option<&'a Check> {
    let matching = checks.into_iter().filter(|check| check.id.workflow == workflow && check.id.target == *target);
    matching.max_by_key(|check| check.precedence())
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CheckId {
    #[serde(flatten)]
    pub target: Target,
    pub workflow: String,
    pub attempt: u32,
}

impl CheckId {
    pub fn next(&self) -> Self {
        Self { attempt: self.attempt.saturating_add(1), ..self.clone() }
    }

    /// Text that is the same for this check on every runner, and different for any other.
    pub fn key(&self) -> ClaimKey {
        let Target { event, git_ref, pull, commit } = &self.target;
        // Each poll makes many, so this one is not grown piece by piece.
        let mut key = String::with_capacity(git_ref.len() + self.workflow.len() + 100);
        let _ = match event {
            Event::Schedule(time) => write!(key, "{event}@{}", time.millis()),
            _ => write!(key, "{event}"),
        };
        let _ = write!(key, " {git_ref} {} {commit} {} {}", pull.unwrap_or(0), self.attempt, self.workflow);
        key.into()
    }

    /// Whether both are attempts at the same check.
    pub fn is_attempt_beside(&self, other: &Self) -> bool {
        self.workflow == other.workflow && self.target == other.target
    }

    /// Whether both run one workflow for the same ref, pull or queue, at whatever commit.
    pub fn is_in_line_with(&self, other: &Self) -> bool {
        self.workflow == other.workflow && self.target.shares_subject_with(&other.target)
    }
}

impl fmt::Display for CheckId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} for {}", self.workflow, self.target)?;
        if self.attempt > 1 { write!(f, " (attempt {})", self.attempt) } else { Ok(()) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StepResult {
    pub name: String,
    pub status: StepStatus,
    pub duration_ms: u64,
    /// Where its part of the log starts.
    pub log_offset: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepStatus {
    Queued,
    Running,
    Success,
    Failure,
    Error,
    Cancelled,
    Skipped,
}

/// Time that a run spent on something other than a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Span {
    pub phase: Phase,
    pub duration_ms: u64,
}

/// In the order in which they come. The steps lie between `Checkout` and `Stop`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Waiting,
    Scheduling,
    Image,
    Cache,
    Checkout,
    Stop,
    Saving,
}

/// The published part of a log. The check's signature covers it through the hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogRef {
    pub path: String,
    pub bytes: u64,
    pub sha256: String,
    /// The tree that holds just these bytes, by which a reader fetches this log alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree: Option<Oid>,
}

macro_rules! display_as_stored {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

display_as_stored!(Status, StepStatus, Phase);
