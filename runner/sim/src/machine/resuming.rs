//! Sandboxes that outlive their runner, and how its next life takes them up.

use std::time::Duration;

use knotless_core::cause::{Cause, Kind};
use knotless_core::check::CheckId;
use knotless_core::engine::{Input, RunEnd, RunOrder};
use knotless_core::state::RepoState;

use super::Machine;
use super::sandbox::{Sandbox, Stage};
use crate::world::World;

pub struct LeftSandbox {
    pub(super) sandbox: Sandbox,
    /// When its agent gives up.
    until: Duration,
    pub(super) has_checkpoint: bool,
}

impl Machine {
    /// As the janitor does at each start.
    pub(super) fn clear_strays(&mut self, state: &RepoState) {
        self.left.retain(|_, left| state.sandboxes().any(|name| name == left.sandbox.order.sandbox));
    }

    fn leave(&mut self, id: CheckId, sandbox: Sandbox, now: Duration) {
        if self.flags.sandboxes_last && !matches!(sandbox.stage, Stage::Going) {
            self.left.insert(id, LeftSandbox { sandbox, until: now + self.flags.agent_timeout, has_checkpoint: true });
        }
    }
}

impl World {
    /// The runs whose sandboxes no runner is attached to.
    pub fn left(&self) -> Vec<CheckId> {
        self.machines.iter().flat_map(|machine| machine.left.keys().cloned()).collect()
    }

    pub(super) fn end_process(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        for (id, sandbox) in machine.process.take().into_iter().flat_map(|process| process.sandboxes) {
            machine.leave(id, sandbox, self.now);
        }
    }

    pub(super) fn leave_run(&mut self, index: usize, id: &CheckId) {
        let machine = &mut self.machines[index];
        if let Some(sandbox) = machine.process.as_mut().and_then(|process| process.sandboxes.remove(id)) {
            machine.leave(id.clone(), sandbox, self.now);
            self.deliver(index, Input::Ended(id.clone(), RunEnd::Left));
        }
    }

    pub(super) fn resume_run(&mut self, index: usize, order: RunOrder) {
        let (id, now) = (order.check, self.now);
        let machine = &mut self.machines[index];
        let credentials = machine.token.to_string().into();
        let is_usable =
            |left: &LeftSandbox| left.sandbox.order.sandbox == order.sandbox && left.has_checkpoint && now < left.until;
        if !machine.left.get(&id).is_some_and(is_usable) {
            let end = RunEnd::Verdict { verdict: Cause::RunnerKilled.into(), credentials };
            return self.deliver(index, Input::Ended(id, end));
        }

        let (Some(process), Some(LeftSandbox { mut sandbox, .. })) = (&mut machine.process, machine.left.remove(&id))
        else {
            return;
        };
        sandbox.credentials = credentials;
        let found = sandbox.stage.clone();
        // Its end is told again, since the state lacks it.
        sandbox.stage = match found {
            Stage::Ended(None) => Stage::Starting,
            Stage::Ended(Some(_)) => Stage::Halting,
            ref stage => stage.clone(),
        };
        process.sandboxes.insert(id.clone(), sandbox);
        self.checker.totals.resumed += 1;

        let delay = self.millis(20..800);
        self.after(index, &id, delay, move |world, id| match found {
            Stage::Starting | Stage::Ended(None) => world.check_out(index, id),
            Stage::AtGate(step) => world.reach_step(index, id, step),
            Stage::InStep(..) | Stage::Held(..) => {
                world.report(index, id, 40);
                world.await_step(index, id);
            }
            // A refused token made no sandbox to tell of it.
            Stage::Ended(Some(verdict)) if verdict.kind != Kind::Token => world.end_run_with(index, id, verdict),
            Stage::Ended(Some(_)) | Stage::Halting | Stage::Going => {
                world.end_run_with(index, id, Cause::RunnerKilled.into())
            }
        });
    }
}
