//! One check on the board. Its stage changes only through the transitions here.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cause::{Cause, Kind, Verdict};
use crate::check::{Check, CheckId, Phase, Relations, Span};
use crate::names::{RefName, RunnerName, SandboxName};
use crate::oid::Oid;
use crate::plan::Rules;
use crate::time::{self, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Work {
    pub check: Check,
    pub source: Source,
    pub rules: Rules,
    /// Grows with each event that the runner sees, so it tells the order in which a ref moved.
    pub order: u64,
    stage: Stage,
    /// A `finish` step has started.
    pub finishing: bool,
    /// This attempt is the one retry after an accident.
    pub retried: bool,
    /// Why a started run should end early.
    pub cancel: Option<Verdict>,
    /// The attempt that a push or a maintainer asked for, of which this one may be a repeat. Of that attempt and
    /// all later ones, only one may deploy. The first release stored none.
    #[serde(default)]
    pub asked_attempt: Option<u32>,
    /// Of its latest start, if the executor's sandboxes outlive the runner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sandbox: Option<LastingSandbox>,
    /// A pusher asked for it, so it gets no secrets even if some have been granted since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub without_secrets: bool,
    /// For how long its sandbox is kept if a step fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Duration>,
    #[serde(default)]
    pub told: Told,
}

/// How far others have been told of it, by this runner or another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Told {
    #[default]
    Nothing,
    Pending,
    Result,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastingSandbox {
    pub name: SandboxName,
    pub asked: Timestamp,
}

/// What the steps see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub commit: Oid,
    pub merge: Option<Merge>,
}

/// What a pull or a batch was merged onto.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Merge {
    #[serde(rename = "ref")]
    pub git_ref: RefName,
    pub base: Oid,
    pub pulls: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Waiting,
    /// Another runner has claimed it.
    Elsewhere(RunnerName),
    /// Stored before a sandbox is made, so that a restart knows what a kill broke.
    Started,
    /// Kept until it is published.
    Ended,
    /// Ended by the dead credentials with this fingerprint, or by [`FULL_DISK`], and kept to be retried after that.
    Parked(String),
    /// Another runner has settled it. Whatever we published of it is to be taken back.
    Yielded,
}

/// In [`Stage::Parked`], where no fingerprint looks like it.
pub const FULL_DISK: &str = "a full disk";

impl Source {
    pub fn pushed(commit: &Oid) -> Self {
        Self { commit: commit.clone(), merge: None }
    }
}

impl Work {
    pub fn new(check: Check, source: Source, rules: Rules, order: u64) -> Self {
        Self {
            check,
            source,
            rules,
            order,
            stage: Stage::Waiting,
            finishing: false,
            retried: false,
            cancel: None,
            asked_attempt: None,
            sandbox: None,
            without_secrets: false,
            hold: None,
            told: Told::Nothing,
        }
    }

    pub fn id(&self) -> &CheckId {
        &self.check.id
    }

    pub fn stage(&self) -> &Stage {
        &self.stage
    }

    pub fn relations(&self) -> Relations {
        let pulls = self.source.merge.as_ref().map(|merge| merge.pulls.clone());
        Relations { after: self.rules.after.clone(), pulls: pulls.unwrap_or_default() }
    }

