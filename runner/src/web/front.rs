//! The front page: the default branches, what runs, what waits and why, the merge queues, and what has ended.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use futures::future::join_all;
use knotless_core::board::Stage;
use knotless_core::check::Status;
use knotless_core::units::{show_duration, show_size};
use maud::{Markup, html};

use super::branch::DefaultBranch;
use super::filter::Search;
use super::links::Links;
use super::paging::PER_PAGE;
use super::parts::{Page, words};
use super::survey::Survey;
use super::{Site, health, outcomes, queues, rows};
use crate::status::{DiskStatus, RepoView, RunnerStatus};

const MAX_PENDING: usize = 100;

pub async fn page(State(site): State<Arc<Site>>) -> Response {
    let branches = join_all(site.runner.repositories.iter().map(DefaultBranch::of)).await;
    site.render(move |site| render(&site.runner, &branches)).await
}

fn render(runner: &RunnerStatus, branches: &[DefaultBranch]) -> Response {
    let (links, survey) = (Links::from_top(runner), Survey::of(runner));
    let pending = |status: Status, when_empty| {
        let checks: Vec<_> = survey.pending().filter(|check| check.status == status).collect();
        let all = links.to_search(&Search { status: status.to_string(), ..Search::default() });
        rows::first_of(links, &checks, MAX_PENDING, &all, when_empty)
    };
    let ended: Vec<_> = survey.checks().filter(|check| check.ended.is_some()).collect();
    let content = html! {
        h1 {
            @if let [only] = &runner.repositories[..] { (words(&only.slug)) }
            @else { (runner.repositories.len()) " repositories" }
        }
        div #troubles {
            @if runner.is_draining() { p.trouble { (health::DRAINING) } }
            @for trouble in health::troubles(runner) { p.trouble { (words(&trouble)) } }
        }
        section #branches { ul.card { @for branch in branches { (branch.render(links, &survey)) } } }
        (figures(runner))
        section #running { h2 { "Running" } (pending(Status::Running, "Nothing is running.")) }
        section #waiting { h2 { "Waiting" } (pending(Status::Queued, "Nothing is waiting.")) }
        div #queues { @for repository in &runner.repositories { (queues::render(links, repository, &survey)) } }
        (outcomes::recent(links))
        section #recent {
            h2 { "Recent" a href=(links.to("checks")) { "Find a check" } }
            (rows::first_of(links, &ended, PER_PAGE, &links.to("checks"), "No check has ended yet."))
        }
    };
    Page { title: &runner.settings.name, links, live: true }.around(content)
}

fn figures(runner: &RunnerStatus) -> Markup {
    let figure = |name: &str, value: String, note: &str, alarming: bool| {
        html! { div.alarming[alarming] { dt { (name) } dd { b { (value) } " " span.quiet { (note) } } } }
    };
    let settings = &runner.settings;
    let cluster = runner.cluster();
    let started =
        |repository: &RepoView| repository.status().checks.iter().filter(|shown| shown.stage == Stage::Started).count();
    let started: usize = runner.repositories.iter().map(started).sum();
    let DiskStatus { free, floor } = runner.disk();
    html! {
        dl.figures {
            (figure("Slots", started.to_string(), &format!("of {} in use", settings.jobs), false))
            @match cluster.as_ref().map(|cluster| cluster.token_life) {
                Some(Some((left, _))) if left.is_zero() => (figure("Cluster token", "expired".into(), "", true)),
                Some(Some((left, alert))) => (figure("Cluster token", show_duration(left), "left", alert)),
                Some(None) => (figure("Cluster token", "no known expiry".into(), "", false)),
                None => (figure("Executor", format!("{:?}", settings.executor), "", false)),
            }
            (figure("Disk free", show_size(free), &format!("floor {}", show_size(floor)), free < floor))
            (figure("Caches", show_size(runner.cache_bytes()), &format!("of {}", show_size(settings.cache_max)), false))
            @if let Some(count @ 1..) = cluster.map(|cluster| cluster.leftovers) {
                (figure("Leftovers", count.to_string(), "to delete", true))
            }
        }
    }
}
