//! A run in its sandbox, step by step.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use knotless_core::cause::{Cause, MemoryKill, Verdict};
use knotless_core::check::{CheckId, Event, Status};
use knotless_core::engine::{Input, Progress, RunEnd, RunOrder, RunSignal, SecretScope};
use knotless_core::workflow::Action;

use super::Room;
use crate::script::{self, Outcome};
use crate::world::{World, tell};

const NODE_IS_SPENT: Cause = Cause::OutOfMemory(MemoryKill { limit: None, is_certain: true });

pub struct Sandbox {
    pub(super) order: Rc<RunOrder>,
    secrets: Vec<String>,
    pub(super) credentials: Arc<str>,
    pub(super) stage: Stage,
    /// Tells a timer that is out of date.
    turn: u64,
    has_artifact: bool,
}

#[derive(Clone)]
pub(super) enum Stage {
    Starting,
    AtGate(usize),
    /// With the time at which the step ends.
    InStep(usize, Outcome, Duration),
    Held(usize, Outcome),
    Halting,
    /// It has no verdict if no step began.
    Ended(Option<Verdict>),
    Going,
}

impl Sandbox {
    pub fn is_held(&self) -> bool {
        matches!(self.stage, Stage::Held(..))
    }

    fn is_live(&self) -> bool {
        !matches!(self.stage, Stage::Ended(_) | Stage::Going)
    }

    pub(super) fn release(&mut self, now: Duration) {
        if let Stage::Held(step, outcome) = self.stage.clone() {
            self.stage = Stage::InStep(step, outcome, now);
        }
    }
}

impl World {
    pub(super) fn granted(&self, scope: &SecretScope) -> Vec<String> {
        let is_sealed = |name: &str| scope.sealed(name).is_some_and(|record| record.sealed.is_some());
        scope.names().iter().filter(|name| self.secrets.contains(*name) || is_sealed(name)).cloned().collect()
    }

    /// The runs whose steps stand at a `hold`.
    pub fn held(&self) -> Vec<CheckId> {
        self.sandboxes().filter(|(.., sandbox)| sandbox.is_held()).map(|(_, id, _)| id.clone()).collect()
    }

    #[track_caller]
    pub fn wait_for_held(&mut self, steps: usize) {
        self.wait_until(&format!("{steps} step(s) to be held"), |world| world.held().len() >= steps);
    }

    /// Lets go on the steps that are held now.
    pub fn release(&mut self) {
        self.release_where(|_| true);
    }

    pub fn release_where(&mut self, is_released: impl Fn(&CheckId) -> bool) {
        let held = self.sandboxes().filter(|(_, id, sandbox)| sandbox.is_held() && is_released(id));
        for (index, id) in held.map(|(index, id, _)| (index, id.clone())).collect::<Vec<_>>() {
            let now = self.now;
            self.sandbox(index, &id).into_iter().for_each(|sandbox| sandbox.release(now));
            self.await_step(index, &id);
        }
        let left = self.machines.iter_mut().flat_map(|machine| &mut machine.left);
        left.filter(|(id, _)| is_released(id)).for_each(|(_, left)| left.sandbox.release(self.now));
    }

    /// Those that have a sandbox now, with their runners.
    pub fn running(&self) -> Vec<(String, CheckId)> {
        let live = self.sandboxes().filter(|(.., sandbox)| sandbox.is_live());
        live.map(|(index, id, _)| (self.machines[index].name.to_string(), id.clone())).collect()
    }

    /// Those whose sandboxes are there still, though they have ended.
    pub fn kept(&self) -> Vec<CheckId> {
        self.sandboxes().filter(|(.., sandbox)| !sandbox.is_live()).map(|(_, id, _)| id.clone()).collect()
    }

    /// Every run that has been started, in order.
    pub fn runs(&self) -> &[Rc<RunOrder>] {
        &self.checker.runs
    }

    /// The cluster ends it, as when its node is lost.
    pub fn break_run(&mut self, id: &CheckId, cause: Cause) {
        tell!(self, "FAULT: the cluster ends {id}: {cause}");
        for index in 0..self.machines.len() {
            self.end_run_with(index, id, cause.clone().into());
            self.machines[index].left.remove(id);
        }
    }

    /// A neighbour takes the node's memory, and the kernel kills this run for it, unless it has no neighbour.
    pub fn crowd_out(&mut self, id: &CheckId) {
        if self.sandboxes().filter(|(_, other, _)| *other == id).all(|(.., sandbox)| !sandbox.order.alone) {
            self.break_run(id, NODE_IS_SPENT.among_neighbours());
        }
    }

