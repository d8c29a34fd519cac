//! What a branch or a tag that has moved calls for.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Context, Known, MAX_ASKED, Plan, RequestsRead, Unknown, View, filters, followers, workflow_files};
use crate::board::{Source, rerun_command};
use crate::cause::{Cause, Kind};
use crate::check::{self, Event, Target};
use crate::names::RefName;
use crate::oid::Oid;
use crate::plan::{self, Planned};
use crate::state::{DeletedRef, RepoState, Tips};
use crate::workflow::Superseded;

/// How many deleted refs are remembered, or as many as the repository had at once if that is more.
const DELETED_KEPT: usize = 1000;

pub fn plan(cx: &mut Context, view: &View, state: &mut RepoState) -> Known<()> {
    let Some(known) = state.refs.clone() else { return plan_first_sight(cx, view, state) };
    if known == view.look.tips {
        return Ok(());
    }
    bury_deleted(cx, view, state, &known);

    let mut result = Ok(());
    let moved = view.look.tips.iter().filter(|(name, tip)| known.get(*name) != Some(tip) && view.is_fetched(name));
    for (name, tip) in moved {
        if cx.facts.asked() >= MAX_ASKED {
            return Err(Unknown);
        }
        result = result.and(plan_ref(cx, view, state, name, tip, known.get(name)));
    }
    result
}

fn bury_deleted(cx: &Context, view: &View, state: &mut RepoState, known: &Tips) {
    let is_there = |name: &RefName| view.look.tips.contains_key(name);
    if known.keys().all(is_there) {
        return;
    }
    let order = state.tick(cx.now.wall);
    let deleted = Arc::make_mut(&mut state.deleted);
    for (name, commit) in known.iter().filter(|(name, _)| !is_there(name)) {
        deleted.insert(name.clone(), DeletedRef { commit: commit.clone(), order });
    }
    let mut orders: Vec<_> = deleted.values().map(|gone| gone.order).collect();
    orders.sort_unstable();
    if let Some(&oldest_kept) = orders.iter().rev().nth(DELETED_KEPT.max(known.len())) {
        deleted.retain(|_, gone| gone.order >= oldest_kept);
    }
    state.left_out.retain(|name, _| is_there(name) || deleted.contains_key(name));
    Arc::make_mut(state.refs.get_or_insert_default()).retain(|name, _| is_there(name));

    for work in state.board.iter_mut().filter(|work| work.rules.superseded == Superseded::Cancel) {
        if work.id().target.pushed_ref().is_some_and(|name| !is_there(name)) {
            work.cancel(Cause::Withdrawn("its ref was deleted"));
        }
    }
}

fn plan_ref(
    cx: &mut Context,
    view: &View,
    state: &mut RepoState,
    name: &RefName,
    tip: &Oid,
    before: Option<&Oid>,
) -> Known<()> {
    let deleted_at = state.deleted.get(name).map(|gone| &gone.commit);
    let (is_restored, before) = (deleted_at == Some(tip), before.or(deleted_at));
    let since = if is_restored { None } else { paths_base(cx, view, name, tip, before)? };
    let mut plan = Plan::new(cx, Target::push(name, tip), Source::pushed(tip), since.as_ref())?;
    let left_out = match (&since, previous_push(view, name, before, since.as_ref())) {
        _ if is_restored => {
            keep_only_withdrawn(cx, view, state, &mut plan)?;
            let left_out = state.left_out.get(name).cloned().unwrap_or_default();
            followers::join_late(cx, view, state, &mut plan, &left_out)?;
            left_out
        }
        (Some(since), Some(previous)) => filters::carry_over(cx, view, state, &mut plan, since, &previous)?,
        _ => Default::default(),
    };
    followers::go_by_left_out(&mut plan, &left_out);
    plan.admit(cx, view, state)?;

    filters::remember(state, name, left_out);
    Arc::make_mut(state.refs.get_or_insert_default()).insert(name.clone(), tip.clone());
    if state.deleted.contains_key(name) {
        Arc::make_mut(&mut state.deleted).remove(name);
    }
    Ok(())
}

