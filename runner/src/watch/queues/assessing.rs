//! What a queue needs to know from git and from the checks: how a pull stands, what a batch is, and how it fares.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use knotless_core::board::{Merge, Source};
use knotless_core::cause::Kind;
use knotless_core::check::{Check, Target};
use knotless_core::oid::Oid;
use knotless_core::queue::{Batch, Entry, Judgement, Standing};

use super::{Plan, Repo};
use crate::git::Merged;
use crate::util;

#[derive(Clone)]
pub(super) enum Assessment {
    Settled(Standing),
    Mergeable(Arc<Plan>),
}

impl Repo {
    pub(super) async fn standing(&mut self, entry: &Entry, tip: Option<&Oid>) -> Result<Standing> {
        let pull = self.reading.ledger.pulls[&entry.pull].clone();
        let head = self.forge.tip(&pull.proposal.branch).cloned();
        let Some(tip) = tip else { return Ok(Standing::Preflight(Judgement::Pending)) };
        let (key, moved) = ((entry.request.clone(), tip.clone()), head.as_ref() != Some(&entry.head));
        let assessment = match self.assessments.pulls.get(&key) {
            Some(known) => known.clone(),
            // Before all else: a runner may have died between a landing and its record.
            None => match self.forge.git.find_trailer(tip, &entry.head, &entry.trailer()).await? {
                Some(commit) => Assessment::Settled(Standing::Landed(commit)),
                None if moved => return Ok(Standing::Moved(head)),
                None => match self.pull_plan(&pull, &entry.head).await? {
                    Some((_, Merged::Conflicts(files))) => Assessment::Settled(Standing::Conflicts(files)),
                    Some((plan, Merged::Tree(tree))) if Some(&tree) != self.tree_of(tip).await?.as_ref() => {
                        // The base may have gained a pre-flight since the pull was checked.
                        self.admit(&plan, |_| ()).await?;
                        Assessment::Mergeable(Arc::new(plan))
                    }
                    _ => Assessment::Settled(Standing::Empty),
                },
            },
        };
        self.assessments.pulls.insert(key, assessment.clone());
        Ok(match assessment {
            Assessment::Settled(landed @ Standing::Landed(_)) => landed,
            _ if moved => Standing::Moved(head),
            Assessment::Settled(standing) => standing,
            Assessment::Mergeable(plan) => {
                Standing::Preflight(self.judge(&plan, &knotless_core::plan::preflights(&plan.workflows)).await?)
            }
        })
    }

    async fn tree_of(&mut self, commit: &Oid) -> Result<Option<Oid>> {
        self.forge.objects.resolve(&format!("{commit}^{{tree}}")).await
    }

    /// One squash commit for each pull. A pull that conflicts with an earlier one, or adds nothing to it, is left out.
    pub(super) async fn stack(&mut self, base: &str, tip: &Oid, entries: Vec<Entry>, time: u64) -> Result<Batch> {
        let mut batch =
            Batch { git_ref: base.to_owned(), base: tip.clone(), members: Vec::new(), time, commit: tip.clone() };
        for entry in entries {
            // Git finds each pull's own merge base with the stack, so nothing that came since is undone.
            let Merged::Tree(tree) = self.forge.git.merge(&batch.commit, &entry.head).await? else { continue };
            if Some(&tree) != self.tree_of(&batch.commit).await?.as_ref() {
                let proposal = &self.reading.ledger.pulls[&entry.pull].proposal;
                batch.commit = self
                    .forge
                    .git
                    .commit(&tree, &[&batch.commit], &entry.message(proposal), &proposal.author, time)
                    .await?;
                batch.members.push(entry);
            }
        }
        if batch.members.is_empty() {
            bail!("no pull of the queue of {base} could be squashed");
        }
        Ok(batch)
    }

    /// Puts the batch's workflows on the board, the first time.
    pub(super) async fn judge_batch(&mut self, batch: &Batch) -> Result<Judgement> {
        if !self.assessments.batches.contains_key(&batch.commit) {
            let pulls = batch.members.iter().map(|entry| entry.pull).collect();
            let source = Source {
                commit: batch.commit.clone(),
                merge: Some(Merge { git_ref: batch.git_ref.clone(), base: batch.base.clone(), pulls }),
            };
            let plan = self.make_plan(Target::batch(&batch.git_ref, &batch.commit), source, Some(&batch.base)).await?;
            self.admit(&plan, |_| ()).await?;
            self.assessments.batches.insert(batch.commit.clone(), Arc::new(plan));
        }
        let plan = self.assessments.batches[&batch.commit].clone();
        if plan.workflows.is_empty() {
            return Ok(Judgement::Failed(format!("no workflow checks it: none has `on.pull` for {}", batch.git_ref)));
        }
        self.judge(&plan, &plan.workflows.iter().map(|planned| planned.workflow.as_str()).collect()).await
    }

    /// Also asks for another attempt at each that ended in an error.
    async fn judge(&mut self, plan: &Plan, required: &BTreeSet<&str>) -> Result<Judgement> {
        let found = self.published(&plan.target.commit).await?;
        Ok(self.state(|state| {
            let latest: Vec<_> =
                required.iter().map(|name| state.board.latest(&found.verified, &plan.target, name)).collect();
            let (judgement, unlucky) = Judgement::of(&latest);
            // Only its own runner retries what a dead token ended, and that one may have left.
            let is_forsaken = |check: &&Check| {
                let age = Duration::from_millis(util::now_ms().saturating_sub(check.created));
                let is_theirs = check.runner != self.runner.name && age > self.runner.flags.claim_timeout;
                is_theirs && check.cause == Some(Kind::Token) && !check.exposed
            };
            let forsaken = latest.iter().flatten().copied().filter(is_forsaken);
            let retries =
                unlucky.into_iter().chain(forsaken).map(|check| (check.id.workflow.clone(), check.id.next().attempt));
            // A record that has gone missing would hold the queue up for ever, and these runs have no secrets.
            let missing = required.iter().zip(&latest).filter(|(_, check)| check.is_none());
            let missing = missing.map(|(name, _)| ((*name).to_owned(), 1));
            for (workflow, attempt) in retries.chain(missing).collect::<Vec<_>>() {
                let planned = plan.workflows.iter().filter(|planned| planned.workflow == workflow);
                planned.for_each(|planned| plan.add(state, planned, attempt, &self.runner.name));
            }
            judgement
        }))
    }
}
