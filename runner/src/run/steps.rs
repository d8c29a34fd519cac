//! Handing steps to the agent, and judging them by its exit records alone.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use knotless_agent::protocol::{self, Command, Ending, Event, Exit};
use knotless_core::cause::{Cause, MemoryKill, Verdict};
use knotless_core::check::{Phase, Status, StepResult, StepStatus};
use knotless_core::time;
use knotless_core::units::show_duration;
use knotless_core::workflow::{Action, Step};
use secrecy::ExposeSecret;

use super::standing::{Began, Stage};
use super::{Run, STOP_WITHIN, cancelled, out_of_turn, services};
use crate::disk::Disk;

const DISK_POLL: Duration = Duration::from_millis(500);
/// While a `finish` step goes on under the floor. Each look lists all that is evictable.
const FULL_DISK_POLL: Duration = Duration::from_secs(10);
/// An agent sends next to nothing between steps.
const MAX_BACKLOG: usize = 64;

impl<'a> Run<'a> {
    pub(super) fn begin_steps(&mut self) {
        let queued = |step: &Step| StepResult {
            name: step.name.clone(),
            status: StepStatus::Queued,
            duration_ms: 0,
            log_offset: None,
        };
        let steps = &self.spec.workflow.steps;
        self.reporter.update(&mut |check| check.steps = steps.iter().map(queued).collect());
        self.come_to(0);
    }

    /// Goes past the steps that are skipped.
    fn come_to(&mut self, mut next: usize) {
        let steps = &self.spec.workflow.steps;
        while let Some(step) = steps.get(next).filter(|step| self.skips(step)) {
            if self.standing.failure.is_none() {
                let offset = self.note(&format!("step {}: {} is skipped on this ref", next + 1, step.name));
                self.record(next, StepStatus::Skipped, |result| result.log_offset = Some(offset));
            }
            next += 1;
        }
        self.standing.stage = Stage::Steps { next, is_running: false };
    }

    /// The one that runs or is to start, unless the run has failed.
    pub(super) fn due_step(&self) -> Option<(usize, &'a Step)> {
        let Stage::Steps { next, .. } = self.standing.stage else { return None };
        self.spec.workflow.steps.get(next).filter(|_| self.standing.failure.is_none()).map(|step| (next, step))
    }

    fn is_running(&self) -> bool {
        matches!(self.standing.stage, Stage::Steps { is_running: true, .. } | Stage::Stop { is_running: true })
    }

    /// An error means that the sandbox is of no more use.
    pub(super) async fn run_steps(&mut self) -> Result<(), Cause> {
        let mut signal = self.signal.clone();
        let mut first_unsent = 0;
        // What an earlier life offered was never given, or its step would have started by now.
        self.standing.offered.clear();
        while let Some((index, step)) = self.due_step() {
            if !self.is_running() && index >= first_unsent {
                let service_end = self.service_end.borrow().clone();
                let refusal = match service_end {
                    Some(cause) => Some(cause.into()),
                    None if self.is_guarded(step) => self.expose(step).await?,
                    None => None,
                };
                self.standing.failure = refusal.or_else(|| signal.borrow().cancel.clone());
                if self.standing.failure.is_some() {
                    return Ok(());
                }
                first_unsent = self.send_from(index)?;
            }

            let (shared_disk, service_end) = (self.shared_disk(), services::ended(self.service_end.clone()));
            let event = tokio::select! {
                biased;
                event = self.receive() => Ok(event?),
                verdict = cancelled(&mut signal) => Err(verdict),
                cause = runs_short(shared_disk, step.finish) => Err(cause.into()),
                cause = service_end, if !step.finish => Err(cause.into()),
            };
            match event {
                Ok(event) => self.follow(event).await?,
                Err(verdict) => {
                    self.standing.failure = Some(verdict);
                    return self.halt().await;
                }
            }
        }
        // An earlier life was about to end the step.
        if self.is_running() { self.halt().await } else { Ok(()) }
    }

