//! One poll: each part in its turn.

use std::collections::BTreeSet;
use std::time::Duration;

use super::context::{Context, Mark};
use super::facts::{Known, Unknown};
use super::io::{Effect, Host, Life};
use super::looks::Looks;
use super::results::Notices;
use super::saving::{Saver, Ticket};
use super::scheduling::{self, Demand, Scheduler};
use super::view::{RequestsRead, View};
use super::{
    Engine, Publishing, Reading, Working, cancels, deploys, logs, ordering, planning, queues, reconcile, reports,
};
use crate::board::{Stage, Work};
use crate::claims::Holder;
use crate::names::ClaimKey;
use crate::state::RepoState;
use crate::time::{Moment, Now};

/// While the remote takes nothing, this many results stay in the state besides the mirror.
const MAX_UNPUBLISHED: usize = 200;
/// How long a runner that is going down waits for its logs, after its last run.
const LOGS_IN_DRAIN: Duration = Duration::from_secs(60);
const LOGS_IN_HURRY: Duration = Duration::from_secs(15);
/// How long a handover waits for its pushes and its cleanup. The next start makes up for whatever is cut off.
const HANDOVER: Duration = Duration::from_millis(700);

/// What one poll leaves for the next.
#[derive(Default)]
pub struct Tracking {
    /// All that the latest look calls for is on the board.
    is_planned: bool,
    life: Startup,
    /// Nothing starts before a look that began after this.
    awaited_look: Mark,
    token_has_worked: bool,
    /// The last poll had no view of the remote.
    had_no_view: bool,
    pub has_unpublished: bool,
    /// Since when it has been going down with no run.
    drained: Option<Moment>,
    /// The logs that are still owed are left to the next start.
    pub leaves_logs: bool,
    /// So is all else.
    pub leaves_all: bool,
    /// It is going down, and that takes long enough for people to be told.
    is_drain_shown: bool,
    pub demand: Demand,
}

#[derive(Clone, Copy, Default)]
enum Startup {
    /// The stored board has yet to be compared with our own records.
    #[default]
    CatchingUp,
    /// An earlier life's claims and pending checks are not yet accounted for.
    Inheriting,
    Saving(Ticket),
    Watching,
}

impl Tracking {
    pub fn replan(&mut self) {
        self.is_planned = false;
    }

    pub fn is_planned(&self) -> bool {
        self.is_planned && matches!(self.life, Startup::Watching)
    }

    pub fn await_look(&mut self, cx: &mut Context) {
        self.awaited_look = cx.mark();
    }

    /// It has no view of the remote, and none is coming.
    pub fn is_blind(&self, cx: &Context, looks: &Looks) -> bool {
        let is_coming = cx.facts.is_incomplete() || looks.latest.is_some() && looks.is_wanted(cx);
        self.had_no_view && !is_coming
    }
}

impl Engine {
    pub fn poll(&mut self, now: Now, host: Host) -> Vec<Effect> {
        self.cx.now = now;
        self.cx.host = host;
        self.cx.wake = None;
        self.cx.facts.begin_poll();
        self.tracking.demand = Demand::default();
        let Host { life, has_runs, .. } = &self.cx.host;
        self.tracking.is_drain_shown |= *life == Life::Draining && *has_runs;

        let requests = self.read_remote();
        self.tracking.had_no_view = requests.is_err();
        self.decide(requests.ok());
        self.keep_claims();
        self.publishing.couriers.step(&mut self.cx, &mut self.state, &mut self.saver);

        let is_idle = self.is_idle();
        let Self { cx, state, saver, remote, work, tracking, .. } = self;
        match cx.facts.failure().map(str::to_owned) {
            Some(why) => remote.trouble.raise(cx, &why),
            None if !cx.facts.is_incomplete() => _ = remote.trouble.clear(),
            None => {}
        }
        if !tracking.had_no_view {
            cx.facts.trim(is_idle);
        }
        let is_handing_over = cx.host.life == Life::HandingOver;
        let is_held = if is_handing_over { work.runs.has_live() } else { work.runs.is_under_way(&cx.host.life) };
        let is_leaving = (cx.settings.once || !cx.is_working()) && !is_held;
        saver.step(cx, state, is_leaving);
        if is_leaving && !cx.is_working() {
            let patience = match cx.host.life {
                Life::HandingOver => HANDOVER,
                Life::Cancelling(_) => LOGS_IN_HURRY,
                Life::Working | Life::Draining => LOGS_IN_DRAIN,
            };
            tracking.leaves_logs = cx.is_due(*tracking.drained.get_or_insert(now.steady) + patience);
        } else {
            // A drain may yet resume a run.
            tracking.drained = None;
            tracking.leaves_logs = false;
        }
        tracking.leaves_all = tracking.leaves_logs && is_handing_over;
        // A drain needs looks only to resume runs, to confirm its claims, and to publish.
        let is_resuming = !is_handing_over && work.runs.has_left();
        if cx.is_working()
            || is_resuming
            || work.claims.is_shared
            || remote.looks.is_wanted(cx)
            || remote.looks.lane.failures() > 0
        {
            remote.looks.step(cx);
        }
        std::mem::take(&mut cx.effects)
    }

