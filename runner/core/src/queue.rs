//! The merge queue of one base branch, as a state machine.
//!
//! It is shown the world and names one move. A move is named again until the world shows it done, and the machine's
//! own memory only speeds up the search for a culprit, so a crash at any point loses nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cause::{Cause, Kind};
use crate::check::{Check, Status};
use crate::names::RefName;
use crate::oid::{Oid, short_ref};
use crate::request::{Outcome, Proposal};

/// How often a check may end in an `error` that its commit can have caused, before the queue gives up on it.
pub const ATTEMPTS: usize = 3;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub batch: Option<Batch>,
    /// The latest batch, kept after its end for `checks --queue`.
    pub last: Option<Batch>,
    /// Why the remote refused to take `batch`.
    refusal: Option<String>,
    /// What is left of a batch that failed.
    suspects: Vec<Entry>,
    /// The pulls of that batch that have since landed.
    cleared: Vec<u64>,
}

/// One queue request.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    pub pull: u64,
    /// The request's nonce.
    pub request: String,
    pub head: Oid,
}

impl Entry {
    /// The last line of its squash commit, by which any runner can tell that it has landed.
    pub fn trailer(&self) -> String {
        format!("Knotless-Pull: {} {}", self.pull, self.request)
    }
}

/// Enough for any runner to build the very same commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    #[serde(rename = "ref")]
    pub git_ref: RefName,
    pub base: Oid,
    pub members: Vec<Entry>,
    /// By pull, the commits of its history that earlier squashes brought to `base`. A runner that lacks a head that
    /// has landed could not work them out.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub landed: BTreeMap<u64, Vec<Oid>>,
    /// The commits' date, in seconds since 1970.
    pub time: u64,
    pub commit: Oid,
}

impl Batch {
    /// With no pull yet.
    pub fn on(git_ref: &RefName, base: &Oid, time: u64) -> Self {
        let (members, landed) = Default::default();
        Self { git_ref: git_ref.clone(), base: base.clone(), members, landed, time, commit: base.clone() }
    }

    /// Puts a pull's squash commit on top.
    pub fn add(&mut self, candidate: &Candidate, squash: Oid) {
        self.commit = squash;
        self.members.push(candidate.entry.clone());
        if !candidate.landed.is_empty() {
            self.landed.insert(candidate.entry.pull, candidate.landed.clone());
        }
    }

    /// The commits whose changes the top has, though its history lacks them. The candidate is merged from these.
    pub fn squashed_before<'a>(&'a self, candidate: &'a Candidate) -> Vec<&'a Oid> {
        self.members.iter().map(|member| &member.head).chain(&candidate.landed).collect()
    }
}

/// A pull that is to be squashed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Candidate {
    pub entry: Entry,
    pub proposal: Proposal,
    /// See [`Batch::landed`].
    pub landed: Vec<Oid>,
    /// The heads whose squashes are in its own history. Those squashes have named their authors.
    pub credited: Vec<Oid>,
}

pub struct Situation<'a> {
    pub git_ref: &'a str,
    /// The base branch's tip, unless the branch is gone.
    pub tip: Option<&'a Oid>,
    /// In queue order.
    pub candidates: &'a [(Entry, Standing)],
    /// Of the checks of [`Queue::batch`].
    pub checks: Judgement,
    pub batch_max: usize,
}

/// What is known of a queued pull by itself.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// The base holds its squash commit.
    Landed(Oid),
    /// Its branch is no longer at the head that was queued.
    Moved(Option<Oid>),
    Conflicts(Vec<String>),
    /// Merging it would change nothing.
    Empty,
    Preflight(Judgement),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    Wait,
    Conclude(Vec<(Entry, Outcome)>),
    /// Squash these onto the tip, leaving out any that conflict with one before it, and call [`Queue::built`].
    Build(Vec<Entry>),
    /// Fast-forward the branch. If the remote goes on refusing, call [`Queue::refused`].
    Land(Batch),
}

impl Queue {
    pub fn next(&mut self, situation: &Situation) -> Move {
        let mut outcomes = Vec::new();
        for (index, (entry, standing)) in situation.candidates.iter().enumerate() {
            // It may undo a pull that it is stacked on, and so change something once that one has landed.
            let is_early = *standing == Standing::Empty && outcomes.len() < index;
            outcomes.extend(settled(standing, situation).filter(|_| !is_early).map(|outcome| (entry.clone(), outcome)));
        }
        for (entry, outcome) in &outcomes {
            let has_landed = matches!(outcome, Outcome::Merged(_));
            if has_landed && self.suspects.contains(entry) && !self.cleared.contains(&entry.pull) {
                self.cleared.push(entry.pull);
            }
        }
        if !outcomes.is_empty() {
            return Move::Conclude(outcomes);
        }

        let ready =
            |entry: &Entry| situation.candidates.contains(&(entry.clone(), Standing::Preflight(Judgement::Passed)));
        self.batch.take_if(|batch| Some(&batch.base) != situation.tip || !batch.members.iter().all(ready));
        if let Some(batch) = &self.batch {
            let Some(fault) = self.fault(situation) else {
                return if situation.checks == Judgement::Passed { Move::Land(batch.clone()) } else { Move::Wait };
            };
            // Only a batch of its own ever ejects a pull.
            if let [culprit] = &batch.members[..] {
                self.suspects.clear();
                return Move::Conclude(vec![(culprit.clone(), Outcome::Ejected(fault))]);
            }
            self.suspects = batch.members.clone();
            self.batch = None;
        }
        self.suspects.retain(ready);
        if !self.suspects.is_empty() {
            return Move::Build(self.suspects[..(self.suspects.len() / 2).max(1)].to_vec());
        }
        self.cleared.clear();
        let entries = situation.candidates.iter().map(|(entry, _)| entry.clone());
        let members: Vec<_> = entries.filter(ready).take(situation.batch_max).collect();
        if members.is_empty() { Move::Wait } else { Move::Build(members) }
    }

