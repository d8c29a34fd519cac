//! A check's page.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{Html, Response};
use knotless_core::text::{self, shell_word};
use knotless_core::units::show_size;
use maud::{Markup, html};

use super::parts::{Page, ago, mark, reason, slug, subject, words};
use super::survey::{self, Seen};
use super::{Site, log, timeline};
use crate::watch::Runner;

pub async fn page(State(site): State<Arc<Site>>, Path(name): Path<String>) -> Response {
    let find = move |site: &Site| match survey::named(&site.runner, &name) {
        Some(seen) => (StatusCode::OK, render(&site.runner, &seen)),
        None => (StatusCode::NOT_FOUND, missing(&site.runner)),
    };
    site.render(find).await
}

fn render(runner: &Runner, seen: &Seen) -> Html<String> {
    let (check, id) = (&seen.check, &seen.check.id);
    let dir = runner.shop.disk.history.of(&seen.repository, id);
    let content = html! {
        h1 { (words(&id.workflow)) " " span class={ "badge " (check.status) } { (mark(check.status)) (check.status) } }
        p.verdict { (reason(seen)) }
        p.facts {
            span title=(text::line(&seen.repository, 400)) { (words(&slug(runner, &seen.repository))) }
            span { (subject(&id.target)) }
            code title=(id.target.commit) { (id.target.commit.short()) }
            (ago(check.created))
        }
        div.columns {
            section #timeline { h2 { "Timeline" } (timeline::render(check)) }
            section #log {
                h2 { "Log" @if dir.log().exists() { a href={ (seen.name()) "/log" } { "Raw" } } }
                (log::render(&dir.log(), check, runner.flags.log_max))
            }
            div {
                section #attempts { h2 { "Attempts" } (attempts(runner, seen)) }
                @if let Some(size) = check.artifacts {
                    section #artifacts { h2 { "Artifacts" } (artifacts(runner, seen, size)) }
                }
            }
        }
    };
    let title = text::line(&format!("{}: {id}", check.status), 200);
    Page { title: &title, root: "../", live: seen.stage.is_some() }.around(runner, content)
}

fn attempts(runner: &Runner, this: &Seen) -> Markup {
    html! {
        ul.card {
            @for seen in survey::attempts(runner, this) {
                li {
                    a.attempt href=(seen.name()) aria-current=[(seen.check.id == this.check.id).then_some("page")] {
                        (mark(seen.check.status))
                        span { "Attempt " (seen.check.id.attempt) }
                        (ago(seen.check.created))
                        span.reason { (reason(&seen)) }
                    }
                }
            }
        }
    }
}

fn artifacts(runner: &Runner, seen: &Seen, size: u64) -> Markup {
    let id = &seen.check.id;
    let command = format!(
        "knotless-run artifacts {} --commit {} --workflow {} --state-dir {}",
        shell_word(&seen.repository),
        id.target.commit.short(),
        shell_word(&id.workflow),
        shell_word(&runner.flags.state.path().unwrap_or_default().to_string_lossy()),
    );
    html! {
        div.card.padded {
            p { a href={ (seen.name()) "/artifacts.tar.zst" } { "artifacts.tar.zst" } " " span.quiet { (show_size(size)) } }
            p.quiet { "On the runner's host, this lists the latest attempt's files. Add " code { "--out DIR" } " to extract them." }
            code.command { (text::block(&command)) }
        }
    }
}

fn missing(runner: &Runner) -> Html<String> {
    let content = html! {
        h1 { "No such check" }
        p { "It has expired, or another runner ran it. " code { "knotless-run checks" } " reads every runner's checks." }
    };
    Page { title: "No such check", root: "../", live: false }.around(runner, content)
}