    fn sandboxes(&self) -> impl Iterator<Item = (usize, &CheckId, &Sandbox)> {
        let processes =
            self.machines.iter().enumerate().filter_map(|(index, machine)| Some((index, machine.process.as_ref()?)));
        processes.flat_map(|(index, process)| process.sandboxes.iter().map(move |(id, sandbox)| (index, id, sandbox)))
    }

    pub(super) fn sandbox(&mut self, index: usize, id: &CheckId) -> Option<&mut Sandbox> {
        self.machines[index].process.as_mut()?.sandboxes.get_mut(id)
    }

    /// The run's next move, unless something else comes first.
    pub(super) fn after(
        &mut self,
        index: usize,
        id: &CheckId,
        delay: Duration,
        next: impl FnOnce(&mut Self, &CheckId) + 'static,
    ) {
        let turn = self.rng.u64(..);
        let Some(sandbox) = self.sandbox(index, id) else { return };
        sandbox.turn = turn;
        let id = id.clone();
        self.in_process(index, delay, move |world| {
            if world.sandbox(index, &id).is_some_and(|sandbox| sandbox.turn == turn) {
                world.last_stir = world.now;
                next(world, &id);
            }
        });
    }

    pub(super) fn start_run(&mut self, index: usize, order: RunOrder) {
        let id = order.check.clone();
        let order = Rc::new(order);
        let secrets = order.secrets.as_ref().map(|scope| self.granted(scope)).unwrap_or_default();
        let machine = &mut self.machines[index];
        let process = machine.process.as_mut().expect("a run is its process's");
        let is_crowded = process.sandboxes.len() + machine.left.len() >= machine.flags.jobs
            || process.sandboxes.contains_key(&id)
            || machine.left.contains_key(&id);
        self.checker.run_started(&order, &self.commits, is_crowded);

        let credentials = machine.token.to_string().into();
        let sandbox = Sandbox { order, secrets, credentials, stage: Stage::Starting, turn: 0, has_artifact: false };
        process.sandboxes.insert(id.clone(), sandbox);
        machine.disk.logs.insert(id.clone(), 0);
        let delay = self.millis(100..3000);
        self.after(index, &id, delay, move |world, id| world.check_out(index, id));
    }

    pub(super) fn check_out(&mut self, index: usize, id: &CheckId) {
        let Some(commit) = self.sandbox(index, id).map(|sandbox| sandbox.order.source.commit.clone()) else { return };
        let machine = &self.machines[index];
        if machine.is_token_dead {
            self.end_run_with(index, id, Cause::Token.into());
        } else if !machine.disk.mirror.as_ref().is_some_and(|mirror| mirror.objects.contains(&commit)) {
            self.end_run(index, id, RunEnd::MirrorLost);
        } else {
            self.report(index, id, 40);
            self.reach_step(index, id, 0);
        }
    }

    pub(super) fn reach_step(&mut self, index: usize, id: &CheckId, first: usize) {
        let Some(sandbox) = self.sandbox(index, id) else { return };
        let order = sandbox.order.clone();
        let is_pushed = !matches!(id.target.event, Event::Pull | Event::Batch);
        let mut steps = order.workflow.steps.iter().enumerate().skip(first);
        match steps.find(|(_, step)| step.runs_on(is_pushed.then_some(&id.target.git_ref))) {
            None => {
                self.checker.run_passed(id, &order.source.commit);
                self.end_run_with(index, id, Cause::Passed(Duration::from_secs(1)).into());
            }
            Some((number, step)) if step.finish || step.secrets.iter().any(|name| sandbox.secrets.contains(name)) => {
                sandbox.stage = Stage::AtGate(number);
                self.deliver(index, Input::Exposing { id: id.clone(), finishing: step.finish });
            }
            Some((number, _)) => self.begin_step(index, id, number),
        }
    }

    pub(super) fn expose_run(&mut self, index: usize, id: &CheckId, answer: Result<(), Verdict>) {
        let Some(&mut Sandbox { stage: Stage::AtGate(step), .. }) = self.sandbox(index, id) else { return };
        match answer {
            Ok(()) => {
                tell!(self, "    {} DEPLOYS {id}", self.machines[index].name);
                let machine = &self.machines[index];
                self.checker.deploying(index, &machine.name, id, &machine.stored_state());
                self.begin_step(index, id, step);
            }
            Err(verdict) => self.end_run_with(index, id, verdict),
        }
    }

    fn begin_step(&mut self, index: usize, id: &CheckId, step: usize) {
        let Some(order) = self.sandbox(index, id).map(|sandbox| sandbox.order.clone()) else { return };
        let Action::Run(text) = &order.workflow.steps[step].action else { panic!("a shared step was started") };
        let outcome = script::interpret(text, &self.commits.get(&order.source.commit).tree, id);
        if outcome.prints > 0 {
            self.report(index, id, outcome.prints);
        }

        self.checker.step_began(index, &order, step);

        let ends = self.now + outcome.takes + self.millis(1..200);
        let Some(sandbox) = self.sandbox(index, id) else { return };
        sandbox.has_artifact |= outcome.leaves_artifact;
        sandbox.stage = if outcome.holds { Stage::Held(step, outcome) } else { Stage::InStep(step, outcome, ends) };
        self.await_step(index, id);
    }

