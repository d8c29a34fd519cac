//! Waiting for a run's agent to answer, and saying what is waited for.

use std::pin::pin;

use knotless_core::check::{Phase, Status};
use tokio::sync::watch;

use super::checkout::PendingCheckout;
use super::standing::Stage;
use super::{Outcome, Run, Signal};
use crate::executor::{Pipe, Sandbox, Waiting};

impl Run<'_> {
    /// For a resumed run, also gives the number of this life's first command.
    pub(super) async fn reach(
        &mut self,
        sandbox: &Sandbox,
        checkout: &PendingCheckout<'_>,
    ) -> Result<(Pipe, Option<u64>), Outcome> {
        if self.spec.resumed.is_none() {
            // It is made while the sandbox starts.
            checkout.order();
            return Ok((self.start(sandbox).await?, None));
        }
        self.seat.get_or_init(|| self.context.company.rejoin(self.spec.alone));
        let (pipe, greeting) = self.rejoin(sandbox).await?;
        self.link.start_at(greeting.next_command, self.reader.place().event);
        Ok((pipe, Some(greeting.next_command)))
    }

    pub(super) async fn start(&mut self, sandbox: &Sandbox) -> Result<Pipe, Outcome> {
        let (report, mut reported) = watch::channel(None);
        let (seat, company, alone) = (self.seat, &self.context.company, self.spec.alone);
        let mut start = pin!(async {
            let tell = |reason: &str| {
                report.send_replace(Some(Waiting {
                    phase: Phase::Scheduling,
                    reason: reason.to_owned(),
                    blocked: true,
                }));
            };
            if seat.get().is_none() {
                let _ = seat.set(company.join(alone, tell).await);
            }
            sandbox.start(&report).await
        });
        let mut blocked = false;

        loop {
            self.mark();
            let signal = self.signal.borrow_and_update().clone();
            match signal {
                Signal { cancel: Some(verdict), .. } => return Err(self.interrupted(verdict)),
                Signal { draining: true, .. } if blocked => return Err(Outcome::Dropped),
                _ => {}
            }
            tokio::select! {
                started = &mut start => return started.map_err(|cause| self.interrupted(self.blame(cause).into())),
                Ok(()) = self.signal.changed() => {}
                Ok(()) = reported.changed() => {
                    let Some(waiting): Option<Waiting> = reported.borrow_and_update().clone() else { continue };
                    if let Stage::Starting(phase) = self.standing.stage && phase != waiting.phase {
                        self.end_phase(phase);
                        self.standing.stage = Stage::Starting(waiting.phase);
                    }
                    blocked = waiting.blocked;
                    self.note(&waiting.reason);
                    self.set_reason(Status::Queued, &waiting.reason);
                }
            }
        }
    }
}
