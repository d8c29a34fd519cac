//! The merge queue of one base branch, as a state machine.
//!
//! It is shown the world and names one move. A move is named again until the world shows it done, and the machine's
//! own memory only speeds up the search for a culprit, so a crash at any point loses nothing.

use serde::{Deserialize, Serialize};

use crate::cause::{Cause, Kind};
use crate::check::{Check, Status};
use crate::oid::{Oid, short_ref};
use crate::request::{Outcome, Proposal};

/// How often a check that ends in `error` is run before the queue gives up on it.
pub const ATTEMPTS: u32 = 3;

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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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

    pub fn message(&self, proposal: &Proposal) -> String {
        let trailer = self.trailer();
        let parts = [proposal.title.trim(), proposal.body.trim_end(), &trailer];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n") + "\n"
    }
}

/// Enough for any runner to build the very same commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    #[serde(rename = "ref")]
    pub git_ref: String,
    pub base: Oid,
    pub members: Vec<Entry>,
    /// The commits' date, in seconds since 1970.
    pub time: u64,
    pub commit: Oid,
}

pub struct View<'a> {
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

#[derive(Debug, PartialEq)]
pub enum Move {
    Wait,
    Conclude(Entry, Outcome),
    /// Squash these onto the tip, leaving out any that conflict with one before it, and call [`Queue::built`].
    Build(Vec<Entry>),
    /// Fast-forward the branch. If the remote refuses, call [`Queue::refused`].
    Land(Batch),
}

impl Queue {
    pub fn next(&mut self, view: &View) -> Move {
        if let Some((entry, outcome)) =
            view.candidates.iter().find_map(|(entry, standing)| Some((entry, settled(standing, view)?)))
        {
            if matches!(outcome, Outcome::Merged(_))
                && self.suspects.contains(entry)
                && !self.cleared.contains(&entry.pull)
            {
                self.cleared.push(entry.pull);
            }
            return Move::Conclude(entry.clone(), outcome);
        }
        let ready = |entry: &Entry| view.candidates.contains(&(entry.clone(), Standing::Preflight(Judgement::Passed)));
        self.batch.take_if(|batch| Some(&batch.base) != view.tip || !batch.members.iter().all(ready));
        if let Some(batch) = &self.batch {
            let Some(fault) = self.fault(view) else {
                return if view.checks == Judgement::Passed { Move::Land(batch.clone()) } else { Move::Wait };
            };
            // Only a batch of its own ever ejects a pull.
            if let [culprit] = &batch.members[..] {
                self.suspects.clear();
                return Move::Conclude(culprit.clone(), Outcome::Ejected(fault));
            }
            self.suspects = batch.members.clone();
            self.batch = None;
        }
        self.suspects.retain(ready);
        if !self.suspects.is_empty() {
            return Move::Build(self.suspects[..(self.suspects.len() / 2).max(1)].to_vec());
        }
        self.cleared.clear();
        let entries = view.candidates.iter().map(|(entry, _)| entry.clone());
        let members: Vec<_> = entries.filter(ready).take(view.batch_max).collect();
        if members.is_empty() { Move::Wait } else { Move::Build(members) }
    }

    pub fn built(&mut self, batch: Batch) {
        (self.last, self.batch, self.refusal) = (Some(batch.clone()), Some(batch), None);
    }

    pub fn refused(&mut self, why: String) {
        self.refusal = Some(why);
    }

    fn fault(&self, view: &View) -> Option<String> {
        let base = short_ref(view.git_ref);
        match (&self.refusal, &view.checks) {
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

fn settled(standing: &Standing, view: &View) -> Option<Outcome> {
    let base = short_ref(view.git_ref);
    Some(Outcome::Ejected(match standing {
        Standing::Landed(commit) => return Some(Outcome::Merged(commit.clone())),
        _ if view.tip.is_none() => format!("its base {base} was deleted"),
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

impl Judgement {
    /// Takes each required workflow's latest check, and also returns those that need another attempt.
    pub fn of<'a>(required: &[Option<&'a Check>]) -> (Self, Vec<&'a Check>) {
        let describe = |check: &Check| format!("{}: {}", check.id.workflow, check.reason);
        let (mut pending, mut unlucky) = (false, Vec::new());
        for check in required {
            match check.map(|check| (check, check.status, check.cause)) {
                Some((_, Status::Success, _)) => {}
                Some((check, Status::Failure, _) | (check, _, Some(Kind::Workflow))) => {
                    return (Self::Failed(describe(check)), Vec::new());
                }
                // A dead token is nobody's fault in the queue. Its runs are retried after the refresh.
                None | Some((_, Status::Queued | Status::Running, _) | (_, _, Some(Kind::Token))) => pending = true,
                Some((check, ..)) => unlucky.push(check),
            }
        }
        let hopeless = |check: &&&Check| check.id.attempt >= ATTEMPTS || check.exposed;
        match unlucky.iter().filter(hopeless).min_by_key(|check| check.cause == Some(Kind::After)) {
            Some(check) if check.exposed => (Self::Broken(describe(check)), Vec::new()),
            Some(check) => {
                let why = format!("the error persisted through {} attempts: {}", check.id.attempt, describe(check));
                (Self::Broken(why), Vec::new())
            }
            None if pending || !unlucky.is_empty() => (Self::Pending, unlucky),
            None => (Self::Passed, Vec::new()),
        }
    }
}

#[cfg(test)]
mod tests;
