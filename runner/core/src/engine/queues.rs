//! Showing each merge queue the world, and making the move that it names.

mod assessing;
mod writing;

use std::collections::{BTreeMap, BTreeSet};

use self::assessing::{Assessor, candidate};
use self::writing::{Writer, numbers};
use super::claiming::Claimer;
use super::context::Context;
use super::facts::{Known, Unknown};
use super::io::{Pushed, QueueRow, QueueStatus};
use super::results::Results;
use super::saving::Saver;
use super::view::{RequestsRead, View};
use crate::check::{Event, Target};
use crate::claims::{self, Holder};
use crate::names::{ClaimKey, RefName, RunnerName};
use crate::oid::{Oid, short_ref};
use crate::queue::{Batch, Entry, Judgement, Move, Situation, Standing};
use crate::request::Outcome;
use crate::state::RepoState;

pub struct Queues {
    /// By base branch, those that have a pull in them.
    lines: BTreeMap<RefName, Line>,
    assessor: Assessor,
    writer: Writer,
    /// For each base, the tip and the ledger's length at which no stray request was found to have landed.
    searched: BTreeMap<RefName, (Oid, u64)>,
    has_strays_to_answer: bool,
}

#[derive(Default)]
struct Line {
    entries: Vec<Entry>,
    /// Whether each has passed its pre-flight.
    is_ready: Vec<bool>,
    /// The runner that drives it, if that is another.
    driver: Option<RunnerName>,
    /// The one that is being checked, whoever built it.
    batch: Option<Batch>,
    /// The date of the batch that is being built, which must hold still until git has answered.
    building: Option<u64>,
    pause: Option<Pause>,
}

/// A fault that holds a queue up, and is none of its pulls'.
#[derive(Clone)]
struct Pause {
    why: String,
    /// It may well be over in seconds, so `--once` waits for it.
    is_brief: bool,
}

/// The parts of the engine that a queue goes by.
pub struct Neighbours<'a> {
    pub view: &'a View<'a>,
    pub claims: &'a Claimer,
    pub results: &'a Results,
    pub saver: &'a mut Saver,
}

impl Queues {
    pub fn new() -> Self {
        Self {
            lines: BTreeMap::new(),
            assessor: Assessor::default(),
            writer: Writer::new(),
            searched: BTreeMap::new(),
            has_strays_to_answer: false,
        }
    }

    /// The commits that were made in the mirror may be gone.
    pub fn forget_commits(&mut self) {
        self.assessor.forget_commits();
    }

    /// The mirror has this batch, and it is still wanted.
    pub fn has_built(&self, commit: &Oid) -> bool {
        self.assessor.has_built(commit)
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty() && !self.has_strays_to_answer && !self.is_under_way()
    }

    pub fn is_under_way(&self) -> bool {
        self.writer.is_under_way()
    }

    /// Something is left to do that no lasting fault holds up.
    pub fn can_move(&self) -> bool {
        let can_move = |line: &Line| line.pause.as_ref().is_none_or(|pause| pause.is_brief);
        self.has_strays_to_answer || self.lines.values().any(can_move)
    }

    pub fn remembered(&self) -> usize {
        self.lines.len() + self.assessor.remembered()
    }

    pub fn has_ejected(&self) -> bool {
        self.writer.has_ejected
    }

    pub fn trouble(&self) -> Option<&str> {
        self.writer.lane.trouble.message()
    }

    pub fn claims(&self) -> impl Iterator<Item = ClaimKey> {
        self.lines.iter().filter(|(_, line)| line.driver.is_none()).map(|(base, _)| claims::queue_key(base))
    }

    pub fn pauses(&self) -> BTreeMap<RefName, String> {
        self.lines.iter().filter_map(|(base, line)| Some((base.clone(), line.pause.as_ref()?.why.clone()))).collect()
    }

    pub fn status(&self, title: impl Fn(u64) -> String) -> Vec<QueueStatus> {
        let status = |(base, line): (&RefName, &Line)| {
            let row = |(index, entry): (usize, &Entry)| {
                let waits = match line.batch.as_ref().filter(|batch| batch.members.contains(entry)) {
                    Some(batch) => format!("in the batch {}", batch.commit.short()),
                    None if line.is_ready.get(index) == Some(&true) => "waiting for a batch".to_owned(),
                    None => "waiting for its pre-flight".to_owned(),
                };
                QueueRow { entry: entry.clone(), title: title(entry.pull), waits }
            };
            let rows = line.entries.iter().enumerate().map(row).collect();
            let pause = line.pause.as_ref().map(|pause| pause.why.clone());
            QueueStatus { base: base.clone(), batch: line.batch.clone(), rows, pause }
        };
        self.lines.iter().map(status).collect()
    }

    pub fn landed(&mut self, cx: &mut Context, state: &mut RepoState, pushed: Pushed) {
        if matches!(pushed, Pushed::Failed(_)) {
            self.forget_commits();
            cx.facts.forget_all();
        }
        self.writer.landed(cx, state, pushed);
    }