    /// Brings the trust file, our own records and the requests up to the latest look.
    fn read_remote(&mut self) -> Known<RequestsRead> {
        let Self { cx, state, remote, work, publishing, tracking, .. } = self;
        let Reading { looks, trust, requests, .. } = remote;
        let latest = looks.latest.as_ref().ok_or(Unknown)?;

        let signed_for = trust.authority.repository().map(str::to_owned);
        if trust.step(cx, state, latest)? {
            // What counts may have changed, so everything is read again. The cursor keeps it from being acted on again.
            requests.start_over();
            work.claims.trust_changed(trust.is_shared(cx));
            if trust.authority.repository() != signed_for.as_deref() {
                publishing.results.sign_anew();
            }
            cx.facts.published.clear();
            tracking.replan();
        }
        let read = requests.step(cx, state, trust, latest.look.requests.as_ref());
        if let Some(origin) = publishing.results.resume(cx, latest, &trust.authority)? {
            publishing.logs.resume(&latest.look, origin);
        }
        Ok(match read {
            Err(Unknown) => RequestsRead::NotYet,
            Ok(()) if requests.rewind.is_raised() => RequestsRead::Rewound,
            Ok(()) => RequestsRead::Whole,
        })
    }

    fn decide(&mut self, requests_read: Option<RequestsRead>) {
        let Self { cx, state, saver, remote, work, publishing, tracking } = self;
        let Reading { looks, trust, requests, .. } = remote;
        let Working { claims, reconciler, queues, runs, timetable } = work;
        let Some((latest, requests_read)) = looks.latest.as_ref().zip(requests_read) else {
            runs.step(cx, None, state, claims, saver);
            publishing.closer.step(cx, &state.board, saver);
            tracking.has_unpublished = state.board.iter().any(|work| !publishing.results.is_published(work));
            return;
        };
        let view = &View {
            look: &latest.look,
            began: latest.began,
            is_reachable: !looks.lane.trouble.is_raised(),
            default_branch: latest.default_branch.as_ref(),
            authority: &trust.authority,
            ledger: &requests.ledger,
            requests: requests_read,
            own_checks: publishing.results.head.clone(),
        };

        if matches!(tracking.life, Startup::CatchingUp) {
            if reconcile::catch_up(cx, view, &mut state.board).is_err() {
                tracking.has_unpublished = true;
                return;
            }
            tracking.life = Startup::Inheriting;
        }

        // A look is judged together with the claims of its own time.
        if claims.has_read() && !claims.is_catching_up() {
            deploys::place(cx, view, state, claims);
            if !tracking.is_planned && cx.is_working() {
                tracking.is_planned = planning::step(cx, view, state, &mut requests.reruns).is_ok();
                // Once all is planned, a check that is not on the board has ended.
                requests
                    .cancels
                    .retain(|(id, asker)| !cancels::apply(cx, &mut state.board, id, asker) && !tracking.is_planned);
                if requests.reruns.is_empty() && requests.cancels.is_empty() {
                    for concluded in requests.concluded.drain(..) {
                        reports::of_outcome(cx, view, state, concluded);
                    }
                }
                requests.mark_read(state);
            }
            if tracking.is_planned && cx.is_working() {
                timetable.step(cx, view, state, claims);
            }
            // In a drain too, and while planning waits for git.
            requests.cancels.retain(|(id, asker)| !cancels::apply(cx, &mut state.board, id, asker));
            let is_planning = !tracking.is_planned && cx.is_working() && cx.facts.is_incomplete();
            let resumable = reconciler.step(cx, view, &mut state.board, claims, runs, is_planning);
            ordering::resume(cx, view, state, runs, &resumable);
            if cx.is_working() {
                planning::plan_overdue(cx, view, state);
                let results = &publishing.results;
                queues.step(cx, state, queues::Neighbours { view, claims, results, saver });
            }
            scheduling::unpark(cx, view, &mut state.board, &mut tracking.token_has_worked);
            if view.is_after(cx, tracking.awaited_look) {
                let pulls_before = state.pulls.len();
                tracking.demand = Scheduler { view, claims, runs, saver, queues }.step(cx, state);
                if tracking.demand.is_unmet {
                    runs.make_room(saver);
                }
                tracking.is_planned &= state.pulls.len() == pulls_before;
            }
        }

        let inherited = &mut publishing.results.inherited;
        let is_inheriting = matches!(tracking.life, Startup::Inheriting) || !inherited.is_empty();
        if is_inheriting
            && tracking.is_planned
            && claims.has_read()
            && reconcile::end_forgotten(cx, view, &mut state.board, claims, inherited).is_ok()
        {
            inherited.clear();
            if matches!(tracking.life, Startup::Inheriting) {
                tracking.life = Startup::Saving(saver.request());
            }
        }
        if matches!(tracking.life, Startup::Saving(ticket) if saver.permit(ticket).is_some()) {
            tracking.life = Startup::Watching;
            cx.effects.push(Effect::Info(format!("watching {}", cx.settings.repository)));
        }

        runs.step(cx, Some(view), state, claims, saver);
        if claims.has_read() && !claims.is_catching_up() {
            reports::of_checks(cx, view, state, claims);
        }
        let notices = Notices {
            pauses: queues.pauses(),
            logs_owed: BTreeSet::new(),
            draining: tracking.is_drain_shown,
            no_queues: requests.no_queues(cx),
            unheeded: requests.unheeded(trust),
        };
        tracking.has_unpublished = publishing.step(cx, view, state, work, saver, notices);
    }

