//! Showing each merge queue the world, and making the move that it names.

mod assessing;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use knotless_core::check::Event;
use knotless_core::claims::{self, Holder};
use knotless_core::oid::{Oid, short_ref};
use knotless_core::queue::{Batch, Entry, Judgement, Move, Standing, View};
use knotless_core::request::{Action, Outcome};
use knotless_core::text;
use tracing::info;

use self::assessing::Assessment;
use super::planning::Plan;
use super::repo::Repo;
use crate::forge::Forge;
use crate::git::Pushed;
use crate::util::{self, lock};

/// What takes git to find out, kept for as long as it holds.
#[derive(Default)]
pub struct Assessments {
    /// By request and base commit.
    pulls: HashMap<(String, Oid), Assessment>,
    batches: HashMap<Oid, Arc<Plan>>,
    /// The stray requests that a base commit is known not to hold.
    unlanded: HashSet<(String, Oid)>,
    /// The base branches that have a queue, and whether another runner drives it.
    queues: Vec<(String, bool)>,
}

impl Assessments {
    pub fn is_driven_elsewhere(&self) -> bool {
        self.queues.iter().any(|(_, elsewhere)| *elsewhere)
    }
}

impl Repo {
    pub(super) fn has_queues(&self) -> bool {
        !self.assessments.queues.is_empty()
    }

    pub(super) fn queue_claims(&self) -> Vec<String> {
        let ours = self.assessments.queues.iter().filter(|(_, elsewhere)| !elsewhere && self.is_working());
        ours.map(|(base, _)| claims::queue_key(base)).collect()
    }

    pub(super) async fn drive_queues(&mut self) -> Result<()> {
        if !self.is_working() || !self.is_reachable() {
            return Ok(());
        }
        let mut queues = self.reading.ledger.queues();
        // A rewind may be hiding a request to dequeue.
        queues.retain(|_, _| self.runner.flags.pulls && !self.reading.rewind.is_raised());
        let elsewhere = |base: &String| matches!(self.holder(&claims::queue_key(base)), Holder::Live(_));
        self.assessments.queues = queues.keys().map(|base| (base.clone(), elsewhere(base))).collect();
        let (mut result, mut current, mut outlook) = (Ok(()), BTreeSet::new(), Vec::new());
        for (base, entries) in &queues {
            let driven = self.drive(base, entries).await;
            let batch = match &driven {
                Ok((batch, _)) => batch.clone(),
                Err(_) => self.state(|state| state.queues.get(base).and_then(|queue| queue.batch.clone())),
            };
            let row = |(index, entry): (usize, &Entry)| {
                let ready = driven
                    .as_ref()
                    .is_ok_and(|(_, standings)| standings[index].1 == Standing::Preflight(Judgement::Passed));
                let waits = match batch.as_ref().filter(|batch| batch.members.contains(entry)) {
                    Some(batch) => format!("in the batch {}", batch.commit.short()),
                    None if ready => "waiting for a batch".to_owned(),
                    None => "waiting for its pre-flight".to_owned(),
                };
                (entry.clone(), self.reading.ledger.pulls[&entry.pull].proposal.title.clone(), waits)
            };
            outlook.push((base.clone(), entries.iter().enumerate().map(row).collect()));
            current.extend(batch.map(|batch| batch.commit));
            result = result.and(driven.map(drop));
        }
        lock(&self.watched.outlook).queues = outlook;
        self.state(|state| {
            state
                .queues
                .iter_mut()
                .for_each(|(_, queue)| drop(queue.batch.take_if(|batch| !current.contains(&batch.commit))));
            state.board.cancel_where("its batch was given up", |target| {
                target.event == Event::Batch && !current.contains(&target.commit)
            });
        });
        self.assessments.batches.retain(|commit, _| current.contains(commit));
        let refs = self.forge.refs.clone();
        self.assessments.pulls.retain(|(request, tip), _| {
            queues.iter().any(|(base, entries)| {
                refs.commit(base) == Some(tip) && entries.iter().any(|entry| entry.request == *request)
            })
        });
        result.and(self.answer_strays().await)
    }

    /// What has landed is merged, even if its request has stopped counting since.
    async fn answer_strays(&mut self) -> Result<()> {
        if !self.runner.flags.pulls || self.reading.rewind.is_raised() {
            return Ok(());
        }
        let mut unlanded = HashSet::new();
        for (base, entry) in self.reading.ledger.strays() {
            let Some(tip) = self.forge.tip(&base).cloned() else { continue };
            let key = (entry.request.clone(), tip.clone());
            if !self.assessments.unlanded.contains(&key)
                && let Some(commit) = self.forge.git.find_trailer(&tip, &entry.head, &entry.trailer()).await?
            {
                return self.answer(&entry, Outcome::Merged(commit)).await;
            }
            unlanded.insert(key);
        }
        self.assessments.unlanded = unlanded;
        Ok(())
    }

