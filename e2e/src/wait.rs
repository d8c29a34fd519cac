//! Waiting on a condition.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

static STRETCHED: OnceLock<Duration> = OnceLock::new();

/// Long enough for a busy two-core machine, and longer on a slower cluster. Only a failing test waits it out.
pub fn patience() -> Duration {
    STRETCHED.get().copied().unwrap_or(Duration::from_secs(120))
}

pub(crate) fn set_patience(limit: Duration) {
    STRETCHED.get_or_init(|| limit);
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    wait_within(patience(), what, || look().ok_or_else(String::new))
}

/// `look` gives the value, or else what it saw, for the report of a timeout.
#[track_caller]
pub fn wait_within<T>(limit: Duration, what: &str, mut look: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        let seen = match look() {
            Ok(value) => return value,
            Err(seen) => seen,
        };
        assert!(start.elapsed() < limit, "waited {limit:?} for {what}\n{seen}");
        // Most looks start a process, so a long wait must not take the machine from what it waits for.
        std::thread::sleep((start.elapsed() / 5).clamp(Duration::from_millis(30), Duration::from_secs(1)));
    }
}
