//! Checks in lists.

use knotless_core::check::Status;
use maud::{Markup, html};

use super::links::Links;
use super::parts::{ago, mark, words};
use crate::disk::CheckSummary;

/// From what a reader most needs to know of.
const BY_URGENCY: [Status; 6] =
    [Status::Failure, Status::Error, Status::Running, Status::Queued, Status::Cancelled, Status::Success];
const MAX_CHIPS: usize = 12;

pub fn list(links: Links, checks: &[&CheckSummary], when_empty: &str) -> Markup {
    html! {
        ul.card {
            @for check in checks { (row(links, check)) }
            @if checks.is_empty() { li.note { (when_empty) } }
        }
    }
}

/// The first `limit`, and a link to `all` if there are more.
pub fn first_of(links: Links, checks: &[&CheckSummary], limit: usize, all: &str, when_empty: &str) -> Markup {
    html! {
        (list(links, &checks[..limit.min(checks.len())], when_empty))
        @if checks.len() > limit { p.more { a href=(all) { (checks.len() - limit) " more" } } }
    }
}

fn row(links: Links, check: &CheckSummary) -> Markup {
    let CheckSummary { name, repository, id, .. } = check;
    html! {
        li.row.check data-key=(name) {
            (mark(check.status))
            a.name href=[(!check.is_elsewhere).then(|| links.to_check(name))] {
                b { (words(&id.workflow)) }
                @if id.attempt > 1 { span.quiet { " attempt " (id.attempt) } }
            }
            span.subject {
                (links.repository_unless_implied(repository))
                (links.target(repository, &id.target, &check.relations.pulls))
            }
            (links.commit(repository, &id.target.commit))
            span.reason { (words(&check.reason)) }
            (ago(check.ended.unwrap_or(check.created)))
        }
    }
}

/// Just their names, with those that need a look first, and a link to `all` if there are too many.
pub fn chips(links: Links, checks: &[&CheckSummary], all: &str) -> Markup {
    let mut checks = checks.to_vec();
    checks.sort_by_key(|check| BY_URGENCY.iter().position(|status| *status == check.status));
    html! {
        span.chips {
            @for check in checks.iter().take(MAX_CHIPS) {
                a href=(if check.is_elsewhere { links.to_commit(&check.repository, &check.id.target.commit) } else { links.to_check(&check.name) }) {
                    (mark(check.status)) (words(&check.id.workflow))
                    @if check.id.target.event.is_scheduled() { " " span.quiet { "schedule" } }
                }
            }
            @if checks.len() > MAX_CHIPS { a href=(all) { (checks.len() - MAX_CHIPS) " more" } }
        }
    }
}

/// What they amount to, if there are any.
pub fn overall(checks: &[&CheckSummary]) -> Option<Status> {
    BY_URGENCY.into_iter().find(|status| checks.iter().any(|check| check.status == *status))
}
