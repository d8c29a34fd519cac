//! What must hold once every fault has healed and all work has ended.

use std::collections::{BTreeMap, HashSet};

use knotless_core::check::{Check, Event};
use knotless_core::names::RefName;
use knotless_core::oid::Oid;
use knotless_core::report::Report;

use crate::people::PullState;
use crate::world::World;

impl World {
    /// Something that is pending on the remote or in a runner.
    pub(crate) fn unfinished(&self) -> Option<String> {
        let mut numbered = (1..).zip(&self.people.pulls);
        if let Some((number, _)) = numbered.find(|(_, pull)| matches!(pull.state, PullState::Queued(_))) {
            return Some(format!("pull #{number} is still queued"));
        }
        if let Some(check) = self.remote.checks().find(|check| !check.status.has_ended()) {
            return Some(format!("{} is still {} by {}: {}", check.id, check.status, check.runner, check.reason));
        }
        if let Some(claims) = self.remote.claims().find(|claims| !claims.held.is_empty()) {
            return Some(format!("{} still claims {:?}", claims.runner, claims.held));
        }
        if let Some(id) = self.left().first() {
            return Some(format!("the sandbox of {id} is still there"));
        }
        self.machines.iter().find_map(|machine| match machine.process.as_ref().map(|process| &process.engine) {
            Some(engine) if engine.is_idle() && engine.remembered() == 0 => None,
            Some(engine) => {
                let status = engine.status();
                let (kept, troubles) = (engine.remembered(), &status.troubles);
                let checks: Vec<_> =
                    status.checks.iter().map(|shown| (shown.check.id.to_string(), &shown.stage)).collect();
                Some(format!("{} is not idle, with {kept} things in memory: {checks:?} {troubles:?}", machine.name))
            }
            None => Some(format!("{} is down", machine.name)),
        })
    }

    /// `seen` has the refs as they were at first sight.
    pub(crate) fn check_rest(&mut self, seen: &BTreeMap<RefName, Oid>) {
        let found = (self.unchecked_tip(seen))
            .or_else(|| self.lost_deploy(seen))
            .or_else(|| self.unmerged_landing())
            .or_else(|| self.missing_log())
            .or_else(|| self.misreported())
            .or_else(|| self.leftover_state());
        if let Some(violation) = found {
            self.checker.violated(violation);
        }
    }

    fn unchecked_tip(&self, seen: &BTreeMap<RefName, Oid>) -> Option<String> {
        // A ref that came back to where a runner last saw it is no news to that runner.
        let is_news = |(name, tip): &(&RefName, &Oid)| {
            seen.get(*name) != Some(tip)
                && !self.checker.may_have_vanished(tip)
                && self.checker.tips[*name].iter().filter(|was| was.as_ref() == Some(tip)).count() == 1
        };
        for (name, tip) in self.remote.refs.tips.iter().filter(is_news) {
            for workflow in self.commits.workflows(tip).iter().filter_map(|file| file.workflow.as_ref()) {
                let trigger = workflow.on.push.as_ref();
                let is_due = trigger.is_some_and(|trigger| trigger.refs.matches(name) && trigger.paths.is_none());
                let is_its = |check: &Check| {
                    let id = &check.id;
                    id.workflow == workflow.name && id.target.git_ref == *name && id.target.event == Event::Push
                };
                if is_due && !self.remote.checks_of(tip).any(is_its) {
                    return Some(format!("{name} at {} has no check {}", tip.short(), workflow.name));
                }
            }
        }
        None
    }

    fn unmerged_landing(&self) -> Option<String> {
        (1..).zip(&self.people.pulls).find_map(|(number, pull)| {
            let tip = self.remote.refs.tips.get(&pull.proposal.base)?;
            let trailer = format!("Knotless-Pull: {number} ");
            let has_landed = self.commits.history(tip).any(|(_, commit)| commit.message.contains(&trailer));
            let is_merged = matches!(pull.state, PullState::Merged(_));
            (has_landed && !is_merged).then(|| format!("pull #{number} has landed, and is {:?}", pull.state))
        })
    }

    /// A log that was still on its way goes with the disk that held it.
    fn missing_log(&self) -> Option<String> {
        let is_missing = |check: &&Check| check.log.as_ref().map(|log| log.bytes) > self.remote.log_bytes(check);
        let check = self.remote.checks().filter(|check| check.log_note.is_none()).find(is_missing)?;
        (!self.checker.may_lose_logs)
            .then(|| format!("the log of {} by {} is not on the remote", check.id, check.runner))
    }

    /// Only a fault may have an event told twice, and only a lost disk may have it never told.
    fn misreported(&self) -> Option<String> {
        if !self.machines.iter().all(|machine| machine.flags.reports) {
            return None;
        }
        let mut counts = BTreeMap::<String, usize>::new();
        self.events().iter().for_each(|event| *counts.entry(event.key()).or_default() += 1);
        if let Some((key, _)) = counts.iter().find(|(_, count)| **count > 1 && self.checker.totals.faults == 0) {
            return Some(format!("{key} was told twice"));
        }

        let told: HashSet<_> = self
            .events()
            .into_iter()
            .filter_map(|event| if let Report::Check(check) = event { Some(&check.id) } else { None })
            .collect();
        let is_untold = |check: &&Check| !told.contains(&check.id);
        let has_landed = |number| {
            self.events()
                .iter()
                .any(|event| matches!(event, Report::Outcome(told) if told.pull == number && told.landed.is_some()))
        };
        let mut merged = (1..).zip(&self.people.pulls).filter(|(_, pull)| matches!(pull.state, PullState::Merged(_)));
        let untold = self.remote.checks().find(is_untold).map(|check| check.id.to_string());
        let untold = untold
            .or_else(|| merged.find(|(number, _)| !has_landed(*number)).map(|(number, _)| format!("pull #{number}")));
        untold.filter(|_| !self.checker.may_lose_logs).map(|what| format!("nobody was told of {what}"))
    }

    fn leftover_state(&self) -> Option<String> {
        self.machines.iter().find_map(|machine| {
            let board = machine.stored_state()["board"].take();
            board
                .as_array()
                .is_some_and(|board| !board.is_empty())
                .then(|| format!("{} still stores {board}", machine.name))
        })
    }
}
