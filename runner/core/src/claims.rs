//! Who has taken what, among several runners.
//!
//! No runner reads another's clock. Each renews a counter, and the others time how long it has stood still.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::check::CheckId;
use crate::firing::Firing;
use crate::names::{ClaimKey, RefName, RunnerName};
use crate::record::Record;
use crate::time::Moment;

/// One runner's claims.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claims {
    pub runner: RunnerName,
    /// Pushing an identical commit succeeds whatever the lease, so no two may be identical.
    pub nonce: String,
    pub counter: u64,
    pub held: BTreeSet<ClaimKey>,
    /// The latest runs that it was about to hand a secret or a `finish` step, oldest first. They outlast their claims.
    #[serde(default)]
    pub deploys: Vec<CheckId>,
    /// The last time that it was the one to fire each schedule.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub firings: Vec<Firing>,
}

impl Record for Claims {
    const KIND: &'static str = "claims";
}

pub fn queue_key(base: &RefName) -> ClaimKey {
    format!("queue {base}").into()
}

/// The other runners' claims as last seen, and since when.
pub struct Rivals {
    timeout: Duration,
    seen: BTreeMap<RunnerName, (Claims, Moment)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    Nobody,
    Live(RunnerName),
    Dead(RunnerName),
}

impl Rivals {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, seen: BTreeMap::new() }
    }

    /// Returns `false` for a record older than one seen before. That, or a missing one, releases nothing.
    pub fn observe(&mut self, claims: Claims, now: Moment) -> bool {
        match self.seen.get(&claims.runner) {
            Some((known, _)) if known.counter >= claims.counter => known.counter == claims.counter,
            _ => {
                self.seen.insert(claims.runner.clone(), (claims, now));
                true
            }
        }
    }

    /// `now` must be a time at which the claims were read: our own blindness is not their silence.
    pub fn holder(&self, key: &ClaimKey, now: Moment) -> Holder {
        let holders = self.seen.values().filter(|(claims, _)| claims.held.contains(key));
        match holders.max_by_key(|(_, since)| *since) {
            None => Holder::Nobody,
            Some((claims, since)) if now.since(*since) < self.timeout => Holder::Live(claims.runner.clone()),
            Some((claims, _)) => Holder::Dead(claims.runner.clone()),
        }
    }

    pub fn firings(&self) -> impl Iterator<Item = &Firing> {
        self.seen.values().flat_map(|(claims, _)| &claims.firings)
    }

    pub fn deploys(&self) -> impl Iterator<Item = (&RunnerName, &CheckId)> {
        self.seen.iter().flat_map(|(runner, (claims, _))| claims.deploys.iter().map(move |id| (runner, id)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claims(counter: u64, held: &[&str]) -> Claims {
        let held = held.iter().map(|&key| key.into()).collect();
        Claims { runner: "a".into(), nonce: String::new(), counter, held, deploys: Vec::new(), firings: Vec::new() }
    }

    fn at(seconds: u64) -> Moment {
        Moment(Duration::from_secs(seconds))
    }

    fn rivals() -> Rivals {
        Rivals::new(Duration::from_secs(60))
    }

    #[test]
    fn a_claim_lives_while_its_counter_moves() {
        let mut rivals = rivals();
        rivals.observe(claims(1, &["x"]), at(0));
        rivals.observe(claims(2, &["x"]), at(50));
        rivals.observe(claims(2, &["x"]), at(100));
        assert_eq!(rivals.holder(&"x".into(), at(100)), Holder::Live("a".into()));
        assert_eq!(rivals.holder(&"x".into(), at(110)), Holder::Dead("a".into()));
    }

    #[test]
    fn an_old_record_neither_releases_a_claim_nor_keeps_it_alive() {
        let mut rivals = rivals();
        rivals.observe(claims(2, &["x"]), at(0));
        assert!(!rivals.observe(claims(1, &[]), at(50)));
        assert_eq!(rivals.holder(&"x".into(), at(60)), Holder::Dead("a".into()));
    }

    #[test]
    fn a_newer_record_releases() {
        let mut rivals = rivals();
        rivals.observe(claims(1, &["x"]), at(0));
        rivals.observe(claims(2, &[]), at(1));
        assert_eq!(rivals.holder(&"x".into(), at(1)), Holder::Nobody);
    }
}