    /// Waits for the reporter to allow a guarded step. Returns the verdict of a run that may not go on.
    async fn expose(&mut self, step: &Step) -> Result<Option<Verdict>, Cause> {
        let mut signal = self.signal.clone();
        if let Some(verdict) = signal.borrow().cancel.clone() {
            return Ok(Some(verdict));
        }

        if let Some(cause) = self.failed_grant_of(step) {
            return Ok(Some(cause.clone().into()));
        }
        self.standing.offered = self.secrets_of(step).map(|(name, value)| (name.clone(), self.digest(value))).collect();
        self.mark();

        let mut exposed = self.reporter.expose(step.finish);
        let fault = loop {
            tokio::select! {
                biased;
                verdict = cancelled(&mut signal) => return Ok(Some(verdict)),
                result = &mut exposed => return Ok(result.err()),
                event = self.link.receive() => match event {
                    Event::Note(_) | Event::Output(_) | Event::Fenced | Event::Asking { .. } | Event::Asked { .. } | Event::Withdrawn
                        if self.backlog.len() < MAX_BACKLOG => {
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

    /// Sends this step and those after it, up to the next guarded one, so that a step costs no round trip. Returns
    /// where it stopped.
    fn send_from(&self, first: usize) -> Result<usize, Cause> {
        let due = self.spec.workflow.steps.iter().enumerate().skip(first).filter(|(_, step)| !self.skips(step));
        let mut unsent = first;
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
                env: step.env.clone(),
            }));
            unsent = index + 1;
        }
        Ok(unsent)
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
        step.finish || self.secrets_of(step).next().is_some() || self.failed_grant_of(step).is_some()
    }

    fn failed_grant_of(&self, step: &Step) -> Option<&'a Cause> {
        self.spec.grant_failure().filter(|_| step.secrets.iter().any(|name| !self.standing.refused.contains(name)))
    }

