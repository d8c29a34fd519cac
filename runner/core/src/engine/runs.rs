//! The runs that this engine answers for: what they report, what they are told, and when their sandboxes go.

use std::collections::{BTreeMap, HashSet};

use super::claiming::Claimer;
use super::context::Context;
use super::gate::Gate;
use super::io::{Effect, Life, Progress, RunEnd, RunOrder, RunSignal};
use super::saving::{Saver, Ticket};
use super::view::View;
use crate::board::{Board, Work};
use crate::cause::{Kind, Verdict};
use crate::check::CheckId;
use crate::names::SandboxName;
use crate::state::RepoState;
use crate::time::Moment;

pub struct Runs {
    /// Each has a slot.
    runs: BTreeMap<CheckId, Run>,
    /// All on the board that this life has given a slot.
    started: HashSet<CheckId>,
    /// Of this life's first poll.
    began: Option<Moment>,
}

struct Run {
    phase: Phase,
    sandbox: SandboxName,
    signal: RunSignal,
    log_bytes: u64,
    gate: Option<Gate>,
    /// It has been let through a gate.
    is_exposed: bool,
}

enum Phase {
    /// Its start is on its way to the disk.
    Saving(Ticket, Box<RunOrder>),
    Running,
    /// It goes on in its sandbox with nobody attached: an earlier life left it, or this one is leaving it.
    Left,
    /// Its end is on its way to the disk. Until then a restart would look for it in its sandbox.
    Ended(Ticket),
    /// It has failed, and its sandbox is kept until then for somebody to look into.
    Held(Moment),
    /// It ran out of disk. Whose fault that was shows once its own files are gone.
    OutOfDisk(Verdict),
    Clearing,
}

impl Runs {
    /// With those that an earlier life has left.
    pub fn inherit(board: &Board) -> Self {
        let left = |work: &Work| Some((work.id().clone(), Run::new(Phase::Left, work.sandbox()?.name.clone())));
        Self { runs: board.iter().filter_map(left).collect(), started: HashSet::new(), began: None }
    }

