//! What a queue needs to know from git and from the checks: how a pull stands, what a batch is, and how it fares.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::{Context, Known, Pause, View};
use crate::backoff::Backoff;
use crate::board::{Merge, Source, Work};
use crate::cause::Kind;
use crate::check::{Check, CheckId, Event, Status, Target};
use crate::engine::planning::{Plan, PullPlan, pull_plan};
use crate::engine::query::Workflows;
use crate::oid::Oid;
use crate::plan::{self, Planned};
use crate::queue::{ATTEMPTS, Attempts, Batch, Candidate, Entry, Judgement, Standing};
use crate::state::RepoState;
use crate::time::Moment;

/// By the number of attempts so far. The first retry is made at once.
const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(600));

/// Between attempts that count against a pull, and that an outage of a registry or of the cluster may have ended.
const OUTAGE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Assessor {
    /// By request and base commit.
    pulls: HashMap<(String, Oid), Assessment>,
    batches: HashMap<Oid, Arc<Plan>>,
    /// When each required check was first seen to need another attempt.
    unlucky: HashMap<CheckId, Moment>,
    /// The fault that the checks judged since this was last cleared are waiting out.
    pub waits_for: Option<Pause>,
}

#[derive(Clone)]
enum Assessment {
    Settled(Standing),
    Mergeable(Arc<Plan>),
}

impl Assessor {
    pub fn forget_commits(&mut self) {
        self.batches.clear();
    }

    pub fn has_built(&self, commit: &Oid) -> bool {
        self.batches.contains_key(commit)
    }

    pub fn remembered(&self) -> usize {
        self.pulls.len() + self.batches.len() + self.unlucky.len()
    }

    pub fn retain(&mut self, batches: &BTreeSet<&Oid>, is_queued: impl Fn(&str, &Oid) -> bool) {
        self.batches.retain(|commit, _| batches.contains(commit));
        self.pulls.retain(|(request, tip), _| is_queued(request, tip));
        let is_judged = |assessment: &Assessment, id: &CheckId| matches!(assessment, Assessment::Mergeable(plan) if plan.target == id.target);
        self.unlucky
            .retain(|id, _| batches.contains(&id.target.commit) || self.pulls.values().any(|pull| is_judged(pull, id)));
    }

    pub fn standing(
        &mut self,
        cx: &mut Context,
        view: &View,
        state: &mut RepoState,
        entry: &Entry,
        tip: Option<&Oid>,
    ) -> Known<Standing> {
        let Some(tip) = tip else { return Ok(Standing::Preflight(Judgement::Pending)) };
        let pull = &view.ledger.pulls[&entry.pull];
        let head = view.tip(&pull.proposal.branch);
        let moved = (head != Some(&entry.head)).then(|| Standing::Moved(head.cloned()));

        let key = (entry.request.clone(), tip.clone());
        let assessment = match self.pulls.get(&key) {
            Some(known) => known.clone(),
            // Before all else: a runner may have died between a landing and its record.
            None => match (cx.landed_since(tip, &[], &entry.head)?.get(&entry.trailer()).cloned(), &moved) {
                (Some(commit), _) => Assessment::Settled(Standing::Landed(commit)),
                (None, Some(moved)) => return Ok(moved.clone()),
                (None, None) if !view.is_fetched(&pull.proposal.branch) => {
                    let why = format!("pull #{} cannot be fetched", entry.pull);
                    self.waits_for.get_or_insert(Pause { why, is_brief: false });
                    return Ok(Standing::Preflight(Judgement::Pending));
                }
                (None, None) => match pull_plan(cx, view, pull, tip, &entry.head)? {
                    PullPlan { conflicts: Some(files), .. } => Assessment::Settled(Standing::Conflicts(files)),
                    PullPlan { is_empty: true, .. } => Assessment::Settled(Standing::Empty),
                    PullPlan { plan, .. } => {
                        // The base may have gained a pre-flight since the pull was checked.
                        plan.admit(cx, view, state)?;
                        Assessment::Mergeable(Arc::new(plan))
                    }
                },
            },
        };
        self.pulls.entry(key).or_insert_with(|| assessment.clone());

        Ok(match (assessment, moved) {
            (Assessment::Settled(landed @ Standing::Landed(_)), _) => landed,
            (_, Some(standing)) | (Assessment::Settled(standing), None) => standing,
            (Assessment::Mergeable(plan), None) => {
                let required = plan::preflights(&plan.workflows);
                Standing::Preflight(self.judge(cx, view, state, &plan, |name| required.contains(name))?)
            }
        })
    }