    /// Returns the batch that is being checked, and how each pull stands.
    async fn drive(&mut self, base: &str, entries: &[Entry]) -> Result<(Option<Batch>, Vec<(Entry, Standing)>)> {
        let (tip, key) = (self.forge.tip(base).cloned(), claims::queue_key(base));
        let mut candidates = Vec::new();
        for entry in entries {
            candidates.push((entry.clone(), self.standing(entry, tip.as_ref()).await?));
        }
        if let Holder::Live(driver) = self.holder(&key) {
            return Ok((self.assist(&driver, base, entries).await?, candidates));
        }
        let mut queue = self.state(|state| state.queues.get(base).cloned().unwrap_or_default());
        if !self.owns(&key) {
            self.claim([key].into()).await;
            return Ok((queue.batch, candidates));
        }
        let is_valid = |batch: &&Batch| {
            Some(&batch.base) == tip.as_ref() && batch.members.iter().all(|member| entries.contains(member))
        };
        let checks = match queue.batch.as_ref().filter(is_valid) {
            Some(batch) => self.judge_batch(batch).await?,
            None => Judgement::Pending,
        };
        let batch_max = self.runner.flags.batch_max.into();
        match (queue.next(&View { git_ref: base, tip: tip.as_ref(), candidates: &candidates, checks, batch_max }), &tip)
        {
            // Only on what the remote says now: somebody may have dequeued a pull since the last sweep.
            (Move::Land(_) | Move::Conclude(..), _) if !self.fresh => self.look_again = true,
            (Move::Conclude(entry, outcome), _) => self.answer(&entry, outcome).await?,
            (Move::Build(members), Some(tip)) => {
                let batch = self.stack(base, tip, members, util::now_ms() / 1000).await?;
                info!(
                    "{}: built the batch {} of {} onto {}",
                    self.name(),
                    batch.commit.short(),
                    numbers(&batch),
                    short_ref(base)
                );
                self.look_again |= self.judge_batch(&batch).await? != Judgement::Pending;
                queue.built(batch);
            }
            (Move::Land(batch), _) => {
                // The checks that allow a landing must outlast this host, should it die right after.
                self.publish().await;
                match self.forge.git.swap(&self.forge.code, base, Some(&batch.base), &batch.commit).await? {
                    Pushed::Done => info!(
                        "{}: landed {} on {} as {}",
                        self.name(),
                        numbers(&batch),
                        short_ref(base),
                        batch.commit.short()
                    ),
                    Pushed::Stale => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
                    Pushed::Refused(why) => queue.refused(why),
                }
                self.look_again = true;
            }
            (Move::Wait | Move::Build(_), _) => {}
        }
        let batch = queue.batch.clone();
        self.state(|state| state.queues.insert(base.to_owned(), queue));
        Ok((batch, candidates))
    }

    /// Builds the driver's batch too, so that this runner can take a share of its workflows.
    async fn assist(&mut self, driver: &str, base: &str, entries: &[Entry]) -> Result<Option<Batch>> {
        let batches = self
            .forge
            .profiles()
            .await?
            .into_iter()
            .filter(|profile| profile.runner == driver)
            .flat_map(|profile| profile.batches);
        let is_valid = |batch: &Batch| {
            batch.git_ref == base
                && self.forge.tip(base) == Some(&batch.base)
                && batch.members.iter().all(|member| entries.contains(member))
        };
        let Some(batch) = batches.into_iter().find(is_valid) else { return Ok(None) };
        if !self.assessments.batches.contains_key(&batch.commit)
            && self.stack(base, &batch.base, batch.members.clone(), batch.time).await? != batch
        {
            self.warn_once(&format!(
                "cannot build the same batch {} as {driver}; do both have the same git?",
                batch.commit.short()
            ));
            return Ok(None);
        }
        self.judge_batch(&batch).await.map(|_| Some(batch))
    }

    async fn answer(&mut self, entry: &Entry, outcome: Outcome) -> Result<()> {
        // Whoever reads of the outcome should find the checks behind it.
        self.publish().await;
        let outcome =
            if let Outcome::Ejected(why) = outcome { Outcome::Ejected(text::line(&why, 1500)) } else { outcome };
        let runner = self.runner.name.clone();
        let action =
            Action::Conclude { pull: entry.pull, request: entry.request.clone(), runner, outcome: outcome.clone() };
        let request = Forge::request(&self.reading.ledger, action);
        let record = self.runner.keys.sign(&request, self.forge.authority().repository());
        match (self.forge.append(request.parent.as_ref(), &record).await?, outcome) {
            (Pushed::Refused(why), _) => bail!(
                "cannot record the outcome of pull #{}: the remote refuses our refs ({why}); see --records",
                entry.pull
            ),
            (Pushed::Stale, _) => {}
            (Pushed::Done, Outcome::Merged(commit)) => {
                info!("{}: pull #{} is merged as {}", self.name(), entry.pull, commit.short())
            }
            (Pushed::Done, Outcome::Ejected(why)) => {
                info!("{}: pull #{} is ejected: {why}", self.name(), entry.pull);
                self.outgoing.ejected = true;
            }
        }
        (self.look_again, self.unplanned) = (true, true);
        Ok(())
    }
}

fn numbers(batch: &Batch) -> String {
    batch.members.iter().map(|entry| format!("#{}", entry.pull)).collect::<Vec<_>>().join(", ")
}
