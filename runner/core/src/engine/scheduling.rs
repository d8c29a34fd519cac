//! Starting what is ready, claiming what could be, and saying of the rest what it waits for.

use std::collections::HashSet;
use std::time::Duration;

use super::claiming::Claimer;
use super::context::Context;
use super::deploys::{self, Objection};
use super::facts::{Known, Unknown};
use super::ordering::{self, Start};
use super::planning;
use super::query::{Merge, Workflows};
use super::queues::Queues;
use super::runs::Runs;
use super::saving::Saver;
use super::view::View;
use crate::board::{Board, FULL_DISK, PendingByRef, Readiness, Stage, Work};
use crate::cause::{Cause, Kind};
use crate::check::{Check, CheckId, Event, Target};
use crate::claims::Holder;
use crate::names::ClaimKey;
use crate::state::RepoState;

const NO_SLOT: &str = "waiting for a free slot (--jobs)";
const NO_ROOM: &str = "waiting for room: the runner's disk is full (--disk-floor)";
const UNCLAIMED: &str = "waiting for a runner to claim it";

/// What one poll could have done with more slots.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// Ready, and not started.
    pub wanted: usize,
    pub is_unmet: bool,
}

/// Retries what a dead token or a full disk ended. `token_has_worked` is whether it had before this poll.
pub fn unpark(cx: &mut Context, view: &View, board: &mut Board, token_has_worked: &mut bool) {
    // The token that held these back may be another runner's.
    let is_held_back = |work: &&Work| {
        work.parked_by().is_some_and(|fault| fault != FULL_DISK)
            && !work.rules.after.is_empty()
            && !work.check.was_started()
    };
    let mut released = Vec::new();
    for work in board.iter().filter(is_held_back) {
        if view.published(cx, &work.id().target.commit).is_ok_and(|there| board.is_released(work, &there.verified)) {
            released.push(work.id().clone());
        }
    }

    let credentials = &cx.host.credentials;
    // An earlier life of this runner may have been turned down with the very token that works now.
    let is_news = credentials.work && !credentials.is_rejected && !std::mem::replace(token_has_worked, true);
    let is_over = |id: &CheckId, fault: &str| match fault {
        _ if released.contains(id) => true,
        FULL_DISK => cx.host.disk_full.is_none(),
        dead => !credentials.is_rejected && (is_news || dead != &*credentials.fingerprint),
    };
    // A parked batch that is no longer current has been cancelled by now.
    let is_current = |target: &Target| target.event == Event::Batch || view.is_tip(target);
    board.unpark(cx.now.wall, is_over, is_current);
}

/// One poll's pass over the waiting checks.
pub struct Scheduler<'a> {
    pub view: &'a View<'a>,
    pub claims: &'a mut Claimer,
    pub runs: &'a mut Runs,
    pub saver: &'a mut Saver,
    pub queues: &'a Queues,
}

struct Slots {
    free: usize,
    demand: Demand,
    /// The claims that are asked for in this poll.
    claiming: HashSet<ClaimKey>,
}

impl Slots {
    fn take(&mut self) -> bool {
        self.demand.wanted += 1;
        self.demand.is_unmet |= self.free == 0;
        let is_taken = self.free > 0;
        self.free = self.free.saturating_sub(1);
        is_taken
    }
}

