//! A check's page.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{Html, Response};
use knotless_core::text::{self, shell_word};
use knotless_core::units::show_size;
use maud::{Markup, html};

use super::parts::{Page, ago, mark, reason, slug, subject, words};
use super::survey::{self, ShownCheck};
use super::{Site, log, timeline};
use crate::status::RunnerStatus;

pub async fn page(State(site): State<Arc<Site>>, Path(name): Path<String>) -> Response {
    let find = move |site: &Site| match survey::named(&site.runner, &name) {
        Some(shown) => (StatusCode::OK, render(&site.runner, &shown)),
        None => (StatusCode::NOT_FOUND, missing(&site.runner)),
    };
    site.render(find).await
}

fn render(runner: &RunnerStatus, shown: &ShownCheck) -> Html<String> {
    let (check, id) = (&shown.check, &shown.check.id);
    let dir = runner.files_of(&shown.repository, id);
    let content = html! {
        h1 { (words(&id.workflow)) " " span class={ "badge " (check.status) } { (mark(check.status)) (check.status) } }
        p.verdict { (reason(shown)) }
        p.facts {
            span title=(text::line(&shown.repository, 400)) { (words(&slug(runner, &shown.repository))) }
            span { (subject(&id.target)) }
            code title=(id.target.commit) { (id.target.commit.short()) }
            (ago(check.created))
        }
        div.columns {
            section #timeline { h2 { "Timeline" } (timeline::render(check)) }
            section #log {
                h2 { "Log" @if dir.log().exists() { a href={ (shown.name()) "/log" } { "Raw" } } }
                (log::render(&dir.log(), check, runner.settings.log_max))
            }
            div {
                section #attempts { h2 { "Attempts" } (attempts(runner, shown)) }
                @if let Some(size) = check.artifacts {
                    section #artifacts { h2 { "Artifacts" } (artifacts(runner, shown, size)) }
                }
            }
        }
    };
    let title = text::line(&format!("{}: {id}", check.status), 200);
    Page { title: &title, root: "../", live: shown.stage.is_some() }.around(runner, content)
}

fn attempts(runner: &RunnerStatus, this: &ShownCheck) -> Markup {
    html! {
        ul.card {
            @for shown in survey::attempts(runner, this) {
                li {
                    a.attempt href=(shown.name()) aria-current=[(shown.check.id == this.check.id).then_some("page")] {
                        (mark(shown.check.status))
                        span { "Attempt " (shown.check.id.attempt) }
                        (ago(shown.check.created))
                        span.reason { (reason(&shown)) }
                    }
                }
            }
        }
    }
}

fn artifacts(runner: &RunnerStatus, shown: &ShownCheck, size: u64) -> Markup {
    let id = &shown.check.id;
    let command = format!(
        "knotless-run artifacts {} --commit {} --workflow {} --state-dir {}",
        shell_word(&shown.repository),
        id.target.commit.short(),
        shell_word(&id.workflow),
        shell_word(&runner.settings.state_dir.to_string_lossy()),
    );
    html! {
        div.card.padded {
            p { a href={ (shown.name()) "/artifacts.tar.zst" } { "artifacts.tar.zst" } " " span.quiet { (show_size(size)) } }
            p.quiet { "On the runner's host, this lists the latest attempt's files. Add " code { "--out DIR" } " to extract them." }
            code.command { (text::block(&command)) }
        }
    }
}

fn missing(runner: &RunnerStatus) -> Html<String> {
    let content = html! {
        h1 { "No such check" }
        p { "It has expired, or another runner ran it. " code { "knotless-run checks" } " reads every runner's checks." }
    };
    Page { title: "No such check", root: "../", live: false }.around(runner, content)
}
