//! Counting what happens.

use knotless_core::cause::Kind;
use knotless_core::check::{Check, Phase};

use crate::run::CacheUse;
use crate::status::metrics::Metrics;

pub fn count_ended(metrics: &mut Metrics, check: &Check) {
    *metrics.runs.entry((check.status, check.cause.unwrap_or(Kind::Unknown))).or_default() += 1;

    let seconds = |phases: &[Phase]| {
        let spans = check.timeline.iter().filter(|span| phases.contains(&span.phase));
        spans.map(|span| span.duration_ms as f64 / 1000.0).reduce(|sum, more| sum + more)
    };
    if let Some(waited) = seconds(&[Phase::Waiting]) {
        metrics.waiting.observe(waited);
    }
    if let Some(took) = seconds(&[Phase::Scheduling, Phase::Image]).filter(|_| !check.steps.is_empty()) {
        metrics.start_up.observe(took);
    }
}

pub fn count_cache(metrics: &mut Metrics, moved: &CacheUse) {
    match moved {
        CacheUse::Cold => metrics.cache_misses += 1,
        CacheUse::Restored(bytes) => {
            metrics.cache_hits += 1;
            metrics.cache_bytes_restored += bytes;
        }
        CacheUse::Saved(bytes) => metrics.cache_bytes_saved += bytes,
    }
}
