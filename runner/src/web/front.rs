//! The front page: what runs, what waits and why, the merge queues, and what has ended.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{Html, Response};
use knotless_core::board::Stage;
use knotless_core::check::{Event, Status};
use knotless_core::oid::short_ref;
use knotless_core::units::{show_duration, show_size};
use maud::{Markup, html};

use super::parts::{Page, ago, mark, reason, slug, subject, words};
use super::survey::Seen;
use super::{Site, health};
use crate::util::lock;
use crate::watch::{Runner, Watched};

/// In any one list.
const MAX_ROWS: usize = 100;

pub async fn page(State(site): State<Arc<Site>>) -> Response {
    site.render(render).await
}

fn render(site: &Site) -> Html<String> {
    let runner = &*site.runner;
    let (pending, ended) = site.recent.survey(runner);
    let (running, waiting): (Vec<_>, Vec<_>) = pending.iter().partition(|seen| seen.check.status == Status::Running);
    let names: Vec<_> = runner.repositories.iter().map(|watched| watched.remote.slug()).collect();
    let content = html! {
        h1 { @if let [name] = &names[..] { (words(name)) } @else { (names.len()) " repositories" } }
        div #troubles { @for trouble in health::troubles(runner) { p.trouble { (words(&trouble)) } } }
        (figures(runner, &pending))
        section #running { (list(runner, "Running", &running, "Nothing is running.")) }
        section #waiting { (list(runner, "Waiting", &waiting, "Nothing is waiting.")) }
        div #queues { @for watched in &runner.repositories { (queues(runner, watched, pending.iter().chain(&ended))) } }
        section #recent { (list(runner, "Recent", &Vec::from_iter(&ended), "No check has ended yet.")) }
    };
    Page { title: &runner.name, root: "./", live: true }.around(runner, content)
}

fn figures(runner: &Runner, pending: &[Seen]) -> Markup {
    let figure = |name: &str, value: String, note: &str, alarming: bool| {
        html! { div.alarming[alarming] { dt { (name) } dd { b { (value) } " " span.quiet { (note) } } } }
    };
    let (disk, flags, cluster) = (&runner.shop.disk, &runner.flags, runner.shop.backend.cluster());
    let started = pending.iter().filter(|seen| seen.stage == Some(Stage::Started)).count();
    let (free, floor) = (disk.free(), disk.floor());
    html! {
        dl.figures {
            (figure("Slots", started.to_string(), &format!("of {} in use", flags.jobs), false))
            @match cluster.map(|cluster| cluster.access.life()) {
                Some(Some((left, _))) if left.is_zero() => (figure("Cluster token", "expired".into(), "", true)),
                Some(Some((left, alert))) => (figure("Cluster token", show_duration(left), "left", alert)),
                Some(None) => (figure("Cluster token", "no known expiry".into(), "", false)),
                None => (figure("Executor", format!("{:?}", flags.sandbox.executor), "", false)),
            }
            (figure("Disk free", show_size(free), &format!("floor {}", show_size(floor)), free < floor))
            (figure("Caches", show_size(disk.caches.total()), &format!("of {}", show_size(flags.cache_max)), false))
            @if let Some(count @ 1..) = cluster.map(|cluster| cluster.leftovers()) {
                (figure("Leftovers", count.to_string(), "to delete", true))
            }
        }
    }
}

fn list(runner: &Runner, title: &str, checks: &[&Seen], when_empty: &str) -> Markup {
    html! {
        h2 { (title) }
        ul.card {
            @for seen in checks.iter().take(MAX_ROWS) { li { (row(runner, seen)) } }
            @if checks.is_empty() { li.note { (when_empty) } }
            (overflow(checks.len()))
        }
    }
}

fn row(runner: &Runner, seen: &Seen) -> Markup {
    let id = &seen.check.id;
    let is_implied = matches!(&runner.repositories[..], [only] if only.name == seen.repository);
    html! {
        a.check href={ "checks/" (seen.name()) } {
            (mark(seen.check.status))
            span.name { b { (words(&id.workflow)) } @if id.attempt > 1 { span.quiet { " attempt " (id.attempt) } } }
            span.subject {
                @if !is_implied { span.quiet { (words(&slug(runner, &seen.repository))) } " " }
                (subject(&id.target))
            }
            code.quiet { (id.target.commit.short()) }
            span.reason { (reason(seen)) }
            (ago(seen.check.created))
        }
    }
}

fn queues<'a>(runner: &Runner, watched: &Watched, checks: impl Iterator<Item = &'a Seen> + Clone) -> Markup {
    let queues = lock(&watched.outlook).queues.clone();
    let batch_of = |base: &str| runner.store.repo(&watched.name, |state| state.queues.get(base)?.batch.clone());
    let batches = checks.filter(|seen| seen.repository == watched.name && seen.check.id.target.event == Event::Batch);
    html! {
        @for (base, entries) in &queues {
            @let batch = batch_of(base);
            section {
                h2 {
                    "Merge queue of " (words(short_ref(base)))
                    @if runner.repositories.len() > 1 { " " span.quiet { (words(&watched.remote.slug())) } }
                }
                ul.card {
                    @if let Some(batch) = &batch {
                        li.batch {
                            span { "Batch " code { (batch.commit.short()) } " on " code { (batch.base.short()) } }
                            @for seen in batches.clone().filter(|seen| seen.check.id.target.commit == batch.commit) {
                                a href={ "checks/" (seen.name()) } { (mark(seen.check.status)) (words(&seen.check.id.workflow)) }
                            }
                        }
                    }
                    @for (place, (entry, title, waits)) in (1..).zip(entries).take(MAX_ROWS) {
                        li.entry.batched[batch.as_ref().is_some_and(|batch| batch.members.contains(entry))] {
                            span.quiet { (place) }
                            span { b { "#" (entry.pull) } " " (words(title)) }
                            span.reason { (waits) }
                        }
                    }
                    (overflow(entries.len()))
                }
            }
        }
    }
}

fn overflow(rows: usize) -> Markup {
    html! { @if rows > MAX_ROWS { li.note { "and " (rows - MAX_ROWS) " more" } } }
}
