//! The page that lists every check, with its filters.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use knotless_core::check::Status;
use maud::{Markup, html};

use super::filter::{Search, filled};
use super::links::Links;
use super::paging::Paged;
use super::parts::{Page, Refusal, words};
use super::survey::Survey;
use super::{Asked, Site, rows};

pub async fn page(State(site): State<Arc<Site>>, asked: Asked<Search>) -> Response {
    site.render(move |site| render(Links::from_top(&site.runner), asked.0)).await
}

/// A refusal keeps the form, where it can be put right.
fn render(links: Links, search: Result<Search, Refusal>) -> Response {
    let form = form(links, search.as_ref().unwrap_or(&Search::default()));
    let page = |live, below: Markup| {
        Page { title: "Checks", links, live }.around(html! { h1 { "Checks" } (form) section #found { (below) } })
    };
    match search.and_then(|search| results(links, &search)) {
        Ok(results) => page(true, results),
        Err(refusal) => (refusal.status(), page(false, html! { p.trouble { (words(refusal.why())) } })).into_response(),
    }
}

fn results(links: Links, search: &Search) -> Result<Markup, Refusal> {
    let (filter, survey) = (search.filter(links.runner)?, Survey::of(links.runner));
    let found: Vec<_> = survey.checks().filter(|check| filter.allows(check)).collect();
    let paged = Paged::new(&found, &search.page)?;
    Ok(html! {
        (rows::list(links, paged.shown, "This runner has no such check pending, or from the last 14 days."))
        (paged.navigation(|page| links.to_search(&Search { page: page.to_string(), ..search.clone() })))
    })
}

fn form(links: Links, search: &Search) -> Markup {
    let runner = links.runner;
    let chosen = filled(&search.repository).map(|given| runner.short_name(runner.full_name(given)));
    let mut repositories: Vec<_> = runner.repositories.iter().map(|watched| runner.short_name(&watched.name)).collect();
    repositories.extend(chosen.filter(|chosen| !repositories.contains(chosen)));

    let text = |label: &str, name: &str, value: &str| {
        html! { label { (label) input name=(name) value=(value) autocapitalize="none" spellcheck="false"; } }
    };
    html! {
        form #filters action=(links.to("checks")) {
            label {
                "Repository"
                select name="repository" {
                    option value="" { "any" }
                    @for name in repositories { option value=(name) selected[Some(name) == chosen] { (name) } }
                }
            }
            (text("Ref", "ref", &search.git_ref))
            (text("Commit", "commit", &search.commit))
            (text("Pull", "pull", &search.pull))
            (text("Workflow", "workflow", &search.workflow))
            label {
                "Status"
                select name="status" {
                    option value="" { "any" }
                    @for status in Status::ALL.map(|status| status.to_string()) {
                        option selected[status.eq_ignore_ascii_case(search.status.trim())] { (status) }
                    }
                }
            }
            button { "Filter" }
        }
    }
}