    /// Where a started run can be taken up again.
    pub fn sandbox(&self) -> Option<&LastingSandbox> {
        self.sandbox.as_ref().filter(|_| self.is_started())
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.stage, Stage::Waiting)
    }

    pub fn is_started(&self) -> bool {
        matches!(self.stage, Stage::Started)
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.stage, Stage::Waiting | Stage::Elsewhere(_) | Stage::Started)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended | Stage::Parked(_))
    }

    pub fn has_yielded(&self) -> bool {
        matches!(self.stage, Stage::Yielded)
    }

    pub fn parked_by(&self) -> Option<&str> {
        if let Stage::Parked(fault) = &self.stage { Some(fault) } else { None }
    }

    /// A later attempt at the same check, in the same place in the order.
    pub fn repeat(&self, attempt: u32, now: Timestamp) -> Self {
        Self {
            retried: self.retried,
            asked_attempt: self.asked_attempt.or(Some(self.id().attempt)),
            without_secrets: self.without_secrets,
            hold: self.hold,
            ..Self::new(self.queued(attempt, now), self.source.clone(), self.rules.clone(), self.order)
        }
    }

    fn queued(&self, attempt: u32, created: Timestamp) -> Check {
        let unguarded = self.check.unguarded && (self.without_secrets || !self.rules.may_deploy);
        Check { unguarded, ..Check::queued(CheckId { attempt, ..self.id().clone() }, &self.check.runner, created) }
    }

    pub fn set_reason(&mut self, reason: &str) {
        if self.check.reason != reason {
            self.check.reason = reason.to_owned();
        }
    }

    pub fn start(&mut self, now: Timestamp, lasting: Option<SandboxName>) {
        debug_assert!(self.is_waiting());
        self.check.sandbox.clone_from(&lasting);
        self.sandbox = lasting.map(|name| LastingSandbox { name, asked: now });
        let duration_ms = time::millis(now.since(self.check.created));
        self.check.timeline = vec![Span { phase: Phase::Waiting, duration_ms }];
        self.set_reason("starting");
        self.stage = Stage::Started;
    }

    /// For a run that only its published record tells of, which may lag behind what it did.
    pub fn take_as_started(&mut self, record: Check) {
        debug_assert!(self.is_pending());
        self.check = Check { exposed: record.exposed || self.rules.may_deploy, ..record };
        self.sandbox = None;
        self.stage = Stage::Started;
    }

    /// For a run in which no step began, or one that another runner has let go.
    pub fn wait_again(&mut self) {
        debug_assert!(self.is_pending());
        self.check = self.queued(self.id().attempt, self.check.created);
        self.stage = Stage::Waiting;
        if let Some(verdict) = self.cancel.take() {
            self.end(verdict);
        }
    }

    pub fn leave_to(&mut self, runner: &RunnerName) {
        debug_assert!(self.is_pending() && !self.is_started());
        if !matches!(&self.stage, Stage::Elsewhere(holder) if holder == runner) {
            self.check.reason = format!("claimed by the runner {runner}");
            self.stage = Stage::Elsewhere(runner.clone());
        }
    }

    pub fn give_way(&mut self) {
        debug_assert!(self.is_pending());
        self.stage = Stage::Yielded;
    }

    pub fn end(&mut self, verdict: impl Into<Verdict>) {
        debug_assert!(self.is_pending());
        self.check.end(verdict.into());
        self.stage = Stage::Ended;
    }

    pub(super) fn park(&mut self, fault: &str) {
        debug_assert!(self.has_ended());
        self.stage = Stage::Parked(fault.to_owned());
    }

    /// Its result stands, and it is no longer kept for a retry.
    pub fn unpark(&mut self) {
        debug_assert!(self.has_ended());
        self.stage = Stage::Ended;
    }

    /// A started run, ours or another's, is only asked to end.
    pub fn cancel(&mut self, cause: Cause) {
        // A `finish` step holds off a newer commit, but not the closing of its pull or the end of its batch.
        let is_pushed = self.id().target.pushed_ref().is_some();
        let is_spared = self.finishing && (is_pushed || cause.kind() == Kind::Superseded);
        match self.stage {
            Stage::Waiting => self.end(cause),
            Stage::Started | Stage::Elsewhere(_) if !is_spared && self.cancel.is_none() => {
                self.cancel = Some(cause.into());
            }
            Stage::Parked(_) => self.unpark(),
            _ => {}
        }
    }

    /// On somebody's request, which even a `finish` step does not hold off. It also ends a hold.
    pub fn call_off(&mut self) {
        self.hold = None;
        match self.stage {
            Stage::Started | Stage::Elsewhere(_) => drop(self.cancel.get_or_insert(Cause::Cancelled.into())),
            _ => self.cancel(Cause::Cancelled),
        }
    }

    pub(super) fn precedes(&self, other: &Self) -> bool {
        self.order < other.order && self.id().is_in_line_with(other.id())
    }
}
