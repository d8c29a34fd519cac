//! What an open pull calls for.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use knotless_core::board::{Merge, Source, Work};
use knotless_core::cause::Cause;
use knotless_core::check::Target;
use knotless_core::ledger::Pull;
use knotless_core::oid::{Oid, short_ref};
use knotless_core::workflow::Superseded;

use super::{Plan, Repo};
use crate::git::{self, Merged};

impl Repo {
    pub(super) async fn plan_pulls(&mut self) -> Result<()> {
        let open = self.reading.ledger.pulls.values().filter(|pull| pull.is_open() && self.runner.flags.pulls);
        let heads =
            open.filter_map(|pull| Some((pull.number, (pull.clone(), self.forge.tip(&pull.proposal.branch)?.clone()))));
        let heads: BTreeMap<u64, (Pull, Oid)> = heads.collect();
        let known = self.state(|state| {
            state.pulls.retain(|number, _| heads.contains_key(number));
            let is_gone = |target: &Target| target.pull.is_some_and(|number| !heads.contains_key(&number));
            state.board.cancel_where("its pull was closed or merged, or its branch was deleted", is_gone);
            state.pulls.clone()
        });
        let mut result = Ok(());
        for (pull, head) in heads.values().filter(|(pull, head)| known.get(&pull.number) != Some(head)) {
            let planned = async {
                let Some((plan, _)) = self.pull_plan(pull, head).await? else { return Ok(()) };
                self.admit(&plan, |state| {
                    state.pulls.insert(pull.number, head.clone());
                    // Also of a workflow that the new head no longer has.
                    let outdated = |work: &&mut Work| {
                        work.id().target.pull == plan.target.pull && work.id().target.commit != *head
                    };
                    for work in state
                        .board
                        .iter_mut()
                        .filter(outdated)
                        .filter(|work| work.rules.superseded == Superseded::Cancel)
                    {
                        work.cancel(Cause::Superseded(head.clone()));
                    }
                })
                .await
            };
            result = result.and(planned.await.with_context(|| format!("cannot plan for pull #{}", pull.number)));
        }
        result
    }

    /// At its head merged with its base's tip. `None` if there is no such base.
    pub(in crate::watch) async fn pull_plan(&mut self, pull: &Pull, head: &Oid) -> Result<Option<(Plan, Merged)>> {
        let (base_ref, git) = (&pull.proposal.base, self.forge.git.clone());
        let Some(base) = self.forge.tip(base_ref).cloned() else { return Ok(None) };
        let target = Target::pull(pull.number, &pull.proposal.branch, head);
        let merge = Some(Merge { git_ref: base_ref.clone(), base: base.clone(), pulls: vec![pull.number] });
        let merged = git.merge(&base, head).await?;
        let plan = match &merged {
            Merged::Tree(tree) => {
                let time = git.commit_time(head).await?.max(git.commit_time(&base).await?);
                let message = format!("Merge pull #{} into {}\n", pull.number, short_ref(base_ref));
                let commit = git.commit(tree, &[&base, head], &message, &git::identity(), time).await?;
                self.make_plan(target, Source { commit, merge }, Some(&base)).await?
            }
            Merged::Conflicts(files) => {
                // There is no merged tree to read workflows from, so those of both sides fail.
                let mut plan =
                    self.make_plan(target.clone(), Source { commit: head.clone(), merge: merge.clone() }, None).await?;
                let of_base = self.make_plan(target, Source { commit: base, merge }, None).await?.workflows;
                plan.workflows.retain(|own| of_base.iter().all(|other| other.workflow != own.workflow));
                plan.workflows.extend(of_base);
                let conflict = Cause::Conflict { base: short_ref(base_ref).to_owned(), files: files.clone() };
                plan.workflows.iter_mut().for_each(|planned| planned.ending = Some(conflict.clone()));
                plan
            }
        };
        Ok(Some((plan, merged)))
    }
}
