//! What lands and what deploys is what people meant.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use knotless_core::cause::Kind;
use knotless_core::check::{Check, CheckId, Event, Status};
use knotless_core::engine::RunOrder;
use knotless_core::names::RefName;
use knotless_core::oid::Oid;
use knotless_core::queue::Batch;
use knotless_core::workflow::Workflow;

use super::Checker;
use crate::git::Commits;
use crate::world::World;

/// Whether the two commits are the same to a workflow that runs on pushes.
fn are_alike(commits: &Commits, workflow: &Workflow, one: &Oid, other: &Oid) -> bool {
    let paths = workflow.on.push.as_ref().and_then(|trigger| trigger.paths.as_ref());
    one == other
        || paths.is_some_and(|paths| !commits.changed(one, other).iter().any(|path| paths.matches(path.as_bytes())))
}

fn pushed_workflows(commits: &Commits, git_ref: &RefName, commit: &Oid) -> Vec<Workflow> {
    let is_triggered = |one: &&Workflow| one.on.push.as_ref().is_some_and(|trigger| trigger.refs.matches(git_ref));
    commits.workflows(commit).iter().filter_map(|file| file.workflow.as_ref()).filter(is_triggered).cloned().collect()
}

impl Checker {
    /// A squash must hold the edits of each of its pull's commits that has not landed yet, and no others.
    pub(super) fn unmeant_change(&self, batch: &Batch, commits: &Commits) -> Option<String> {
        let squashed_in =
            |tip: &Oid| -> Vec<&Oid> { commits.history(tip).filter_map(|(oid, _)| self.squashes.get(oid)).collect() };

        commits.history(&batch.commit).zip(batch.members.iter().rev()).find_map(|((_, squash), entry)| {
            let onto = &squash.parents[0];
            let (mut heads, mut searched) = (vec![onto], 0);
            while let Some(tip) = heads.get(searched) {
                let more: Vec<_> = squashed_in(tip).into_iter().filter(|head| !heads.contains(head)).collect();
                heads.extend(more);
                searched += 1;
            }
            // Nothing tells which commits a head had, once it is gone.
            let is_ours = |head: &Oid| commits.history(&entry.head).any(|(oid, _)| oid == head);
            if heads.iter().any(|head| self.lost_heads.contains(*head) && !is_ours(head)) {
                return None;
            }
            let landed: HashSet<_> = heads.iter().flat_map(|head| commits.history(head)).map(|(oid, _)| oid).collect();

            // What its authors found in each file, and what they left.
            let mut edits = BTreeMap::new();
            for (oid, commit) in commits.history(&entry.head).filter(|(oid, _)| !landed.contains(oid)) {
                for path in commits.changed(&commit.parents[0], oid) {
                    let (found, left) = (commits.get(&commit.parents[0]).tree.get(&path), commit.tree.get(&path));
                    edits.entry(path).or_insert((found, left)).0 = found;
                }
            }
            let before = &commits.get(onto).tree;
            let paths: BTreeSet<_> = before.keys().chain(squash.tree.keys()).chain(edits.keys()).collect();
            let meant =
                |path| edits.get(path).filter(|(found, left)| found != left).map_or(before.get(path), |edit| edit.1);
            let wrong = paths.into_iter().find(|path| squash.tree.get(*path) != meant(*path))?;
            Some(format!("pull #{} lands with {wrong} not as its authors left it", entry.pull))
        })
    }

    /// A workflow that it comes after, which has been tried on this code and has never passed it, or failed it last.
    pub(super) fn unpassed_before(&self, order: &RunOrder, commits: &Commits) -> Option<String> {
        let target = Some(&order.check.target).filter(|target| target.event == Event::Push)?;
        let earlier = pushed_workflows(commits, &target.git_ref, &target.commit);
        let has_not_passed = |earlier: &Workflow| {
            let is_of_this_code = |id: &CheckId| {
                id.workflow == earlier.name
                    && id.target.event == Event::Push
                    && are_alike(commits, earlier, &id.target.commit, &target.commit)
            };
            let mut runs = self.runs.iter().map(|run| &run.check).filter(|id| id.target.git_ref == target.git_ref);
            let verdict_at = |commit: &Oid| {
                let is_there = |id: &&CheckId| {
                    id.target.commit == *commit && id.target.git_ref == target.git_ref && is_of_this_code(id)
                };
                let latest = self.passed.iter().chain(&self.failed).filter(is_there).max_by_key(|id| id.attempt)?;
                // A branch may go back to a commit whose code has passed since, at another.
                let since = self.runs.iter().map(|run| &run.check).skip_while(|id| *id != latest);
                let mut since = since.filter(|id| id.target.git_ref == target.git_ref && is_of_this_code(id));
                Some(since.any(|id| self.passed.contains(id)))
            };
            runs.any(is_of_this_code) && !self.passed.iter().any(is_of_this_code)
                || commits.history(&target.commit).find_map(|(commit, _)| verdict_at(commit)) == Some(false)
        };
        let mut earlier = earlier.into_iter().filter(|earlier| order.workflow.after.contains(&earlier.name));
        earlier.find(has_not_passed).map(|earlier| earlier.name)
    }
}

