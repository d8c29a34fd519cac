//! A commit's page.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::Response;
use knotless_core::check::{Check, Event};
use knotless_core::ledger::PastOutcome;
use knotless_core::oid::Oid;
use knotless_core::request::Outcome;
use maud::{Markup, html};

use super::filter::{CommitPrefix, Search, filled};
use super::links::Links;
use super::parts::{Page, Refusal, badge, words};
use super::survey::{Survey, latest_by_workflow};
use super::{Asked, InRepository, Site, outcomes, pulls, rows};
use crate::disk::{CheckSummary, CommitSummary};
use crate::status::RunnerStatus;

/// A commit may be on any number of refs.
const MAX_TARGETS: usize = 20;
/// For its subject. If these have none, the mirror is asked.
const RECORDS_TRIED: usize = 4;

struct Commit {
    repository: String,
    id: Oid,
    has_checks: bool,
    summary: Option<CommitSummary>,
}

pub async fn page(State(site): State<Arc<Site>>, Path(given): Path<String>, asked: Asked<InRepository>) -> Response {
    let found = site.read(move |site| find(&site.runner, &asked.0?.repository, &given)).await;
    let mut commit = match found {
        Ok(commit) => commit,
        Err(refusal) => return refusal.page(Links::from_below(&site.runner)),
    };
    if commit.summary.is_none() {
        commit.summary = site.runner.describe(&commit.repository, &commit.id).await;
    }
    if commit.summary.is_none() && !commit.has_checks {
        return missing().page(Links::from_below(&site.runner));
    }
    let others = match site.runner.watched(&commit.repository) {
        Some(watched) => watched.commits.others_checks(&commit.id).await,
        None => Vec::new(),
    };
    site.render(move |site| render(Links::from_below(&site.runner), &commit, &others)).await
}

fn find(runner: &RunnerStatus, repository: &str, given: &str) -> Result<Commit, Refusal> {
    let prefix = CommitPrefix::parse(given)?;
    let repository = filled(repository).map(|given| runner.full_name(given));
    let survey = Survey::of(runner);
    let is_meant = |check: &&CheckSummary| repository.is_none_or(|name| name == check.repository);
    let checks: Vec<_> = survey.at(prefix.as_str()).filter(is_meant).collect();

    let Some(first) = checks.first() else {
        // A pull that lands in the middle of a batch has no checks at its commit.
        let only = if let [only] = &runner.repositories[..] { Some(&*only.name) } else { None };
        let (repository, id) = repository.or(only).zip(prefix.as_str().parse().ok()).ok_or_else(missing)?;
        return Ok(Commit { repository: repository.to_owned(), id, has_checks: false, summary: None });
    };
    let id = &first.id.target.commit;
    if checks.iter().any(|check| check.id.target.commit != *id) {
        return Err(Refusal::Malformed(format!("Several commits begin with {}: give more digits.", prefix.as_str())));
    }
    if checks.iter().any(|check| check.repository != first.repository) {
        return Err(Refusal::Malformed("Several repositories have this commit: add ?repository=NAME.".to_owned()));
    }

    let summary = checks.iter().take(RECORDS_TRIED).find_map(|check| runner.files_named(&check.name)?.kept()?.commit);
    Ok(Commit { repository: first.repository.clone(), id: id.clone(), has_checks: true, summary })
}

fn missing() -> Refusal {
    Refusal::Missing("commit", "This runner has no check of it, pending or from the last 14 days.".to_owned())
}

fn render(links: Links, Commit { repository, id, summary, .. }: &Commit, others: &[Check]) -> Response {
    let survey = Survey::of(links.runner).with_others(repository, others);
    let mut by_target = BTreeMap::<_, Vec<_>>::new();
    for check in survey.at(id.as_str()).filter(|check| check.repository == *repository) {
        let mut target = check.id.target.clone();
        // All of a schedule's times go together.
        if let Event::Schedule(time) = &mut target.event {
            *time = Default::default();
        }
        by_target.entry((Reverse(target.event), target)).or_default().push(check);
    }
    let groups: Vec<_> =
        by_target.into_iter().map(|((_, target), checks)| (target, latest_by_workflow(checks))).collect();
    let latest: Vec<_> = groups.iter().flat_map(|(_, checks)| checks).copied().collect();
    let all = links.to_search(&Search { commit: id.to_string(), ..links.search_in(repository) });

    let subject = summary.as_ref().and_then(|summary| filled(&summary.subject)).unwrap_or(id.short());
    let content = html! {
        h1 { (words(subject)) @if let Some(status) = rows::overall(&latest) { " " (badge(status)) } }
        p.facts {
            (links.repository(repository))
            code { (id) }
            @if let Some(summary) = summary { (words(&summary.author)) }
            a href=(all) { "Every attempt" }
        }
        (landings_and_ejections(links, repository, id))
        div #workflows {
            @for (target, checks) in groups.iter().take(MAX_TARGETS) {
                @let pulls: BTreeSet<_> = checks.iter().flat_map(|check| &check.relations.pulls).copied().collect();
                div data-key={ (target.event) " " (target.git_ref) " " (target.pull.unwrap_or(0)) } {
                    h2.target { (links.target(repository, target, &Vec::from_iter(pulls))) }
                    (rows::list(links, checks, ""))
                    (pulls::state_beside_checks(links, repository, target))
                }
            }
            @if groups.len() > MAX_TARGETS { p.more { a href=(all) { "On " (groups.len() - MAX_TARGETS) " more refs" } } }
            @if groups.is_empty() { h2 { "Checks" } (rows::list(links, &[], "It has no check from the last 14 days.")) }
        }
    };
    Page { title: subject, links, live: true }.around(content)
}

/// Of the pulls that landed as this commit, or whose last batch it was.
fn landings_and_ejections(links: Links, repository: &str, commit: &Oid) -> Markup {
    let pulls = links.runner.watched(repository).map(|watched| watched.status().pulls.clone()).unwrap_or_default();
    let is_here = |past: &PastOutcome| {
        past.batch.as_ref() == Some(commit) || matches!(&past.outcome, Outcome::Merged(landed) if landed == commit)
    };
    let found: Vec<_> =
        pulls.values().filter_map(|pull| Some((pull, pull.outcomes.iter().rfind(|past| is_here(past))?))).collect();
    html! {
        @if !found.is_empty() {
            section #outcomes {
                h2 { "Pulls" }
                ul.card { @for (pull, past) in found { (outcomes::row(links, repository, pull, past)) } }
            }
        }
    }
}
