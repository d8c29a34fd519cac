//! The mirror's answers so far.
//!
//! A decision takes the facts that it needs before it changes anything. Where one is [`Unknown`] it gives up, the
//! question goes out, and the decision is made afresh at the next poll. So the engine never waits.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::query::{Answer, Merge, Query, Requests, Workflows};
use crate::backoff::Backoff;
use crate::check::Check;
use crate::oid::Oid;
use crate::time::Moment;

const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
/// Answers that are kept beyond those in use.
const SPARE: usize = 64;

/// A fact has been asked for, or git could not tell.
pub struct Unknown;

pub type Known<T> = Result<T, Unknown>;

#[derive(Default)]
pub struct Facts {
    slots: HashMap<Query, Slot>,
    /// What the `Checks` answers amount to under the present trust and heads, by commit.
    pub published: HashMap<Oid, Arc<Published>>,
    asked: usize,
    poll: u64,
    survivors: usize,
    /// Why git could not tell something that this poll needed.
    failure: Option<String>,
    is_retrying: bool,
}

/// What the runners have recorded of one commit.
#[derive(Default)]
pub struct Published {
    pub verified: Vec<Check>,
    /// With no trust file.
    pub unverified: Vec<Check>,
    /// A later release of this runner recorded something here, which this one cannot read.
    pub has_own_newer: bool,
}

/// Where a question stands.
pub enum Reply {
    Answer(Answer),
    /// It has to go out now.
    Ask,
    Awaited,
    RetryAt(Moment),
}

struct Slot {
    state: State,
    failures: u32,
    /// The last poll that needed it.
    used: u64,
}

enum State {
    Asked,
    /// Asked of a mirror that has changed since.
    Outdated,
    Answered(Answer),
    Failed {
        why: String,
        retry: Moment,
    },
}

impl Slot {
    fn is_open(&self) -> bool {
        matches!(self.state, State::Asked | State::Outdated)
    }

    /// Tells whether it must stay, to take an answer that is on its way.
    fn outdate(&mut self) -> bool {
        let is_open = self.is_open();
        self.state = State::Outdated;
        is_open
    }
}

impl Facts {
    pub fn begin_poll(&mut self) {
        self.poll += 1;
        self.failure = None;
        self.is_retrying = false;
    }

    pub fn asked(&self) -> usize {
        self.asked
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Something that this poll needed is on its way, or is to be asked for again.
    pub fn is_incomplete(&self) -> bool {
        self.asked > 0 || self.is_retrying
    }

    pub fn remembered(&self) -> usize {
        self.slots.len() + self.published.len()
    }

    pub fn consult(&mut self, query: &Query, now: Moment) -> Reply {
        let Some(slot) = self.slots.get_mut(query) else {
            self.slots.insert(query.clone(), Slot { state: State::Asked, failures: 0, used: self.poll });
            self.asked += 1;
            return Reply::Ask;
        };
        slot.used = self.poll;
        match &slot.state {
            State::Answered(answer) => Reply::Answer(answer.clone()),
            State::Asked | State::Outdated => Reply::Awaited,
            State::Failed { retry, .. } if *retry <= now => {
                slot.state = State::Asked;
                self.asked += 1;
                Reply::Ask
            }
            State::Failed { why, retry } => {
                // The first failure may be that of a mirror that is being made anew.
                if slot.failures > 1 {
                    self.failure.get_or_insert_with(|| why.clone());
                }
                self.is_retrying = true;
                Reply::RetryAt(*retry)
            }
        }
    }

    pub fn answered(&mut self, query: &Query, answer: Result<Answer, String>, now: Moment) {
        let Some(slot) = self.slots.get_mut(query) else { return };
        self.asked -= 1;
        match answer {
            _ if matches!(slot.state, State::Outdated) => self.forget(query),
            Ok(answer) => {
                slot.state = State::Answered(answer);
                slot.used = self.poll + 1;
            }
            Err(why) => {
                slot.failures += 1;
                slot.state = State::Failed { why, retry: now + RETRY.pause_after(slot.failures) };
            }
        }
    }

    /// For a commit that the mirror should have. The next fetch that brings anything may bring it.
    pub fn found_missing(&mut self, commit: &Oid) -> Unknown {
        self.failure.get_or_insert_with(|| format!("the commit {commit} is not in the mirror"));
        self.is_retrying = true;
        Unknown
    }

    pub fn forget(&mut self, query: &Query) {
        self.slots.remove(query);
    }

    /// After the mirror has lost something. Asking again also makes merges and batches anew.
    pub fn forget_all(&mut self) {
        self.slots.retain(|_, slot| slot.outdate());
        self.published.clear();
    }

    /// After a fetch, which may have brought what was missing.
    pub fn forget_absences(&mut self) {
        self.slots.retain(|query, slot| {
            let is_doubtful = match &slot.state {
                State::Answered(Answer::Workflows(Workflows::Missing))
                | State::Answered(Answer::Merge(Merge::Missing))
                | State::Answered(Answer::Requests(Requests::Unrelated)) => true,
                State::Asked => matches!(query, Query::Requests { .. }),
                _ => false,
            };
            !is_doubtful || slot.outdate()
        });
    }

    /// Our checks ref has moved from `old` to `new`, and only the records of `changed` differ.
    pub fn carry_checks(&mut self, old: Option<&Oid>, new: &Oid, changed: &[Oid]) {
        let is_carried = |query: &Query, slot: &mut Slot| {
            let is_same =
                matches!(query, Query::Checks { head, commit } if Some(head) == old && !changed.contains(commit));
            is_same && matches!(slot.state, State::Answered(_))
        };
        for (query, slot) in self.slots.extract_if(is_carried).collect::<Vec<_>>() {
            if let Query::Checks { commit, .. } = query {
                self.slots.entry(Query::Checks { head: new.clone(), commit }).or_insert(slot);
            }
        }
        for commit in changed {
            self.published.remove(commit);
        }
    }

    /// Keeps memory in proportion to the work in hand. Only for a poll that got through all of its decisions.
    pub fn trim(&mut self, is_idle: bool) {
        if is_idle || self.slots.len() > 2 * self.survivors + SPARE {
            let poll = self.poll;
            self.slots.retain(|_, slot| slot.is_open() || !is_idle && slot.used >= poll);
            self.survivors = self.slots.len() + if is_idle { 0 } else { self.published.len() };
            self.published.clear();
        }
    }
}
