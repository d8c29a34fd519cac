//! The git remote: its refs, and what can go wrong with it.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use knotless_core::check::Check;
use knotless_core::claims::Claims;
use knotless_core::names::{RefName, RunnerName};
use knotless_core::oid::Oid;
use knotless_core::record::Profile;
use knotless_core::state::Tips;

use crate::git::oid_of;
use crate::records::{ChecksTree, Stored};

#[derive(Default)]
pub struct Remote {
    pub refs: Refs,
    /// What it held before it was emptied.
    pub backup: Option<Refs>,
    /// Every commit of a record that anybody has made.
    stored: HashMap<Oid, Rc<Stored>>,
    pub is_down: bool,
    pub faults: BTreeMap<Lane, PushFault>,
    /// The most bytes of logs that it takes in one push.
    pub size_limit: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Refs {
    pub head: Option<RefName>,
    pub tips: Arc<Tips>,
    pub requests: Option<Oid>,
    pub claims: Option<Oid>,
    pub checks: BTreeMap<RunnerName, Oid>,
    pub logs: BTreeMap<RunnerName, Oid>,
}

/// A kind of push that a runner makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Claims,
    Checks,
    Logs,
    Outcomes,
    Landing,
}

impl Lane {
    pub const ALL: [Self; 5] = [Self::Claims, Self::Checks, Self::Logs, Self::Outcomes, Self::Landing];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PushFault {
    Refused,
    /// The next push is refused, and no other.
    RefusedOnce,
    /// A hook holds each push for so long. The pusher may give up first, and the push then arrives all the same.
    Slow(Duration),
    AnswerLost,
    /// The connection breaks before the push has arrived.
    Cut,
}

/// One ref that a runner pushes to.
#[derive(Clone, Debug)]
pub enum Slot {
    Branch(RefName),
    Requests,
    Claims,
    Checks(RunnerName),
    Logs(RunnerName),
}

impl Slot {
    pub fn lane(&self) -> Lane {
        match self {
            Self::Branch(_) => Lane::Landing,
            Self::Requests => Lane::Outcomes,
            Self::Claims => Lane::Claims,
            Self::Checks(_) => Lane::Checks,
            Self::Logs(_) => Lane::Logs,
        }
    }
}

impl Refs {
    pub fn get(&self, slot: &Slot) -> Option<&Oid> {
        match slot {
            Slot::Branch(name) => self.tips.get(name),
            Slot::Requests => self.requests.as_ref(),
            Slot::Claims => self.claims.as_ref(),
            Slot::Checks(runner) => self.checks.get(runner),
            Slot::Logs(runner) => self.logs.get(runner),
        }
    }

    pub fn set(&mut self, slot: Slot, oid: Oid) {
        match slot {
            Slot::Branch(name) => Arc::make_mut(&mut self.tips).insert(name, oid),
            Slot::Requests => self.requests.replace(oid),
            Slot::Claims => self.claims.replace(oid),
            Slot::Checks(runner) => self.checks.insert(runner, oid),
            Slot::Logs(runner) => self.logs.insert(runner, oid),
        };
    }
}

impl Remote {
    pub fn store(&mut self, content: Stored) -> Oid {
        let oid = oid_of(("record", self.stored.len()));
        self.stored.insert(oid.clone(), Rc::new(content));
        oid
    }

    pub fn stored(&self, oid: &Oid) -> Option<&Stored> {
        self.stored.get(oid).map(|stored| &**stored)
    }

    pub fn checks_tree(&self, head: Option<&Oid>) -> Option<&ChecksTree> {
        if let Stored::Checks(tree) = self.stored(head?)? { Some(tree) } else { None }
    }

    /// Every runner's, with no look at who signed them.
    pub fn checks(&self) -> impl Iterator<Item = &Check> {
        let trees = self.refs.checks.values().filter_map(|head| self.checks_tree(Some(head)));
        trees.flat_map(|tree| tree.commits.values()).filter_map(|record| record.body()).flat_map(|checks| &checks.0)
    }

    pub fn checks_of(&self, commit: &Oid) -> impl Iterator<Item = &Check> {
        self.checks_in(&self.refs, commit)
    }

    pub fn checks_in<'a>(&'a self, refs: &'a Refs, commit: &Oid) -> impl Iterator<Item = &'a Check> {
        let trees = refs.checks.values().filter_map(|head| self.checks_tree(Some(head)));
        trees.filter_map(|tree| tree.commits.get(commit)?.body()).flat_map(|checks| &checks.0)
    }

    pub fn profiles(&self) -> impl Iterator<Item = &Profile> {
        self.refs.checks.values().filter_map(|head| self.checks_tree(Some(head))?.profile.as_ref()?.body())
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claims> {
        let stored = self.refs.claims.as_ref().and_then(|head| self.stored(head));
        let files = stored.and_then(|stored| if let Stored::Claims(files) = stored { Some(files) } else { None });
        files.into_iter().flat_map(|files| files.values()).filter_map(|record| record.body())
    }

    /// How much of a check's log it has.
    pub fn log_bytes(&self, check: &Check) -> Option<u64> {
        let Stored::Logs(logs) = self.stored(self.refs.logs.get(&check.runner)?)? else { return None };
        logs.get(check.log.as_ref()?.path.as_str()).copied()
    }
}
