//! Comparing refs, pulls and requests with the state, and putting what is due on the board.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use knotless_core::board::{Merge, Source, Stage, Work};
use knotless_core::cause::{Cause, Kind};
use knotless_core::check::{self, Check, CheckId, Event, Target};
use knotless_core::ledger::Pull;
use knotless_core::oid::{Oid, short_ref};
use knotless_core::plan::{self, Planned};
use knotless_core::text::shell_word;
use knotless_core::workflow::Superseded;
use tracing::{info, warn};

use super::repo::Repo;
use crate::forge::Found;
use crate::git::{self, Merged};
use crate::state::RepoState;
use crate::util;

/// What one event calls for.
pub struct Plan {
    pub target: Target,
    pub source: Source,
    pub workflows: Vec<Planned>,
}

impl Plan {
    /// Puts one attempt at one of its workflows on the board.
    pub fn add(&self, state: &mut RepoState, planned: &Planned, attempt: u32, runner: &str) {
        let id = CheckId { target: self.target.clone(), workflow: planned.workflow.clone(), attempt };
        let check = Check::queued(id, runner, util::now_ms());
        let mut work = Work::new(check, self.source.clone(), planned.rules.clone(), state.tick());
        planned.ending.iter().for_each(|cause| work.end(cause.clone()));
        state.board.add(work);
    }

    /// Puts on the board those of its workflows that have no check yet, or one that no longer applies.
    fn admit(&self, state: &mut RepoState, found: &Found, runner: &str) {
        for planned in &self.workflows {
            let attempt = match state.board.latest(&found.verified, &self.target, &planned.workflow) {
                None => 1,
                Some(latest) => {
                    let doomed = state.board.get(&latest.id).is_some_and(|work| work.cancel.is_some());
                    match latest.cause {
                        _ if latest.exposed => continue,
                        // The ref has come back to this commit, or the base has moved out of the way.
                        Some(Kind::Superseded | Kind::Withdrawn) => latest.id.next().attempt,
                        Some(Kind::Conflict) if planned.ending.is_none() => latest.id.next().attempt,
                        None if doomed => latest.id.next().attempt,
                        Some(Kind::NoRunner) | None => latest.id.attempt,
                        Some(_) => continue,
                    }
                }
            };
            self.add(state, planned, attempt, runner);
        }
    }
}

impl Repo {
    pub(super) async fn plan(&mut self) -> Result<()> {
        self.read_requests().await?;
        let pushes = self.plan_pushes().await;
        let pulls = self.plan_pulls().await;
        while let Some(check) = self.reading.reruns.first().cloned() {
            if let Err(why) = self.plan_rerun(&check).await? {
                self.warn_once(&format!("ignored the request to rerun {check}: {why}"));
            }
            self.reading.reruns.remove(0);
        }
        self.advance_cursor().await?;
        if !std::mem::replace(&mut self.outgoing.announced, true) {
            self.runner.store.save()?;
            info!("watching {}", self.name());
        }
        pushes.and(pulls)
    }

    async fn plan_pushes(&mut self) -> Result<()> {
        let listing = self.forge.refs.clone();
        let tips: BTreeMap<_, _> =
            listing.refs.keys().filter_map(|name| Some((name.clone(), listing.commit(name)?.clone()))).collect();
        let Some(known) = self.state(|state| state.refs.clone()) else { return self.plan_first_sight(tips).await };
        self.state(|state| {
            state.refs.iter_mut().for_each(|refs| refs.retain(|name, _| tips.contains_key(name)));
            let orphaned =
                |work: &&mut Work| work.id().target.trusted_ref().is_some_and(|name| !tips.contains_key(name.as_str()));
            for work in
                state.board.iter_mut().filter(orphaned).filter(|work| work.rules.superseded == Superseded::Cancel)
            {
                work.cancel(Cause::Withdrawn("its ref was deleted"));
            }
        });
        let mut result = Ok(());
        for (name, tip) in tips.iter().filter(|(name, tip)| known.get(*name) != Some(tip)) {
            let planned = async {
                let plan = self.push_plan(name, tip, known.get(name)).await?;
                self.admit(&plan, |state| state.refs.get_or_insert_default().insert(name.clone(), tip.clone())).await
            };
            result = result.and(planned.await.with_context(|| format!("cannot plan for {name}")));
        }
        result
    }