    pub fn len(&self) -> usize {
        self.runs.len()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Some run needs this life to go on. One that is left does so only in a drain, which promises to finish it.
    pub fn is_under_way(&self, life: &Life) -> bool {
        self.runs.values().any(|run| !matches!(run.phase, Phase::Left) || *life == Life::Draining)
    }

    pub fn has_left(&self) -> bool {
        self.runs.values().any(|run| matches!(run.phase, Phase::Left))
    }

    /// Some run has yet to give its verdict to this life.
    pub fn has_live(&self) -> bool {
        self.runs.values().any(Run::is_live)
    }

    pub fn is_left(&self, id: &CheckId) -> bool {
        self.runs.get(id).is_some_and(|run| matches!(run.phase, Phase::Left))
    }

    pub fn has_slot(&self, id: &CheckId) -> bool {
        self.runs.contains_key(id)
    }

    pub fn is_live(&self, id: &CheckId) -> bool {
        self.runs.get(id).is_some_and(Run::is_live)
    }

    pub fn has_started(&self, id: &CheckId) -> bool {
        self.started.contains(id)
    }

    pub fn log_bytes(&self, id: &CheckId) -> u64 {
        self.runs.get(id).map_or(0, |run| run.log_bytes)
    }

    pub fn remembered(&self) -> usize {
        self.runs.len() + self.started.len()
    }

    pub fn forget(&mut self, id: &CheckId) {
        self.started.remove(id);
    }

    pub fn start(&mut self, cx: &Context, work: &mut Work, order: Box<RunOrder>, saver: &mut Saver) {
        let sandbox = order.sandbox.clone();
        work.start(cx.now.wall, cx.settings.sandboxes_last.then(|| sandbox.clone()));
        self.runs.insert(work.id().clone(), Run::new(Phase::Saving(saver.request(), order), sandbox));
        self.started.insert(work.id().clone());
    }

    pub fn resume(&mut self, cx: &mut Context, work: &Work, order: Box<RunOrder>) {
        let run = Run { is_exposed: work.check.exposed, ..Run::new(Phase::Running, order.sandbox.clone()) };
        self.runs.insert(work.id().clone(), run);
        self.started.insert(work.id().clone());
        cx.info(&format!("resuming {}", work.id()));
        cx.effects.push(Effect::Start(order));
    }

    /// For work that has no slot: if holds have them all, the one that is nearest its end gives way.
    pub fn make_room(&mut self, saver: &mut Saver) {
        let until = |run: &Run| if let Phase::Held(until) = run.phase { Some(until) } else { None };
        // One that is not held comes first.
        if let Some(run) = self.runs.values_mut().min_by_key(|run| until(run)).filter(|run| until(run).is_some()) {
            run.phase = Phase::Ended(saver.request());
        }
    }

    pub fn progress(&mut self, board: &mut Board, id: &CheckId, progress: Progress) {
        let (Some(run), Some(work)) = (self.runs.get_mut(id), board.find_mut(id)) else { return };
        if !work.is_started() {
            return;
        }
        run.log_bytes = progress.log_bytes;
        let check = &mut work.check;
        check.status = progress.status;
        check.reason = progress.reason;
        check.timeline.truncate(1);
        check.timeline.extend(progress.timeline);
        check.steps = progress.steps;
        check.stop = progress.stop;
        check.services_offset = progress.services_offset;
        check.artifacts = progress.artifacts;
        if work.rules.may_deploy {
            check.unguarded = progress.has_no_secrets
                && !work.rules.finishes
                && !check.exposed
                && check.id.target.is_open_to_pushers();
        }
    }

    pub fn exposing(&mut self, cx: &Context, id: &CheckId, finishing: bool) {
        if let Some(run) = self.runs.get_mut(id) {
            run.gate = Some(Gate::new(cx, finishing));
        }
    }

    pub fn ended(&mut self, cx: &mut Context, board: &mut Board, saver: &mut Saver, id: &CheckId, end: RunEnd) {
        let (Some(run), Some(work)) = (self.runs.get_mut(id), board.find_mut(id)) else { return };
        run.phase = Phase::Ended(saver.request());
        run.gate = None;
        // It may have been stored as exposed, and then stopped at its gate.
        work.check.exposed = run.is_exposed;
        match end {
            RunEnd::Verdict { verdict, .. } if verdict.kind == Kind::Disk => {
                run.phase = Phase::OutOfDisk(verdict);
                cx.effects.push(Effect::Clear(id.clone(), run.sandbox.clone()));
            }
            RunEnd::Verdict { verdict, credentials } => {
                let may_hold =
                    matches!(verdict.kind, Kind::Step | Kind::Timeout) && !run.is_exposed && cx.settings.sandboxes_last;
                board.finish(id, verdict, &cx.circumstances(&credentials));
                if let Some(work) = board.find_mut(id)
                    && let Some(hold) = work.hold.filter(|_| may_hold)
                {
                    run.phase = Phase::Held(cx.now.steady + hold);
                    work.check.held_until = Some(cx.now.wall + hold);
                    work.check.sandbox = Some(run.sandbox.clone());
                }
            }
            RunEnd::Dropped => {
                cx.info(&format!("dropped {id}, which was still waiting"));
                work.wait_again();
            }
            RunEnd::MirrorLost => {
                cx.info(&format!("{id} waits for its mirror to be made anew"));
                work.wait_again();
            }
            RunEnd::Left => {
                cx.info(&format!("left {id} running, for the next start"));
                run.phase = Phase::Left;
            }
        }
    }

    pub fn cleared(&mut self, cx: &Context, board: &mut Board, id: &CheckId, is_disk_full: bool) {
        if let (Some(Run { phase: Phase::OutOfDisk(verdict), .. }), Some(work)) =
            (self.runs.remove(id), board.find_mut(id))
        {
            work.check.outage = is_disk_full;
            cx.finish(board, id, verdict);
        }
    }

    /// Without a view, only what needs none is decided.
    pub fn step(
        &mut self,
        cx: &mut Context,
        view: Option<&View>,
        state: &mut RepoState,
        claims: &mut Claimer,
        saver: &mut Saver,
    ) {
        // A run that could not be taken up, for want of a look, must not keep its slot or its sandbox for ever. Its check
        // is ended once there is a look.
        let patience = *self.began.get_or_insert(cx.now.steady) + cx.settings.agent_timeout;
        let gives_up = self.has_left()
            && match cx.host.life {
                Life::Working | Life::Draining => cx.is_due(patience),
                Life::HandingOver => false,
                Life::Cancelling(_) => true,
            };

        self.runs.retain(|id, run| {
            let index = state.board.iter().position(|work| work.id() == id);
            if let Phase::Held(until) = run.phase
                && (!cx.is_working()
                    || cx.is_due(until)
                    || !index.is_some_and(|index| is_worth_holding(view, &state.board, index)))
            {
                run.phase = Phase::Ended(saver.request());
            }
            let is_over = match run.phase {
                Phase::Ended(ticket) => saver.permit(ticket).is_some() || saver.is_failing(),
                Phase::Left => gives_up || index.is_none_or(|index| !state.board[index].is_started()),
                _ => false,
            };
            if is_over {
                run.phase = Phase::Clearing;
                cx.effects.push(Effect::Clear(id.clone(), run.sandbox.clone()));
            }

            let Some(index) = index else { return true };
            if let Phase::Saving(ticket, _) = &run.phase {
                let is_stored = saver.permit(*ticket).is_some();
                if !is_stored && saver.is_failing() || cx.host.life == Life::HandingOver {
                    state.board[index].wait_again();
                    return false;
                }
                if is_stored && let Phase::Saving(_, order) = std::mem::replace(&mut run.phase, Phase::Running) {
                    cx.info(&format!("starting {id}"));
                    cx.effects.push(Effect::Start(order));
                }
            }
            if matches!(run.phase, Phase::Running) {
                run.pass_on_signal(cx, &state.board[index]);
                run.keep_gate(cx, view, state, index, claims, saver);
            }
            true
        });

        // An earlier life's holds too, since a start removes their sandboxes.
        let is_held = |id: &CheckId| self.runs.get(id).is_some_and(|run| matches!(run.phase, Phase::Held(_)));
        for work in state.board.iter_mut().filter(|work| work.check.held_until.is_some() && !is_held(work.id())) {
            work.check.held_until = None;
            work.check.sandbox = None;
        }
    }
}

/// Nobody has called it off, and no later commit or run has taken its place.
fn is_worth_holding(view: Option<&View>, board: &Board, index: usize) -> bool {
    let held = &board[index];
    held.hold.is_some()
        && view.is_none_or(|view| view.is_tip(&held.id().target))
        && !board.iter().any(|other| other.order > held.order && other.id().is_in_line_with(held.id()))
}

impl Run {
    fn new(phase: Phase, sandbox: SandboxName) -> Self {
        Self { phase, sandbox, signal: RunSignal::default(), log_bytes: 0, gate: None, is_exposed: false }
    }

