//! Taking up a run that an earlier life of the runner began.
//!
//! That life may have got further than its checkpoint says. So nothing is asked of the agent until its events have
//! told all that it has begun: that is what keeps a step from starting twice.

use knotless_agent::protocol::{Command, Ending, Event};
use knotless_core::cause::Cause;
use knotless_core::check::Phase;
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};
use tracing::warn;

use super::standing::Stage;
use super::{Outcome, Run};
use crate::executor::{Found, Greeting, Pipe, Sandbox};

impl Run<'_> {
    /// Also gives the agent's greeting, which tells where the conversation stands.
    pub(super) async fn rejoin(&mut self, sandbox: &Sandbox) -> Result<(Pipe, Greeting), Outcome> {
        self.withhold_if_secrets_changed();

        let found = sandbox.find().await.map_err(|why| self.give_up(&why))?;
        let pipe = match (found, self.standing.stage) {
            (Found::Starting, Stage::Starting(_)) => self.start(sandbox).await?,
            _ => sandbox.rejoin().await.map_err(|cause| self.give_up(&cause.to_string()))?,
        };

        let Some(greeting) = pipe.greeting else { return Err(self.give_up("its agent is too old for that")) };
        if greeting.next_command == 0 && self.standing.place.event > 0 {
            return Err(self.give_up("its container was started anew"));
        }
        if greeting.first_event > self.standing.first_needed() {
            return Err(self.give_up("its checkpoint is out of date"));
        }
        if greeting.first_event > self.standing.place.event {
            self.reader.skip_to(greeting.first_event);
        }
        Ok((pipe, greeting))
    }

    fn give_up(&mut self, why: &str) -> Outcome {
        warn!("cannot resume {}: {why}", self.spec.check);
        self.note(&format!("the run cannot be resumed: {why}"));
        let cancel = self.signal.borrow().cancel.clone();
        self.interrupted(cancel.unwrap_or_else(|| Cause::RunnerKilled.into()))
    }

    /// Follows what the agent did meanwhile. `own` tells this life's question from an earlier one's.
    pub(super) async fn catch_up(&mut self, own: u64) -> Result<(), Cause> {
        self.link.send(Command::Resume(own));
        loop {
            match self.next_event().await? {
                Event::Resumed { number, is_cancelled } if number == own => {
                    if is_cancelled {
                        self.take_as_cut_short();
                    }
                    return Ok(());
                }
                Event::Started(index) => {
                    if let Stage::Inputs(_) = self.standing.stage {
                        self.note(&format!("checked out {}", self.spec.source.commit.short()));
                        self.end_phase(Phase::Checkout);
                        self.begin_steps();
                    }
                    if index as usize == self.spec.workflow.steps.len() {
                        self.take_as_cut_short();
                        self.begin_stop();
                    }
                    self.started(index).await?;
                }
                Event::Exited(exit) => {
                    if exit.ending == Ending::Cancelled {
                        self.take_as_cut_short();
                    }
                    self.exited(&exit).await?;
                }
                // What the masker holds would keep the rest of the archive from being acknowledged.
                Event::Chunk(_) => drop(self.reader.flush()),
                // Answers to what the earlier life asked. Whatever is still needed is asked for again.
                _ => {}
            }
        }
    }

    /// The earlier life had called off the steps that are left, and took its reason with it.
    fn take_as_cut_short(&mut self) {
        if matches!(self.standing.stage, Stage::Inputs(_)) || self.due_step().is_some() {
            let cancel = self.signal.borrow().cancel.clone();
            self.standing.failure = Some(cancel.unwrap_or_else(|| Cause::RunnerKilled.into()));
        }
    }

    /// Salted, so that it tells nothing of another run's secrets.
    pub(super) fn digest(&self, secret: &[u8]) -> String {
        hex::encode(Sha256::new().chain_update(self.spec.sandbox.as_str()).chain_update(secret).finalize())
    }

    /// Any later step may print what an earlier one was given, and the old value is not kept.
    pub(super) fn withhold_if_secrets_changed(&mut self) {
        let present = |name: &String| self.spec.secrets.get(name).map(|value| self.digest(value.expose_secret()));
        let changed = self.standing.given.iter().find(|(name, digest)| present(name).as_ref() != Some(*digest));
        if let Some((name, _)) = changed.filter(|_| !self.standing.is_withheld) {
            self.note(&format!(
                "{name} was changed or lost while the runner was away, so the rest of the output is left out: it may hold the old value"
            ));
            self.standing.is_withheld = true;
        }
    }
}
