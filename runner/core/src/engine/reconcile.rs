//! Squaring the board with what is published and claimed: by other runners, and by this runner's own past.

use std::collections::{BTreeSet, HashMap};

use super::claiming::Claimer;
use super::context::Context;
use super::facts::{Known, Unknown};
use super::runs::Runs;
use super::view::View;
use crate::board::{Board, Source, Stage, Work};
use crate::cause::{Cause, Kind};
use crate::check::{self, Check, CheckId, Status};
use crate::claims::Holder;
use crate::names::RunnerName;
use crate::oid::Oid;
use crate::plan::Rules;
use crate::time::Moment;

#[derive(Default)]
pub struct Reconciler {
    /// Since when another runner's work has been without its claim.
    unclaimed: HashMap<CheckId, Moment>,
    /// Found in the present step.
    resumable: Vec<CheckId>,
}

impl Reconciler {
    pub fn remembered(&self) -> usize {
        self.unclaimed.len()
    }

    /// `is_planning`: the look's pushes are not all on the board yet, and soon will be.
    ///
    /// Gives the runs that an earlier life has left and nobody has taken over.
    pub fn step(
        &mut self,
        cx: &mut Context,
        view: &View,
        board: &mut Board,
        claims: &mut Claimer,
        runs: &Runs,
        is_planning: bool,
    ) -> Vec<CheckId> {
        self.unclaimed.retain(|id, _| board.find(id).is_some_and(Work::is_pending));
        let mut index = 0;
        // The board may grow meanwhile.
        while let Some(work) = board.get(index) {
            // A run of an earlier life is not carried on or retried if one of those pushes supersedes it.
            let awaits_plan = is_planning && work.is_started() && !runs.is_live(work.id());
            if work.is_pending()
                && !awaits_plan
                && let Ok(published) = view.published(cx, &work.id().target.commit)
            {
                let records = published.verified.iter().filter(|check| check.cause != Some(Kind::NoRunner));
                self.reconcile(cx, board, index, records, claims, runs);
            }
            index += 1;
        }
        std::mem::take(&mut self.resumable)
    }

    fn reconcile<'a>(
        &mut self,
        cx: &mut Context,
        board: &mut Board,
        index: usize,
        records: impl Iterator<Item = &'a Check> + Clone,
        claims: &mut Claimer,
        runs: &Runs,
    ) {
        let work = &mut board[index];
        let id = work.id().clone();
        let runner = cx.settings.runner.clone();
        let accepted = check::latest(records.clone(), &id.target, &id.workflow);
        if runs.is_live(&id) {
            if accepted.is_some_and(|later| later.id.attempt > id.attempt && later.runner != runner) {
                work.cancel(Cause::Withdrawn("another runner has taken it over"));
            }
            return;
        }

        // Work that was planned anew, after the state was lost, knows nothing of a run that our own records tell of.
        let own = records.clone().find(|check| check.id == id && check.runner == runner);
        let is_this_lifes = runs.has_started(&id);
        let was_running = own.is_some_and(|own| own.status == Status::Running) && !is_this_lifes;
        let was_announced = claims.has_announced(&id) && !is_this_lifes;
        let was_run = work.is_started() || was_running || was_announced;
        let has_own_result = own.is_some_and(|own| own.status.has_ended());
        let may_have_deployed =
            was_announced || own.is_some_and(|own| own.exposed) || !work.is_started() && work.rules.may_deploy;

        let settled =
            accepted.filter(|other| other.id.attempt > id.attempt || other.id == id && other.status.has_ended());
        match settled {
            // What another runner says on our behalf may not know that we deployed.
            Some(other) if has_own_result || !(was_run && (may_have_deployed || work.check.exposed)) => {
                give_way(cx, board, index, other);
            }
            _ if was_run => {
                work.check.exposed |= may_have_deployed;
                let is_taken = settled.is_some() || claims.holder(&id.key()) != Holder::Nobody;
                if runs.is_left(&id) && cx.settings.sandboxes_last && !is_taken {
                    self.resumable.push(id);
                } else {
                    cx.finish(board, &id, Cause::RunnerKilled);
                }
            }
            _ if claims.is_shared || !work.is_waiting() || accepted.is_some() => {
                let theirs = records.filter(|check| check.id == id && check.runner != runner);
                self.follow_claim(cx, board, index, theirs.max_by_key(|check| check.precedence()), claims);
            }
            _ => {}
        }
    }

    fn follow_claim(
        &mut self,
        cx: &mut Context,
        board: &mut Board,
        index: usize,
        theirs: Option<&Check>,
        claims: &mut Claimer,
    ) {
        let work = &mut board[index];
        let id = work.id().clone();
        let key = id.key();
        let lost = match claims.holder(&key) {
            Holder::Live(runner) => {
                self.unclaimed.remove(&id);
                return work.leave_to(&runner);
            }
            Holder::Dead(runner) => runner,
            Holder::Nobody => match self.missing_holder(cx, work, theirs, claims) {
                Some(runner) => runner,
                None => return,
            },
        };
        work.leave_to(&lost);
        // The claim fences its holder off, should that only have been paused.
        if !claims.owns(cx, &key) {
            return claims.want(key);
        }

        cx.warn(&format!("the claim of {lost} on {id} has expired; taking over"));
        // Its record may lag behind what it did.
        work.check.exposed |= work.rules.may_deploy;
        cx.finish(board, &id, Cause::RunnerLost(lost));
    }

    /// For work that nobody claims: the runner that had it and is now to be taken for lost, if there is one.
    fn missing_holder(
        &mut self,
        cx: &mut Context,
        work: &mut Work,
        theirs: Option<&Check>,
        claims: &Claimer,
    ) -> Option<RunnerName> {
        let running = theirs.filter(|check| check.status == Status::Running).map(|check| &check.runner);
        let deploying = claims.deploys().find(|(_, id)| *id == work.id()).map(|(runner, _)| runner);
        let began = running.or(deploying.filter(|runner| **runner != cx.settings.runner));
        let holder = match (began, work.stage()) {
            (Some(runner), _) => runner.clone(),
            (None, Stage::Elsewhere(runner)) if theirs.is_none() => runner.clone(),
            (None, Stage::Elsewhere(_)) => {
                self.unclaimed.remove(work.id());
                work.wait_again();
                return None;
            }
            (None, _) => return None,
        };

        // Its claim or its check has gone missing, which may yet be put right.
        work.leave_to(&holder);
        let since = *self.unclaimed.entry(work.id().clone()).or_insert(cx.now.steady);
        if !cx.is_due(since + cx.settings.claim_timeout) {
            return None;
        }
        if began.is_none() && !work.rules.may_deploy {
            self.unclaimed.remove(work.id());
            work.wait_again();
            return None;
        }
        Some(holder)
    }
}

