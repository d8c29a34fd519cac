//! Every decision about one repository: what to plan, claim, run, land and publish.
//!
//! The engine has no I/O, clock or randomness of its own. Its driver goes round this loop:
//!
//! 1. [`Engine::handle`] whatever has come in.
//! 2. [`Engine::poll`], and begin all of its effects, side by side.
//! 3. Stop if there is an [`Engine::exit`]. Otherwise wait for an input, a change of the [`Host`], a slot if it
//!    [`Engine::lacks_slot`], or [`Engine::next_wake`].
//!
//! An input only records what happened. Each poll compares all that is known with the state and does what is due, so a
//! missed event or a crash heals at the next one.

mod asking;
mod cancels;
mod claiming;
mod closing;
mod context;
mod deploys;
mod facts;
mod gate;
mod io;
mod logs;
mod looks;
mod ordering;
mod planning;
mod poll;
mod proofs;
mod query;
mod queues;
mod ration;
mod reconcile;
mod reports;
mod requests;
mod results;
mod runs;
mod saving;
mod scheduling;
mod timetable;
mod trust;
mod view;

use self::claiming::Claimer;
use self::closing::Closer;
use self::context::{Context, Trouble};
pub use self::io::*;
use self::logs::Logs;
pub use self::looks::guess_default_branch;
use self::looks::{Change, Looks};
use self::poll::Tracking;
pub use self::proofs::{Permit, SecretScope};
pub use self::query::*;
use self::queues::Queues;
use self::ration::Ration;
use self::reconcile::Reconciler;
use self::reports::Couriers;
use self::requests::RequestReader;
use self::results::Results;
use self::runs::Runs;
use self::saving::Saver;
use self::timetable::Timetable;
use self::trust::TrustReader;
use crate::board::Work;
use crate::state::RepoState;
use crate::time::{Moment, Now};

pub struct Engine {
    cx: Context,
    state: RepoState,
    saver: Saver,
    remote: Reading,
    work: Working,
    publishing: Publishing,
    tracking: Tracking,
}

/// What the remote says.
struct Reading {
    looks: Looks,
    trust: TrustReader,
    requests: RequestReader,
    /// Git cannot tell something.
    trouble: Trouble,
}

/// Who does what.
struct Working {
    claims: Claimer,
    reconciler: Reconciler,
    queues: Queues,
    runs: Runs,
    timetable: Timetable,
}

/// What we tell the remote, and others.
struct Publishing {
    closer: Closer,
    results: Results,
    logs: Logs,
    ration: Ration,
    couriers: Couriers,
}

impl Engine {
    pub fn new(settings: Settings, mut state: RepoState) -> Self {
        let saver = Saver::new(&state);
        for queue in state.queues.values_mut() {
            queue.forget_refusal();
        }
        let remote = Reading {
            looks: Looks::new(settings.sweep),
            trust: TrustReader::new(&settings),
            requests: RequestReader::default(),
            trouble: Trouble::default(),
        };
        let work = Working {
            claims: Claimer::new(&settings.runner, settings.claim_timeout),
            reconciler: Reconciler::default(),
            queues: Queues::new(),
            runs: Runs::inherit(&state.board),
            timetable: Timetable::default(),
        };
        let publishing = Publishing {
            closer: Closer::default(),
            results: Results::new(&settings),
            logs: Logs::new(),
            ration: Ration::default(),
            couriers: Couriers::default(),
        };
        Self { cx: Context::new(settings), state, saver, remote, work, publishing, tracking: Tracking::default() }
    }

