//! One repository's part of `state.json`: what the runner has seen, and what it still owes.
//!
//! Every release reads version 1, so a new field is optional and no field goes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::board::Board;
use crate::check::Target;
use crate::firing::Fired;
use crate::ledger::SecretRecord;
use crate::names::{ClaimKey, RefName, SandboxName};
use crate::oid::Oid;
use crate::queue::Queue;
use crate::report::{LastResults, Outbox};
use crate::time::Timestamp;

/// Branches and tags, each with the commit that it leads to.
pub type Tips = BTreeMap<RefName, Oid>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RepoState {
    /// The branches and tags as last planned for. `None` before first sight.
    pub(crate) refs: Option<Arc<Tips>>,
    /// Those that have been deleted, so that one that comes back is not taken for news.
    #[serde(default)]
    pub(crate) deleted: Arc<BTreeMap<RefName, DeletedRef>>,
    /// By branch and name, the workflows with `paths` of which its tip's checks do not tell the latest run.
    #[serde(default)]
    pub(crate) left_out: BTreeMap<RefName, LeftOut>,
    /// The default branch, while the repository's `HEAD` does not name it.
    pub(crate) guessed_default: Option<RefName>,
    #[serde(default)]
    pub(crate) has_had_default: bool,
    /// The head that each open pull was last planned at.
    pub(crate) pulls: BTreeMap<u64, Oid>,
    /// The last request that has been acted on.
    pub(crate) requests: Option<Oid>,
    pub(crate) secrets: BTreeMap<String, LastSealed>,
    /// The blob of the last `trust.yml` that could be used.
    pub(crate) trust: Option<Oid>,
    pub(crate) queues: BTreeMap<RefName, Queue>,
    pub(crate) board: Board,
    /// The place of each deploy that a claims record tells of, in the order of events as this runner saw them.
    #[serde(default)]
    pub(crate) deploys: BTreeMap<ClaimKey, u64>,
    #[serde(default, skip_serializing_if = "Outbox::is_empty")]
    pub(crate) reports: Outbox,
    /// Kept only by a runner that reports.
    #[serde(default, skip_serializing_if = "LastResults::is_empty")]
    pub(crate) last_results: LastResults,
    /// By the default branch's [`crate::firing::groups`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) schedules: BTreeMap<String, Fired>,
    clock: u64,
}

impl RepoState {
    /// Those that a start must not clear away, since their runs may be resumed.
    pub fn sandboxes(&self) -> impl Iterator<Item = SandboxName> {
        self.board.iter().filter_map(|work| Some(work.sandbox()?.name.clone()))
    }

    /// Always grows. It follows the time, so that it does so even after the state is restored from a backup.
    pub(crate) fn tick(&mut self, now: Timestamp) -> u64 {
        self.clock = now.millis().max(self.clock + 1);
        self.clock
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DeletedRef {
    pub commit: Oid,
    /// From [`RepoState::tick`]. The oldest are forgotten first.
    pub order: u64,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LatestRun {
    pub target: Target,
    pub standing: RunStanding,
}

/// The latest runs of the workflows that `paths` left out at a branch's tip, by name.
pub(crate) type LeftOut = BTreeMap<String, LatestRun>;

/// What a workflow's latest run means for a later commit that its `paths` leave out.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum RunStanding {
    Passed,
    /// It is left to finish.
    Pending,
    MayHaveDeployed,
    Due,
}

/// The latest record that was ever accepted for a sealed name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LastSealed {
    pub sequence: u64,
    /// `None` for a removal.
    pub refs: Option<Vec<String>>,
}

impl From<&SecretRecord> for LastSealed {
    fn from(record: &SecretRecord) -> Self {
        Self { sequence: record.sequence, refs: record.sealed.as_ref().map(|sealed| sealed.refs.clone()) }
    }
}
