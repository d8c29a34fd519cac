//! A check's page.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::Response;
use knotless_core::text::{self, shell_word};
use knotless_core::units::show_size;
use maud::{Markup, html};

use super::links::Links;
use super::log::{LineNumber, WhichLine};
use super::parts::{Page, Refusal, ago, badge, mark, words};
use super::survey::{Survey, WholeCheck, latest_by_workflow};
use super::{Asked, Site, log, pulls, rows, timeline};
use crate::disk::CheckSummary;

pub async fn page(State(site): State<Arc<Site>>, Path(name): Path<String>, asked: Asked<WhichLine>) -> Response {
    let wanted = name.clone();
    let found =
        site.read(move |site| Ok((asked.0?.number()?, WholeCheck::named(&site.runner, &wanted).ok_or_else(missing)?)));
    let (line, mut whole) = match found.await {
        Ok(found) => found,
        Err(refusal) => return Refusal::page(&refusal, Links::from_below(&site.runner)),
    };
    if whole.commit.is_none() {
        whole.commit = site.runner.describe(&whole.repository, &whole.check.id.target.commit).await;
    }
    site.render(move |site| render(Links::from_below(&site.runner), &name, &whole, line)).await
}

fn missing() -> Refusal {
    let why = "It has expired, or another runner ran it. `knotless-run checks` reads every runner's checks.";
    Refusal::Missing("check", why.to_owned())
}

fn render(links: Links, name: &str, whole: &WholeCheck, line: Option<LineNumber>) -> Response {
    let WholeCheck { repository, check, relations, .. } = whole;
    let (id, survey) = (&check.id, Survey::of(links.runner));
    let siblings: Vec<_> = survey.of_target(repository, &id.target).collect();
    let path = links.runner.files_of(repository, id).log();

    let content = html! {
        h1 { (words(&id.workflow)) " " (badge(check.status)) }
        p.verdict { (words(&check.reason)) }
        p.facts {
            (links.repository(repository))
            span { (links.target(repository, &id.target, &relations.pulls)) }
            span {
                (links.commit(repository, &id.target.commit))
                @if let Some(commit) = &whole.commit { " " (words(&commit.subject)) }
            }
            (ago(whole.ended.unwrap_or(check.created)))
        }
        (pulls::state_beside_checks(links, repository, &id.target))
        @if !relations.after.is_empty() { p.facts #after { "After" (earlier_workflows(links, whole, &siblings)) } }
        div.columns {
            section #log {
                h2 {
                    "Log"
                    @if path.exists() {
                        a href={ (name) "/log" } title="With its escape codes" { "Raw" }
                        a href={ (name) "/log.txt" } title="Without escape codes" { "Plain text" }
                    }
                }
                (log::render(&path, name, check, line, links.runner.settings.log_max))
            }
            section #timeline { h2 { "Timeline" } (timeline::render(check, whole.ended)) }
            div {
                section #attempts { h2 { "Attempts" } (attempts(links, whole, &siblings)) }
                @if let Some(size) = check.artifacts {
                    section #artifacts { h2 { "Artifacts" } (artifacts(links, name, size)) }
                }
            }
        }
    };
    let live = whole.may_change || pulls::is_of_open_pull(links, repository, &id.target);
    Page { title: &format!("{}: {id}", check.status), links, live }.around(content)
}

/// One that another runner ran leads to the commit's page.
fn earlier_workflows(links: Links, whole: &WholeCheck, siblings: &[&CheckSummary]) -> Markup {
    let after = &whole.relations.after;
    let commit = links.to_commit(&whole.repository, &whole.check.id.target.commit);
    let known = siblings.iter().copied().filter(|other| after.contains(&other.id.workflow));
    let known = latest_by_workflow(known);
    html! {
        @if !known.is_empty() { (rows::chips(links, &known, &commit)) }
        @for name in after.iter().filter(|name| !known.iter().any(|other| other.id.workflow == **name)) {
            a href=(commit) { (words(name)) }
        }
    }
}

fn attempts(links: Links, this: &WholeCheck, siblings: &[&CheckSummary]) -> Markup {
    let id = &this.check.id;
    let mut attempts: Vec<_> = siblings.iter().filter(|other| other.id.workflow == id.workflow).collect();
    attempts.sort_by_key(|other| Reverse(other.id.attempt));
    html! {
        ul.card {
            @for other in attempts {
                li.row.attempt data-key=(other.name) aria-current=[(other.id == *id).then_some("page")] {
                    (mark(other.status))
                    a.name href=(links.to_check(&other.name)) { "Attempt " (other.id.attempt) }
                    (ago(other.ended.unwrap_or(other.created)))
                    span.reason { (words(&other.reason)) }
                }
            }
        }
    }
}

fn artifacts(links: Links, name: &str, size: u64) -> Markup {
    let state_dir = shell_word(&links.runner.settings.state_dir.to_string_lossy());
    html! {
        div.card.padded {
            p { a href={ (name) "/artifacts.tar.zst" } { "artifacts.tar.zst" } " " span.quiet { (show_size(size)) } }
            p.quiet { "On the runner's host, this lists the files. Add " code { "--out DIR" } " to extract them." }
            code.command { "knotless-run artifacts --check " (name) " --state-dir " (text::block(&state_dir)) }
        }
    }
}
