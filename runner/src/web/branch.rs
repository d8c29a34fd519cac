//! The state of a repository's default branch.

use std::collections::BTreeSet;

use knotless_core::check::{Check, Event};
use knotless_core::engine::BranchStatus;
use maud::{Markup, html};

use super::links::Links;
use super::parts::{badge, words};
use super::rows;
use super::survey::{Survey, latest_by_workflow};
use crate::disk::{CheckSummary, CommitSummary};
use crate::status::RepoView;

pub struct DefaultBranch {
    repository: String,
    /// Unless the repository has none, or has not been reached.
    branch: Option<BranchStatus>,
    tip: Option<CommitSummary>,
    others: Vec<Check>,
}

impl DefaultBranch {
    pub async fn of(repository: &RepoView) -> Self {
        let branch = repository.status().default_branch.clone();
        let tip = match &branch {
            Some(branch) => repository.commits.describe(&branch.tip).await,
            None => None,
        };
        let earlier = branch.iter().flat_map(|branch| &branch.left_out).map(|(_, target)| &target.commit);
        let mut others = Vec::new();
        for commit in earlier.chain(branch.iter().map(|branch| &branch.tip)).collect::<BTreeSet<_>>() {
            others.extend(repository.commits.others_checks(commit).await);
        }
        Self { repository: repository.name.clone(), branch, tip, others }
    }

    pub fn render(&self, links: Links, survey: &Survey) -> Markup {
        let repository = &self.repository;
        let survey = survey.clone().with_others(repository, &self.others);
        let name = links.repository_unless_implied(repository);
        let Some(branch) = &self.branch else {
            return html! { li.note data-key=(repository) { (name) "No default branch has been seen yet." } };
        };

        let is_pushed = |check: &&CheckSummary| {
            let target = &check.id.target;
            let is_merge = matches!(target.event, Event::Pull | Event::Batch);
            !is_merge && target.git_ref == branch.name && check.repository == *repository
        };
        let mut checks: Vec<_> = survey.at(branch.tip.as_str()).filter(is_pushed).collect();
        // A workflow that `paths` left out at the tip stands as its latest run left it.
        for (workflow, latest) in &branch.left_out {
            checks.extend(survey.of_target(repository, latest).filter(|check| check.id.workflow == *workflow));
        }
        let checks = latest_by_workflow(checks);
        html! {
            li.branch data-key=(repository) {
                span.name { (name) b { (links.git_ref(repository, &branch.name)) } }
                @if let Some(status) = rows::overall(&checks) { (badge(status)) }
                (links.commit(repository, &branch.tip))
                @if let Some(tip) = &self.tip { span.reason { (words(&tip.subject)) } }
                @if checks.is_empty() { span.chips.quiet { "It has no check." } }
                @else { (rows::chips(links, &checks, &links.to_commit(repository, &branch.tip))) }
            }
        }
    }
}