/// A ref that is back where it was is no news. Only what its deletion cancelled is due again.
fn keep_only_withdrawn(cx: &mut Context, view: &View, state: &RepoState, plan: &mut Plan) -> Known<()> {
    let published = plan.published(cx, view)?;
    let latest = |name: &str| state.board.latest(&published.verified, &plan.target, name);
    let was_withdrawn = |planned: &Planned| {
        latest(&planned.workflow).is_some_and(|check| matches!(check.cause, None | Some(Kind::Withdrawn)))
    };
    plan.workflows.retain(was_withdrawn);
    Ok(())
}

/// Where to look for the latest runs on a branch. A new one starts with those of the default branch at `since`.
fn previous_push(view: &View, name: &RefName, before: Option<&Oid>, since: Option<&Oid>) -> Option<Target> {
    match before {
        Some(before) => Some(Target::push(name, before)),
        None => Some(Target::push(view.default_branch?, since?)),
    }
}

/// The commit against which a push's `paths` are judged. With none, everything is checked.
fn paths_base(cx: &mut Context, view: &View, name: &RefName, tip: &Oid, before: Option<&Oid>) -> Known<Option<Oid>> {
    if !name.is_branch() || !plan::uses_paths(&workflow_files(cx, tip)?, Event::Push) {
        return Ok(None);
    }
    let default = view.default_branch.filter(|branch| view.is_fetched(branch)).and_then(|branch| view.tip(branch));
    Ok(match (before, default) {
        (Some(before), _) => Some(before.clone()),
        // A new branch brings what the default one lacks.
        (None, Some(default)) => cx.merge_base(default, tip)?.filter(|base| base != tip),
        (None, None) => None,
    })
}

/// Old branches and tags are left alone, and nothing is deployed for a push that may be long past.
fn plan_first_sight(cx: &mut Context, view: &View, state: &mut RepoState) -> Known<()> {
    if view.requests == RequestsRead::NotYet {
        return Err(Unknown);
    }
    if let Some((branch, tip)) = view.default_branch.and_then(|branch| view.look.tips.get_key_value(branch)) {
        let mut plan = Plan::new(cx, Target::push(branch, tip), Source::pushed(tip), None)?;
        hold_deploys(cx, view, state, &mut plan)?;
        plan.admit(cx, view, state)?;
    }
    state.refs = Some(view.look.tips.clone());
    Ok(())
}

/// Takes out what has been checked by anyone, what would be given secrets, and what comes after those.
fn hold_deploys(cx: &mut Context, view: &View, state: &RepoState, plan: &mut Plan) -> Known<()> {
    let published = plan.published(cx, view)?;
    let target = &plan.target;
    let is_new = |name: &str| check::latest(&published.verified, target, name).is_none();

    let mut with_secrets = BTreeSet::new();
    for workflow in workflow_files(cx, &target.commit)?.iter().filter_map(|file| file.workflow.as_ref()) {
        let scope = view.secret_scope(state, target, &workflow.secrets);
        if let Some(scope) = scope.filter(|scope| !scope.names().is_empty() && is_new(&workflow.name))
            && cx.grants(scope)?
        {
            with_secrets.insert(workflow.name.clone());
        }
    }

    plan.workflows.retain(|planned| {
        check::latest(&published.unverified, target, &planned.workflow).is_none_or(|check| !check.status.has_ended())
    });
    loop {
        let is_left_out = |name: &String| is_new(name) && plan.workflows.iter().all(|other| other.workflow != *name);
        let waits = |one: &Planned| with_secrets.contains(&one.workflow) || one.rules.after.iter().any(is_left_out);
        let Some(index) = plan.workflows.iter().position(waits) else { return Ok(()) };

        let name = plan.workflows.remove(index).workflow;
        let why =
            if with_secrets.contains(&name) { "would be given secrets" } else { "comes after one that is not run now" };
        let command = rerun_command(&cx.settings.address, target, &name);
        cx.warn(&format!("{name} {why}, so on first sight it waits for the next push, or for: {command}"));
    }
}
