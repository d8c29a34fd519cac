//! What a runner counts over its life.

use std::collections::BTreeMap;

use knotless_core::cause::Kind;
use knotless_core::check::{Check, Phase, Status};

use crate::run::CacheUse;

#[derive(Clone, Default)]
pub struct Metrics {
    pub runs: BTreeMap<(Status, Kind), u64>,
    /// From a check's creation to its slot.
    pub waiting: Histogram,
    /// From its slot to its agent's answer.
    pub start_up: Histogram,
    pub cache_hits: u64,
    pub cache_misses: u64,
    pub cache_bytes_restored: u64,
    pub cache_bytes_saved: u64,
}

#[derive(Clone, Default)]
pub struct Histogram {
    /// For each of [`Self::BOUNDS`], how many took at most that long.
    pub at_most: [u64; Self::BOUNDS.len()],
    pub count: u64,
    pub seconds: f64,
}

impl Histogram {
    pub const BOUNDS: [f64; 9] = [0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 180.0, 600.0, 1800.0];

    fn observe(&mut self, seconds: f64) {
        self.at_most.iter_mut().zip(Self::BOUNDS).for_each(|(count, bound)| *count += u64::from(seconds <= bound));
        self.count += 1;
        self.seconds += seconds;
    }
}

impl Metrics {
    pub fn ended(&mut self, check: &Check) {
        *self.runs.entry((check.status, check.cause.unwrap_or(Kind::Unknown))).or_default() += 1;
        let seconds = |phases: &[Phase]| {
            let spans = check.timeline.iter().filter(|span| phases.contains(&span.phase));
            spans.map(|span| span.duration_ms as f64 / 1000.0).reduce(|sum, more| sum + more)
        };
        seconds(&[Phase::Waiting]).into_iter().for_each(|waited| self.waiting.observe(waited));
        let started = seconds(&[Phase::Scheduling, Phase::Image]).filter(|_| !check.steps.is_empty());
        started.into_iter().for_each(|took| self.start_up.observe(took));
    }

    pub fn moved_cache(&mut self, moved: &CacheUse) {
        match moved {
            CacheUse::Cold => self.cache_misses += 1,
            CacheUse::Restored(bytes) => {
                self.cache_hits += 1;
                self.cache_bytes_restored += bytes;
            }
            CacheUse::Saved(bytes) => self.cache_bytes_saved += bytes,
        }
    }
}
