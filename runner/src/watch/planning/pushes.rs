//! What a branch or a tag that has moved calls for.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use knotless_core::board::{Source, Work, rerun_command};
use knotless_core::cause::Cause;
use knotless_core::check::{self, Event, Target};
use knotless_core::oid::Oid;
use knotless_core::plan::{self, Planned};
use knotless_core::workflow::Superseded;
use tracing::warn;

use super::{Plan, Repo};

impl Repo {
    pub(super) async fn plan_pushes(&mut self) -> Result<()> {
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
            let command = rerun_command(&self.watched.address, &plan.target, &name);
            warn!("{}: {name} {why}, so on first sight it waits for the next push, or for: {command}", self.name());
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
}