    pub fn built(&mut self, batch: Batch) {
        self.last = Some(batch.clone());
        self.batch = Some(batch);
        self.refusal = None;
    }

    pub fn refused(&mut self, why: String) {
        self.refusal = Some(why);
    }

    /// For a refusal that could not be acted on at once, and may have passed since.
    pub fn forget_refusal(&mut self) {
        self.refusal = None;
    }

    fn fault(&self, situation: &Situation) -> Option<String> {
        let base = short_ref(situation.git_ref);
        match (&self.refusal, &situation.checks) {
            (Some(why), _) => Some(format!("the remote refused the landing on {base}: {why}")),
            (_, Judgement::Failed(why)) if self.cleared.is_empty() => {
                Some(format!("fails when squashed onto {base}: {why}"))
            }
            (_, Judgement::Failed(why)) => {
                let others: Vec<_> = self.cleared.iter().map(|pull| format!("#{pull}")).collect();
                Some(format!(
                    "fails when squashed onto {base} together with {}, which landed first: {why}",
                    others.join(", ")
                ))
            }
            (_, Judgement::Broken(why)) => Some(format!("its batch could not be checked: {why}")),
            (_, Judgement::Pending | Judgement::Passed) => None,
        }
    }
}

fn settled(standing: &Standing, situation: &Situation) -> Option<Outcome> {
    let base = short_ref(situation.git_ref);
    Some(Outcome::Ejected(match standing {
        Standing::Landed(commit) => return Some(Outcome::Merged(commit.clone())),
        _ if situation.tip.is_none() => format!("its base {base} was deleted"),
        Standing::Moved(Some(head)) => {
            format!("it was pushed to after it was queued: its head moved to {}", head.short())
        }
        Standing::Moved(None) => "its branch was deleted after it was queued".to_owned(),
        Standing::Conflicts(files) => Cause::Conflict { base: base.to_owned(), files: files.clone() }.to_string(),
        Standing::Empty => format!("it changes nothing: {base} has all of it already"),
        Standing::Preflight(Judgement::Failed(why)) => format!("its pre-flight failed: {why}"),
        Standing::Preflight(Judgement::Broken(why)) => format!("its pre-flight could not be checked: {why}"),
        Standing::Preflight(Judgement::Pending | Judgement::Passed) => return None,
    }))
}

/// What a set of required checks amounts to.
#[derive(Clone, Debug, PartialEq)]
pub enum Judgement {
    Pending,
    Passed,
    Failed(String),
    /// An `error` has outlasted its retries.
    Broken(String),
}

/// The attempts at one required check.
#[derive(Default)]
pub struct Attempts<'a> {
    pub latest: Option<&'a Check>,
    /// How many ended in an error that the commit can have caused.
    suspicious: usize,
}

impl<'a> Attempts<'a> {
    /// Takes any runners' records of them.
    pub fn of(records: impl Iterator<Item = &'a Check>) -> Self {
        let mut records: Vec<_> = records.collect();
        records.sort_by_key(|check| Reverse(check.precedence()));
        records.dedup_by_key(|check| check.id.attempt);
        let is_suspicious = |check: &&&Check| check.status == Status::Error && !check.is_blameless();
        Self { latest: records.first().copied(), suspicious: records.iter().filter(is_suspicious).count() }
    }
}

impl Judgement {
    /// Also returns the checks that need another attempt.
    pub fn of<'a>(required: &[Attempts<'a>]) -> (Self, Vec<&'a Check>) {
        let describe = |check: &Check| format!("{}: {}", check.id.workflow, check.reason);
        let mut is_pending = false;
        let mut hopeless = None;
        let mut unlucky = Vec::new();
        for attempts in required {
            let Some(check) = attempts.latest.filter(|check| check.status.has_ended()) else {
                is_pending = true;
                continue;
            };
            if check.status == Status::Success {
                continue;
            }
            if check.status == Status::Failure || check.cause == Some(Kind::Workflow) {
                return (Self::Failed(describe(check)), Vec::new());
            }
            if check.exposed || check.cause == Some(Kind::Cancelled) {
                hopeless.get_or_insert_with(|| describe(check));
            } else if attempts.suspicious >= ATTEMPTS {
                let count = attempts.suspicious;
                hopeless.get_or_insert(format!("the error persisted through {count} attempts: {}", describe(check)));
            } else {
                unlucky.push(check);
            }
        }
        match hopeless {
            Some(why) => (Self::Broken(why), Vec::new()),
            None if is_pending || !unlucky.is_empty() => (Self::Pending, unlucky),
            None => (Self::Passed, Vec::new()),
        }
    }
}

#[cfg(test)]
mod tests;