    pub(super) fn await_step(&mut self, index: usize, id: &CheckId) {
        if let Some(Stage::InStep(step, outcome, ends)) = self.sandbox(index, id).map(|sandbox| sandbox.stage.clone()) {
            let left = ends.saturating_sub(self.now);
            self.after(index, id, left, move |world, id| world.end_step(index, id, step, outcome));
        }
    }

    fn end_step(&mut self, index: usize, id: &CheckId, step: usize, outcome: Outcome) {
        let Some(order) = self.sandbox(index, id).map(|sandbox| sandbox.order.clone()) else { return };
        let cause = match outcome {
            _ if self.machines[index].disk.room != Room::Plenty && !order.workflow.steps[step].finish => {
                return self.end_run_with(index, id, Cause::Disk("no room".to_owned()).into());
            }
            Outcome { breaks: true, .. } => Cause::Agent("a step killed it".to_owned()),
            Outcome { hogs: true, .. } if order.alone => NODE_IS_SPENT,
            Outcome { hogs: true, .. } => NODE_IS_SPENT.among_neighbours(),
            Outcome { code: 0, .. } => return self.reach_step(index, id, step + 1),
            Outcome { code, .. } => Cause::StepFailed { step: order.workflow.steps[step].name.clone(), code },
        };
        self.checker.run_failed(id);
        self.end_run_with(index, id, cause.into());
    }

    pub(super) fn report(&mut self, index: usize, id: &CheckId, printed: u64) {
        let facts = |sandbox: &mut Sandbox| (sandbox.has_artifact, sandbox.secrets.is_empty());
        let Some((has_artifact, has_no_secrets)) = self.sandbox(index, id).map(facts) else { return };
        let length = self.machines[index].disk.logs.entry(id.clone()).or_default();
        *length += printed & !1;
        let progress = Progress {
            status: Status::Running,
            reason: format!("has printed {length} bytes"),
            timeline: Vec::new(),
            stop: None,
            services_offset: None,
            steps: Vec::new(),
            artifacts: has_artifact.then_some(1),
            has_no_secrets,
            log_bytes: *length,
        };
        self.deliver(index, Input::Progress(id.clone(), Box::new(progress)));
    }

    pub(super) fn signal_run(&mut self, index: usize, id: &CheckId, signal: RunSignal) {
        let delay = self.millis(10..1500);
        let Some(sandbox) = self.sandbox(index, id) else { return };
        match (signal.cancel, &sandbox.stage) {
            (_, Stage::Ended(_) | Stage::Going) => {}
            _ if signal.handing_over => self.leave_run(index, id),
            (Some(verdict), _) => {
                sandbox.stage = Stage::Halting;
                self.after(index, id, delay, move |world, id| world.end_run_with(index, id, verdict));
            }
            (None, Stage::Starting) if signal.draining => self.end_run(index, id, RunEnd::Dropped),
            (None, _) => {}
        }
    }

    pub(super) fn end_run_with(&mut self, index: usize, id: &CheckId, verdict: Verdict) {
        if let Some(credentials) = self.sandbox(index, id).map(|sandbox| sandbox.credentials.clone()) {
            self.end_run(index, id, RunEnd::Verdict { verdict, credentials });
        }
    }

    fn end_run(&mut self, index: usize, id: &CheckId, end: RunEnd) {
        let Some(sandbox) = self.sandbox(index, id).filter(|sandbox| sandbox.is_live()) else { return };
        sandbox.turn = 0;
        sandbox.stage = Stage::Ended(match &end {
            RunEnd::Verdict { verdict, .. } => Some(verdict.clone()),
            _ => None,
        });
        if sandbox.has_artifact {
            self.report(index, id, 0);
        }
        self.deliver(index, Input::Ended(id.clone(), end));
    }

    pub(super) fn clear_run(&mut self, index: usize, id: &CheckId) {
        self.machines[index].left.remove(id);
        self.sandbox(index, id).into_iter().for_each(|sandbox| sandbox.stage = Stage::Going);

        let (delay, is_disk_full) = (self.millis(10..500), self.machines[index].disk.room != Room::Plenty);
        let id = id.clone();
        self.in_process(index, delay, move |world| {
            if let Some(process) = &mut world.machines[index].process {
                process.sandboxes.remove(&id);
            }
            world.deliver(index, Input::Cleared { id, is_disk_full });
        });
    }
}
