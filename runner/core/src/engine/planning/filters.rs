//! `paths` must lose no change: a workflow stays due on a branch until it has passed, or may have deployed.
//!
//! The checks at a branch's tip tell that of the workflows that ran there. For the others the state remembers it.

use super::{Context, Known, Plan, View, followers, workflow_files};
use crate::board::Source;
use crate::check::{Check, Status, Target};
use crate::names::RefName;
use crate::oid::Oid;
use crate::plan;
use crate::state::{LatestRun, LeftOut, RepoState, RunStanding};
use crate::workflow::Parsed;

fn check_at(cx: &mut Context, view: &View, state: &RepoState, target: &Target, name: &str) -> Known<Option<Check>> {
    Ok(state.board.latest(&view.published(cx, &target.commit)?.verified, target, name).cloned())
}

fn standing(state: &RepoState, check: &Check) -> RunStanding {
    match check.status {
        Status::Success => RunStanding::Passed,
        // Only what is on the board is sure to end, whatever becomes of its runner.
        _ if state.board.iter().any(|work| work.is_pending() && work.id().is_attempt_beside(&check.id)) => {
            RunStanding::Pending
        }
        status if status.has_ended() && check.exposed => RunStanding::MayHaveDeployed,
        _ => RunStanding::Due,
    }
}

fn up_to_date(cx: &mut Context, view: &View, state: &RepoState, name: &str, run: &LatestRun) -> Known<LatestRun> {
    if run.standing != RunStanding::Pending {
        return Ok(run.clone());
    }
    let check = check_at(cx, view, state, &run.target, name)?;
    Ok(LatestRun { standing: check.map_or(RunStanding::Due, |check| standing(state, &check)), ..run.clone() })
}

/// The workflow's latest run as of the push `previous`, if one is known.
fn latest_run(
    cx: &mut Context,
    view: &View,
    state: &RepoState,
    previous: &Target,
    name: &str,
) -> Known<Option<LatestRun>> {
    // What is remembered holds for the tip. A new branch may start further back.
    let has_moved =
        state.refs.as_ref().and_then(|refs| refs.get(&previous.git_ref)).is_some_and(|tip| *tip != previous.commit);
    let remembered = state.left_out.get(&previous.git_ref).and_then(|runs| runs.get(name)).filter(|_| !has_moved);
    match (check_at(cx, view, state, previous, name)?, remembered) {
        (_, Some(run)) if run.standing == RunStanding::Due => Ok(Some(run.clone())),
        (Some(check), _) => Ok(Some(LatestRun { target: previous.clone(), standing: standing(state, &check) })),
        (None, run) => run.map(|run| up_to_date(cx, view, state, name, run)).transpose(),
    }
}

/// Whether the branch has gone back to a commit whose deploy came before `run`, and will not be repeated.
fn is_overwritten(
    cx: &mut Context,
    view: &View,
    state: &RepoState,
    (name, run): (&str, &LatestRun),
    tip: &Target,
) -> Known<bool> {
    let deploys = |check: &Check| match state.board.find(&check.id).filter(|work| work.is_pending()) {
        Some(work) => work.rules.may_deploy && work.cancel.is_none(),
        None => check.exposed && check.status == Status::Success,
    };
    let Some(here) = check_at(cx, view, state, tip, name)?.filter(deploys) else { return Ok(false) };
    Ok(check_at(cx, view, state, &run.target, name)?.is_some_and(|other| other.created > here.created))
}

/// Adds to the plan of a push what is still due from before. Gives what the state is to remember of its ref.
///
/// `previous` is the ref's last push, or for a new branch the default one's at which it starts.
pub fn carry_over(
    cx: &mut Context,
    view: &View,
    state: &RepoState,
    plan: &mut Plan,
    since: &Oid,
    previous: &Target,
) -> Known<LeftOut> {
    let target = plan.target.clone();
    let is_new_branch = previous.git_ref != target.git_ref;
    let files = workflow_files(cx, &target.commit)?;

    let mut runs = LeftOut::new();
    for name in plan::filtered(&files, &target.git_ref) {
        runs.extend(latest_run(cx, view, state, previous, name)?.map(|run| (name.clone(), run)));
    }

    // Each that becomes due may come after others.
    let mut due: Vec<String> = Vec::new();
    loop {
        let is_awaited = |name: &String| plan.workflows.iter().any(|planned| planned.untriggered.contains(name));
        let is_due = |name: &&String| match runs.get(*name).map(|run| run.standing) {
            // No record is no pass.
            None => is_awaited(name),
            Some(RunStanding::Due) => !is_new_branch || is_awaited(name),
            Some(RunStanding::MayHaveDeployed) => false,
            Some(RunStanding::Passed | RunStanding::Pending) => supplies(&files, name, &due),
        };
        let absent = plan::filtered(&files, &target.git_ref).filter(|name| !plan.has(name));
        let more: Vec<_> = absent.filter(is_due).cloned().collect();
        if more.is_empty() {
            runs.retain(|name, _| !is_new_branch || is_awaited(name));
            return still_to_remember(cx, view, state, plan, runs);
        }
        due.extend(more);
        *plan = Plan::with_due(cx, target.clone(), plan.source.clone(), Some(since), &due)?;
    }
}

