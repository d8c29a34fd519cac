//! Starting what is ready, and saying of the rest what it waits for.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use knotless_core::board::{Readiness, Stage, Work};
use knotless_core::cause::Cause;
use knotless_core::check::{Check, Event, Phase, Span, Target};
use knotless_core::claims::Holder;
use knotless_core::oid::short_ref;
use knotless_core::plan;
use knotless_core::record::Profile;
use knotless_core::workflow::Workflow;
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::attempt::Attempt;
use super::repo::Repo;
use crate::disk::CacheKey;
use crate::mirror::checkout::MirrorCheckout;
use crate::run::{CachePlan, RunSpec, Signal};
use crate::secrets::{Granted, SecretSources};
use crate::util::{self, host_failure};

const FULL: &str = "waiting for a free slot (--jobs)";

impl Repo {
    pub(super) async fn schedule(&mut self) -> Result<()> {
        self.unpark();
        let mut waiting: Vec<Work> =
            self.state(|state| state.board.iter().filter(|work| work.stage == Stage::Waiting).cloned().collect());
        // A batch holds up every pull behind it.
        waiting.sort_by_key(|work| (work.id().target.event != Event::Batch, work.order));
        let (mut claims, mut room) =
            (BTreeSet::new(), self.runner.slots.available_permits() + usize::from(self.slot.is_some()));
        let is_full = room == 0;
        let awaits_others = waiting.iter().any(|work| !work.rules.allow(&self.runner.name));
        let profiles = if awaits_others { self.forge.profiles().await? } else { Vec::new() };
        for work in waiting {
            let found = self.published(&work.id().target.commit).await?;
            let reason = match self.readiness(&work, &found.verified, &profiles) {
                Readiness::End(cause) => {
                    self.runner.finish(&self.watched, work.id(), cause.into(), &self.runner.shop.backend.credentials());
                    // A queue may have been waiting for just this.
                    self.look_again |= self.has_queues();
                    continue;
                }
                Readiness::Wait(reason) => reason,
                Readiness::Ready if !self.is_working() => "waiting for the runner to start again".to_owned(),
                Readiness::Ready if !self.owns(&work.id().key()) => {
                    let group = self.unclaimed_group(&work, room > 0);
                    self.wants_slot |= is_full;
                    room = room.saturating_sub(usize::from(!group.is_empty()));
                    claims.extend(group);
                    if is_full { FULL } else { "waiting for a runner to claim it" }.to_owned()
                }
                Readiness::Ready => {
                    match self.slot.take().or_else(|| self.runner.slots.clone().try_acquire_owned().ok()) {
                        Some(slot) => {
                            room = room.saturating_sub(1);
                            self.start(&work, &found.verified, slot).await;
                            continue;
                        }
                        None => {
                            self.wants_slot = true;
                            FULL.to_owned()
                        }
                    }
                }
            };
            self.change(work.id(), |work| work.check.reason = reason);
        }
        self.slot = None;
        self.claim(claims).await;
        Ok(())
    }

    fn unpark(&mut self) {
        let backend = &self.runner.shop.backend;
        if backend.cluster().is_some_and(|cluster| cluster.access.is_rejected()) {
            return;
        }
        // An earlier life of this runner may have been turned down with the very token that works now.
        let works = backend.cluster().is_some_and(|cluster| cluster.access.works());
        let is_news = works && !std::mem::replace(&mut self.token_has_worked, true);
        let credentials = (!is_news).then(|| backend.credentials());
        // A parked batch or pull that is no longer current has been cancelled by now.
        let is_current =
            |target: &Target| target.event == Event::Batch || self.forge.tip(&target.git_ref) == Some(&target.commit);
        self.state(|state| state.board.unpark(credentials.as_deref(), util::now_ms(), is_current));
    }

    fn readiness(&self, work: &Work, published: &[Check], profiles: &[Profile]) -> Readiness {
        let readiness = self.state(|state| state.board.readiness(work, published));
        let Some(names) = work.rules.runners.as_ref().filter(|_| !work.rules.allow(&self.runner.name)) else {
            return readiness;
        };
        let mut known = self.forge.runner_names();
        if let Some(roster) = self.forge.authority().roster() {
            known = roster.runners.keys().cloned().collect();
        }
        if !names.iter().any(|name| known.contains(name)) {
            return Readiness::End(Cause::NoRunner(names.clone()));
        }
        let (now, limit) = (util::now_ms(), self.runner.flags.sandbox.start_timeout);
        let overdue = Duration::from_millis(now.saturating_sub(work.check.created)) > limit;
        let noticed_by: Vec<_> = names
            .iter()
            .filter(|name| published.iter().any(|check| check.id == *work.id() && check.runner == **name))
            .collect();
        let is_alive =
            |name: &&String| profiles.iter().any(|profile| profile.runner == **name && profile.alive_until >= now);
        match noticed_by.first() {
            None if overdue => Readiness::End(Cause::NotTaken(names.clone(), limit)),
            Some(&name) if overdue && !noticed_by.iter().any(is_alive) => {
                Readiness::End(Cause::RunnerLost(name.clone()))
            }
            _ => Readiness::Wait(format!("waiting for one of the runners {}", names.join(", "))),
        }
    }

