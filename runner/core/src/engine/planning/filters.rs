//! `paths` must lose no change: a workflow stays due on a branch until it has passed, or may have deployed.
//!
//! The checks at a branch's tip tell that of the workflows that ran there. For the others the state remembers it.

use std::collections::BTreeMap;

use super::{Context, Known, Plan, View, followers, workflow_files};
use crate::board::Source;
use crate::check::{Status, Target};
use crate::names::RefName;
use crate::oid::Oid;
use crate::plan;
use crate::state::{LatestRun, RepoState};

pub type LeftOut = BTreeMap<String, LatestRun>;

/// What a workflow's latest run means for a later commit that its `paths` leave out.
enum Standing {
    Passed,
    /// It is left to finish.
    Pending,
    MayHaveDeployed,
    Due,
}

/// `None` if there is no such run.
fn standing(cx: &mut Context, view: &View, state: &RepoState, target: &Target, name: &str) -> Known<Option<Standing>> {
    let published = view.published(cx, &target.commit)?;
    let Some(check) = state.board.latest(&published.verified, target, name) else { return Ok(None) };
    Ok(Some(match check.status {
        Status::Success => Standing::Passed,
        // Only what is on the board is sure to end, whatever becomes of its runner.
        _ if state.board.iter().any(|work| work.is_pending() && work.id().is_attempt_beside(&check.id)) => {
            Standing::Pending
        }
        status if status.has_ended() && check.exposed => Standing::MayHaveDeployed,
        _ => Standing::Due,
    }))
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
    let is_new_branch = previous.git_ref != plan.target.git_ref;
    let is_awaited = |name: &String| plan.workflows.iter().any(|planned| planned.untriggered.contains(name));
    let files = workflow_files(cx, &plan.target.commit)?;
    let filtered = plan::filtered(&files, &plan.target.git_ref);

    let (mut due, mut left_out) = (Vec::new(), LeftOut::new());
    for name in filtered.filter(|name| !plan.has(name) && (!is_new_branch || is_awaited(name))) {
        let remembered = state.left_out.get(&previous.git_ref).and_then(|runs| runs.get(name));
        let (target, standing) = match (standing(cx, view, state, previous, name)?, remembered) {
            (Some(standing), _) => (previous, standing),
            (None, Some(run)) if run.is_final => (&run.target, Standing::MayHaveDeployed),
            (None, Some(run)) => (&run.target, standing(cx, view, state, &run.target, name)?.unwrap_or(Standing::Due)),
            (None, None) => continue,
        };
        let run = |is_final| (name.clone(), LatestRun { target: target.clone(), is_final });
        match standing {
            Standing::Passed => {}
            Standing::Pending => left_out.extend([run(false)]),
            Standing::MayHaveDeployed => left_out.extend([run(true)]),
            Standing::Due => due.push(name.clone()),
        }
    }

    if !due.is_empty() {
        *plan = Plan::with_due(cx, plan.target.clone(), plan.source.clone(), Some(since), &due)?;
    }
    Ok(left_out)
}

/// Follows the runs that were left to finish. One that ends without passing is run again, at its branch's tip.
pub fn plan_overdue(cx: &mut Context, view: &View, state: &mut RepoState) {
    let awaited = state.left_out.iter().filter(|(_, runs)| runs.values().any(|run| !run.is_final));
    for name in awaited.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        let planned = state.refs.as_ref().and_then(|refs| refs.get(&name));
        if let Some(tip) = view.tip(&name).filter(|tip| planned == Some(tip)) {
            // A fact that is on its way changes nothing.
            let _ = follow(cx, view, state, &name, tip);
        }
    }
}

fn follow(cx: &mut Context, view: &View, state: &mut RepoState, git_ref: &RefName, tip: &Oid) -> Known<()> {
    let target = Target::push(git_ref, tip);
    let (mut due, mut left_out) = (Vec::new(), LeftOut::new());
    for (name, run) in &state.left_out[git_ref] {
        let standing = match run.is_final {
            true => Standing::MayHaveDeployed,
            false => standing(cx, view, state, &run.target, name)?.unwrap_or(Standing::Due),
        };
        match standing {
            Standing::Passed => {}
            Standing::Pending => left_out.extend([(name.clone(), run.clone())]),
            Standing::MayHaveDeployed => left_out.extend([(name.clone(), LatestRun { is_final: true, ..run.clone() })]),
            Standing::Due => due.push(name.clone()),
        }
    }

    if !due.is_empty() {
        let mut plan = Plan::new(cx, target, Source::pushed(tip), None)?;
        plan.workflows.retain(|planned| due.contains(&planned.workflow));
        followers::join_late(cx, view, state, &mut plan, &left_out)?;
        plan.admit(cx, view, state)?;
    }
    remember(state, git_ref, left_out);
    Ok(())
}

pub fn remember(state: &mut RepoState, git_ref: &RefName, left_out: LeftOut) {
    if left_out.is_empty() {
        state.left_out.remove(git_ref);
    } else {
        state.left_out.insert(git_ref.clone(), left_out);
    }
}
