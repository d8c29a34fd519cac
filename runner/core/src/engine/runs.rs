//! The runs that this engine has started: what they report, what they are told, and whether they may deploy.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::claiming::Claimer;
use super::context::Context;
use super::deploys::{self, Objection};
use super::io::{Effect, Life, Progress, RunEnd, RunOrder, RunSignal};
use super::proofs::Permit;
use super::saving::{Saver, Ticket};
use super::view::View;
use crate::board::{Board, Work};
use crate::cause::{Cause, Kind, Verdict};
use crate::check::{Check, CheckId};
use crate::claims::Holder;
use crate::state::RepoState;
use crate::time::Moment;

/// How long a sandbox is kept waiting for leave to deploy.
const GATE_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Runs {
    /// Each has a slot.
    runs: BTreeMap<CheckId, Run>,
    /// All on the board that this life has given a slot.
    started: HashSet<CheckId>,
}

struct Run {
    phase: Phase,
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
    /// It ran out of disk. Whose fault that was shows once its own files are gone.
    OutOfDisk(Verdict),
    Clearing,
}

/// A run that waits before a secret or a `finish` step.
struct Gate {
    finishing: bool,
    since: Moment,
    /// For the save of its exposure.
    ticket: Option<Ticket>,
}

enum Passage {
    Open,
    Wait(String),
    Shut(Verdict),
}

impl Runs {
    pub fn len(&self) -> usize {
        self.runs.len()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn has_slot(&self, id: &CheckId) -> bool {
        self.runs.contains_key(id)
    }

    /// Its verdict is still to come.
    pub fn is_live(&self, id: &CheckId) -> bool {
        self.runs.get(id).is_some_and(|run| !matches!(run.phase, Phase::Clearing))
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
        work.start(cx.now.wall);
        let phase = Phase::Saving(saver.request(), order);
        let run = Run { phase, signal: RunSignal::default(), log_bytes: 0, gate: None, is_exposed: false };
        self.runs.insert(work.id().clone(), run);
        self.started.insert(work.id().clone());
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
        check.artifacts = progress.artifacts;
    }

    pub fn exposing(&mut self, cx: &Context, id: &CheckId, finishing: bool) {
        if let Some(run) = self.runs.get_mut(id) {
            run.gate = Some(Gate { finishing, since: cx.now.steady, ticket: None });
        }
    }

    pub fn ended(&mut self, cx: &mut Context, board: &mut Board, id: &CheckId, end: RunEnd) {
        let (Some(run), Some(work)) = (self.runs.get_mut(id), board.find_mut(id)) else { return };
        run.phase = Phase::Clearing;
        run.gate = None;
        // It may have been stored as exposed, and then stopped at its gate.
        work.check.exposed = run.is_exposed;
        match end {
            RunEnd::Verdict { verdict, .. } if verdict.kind == Kind::Disk => run.phase = Phase::OutOfDisk(verdict),
            RunEnd::Verdict { verdict, credentials } => board.finish(id, verdict, &cx.circumstances(&credentials)),
            RunEnd::Dropped => {
                cx.info(&format!("dropped {id}, which was still waiting"));
                work.wait_again();
            }
            RunEnd::MirrorLost => {
                cx.info(&format!("{id} waits for its mirror to be made anew"));
                work.wait_again();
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
        self.runs.retain(|id, run| {
            let Some(index) = state.board.iter().position(|work| work.id() == id) else { return true };
            if let Phase::Saving(ticket, _) = &run.phase {
                if saver.permit(*ticket).is_none() {
                    if saver.is_failing() {
                        state.board[index].wait_again();
                    }
                    return !saver.is_failing();
                }
                if let Phase::Saving(_, order) = std::mem::replace(&mut run.phase, Phase::Running) {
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
    }
}

impl Run {
    fn pass_on_signal(&mut self, cx: &mut Context, work: &Work) {
        let mut signal = RunSignal { cancel: None, draining: !cx.is_working() };
        if self.signal.cancel.is_none() {
            signal.cancel = match &cx.host.life {
                Life::Cancelling(cause) if work.cancel.is_none() => Some(cause.clone().into()),
                _ => work.cancel.clone(),
            };
        }
        if signal.cancel.is_some() || signal.draining != self.signal.draining {
            self.signal = RunSignal { cancel: signal.cancel.or(self.signal.cancel.take()), ..signal };
            cx.effects.push(Effect::Signal(work.id().clone(), self.signal.clone()));
        }
    }

    /// All that opens the gate is asked again at each poll, so it holds at the moment of the permit.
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
        let passage = match (&self.signal.cancel, view) {
            (Some(verdict), _) => Passage::Shut(verdict.clone()),
            (None, Some(view)) => passage(cx, view, state, &state.board[index], claims),
            (None, None) => Passage::Wait("waiting for a look at the repository".to_owned()),
        };

        let work = &mut state.board[index];
        let waiting = match passage {
            Passage::Shut(verdict) => return self.answer(cx, work, Err(verdict)),
            Passage::Wait(reason) => reason,
            Passage::Open => {
                work.check.exposed = true;
                work.finishing |= gate.finishing;
                let ticket = *gate.ticket.get_or_insert_with(|| saver.request());
                if let Some(permit) = saver.permit(ticket) {
                    return self.answer(cx, work, Ok(permit));
                }
                "waiting for the runner's state to be stored".to_owned()
            }
        };
        if cx.is_due(gate.since + GATE_PATIENCE) {
            work.check.outage = true;
            self.answer(cx, work, Err(Cause::Host(format!("it gave up {waiting}")).into()));
        } else if cx.is_due(gate.since + Duration::from_secs(2)) {
            work.set_reason(&waiting);
        }
    }

    fn answer(&mut self, cx: &mut Context, work: &Work, answer: Result<Permit, Verdict>) {
        self.gate = None;
        self.is_exposed |= answer.is_ok();
        cx.effects.push(Effect::Expose(work.id().clone(), answer));
    }
}

fn passage(cx: &mut Context, view: &View, state: &RepoState, work: &Work, claims: &mut Claimer) -> Passage {
    const UNCONFIRMED: &str = "waiting for its claim to be confirmed";
    let (id, key) = (work.id(), work.id().key());
    let Ok(published) = view.published(cx, &id.target.commit) else { return Passage::Wait(UNCONFIRMED.to_owned()) };
    if claims.is_catching_up() || !claims.has_read() {
        return Passage::Wait(UNCONFIRMED.to_owned());
    }

    let is_takeover =
        |check: &&Check| check.id == *id && check.cause == Some(Kind::RunnerLost) && check.runner != work.check.runner;
    let taker = match claims.holder(&key) {
        Holder::Live(runner) | Holder::Dead(runner) => Some(runner),
        Holder::Nobody => published.verified.iter().find(is_takeover).map(|check| check.runner.clone()),
    };
    if let Some(taker) = taker {
        return Passage::Shut(Cause::TakenOver(taker).into());
    }

    match deploys::objection(view, state, claims, work, &published.verified) {
        Some(Objection::Wait(reason)) => Passage::Wait(reason),
        Some(Objection::Repeat) => Passage::Shut(Cause::Withdrawn("another attempt may have deployed it").into()),
        Some(Objection::End(cause)) => Passage::Shut(cause.into()),
        None if claims.owns(cx, &key) && claims.announce(id) => Passage::Open,
        None => Passage::Wait(UNCONFIRMED.to_owned()),
    }
}