    pub fn appended(&mut self, cx: &mut Context, state: &mut RepoState, pushed: Pushed) {
        self.writer.appended(cx, state, pushed);
    }

    pub fn step(&mut self, cx: &mut Context, state: &mut RepoState, mut around: Neighbours) {
        let view = around.view;
        if view.requests == RequestsRead::NotYet || !view.is_reachable {
            return;
        }
        // A rewind may be hiding a request to dequeue.
        let is_driving = cx.settings.pulls && view.requests == RequestsRead::Whole;
        let queued = if is_driving { view.ledger.queues() } else { BTreeMap::new() };
        self.lines.retain(|base, _| queued.contains_key(base));

        let mut outcomes = Vec::new();
        for (base, entries) in queued {
            let stored = || state.queues.get(&base).and_then(|queue| queue.batch.clone());
            let mut line = self.lines.remove(&base).unwrap_or_else(|| Line { batch: stored(), ..Line::default() });
            line.entries = entries;
            // While a fact is on its way, the line stays as it was.
            if let Ok(mut concluded) = self.drive(cx, state, &mut around, &base, &mut line) {
                outcomes.append(&mut concluded);
            }
            self.lines.insert(base, line);
        }
        self.give_up_batches(state, view);

        let strays = if is_driving { self.landed_strays(cx, view) } else { Ok(Vec::new()) };
        self.has_strays_to_answer = !strays.as_ref().is_ok_and(Vec::is_empty);
        let strays = strays.unwrap_or_default();
        // A pull that was queued again while it landed would be ejected for changing nothing.
        let may_have_landed = |entry: &Entry| view.ledger.strays().any(|(_, stray)| stray.pull == entry.pull);
        outcomes.retain(|(entry, _)| !self.has_strays_to_answer || !may_have_landed(entry));
        outcomes.extend(strays);
        self.writer.conclude(cx, state, &around, outcomes);
    }

    fn give_up_batches(&mut self, state: &mut RepoState, view: &View) {
        let current: BTreeSet<_> = self.lines.values().filter_map(|line| Some(&line.batch.as_ref()?.commit)).collect();
        for queue in state.queues.values_mut() {
            queue.batch.take_if(|batch| !current.contains(&batch.commit));
        }
        let is_given_up = |target: &Target| target.event == Event::Batch && !current.contains(&target.commit);
        state.board.cancel_where("its batch was given up", is_given_up);

        let is_queued = |request: &str, tip: &Oid| {
            let mut lines = self.lines.iter().filter(|(base, _)| view.tip(base) == Some(tip));
            lines.any(|(_, line)| line.entries.iter().any(|entry| entry.request == request))
        };
        self.assessor.retain(&current, is_queued);
        self.writer.retain(&current);
    }

    /// What has landed is merged, even if its request has stopped counting since.
    fn landed_strays(&mut self, cx: &mut Context, view: &View) -> Known<Vec<(Entry, Outcome)>> {
        let mut by_base = BTreeMap::<_, Vec<_>>::new();
        for (base, entry) in view.ledger.strays() {
            by_base.entry(base).or_default().push(entry);
        }
        self.searched.retain(|base, _| by_base.contains_key(base));

        let mut landed: Vec<(Entry, Outcome)> = Vec::new();
        for (base, entries) in by_base {
            let Some(tip) = view.tip(base).filter(|_| view.is_fetched(base)) else { continue };
            let search = (tip.clone(), view.ledger.length);
            if self.searched.get(base) == Some(&search) {
                continue;
            }
            let (landings, before) = (cx.landings(tip)?, landed.len());
            for entry in entries {
                if let Some(commit) = landings.get(&entry.trailer()) {
                    landed.push((entry.clone(), Outcome::Merged(commit.clone())));
                }
            }
            if landed.len() == before {
                self.searched.insert(base.clone(), search);
            }
        }
        Ok(landed)
    }

