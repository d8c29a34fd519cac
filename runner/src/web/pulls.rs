//! The list of pulls, and a pull's page.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::Response;
use knotless_core::check::{Event, Target};
use knotless_core::engine::RepoStatus;
use knotless_core::ledger::{Pull, PullState};
use knotless_core::text;
use maud::{Markup, html};
use serde::Deserialize;

use super::filter::{Search, filled};
use super::links::Links;
use super::paging::{PER_PAGE, Paged};
use super::parts::{Page, Refusal, badge, mark, number, quoted, words};
use super::survey::Survey;
use super::{Asked, InRepository, Site, outcomes, rows};
use crate::disk::CheckSummary;
use crate::status::{RepoView, RunnerStatus};

#[derive(Deserialize)]
pub struct WhichPage {
    #[serde(default)]
    page: String,
}

pub async fn list(State(site): State<Arc<Site>>, asked: Asked<WhichPage>) -> Response {
    site.render(move |site| {
        let links = Links::from_top(&site.runner);
        asked.0.and_then(|asked| render_list(links, &asked.page)).unwrap_or_else(|refusal| refusal.page(links))
    })
    .await
}

pub async fn page(State(site): State<Arc<Site>>, Path(given): Path<String>, asked: Asked<InRepository>) -> Response {
    site.render(move |site| {
        let links = Links::from_below(&site.runner);
        let page = asked.0.and_then(|asked| render_one(links, &asked.repository, &given));
        page.unwrap_or_else(|refusal| refusal.page(links))
    })
    .await
}

/// Those that are open come first.
fn render_list(links: Links, page: &str) -> Result<Response, Refusal> {
    let statuses = links.runner.statuses();
    let mut pulls = Vec::new();
    for (repository, status) in &statuses {
        pulls.extend(status.pulls.values().map(|pull| (repository, status, pull)));
    }
    pulls.sort_by_key(|(_, _, pull)| (!pull.is_open(), Reverse(pull.number)));

    let paged = Paged::new(&pulls, page)?;
    let content = html! {
        h1 { "Pulls" }
        section #found {
            ul.card {
                @for (repository, status, pull) in paged.shown {
                    li.row.pull data-key={ (repository) " " (pull.number) } {
                        (mark(state(pull)))
                        (outcomes::title(links, repository, pull))
                        span.reason { (standing(links, repository, status, pull)) }
                    }
                }
                @if pulls.is_empty() { li.note { "This runner has seen no pull." } }
            }
            (paged.navigation(|page| links.to(&format!("pulls?page={page}"))))
        }
    };
    Ok(Page { title: "Pulls", links, live: true }.around(content))
}

fn render_one(links: Links, repository: &str, given: &str) -> Result<Response, Refusal> {
    let (number, watched) = (number("pull", given)?, watched(links.runner, repository)?);
    let (repository, status) = (&watched.name, watched.status());
    let missing = || match status.default_branch {
        Some(_) => Refusal::Missing("pull", format!("This runner has seen no pull #{number} in {}.", watched.slug)),
        None => Refusal::Missing("pull", format!("This runner has yet to read {}.", watched.slug)),
    };
    let pull = status.pulls.get(&number).ok_or_else(missing)?;

    let survey = Survey::of(links.runner);
    let checks = survey.checks().filter(|check| concerns(pull, check) && check.repository == *repository);
    let (batches, own): (Vec<_>, Vec<_>) = checks.partition(|check| check.id.target.event == Event::Batch);
    let all = links.to_search(&Search { pull: number.to_string(), ..links.search_in(repository) });
    let is_told = matches!(pull.state, PullState::Concluded { .. });
    let earlier = &pull.outcomes[..pull.outcomes.len().saturating_sub(is_told.into())];

    let proposal = &pull.proposal;
    let content = html! {
        h1 { span { span.quiet { "#" (number) } " " (words(&proposal.title)) } " " (badge(state(pull))) }
        p.verdict { (standing(links, repository, &status, pull)) }
        p.facts {
            (links.repository(repository))
            span { (links.git_ref(repository, &proposal.branch)) " into " (links.git_ref(repository, &proposal.base)) }
            (words(&proposal.author.name))
        }
        @if !proposal.body.trim().is_empty() { div.card.padded.prose #body { (text::block(proposal.body.trim())) } }
        @if !earlier.is_empty() {
            section #earlier {
                h2 { "Earlier outcomes" }
                ul.card { @for past in earlier.iter().rev() { (outcomes::row(links, repository, pull, past)) } }
            }
        }
        section #checks { h2 { "Checks" } (rows::first_of(links, &own, PER_PAGE, &all, "This runner has no check of it.")) }
        section #batches {
            h2 { "Batches" }
            (rows::first_of(links, &batches, PER_PAGE, &all, "This runner has no check of a batch with it."))
        }
    };
    Ok(Page { title: &format!("{}: #{number} {}", state(pull), proposal.title), links, live: true }.around(content))
}

