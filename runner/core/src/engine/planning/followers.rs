//! `after`, where the workflows are not all planned at one time and for one commit.

use super::{Context, Known, Plan, View, workflow_files};
use crate::board::{Readiness, Work};
use crate::cause::{Cause, Kind};
use crate::check::{Check, Event, Status};
use crate::plan::Planned;
use crate::state::{LeftOut, RepoState, RunStanding};

/// Each workflow goes by the latest run of those that it comes after and that `paths` left out.
pub fn go_by_left_out(plan: &mut Plan, left_out: &LeftOut) {
    for planned in &mut plan.workflows {
        let runs = left_out
            .iter()
            .filter(|(name, run)| planned.untriggered.contains(name) && run.standing != RunStanding::Passed);
        let runs = runs.map(|(name, run)| (name.clone(), run.target.clone()));
        planned.rules.after_earlier = runs.collect();
        let passed = planned.untriggered.iter().filter(|name| !planned.rules.after_earlier.contains_key(*name));
        planned.rules.after_passed = passed.cloned().collect();
    }
}

/// For a plan that was made without regard to `paths`, and that joins the checks that its commit already has.
pub fn join_late(cx: &mut Context, view: &View, state: &RepoState, plan: &mut Plan, left_out: &LeftOut) -> Known<()> {
    let published = plan.published(cx, view)?;
    let files = workflow_files(cx, &plan.source.commit)?;
    let target = plan.target.clone();
    let latest = |name: &str| state.board.latest(&published.verified, &target, name);
    let always_runs = |name: &str| {
        let earlier = files.iter().find(|file| file.name == name).and_then(|file| file.workflow.as_ref());
        let trigger = earlier.and_then(|earlier| earlier.on.push.as_ref());
        target.event == Event::Push && trigger.is_some_and(|trigger| trigger.paths.is_none())
    };

    let joining: Vec<_> = plan.workflows.iter().map(|planned| planned.workflow.clone()).collect();
    for Planned { rules, untriggered, .. } in &mut plan.workflows {
        let is_absent = |name: &mut String| latest(name).is_none() && !always_runs(name) && !joining.contains(name);
        *untriggered = rules.after.extract_if(.., is_absent).collect();

        // Artifacts stay on the host that made them.
        let kept = rules.after.iter().filter(|name| !joining.contains(name)).filter_map(|name| latest(name));
        if let Some(keeper) = kept.into_iter().find(|check| check.artifacts.is_some() && rules.allow(&check.runner)) {
            rules.runners = Some(vec![keeper.runner.to_string()]);
        }
    }
    go_by_left_out(plan, left_out);
    Ok(())
}

/// The workflows of `plan` that were cancelled only for coming after those that are `renewed`, or after one another.
pub fn to_revive(
    state: &RepoState,
    plan: &Plan,
    published: &[Check],
    mut renewed: Vec<String>,
    is_allowed: impl Fn(&Planned) -> bool,
) -> Vec<String> {
    let latest = |name: &str| state.board.latest(published, &plan.target, name);
    let left_out = state.left_out.get(&plan.target.git_ref).filter(|_| plan.target.event == Event::Push);
    let may_pass = |name: &String| match latest(name) {
        Some(check) => check.status == Status::Success || !check.status.has_ended(),
        None => {
            !left_out.and_then(|runs| runs.get(name)).is_some_and(|run| run.standing == RunStanding::MayHaveDeployed)
        }
    };

    let given = renewed.len();
    while let Some(planned) =
        plan.workflows.iter().filter(|planned| is_allowed(planned)).find(|Planned { workflow, rules, .. }| {
            !renewed.contains(workflow)
                && latest(workflow).is_some_and(|check| check.cause == Some(Kind::After))
                && rules.after.iter().any(|name| renewed.contains(name))
                && rules.after.iter().all(|name| renewed.contains(name) || may_pass(name))
        })
    {
        renewed.push(planned.workflow.clone());
    }
    renewed.split_off(given)
}

/// Puts the next attempt at a workflow from [`to_revive`] on the board.
pub fn revive(cx: &Context, state: &mut RepoState, plan: &Plan, published: &[Check], planned: &Planned) {
    let Some(cancelled) = state.board.latest(published, &plan.target, &planned.workflow).map(|check| check.id.clone())
    else {
        return;
    };
    let mut planned = planned.clone();
    planned.rules.needs_tip = plan.target.event != Event::Batch;
    plan.add(cx, state, &planned, cancelled.next().attempt, cancelled.attempt);
}

/// How a waiting check stands with the workflows that it comes after and that `paths` left out.
pub fn await_left_out(
    cx: &mut Context,
    view: &View,
    state: &mut RepoState,
    index: usize,
    published: &[Check],
) -> Known<Readiness> {
    let Work { check, rules, .. } = &state.board[index];
    let (own, earlier_runs) = (check.id.target.clone(), rules.after_earlier.clone());
    let is_run_here = |name: &String| state.board.latest(published, &own, name).is_some();
    let (run_here, passed): (Vec<_>, _) = rules.after_passed.iter().cloned().partition(is_run_here);
    let rules = &mut state.board[index].rules;
    rules.after.extend(run_here);
    rules.after_passed = passed;

    let mut readiness = Readiness::Ready;
    for (name, earlier) in earlier_runs {
        // It has been run for this very commit after all.
        if state.board.latest(published, &own, &name).is_some() {
            let rules = &mut state.board[index].rules;
            rules.after_earlier.remove(&name);
            rules.after.push(name);
            continue;
        }

        let there = view.published(cx, &earlier.commit)?;
        let status = state.board.latest(&there.verified, &earlier, &name).map(|check| check.status);
        let remembered = state.left_out.get(&own.git_ref).and_then(|runs| runs.get(&name));
        let may_run_here = view.is_tip(&own) && remembered.is_some_and(|run| run.standing == RunStanding::Pending);
        let is_watched = |work: &Work| work.is_pending() && work.id().target == earlier && work.id().workflow == name;
        readiness = match status {
            Some(Status::Success) => continue,
            _ if may_run_here || state.board.iter().any(is_watched) => {
                Readiness::Wait(format!("waiting for the workflow {name} at {}", earlier.commit.short()))
            }
            _ => return Ok(Readiness::End(Cause::AfterEarlier(name, earlier.commit))),
        };
    }
    Ok(readiness)
}
