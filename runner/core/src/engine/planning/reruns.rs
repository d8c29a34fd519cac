//! What a request for another attempt calls for.

use super::{Context, Known, Plan, Unknown, View, pull_plan, workflow_files};
use crate::board::Source;
use crate::check::{CheckId, Event, Target};
use crate::state::RepoState;

/// Returns once the request is on the board, or has been turned down.
pub fn plan(cx: &mut Context, view: &View, state: &mut RepoState, id: &CheckId) -> Known<()> {
    let CheckId { target, workflow, attempt } = id;
    if !view.is_tip(target) {
        return ignore(cx, id, "its ref has moved since");
    }
    if !view.is_fetched(&target.git_ref) {
        return Err(Unknown);
    }
    let Some(mut plan) = plan_of(cx, view, target)?.filter(|plan| plan.target == *target) else {
        return ignore(cx, id, "its pull is not open, or this runner has no --pulls");
    };
    let Some(index) = plan.workflows.iter().position(|planned| planned.workflow == *workflow) else {
        return ignore(cx, id, "no such workflow runs there");
    };
    let mut planned = plan.workflows.remove(index);
    let published = view.published(cx, &target.commit)?;
    let files = workflow_files(cx, &plan.source.commit)?;

    let latest = |name: &str| state.board.latest(&published.verified, target, name);
    if latest(workflow).is_some_and(|check| check.id.attempt >= *attempt && check.status.has_ended()) {
        return ignore(cx, id, "that attempt has been made");
    }
    let always_runs = |name: &str| {
        let earlier = files.iter().find(|file| file.name == name).and_then(|file| file.workflow.as_ref());
        let trigger = earlier.and_then(|earlier| earlier.on.push.as_ref());
        target.event == Event::Push && trigger.is_some_and(|trigger| trigger.paths.is_none())
    };
    planned.rules.after.retain(|name| latest(name).is_some() || always_runs(name));

    // Artifacts stay on the host that made them.
    let keeper = planned.rules.after.iter().filter_map(|name| latest(name)).find(|check| check.artifacts.is_some());
    if let Some(keeper) = keeper.filter(|keeper| planned.rules.allow(&keeper.runner)) {
        planned.rules.runners = Some(vec![keeper.runner.to_string()]);
    }

    for work in state.board.iter_mut() {
        if work.parked_by().is_some() && work.id().next() == *id {
            work.unpark();
        }
        // Another runner's record may have told of this attempt before the request was read.
        if work.id() == id {
            work.asked_attempt = Some(*attempt);
        }
    }
    plan.add(cx, state, &planned, *attempt, *attempt);
    Ok(())
}

fn plan_of(cx: &mut Context, view: &View, target: &Target) -> Known<Option<Plan>> {
    let pull = target.pull.and_then(|number| view.ledger.pulls.get(&number)).filter(|pull| pull.is_open());
    match (target.event, pull) {
        (Event::Push | Event::Asked, _) if target.pull.is_none() => {
            Plan::new(cx, target.clone(), Source::pushed(&target.commit), None).map(Some)
        }
        (Event::Pull, Some(pull)) if cx.settings.pulls => match view.tip(&pull.proposal.base) {
            Some(base) => Ok(Some(pull_plan(cx, pull, base, &target.commit)?.plan)),
            None => Ok(None),
        },
        _ => Ok(None),
    }
}

fn ignore(cx: &mut Context, id: &CheckId, why: &str) -> Known<()> {
    cx.warn_once(format!("ignored the request to rerun {id}: {why}"));
    Ok(())
}
