//! What a request for another attempt calls for.

use anyhow::Result;
use knotless_core::board::{Source, Stage};
use knotless_core::check::{CheckId, Event};

use super::Repo;

impl Repo {
    /// The inner error says why the request is not honoured.
    pub(super) async fn plan_rerun(&mut self, id: &CheckId) -> Result<Result<(), &'static str>> {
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
