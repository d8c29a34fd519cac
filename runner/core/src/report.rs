//! What a runner tells others: the operator's command, and the git host.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::check::{Check, CheckId, Event, Status};
use crate::names::RefName;
use crate::oid::Oid;
use crate::state::Tips;
use crate::time::Timestamp;

/// Each has its own queue, so that one which fails holds up no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    Command,
    /// The git host's API, and the removal of branches, which must follow what it is told of their pulls.
    Host,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Report {
    Check(CheckReport),
    Outcome(OutcomeReport),
    /// If it is still at that head.
    DeleteBranch {
        branch: RefName,
        head: Oid,
    },
}

/// A check that is pending or has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckReport {
    pub id: CheckId,
    pub status: Status,
    pub reason: String,
    pub previous: Option<Status>,
    /// Those that bear its status. A host has not seen a batch's commit, so for that they are its pulls' heads.
    pub commits: Vec<Oid>,
}

/// A pull that has left its queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutcomeReport {
    pub pull: u64,
    /// The nonce of the request to queue it.
    pub request: String,
    pub base: RefName,
    pub branch: RefName,
    pub head: Oid,
    /// Its squash commit, unless it was ejected.
    pub landed: Option<Oid>,
    /// Its title, or why it was ejected.
    pub reason: String,
}

impl Report {
    /// The same on every runner.
    pub fn key(&self) -> String {
        match self {
            Self::Check(check) if check.status.has_ended() => format!("{} {}", check.status, check.id.key()),
            Self::Check(check) => format!("pending {}", check.id.key()),
            Self::Outcome(OutcomeReport { request, landed: Some(_), .. }) => format!("landed {request}"),
            Self::Outcome(OutcomeReport { request, .. }) => format!("ejected {request}"),
            Self::DeleteBranch { branch, head } => format!("delete {branch} {head}"),
        }
    }

    /// Whether it can be tried in place of an earlier one that keeps failing.
    pub fn may_overtake(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            // The earlier status would cover the later.
            (Self::Check(one), Self::Check(other)) => {
                one.id.workflow != other.id.workflow || !one.commits.iter().any(|commit| other.commits.contains(commit))
            }
            // A removal goes to git and not to the API, so neither tells of the other.
            _ => matches!(self, Self::DeleteBranch { .. }) == matches!(earlier, Self::DeleteBranch { .. }),
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Check(check) => format!("the report of {}", check.id),
            Self::Outcome(outcome) => format!("the report of pull #{}", outcome.pull),
            Self::DeleteBranch { branch, .. } => format!("the removal of {branch}"),
        }
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owed {
    pub report: Report,
    pub since: Timestamp,
}

/// The reports that have yet to be delivered, oldest first. Shared, since the state is copied and compared often.
pub type Outbox = BTreeMap<Channel, Arc<VecDeque<Owed>>>;

/// By ref, and then by kind of event and workflow. A cancelled check is no result.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LastResults(Arc<BTreeMap<RefName, BTreeMap<String, Status>>>);

impl LastResults {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives the one before it.
    pub fn note(&mut self, Check { id, status, .. }: &Check) -> Option<Status> {
        let event = if id.target.event == Event::Asked { Event::Push } else { id.target.event };
        let (git_ref, name) = (&id.target.git_ref, format!("{event} {}", id.workflow));
        let previous = self.0.get(git_ref).and_then(|results| results.get(&name)).copied();
        if status.has_ended() && *status != Status::Cancelled && previous != Some(*status) {
            Arc::make_mut(&mut self.0).entry(git_ref.clone()).or_default().insert(name, *status);
        }
        previous
    }

    pub fn has_push(&self, git_ref: &RefName, workflow: &str) -> bool {
        self.0.get(git_ref).is_some_and(|results| results.contains_key(&format!("{} {workflow}", Event::Push)))
    }

    pub fn keep_only(&mut self, tips: &Tips) {
        if self.0.keys().any(|name| !tips.contains_key(name)) {
            Arc::make_mut(&mut self.0).retain(|name, _| tips.contains_key(name));
        }
    }
}
