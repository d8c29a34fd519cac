//! What a request for another attempt calls for.

use super::{Context, Known, Plan, Unknown, View, filters, followers, pull_plan};
use crate::board::Source;
use crate::check::{CheckId, Event, Target};
use crate::ledger::{Asker, Rerun};
use crate::plan::Planned;
use crate::state::RepoState;

/// Returns once the request is on the board, or has been turned down.
pub fn plan(cx: &mut Context, view: &View, state: &mut RepoState, rerun: &Rerun) -> Known<()> {
    let Rerun { check: id, asker, .. } = rerun;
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
    if !plan.has(workflow) {
        return ignore(cx, id, "no such workflow runs there");
    }
    let published = view.published(cx, &target.commit)?;
    let latest = |name: &str| state.board.latest(&published.verified, target, name);
    let is_made = latest(workflow).is_some_and(|check| check.id.attempt >= *attempt && check.status.has_ended());
    let may_deploy =
        |name: &String| plan.workflows.iter().any(|planned| planned.workflow == *name && planned.rules.may_deploy);
    let is_unguarded = !may_deploy(workflow) || latest(workflow).is_some_and(|check| check.unguarded);
    // An attempt that is asked for in advance would keep a deploy waiting through a failure.
    let is_next = *attempt
        <= latest(workflow).map_or(1, |check| check.id.attempt.saturating_add(check.status.has_ended().into()));

    let revived = if is_made {
        Vec::new()
    } else {
        // A deploy that a failed test has held back waits for a maintainer.
        let is_allowed = |planned: &Planned| *asker == Asker::Maintainer || !planned.rules.may_deploy;
        followers::to_revive(state, &plan, &published.verified, vec![workflow.clone()], is_allowed)
    };
    // What a runner that read the request sooner has revived is watched, in case that one dies.
    let unwatched = plan.workflows.iter().filter_map(|planned| {
        Some(&latest(&planned.workflow)?.id)
            .filter(|id| id.workflow != *workflow && id.attempt > 1 && state.board.find(id).is_none())
    });
    let is_pending = |id: &&CheckId| latest(&id.workflow).is_some_and(|check| !check.status.has_ended());
    let watched: Vec<_> = unwatched.filter(is_pending).cloned().collect();
    let is_push = target.event == Event::Push;
    let never_run =
        if is_push && !is_made { filters::never_run(cx, view, state, &plan, workflow)? } else { Vec::new() };
    if let Asker::Pusher(why) = asker
        && (!(target.is_open_to_pushers() && is_unguarded && is_next) || never_run.iter().any(may_deploy))
    {
        return ignore(cx, id, &format!("only a maintainer may ask for that, and {why}"));
    }
    plan.workflows.retain(|Planned { workflow: name, .. }| {
        name == workflow && !is_made
            || revived.contains(name)
            || never_run.contains(name)
            || watched.iter().any(|id| id.workflow == *name)
    });
    let left_out = state.left_out.get(&target.git_ref).filter(|_| is_push);
    followers::join_late(cx, view, state, &mut plan, left_out.unwrap_or(&Default::default()))?;

    if is_push {
        filters::forget(state, &target.git_ref, workflow);
    }
    for planned in &plan.workflows {
        match watched.iter().find(|id| id.workflow == planned.workflow) {
            Some(id) => plan.add(cx, state, planned, id.attempt, id.attempt - 1),
            None if planned.workflow == *workflow => add_asked(cx, state, &plan, planned, rerun),
            None if never_run.contains(&planned.workflow) => plan.add(cx, state, planned, 1, 1),
            None => followers::revive(cx, state, &plan, &published.verified, planned),
        }
    }
    if is_made { ignore(cx, id, "that attempt has been made") } else { Ok(()) }
}

fn add_asked(cx: &mut Context, state: &mut RepoState, plan: &Plan, planned: &Planned, rerun: &Rerun) {
    let id = &rerun.check;
    plan.add(cx, state, planned, id.attempt, id.attempt);
    for work in state.board.iter_mut() {
        if work.parked_by().is_some() && work.id().next() == *id {
            work.unpark();
        }
        // Another runner's record may have told of this attempt before the request was read.
        if work.id() == id {
            work.asked_attempt = Some(id.attempt);
            work.hold = rerun.hold;
            if !work.is_started() {
                work.without_secrets = rerun.asker != Asker::Maintainer;
                work.check.unguarded =
                    id.target.is_open_to_pushers() && (work.without_secrets || !work.rules.may_deploy);
            } else if work.without_secrets && work.rules.may_deploy && rerun.asker == Asker::Maintainer {
                cx.warn(&format!("{id} was started for a pusher, and so without secrets; rerun it once it has ended"));
            }
        }
    }
}

fn plan_of(cx: &mut Context, view: &View, target: &Target) -> Known<Option<Plan>> {
    let pull = target.pull.and_then(|number| view.ledger.pulls.get(&number)).filter(|pull| pull.is_open());
    match (target.event, pull) {
        (Event::Push | Event::Asked, _) if target.pull.is_none() => {
            Plan::new(cx, target.clone(), Source::pushed(&target.commit), None).map(Some)
        }
        (Event::Schedule(_), _) if target.pull.is_none() && view.default_branch == Some(&target.git_ref) => {
            Plan::new(cx, target.clone(), Source::pushed(&target.commit), None).map(Some)
        }
        (Event::Pull, Some(pull)) if cx.settings.pulls => match view.tip(&pull.proposal.base) {
            Some(base) => Ok(Some(pull_plan(cx, view, pull, base, &target.commit)?.plan)),
            None => Ok(None),
        },
        _ => Ok(None),
    }
}

fn ignore(cx: &mut Context, id: &CheckId, why: &str) -> Known<()> {
    cx.warn_once(format!("ignored the request to rerun {id}: {why}"));
    Ok(())
}
