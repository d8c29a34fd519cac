//! What the pages have in common.

use std::fmt::Display;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use knotless_core::text;
use knotless_core::time::Timestamp;
use knotless_core::units::show_duration;
use knotless_host::version::VERSION;
use maud::{DOCTYPE, Markup, html};

use super::links::Links;
use crate::util;

pub struct Page<'a> {
    pub title: &'a str,
    pub links: Links<'a>,
    /// It may still change.
    pub live: bool,
}

impl Page<'_> {
    pub fn around(&self, content: Markup) -> Response {
        let links = self.links;
        let has_pulls = links.runner.repositories.iter().any(|repository| !repository.status().pulls.is_empty());
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (text::line(self.title, 200)) " · knotless-run" }
                    link rel="icon" href=(links.to("icon.svg"));
                    link rel="stylesheet" href=(links.to("style.css"));
                    script defer src=(links.to("live.js")) {}
                    @if self.live { noscript { meta http-equiv="refresh" content="15"; } }
                }
                body {
                    p #stale role="alert" hidden {}
                    header {
                        a.brand href=(links.to("")) { img src=(links.to("icon.svg")) alt="" width="18" height="18"; "knotless-run" }
                        span.quiet { (links.runner.settings.name) }
                        nav {
                            a href=(links.to("checks")) { "Checks" }
                            @if has_pulls { a href=(links.to("pulls")) { "Pulls" } }
                        }
                    }
                    main data-live[self.live] { (content) }
                    footer.quiet {
                        span title=(VERSION) { "knotless-run " (env!("CARGO_PKG_VERSION")) }
                        a href=(links.to("metrics")) { "Metrics" }
                    }
                }
            }
        };
        Html(page.into_string()).into_response()
    }
}

/// Why a request has no page.
pub enum Refusal {
    Malformed(String),
    /// With the kind of thing that was looked for.
    Missing(&'static str, String),
}

impl Refusal {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
            Self::Missing(..) => StatusCode::NOT_FOUND,
        }
    }

    pub fn why(&self) -> &str {
        let (Self::Malformed(why) | Self::Missing(_, why)) = self;
        why
    }

    pub fn page(&self, links: Links) -> Response {
        let title = match self {
            Self::Malformed(_) => "That address cannot be read".to_owned(),
            Self::Missing(kind, _) => format!("No such {kind}"),
        };
        let content = html! { h1 { (title) } p #refusal { (words(self.why())) } };
        // What is missing may be on its way, as after a restart.
        let live = matches!(self, Self::Missing(..));
        (self.status(), Page { title: &title, links, live }.around(content)).into_response()
    }
}

/// A page's, a line's or a pull's, as `what` says.
pub fn number(what: &str, given: &str) -> Result<u64, Refusal> {
    let parsed = given.trim().trim_start_matches('#').parse().ok().filter(|number| *number > 0);
    parsed.ok_or_else(|| Refusal::Malformed(format!("A {what} is a number from 1 up, which {} is not.", quoted(given))))
}

pub fn quoted(given: &str) -> String {
    format!("“{}”", text::line(given, 100))
}

/// Other people's text, as one line that cannot reorder its neighbours.
pub fn words(text: &str) -> Markup {
    html! { bdi { (text::line(text, 1600)) } }
}

/// A status as a shape and a colour.
pub fn mark(status: impl Display) -> Markup {
    html! { span class={ "mark " (status) } role="img" aria-label=(status) title=(status) {} }
}

pub fn badge(status: impl Display) -> Markup {
    html! { span class={ "badge " (status) } { (mark(&status)) (status) } }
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
