//! Firing the default branch's schedules: once for each time, and once for all the times that were missed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::claiming::Claimer;
use super::context::{Context, Mark};
use super::facts::{Known, Unknown};
use super::planning;
use super::query::Workflows;
use super::view::View;
use crate::board::Work;
use crate::firing::{self, Fired, Firing, Group};
use crate::oid::Oid;
use crate::state::RepoState;
use crate::time::Timestamp;
use crate::workflow::{Parsed, Schedule};

/// The steady clock does not follow a jump of the wall clock, nor count a suspend.
const LOOK_AT_THE_CLOCK: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Timetable {
    /// The commit that the entries were read from.
    tip: Option<Oid>,
    entries: BTreeMap<String, Entry>,
    /// When something was found due. It fires after a look that began later, so at the real tip.
    found_due: Option<Mark>,
    /// With `--once` no later time fires, or a run that outlasts its period would keep it from ever ending.
    began: Option<Timestamp>,
    /// The last step left something undone.
    pub is_behind: bool,
}

/// One group of workflows, and their schedule.
struct Entry {
    schedule: Schedule,
    workflows: Vec<String>,
    /// Its times on either side of the present, as last worked out.
    around: Option<(Option<Timestamp>, Option<Timestamp>)>,
}

impl Entry {
    /// Also has the engine woken for the next.
    fn latest(&mut self, cx: &mut Context) -> Option<Timestamp> {
        let now = cx.now.wall;
        self.around.take_if(|(latest, next)| *latest > Some(now) || next.is_some_and(|next| next <= now));
        let (latest, next) = *self.around.get_or_insert_with(|| (self.schedule.latest(now), self.schedule.next(now)));
        cx.is_due(cx.now.steady + next.map_or(LOOK_AT_THE_CLOCK, |next| next.since(now).min(LOOK_AT_THE_CLOCK)));
        latest
    }

    /// So that runs which take longer than their period do not pile up.
    fn is_running(&self, state: &RepoState) -> bool {
        let is_its =
            |work: &Work| work.id().target.event.is_scheduled() && self.workflows.contains(&work.id().workflow);
        state.board.iter().any(|work| work.is_pending() && is_its(work))
    }
}

impl Timetable {
    /// Call it once the look's pushes are planned, which come first in the order.
    pub fn step(&mut self, cx: &mut Context, view: &View, state: &mut RepoState, claims: &mut Claimer) {
        let tip = view.default_branch.filter(|branch| view.is_fetched(branch)).and_then(|branch| view.tip(branch));
        self.is_behind = tip.is_some_and(|tip| {
            let read = self.read(cx, state, claims, tip);
            read.and_then(|()| follow_claims(cx, view, state, claims))
                .and_then(|()| self.fire(cx, view, state, claims, tip))
                .is_err()
        });
    }

    fn read(&mut self, cx: &mut Context, state: &mut RepoState, claims: &Claimer, tip: &Oid) -> Known<()> {
        if self.tip.as_ref() == Some(tip) {
            return Ok(());
        }
        let files = planning::workflow_files(cx, tip)?;
        self.tip = Some(tip.clone());
        let entry = |Group { schedule, workflows }| {
            let workflows = workflows.iter().map(|file: &&Parsed| file.name.clone()).collect();
            Entry { schedule: Schedule::clone(schedule), workflows, around: None }
        };
        self.entries = firing::groups(&files).into_iter().map(|(key, group)| (key, entry(group))).collect();

        state.schedules.retain(|key, _| self.entries.contains_key(key));
        for key in self.entries.keys() {
            state.schedules.entry(key.clone()).or_insert_with(|| {
                // What others have fired may be long past, and its records gone.
                let (mut fired, listed) = (Fired::first_seen(cx.now.wall), listed(claims, key));
                listed.iter().for_each(|time| fired.note(*time, &listed));
                fired
            });
        }
        Ok(())
    }