impl Scheduler<'_> {
    pub fn step(mut self, cx: &mut Context, state: &mut RepoState) -> Demand {
        let board = &state.board;
        let is_waiting = |index: &usize| board[*index].is_waiting() && !self.runs.has_slot(board[*index].id());
        let mut waiting: Vec<_> = (0..board.len()).filter(is_waiting).collect();
        if waiting.is_empty() {
            return Demand::default();
        }
        // What is claimed must not wait behind what is not. A batch holds up every pull behind it.
        waiting.sort_by_cached_key(|&index| {
            let work = &board[index];
            let is_claimed = self.claims.is_shared && self.claims.holds(&work.id().key());
            (!is_claimed, work.id().target.event != Event::Batch, work.order)
        });

        let pending = board.pending_by_ref();
        let free = cx.host.slots.saturating_sub(self.runs.len());
        let mut slots = Slots { free, demand: Demand::default(), claiming: HashSet::new() };
        for index in waiting {
            if state.board[index].is_waiting() {
                // A fact that is on its way changes nothing.
                let _ = self.schedule(cx, state, index, &pending, &mut slots);
            }
        }
        slots.demand
    }

    fn schedule(
        &mut self,
        cx: &mut Context,
        state: &mut RepoState,
        index: usize,
        pending: &PendingByRef,
        slots: &mut Slots,
    ) -> Known<()> {
        let id = state.board[index].id().clone();
        let published = self.view.published(cx, &id.target.commit)?;
        let published = &published.verified;

        let of_left_out = planning::await_left_out(cx, self.view, state, index, published)?;
        let work = &state.board[index];
        let readiness = match &work.rules.runners {
            _ if work.rules.needs_tip && !self.view.is_tip(&id.target) => {
                Readiness::End(Cause::Withdrawn(if id.attempt > 1 {
                    "its ref has moved since it was queued again"
                } else {
                    "its ref has moved since its schedule fired"
                }))
            }
            Some(names) if !work.rules.allow(&cx.settings.runner) => self.await_others(cx, work, names, published)?,
            _ => match state.board.readiness(work, published, pending) {
                Readiness::Ready => of_left_out,
                Readiness::End(Cause::After(name)) => {
                    self.await_room(cx, work, state.board.latest(published, &id.target, &name), name)
                }
                not_ready => not_ready,
            },
        };
        let readiness = match readiness {
            Readiness::Ready => match deploys::objection(self.view, state, self.claims, work, published) {
                None => self.host_readiness(cx, work),
                Some(Objection::Wait(reason)) => Readiness::Wait(reason),
                Some(Objection::End(cause)) => Readiness::End(cause),
                Some(Objection::Repeat) => {
                    state.board[index].give_way();
                    return Ok(());
                }
            },
            not_ready => not_ready,
        };

        match readiness {
            Readiness::Wait(reason) => state.board[index].set_reason(&reason),
            Readiness::End(cause) => {
                state.board[index].check.outage = matches!(cause, Cause::Disk(_) | Cause::NotTaken(..));
                cx.finish(&mut state.board, &id, cause);
            }
            Readiness::Ready if self.claims.is_shared && !self.claims.owns(cx, &id.key()) => {
                let reason = self.claim(cx, &state.board, &state.board[index], slots);
                state.board[index].set_reason(reason);
            }
            Readiness::Ready if !slots.take() => state.board[index].set_reason(NO_SLOT),
            Readiness::Ready => match self.order(cx, state, index)? {
                Start::Now(order) => {
                    slots.demand.wanted -= 1;
                    self.runs.start(cx, &mut state.board[index], order, self.saver);
                }
                Start::Never(cause) => cx.finish(&mut state.board, &id, cause),
            },
        }
        Ok(())
    }

    fn host_readiness(&self, cx: &Context, work: &Work) -> Readiness {
        let is_pushed = work.id().target.pushed_ref().is_some();
        Readiness::Wait(match &cx.host.disk_full {
            _ if !cx.is_working() => "waiting for the runner to start again".to_owned(),
            // Whoever pushed is told at once, unless another runner may have room. It is retried when there is some.
            Some(why) if is_pushed && !self.claims.is_shared => return Readiness::End(Cause::Disk(why.clone())),
            Some(_) => NO_ROOM.to_owned(),
            None if self.saver.is_failing() => "waiting for the runner's state to be stored".to_owned(),
            None => return Readiness::Ready,
        })
    }

    /// For work whose `earlier` workflow did not pass. Another runner retries what its full disk has ended, unless
    /// that runner is lost, so the wait has a limit.
    fn await_room(&self, cx: &Context, work: &Work, earlier: Option<&Check>, name: String) -> Readiness {
        let is_retried = |check: &&Check| {
            check.cause == Some(Kind::Disk) && check.outage && !check.exposed && check.runner != cx.settings.runner
        };
        let is_in_time = cx.now.wall.distance(work.check.created) <= cx.settings.start_timeout;
        match earlier.filter(is_retried).filter(|_| is_in_time && self.view.is_tip(&work.id().target)) {
            Some(check) => Readiness::Wait(format!("waiting for {} to have room for {name}", check.runner)),
            None => Readiness::End(Cause::After(name)),
        }
    }

    /// For a workflow whose `runners` leave this one out.
    fn await_others(&self, cx: &mut Context, work: &Work, names: &[String], published: &[Check]) -> Known<Readiness> {
        if !names.iter().any(|name| self.view.knows_runner(name)) {
            return Ok(Readiness::End(Cause::NoRunner(names.to_vec())));
        }
        let limit = cx.settings.start_timeout;
        if cx.now.wall.distance(work.check.created) > limit {
            let is_named = |check: &&Check| check.id == *work.id() && names.iter().any(|name| **name == *check.runner);
            let mut lost = None;
            for check in published.iter().filter(is_named) {
                let profile = self.view.profile(cx, &check.runner)?;
                if profile.is_some_and(|profile| profile.body.alive_until >= cx.now.wall) {
                    return Ok(Readiness::Wait(format!("waiting for one of the runners {}", names.join(", "))));
                }
                lost.get_or_insert(Cause::RunnerLost(check.runner.clone()));
            }
            return Ok(Readiness::End(lost.unwrap_or_else(|| Cause::NotTaken(names.to_vec(), limit))));
        }
        cx.is_due(
            cx.now.steady + limit.saturating_sub(cx.now.wall.distance(work.check.created)) + Duration::from_millis(1),
        );
        Ok(Readiness::Wait(format!("waiting for one of the runners {}", names.join(", "))))
    }

    /// Asks for its claim, with those of the workflows that `after` joins it to. Gives what it waits for.
    fn claim(&mut self, cx: &Context, board: &Board, work: &Work, slots: &mut Slots) -> &'static str {
        let is_mate = |other: &&Work| {
            other.rules.group == work.rules.group
                && other.id().target == work.id().target
                && other.rules.allow(&cx.settings.runner)
        };
        let mates: Vec<_> = board.iter().filter(is_mate).map(|mate| (mate, mate.id().key())).collect();
        let is_begun_here = mates.iter().any(|(_, key)| self.claims.holds(key) || slots.claiming.contains(key));
        // Not by its stage alone, which lags behind for work that has only just come onto the board.
        let is_taken = |(mate, key): &(&Work, ClaimKey)| match mate.stage() {
            Stage::Waiting => self.claims.holder(key) != Holder::Nobody,
            stage => matches!(stage, Stage::Elsewhere(_)),
        };
        if !is_begun_here && mates.iter().any(is_taken) {
            return UNCLAIMED;
        }
        let has_slot = slots.take();
        if has_slot || is_begun_here {
            let free: Vec<_> = mates.iter().filter(|mate| mate.0.is_waiting() && !is_taken(mate)).collect();
            for (_, key) in free {
                slots.claiming.insert(key.clone());
                self.claims.want(key.clone());
            }
        }
        if has_slot { UNCLAIMED } else { NO_SLOT }
    }

    fn order(&self, cx: &mut Context, state: &mut RepoState, index: usize) -> Known<Start> {
        const GONE: Cause = Cause::Withdrawn("its commit is no longer in the repository");
        let work = &mut state.board[index];
        let target = work.id().target.clone();
        // A mirror that was made anew lacks the commits that were made in the old one.
        match (target.pull, &work.source.merge) {
            (Some(pull), Some(merge)) => {
                match self.view.merge(cx, pull, &merge.git_ref, &merge.base, &target.commit)? {
                    Merge::Clean { commit, .. } => work.source.commit = commit,
                    Merge::Conflicts(_) | Merge::Missing => {
                        state.pulls.remove(&pull);
                        return Ok(Start::Never(GONE));
                    }
                }
            }
            (None, Some(_)) if !self.queues.has_built(&target.commit) => return Err(Unknown),
            _ => {}
        }

        let work = &state.board[index];
        let files = match cx.workflows(&work.source.commit)? {
            Workflows::Found(files) => files,
            _ if target.pushed_ref().is_some() && !self.view.is_tip(&target) => return Ok(Start::Never(GONE)),
            _ => return Err(cx.facts.found_missing(&work.source.commit)),
        };
        ordering::order(cx, self.view, state, work, &files)
    }
}
