//! What the pages have in common.

use std::fmt::Display;
use std::time::Duration;

use axum::response::Html;
use knotless_core::board::Stage;
use knotless_core::check::{Event, Target};
use knotless_core::oid::short_ref;
use knotless_core::text;
use knotless_core::time::Timestamp;
use knotless_core::units::show_duration;
use knotless_host::version::VERSION;
use maud::{DOCTYPE, Markup, html};

use super::survey::ShownCheck;
use crate::status::RunnerStatus;
use crate::util;

pub struct Page<'a> {
    pub title: &'a str,
    /// The way to the front page. All links are relative, so that a proxy may serve the pages under any path.
    pub root: &'a str,
    /// It may still change.
    pub live: bool,
}

impl Page<'_> {
    pub fn around(&self, runner: &RunnerStatus, content: Markup) -> Html<String> {
        let root = self.root;
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · knotless-run" }
                    link rel="icon" href={ (root) "icon.svg" };
                    link rel="stylesheet" href={ (root) "style.css" };
                    script defer src={ (root) "live.js" } {}
                    @if self.live { noscript { meta http-equiv="refresh" content="15"; } }
                }
                body {
                    header {
                        a.brand href=(root) { img src={ (root) "icon.svg" } alt="" width="18" height="18"; "knotless-run" }
                        span.quiet { (runner.settings.name) }
                        span #stale role="status" hidden { "No answer from the runner" }
                    }
                    main data-live[self.live] { (content) }
                    footer.quiet {
                        span title=(VERSION) { "knotless-run " (env!("CARGO_PKG_VERSION")) }
                        a href={ (root) "metrics" } { "Metrics" }
                    }
                }
            }
        };
        Html(page.into_string())
    }
}

/// Other people's text, as one line that cannot reorder its neighbours.
pub fn words(text: &str) -> Markup {
    html! { bdi { (text::line(text, 1200)) } }
}

/// A status as a shape and a colour.
pub fn mark(status: impl Display) -> Markup {
    html! { span class={ "mark " (status) } role="img" aria-label=(status) title=(status) {} }
}

/// `owner/name`, where the repository is still watched.
pub fn slug(runner: &RunnerStatus, repository: &str) -> String {
    let watched = runner.repositories.iter().find(|watched| watched.name == repository);
    watched.map_or(repository.to_owned(), |watched| watched.slug.clone())
}

pub fn subject(target: &Target) -> Markup {
    let name = words(short_ref(&target.git_ref));
    html! {
        @match (target.event, target.pull) {
            (_, Some(number)) => { "pull #" (number) " " span.quiet { (name) } }
            (Event::Batch, _) => { "batch of " (name) }
            (Event::Asked, _) => { (name) span.quiet { " asked" } }
            _ => (name),
        }
    }
}

pub fn reason(shown: &ShownCheck) -> Markup {
    match &shown.stage {
        Some(Stage::Elsewhere(runner)) => html! { "claimed by the runner " (words(runner)) },
        _ => words(&shown.check.reason),
    }
}

pub fn duration(millis: u64) -> String {
    show_duration(Duration::from_millis(millis))
}

pub fn ago(time: Timestamp) -> Markup {
    let age = match util::now().since(time).as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    };
    let moment = jiff::Timestamp::from_second(time.seconds() as i64).unwrap_or_default();
    html! { time datetime=(moment) title=(moment) { (age) " ago" } }
}
