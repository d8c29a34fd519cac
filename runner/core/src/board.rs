//! One repository's checks that are still to be run, watched or published, and the rules between them.

use serde::{Deserialize, Serialize};

use crate::cause::{Cause, Kind, Verdict};
use crate::check::{self, Check, CheckId, Event, Status, Target};
use crate::oid::{Oid, short_ref};
use crate::plan::Rules;
use crate::text::shell_word;
use crate::workflow::Superseded;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Board(Vec<Work>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Work {
    pub check: Check,
    pub source: Source,
    pub rules: Rules,
    /// Grows with each event that the runner sees, so it tells the order in which a ref moved.
    pub order: u64,
    pub stage: Stage,
    /// A `finish` step has started.
    pub finishing: bool,
    /// This attempt is the one retry after an accident.
    pub retried: bool,
    /// Why a started run should end early.
    pub cancel: Option<Verdict>,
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
    pub git_ref: String,
    pub base: Oid,
    pub pulls: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Waiting,
    /// Another runner has claimed it.
    Elsewhere(String),
    /// Stored before a sandbox is made, so that a restart knows what a kill broke.
    Started,
    /// Kept until it is published.
    Ended,
    /// Ended by the dead credentials with this fingerprint, and kept to be retried under others.
    Parked(String),
    /// Another runner has settled it. Whatever we published of it is to be taken back.
    Yielded,
}

impl Work {
    pub fn new(check: Check, source: Source, rules: Rules, order: u64) -> Self {
        Self { check, source, rules, order, stage: Stage::Waiting, finishing: false, retried: false, cancel: None }
    }

    pub fn id(&self) -> &CheckId {
        &self.check.id
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.stage, Stage::Waiting | Stage::Elsewhere(_) | Stage::Started)
    }

    pub fn next_attempt(&self, now: u64) -> Self {
        let check = Check::queued(self.id().next(), &self.check.runner, now);
        Self { retried: self.retried, ..Self::new(check, self.source.clone(), self.rules.clone(), self.order) }
    }

    pub fn end(&mut self, verdict: impl Into<Verdict>) {
        self.check.end(verdict.into());
        self.stage = Stage::Ended;
    }

    /// A started run, ours or another's, is only asked to end.
    pub fn cancel(&mut self, cause: Cause) {
        // A `finish` step holds off a newer commit, but not the closing of its pull or the end of its batch.
        let is_pushed = self.id().target.trusted_ref().is_some();
        let is_spared = self.finishing && (is_pushed || cause.kind() == Kind::Superseded);
        match self.stage {
            Stage::Waiting => self.end(cause),
            Stage::Started | Stage::Elsewhere(_) if !is_spared => drop(self.cancel.get_or_insert(cause.into())),
            Stage::Parked(_) => self.stage = Stage::Ended,
            _ => {}
        }
    }

    fn precedes(&self, other: &Self) -> bool {
        let (mine, theirs) = (self.id(), other.id());
        self.order < other.order && mine.workflow == theirs.workflow && mine.target.shares_subject_with(&theirs.target)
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
    pub now: u64,
    /// For [`rerun_command`].
    pub address: &'a str,
    /// The fingerprint of the credentials that the run had.
    pub credentials: &'a str,
}

/// `address` is the shell words by which a command finds the repository and its records.
pub fn rerun_command(address: &str, target: &Target, workflow: &str) -> String {
    let subject = match target.pull {
        Some(number) => format!("--pull {number}"),
        None if target.git_ref.starts_with("refs/heads/") => {
            format!("--ref {}", shell_word(short_ref(&target.git_ref)))
        }
        None => format!("--ref {}", shell_word(&target.git_ref)),
    };
    format!("knotless-run rerun {address} {subject} --workflow {}", shell_word(workflow))
}

impl Board {
    pub fn iter(&self) -> impl Iterator<Item = &Work> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Work> {
        self.0.iter_mut()
    }

    pub fn get(&self, id: &CheckId) -> Option<&Work> {
        self.iter().find(|work| work.id() == id)
    }

    pub fn get_mut(&mut self, id: &CheckId) -> Option<&mut Work> {
        self.iter_mut().find(|work| work.id() == id)
    }

    pub fn retain(&mut self, keep: impl FnMut(&Work) -> bool) {
        self.0.retain(keep);
    }

    /// Adds it, unless it is there, and supersedes the older commits' runs of its workflow.
    pub fn add(&mut self, work: Work) {
        if self.get(work.id()).is_some() {
            return;
        }
        let commit = &work.id().target.commit;
        let outdated = |older: &&mut Work| older.precedes(&work) && older.id().target.commit != *commit;
        for older in self.0.iter_mut().filter(outdated) {
            if older.rules.superseded == Superseded::Cancel {
                older.cancel(Cause::Superseded(commit.clone()));
            }
        }
        self.0.push(work);
    }

    pub fn cancel_where(&mut self, why: &'static str, affected: impl Fn(&Target) -> bool) {
        self.iter_mut().filter(|work| affected(&work.id().target)).for_each(|work| work.cancel(Cause::Withdrawn(why)));
    }

    /// The accepted check of a workflow, from this board or from the `published` ones.
    pub fn latest<'a>(&'a self, published: &'a [Check], target: &Target, workflow: &str) -> Option<&'a Check> {
        let ours = self.iter().filter(|work| work.stage != Stage::Yielded).map(|work| &work.check);
        check::latest(published.iter().chain(ours), target, workflow)
    }

    /// `published` holds the accepted checks of the work's commit.
    pub fn readiness(&self, work: &Work, published: &[Check]) -> Readiness {
        let mut awaited = None;
        for name in &work.rules.after {
            match self.latest(published, &work.id().target, name) {
                Some(check) if check.status == Status::Success => {}
                Some(check) if !check.status.has_ended() => awaited = Some(name),
                // So that this one, too, is retried after a refresh.
                Some(check) if check.cause == Some(Kind::Token) && !check.exposed => {
                    return Readiness::End(Cause::Token);
                }
                _ => return Readiness::End(Cause::After(name.clone())),
            }
        }
        if let Some(name) = awaited {
            return Readiness::Wait(format!("waiting for the workflow {name}"));
        }
        match self.iter().find(|older| older.is_pending() && older.precedes(work)) {
            Some(older) => Readiness::Wait(format!("waiting for its run at {}", older.id().target.commit.short())),
            None => Readiness::Ready,
        }
    }

    /// Ends a check and, where the rules allow it, queues its retry.
    pub fn finish(&mut self, id: &CheckId, mut verdict: Verdict, around: &Circumstances) {
        let Some(work) = self.get_mut(id).filter(|work| work.is_pending()) else { return };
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
            work.stage = Stage::Parked(around.credentials.to_owned());
        } else if kind.is_accident() && !work.retried {
            let retry = Work { retried: true, ..work.next_attempt(around.now) };
            self.add(retry);
        }
    }

    /// Retries what dead credentials ended, except those that `suspect` ended.
    pub fn unpark(&mut self, suspect: Option<&str>, now: u64, is_current: impl Fn(&Target) -> bool) {
        let mut retries = Vec::new();
        for work in
            self.iter_mut().filter(|work| matches!(&work.stage, Stage::Parked(dead) if Some(dead.as_str()) != suspect))
        {
            work.stage = Stage::Ended;
            retries.extend(is_current(&work.id().target).then(|| work.next_attempt(now)));
        }
        retries.into_iter().for_each(|retry| self.add(retry));
    }
}

#[cfg(test)]
mod tests;
