//! The mirror's answers so far.
//!
//! A decision takes the facts that it needs before it changes anything. Where one is [`Unknown`] it gives up, the
//! question goes out, and the decision is made afresh at the next poll. So the engine never waits.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::io::Effect;
use super::proofs::SecretScope;
use super::query::{Answer, Merge, Query, Requests, Workflows};
use super::view::Published;
use crate::backoff::Backoff;
use crate::names::RefName;
use crate::oid::Oid;
use crate::queue::{Batch, Entry};
use crate::record::{Checks, Ignored, Opened, Profile};
use crate::request::Proposal;
use crate::time::Moment;
use crate::trust::Trust;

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

macro_rules! ask {
    ($cx:expr, $name:ident $($fields:tt)*) => {
        match $cx.ask(Query::$name $($fields)*)? {
            Answer::$name(answer) => Ok(answer),
            _ => unreachable!("an answer has its question's name"),
        }
    };
}

impl Context {
    pub fn answered(&mut self, query: &Query, answer: Result<Answer, String>) {
        let facts = &mut self.facts;
        let Some(slot) = facts.slots.get_mut(query) else { return };
        facts.asked -= 1;
        match answer {
            _ if matches!(slot.state, State::Outdated) => drop(facts.slots.remove(query)),
            Ok(answer) => {
                slot.state = State::Answered(answer);
                slot.used = facts.poll + 1;
            }
            Err(why) => {
                slot.failures += 1;
                slot.state = State::Failed { why, retry: self.now.steady + RETRY.pause_after(slot.failures) };
                // A look is where a damaged mirror is made anew.
                self.look_again();
            }
        }
    }

    /// For a commit that the mirror should have. The next fetch that brings anything may bring it.
    pub fn found_missing(&mut self, commit: &Oid) -> Unknown {
        self.facts.failure.get_or_insert_with(|| format!("the commit {commit} is not in the mirror"));
        self.facts.is_retrying = true;
        Unknown
    }

    fn ask(&mut self, query: Query) -> Known<Answer> {
        let facts = &mut self.facts;
        let Some(slot) = facts.slots.get_mut(&query) else {
            facts.slots.insert(query.clone(), Slot { state: State::Asked, failures: 0, used: facts.poll });
            facts.asked += 1;
            self.effects.push(Effect::Ask(query));
            return Err(Unknown);
        };
        slot.used = facts.poll;
        match &slot.state {
            State::Answered(answer) => return Ok(answer.clone()),
            State::Asked | State::Outdated => {}
            State::Failed { retry, .. } if *retry <= self.now.steady => {
                slot.state = State::Asked;
                facts.asked += 1;
                self.effects.push(Effect::Ask(query));
            }
            State::Failed { why, retry } => {
                // The first failure may be that of a mirror that is being made anew.
                if slot.failures > 1 {
                    facts.failure.get_or_insert_with(|| why.clone());
                }
                let retry = *retry;
                facts.is_retrying = true;
                self.is_due(retry);
            }
        }
        Err(Unknown)
    }

    pub fn trust_blob(&mut self, commit: &Oid) -> Known<Option<Oid>> {
        ask!(self, TrustBlob(commit.clone()))
    }

    pub fn trust_history(&mut self, commit: &Oid) -> Known<Vec<Option<Oid>>> {
        ask!(self, TrustHistory(commit.clone()))
    }

    pub fn trust(&mut self, blob: &Oid) -> Known<Result<Trust, String>> {
        ask!(self, Trust(blob.clone()))
    }

    pub fn workflows(&mut self, commit: &Oid) -> Known<Workflows> {
        ask!(self, Workflows(commit.clone()))
    }

    pub fn changed(&mut self, from: &Oid, to: &Oid) -> Known<Option<Arc<Vec<Vec<u8>>>>> {
        ask!(self, Changed { from: from.clone(), to: to.clone() })
    }

    pub fn merge_base(&mut self, one: &Oid, other: &Oid) -> Known<Option<Oid>> {
        ask!(self, MergeBase(one.clone(), other.clone()))
    }

    pub fn merge(&mut self, pull: u64, base_ref: &RefName, base: &Oid, head: &Oid) -> Known<Merge> {
        ask!(self, Merge { pull, base_ref: base_ref.clone(), base: base.clone(), head: head.clone() })
    }

    pub fn stack(
        &mut self,
        base_ref: &RefName,
        base: &Oid,
        pulls: Vec<(Entry, Proposal)>,
        time: u64,
    ) -> Known<Option<Batch>> {
        ask!(self, Stack { base_ref: base_ref.clone(), base: base.clone(), pulls, time })
    }

    pub fn landing(&mut self, tip: &Oid, entry: &Entry) -> Known<Option<Oid>> {
        ask!(self, Landing { tip: tip.clone(), entry: entry.clone() })
    }

    pub fn landings(&mut self, tip: &Oid) -> Known<Arc<BTreeMap<String, Oid>>> {
        ask!(self, Landings(tip.clone()))
    }

    pub fn checks(&mut self, head: &Oid, commit: &Oid) -> Known<Arc<Vec<Result<Opened<Checks>, Ignored>>>> {
        ask!(self, Checks { head: head.clone(), commit: commit.clone() })
    }

    pub fn profile(&mut self, head: &Oid) -> Known<Option<Arc<Opened<Profile>>>> {
        ask!(self, Profile(head.clone()))
    }

    pub fn requests(&mut self, head: &Oid, after: Option<&Oid>) -> Known<Requests> {
        let query = Query::Requests { head: head.clone(), after: after.cloned() };
        let requests = ask!(self, Requests { head: head.clone(), after: after.cloned() });
        // They are folded in once, and may be large.
        if matches!(requests, Ok(Requests::Read(_))) {
            self.facts.slots.remove(&query);
        }
        requests
    }

    pub fn grants(&mut self, scope: SecretScope) -> Known<bool> {
        ask!(self, Grants(scope))
    }
}
