//! What a runner counts over its life.

use std::collections::BTreeMap;

use knotless_core::cause::Kind;
use knotless_core::check::Status;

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

    pub fn observe(&mut self, seconds: f64) {
        for (count, bound) in self.at_most.iter_mut().zip(Self::BOUNDS) {
            *count += u64::from(seconds <= bound);
        }
        self.count += 1;
        self.seconds += seconds;
    }
}
