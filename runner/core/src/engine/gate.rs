//! Whether a run may go on to a secret or a `finish` step.

use std::time::Duration;

use super::claiming::Claimer;
use super::context::Context;
use super::deploys::{self, Objection};
use super::proofs::Permit;
use super::saving::{Saver, Ticket};
use super::view::View;
use crate::board::Work;
use crate::cause::{Cause, Kind, Verdict};
use crate::check::Check;
use crate::claims::Holder;
use crate::state::RepoState;
use crate::time::Moment;

/// How long a sandbox is kept waiting for leave to deploy.
const PATIENCE: Duration = Duration::from_secs(600);

/// A run that waits before a secret or a `finish` step.
pub struct Gate {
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

impl Gate {
    pub fn new(cx: &Context, finishing: bool) -> Self {
        Self { finishing, since: cx.now.steady, ticket: None }
    }

    /// `None` while the run has to wait. All that opens the gate is asked again at each poll, so it holds at the
    /// moment of the permit.
    pub fn answer(
        &mut self,
        cx: &mut Context,
        view: Option<&View>,
        state: &mut RepoState,
        index: usize,
        claims: &mut Claimer,
        saver: &mut Saver,
    ) -> Option<Result<Permit, Verdict>> {
        let passage = match view {
            Some(view) => passage(cx, view, state, &state.board[index], claims),
            None => Passage::Wait("waiting for a look at the repository".to_owned()),
        };

        let work = &mut state.board[index];
        let waiting = match passage {
            Passage::Shut(verdict) => return Some(Err(verdict)),
            Passage::Wait(reason) => reason,
            Passage::Open => {
                work.check.exposed = true;
                work.finishing |= self.finishing;
                let ticket = *self.ticket.get_or_insert_with(|| saver.request());
                if let Some(permit) = saver.permit(ticket) {
                    return Some(Ok(permit));
                }
                "waiting for the runner's state to be stored".to_owned()
            }
        };
        if cx.is_due(self.since + PATIENCE) {
            work.check.outage = true;
            return Some(Err(Cause::Host(format!("it gave up {waiting}")).into()));
        }
        if cx.is_due(self.since + Duration::from_secs(2)) {
            work.set_reason(&waiting);
        }
        None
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
