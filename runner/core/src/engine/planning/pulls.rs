//! What an open pull calls for.

use std::collections::BTreeMap;

use super::{Context, Known, MAX_ASKED, Plan, Unknown, View};
use crate::board::{self, Source};
use crate::cause::Cause;
use crate::check::Target;
use crate::engine::query::Merge;
use crate::ledger::Pull;
use crate::oid::{Oid, short_ref};
use crate::state::RepoState;
use crate::workflow::Superseded;

pub fn plan(cx: &mut Context, view: &View, state: &mut RepoState) -> Known<()> {
    let open = view.ledger.pulls.values().filter(|pull| pull.is_open() && cx.settings.pulls);
    let heads: BTreeMap<_, _> =
        open.filter_map(|pull| Some((pull.number, (pull, view.tip(&pull.proposal.branch)?)))).collect();
    state.pulls.retain(|number, _| heads.contains_key(number));
    let is_gone = |target: &Target| target.pull.is_some_and(|number| !heads.contains_key(&number));
    state.board.cancel_where("its pull was closed or merged, or its branch was deleted", is_gone);

    let mut result = Ok(());
    for (pull, head) in heads.into_values() {
        let is_fetched = view.is_fetched(&pull.proposal.branch) && view.is_fetched(&pull.proposal.base);
        if is_fetched && state.pulls.get(&pull.number) != Some(head) {
            if cx.facts.asked() >= MAX_ASKED {
                return Err(Unknown);
            }
            result = result.and(plan_pull(cx, view, state, pull, head));
        }
    }
    result
}

fn plan_pull(cx: &mut Context, view: &View, state: &mut RepoState, pull: &Pull, head: &Oid) -> Known<()> {
    let Some(base) = view.tip(&pull.proposal.base) else { return Ok(()) };
    pull_plan(cx, view, pull, base, head)?.plan.admit(cx, view, state)?;
    state.pulls.insert(pull.number, head.clone());

    // Also of a workflow that the new head no longer has.
    for work in state.board.iter_mut().filter(|work| work.rules.superseded == Superseded::Cancel) {
        if work.id().target.pull == Some(pull.number) && work.id().target.commit != *head {
            work.cancel(Cause::Superseded(head.clone()));
        }
    }
    Ok(())
}

pub struct PullPlan {
    pub plan: Plan,
    pub conflicts: Option<Vec<String>>,
    /// Merging it changes nothing.
    pub is_empty: bool,
}

/// At `head` merged with `base`.
pub fn pull_plan(cx: &mut Context, view: &View, pull: &Pull, base: &Oid, head: &Oid) -> Known<PullPlan> {
    let base_ref = &pull.proposal.base;
    let target = Target::pull(pull.number, &pull.proposal.branch, head);
    let merge = board::Merge { git_ref: base_ref.clone(), base: base.clone(), pulls: vec![pull.number] };
    let source = |commit: &Oid| Source { commit: commit.clone(), merge: Some(merge.clone()) };

    match view.merge(cx, pull.number, base_ref, base, head)? {
        Merge::Clean { commit, is_empty } => {
            Ok(PullPlan { plan: Plan::new(cx, target, source(&commit), Some(base))?, conflicts: None, is_empty })
        }
        Merge::Conflicts(files) => {
            // There is no merged tree to read workflows from, so those of both sides fail.
            let mut plan = Plan::new(cx, target.clone(), source(head), None)?;
            let of_base = Plan::new(cx, target, source(base), None)?.workflows;
            plan.workflows.retain(|own| of_base.iter().all(|other| other.workflow != own.workflow));
            plan.workflows.extend(of_base);
            for planned in &mut plan.workflows {
                planned.ending = Some(Cause::Conflict { base: short_ref(base_ref).to_owned(), files: files.clone() });
            }
            Ok(PullPlan { plan, conflicts: Some(files), is_empty: false })
        }
        Merge::Missing => Err(cx.facts.found_missing(head)),
    }
}
