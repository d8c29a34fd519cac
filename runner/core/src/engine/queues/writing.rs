//! The two things that a queue writes to the remote: a landing, and the outcomes of pulls.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Context, Neighbours, Pause};
use crate::backoff::Backoff;
use crate::engine::context::{Lane, Mark};
use crate::engine::io::{Effect, Pushed};
use crate::engine::saving::Ticket;
use crate::oid::{Oid, short_ref};
use crate::queue::{Batch, Entry};
use crate::request::{Action, Outcome};
use crate::state::RepoState;
use crate::text;
use crate::time::Moment;

/// A refusal stands once it has been given so often, which takes half a minute.
const REFUSALS: u32 = 5;
const AFTER_REFUSAL: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(16));

pub struct Writer {
    under_way: Option<Write>,
    /// When the last write ended. The next waits for a look that shows what came of it.
    ended: Mark,
    /// By batch.
    landings: BTreeMap<Oid, Landing>,
    /// The ejections that are due, and since when.
    ejecting: Vec<(Entry, Mark)>,
    pub has_ejected: bool,
    pub lane: Lane,
}

enum Write {
    Landing(Batch),
    Outcomes(Vec<(Entry, Outcome)>),
}

#[derive(Default)]
struct Landing {
    /// Since when nothing has stood in its way, and the save that followed.
    cleared: Option<(Mark, Ticket)>,
    refusals: u32,
    last_refusal: Option<(String, Moment)>,
}

impl Writer {
    pub fn new() -> Self {
        Self {
            under_way: None,
            ended: Mark::default(),
            landings: BTreeMap::new(),
            ejecting: Vec::new(),
            has_ejected: false,
            lane: Lane::new(Duration::from_millis(100), Duration::from_secs(30)),
        }
    }

    pub fn is_under_way(&self) -> bool {
        self.under_way.is_some()
    }

    pub fn retain(&mut self, batches: &BTreeSet<&Oid>) {
        self.landings.retain(|commit, _| batches.contains(commit));
    }

    pub fn pause(&self, batch: &Batch) -> Option<Pause> {
        let landing = self.landings.get(&batch.commit)?;
        let (why, _) = landing.last_refusal.as_ref()?;
        let why = format!("the remote refused the landing (try {} of {REFUSALS}): {why}", landing.refusals);
        Some(Pause { why: text::line(&why, 1000), is_brief: true })
    }

    /// `pause` is what the queue shows now.
    pub fn land(
        &mut self,
        cx: &mut Context,
        state: &RepoState,
        around: &mut Neighbours,
        batch: &Batch,
        pause: Option<&Pause>,
    ) {
        // The checks that allow a landing must outlast this host, should it die right after. And a refusal counts
        // only from a remote that has taken our word of the one before.
        let commits: Vec<_> = batch.members.iter().map(|entry| &entry.head).chain([&batch.commit]).collect();
        let is_told = around.results.published_profile().is_some_and(|profile| {
            profile.batches.contains(batch) && profile.pauses.get(&batch.git_ref) == pause.map(|pause| &pause.why)
        });
        let landing = self.landings.entry(batch.commit.clone()).or_default();
        let retry = landing.last_refusal.as_ref().map(|(_, when)| *when + AFTER_REFUSAL.pause_after(landing.refusals));
        let is_clear = self.under_way.is_none()
            && is_told
            && are_published(state, around, &commits)
            && retry.is_none_or(|retry| cx.is_due(retry))
            && self.lane.is_open(cx);
        if !is_clear {
            landing.cleared = None;
            return;
        }

        // Only on what the remote says now: somebody may have dequeued a pull since the last sweep.
        let (since, ticket) = *landing.cleared.get_or_insert_with(|| (cx.mark(), around.saver.request()));
        if around.view.is_after(cx, since)
            && let Some(permit) = around.saver.permit(ticket)
        {
            landing.cleared = None;
            self.under_way = Some(Write::Landing(batch.clone()));
            cx.effects.push(Effect::Land(batch.clone(), permit));
        }
    }

    pub fn landed(&mut self, cx: &mut Context, state: &mut RepoState, pushed: Pushed) {
        let Some(Write::Landing(batch)) = self.finish_write(cx) else { return };
        let base = short_ref(&batch.git_ref);
        match pushed {
            Pushed::Done => {
                self.lane.succeeded();
                cx.info(&format!("landed {} on {base} as {}", numbers(&batch), batch.commit.short()));
            }
            Pushed::Stale => self.lane.lost_race(cx),
            Pushed::Failed(why) => self.failed(cx, &format!("cannot land on {base}: {why}")),
            Pushed::Refused(why) => {
                self.lane.succeeded();
                let landing = self.landings.entry(batch.commit.clone()).or_default();
                landing.refusals += 1;
                landing.last_refusal = Some((why.clone(), cx.now.steady));
                let queue = state.queues.get_mut(&batch.git_ref).filter(|queue| queue.batch.as_ref() == Some(&batch));
                match queue.filter(|_| landing.refusals >= REFUSALS) {
                    Some(queue) => queue.refused(why),
                    None => cx.warn(&format!("the remote refused the landing on {base}, which is tried again: {why}")),
                }
            }
        }
    }

