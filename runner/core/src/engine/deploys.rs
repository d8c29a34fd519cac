//! What keeps a deploy from running twice, or after a newer one, whichever runner had the other.

use super::claiming::Claimer;
use super::context::Context;
use super::view::View;
use crate::board::{Board, Work};
use crate::cause::Cause;
use crate::check::{Check, CheckId};
use crate::claims::Holder;
use crate::state::RepoState;

/// Why a run that may deploy must not go on.
pub enum Objection {
    Wait(String),
    /// Another attempt at this very check may have deployed.
    Repeat,
    End(Cause),
}

/// Gives each announced deploy its place among the pushes. Call it before a look's pushes are planned.
///
/// One that was never on the board comes after all that is: its commit was the tip while we were not looking.
pub fn place(cx: &mut Context, view: &View, state: &mut RepoState, claims: &Claimer) {
    let is_covered = claims.is_covered_by(view.began, view.look.claims.as_ref());
    let announced: Vec<_> = claims.deploys().map(|(_, id)| (id.key(), id)).collect();
    state.deploys.retain(|placed, _| announced.iter().any(|(key, _)| key == placed));
    for (key, id) in announced {
        if state.deploys.contains_key(&key) {
            continue;
        }
        match state.board.iter().find(|work| work.id().is_attempt_beside(id)).map(|work| work.order) {
            Some(order) => drop(state.deploys.insert(key, order)),
            None if is_covered => {
                let order = state.tick(cx.now.wall);
                state.deploys.insert(key, order);
            }
            None => cx.wants_look_after = cx.wants_look_after.max(claims.learnt()),
        }
    }
}

pub fn objection(
    view: &View,
    state: &RepoState,
    claims: &Claimer,
    work: &Work,
    published: &[Check],
) -> Option<Objection> {
    let id = work.id();
    if !work.rules.may_deploy {
        return None;
    }
    if is_repeat(&state.board, claims, work, published) {
        return Some(Objection::Repeat);
    }

    let mut wait = None;
    for (runner, other) in claims.deploys().filter(|(_, other)| *other != id && other.is_in_line_with(id)) {
        let key = other.key();
        let may_be_newer = other.target.commit != id.target.commit && !view.is_tip(&id.target);
        match state.deploys.get(&key).filter(|_| id.target.pushed_ref().is_some()) {
            // A ref that has gone back to a commit has left behind all that followed it.
            Some(order) if may_be_newer && (*order > work.order || view.is_tip(&other.target)) => {
                return Some(Objection::End(Cause::Superseded(other.target.commit.clone())));
            }
            None if may_be_newer && id.target.pushed_ref().is_some() => {
                wait = Some("waiting for a look at the repository".to_owned());
            }
            // Whoever announces first goes first.
            _ if matches!(claims.holder(&key), Holder::Live(_)) && !claims.has_announced(id) => {
                wait = Some(format!("waiting for its run at {} on {runner}", other.target.commit.short()));
            }
            _ => {}
        }
    }
    wait.map(Objection::Wait)
}

fn is_repeat(board: &Board, claims: &Claimer, work: &Work, published: &[Check]) -> bool {
    let id = work.id();
    let first = work.asked_attempt.unwrap_or(id.attempt);
    let is_sibling =
        |other: &CheckId| other.attempt >= first && other.attempt != id.attempt && other.is_attempt_beside(id);
    let siblings = board.records(published).filter(|check| is_sibling(&check.id));

    // An announcement and a takeover both assume the worst. Only the runner that ran it can say better.
    let is_cleared = |other: &CheckId| {
        let mut own_words = siblings.clone().filter(|check| check.id == *other && check.was_started());
        own_words.clone().any(|check| check.status.has_ended()) && !own_words.any(|check| check.exposed)
    };
    let exposed = siblings.clone().filter(|check| check.exposed).map(|check| &check.id);
    let announced = claims.deploys().map(|(_, other)| other).filter(|other| is_sibling(other));
    exposed.chain(announced).any(|other| !is_cleared(other))
}
