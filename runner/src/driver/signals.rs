//! What signals mean.

use std::io;
use std::sync::Arc;

use knotless_core::cause::Cause;
use knotless_core::engine::Life;
use knotless_core::units::show_duration;
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{info, warn};

use super::runner::Runner;

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    upgrade: Signal,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            upgrade: signal(SignalKind::user_defined1())?,
        })
    }

    pub async fn obey(mut self, runner: Arc<Runner>) {
        loop {
            tokio::select! {
                _ = self.terminate.recv() => break,
                _ = self.interrupt.recv() => break,
                _ = self.upgrade.recv() => {
                    info!("draining: started runs may take as long as they need");
                    runner.life.send_replace(Life::Draining);
                }
            }
        }

        let limit = runner.flags.drain_timeout;
        info!("draining: started runs have {} to finish; a second signal cancels them", show_duration(limit));
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
        runner.life.send_replace(Life::Draining);

        let cause = tokio::select! {
            _ = self.terminate.recv() => Cause::Interrupted,
            _ = self.interrupt.recv() => Cause::Interrupted,
            () = tokio::time::sleep(limit) => Cause::DrainTimeout,
        };
        warn!("cancelling the started runs and cleaning up");
        runner.life.send_replace(Life::Cancelling(cause));
    }
}
