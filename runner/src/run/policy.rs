//! Holding back the first step until the sandbox's network policy binds. Some enforcers get to it seconds late.

use std::time::Duration;

use knotless_agent::protocol::{Command, Event};
use knotless_core::cause::Cause;
use knotless_core::check::Status;

use super::{Run, out_of_turn};
use crate::awake::timeout;

/// How far the agent's look at the policy has come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Probe {
    /// The first release's agent cannot look.
    Impossible,
    Unsent,
    Sent,
    Fenced,
}

impl Run<'_> {
    /// The agent looks while the inputs arrive.
    pub(super) fn begin_probe(&mut self) {
        if self.context.backend.enforcement().is_some() && !self.standing.is_past_policy && self.probe == Probe::Unsent
        {
            self.link.send(Command::Probe);
            self.probe = Probe::Sent;
        }
    }

    /// At any time, even once steps run.
    pub(super) fn fenced(&mut self) {
        self.probe = Probe::Fenced;
        self.context.backend.enforcement().into_iter().for_each(|enforcement| enforcement.seen());
    }

    pub(super) async fn await_policy(&mut self) -> Result<(), Cause> {
        let Some(enforcement) = self.context.backend.enforcement() else { return Ok(()) };
        if self.probe == Probe::Impossible {
            return enforcement.cannot_be_seen();
        }

        let mut waited = Duration::ZERO;
        while self.probe != Probe::Fenced {
            let Some(more) = enforcement.wait_after(waited)? else {
                self.note("its network policy was not seen to bind, so steps may reach private addresses");
                break;
            };
            self.set_reason(Status::Running, "waiting for its network policy to bind");
            timeout(more, self.hear_of_policy()).await.unwrap_or(Ok(()))?;
            waited += more;
        }
        Ok(())
    }

    async fn hear_of_policy(&mut self) -> Result<(), Cause> {
        while self.probe != Probe::Fenced {
            match self.next_event().await? {
                Event::Fenced => {}
                Event::Note(line) => drop(self.note(&self.mask_line(&line))),
                _ => return Err(out_of_turn()),
            }
        }
        Ok(())
    }
}
