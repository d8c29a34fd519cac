//! Handing steps to the agent, and judging them by its exit records alone.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use knotless_agent::protocol::{self, Command, Ending, Event, Exit};
use knotless_core::cause::{Cause, Verdict};
use knotless_core::check::{Phase, Status, StepResult, StepStatus};
use knotless_core::time;
use knotless_core::units::show_duration;
use knotless_core::workflow::{Action, Step};
use secrecy::ExposeSecret;

use super::{Run, STOP_WITHIN, cancelled, out_of_turn};
use crate::disk::Disk;

const DISK_POLL: Duration = Duration::from_millis(500);
/// While a `finish` step goes on under the floor. Each look lists all that is evictable.
const FULL_DISK_POLL: Duration = Duration::from_secs(10);
/// An agent sends next to nothing between steps.
const MAX_BACKLOG: usize = 64;

impl<'a> Run<'a> {
    /// Returns the verdict of a run that did not pass. An error means that the sandbox is of no more use.
    pub(super) async fn run_steps(&mut self) -> Result<Option<Verdict>, Cause> {
        let steps = &self.spec.workflow.steps;
        let queued = |step: &Step| StepResult {
            name: step.name.clone(),
            status: StepStatus::Queued,
            duration_ms: 0,
            log_offset: None,
        };
        self.reporter.update(&mut |check| check.steps = steps.iter().map(queued).collect());

        let mut signal = self.signal.clone();
        let shared_disk = self.shared_disk();
        let mut sent = VecDeque::new();
        for (index, step) in steps.iter().enumerate() {
            if self.skips(step) {
                let offset = self.note(&format!("step {}: {} is skipped on this ref", index + 1, step.name));
                self.record(index, StepStatus::Skipped, |result| result.log_offset = Some(offset));
                continue;
            }

            if sent.is_empty() {
                if self.is_guarded(step)
                    && let Some(verdict) = self.expose(step).await?
                {
                    return Ok(Some(verdict));
                }
                if let Some(verdict) = signal.borrow().cancel.clone() {
                    return Ok(Some(verdict));
                }
                sent = self.send_from(index)?;
            }
            sent.pop_front();
            self.must_finish = step.finish;

            let exit = tokio::select! {
                biased;
                exit = self.follow(index, &step.name) => exit?,
                verdict = cancelled(&mut signal) => return self.halt().await.map(|()| Some(verdict)),
                cause = runs_short(shared_disk, step.finish) => return self.halt().await.map(|()| Some(cause.into())),
            };

            // A step that filled the disk between two polls has failed for that.
            let mut failure = self.judge(step, &exit);
            if failure.is_some()
                && !step.finish
                && let Some(disk) = shared_disk
                && let Err(cause) = disk.make_room(0).await
            {
                failure = Some(cause);
            }

            let status = if failure.is_some() { StepStatus::Failure } else { StepStatus::Success };
            self.record(index, status, |result| result.duration_ms = time::millis(exit.took));
            let how = if failure.is_some() { "failed after" } else { "passed in" };
            self.note(&format!("step {} {how} {}", index + 1, show_duration(exit.took)));
            if let Some(cause) = failure {
                return Ok(Some(cause.into()));
            }
        }
        Ok(None)
    }

    /// Waits for the reporter to allow a guarded step. Returns the verdict of a run that may not go on.
    async fn expose(&mut self, step: &Step) -> Result<Option<Verdict>, Cause> {
        let mut signal = self.signal.clone();
        if let Some(verdict) = signal.borrow().cancel.clone() {
            return Ok(Some(verdict));
        }

        let mut exposed = self.reporter.expose(step.finish);
        let fault = loop {
            tokio::select! {
                biased;
                verdict = cancelled(&mut signal) => return Ok(Some(verdict)),
                result = &mut exposed => return Ok(result.err()),
                event = self.link.receive() => match event {
                    Event::Note(_) | Event::Output(_) if self.backlog.len() < MAX_BACKLOG => {
                        self.backlog.push_back(event);
                    }
                    Event::Fault(why) => break why,
                    _ => return Err(out_of_turn()),
                },
            }
        };
        drop(exposed);
        Err(Cause::Agent(self.mask_line(&fault)))
    }

    /// Sends this step and those after it, up to the next guarded one, so that a step costs no round trip.
    fn send_from(&self, first: usize) -> Result<VecDeque<usize>, Cause> {
        let due = self.spec.workflow.steps.iter().enumerate().skip(first).filter(|(_, step)| !self.skips(step));
        let mut sent = VecDeque::new();
        for (index, step) in due.take_while(|(index, step)| *index == first || !self.is_guarded(step)) {
            let script = match &step.action {
                Action::Run(script) => script.clone(),
                Action::Uses { step: uses, .. } => {
                    return Err(Cause::SharedStep { step: step.name.clone(), uses: uses.clone() });
                }
            };
            let secrets = self.secrets_of(step).map(|(name, value)| (name.clone(), value.to_vec())).collect();
            self.link.send(Command::Run(protocol::Step {
                index: index as u32,
                script,
                timeout: step.timeout,
                secrets,
                always: false,
            }));
            sent.push_back(index);
        }
        Ok(sent)
    }

