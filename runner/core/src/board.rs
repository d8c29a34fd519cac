//! One repository's checks that are still to be run, watched or published, and the rules between them.

mod work;

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

pub use self::work::{FULL_DISK, LastingSandbox, Merge, Source, Stage, Told, Work};
use crate::cause::{Cause, Kind, Verdict};
use crate::check::{self, Check, CheckId, Event, Status, Target};
use crate::names::RefName;
use crate::oid::short_ref;
use crate::text::shell_word;
use crate::time::Timestamp;
use crate::workflow::Superseded;

/// Work keeps its index until [`Board::retain`].
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Board(Vec<Work>);

impl Deref for Board {
    type Target = [Work];

    fn deref(&self) -> &[Work] {
        &self.0
    }
}

impl DerefMut for Board {
    fn deref_mut(&mut self) -> &mut [Work] {
        &mut self.0
    }
}

#[derive(Debug, PartialEq)]
pub enum Readiness {
    Ready,
    Wait(String),
    End(Cause),
}

/// What ending a run needs to know besides its verdict.
pub struct Circumstances<'a> {
    pub now: Timestamp,
    /// For [`rerun_command`].
    pub address: &'a str,
    /// The fingerprint of the credentials that the run had.
    pub credentials: &'a str,
}

/// Indices on the board, so that thousands of waiting checks need not each look at all the others.
pub struct PendingByRef(HashMap<RefName, Vec<usize>>);

/// `address` is the shell words by which a command finds the repository and its records.
pub fn rerun_command(address: &str, target: &Target, workflow: &str) -> String {
    let subject = match target.pull {
        Some(number) => format!("--pull {number}"),
        None if target.git_ref.is_branch() => {
            format!("--ref {}", shell_word(short_ref(&target.git_ref)))
        }
        None => format!("--ref {}", shell_word(&target.git_ref)),
    };
    format!("knotless-run rerun {address} {subject} --workflow {}", shell_word(workflow))
}

impl Board {
    pub fn find(&self, id: &CheckId) -> Option<&Work> {
        self.iter().find(|work| work.id() == id)
    }

    pub fn find_mut(&mut self, id: &CheckId) -> Option<&mut Work> {
        self.iter_mut().find(|work| work.id() == id)
    }

    pub fn retain(&mut self, keep: impl FnMut(&Work) -> bool) {
        self.0.retain(keep);
    }

    /// Adds it, unless it is there, and supersedes the older commits' runs of its workflow.
    pub fn add(&mut self, work: Work) {
        if self.find(work.id()).is_none() {
            self.supersede(work.id(), work.order);
            self.0.push(work);
        }
    }

    /// Cancels the runs that came before `order` in the line of `newer`, unless their workflow lets them finish.
    pub fn supersede(&mut self, newer: &CheckId, order: u64) {
        let commit = &newer.target.commit;
        for older in self.iter_mut().filter(|older| older.order < order && older.id().is_in_line_with(newer)) {
            if older.id().target.commit != *commit && older.rules.superseded == Superseded::Cancel {
                older.cancel(Cause::Superseded(commit.clone()));
            }
        }
    }

    pub fn cancel_where(&mut self, why: &'static str, affected: impl Fn(&Target) -> bool) {
        for work in self.iter_mut().filter(|work| affected(&work.id().target)) {
            work.cancel(Cause::Withdrawn(why));
        }
    }

    /// The checks on this board, and the `published` ones.
    pub fn records<'a>(&'a self, published: &'a [Check]) -> impl Iterator<Item = &'a Check> + Clone {
        published.iter().chain(self.iter().filter(|work| !work.has_yielded()).map(|work| &work.check))
    }

    /// The accepted check of a workflow, from this board or from the `published` ones.
    pub fn latest<'a>(&'a self, published: &'a [Check], target: &Target, workflow: &str) -> Option<&'a Check> {
        check::latest(self.records(published), target, workflow)
    }