    fn keep_claims(&mut self) {
        let Self { cx, state, remote, work, publishing, tracking, .. } = self;
        let claims = &mut work.claims;
        if !claims.is_shared {
            return;
        }
        let can_start = cx.is_working() && cx.host.disk_full.is_none();
        let is_needed = |work: &Work, key: &ClaimKey| match work.stage() {
            Stage::Started => claims.holds(key) || claims.holder(key) == Holder::Nobody,
            // Until its result is published, only the claim tells the others that it has run.
            Stage::Ended | Stage::Parked(_) => {
                claims.holds(key) && (!publishing.results.is_published(work) || reports::is_untold(cx, work))
            }
            Stage::Waiting => claims.holds(key) && can_start && work.rules.allow(&cx.settings.runner),
            // A takeover that has yet to be confirmed.
            Stage::Elsewhere(_) => claims.holds(key) && !matches!(claims.holder(key), Holder::Live(_)),
            Stage::Yielded => false,
        };
        let holds_any = claims.held().next().is_some();
        let keyed =
            state.board.iter().filter(|work| holds_any || work.is_started()).map(|work| (work, work.id().key()));
        let mut needed: BTreeSet<_> = keyed.filter(|(work, key)| is_needed(work, key)).map(|(_, key)| key).collect();
        if cx.is_working() {
            needed.extend(work.queues.claims());
        }
        if matches!(tracking.life, Startup::CatchingUp | Startup::Inheriting) {
            needed.extend(claims.held().cloned());
        }

        let now = cx.now.wall;
        claims.step(cx, &remote.trust.authority, needed, || state.tick(now));
    }
}

impl Publishing {
    /// Tells whether any check is still to be published.
    fn step(
        &mut self,
        cx: &mut Context,
        view: &View,
        state: &mut RepoState,
        work: &mut Working,
        saver: &mut Saver,
        notices: Notices,
    ) -> bool {
        let Self { closer, results, logs, ration, .. } = self;
        closer.step(cx, &state.board, saver);
        logs.step(cx, view, &mut state.board, logs::Neighbours { runs: &work.runs, closer, results, ration });

        // A result vouches for its log, and goes together with all else that is known of its commit.
        let notices = Notices { logs_owed: logs.owed(&state.board), ..notices };
        let has_unpublished =
            !closer.has_settled(saver) || results.step(cx, view, state, ration, notices).unwrap_or(true);
        self.forget(cx, view, state, work);
        has_unpublished
    }

    /// Takes off the board what needs it no more.
    fn forget(&mut self, cx: &mut Context, view: &View, state: &mut RepoState, work: &mut Working) {
        let Self { closer, results, logs, .. } = self;
        let is_settled = |work: &&Work| matches!(work.stage(), Stage::Ended | Stage::Yielded);
        let mut excess = state.board.iter().filter(is_settled).count().saturating_sub(MAX_UNPUBLISHED);
        state.board.retain(|settled| {
            let id = settled.id();
            if !is_settled(&settled) || work.runs.has_slot(id) {
                return true;
            }
            let (is_done, is_in_mirror) = if settled.has_yielded() {
                let is_withdrawn =
                    !results.is_under_way() && matches!(results.needs_update(cx, view, settled), Ok(false));
                (is_withdrawn && !results.is_behind(), is_withdrawn)
            } else {
                let is_done = results.is_published(settled) && !logs.is_owed(settled);
                (
                    is_done && closer.is_closed(id) && !reports::is_untold(cx, settled),
                    results.is_written(settled) && results.is_behind(),
                )
            };
            let is_spare = is_in_mirror && excess > 0;
            if !is_done && !is_spare {
                return true;
            }
            excess = excess.saturating_sub(1);
            closer.forget(id);
            results.forget(id);
            logs.forget(id);
            work.runs.forget(id);
            false
        });
    }
}
