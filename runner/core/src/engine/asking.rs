//! One method for each question to the mirror.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::context::Context;
use super::facts::{Known, Reply, Unknown};
use super::io::Effect;
use super::proofs::SecretScope;
use super::query::{Answer, CheckRecords, Merge, Query, Requests, Workflows};
use crate::names::RefName;
use crate::oid::Oid;
use crate::queue::{Batch, Candidate};
use crate::record::{Opened, Profile};
use crate::trust::Trust;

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
        // A look is where a damaged mirror is made anew.
        if answer.is_err() {
            self.look_again();
        }
        self.facts.answered(query, answer, self.now.steady);
    }

    fn ask(&mut self, query: Query) -> Known<Answer> {
        match self.facts.consult(&query, self.now.steady) {
            Reply::Answer(answer) => return Ok(answer),
            Reply::Ask => self.effects.push(Effect::Ask(query)),
            Reply::Awaited => {}
            Reply::RetryAt(time) => _ = self.is_due(time),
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

    pub fn merge(&mut self, pull: u64, base_ref: &RefName, base: &Oid, head: &Oid, landed: Vec<Oid>) -> Known<Merge> {
        ask!(self, Merge { pull, base_ref: base_ref.clone(), base: base.clone(), head: head.clone(), landed })
    }

    pub fn stack(&mut self, base_ref: &RefName, base: &Oid, pulls: Vec<Candidate>, time: u64) -> Known<Option<Batch>> {
        ask!(self, Stack { base_ref: base_ref.clone(), base: base.clone(), pulls, time })
    }

    pub fn landed_since(&mut self, tip: &Oid, others: &[Oid], head: &Oid) -> Known<Arc<BTreeMap<String, Oid>>> {
        ask!(self, LandedSince { tip: tip.clone(), others: others.to_vec(), head: head.clone() })
    }

    pub fn shared(&mut self, head: &Oid, others: Vec<Oid>) -> Known<Vec<Oid>> {
        ask!(self, Shared { head: head.clone(), others })
    }

    pub fn landings(&mut self, tip: &Oid) -> Known<Arc<BTreeMap<String, Oid>>> {
        ask!(self, Landings(tip.clone()))
    }

    pub fn checks(&mut self, head: &Oid, commit: &Oid) -> Known<CheckRecords> {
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
            self.facts.forget(&query);
        }
        requests
    }

    pub fn grants(&mut self, scope: SecretScope) -> Known<bool> {
        ask!(self, Grants(scope))
    }
}