    pub fn handle(&mut self, now: Now, input: Input) {
        let Self { cx, state, saver, remote, work, publishing, tracking } = self;
        cx.now = now;
        match input {
            Input::Poke => remote.looks.poke(),
            Input::Looked(looked) => {
                let change = remote.looks.looked(cx, state, looked);
                if change != Change::None {
                    tracking.replan();
                    cx.facts.forget_absences();
                    cx.facts.published.clear();
                }
                if change == Change::Mirror {
                    cx.facts.forget_all();
                    work.queues.forget_commits();
                }
                if let Some(latest) = &remote.looks.latest {
                    work.claims.looked(latest);
                }
            }
            Input::Answered(query, answer) => cx.answered(&query, answer),
            Input::Saved(saved) => saver.saved(cx, saved),
            Input::ClaimsRead(found) => work.claims.read(cx, &remote.trust.authority, found),
            Input::ClaimsPushed(written) => work.claims.pushed(cx, written),
            Input::ChecksPushed(written) => publishing.results.pushed(cx, written),
            Input::LogsPushed(written) => {
                if publishing.logs.pushed(cx, &mut state.board, &publishing.results, written) {
                    publishing.results.log_grew(cx);
                }
            }
            Input::Appended(pushed) => work.queues.appended(cx, state, pushed),
            Input::Landed(pushed) => work.queues.landed(cx, state, pushed),
            Input::Progress(id, progress) => work.runs.progress(&mut state.board, &id, *progress),
            Input::Exposing { id, finishing } => work.runs.exposing(cx, &id, finishing),
            Input::Ended(id, end) => {
                if matches!(end, RunEnd::MirrorLost) {
                    cx.facts.forget_all();
                    work.queues.forget_commits();
                    tracking.await_look(cx);
                }
                work.runs.ended(cx, &mut state.board, saver, &id, end);
            }
            Input::Cleared { id, is_disk_full } => work.runs.cleared(cx, &mut state.board, &id, is_disk_full),
            Input::Closed(id, log) => publishing.closer.closed(&mut state.board, id, log),
            Input::Reported(channel, delivery) => publishing.couriers.reported(cx, state, channel, delivery),
        }
    }

    /// The time by which to poll again, even if nothing comes in.
    pub fn next_wake(&self) -> Moment {
        self.cx.wake.unwrap_or(self.cx.now.steady + self.cx.settings.sweep)
    }

    pub fn slots_in_use(&self) -> usize {
        self.work.runs.len()
    }

    /// How many more it could use now.
    pub fn slots_wanted(&self) -> usize {
        self.tracking.demand.wanted
    }

    pub fn lacks_slot(&self) -> bool {
        self.tracking.demand.is_unmet
    }

    /// It has no work, so nothing is worth keeping open for it.
    pub fn is_idle(&self) -> bool {
        let is_parked = |work: &Work| work.parked_by().is_some() && self.publishing.results.is_published(work);
        self.tracking.is_planned()
            && !self.cx.facts.is_incomplete()
            && self.work.queues.is_empty()
            && self.work.runs.is_empty()
            && self.state.board.iter().all(is_parked)
    }

    /// How many checks, facts and batches it has in memory, all its parts together. An idle engine should have none.
    pub fn remembered(&self) -> usize {
        let Self { work, publishing, .. } = self;
        let of_work = work.runs.remembered() + work.reconciler.remembered() + work.queues.remembered();
        let of_lanes = publishing.closer.remembered() + publishing.results.remembered() + publishing.logs.remembered();
        self.state.board.len() + self.state.reports.len() + self.cx.facts.remembered() + of_work + of_lanes
    }

    pub fn status(&self) -> RepoStatus {
        let checks = self.state.board.iter().filter(|work| !work.has_yielded());
        let shown = |work: &Work| BoardCheck {
            check: work.check.clone(),
            stage: work.stage().clone(),
            relations: work.relations(),
        };
        let pulls = &self.remote.requests.ledger.pulls;
        let title = |number| pulls.get(&number).map(|pull| pull.proposal.title.clone()).unwrap_or_default();
        let unfetched = self.remote.looks.latest.iter().flat_map(|latest| &latest.look.unfetched);
        let unfetched = unfetched.map(|(name, why)| self.cx.line(&format!("{name} is not checked: {why}")));
        let troubles = self.blocking_troubles().chain(self.remote.requests.rewind.message());
        let troubles = troubles.chain(self.publishing.couriers.troubles()).map(str::to_owned);
        RepoStatus {
            checks: checks.map(shown).collect(),
            default_branch: self.default_branch(),
            others: self.other_runners(),
            pulls: pulls.clone(),
            queues: self.work.queues.status(title),
            troubles: troubles.chain(unfetched).collect(),
        }
    }