    /// Old branches and tags are left alone, and nothing is deployed for a push that may be long past.
    async fn plan_first_sight(&mut self, tips: BTreeMap<String, Oid>) -> Result<()> {
        let Some((branch, tip)) = self.forge.default_branch().and_then(|branch| tips.get_key_value(branch)) else {
            self.state(|state| state.refs = Some(tips));
            return Ok(());
        };
        let mut plan =
            self.make_plan(Target::push(branch, tip), Source { commit: tip.clone(), merge: None }, None).await?;
        let (files, found) = (self.forge.workflows(tip).await?, self.forge.checks(tip).await?);
        plan.workflows.retain(|planned| {
            check::latest(&found.unverified, &plan.target, &planned.workflow)
                .is_none_or(|check| !check.status.has_ended())
        });
        let is_new = |name: &str| check::latest(&found.verified, &plan.target, name).is_none();
        let mut held = BTreeSet::new();
        for workflow in files.iter().filter_map(|file| file.workflow.as_ref()).filter(|workflow| is_new(&workflow.name))
        {
            if !self.grant(&plan.target, &workflow.secrets).is_ok_and(|granted| granted.is_empty()) {
                held.insert(workflow.name.clone());
            }
        }
        let mut planned: BTreeSet<_> = plan.workflows.iter().map(|planned| planned.workflow.clone()).collect();
        let waits = |one: &Planned, held: &BTreeSet<String>, planned: &BTreeSet<String>| {
            held.contains(&one.workflow) || one.rules.after.iter().any(|name| !planned.contains(name) && is_new(name))
        };
        while let Some(index) = plan.workflows.iter().position(|one| waits(one, &held, &planned)) {
            let name = plan.workflows.remove(index).workflow;
            let why =
                if held.contains(&name) { "would be given secrets" } else { "comes after one that is not run now" };
            let (repository, branch, word) =
                (shell_word(self.name()), shell_word(short_ref(branch)), shell_word(&name));
            warn!(
                "{}: {name} {why}, so on first sight it waits for the next push, or for: knotless-run rerun {repository} --ref {branch} --workflow {word}",
                self.name()
            );
            planned.remove(&name);
        }
        self.admit(&plan, |state| state.refs = Some(tips.clone())).await
    }

    async fn push_plan(&mut self, name: &str, tip: &Oid, before: Option<&Oid>) -> Result<Plan> {
        let (target, source) = (Target::push(name, tip), Source { commit: tip.clone(), merge: None });
        // A tag may name a tree or a blob.
        if self.forge.objects.read(tip.as_str(), 0).await?.is_none_or(|object| object.kind != "commit") {
            return Ok(Plan { target, source, workflows: Vec::new() });
        }
        let default = self.forge.default_branch().and_then(|branch| self.forge.tip(branch)).cloned();
        let since = match (before, default) {
            _ if !name.starts_with("refs/heads/")
                || !plan::uses_paths(&self.forge.workflows(tip).await?, Event::Push) =>
            {
                None
            }
            (Some(before), _) => self.forge.objects.resolve(before.as_str()).await?,
            // A new branch brings what the default one lacks. If that is nothing, everything is checked.
            (None, Some(default)) => self.forge.git.merge_base(&default, tip).await?.filter(|base| base != tip),
            (None, None) => None,
        };
        self.make_plan(target, source, since.as_ref()).await
    }

    /// `since` is the commit against which `paths` are judged.
    pub(super) async fn make_plan(&mut self, target: Target, source: Source, since: Option<&Oid>) -> Result<Plan> {
        let files = self.forge.workflows(&source.commit).await?;
        let changed = match since.filter(|_| plan::uses_paths(&files, target.event)) {
            // Where git cannot tell, anything may have changed.
            Some(since) => self.forge.git.changed(since, &source.commit).await.ok(),
            None => None,
        };
        let git_ref = source.merge.as_ref().map_or(&target.git_ref, |merge| &merge.git_ref);
        let workflows = plan::plan(&files, target.event, git_ref, changed.as_deref());
        Ok(Plan { target, source, workflows })
    }

    /// `and` changes the state in the same moment, so that no save holds one change without the other.
    pub(super) async fn admit<T>(&mut self, plan: &Plan, and: impl FnOnce(&mut RepoState) -> T) -> Result<()> {
        let found =
            if plan.workflows.is_empty() { Arc::default() } else { self.published(&plan.target.commit).await? };
        self.state(|state| {
            plan.admit(state, &found, &self.runner.name);
            and(state);
        });
        Ok(())
    }

    /// The checks of a commit. It says why any are ignored.
    pub(super) async fn published(&mut self, commit: &Oid) -> Result<Arc<Found>> {
        let found = self.forge.checks(commit).await?;
        for (runner, why) in &found.ignored {
            self.warn_once(&format!("ignored the checks of {} under the name {runner}: {why}", commit.short()));
        }
        Ok(found)
    }

    async fn plan_pulls(&mut self) -> Result<()> {
        let open = self.reading.ledger.pulls.values().filter(|pull| pull.is_open() && self.runner.flags.pulls);
        let heads =
            open.filter_map(|pull| Some((pull.number, (pull.clone(), self.forge.tip(&pull.proposal.branch)?.clone()))));
        let heads: BTreeMap<u64, (Pull, Oid)> = heads.collect();
        let known = self.state(|state| {
            state.pulls.retain(|number, _| heads.contains_key(number));
            let is_gone = |target: &Target| target.pull.is_some_and(|number| !heads.contains_key(&number));
            state.board.cancel_where("its pull was closed or merged, or its branch was deleted", is_gone);
            state.pulls.clone()
        });
        let mut result = Ok(());
        for (pull, head) in heads.values().filter(|(pull, head)| known.get(&pull.number) != Some(head)) {
            let planned = async {
                let Some((plan, _)) = self.pull_plan(pull, head).await? else { return Ok(()) };
                self.admit(&plan, |state| {
                    state.pulls.insert(pull.number, head.clone());
                    // Also of a workflow that the new head no longer has.
                    let outdated = |work: &&mut Work| {
                        work.id().target.pull == plan.target.pull && work.id().target.commit != *head
                    };
                    for work in state
                        .board
                        .iter_mut()
                        .filter(outdated)
                        .filter(|work| work.rules.superseded == Superseded::Cancel)
                    {
                        work.cancel(Cause::Superseded(head.clone()));
                    }
                })
                .await
            };
            result = result.and(planned.await.with_context(|| format!("cannot plan for pull #{}", pull.number)));
        }
        result
    }