    fn secrets_of<'s>(&self, step: &'s Step) -> impl Iterator<Item = (&'s String, &'a [u8])> + use<'a, 's> {
        let granted = &self.spec.secrets;
        step.secrets.iter().filter_map(|name| Some((name, granted.get(name)?.expose_secret())))
    }

    async fn follow(&mut self, event: Event) -> Result<(), Cause> {
        match event {
            Event::Started(index) => self.started(index).await,
            Event::Exited(exit) => self.exited(&exit).await,
            _ => Err(out_of_turn()),
        }
    }

    pub(super) async fn started(&mut self, index: u32) -> Result<(), Cause> {
        let rest = self.reader.flush();
        let (index, steps) = (index as usize, &self.spec.workflow.steps);
        let stage = match (self.standing.stage, steps.get(index)) {
            (Stage::Steps { next, is_running: false }, Some(_)) if next == index => {
                Stage::Steps { next, is_running: true }
            }
            (Stage::Stop { is_running: false }, None) => Stage::Stop { is_running: true },
            _ => return Err(out_of_turn()),
        };
        self.standing.stage = stage;
        self.standing.is_past_policy = true;
        if !rest.is_empty() {
            self.write_output(&rest).await?;
        }

        let Some(Step { name, .. }) = steps.get(index) else {
            let log_offset = Some(self.note("stop"));
            let stop = StepResult { name: "stop".to_owned(), status: StepStatus::Running, duration_ms: 0, log_offset };
            self.reporter.update(&mut |check| check.stop = Some(Box::new(stop.clone())));
            self.set_reason(Status::Running, "running `stop`");
            return Ok(());
        };
        self.standing.phase_began = Began::now();
        let offset = self.note(&format!("step {}: {name}", index + 1));
        self.record(index, StepStatus::Running, |result| result.log_offset = Some(offset));
        self.set_reason(Status::Running, &format!("running step \"{name}\""));

        if !self.standing.offered.is_empty() {
            self.standing.given.append(&mut self.standing.offered);
            self.withhold_if_secrets_changed();
        }
        Ok(())
    }

    pub(super) async fn exited(&mut self, exit: &Exit) -> Result<(), Cause> {
        let (index, steps) = (exit.index as usize, &self.spec.workflow.steps);
        let rest = self.reader.flush();
        match (self.standing.stage, steps.get(index)) {
            (Stage::Steps { next, is_running: true }, Some(step)) if next == index => {
                if self.standing.failure.is_some() {
                    // What was held back may be the start of a secret that the halt cut off.
                    let status =
                        if exit.ending == Ending::Code(0) { StepStatus::Success } else { StepStatus::Cancelled };
                    self.record(index, status, |result| result.duration_ms = time::millis(exit.took));
                } else {
                    self.write_output(&rest).await?;
                    self.standing.failure = self.end_step(step, exit).await.map(Verdict::from);
                }
                self.come_to(index + 1);
            }
            (Stage::Stop { is_running: true }, None) => {
                self.write_output(&rest).await?;
                self.end_stop(exit.ending);
            }
            _ => return Err(out_of_turn()),
        }
        Ok(())
    }

    /// Returns why it failed.
    async fn end_step(&mut self, step: &Step, exit: &Exit) -> Option<Cause> {
        // A step that filled the disk between two polls has failed for that.
        let mut failure = self.judge(step, exit);
        if failure.is_some()
            && !step.finish
            && let Some(disk) = self.shared_disk()
            && let Err(cause) = disk.make_room(0).await
        {
            failure = Some(cause);
        }

        if let Some(Cause::StepFailed { .. }) = failure {
            failure = self.service_to_blame().await.or(failure);
        }

        let index = exit.index as usize;
        let status = match failure {
            None => StepStatus::Success,
            Some(Cause::Crowded(_) | Cause::ServiceCrowded(_)) => StepStatus::Error,
            Some(_) => StepStatus::Failure,
        };
        self.record(index, status, |result| result.duration_ms = time::millis(exit.took));
        let how = if failure.is_some() { "failed after" } else { "passed in" };
        self.note(&format!("step {} {how} {}", index + 1, show_duration(exit.took)));
        failure
    }

    /// What runs is a `finish` step or `stop`, which a full disk must not end half-way.
    pub(super) fn must_finish(&self) -> bool {
        match self.standing.stage {
            Stage::Starting(_) | Stage::Inputs(_) => false,
            Stage::Steps { next, .. } => self.spec.workflow.steps.get(next).is_some_and(|step| step.finish),
            Stage::Stop { .. } | Stage::Artifacts | Stage::Cache(_) => true,
        }
    }

    fn judge(&self, step: &Step, exit: &Exit) -> Option<Cause> {
        let name = step.name.clone();
        Some(match exit.ending {
            Ending::Code(0) => return None,
            Ending::TimedOut => Cause::StepTimedOut { step: name, limit: step.timeout },
            _ if exit.out_of_memory => {
                self.blame(Cause::OutOfMemory(MemoryKill { limit: self.memory.clone(), is_certain: true }))
            }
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
                event => self.follow(event).await?,
            }
        }
    }

    pub(super) fn begin_stop(&mut self) {
        if let Stage::Steps { is_running: false, .. } = self.standing.stage {
            self.standing.phase_began = Began::now();
            self.standing.stage = Stage::Stop { is_running: false };
        }
    }

    /// `stop` is no step: it has no secrets, and its own failure does not change the result.
    pub(super) async fn run_stop(&mut self) -> Result<(), Cause> {
        let Some(script) = self.spec.workflow.stop.clone() else {
            self.standing.stage = Stage::Artifacts;
            return Ok(());
        };
        if !self.is_running() {
            let index = self.spec.workflow.steps.len() as u32;
            let stop = protocol::Step {
                index,
                script,
                timeout: STOP_WITHIN,
                secrets: Vec::new(),
                always: true,
                env: Vec::new(),
            };
            self.link.send(Command::Run(stop));
        }
        while let Stage::Stop { .. } = self.standing.stage {
            let event = self.receive().await?;
            self.follow(event).await?;
        }
        Ok(())
    }

    fn end_stop(&mut self, ending: Ending) {
        let trouble = match ending {
            Ending::Code(0) => None,
            Ending::Code(code) => Some(format!("exited with code {code}")),
            Ending::Signal(signal) => Some(format!("was killed by signal {signal}")),
            Ending::TimedOut | Ending::Cancelled => Some(format!("timed out after {}", show_duration(STOP_WITHIN))),
        };
        if let Some(trouble) = &trouble {
            self.note(&format!("stop {trouble}, which does not change the result"));
        }
        let took = self.end_phase(Phase::Stop);
        self.reporter.update(&mut |check| {
            if let Some(stop) = &mut check.stop {
                stop.status = if trouble.is_some() { StepStatus::Failure } else { StepStatus::Success };
                stop.duration_ms = time::millis(took);
            }
        });
        self.standing.stage = Stage::Artifacts;
    }

    pub(super) fn record(&mut self, index: usize, status: StepStatus, change: impl Fn(&mut StepResult)) {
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