    fn other_runners(&self) -> Option<OtherRunners> {
        let mut heads = self.remote.looks.latest.as_ref()?.look.checks.clone();
        heads.remove(&self.cx.settings.runner);
        (!heads.is_empty()).then(|| OtherRunners { heads, authority: self.remote.trust.authority.clone() })
    }

    fn default_branch(&self) -> Option<BranchStatus> {
        let latest = self.remote.looks.latest.as_ref()?;
        let name = latest.default_branch.clone()?;
        let left_out = self.state.left_out.get(&name).into_iter().flatten();
        let left_out = left_out.map(|(workflow, run)| (workflow.clone(), run.target.clone())).collect();
        Some(BranchStatus { tip: latest.look.tips.get(&name)?.clone(), name, left_out })
    }

    /// Those that waiting is not expected to mend soon.
    fn blocking_troubles(&self) -> impl Iterator<Item = &str> {
        let claims = &self.work.claims;
        let troubles = [
            self.remote.looks.lane.trouble.message(),
            self.remote.trouble.message(),
            self.saver.lane.trouble.message(),
            claims.lane.trouble.message().filter(|_| claims.is_shared),
            self.work.queues.trouble(),
            self.publishing.results.lane.trouble.message(),
        ];
        troubles.into_iter().flatten()
    }

    /// With `--once`, or during a drain: how it went, once nothing is left that this life can do.
    pub fn exit(&self) -> Option<Exit> {
        let Self { cx, remote, work, publishing, .. } = self;
        if !cx.settings.once && cx.is_working() {
            return None;
        }
        // A remote that hangs must not hold up a drain.
        let is_looking = remote.looks.is_under_way() && cx.is_working();
        let is_under_way = is_looking
            || work.runs.is_under_way(&cx.host.life)
            || cx.facts.asked() > 0
            || work.claims.is_under_way()
            || work.queues.is_under_way()
            || publishing.closer.is_busy()
            || publishing.results.is_under_way()
            || (publishing.logs.is_under_way() || publishing.couriers.is_under_way()) && !self.tracking.leaves_logs;
        let is_out_of_time = self.tracking.leaves_all;
        if is_under_way && !is_out_of_time || !self.saver.is_settled(&self.state) {
            return None;
        }

        let is_stuck =
            is_out_of_time || self.blocking_troubles().next().is_some() || self.tracking.is_blind(cx, &remote.looks);
        if !is_stuck && (self.owes_the_remote() || cx.is_working() && self.expects_work()) {
            return None;
        }
        let is_held_up = !work.queues.is_empty()
            || remote.requests.rewind.is_raised()
            || remote.looks.latest.as_ref().is_some_and(|latest| !latest.look.unfetched.is_empty())
            || cx.host.disk_full.is_some() && self.state.board.iter().any(Work::is_waiting);
        let passed = publishing.closer.all_passed() && !work.queues.has_ejected();
        Some(Exit {
            reached: remote.looks.has_reached,
            passed: passed && !is_stuck && !(is_held_up && cx.is_working()),
        })
    }

    fn owes_the_remote(&self) -> bool {
        let is_owed = |work: &Work| self.publishing.logs.is_owed(work) && !self.tracking.leaves_logs;
        let is_untold = self.state.board.iter().any(|work| reports::is_untold(&self.cx, work)) && self.cx.is_working();
        let owes_reports = is_untold || self.publishing.couriers.can_deliver(&self.state) && !self.tracking.leaves_logs;
        owes_reports
            || self.tracking.has_unpublished
            || self.work.claims.is_retrying()
            || self.state.board.iter().any(is_owed)
    }

    fn expects_work(&self) -> bool {
        let Self { cx, work, .. } = self;
        let is_ours = |pending: &Work| {
            let holds_up_a_queue = !work.queues.is_empty() && pending.id().target.pushed_ref().is_none();
            let is_allowed = pending.rules.allow(&cx.settings.runner) || holds_up_a_queue;
            if pending.is_waiting() { is_allowed && cx.host.disk_full.is_none() } else { pending.is_pending() }
        };
        !self.tracking.is_planned()
            || self.remote.looks.is_wanted(cx)
            || cx.facts.is_incomplete()
            || work.queues.can_move()
            || work.timetable.is_behind
            || self.state.board.iter().any(is_ours)
    }
}