    /// At its head merged with its base's tip. `None` if there is no such base.
    pub(super) async fn pull_plan(&mut self, pull: &Pull, head: &Oid) -> Result<Option<(Plan, Merged)>> {
        let (base_ref, git) = (&pull.proposal.base, self.forge.git.clone());
        let Some(base) = self.forge.tip(base_ref).cloned() else { return Ok(None) };
        let target = Target::pull(pull.number, &pull.proposal.branch, head);
        let merge = Some(Merge { git_ref: base_ref.clone(), base: base.clone(), pulls: vec![pull.number] });
        let merged = git.merge(&base, head).await?;
        let plan = match &merged {
            Merged::Tree(tree) => {
                let time = git.commit_time(head).await?.max(git.commit_time(&base).await?);
                let message = format!("Merge pull #{} into {}\n", pull.number, short_ref(base_ref));
                let commit = git.commit(tree, &[&base, head], &message, &git::identity(), time).await?;
                self.make_plan(target, Source { commit, merge }, Some(&base)).await?
            }
            Merged::Conflicts(files) => {
                // There is no merged tree to read workflows from, so those of both sides fail.
                let mut plan =
                    self.make_plan(target.clone(), Source { commit: head.clone(), merge: merge.clone() }, None).await?;
                let of_base = self.make_plan(target, Source { commit: base, merge }, None).await?.workflows;
                plan.workflows.retain(|own| of_base.iter().all(|other| other.workflow != own.workflow));
                plan.workflows.extend(of_base);
                let conflict = Cause::Conflict { base: short_ref(base_ref).to_owned(), files: files.clone() };
                plan.workflows.iter_mut().for_each(|planned| planned.ending = Some(conflict.clone()));
                plan
            }
        };
        Ok(Some((plan, merged)))
    }

    /// The inner error says why the request is not honoured.
    async fn plan_rerun(&mut self, id: &CheckId) -> Result<Result<(), &'static str>> {
        let CheckId { target, workflow, attempt } = id;
        if self.forge.tip(&target.git_ref) != Some(&target.commit) {
            return Ok(Err("its ref has moved since"));
        }
        let pull = target
            .pull
            .and_then(|number| self.reading.ledger.pulls.get(&number))
            .filter(|pull| pull.is_open())
            .cloned();
        let plan = match (target.event, pull) {
            (Event::Push | Event::Asked, _) if target.pull.is_none() => {
                Some(self.make_plan(target.clone(), Source { commit: target.commit.clone(), merge: None }, None).await?)
            }
            (Event::Pull, Some(pull)) if self.runner.flags.pulls => {
                self.pull_plan(&pull, &target.commit).await?.map(|(plan, _)| plan)
            }
            _ => None,
        };
        let Some(mut plan) = plan.filter(|plan| plan.target == *target) else {
            return Ok(Err("its pull is not open, or this runner has no --pulls"));
        };
        let Some(index) = plan.workflows.iter().position(|planned| planned.workflow == *workflow) else {
            return Ok(Err("no such workflow runs there"));
        };
        let mut planned = plan.workflows.remove(index);
        let (found, files) = (self.published(&target.commit).await?, self.forge.workflows(&plan.source.commit).await?);
        let always_runs = |name: &str| {
            let earlier = files.iter().find(|file| file.name == name).and_then(|file| file.workflow.as_ref());
            target.event == Event::Push
                && earlier.and_then(|earlier| earlier.on.push.as_ref()).is_some_and(|push| push.paths.is_none())
        };
        Ok(self.state(|state| {
            let latest = |name: &str| state.board.latest(&found.verified, target, name);
            if latest(workflow).is_some_and(|check| check.id.attempt >= *attempt && check.status.has_ended()) {
                return Err("that attempt has been made");
            }
            planned.rules.after.retain(|name| latest(name).is_some() || always_runs(name));
            // Artifacts stay on the host that made them.
            let keeper =
                planned.rules.after.iter().filter_map(|name| latest(name)).find(|check| check.artifacts.is_some());
            if let Some(keeper) = keeper.filter(|keeper| planned.rules.allow(&keeper.runner)) {
                planned.rules.runners = Some(vec![keeper.runner.clone()]);
            }
            state
                .board
                .iter_mut()
                .filter(|work| matches!(work.stage, Stage::Parked(_)) && work.id().next() == *id)
                .for_each(|work| work.stage = Stage::Ended);
            plan.add(state, &planned, *attempt, &self.runner.name);
            Ok(())
        }))
    }
}