    /// The first time, it makes the batch in this mirror and puts its workflows on the board. `None` if that gives
    /// other commits, or if one of its heads has gone.
    pub fn judge_batch(
        &mut self,
        cx: &mut Context,
        view: &View,
        state: &mut RepoState,
        batch: &Batch,
    ) -> Known<Option<Judgement>> {
        if !self.has_built(&batch.commit) {
            let heads: Vec<_> = batch.members.iter().map(|entry| cx.workflows(&entry.head)).collect();
            for found in heads {
                if matches!(found?, Workflows::Missing) {
                    return Ok(None);
                }
            }
            let landed = |entry: &Entry| batch.landed.get(&entry.pull).cloned().unwrap_or_default();
            let pulls: Vec<_> = batch.members.iter().map(|entry| candidate(cx, view, entry, landed(entry))).collect();
            let pulls = pulls.into_iter().collect::<Known<_>>()?;
            if cx.stack(&batch.git_ref, &batch.base, pulls, batch.time)?.as_ref() != Some(batch) {
                return Ok(None);
            }
            let pulls = batch.members.iter().map(|entry| entry.pull).collect();
            let merge = Some(Merge { git_ref: batch.git_ref.clone(), base: batch.base.clone(), pulls });
            let source = Source { commit: batch.commit.clone(), merge };
            let plan = Plan::new(cx, Target::batch(&batch.git_ref, &batch.commit), source, Some(&batch.base))?;
            plan.admit(cx, view, state)?;
            self.batches.insert(batch.commit.clone(), Arc::new(plan));
        }

        let plan = self.batches[&batch.commit].clone();
        if plan.workflows.is_empty() {
            let why = format!("no workflow checks it: none has `on.pull` for {}", batch.git_ref);
            return Ok(Some(Judgement::Failed(why)));
        }
        self.judge(cx, view, state, &plan, |_| true).map(Some)
    }

    /// Also puts on the board the attempts that are due.
    fn judge(
        &mut self,
        cx: &mut Context,
        view: &View,
        state: &mut RepoState,
        plan: &Plan,
        is_required: impl Fn(&str) -> bool,
    ) -> Known<Judgement> {
        let required: Vec<_> = plan.workflows.iter().filter(|planned| is_required(&planned.workflow)).collect();
        if required.is_empty() {
            return Ok(Judgement::Passed);
        }
        let published = plan.published(cx, view)?;
        let attempts_at = |name: &str| {
            let records = state.board.records(&published.verified);
            Attempts::of(records.filter(|check| check.id.workflow == name && check.id.target == plan.target))
        };
        let attempts: Vec<_> = required.iter().map(|planned| attempts_at(&planned.workflow)).collect();
        let (judgement, unlucky) = Judgement::of(&attempts);

        let mut due: Vec<(&Planned, u32)> = Vec::new();
        for (planned, attempts) in required.iter().zip(&attempts) {
            let is_unlucky = |name: &String| unlucky.iter().any(|check| check.id.workflow == *name);
            match attempts.latest {
                // A record that has gone missing would hold the queue up for ever, and these runs have no secrets.
                None => due.push((planned, 1)),
                // Watched, in case its runner dies.
                Some(check) if !check.status.has_ended() && state.board.find(&check.id).is_none() => {
                    due.push((planned, check.id.attempt));
                }
                // It would only be cancelled again while one that it comes after has yet to be retried.
                Some(check) if is_unlucky(&planned.workflow) && !planned.rules.after.iter().any(is_unlucky) => {
                    if self.is_retry_due(cx, check, state.board.find(&check.id)) {
                        due.push((planned, check.id.next().attempt));
                    }
                }
                Some(_) => {}
            }
        }
        for (planned, attempt) in due {
            // Nobody can ask for a batch's check again, so each earlier attempt's deploy stands in its way.
            let asked_attempt = if plan.target.event == Event::Batch { 1 } else { attempt };
            plan.add(cx, state, planned, attempt, asked_attempt);
        }
        Ok(judgement)
    }

    fn is_retry_due(&mut self, cx: &mut Context, check: &Check, work: Option<&Work>) -> bool {
        let since = *self.unlucky.entry(check.id.clone()).or_insert(cx.now.steady);
        let is_token = check.cause == Some(Kind::Token);
        // What is parked is retried when its fault is over, by its own runner. That one may have left.
        let is_parked = work.is_some_and(|work| work.parked_by().is_some());
        let least = match check.cause {
            Some(Kind::Token) if check.runner != cx.settings.runner => cx.settings.claim_timeout,
            Some(Kind::Image | Kind::Sandbox) if !check.is_blameless() => OUTAGE,
            _ => Duration::ZERO,
        };
        let pause = RETRY.pause_after(check.id.attempt.saturating_sub(1)).max(least);
        let is_held = is_parked || is_token && cx.host.credentials.is_rejected;
        if !is_held && cx.is_due(since + pause) {
            return true;
        }

        if check.status == Status::Error && (check.is_blameless() || !least.is_zero()) {
            let why = format!("{} is tried again later: {}", check.id.workflow, check.reason);
            let is_brief = !is_held && (check.id.attempt as usize) < ATTEMPTS;
            self.waits_for.get_or_insert(Pause { why, is_brief });
        }
        false
    }
}

pub fn candidate(cx: &mut Context, view: &View, entry: &Entry, landed: Vec<Oid>) -> Known<Candidate> {
    let proposal = view.ledger.pulls[&entry.pull].proposal.clone();
    let squashes = cx.landings(&entry.head)?;
    let squashed =
        squashes.iter().filter_map(|(trailer, commit)| view.ledger.squashed(trailer, commit, &proposal.base, &[]));
    let credited = squashed.map(|(_, head)| head.clone()).collect();
    Ok(Candidate { entry: entry.clone(), proposal, landed, credited })
}