impl World {
    /// A branch's last deploy must hold every change that its filter covers, unless the tip's own check says why not.
    pub(super) fn lost_deploy(&self, seen: &BTreeMap<RefName, Oid>) -> Option<String> {
        let branches = self.remote.refs.tips.iter().filter(|(name, _)| name.is_branch());
        branches
            .flat_map(|(name, tip)| {
                pushed_workflows(&self.commits, name, tip).into_iter().map(move |one| (name, tip, one))
            })
            .find_map(|(name, tip, workflow)| {
                let is_lost = workflow.steps.iter().any(|step| step.finish)
                    && !self.has_deployed(&workflow, name, tip, seen.get(name))
                    && !self.checker.may_have_vanished(tip)
                    && !self.is_excused(&workflow, name, tip);
                is_lost
                    .then(|| format!("{name} at {} has changes that {} has not deployed", tip.short(), workflow.name))
            })
    }

    fn checks_on<'a>(&'a self, name: &'a RefName, workflow: &'a str) -> impl Iterator<Item = &'a Check> {
        let is_its =
            move |id: &CheckId| id.workflow == workflow && id.target.git_ref == *name && id.target.event == Event::Push;
        self.remote.checks().filter(move |check| is_its(&check.id))
    }

    fn has_deployed(&self, workflow: &Workflow, name: &RefName, tip: &Oid, first: Option<&Oid>) -> bool {
        let deploys = self.checker.deploys.iter().map(|deploy| &deploy.id);
        let last = deploys.rev().find(|id| id.workflow == workflow.name && id.target.git_ref == *name);
        let Some(last) = last.map(|id| &id.target.commit).or(first) else {
            // A new branch brings only what the default one lacks.
            return true;
        };
        let mut exposed =
            self.checks_on(name, &workflow.name).filter(|check| check.exposed && check.status != Status::Success);
        // A ref that returns to a commit does not deploy it again.
        // Its next push does, unless the checks' times cannot tell in which order they deployed.
        let tips = &self.checker.tips[name];
        let is_order_plain = self.machines.len() == 1 && !self.checker.has_clock_jumped;
        let since_last = tips.iter().position(|tip| tip.as_ref() == Some(last)).unwrap_or(0);
        let from = if is_order_plain { tips.len() - 1 } else { since_last };
        let has_returned = (from..tips.len()).any(|index| tips[..index].contains(&tips[index]));

        are_alike(&self.commits, workflow, last, tip)
            || exposed.any(|check| are_alike(&self.commits, workflow, &check.id.target.commit, tip))
            || has_returned
    }

    fn is_excused(&self, workflow: &Workflow, name: &RefName, tip: &Oid) -> bool {
        let latest = |workflow| {
            self.checks_on(name, workflow)
                .filter(|check| check.id.target.commit == *tip)
                .max_by_key(|check| check.precedence())
        };
        let has_passed = |earlier: &'_ String| {
            let checks = self.remote.checks_of(tip).filter(|check| check.id.workflow == *earlier);
            let checks =
                checks.filter(|check| check.id.target.git_ref == *name && check.id.target.event == Event::Push);
            checks.max_by_key(|check| check.precedence()).is_some_and(|check| check.status == Status::Success)
        };
        latest(&workflow.name).is_some_and(|check| match check.cause {
            Some(Kind::After) => {
                self.checker.pushers_reruns.contains(&check.id.target) || !workflow.after.iter().all(has_passed)
            }
            _ => check.status != Status::Success,
        })
    }
}
