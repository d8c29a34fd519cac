//! The front page: what runs, what waits and why, the merge queues, and what has ended.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{Html, Response};
use knotless_core::board::Stage;
use knotless_core::check::{Event, Status};
use knotless_core::engine::{QueueRow, QueueStatus};
use knotless_core::oid::short_ref;
use knotless_core::units::{show_duration, show_size};
use maud::{Markup, html};

use super::parts::{Page, ago, mark, reason, slug, subject, words};
use super::survey::ShownCheck;
use super::{Site, health};
use crate::status::{DiskStatus, RepoView, RunnerStatus};

/// In any one list.
const MAX_ROWS: usize = 100;

pub async fn page(State(site): State<Arc<Site>>) -> Response {
    site.render(render).await
}

fn render(site: &Site) -> Html<String> {
    let runner = &site.runner;
    let (pending, ended) = site.recent.survey(runner);
    let (running, waiting): (Vec<_>, Vec<_>) = pending.iter().partition(|shown| shown.check.status == Status::Running);
    let names: Vec<_> = runner.repositories.iter().map(|repository| &repository.slug).collect();
    let content = html! {
        h1 { @if let [name] = &names[..] { (words(name)) } @else { (names.len()) " repositories" } }
        div #troubles {
            @if runner.is_draining() { p.trouble { (health::DRAINING) } }
            @for trouble in health::troubles(runner) { p.trouble { (words(&trouble)) } }
        }
        (figures(runner, &pending))
        section #running { (list(runner, "Running", &running, "Nothing is running.")) }
        section #waiting { (list(runner, "Waiting", &waiting, "Nothing is waiting.")) }
        div #queues { @for repository in &runner.repositories { (queues(runner, repository, pending.iter().chain(&ended))) } }
        section #recent { (list(runner, "Recent", &Vec::from_iter(&ended), "No check has ended yet.")) }
    };
    Page { title: &runner.settings.name, root: "./", live: true }.around(runner, content)
}

fn figures(runner: &RunnerStatus, pending: &[ShownCheck]) -> Markup {
    let figure = |name: &str, value: String, note: &str, alarming: bool| {
        html! { div.alarming[alarming] { dt { (name) } dd { b { (value) } " " span.quiet { (note) } } } }
    };
    let settings = &runner.settings;
    let cluster = runner.cluster();
    let started = pending.iter().filter(|shown| shown.stage == Some(Stage::Started)).count();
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

fn list(runner: &RunnerStatus, title: &str, checks: &[&ShownCheck], when_empty: &str) -> Markup {
    html! {
        h2 { (title) }
        ul.card {
            @for shown in checks.iter().take(MAX_ROWS) { li { (row(runner, shown)) } }
            @if checks.is_empty() { li.note { (when_empty) } }
            (overflow(checks.len()))
        }
    }
}

fn row(runner: &RunnerStatus, shown: &ShownCheck) -> Markup {
    let id = &shown.check.id;
    let is_implied = matches!(&runner.repositories[..], [only] if only.name == shown.repository);
    html! {
        a.check href={ "checks/" (shown.name()) } {
            (mark(shown.check.status))
            span.name { b { (words(&id.workflow)) } @if id.attempt > 1 { span.quiet { " attempt " (id.attempt) } } }
            span.subject {
                @if !is_implied { span.quiet { (words(&slug(runner, &shown.repository))) } " " }
                (subject(&id.target))
            }
            code.quiet { (id.target.commit.short()) }
            span.reason { (reason(shown)) }
            (ago(shown.check.created))
        }
    }
}

fn queues<'a>(
    runner: &RunnerStatus,
    repository: &RepoView,
    checks: impl Iterator<Item = &'a ShownCheck> + Clone,
) -> Markup {
    let status = repository.status();
    let batches =
        checks.filter(|shown| shown.repository == repository.name && shown.check.id.target.event == Event::Batch);
    html! {
        @for QueueStatus { base, batch, rows, pause } in &status.queues {
            section {
                h2 {
                    "Merge queue of " (words(short_ref(base)))
                    @if runner.repositories.len() > 1 { " " span.quiet { (words(&repository.slug)) } }
                }
                ul.card {
                    @if let Some(why) = pause { li.paused { "Paused: " (words(why)) } }
                    @if let Some(batch) = batch {
                        li.batch {
                            span { "Batch " code { (batch.commit.short()) } " on " code { (batch.base.short()) } }
                            @for shown in batches.clone().filter(|shown| shown.check.id.target.commit == batch.commit) {
                                a href={ "checks/" (shown.name()) } { (mark(shown.check.status)) (words(&shown.check.id.workflow)) }
                            }
                        }
                    }
                    @for (place, QueueRow { entry, title, waits }) in (1..).zip(rows).take(MAX_ROWS) {
                        li.entry.batched[batch.as_ref().is_some_and(|batch| batch.members.contains(entry))] {
                            span.quiet { (place) }
                            span { b { "#" (entry.pull) } " " (words(title)) }
                            span.reason { (waits) }
                        }
                    }
                    (overflow(rows.len()))
                }
            }
        }
    }
}

fn overflow(rows: usize) -> Markup {
    html! { @if rows > MAX_ROWS { li.note { "and " (rows - MAX_ROWS) " more" } } }
}