    /// Its verdict is still to come.
    fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Saving(..) | Phase::Running | Phase::OutOfDisk(_))
    }

    fn pass_on_signal(&mut self, cx: &mut Context, work: &Work) {
        let cancel = self.signal.cancel.clone().or_else(|| match &cx.host.life {
            Life::Cancelling(cause) if work.cancel.is_none() => Some(cause.clone().into()),
            _ => work.cancel.clone(),
        });
        let signal = RunSignal { cancel, draining: !cx.is_working(), handing_over: cx.host.life == Life::HandingOver };
        if signal != self.signal {
            self.signal = signal.clone();
            cx.effects.push(Effect::Signal(work.id().clone(), signal));
        }
    }

    fn keep_gate(
        &mut self,
        cx: &mut Context,
        view: Option<&View>,
        state: &mut RepoState,
        index: usize,
        claims: &mut Claimer,
        saver: &mut Saver,
    ) {
        let Some(gate) = &mut self.gate else { return };
        let answer = match &self.signal.cancel {
            Some(verdict) => Some(Err(verdict.clone())),
            None => gate.answer(cx, view, state, index, claims, saver),
        };
        if let Some(answer) = answer {
            self.gate = None;
            self.is_exposed |= answer.is_ok();
            cx.effects.push(Effect::Expose(state.board[index].id().clone(), answer));
        }
    }
}
