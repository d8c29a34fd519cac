//! Gathering what a run is told: at its start, and when it is resumed.

use super::context::Context;
use super::facts::{Known, Unknown};
use super::io::{Life, RunOrder};
use super::query::Workflows;
use super::runs::Runs;
use super::view::{RequestsRead, View};
use crate::board::Work;
use crate::cause::{Cause, Kind};
use crate::check::{Check, CheckId};
use crate::names::SandboxName;
use crate::plan;
use crate::state::RepoState;
use crate::workflow::Parsed;

pub enum Start {
    Now(Box<RunOrder>),
    Never(Cause),
}

/// `files` are the workflows of the commit that its steps see.
pub fn order(cx: &mut Context, view: &View, state: &RepoState, work: &Work, files: &[Parsed]) -> Known<Start> {
    let CheckId { target, workflow: name, .. } = work.id();
    let Some(file) = files.iter().find(|file| file.name == *name) else {
        return Ok(Start::Never(Cause::Host(format!("the commit has no workflow {name}"))));
    };
    let Some(workflow) = &file.workflow else { return Ok(Start::Never(plan::broken(file))) };
    // A secret may have been sealed just before the push.
    if !workflow.secrets.is_empty() && view.requests == RequestsRead::NotYet {
        return Err(Unknown);
    }

    let published = view.published(cx, &target.commit)?;
    let earlier = work.rules.after.iter().filter_map(|name| state.board.latest(&published.verified, target, name));
    // By the records, so that it holds after a restart and for whichever runner takes the retry.
    let was_crowded =
        |check: &Check| check.cause == Some(Kind::Crowded) && check.id.target == *target && check.id.workflow == *name;
    let left = work.sandbox();
    Ok(Start::Now(Box::new(RunOrder {
        check: work.id().clone(),
        sandbox: left.map_or_else(|| SandboxName::new(name, cx.random()), |left| left.name.clone()),
        resumed: left.map(|left| cx.now.wall.since(left.asked)),
        workflow: workflow.clone(),
        source: work.source.clone(),
        order: work.order,
        default_branch: view.default_branch.cloned(),
        secrets: view.secret_scope(state, target, &workflow.secrets).filter(|_| !work.without_secrets),
        may_be_held: work.hold.is_some(),
        inputs: earlier.filter(|check| check.artifacts.is_some()).cloned().collect(),
        alone: state.board.records(&published.verified).any(was_crowded),
    })))
}

/// Takes up the runs that an earlier life has left, once they are known to be still ours.
pub fn resume(cx: &mut Context, view: &View, state: &mut RepoState, runs: &mut Runs, ours: &[CheckId]) {
    if cx.host.life == Life::HandingOver {
        return;
    }
    for id in ours {
        let Some(work) = state.board.find(id) else { continue };
        let start = cx.workflows(&work.source.commit).and_then(|found| match found {
            Workflows::Found(files) => order(cx, view, state, work, &files),
            Workflows::Missing | Workflows::NotACommit => Ok(Start::Never(Cause::RunnerKilled)),
        });
        match start {
            Ok(Start::Now(order)) => runs.resume(cx, work, order),
            Ok(Start::Never(_)) => cx.finish(&mut state.board, id, Cause::RunnerKilled),
            Err(Unknown) => {}
        }
    }
}
