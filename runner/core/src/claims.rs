//! Who has taken what, among several runners.
//!
//! No runner reads another's clock. Each renews a counter, and the others time how long it has stood still.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::record::Record;

/// One runner's claims.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claims {
    pub runner: String,
    /// Pushing an identical commit succeeds whatever the lease, so no two may be identical.
    pub nonce: String,
    pub counter: u64,
    pub held: BTreeSet<String>,
}

impl Record for Claims {
    const KIND: &'static str = "claims";
}

pub fn queue_key(base: &str) -> String {
    format!("queue {base}")
}

/// The other runners' claims as last seen. `now` is any steady clock of ours.
pub struct Rivals {
    timeout: Duration,
    seen: BTreeMap<String, (Claims, Duration)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    Nobody,
    Live(String),
    Dead(String),
}

impl Rivals {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, seen: BTreeMap::new() }
    }

    /// Returns `false` for a record older than one seen before. That, or a missing one, releases nothing.
    pub fn observe(&mut self, claims: Claims, now: Duration) -> bool {
        match self.seen.get(&claims.runner) {
            Some((known, _)) if known.counter >= claims.counter => known.counter == claims.counter,
            _ => {
                self.seen.insert(claims.runner.clone(), (claims, now));
                true
            }
        }
    }

    /// `now` must be a time at which the claims were read: our own blindness is not their silence.
    pub fn holder(&self, key: &str, now: Duration) -> Holder {
        let holders = self.seen.values().filter(|(claims, _)| claims.held.contains(key));
        match holders.max_by_key(|(_, since)| *since) {
            None => Holder::Nobody,
            Some((claims, since)) if now.saturating_sub(*since) < self.timeout => Holder::Live(claims.runner.clone()),
            Some((claims, _)) => Holder::Dead(claims.runner.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claims(counter: u64, held: &[&str]) -> Claims {
        Claims { runner: "a".into(), nonce: String::new(), counter, held: held.iter().map(|&key| key.into()).collect() }
    }

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn a_claim_lives_while_its_counter_moves() {
        let mut rivals = Rivals::new(at(60));
        rivals.observe(claims(1, &["x"]), at(0));
        rivals.observe(claims(2, &["x"]), at(50));
        rivals.observe(claims(2, &["x"]), at(100));
        assert_eq!(rivals.holder("x", at(100)), Holder::Live("a".into()));
        assert_eq!(rivals.holder("x", at(110)), Holder::Dead("a".into()));
    }

    #[test]
    fn an_old_record_neither_releases_a_claim_nor_keeps_it_alive() {
        let mut rivals = Rivals::new(at(60));
        rivals.observe(claims(2, &["x"]), at(0));
        assert!(!rivals.observe(claims(1, &[]), at(50)));
        assert_eq!(rivals.holder("x", at(60)), Holder::Dead("a".into()));
    }

    #[test]
    fn a_newer_record_releases() {
        let mut rivals = Rivals::new(at(60));
        rivals.observe(claims(1, &["x"]), at(0));
        rivals.observe(claims(2, &[]), at(1));
        assert_eq!(rivals.holder("x", at(1)), Holder::Nobody);
    }
}
