//! What a schedule that has fired calls for.

use super::{Context, Known, Plan, View};
use crate::board::{Source, Work};
use crate::cause::Kind;
use crate::check::{Event, Target};
use crate::oid::Oid;
use crate::state::RepoState;
use crate::time::Timestamp;
use crate::workflow::Parsed;
use crate::{firing, plan};

/// `files` are the commit's, and `schedules` the keys of those that have fired.
pub fn plan_scheduled(
    cx: &mut Context,
    view: &View,
    state: &mut RepoState,
    files: &[Parsed],
    (time, commit): (Timestamp, &Oid),
    schedules: &[&str],
) -> Known<()> {
    let Some(branch) = view.default_branch else { return Ok(()) };
    let groups = firing::groups(files);
    let members: Vec<_> =
        schedules.iter().filter_map(|key| groups.get(*key)).flat_map(|group| &group.workflows).collect();
    let fired: Vec<_> =
        files.iter().filter(|file| members.iter().any(|member| member.name == file.name)).cloned().collect();
    let target = Target { event: Event::Schedule(time), ..Target::push(branch, commit) };
    let plan =
        Plan { workflows: plan::plan(&fired, target.event, branch, None), source: Source::pushed(commit), target };
    let published = plan.published(cx, view)?;

    // They were kept for a retry, and this one takes their place.
    let is_replaced = |work: &&mut Work| {
        let id = work.id();
        work.parked_by().is_some()
            && id.target.event.is_scheduled()
            && id.target != plan.target
            && plan.has(&id.workflow)
    };
    state.board.iter_mut().filter(is_replaced).for_each(Work::unpark);

    for planned in &plan.workflows {
        let attempt = match state.board.latest(&published.verified, &plan.target, &planned.workflow) {
            // One that no runner took is made up for by the runner that it names.
            Some(check) if check.status.has_ended() && check.cause != Some(Kind::NoRunner) => continue,
            latest => latest.map_or(1, |check| check.id.attempt),
        };
        let mut work = plan.work(cx, state, planned, attempt, 1);
        // The branch has moved on since: it goes before those pushes, and deploys nothing after them.
        if !view.is_tip(&plan.target) {
            work.order = 0;
            work.rules.needs_tip = work.rules.may_deploy;
        }
        state.board.add(work);
    }
    Ok(())
}
