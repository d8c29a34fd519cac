//! Which events this runner is to report. Of several runners, the one that ran a check does; if none did, whichever gets
//! its claim. A pull's outcome is reported by the runner that recorded it.

mod delivering;

pub use self::delivering::Couriers;
use self::delivering::owe;
use super::claiming::Claimer;
use super::context::Context;
use super::facts::Known;
use super::view::View;
use crate::board::{Told, Work};
use crate::check::{self, Check, Event};
use crate::claims::Holder;
use crate::ledger::{Concluded, Ledger};
use crate::names::RefName;
use crate::report::{Channel, CheckReport, OutcomeReport, Report};
use crate::request::Outcome;
use crate::state::RepoState;

/// It must stay on the board, and keep its claim.
pub fn is_untold(cx: &Context, work: &Work) -> bool {
    !cx.settings.channels.is_empty() && work.has_ended() && work.told != Told::Result
}

pub fn of_checks(cx: &mut Context, view: &View, state: &mut RepoState, claims: &mut Claimer) {
    if cx.settings.channels.is_empty() {
        return;
    }
    for index in 0..state.board.len() {
        let work = &state.board[index];
        if work.is_pending() && work.told == Told::Nothing {
            if work.is_started() || work.is_waiting() && (!claims.is_shared || claims.holds(&work.id().key())) {
                let report = check_report(view, state, work, None);
                state.board[index].told = Told::Pending;
                owe(cx, state, &[Channel::Host], report);
            }
        } else if !work.is_pending() && work.told != Told::Result {
            // A fact that is on its way changes nothing.
            let _ = of_result(cx, view, state, index, claims);
        }
    }
}

fn of_result(cx: &mut Context, view: &View, state: &mut RepoState, index: usize, claims: &mut Claimer) -> Known<()> {
    let work = &state.board[index];
    let (id, key) = (work.id().clone(), work.id().key());
    if work.has_yielded() || claims.is_shared {
        let published = view.published(cx, &id.target.commit)?;
        let theirs = published.verified.iter().filter(|check| check.id == id && check.runner != cx.settings.runner);
        let is_told = |other: &Check| {
            let is_theirs_to_tell = other.reported || other.status.has_ended() && other.was_started();
            is_theirs_to_tell && (other.status == work.check.status || other.precedence() >= work.check.precedence())
        };
        if work.has_yielded() || theirs.clone().any(is_told) {
            check::latest(theirs, &id.target, &id.workflow).map(|result| state.last_results.note(result));
            state.board[index].told = Told::Result;
            return Ok(());
        }
    }
    if !work.check.was_started() && !claims.owns(cx, &key) {
        if !matches!(claims.holder(&key), Holder::Live(_)) {
            claims.want(key);
        }
        return Ok(());
    }

    state.last_results.keep_only(&view.look.tips);
    let previous = state.last_results.note(&work.check);
    let report = check_report(view, state, work, previous);
    let work = &mut state.board[index];
    work.told = Told::Result;
    work.check.reported = claims.is_shared;
    owe(cx, state, &[Channel::Command, Channel::Host], report);
    Ok(())
}

fn check_report(view: &View, state: &RepoState, work: &Work, previous: Option<check::Status>) -> Report {
    let Check { id, status, reason, .. } = work.check.clone();
    // A branch that is made from the default one must not cover that one's status.
    let is_taken = |default: &RefName| {
        id.target.event == Event::Push
            && id.target.git_ref.is_branch()
            && id.target.git_ref != *default
            && view.tip(default) == Some(&id.target.commit)
            && state.last_results.has_push(default, &id.workflow)
    };
    let commits = match work.source.merge.as_ref().filter(|_| id.target.event == Event::Batch) {
        Some(merge) => merge.pulls.iter().filter_map(|pull| Some(view.ledger.pulls.get(pull)?.head.clone())).collect(),
        None if view.default_branch.is_some_and(is_taken) => Vec::new(),
        None => vec![id.target.commit.clone()],
    };
    let reason = if status.has_ended() { reason } else { "pending".to_owned() };
    Report::Check(CheckReport { id, status, reason, previous, commits })
}

pub fn of_outcome(cx: &mut Context, view: &View, state: &mut RepoState, concluded: Concluded) {
    let Concluded { pull, request, head, outcome, delete_branch, .. } = concluded;
    let Some(proposal) = view.ledger.pulls.get(&pull).map(|pull| &pull.proposal) else { return };
    let (base, branch) = (proposal.base.clone(), proposal.branch.clone());
    let (landed, reason) = match outcome {
        Outcome::Merged(commit) => (Some(commit), proposal.title.clone()),
        Outcome::Ejected(why) => (None, why),
    };
    let is_to_go = delete_branch && landed.is_some();
    let report = OutcomeReport { pull, request, base, branch: branch.clone(), head: head.clone(), landed, reason };
    owe(cx, state, &[Channel::Command, Channel::Host], Report::Outcome(report));

    if is_to_go {
        match user_of(view.ledger, &branch)
            .or((view.default_branch == Some(&branch)).then(|| "it is the default branch".to_owned()))
        {
            Some(why) => cx.warn(&format!("{branch} is not removed: {why}")),
            None => owe(cx, state, &[Channel::Host], Report::DeleteBranch { branch, head }),
        }
    }
}

fn user_of(ledger: &Ledger, branch: &str) -> Option<String> {
    let mut open = ledger.pulls.values().filter(|pull| pull.is_open());
    let user = open.find(|pull| *pull.proposal.base == *branch || *pull.proposal.branch == *branch)?;
    Some(format!("pull #{} needs it", user.number))
}