fn give_way(cx: &Context, board: &mut Board, index: usize, other: &Check) {
    let work = &mut board[index];
    work.give_way();
    // Somebody's retry: watched, in case that runner dies too.
    if !other.status.has_ended() {
        let mut watched = work.repeat(other.id.attempt, cx.now.wall);
        watched.retried = true;
        watched.cancel.clone_from(&work.cancel);
        board.add(watched);
    }
}

/// The state may be from a backup. Call it before anything on the board is cancelled or published, which would
/// overwrite what our own records know better.
pub fn catch_up(cx: &mut Context, view: &View, board: &mut Board) -> Known<()> {
    let mut result = Ok(());
    for work in board.iter_mut().filter(|work| work.is_pending()) {
        let Ok(records) = view.own_records(cx, &work.id().target.commit) else {
            result = Err(Unknown);
            continue;
        };
        match records.into_iter().find(|own| own.id == *work.id() && own.cause != Some(Kind::NoRunner)) {
            Some(own) if own.status.has_ended() => work.give_way(),
            Some(own) if own.status == Status::Running && !work.is_started() => work.take_as_started(own),
            Some(own) if work.is_started() => work.check.exposed |= own.exposed,
            _ => {}
        }
    }
    result
}

/// Ends the checks that our records show as pending at these commits, or as deploying, and that the board has lost.
/// Call it once all that is due has been planned.
pub fn end_forgotten(
    cx: &mut Context,
    view: &View,
    board: &mut Board,
    claims: &Claimer,
    commits: &BTreeSet<Oid>,
) -> Known<()> {
    let runner = cx.settings.runner.clone();
    let deploying = claims.deploys().filter(|(by, id)| **by == runner && claims.holds(&id.key()));
    let deploying: Vec<_> = deploying.map(|(_, id)| id.clone()).collect();
    let commits: BTreeSet<_> = commits.iter().chain(deploying.iter().map(|id| &id.target.commit)).collect();

    let mut result = Ok(());
    for commit in commits {
        let published = match view.published(cx, commit) {
            Ok(published) => published,
            Err(unknown) => {
                result = Err(unknown);
                continue;
            }
        };
        let own = published.verified.iter().filter(|check| check.runner == runner);
        let unrecorded =
            deploying.iter().filter(|id| id.target.commit == *commit && own.clone().all(|own| own.id != **id));
        let unrecorded = unrecorded.map(|id| Check::queued(id.clone(), &runner, cx.now.wall));
        for check in own.clone().filter(|check| !check.status.has_ended()).cloned().chain(unrecorded) {
            if board.find(&check.id).is_none() {
                board.add(forgotten(check, &published.verified, claims));
            }
        }
    }
    result
}

fn forgotten(mut check: Check, published: &[Check], claims: &Claimer) -> Work {
    check.exposed |= claims.has_announced(&check.id);
    let is_theirs = |other: &Check| other.id == check.id && other.runner != check.runner;
    let is_placeholder = !check.exposed && check.status == Status::Queued;
    let is_taken = published.iter().any(is_theirs) || claims.holder(&check.id.key()) != Holder::Nobody;

    let source = Source::pushed(&check.id.target.commit);
    let mut work = Work::new(check, source, Rules::default(), 0);
    if is_placeholder && is_taken {
        work.give_way();
    } else {
        work.end(Cause::RunnerKilled);
    }
    work
}
