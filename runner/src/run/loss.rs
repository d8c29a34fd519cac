//! What is recorded of a run that ends before its agent has been heard out.

use knotless_core::cause::{Cause, Kind, Verdict};
use knotless_core::check::{Phase, StepStatus};
use knotless_core::time;
use knotless_core::units::show_duration;

use super::standing::Stage;
use super::{Outcome, Run};

impl Run<'_> {
    pub(super) fn interrupted(&mut self, verdict: Verdict) -> Outcome {
        match self.standing.stage {
            Stage::Starting(phase) => drop(self.end_phase(phase)),
            Stage::Cache(took) => {
                self.note(&format!("cache: not saved: {}", verdict.reason));
                self.end_phase(Phase::Saving);
                return Outcome::Ended(Cause::Passed(took).into());
            }
            _ => {}
        }
        Outcome::Ended(verdict)
    }

    /// The sandbox has ended, and the agent with it. On cgroup v2 running out of memory is always so.
    pub(super) fn lost(&mut self, cause: Cause) -> Outcome {
        let is_past_steps = matches!(self.standing.stage, Stage::Stop { .. } | Stage::Artifacts);
        let verdict = Verdict::from(match self.blame(cause) {
            // No step is to blame, and with its artifacts lost the run cannot pass.
            kill @ Cause::OutOfMemory(_) if is_past_steps && self.standing.failure.is_none() => {
                Cause::Sandbox(format!("after its steps had passed, {kill}"))
            }
            other => other,
        });
        let is_overrun = matches!(verdict.kind, Kind::Memory | Kind::DiskLimit);

        if let Stage::Steps { next, is_running: true } = self.standing.stage {
            let took = self.standing.phase_began.elapsed();
            let status = if is_overrun { StepStatus::Failure } else { StepStatus::Error };
            self.record(next, status, |result| result.duration_ms = time::millis(took));
            let how = if is_overrun { "failed" } else { "was cut off" };
            self.note(&format!("step {} {how} after {}", next + 1, show_duration(took)));
        }
        self.note_what_was_lost();
        if verdict.kind == Kind::NodeLost && self.memory.is_none() {
            self.note("it had no memory limit (--memory), and a node that runs short of memory falls silent too");
        }

        // The agent may have told of the step's end in the moment before its own.
        let told = self.standing.failure.clone().filter(|_| is_overrun || verdict.kind == Kind::Crowded);
        self.interrupted(told.unwrap_or(verdict))
    }

    pub(super) fn blame(&self, cause: Cause) -> Cause {
        if self.spec.alone { cause } else { cause.among_neighbours() }
    }

    fn note_what_was_lost(&mut self) {
        let workflow = &self.spec.workflow;
        let has_stop = workflow.stop.is_some();
        let stop = match self.standing.stage {
            Stage::Starting(_) | Stage::Inputs(_) | Stage::Cache(_) => return,
            Stage::Steps { .. } | Stage::Stop { is_running: false } if has_stop => "`stop` did not run, and ",
            Stage::Stop { .. } if has_stop => "`stop` did not finish, and ",
            _ => "",
        };
        self.note(&format!("the sandbox is gone, so {stop}any artifacts are lost"));
    }
}
