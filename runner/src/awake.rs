//! Time that stands still while the runner does.
//!
//! A stopped process, a frozen container or a paused machine hears nothing. A timeout by the system's clock would
//! blame the other side for that silence, so whatever judges a peer goes by this clock.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::util::lock;

const TICK: Duration = Duration::from_millis(500);
/// A longer gap between two readings is a pause, and counts for only this much.
const LONGEST_GAP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Stopwatch(Duration);

impl Stopwatch {
    pub fn start() -> Self {
        Self(now())
    }

    pub fn elapsed(&self) -> Duration {
        now() - self.0
    }
}

pub async fn sleep(duration: Duration) {
    let stopwatch = Stopwatch::start();
    while let Some(left) = duration.checked_sub(stopwatch.elapsed()) {
        tokio::time::sleep(left).await;
    }
}

pub async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> io::Result<T> {
    tokio::select! {
        biased;
        value = future => Ok(value),
        () = sleep(limit) => Err(io::ErrorKind::TimedOut.into()),
    }
}

fn now() -> Duration {
    static CLOCK: LazyLock<Mutex<Clock>> = LazyLock::new(|| {
        thread::spawn(|| {
            loop {
                thread::sleep(TICK);
                now();
            }
        });
        Mutex::new(Clock { last_read: Instant::now(), awake: Duration::ZERO })
    });
    lock(&CLOCK).read(Instant::now())
}

struct Clock {
    last_read: Instant,
    awake: Duration,
}

impl Clock {
    fn read(&mut self, now: Instant) -> Duration {
        self.awake += now.duration_since(self.last_read).min(LONGEST_GAP);
        self.last_read = now;
        self.awake
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_counts_for_a_second() {
        let start = Instant::now();
        let mut clock = Clock { last_read: start, awake: Duration::ZERO };

        let readings = [500, 1000, 61_000, 61_500].map(|millis| clock.read(start + Duration::from_millis(millis)));

        assert_eq!(readings.map(|reading| reading.as_millis()), [500, 1000, 2000, 2500]);
    }
}