    /// Gives the outcomes that are due.
    fn drive(
        &mut self,
        cx: &mut Context,
        state: &mut RepoState,
        around: &mut Neighbours,
        base: &RefName,
        line: &mut Line,
    ) -> Known<Vec<(Entry, Outcome)>> {
        let view = around.view;
        let key = claims::queue_key(base);
        line.driver = if let Holder::Live(driver) = around.claims.holder(&key) { Some(driver) } else { None };
        if let Some(why) = view.look.unfetched.get(base) {
            line.pause = Some(Pause { why: format!("{} cannot be fetched: {why}", short_ref(base)), is_brief: false });
            return Ok(Vec::new());
        }

        self.assessor.waits_for = None;
        let tip = view.tip(base);
        let standings: Vec<_> =
            line.entries.iter().map(|entry| self.assessor.standing(cx, view, state, entry, tip)).collect();
        let standings = standings.into_iter().collect::<Known<Vec<_>>>()?;
        line.is_ready = standings.iter().map(|standing| *standing == Standing::Preflight(Judgement::Passed)).collect();

        if let Some(driver) = line.driver.clone() {
            line.pause = None;
            line.batch = self.assist(cx, view, state, &driver, base, &line.entries)?;
            return Ok(Vec::new());
        }
        if !around.claims.owns(cx, &key) {
            return Ok(Vec::new());
        }

        let stored = state.queues.get(base).and_then(|queue| queue.batch.clone());
        let checks = match stored.filter(|batch| is_valid(batch, tip, &line.entries)) {
            Some(batch) => self.assessor.judge_batch(cx, view, state, &batch)?,
            None => Some(Judgement::Pending),
        };
        let queue = state.queues.entry(base.clone()).or_default();
        if checks.is_none() {
            queue.batch = None;
        }
        let candidates: Vec<_> = line.entries.iter().cloned().zip(standings).collect();
        let checks = checks.unwrap_or(Judgement::Pending);
        let batch_max = cx.settings.batch_max;
        let next = queue.next(&Situation { git_ref: base, tip, candidates: &candidates, checks, batch_max });
        line.batch.clone_from(&queue.batch);
        line.pause = self.pause(cx, line);

        if !matches!(next, Move::Build(_)) {
            line.building = None;
        }
        match (next, tip) {
            (Move::Conclude(outcomes), _) => return Ok(outcomes),
            (Move::Build(members), Some(tip)) => self.build(cx, view, state, (base, tip), &members, line)?,
            (Move::Land(batch), _) => self.writer.land(cx, state, around, &batch, line.pause.as_ref()),
            (Move::Wait | Move::Build(_), _) => {}
        }
        Ok(Vec::new())
    }

    fn pause(&mut self, cx: &Context, line: &Line) -> Option<Pause> {
        let refusal = line.batch.as_ref().and_then(|batch| self.writer.pause(batch));
        let full = || Pause { why: "the runner's disk is full (--disk-floor)".to_owned(), is_brief: false };
        refusal.or(cx.host.disk_full.as_ref().map(|_| full())).or(self.assessor.waits_for.take())
    }

    fn build(
        &mut self,
        cx: &mut Context,
        view: &View,
        state: &mut RepoState,
        (base, tip): (&RefName, &Oid),
        members: &[Entry],
        line: &mut Line,
    ) -> Known<()> {
        let time = *line.building.get_or_insert(cx.now.wall.seconds());
        // A batch's later pulls are merged from its earlier heads, but not from the heads that were squashed in those.
        let brought: Vec<_> = members.iter().map(|entry| cx.landed_since(&entry.head, &[], tip)).collect();
        let brought = brought.into_iter().collect::<Known<Vec<_>>>()?;
        let members =
            brought.iter().position(|squashes| !squashes.is_empty()).map_or(members, |last| &members[..=last]);
        let with_landed = |entry: &Entry| {
            let landed = view.landed_part(cx, base, tip, &entry.head)?;
            candidate(cx, view, entry, landed)
        };
        // Every question goes out before the first that is open ends this.
        let pulls: Vec<_> = members.iter().map(with_landed).collect();
        let Some(batch) = cx.stack(base, tip, pulls.into_iter().collect::<Known<_>>()?, time)? else {
            cx.warn_once(format!("no pull of the queue of {base} could be squashed"));
            line.pause = Some(Pause { why: "none of its pulls could be squashed".to_owned(), is_brief: false });
            return Err(Unknown);
        };
        cx.info(&format!("built the batch {} of {} onto {}", batch.commit.short(), numbers(&batch), short_ref(base)));
        line.building = None;
        line.batch = Some(batch.clone());
        state.queues.entry(base.clone()).or_default().built(batch.clone());
        self.assessor.judge_batch(cx, view, state, &batch).map(drop)
    }

    /// Builds the driver's batch too, so that this runner can take a share of its workflows.
    fn assist(
        &mut self,
        cx: &mut Context,
        view: &View,
        state: &mut RepoState,
        driver: &RunnerName,
        base: &RefName,
        entries: &[Entry],
    ) -> Known<Option<Batch>> {
        let Some(profile) = view.profile(cx, driver)? else { return Ok(None) };
        let is_current = |batch: &&Batch| batch.git_ref == *base && is_valid(batch, view.tip(base), entries);
        let Some(batch) = profile.body.batches.iter().find(is_current) else { return Ok(None) };
        if self.assessor.judge_batch(cx, view, state, batch)?.is_none() {
            let commit = batch.commit.short();
            cx.warn_once(format!(
                "cannot build the same batch {commit} as {driver}; do both have the same release and git?"
            ));
            return Ok(None);
        }
        Ok(Some(batch.clone()))
    }
}

fn is_valid(batch: &Batch, tip: Option<&Oid>, entries: &[Entry]) -> bool {
    Some(&batch.base) == tip && batch.members.iter().all(|member| entries.contains(member))
}