    /// The claims to make for this work: its own, and those of the workflows that `after` joins it to.
    fn unclaimed_group(&self, work: &Work, has_room: bool) -> Vec<String> {
        let is_mate = |other: &&Work| {
            other.id().target == work.id().target
                && other.rules.group == work.rules.group
                && other.rules.allow(&self.runner.name)
        };
        let mates: Vec<_> = self.state(|state| {
            state.board.iter().filter(is_mate).map(|mate| (mate.id().key(), mate.stage.clone())).collect()
        });
        let begun_here = mates.iter().any(|(key, _)| self.sharing.holds(key));
        // Not by its stage, which lags behind for work that has only just come onto the board.
        let is_taken = |key: &str| self.holder(key) != Holder::Nobody;
        if !begun_here
            && (!has_room
                || mates.iter().any(|(key, stage)| {
                    *stage == Stage::Waiting && is_taken(key) || matches!(stage, Stage::Elsewhere(_))
                }))
        {
            return Vec::new();
        }
        mates
            .into_iter()
            .filter(|(key, stage)| *stage == Stage::Waiting && !is_taken(key))
            .map(|(key, _)| key)
            .collect()
    }

    async fn start(&mut self, work: &Work, published: &[Check], slot: OwnedSemaphorePermit) {
        let order = self.order(work, published).await.and_then(|order| {
            let waited = Span { phase: Phase::Waiting, duration_ms: util::now_ms().saturating_sub(work.check.created) };
            self.change(work.id(), |work| {
                (work.stage, work.check.timeline) = (Stage::Started, vec![waited]);
                work.check.reason = "starting".to_owned();
            });
            self.runner.store.save().map(|()| order).map_err(|error| host_failure("cannot store the run", &error))
        });
        match order {
            Err(cause) => {
                self.runner.finish(&self.watched, work.id(), cause.into(), "");
                self.look_again |= self.has_queues();
            }
            Ok(order) => {
                let (signal, heard) = watch::channel(Signal::default());
                self.signals.insert(work.id().clone(), signal.clone());
                self.runs.spawn(
                    Attempt { runner: self.runner.clone(), watched: self.watched.clone(), signal }
                        .run(order, heard, slot),
                );
            }
        }
    }

    async fn order(&mut self, work: &Work, published: &[Check]) -> Result<RunSpec, Cause> {
        let (id, source) = (work.id(), work.source.clone());
        let files = self
            .forge
            .workflows(&source.commit)
            .await
            .map_err(|error| host_failure("cannot read the workflow", &error))?;
        let file = files.iter().find(|file| file.name == id.workflow);
        let file = file.ok_or_else(|| Cause::Host(format!("the commit has no workflow {}", id.workflow)))?;
        let workflow = file.workflow.clone().ok_or_else(|| plan::broken(file))?;
        let secrets = self.grant(&id.target, &workflow.secrets)?;
        let history = &self.runner.shop.disk.history;
        let mut inputs = Vec::new();
        for name in &work.rules.after {
            let earlier = self.state(|state| state.board.latest(published, &id.target, name).cloned());
            if let Some(earlier) = earlier.filter(|earlier| earlier.artifacts.is_some()) {
                let archive = history.of(self.name(), &earlier.id).artifacts();
                if !archive.exists() {
                    let why = format!(
                        "the artifacts of {name} have expired, or are on the runner {}; rerun {name} first",
                        earlier.runner
                    );
                    return Err(Cause::Host(why));
                }
                inputs.push((name.clone(), archive));
            }
        }
        Ok(RunSpec {
            check: id.clone(),
            repository: self.watched.remote.slug(),
            checkout: Box::new(MirrorCheckout {
                git: self.forge.git.clone(),
                refs: self.forge.refs.clone(),
                commit: source.commit.clone(),
            }),
            cache: self.cache_plan(work, &workflow, &secrets),
            artifacts: history.of(self.name(), id).artifacts(),
            workflow,
            source,
            secrets,
            inputs,
        })
    }

    pub(super) fn grant(&self, target: &Target, names: &[String]) -> Result<Granted, Cause> {
        let Some(git_ref) = target.trusted_ref() else { return Ok(Granted::new()) };
        let sources = SecretSources {
            repository: &self.watched.remote,
            default_branch: self.forge.default_branch(),
            file: &self.runner.secrets,
            keys: &self.runner.keys,
            sealed: &self.reading.ledger.secrets,
            seen: &self.state(|state| state.secrets.clone()),
        };
        sources.grant(git_ref, names)
    }

    fn cache_plan(&self, work: &Work, workflow: &Workflow, granted: &Granted) -> Option<CachePlan> {
        let shop = &self.runner.shop;
        if workflow.cache.is_empty() || shop.backend.runs_on_host() {
            return None;
        }
        let base = |git_ref: &str, secrets: &[&str]| {
            let (repository, image) = (self.name(), shop.backend.image(workflow));
            let base =
                CacheKey { repository, workflow: &workflow.name, git_ref, image, paths: &workflow.cache, secrets };
            (shop.disk.caches.path(&base), short_ref(git_ref).to_owned())
        };
        let target = &work.id().target;
        Some(match &work.source.merge {
            Some(merge) => CachePlan { bases: vec![base(&merge.git_ref, &[])], promotion: None },
            None => {
                let own = base(&target.git_ref, &granted.keys().map(String::as_str).collect::<Vec<_>>());
                let promotion = (target.event == Event::Push).then(|| (own.0.clone(), work.order));
                let default = self
                    .forge
                    .default_branch()
                    .filter(|branch| *branch != target.git_ref)
                    .map(|branch| base(branch, &[]));
                CachePlan { bases: [own].into_iter().chain(default).collect(), promotion }
            }
        })
    }
}