    pub fn pending_by_ref(&self) -> PendingByRef {
        let mut indices = HashMap::<_, Vec<_>>::new();
        for (index, work) in self.iter().enumerate().filter(|(_, work)| work.is_pending()) {
            indices.entry(work.id().target.git_ref.clone()).or_default().push(index);
        }
        PendingByRef(indices)
    }

    /// `published` holds the accepted checks of the work's commit.
    pub fn readiness(&self, work: &Work, published: &[Check], pending: &PendingByRef) -> Readiness {
        let mut awaited = None;
        for name in &work.rules.after {
            let awaits_room = |check: &Check| self.find(&check.id).and_then(Work::parked_by) == Some(FULL_DISK);
            match self.latest(published, &work.id().target, name) {
                Some(check) if check.status == Status::Success => {}
                Some(check) if !check.status.has_ended() || awaits_room(check) => awaited = Some(name),
                // So that this one, too, is retried after a refresh.
                Some(check) if awaits_token(check) => return Readiness::End(Cause::Token),
                _ => return Readiness::End(Cause::After(name.clone())),
            }
        }
        if let Some(name) = awaited {
            return Readiness::Wait(format!("waiting for the workflow {name}"));
        }

        let mut on_its_ref = pending.0.get(&work.id().target.git_ref).into_iter().flatten().map(|&index| &self[index]);
        match on_its_ref.find(|older| older.is_pending() && older.precedes(work)) {
            Some(older) => Readiness::Wait(format!("waiting for its run at {}", older.id().target.commit.short())),
            None => Readiness::Ready,
        }
    }

    /// For work that never started, since a dead token had ended what it comes after: whether that has been retried.
    pub fn is_released(&self, work: &Work, published: &[Check]) -> bool {
        !work.rules.after.iter().filter_map(|name| self.latest(published, &work.id().target, name)).any(awaits_token)
    }

    /// Ends a check and, where the rules allow it, queues its retry or keeps it for one.
    pub fn finish(&mut self, id: &CheckId, mut verdict: Verdict, around: &Circumstances) {
        let Some(work) = self.find_mut(id).filter(|work| work.is_pending()) else { return };
        let kind = verdict.kind;
        if work.check.exposed && (verdict.status == Status::Error || kind == Kind::Interrupted) {
            let again = match id.target.event {
                Event::Batch => "queue its pulls again".to_owned(),
                _ => rerun_command(around.address, &id.target, &id.workflow),
            };
            verdict.reason += &format!("; it may have deployed something, so it is not retried: {again}");
        }
        work.end(verdict);

        if work.check.exposed || work.cancel.is_some() {
            return;
        }
        if kind == Kind::Token {
            work.park(around.credentials);
        } else if kind == Kind::Disk && work.check.outage {
            work.park(FULL_DISK);
        } else if kind == Kind::Crowded {
            // It runs alone, and so cannot end this way again.
            let retry = work.repeat(id.next().attempt, around.now);
            self.add(retry);
        } else if kind.is_accident() && !work.retried {
            let mut retry = work.repeat(id.next().attempt, around.now);
            retry.retried = true;
            self.add(retry);
        }
    }

    /// Retries the parked checks whose fault is over, and lets go of those that no longer matter.
    pub fn unpark(
        &mut self,
        now: Timestamp,
        is_over: impl Fn(&CheckId, &str) -> bool,
        is_current: impl Fn(&Target) -> bool,
    ) {
        let mut retries = Vec::new();
        for work in self.iter_mut() {
            let Some(fault) = work.parked_by() else { continue };
            if !is_current(&work.id().target) {
                work.unpark();
            } else if is_over(work.id(), fault) {
                work.unpark();
                retries.push(work.repeat(work.id().next().attempt, now));
            }
        }
        for retry in retries {
            self.add(retry);
        }
    }
}

fn awaits_token(check: &Check) -> bool {
    check.cause == Some(Kind::Token) && !check.exposed
}

#[cfg(test)]
mod tests;