    /// The runner's own disk, if steps write to it.
    fn shared_disk(&self) -> Option<&'a Arc<Disk>> {
        self.context.backend.runs_on_host().then_some(&self.context.disk)
    }

    fn skips(&self, step: &Step) -> bool {
        !step.runs_on(self.spec.check.target.pushed_ref().map(|git_ref| git_ref.as_str()))
    }

    /// Such a step may deploy something, so it is sent only in its turn, and once that is on record.
    fn is_guarded(&self, step: &Step) -> bool {
        step.finish || self.secrets_of(step).next().is_some()
    }

    fn secrets_of<'s>(&self, step: &'s Step) -> impl Iterator<Item = (&'s String, &'a [u8])> + use<'a, 's> {
        let granted = &self.spec.secrets;
        step.secrets.iter().filter_map(|name| Some((name, granted.get(name)?.expose_secret())))
    }

    async fn follow(&mut self, index: usize, name: &str) -> Result<Exit, Cause> {
        if self.receive().await? != Event::Started(index as u32) {
            return Err(out_of_turn());
        }
        let offset = self.note(&format!("step {}: {name}", index + 1));
        self.record(index, StepStatus::Running, |result| result.log_offset = Some(offset));
        self.set_reason(Status::Running, &format!("running step \"{name}\""));
        self.await_exit(index).await
    }

    async fn await_exit(&mut self, index: usize) -> Result<Exit, Cause> {
        match self.receive().await? {
            Event::Exited(exit) if exit.index == index as u32 => {
                let mut rest = Vec::new();
                self.masker.flush(&mut rest);
                self.write_output(&rest).await.map(|()| exit)
            }
            _ => Err(out_of_turn()),
        }
    }

    fn judge(&self, step: &Step, exit: &Exit) -> Option<Cause> {
        let name = step.name.clone();
        Some(match exit.ending {
            Ending::Code(0) => return None,
            Ending::TimedOut => Cause::StepTimedOut { step: name, limit: step.timeout },
            _ if exit.out_of_memory => Cause::OutOfMemory { limit: self.memory.clone() },
            Ending::Code(code) => Cause::StepFailed { step: name, code },
            Ending::Signal(signal) => Cause::StepKilled { step: name, signal },
            Ending::Cancelled => out_of_turn(),
        })
    }

    async fn halt(&mut self) -> Result<(), Cause> {
        self.link.send(Command::Cancel);
        loop {
            match self.receive().await? {
                Event::Halted => return Ok(()),
                Event::Exited(exit) => {
                    let status =
                        if exit.ending == Ending::Code(0) { StepStatus::Success } else { StepStatus::Cancelled };
                    self.record(exit.index as usize, status, |result| result.duration_ms = time::millis(exit.took));
                }
                _ => {}
            }
        }
    }

    /// `stop` is no step: it has no secrets, and its own failure does not change the result.
    pub(super) async fn run_stop(&mut self) -> Result<(), Cause> {
        self.phase_start = Instant::now();
        let Some(script) = self.spec.workflow.stop.clone() else { return Ok(()) };
        self.must_finish = true;

        let index = self.spec.workflow.steps.len();
        let stop =
            protocol::Step { index: index as u32, script, timeout: STOP_WITHIN, secrets: Vec::new(), always: true };
        self.link.send(Command::Run(stop));
        if self.receive().await? != Event::Started(index as u32) {
            return Err(out_of_turn());
        }
        self.note("stop");
        self.set_reason(Status::Running, "running `stop`");
        let trouble = match self.await_exit(index).await?.ending {
            Ending::Code(0) => None,
            Ending::Code(code) => Some(format!("exited with code {code}")),
            Ending::Signal(signal) => Some(format!("was killed by signal {signal}")),
            Ending::TimedOut | Ending::Cancelled => Some(format!("timed out after {}", show_duration(STOP_WITHIN))),
        };
        if let Some(trouble) = trouble {
            self.note(&format!("stop {trouble}, which does not change the result"));
        }
        self.end_phase(Phase::Stop);
        Ok(())
    }

    fn record(&mut self, index: usize, status: StepStatus, change: impl Fn(&mut StepResult)) {
        self.reporter.update(&mut |check| {
            if let Some(result) = check.steps.get_mut(index) {
                result.status = status;
                change(result);
            }
        });
    }
}

/// Evicts to keep the floor, and returns once that is not enough, unless the step must finish.
async fn runs_short(disk: Option<&Arc<Disk>>, must_finish: bool) -> Cause {
    let Some(disk) = disk else { return pending().await };
    loop {
        tokio::time::sleep(DISK_POLL).await;
        match disk.make_room(0).await {
            Ok(()) => {}
            Err(_) if must_finish => tokio::time::sleep(FULL_DISK_POLL).await,
            Err(cause) => return cause,
        }
    }
}