fn watched<'a>(runner: &'a RunnerStatus, given: &str) -> Result<&'a RepoView, Refusal> {
    match (filled(given), &runner.repositories[..]) {
        (Some(given), _) => runner.watched(runner.full_name(given)).ok_or_else(|| {
            Refusal::Missing("repository", format!("This runner watches no repository {}.", quoted(given)))
        }),
        (None, [only]) => Ok(only),
        (None, _) => Err(Refusal::Malformed("This runner watches several repositories: add ?repository=NAME.".into())),
    }
}

/// The first release did not keep a batch's pulls with its checks, but an outcome names the last batch.
fn concerns(pull: &Pull, check: &CheckSummary) -> bool {
    let target = &check.id.target;
    let is_named = || pull.outcomes.iter().any(|past| past.batch.as_ref() == Some(&target.commit));
    target.pull == Some(pull.number)
        || target.event == Event::Batch && (check.relations.pulls.contains(&pull.number) || is_named())
}

/// A pull's checks may have passed, and the pull have been ejected all the same. Nothing for another target.
pub fn state_beside_checks(links: Links, repository: &str, target: &Target) -> Markup {
    let status = links.runner.watched(repository).map(RepoView::status).unwrap_or_default();
    html! {
        @if let Some(pull) = target.pull.and_then(|number| status.pulls.get(&number)) {
            p.facts { span { (mark(state(pull))) " The pull: " (standing(links, repository, &status, pull)) } }
        }
    }
}

pub fn is_of_open_pull(links: Links, repository: &str, target: &Target) -> bool {
    let status = links.runner.watched(repository).map(RepoView::status).unwrap_or_default();
    target.pull.and_then(|number| status.pulls.get(&number)).is_some_and(|pull| pull.is_open())
}

fn state(pull: &Pull) -> &'static str {
    match &pull.state {
        PullState::Open => "open",
        PullState::Queued { .. } => "queued",
        PullState::Closed => "closed",
        PullState::Concluded { outcome, .. } => outcomes::word(outcome),
    }
}

/// Its state, with the reason.
fn standing(links: Links, repository: &str, status: &RepoStatus, pull: &Pull) -> Markup {
    let queue = status.queues.iter().find(|queue| queue.base == pull.proposal.base);
    let row = queue.and_then(|queue| (1..).zip(&queue.rows).find(|(_, row)| row.entry.pull == pull.number));
    html! {
        @match (&pull.state, pull.outcomes.last(), row) {
            (PullState::Concluded { .. }, Some(past), _) => (outcomes::sentence(links, repository, pull, past)),
            (PullState::Queued { .. }, _, Some((place, row))) => {
                "number " (place) " in the queue, " (row.waits)
                @if let Some(why) = queue.and_then(|queue| queue.pause.as_ref()) { "; the queue is paused: " (words(why)) }
            }
            (PullState::Queued { .. }, ..) => "in a queue that this runner does not drive",
            (PullState::Closed, ..) => "closed without landing",
            _ => "not in the queue",
        }
        @if let Some(why) = pull.unheeded.as_ref().filter(|_| pull.is_open()) {
            "; the request to queue it is ignored: " (words(&why.to_string()))
        }
    }
}
