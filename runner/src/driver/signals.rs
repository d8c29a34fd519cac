//! What signals mean.

use std::io;
use std::sync::Arc;

use futures::future::OptionFuture;
use knotless_core::cause::Cause;
use knotless_core::engine::Life;
use knotless_core::units::show_duration;
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::runner::Runner;

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    drain: Signal,
    /// Unless the runner was started under `nohup`.
    hang_up: Option<Signal>,
}

enum Heard {
    Stop,
    Drain,
    HandOver,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let hang_up = SignalKind::hangup();
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            drain: signal(SignalKind::user_defined1())?,
            hang_up: (!is_ignored(hang_up)).then(|| signal(hang_up)).transpose()?,
        })
    }

    pub async fn obey(mut self, runner: Arc<Runner>) {
        let begin_drain = || {
            let is_working = *runner.life.borrow() == Life::Working;
            if is_working {
                runner.life.send_replace(Life::Draining);
            }
            is_working
        };
        let mut deadline = None;
        let cause = loop {
            let heard = tokio::select! {
                heard = self.next() => heard,
                Some(()) = OptionFuture::from(deadline.map(sleep_until)) => break Cause::DrainTimeout,
            };
            match heard {
                Heard::Stop if deadline.is_some() => break Cause::Interrupted,
                Heard::Stop => {
                    let limit = runner.flags.drain_timeout;
                    info!(
                        "draining: started runs have {} to finish; a second signal cancels them",
                        show_duration(limit)
                    );
                    let _ = sd_notify::notify(&[NotifyState::Stopping]);
                    deadline = Some(Instant::now() + limit);
                    begin_drain();
                }
                Heard::HandOver if !runner.context.backend.runs_on_host() => {
                    info!("handing over: started runs go on in their sandboxes");
                    runner.life.send_replace(Life::HandingOver);
                }
                Heard::Drain | Heard::HandOver => {
                    if begin_drain() {
                        info!("draining: started runs may take as long as they need");
                    }
                }
            }
        };
        warn!("cancelling the started runs and cleaning up");
        runner.life.send_replace(Life::Cancelling(cause));
    }

    async fn next(&mut self) -> Heard {
        tokio::select! {
            _ = self.terminate.recv() => Heard::Stop,
            _ = self.interrupt.recv() => Heard::Stop,
            _ = self.drain.recv() => Heard::Drain,
            Some(_) = OptionFuture::from(self.hang_up.as_mut().map(Signal::recv)) => Heard::HandOver,
        }
    }
}

/// Only Linux tells without `unsafe`.
fn is_ignored(kind: SignalKind) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (kind.as_raw_value() - 1) & 1 == 1)
}