/// Of the latest `runs`, those that the plan's own checks will not replace.
fn still_to_remember(cx: &mut Context, view: &View, state: &RepoState, plan: &Plan, runs: LeftOut) -> Known<LeftOut> {
    let mut left_out = LeftOut::new();
    for (name, run) in runs {
        if !plan.has(&name) {
            left_out.insert(name, run);
        } else if is_overwritten(cx, view, state, (&name, &run), &plan.target)? {
            left_out.insert(name, LatestRun { standing: RunStanding::Due, ..run });
        }
    }
    Ok(left_out)
}

/// Whether any of `due` is given the workflow's artifacts, which never pass from one commit to another.
/// A `finish` step is not repeated for that.
fn supplies(files: &[Parsed], name: &String, due: &[String]) -> bool {
    let find = |name: &String| files.iter().find(|file| file.name == *name)?.workflow.as_ref();
    find(name).is_some_and(|earlier| !earlier.artifacts.is_empty() && !earlier.steps.iter().any(|step| step.finish))
        && due.iter().filter_map(find).any(|later| later.after.contains(name))
}

/// Follows the runs that were left to finish. One that ends without passing is run again, at its branch's tip.
pub fn plan_overdue(cx: &mut Context, view: &View, state: &mut RepoState) {
    let awaited =
        state.left_out.iter().filter(|(_, runs)| runs.values().any(|run| run.standing == RunStanding::Pending));
    for name in awaited.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        let planned = state.refs.as_ref().and_then(|refs| refs.get(&name));
        if let Some(tip) = view.tip(&name).filter(|tip| planned == Some(tip)) {
            // A fact that is on its way changes nothing.
            let _ = follow(cx, view, state, &name, tip);
        }
    }
}

fn follow(cx: &mut Context, view: &View, state: &mut RepoState, git_ref: &RefName, tip: &Oid) -> Known<()> {
    let (mut due, mut runs) = (Vec::new(), LeftOut::new());
    for (name, before) in &state.left_out[git_ref] {
        let run = up_to_date(cx, view, state, name, before)?;
        due.extend((run.standing == RunStanding::Due && run != *before).then(|| name.clone()));
        runs.insert(name.clone(), run);
    }

    if !due.is_empty() {
        let (target, files) = (Target::push(git_ref, tip), workflow_files(cx, tip)?);
        let published = view.published(cx, tip)?;
        let is_lacking = |(name, run): &(&String, &LatestRun)| {
            run.standing != RunStanding::MayHaveDeployed
                && state.board.latest(&published.verified, &target, name).is_none()
        };
        while let Some((name, _)) =
            runs.iter().filter(is_lacking).find(|(name, _)| !due.contains(name) && supplies(&files, name, &due))
        {
            due.push(name.clone());
        }

        let mut plan = Plan::new(cx, target, Source::pushed(tip), None)?;
        plan.workflows.retain(|planned| due.contains(&planned.workflow));
        runs = still_to_remember(cx, view, state, &plan, runs)?;
        followers::join_late(cx, view, state, &mut plan, &runs)?;
        plan.admit(cx, view, state)?;
    }
    remember(state, git_ref, runs);
    Ok(())
}

/// The filtered workflows that `workflow` comes after, however far, and of which the branch knows no run.
pub fn never_run(cx: &mut Context, view: &View, state: &RepoState, plan: &Plan, workflow: &str) -> Known<Vec<String>> {
    let (target, files) = (&plan.target, workflow_files(cx, &plan.source.commit)?);
    let published = view.published(cx, &target.commit)?;
    let is_known = |name: &String| {
        state.board.latest(&published.verified, target, name).is_some()
            || state.left_out.get(&target.git_ref).is_some_and(|runs| runs.contains_key(name))
    };

    let mut found: Vec<String> = Vec::new();
    loop {
        let waiting = plan.workflows.iter().filter(|one| one.workflow == workflow || found.contains(&one.workflow));
        let is_awaited = |name: &String| waiting.clone().any(|one| one.rules.after.contains(name));
        let mut filtered = plan::filtered(&files, &target.git_ref);
        match filtered.find(|name| is_awaited(name) && !is_known(name) && !found.contains(name)) {
            Some(name) => found.push(name.clone()),
            None => return Ok(found),
        }
    }
}

pub fn remember(state: &mut RepoState, git_ref: &RefName, left_out: LeftOut) {
    if left_out.is_empty() {
        state.left_out.remove(git_ref);
    } else {
        state.left_out.insert(git_ref.clone(), left_out);
    }
}

/// From now on the workflow's check at the tip says how it stands.
pub fn forget(state: &mut RepoState, git_ref: &RefName, workflow: &str) {
    let mut left_out = state.left_out.remove(git_ref).unwrap_or_default();
    left_out.retain(|name, run| name != workflow || run.standing != RunStanding::Due);
    remember(state, git_ref, left_out);
}