    /// Records all that can be, in one push.
    pub fn conclude(
        &mut self,
        cx: &mut Context,
        state: &RepoState,
        around: &Neighbours,
        mut outcomes: Vec<(Entry, Outcome)>,
    ) {
        self.ejecting.retain(|(entry, _)| outcomes.iter().any(|(due, _)| due == entry));
        if self.under_way.is_some() {
            return;
        }
        if outcomes.is_empty() {
            if self.landings.is_empty() {
                self.lane.succeeded();
            }
            return;
        }
        if !around.view.is_after(cx, self.ended) || !self.lane.is_open(cx) {
            return;
        }
        outcomes.retain(|(entry, outcome)| {
            matches!(outcome, Outcome::Merged(_)) || self.may_eject(cx, state, around, entry)
        });
        if outcomes.is_empty() {
            return;
        }

        for (_, outcome) in &mut outcomes {
            if let Outcome::Ejected(why) = outcome {
                *why = text::line(why, 1500);
            }
        }
        let batches = || state.queues.values().filter_map(|queue| queue.last.as_ref());
        let action = |(entry, outcome): &(Entry, Outcome)| Action::Conclude {
            pull: entry.pull,
            request: entry.request.clone(),
            runner: cx.settings.runner.clone(),
            outcome: outcome.clone(),
            batch: batches().find(|batch| batch.members.contains(entry)).map(|batch| batch.commit.clone()),
        };
        let actions = outcomes.iter().map(action).collect();
        let repository = around.view.authority.repository().map(str::to_owned);
        cx.effects.push(Effect::Append { parent: around.view.ledger.head.clone(), actions, repository });
        self.under_way = Some(Write::Outcomes(outcomes));
    }

    /// Whoever reads of an ejection should find the checks behind it, and it should rest on a fresh look.
    fn may_eject(&mut self, cx: &mut Context, state: &RepoState, around: &Neighbours, entry: &Entry) -> bool {
        let batches = state.queues.values().filter_map(|queue| queue.batch.as_ref());
        let batches = batches.filter(|batch| batch.members.contains(entry)).map(|batch| &batch.commit);
        if !are_published(state, around, &batches.chain([&entry.head]).collect::<Vec<_>>()) {
            return false;
        }
        let known = self.ejecting.iter().find(|(due, _)| due == entry).map(|(_, since)| *since);
        let since = known.unwrap_or_else(|| cx.mark());
        if known.is_none() {
            self.ejecting.push((entry.clone(), since));
        }
        around.view.is_after(cx, since)
    }

    pub fn appended(&mut self, cx: &mut Context, state: &mut RepoState, pushed: Pushed) {
        let Some(Write::Outcomes(outcomes)) = self.finish_write(cx) else { return };
        let first = outcomes[0].0.pull;
        match pushed {
            Pushed::Done => {
                self.lane.succeeded();
                return self.report(cx, &outcomes);
            }
            Pushed::Stale => return self.lane.lost_race(cx),
            Pushed::Failed(why) => self.failed(cx, &format!("cannot record the outcome of pull #{first}: {why}")),
            Pushed::Refused(why) => {
                self.lane.failed(cx);
                let why = format!("the remote refuses our refs ({why}); see --records");
                self.lane.trouble.raise(cx, &format!("cannot record the outcome of pull #{first}: {why}"));
            }
        }
        // A remote that takes nothing has not refused that landing in particular.
        self.landings.clear();
        for queue in state.queues.values_mut() {
            queue.forget_refusal();
        }
    }

    fn report(&mut self, cx: &mut Context, outcomes: &[(Entry, Outcome)]) {
        for (entry, outcome) in outcomes {
            match outcome {
                Outcome::Merged(commit) => cx.info(&format!("pull #{} is merged as {}", entry.pull, commit.short())),
                Outcome::Ejected(why) => {
                    cx.info(&format!("pull #{} is ejected: {why}", entry.pull));
                    self.has_ejected = true;
                }
            }
        }
    }

    fn finish_write(&mut self, cx: &mut Context) -> Option<Write> {
        self.ended = cx.mark();
        cx.look_again();
        self.under_way.take()
    }

    /// After the first failure a look says if the remote is down.
    fn failed(&mut self, cx: &mut Context, message: &str) {
        self.lane.failed(cx);
        if self.lane.failures() > 1 {
            self.lane.trouble.raise(cx, message);
        }
    }
}

/// The remote has every result that we have of these commits.
fn are_published(state: &RepoState, around: &Neighbours, commits: &[&Oid]) -> bool {
    let mut ended = state.board.iter().filter(|work| work.has_ended() && commits.contains(&&work.id().target.commit));
    !around.results.is_behind() && ended.all(|work| around.results.is_published(work))
}

pub fn numbers(batch: &Batch) -> String {
    batch.members.iter().map(|entry| format!("#{}", entry.pull)).collect::<Vec<_>>().join(", ")
}