    fn fire(
        &mut self,
        cx: &mut Context,
        view: &View,
        state: &mut RepoState,
        claims: &mut Claimer,
        tip: &Oid,
    ) -> Known<()> {
        state.schedules.values_mut().for_each(|fired| fired.follow_clock(cx.now.wall));
        let last = if cx.settings.once { *self.began.get_or_insert(cx.now.wall) } else { cx.now.wall };
        let mut due = Vec::new();
        for (key, entry) in &mut self.entries {
            let fired = &state.schedules[key];
            let is_taken =
                |time| claims.firings().any(|firing| firing.schedule == *key && firing.earlier.contains(time));
            let Some(time) = entry.latest(cx) else { continue };
            if time <= last && fired.is_due(time) && !is_taken(&time) && !entry.is_running(state) {
                due.push(Firing { schedule: key.clone(), time, commit: tip.clone(), earlier: fired.times().to_vec() });
            }
        }
        if due.is_empty() {
            self.found_due = None;
            return Ok(());
        }

        let found_due = *self.found_due.get_or_insert_with(|| cx.mark());
        if !view.is_after(cx, found_due) || !view.is_reachable {
            return Err(Unknown);
        }
        if claims.is_shared {
            due.into_iter().for_each(|firing| claims.propose(firing));
            return Err(Unknown);
        }
        admit(cx, view, state, claims, &due)?;
        self.found_due = None;
        Ok(())
    }
}

fn listed(claims: &Claimer, schedule: &str) -> Vec<Timestamp> {
    claims.firings().filter(|firing| firing.schedule == schedule).map(|firing| firing.time).collect()
}

/// Every runner plans each firing, as it does each push, and a claim then says who runs it.
fn follow_claims(cx: &mut Context, view: &View, state: &mut RepoState, claims: &Claimer) -> Known<()> {
    let is_news = |firing: &&Firing| state.schedules.get(&firing.schedule).is_some_and(|fired| !fired.has(firing.time));
    let news: Vec<_> = claims.firings().filter(is_news).collect();
    if news.is_empty() {
        return Ok(());
    }
    // Until then its commit may be missing, or be taken for an old one.
    if news.iter().any(|firing| view.default_branch.and_then(|branch| view.tip(branch)) != Some(&firing.commit))
        && !claims.is_covered_by(view.began, view.look.claims.as_ref())
    {
        cx.wants_look_after = cx.wants_look_after.max(claims.learnt());
        return Err(Unknown);
    }

    let is_last =
        |firing: &&&Firing| news.iter().all(|other| other.schedule != firing.schedule || other.time <= firing.time);
    let is_due = |firing: &&&Firing| state.schedules[&firing.schedule].is_due(firing.time);
    let due: Vec<_> = news.iter().filter(is_last).filter(is_due).map(|firing| (*firing).clone()).collect();
    admit(cx, view, state, claims, &due)?;
    news.into_iter().for_each(|firing| note(state, claims, firing));
    Ok(())
}

/// Those of one time go together, so that their workflows can come after one another.
fn admit(cx: &mut Context, view: &View, state: &mut RepoState, claims: &Claimer, firings: &[Firing]) -> Known<()> {
    let mut together = BTreeMap::<_, Vec<_>>::new();
    firings.iter().for_each(|firing| together.entry((firing.time, &firing.commit)).or_default().push(firing));
    for ((time, commit), firings) in together {
        // A commit that has been forced off the branch may never have been fetched.
        if let Workflows::Found(files) = cx.workflows(commit)? {
            let schedules: Vec<_> = firings.iter().map(|firing| firing.schedule.as_str()).collect();
            planning::plan_scheduled(cx, view, state, &files, (time, commit), &schedules)?;
        }
        firings.into_iter().for_each(|firing| note(state, claims, firing));
    }
    Ok(())
}

fn note(state: &mut RepoState, claims: &Claimer, firing: &Firing) {
    if let Some(fired) = state.schedules.get_mut(&firing.schedule) {
        fired.note(firing.time, &listed(claims, &firing.schedule));
    }
}
