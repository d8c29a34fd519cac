//! What the merge queues have done with pulls: landings and ejections.

use std::cmp::Reverse;

use knotless_core::ledger::{PastOutcome, Pull};
use knotless_core::request::Outcome;
use maud::{Markup, html};

use super::links::Links;
use super::parts::{ago, mark, words};

/// Of each kind, so that one large batch does not push an ejection off the page.
const RECENT: usize = 10;

/// Nothing before the first.
pub fn recent(links: Links) -> Markup {
    let statuses = links.runner.statuses();
    let mut shown = Vec::new();
    for kind in ["merged", "ejected"] {
        let mut latest = Vec::new();
        for (repository, status) in &statuses {
            let all = status.pulls.values().flat_map(|pull| pull.outcomes.iter().map(move |past| (pull, past)));
            let mut all: Vec<_> = all.filter(|(_, past)| word(&past.outcome) == kind).collect();
            // By their place, since whoever wrote one chose its time.
            all.sort_by_key(|(_, past)| Reverse(past.position));
            latest.extend(all.into_iter().take(RECENT).map(|(pull, past)| (*repository, pull, past)));
        }
        latest.sort_by_key(|(_, _, past)| Reverse(past.time));
        shown.extend(latest.into_iter().take(RECENT));
    }
    shown.sort_by_key(|(_, _, past)| Reverse((past.time, past.position)));

    html! {
        @if !shown.is_empty() {
            section #outcomes {
                h2 { "Landed and ejected" a href=(links.to("pulls")) { "All pulls" } }
                ul.card { @for (repository, pull, past) in shown { (row(links, repository, pull, past)) } }
            }
        }
    }
}

pub fn row(links: Links, repository: &str, pull: &Pull, past: &PastOutcome) -> Markup {
    html! {
        li.row.pull data-key={ (repository) " " (past.position) } {
            (mark(word(&past.outcome)))
            (title(links, repository, pull))
            span.reason { (sentence(links, repository, pull, past)) }
            (ago(past.time))
        }
    }
}

pub fn title(links: Links, repository: &str, pull: &Pull) -> Markup {
    html! {
        span {
            (links.repository_unless_implied(repository))
            a.name href=(links.to_pull(repository, pull.number)) { b { "#" (pull.number) } " " (words(&pull.proposal.title)) }
        }
    }
}

pub fn sentence(links: Links, repository: &str, pull: &Pull, past: &PastOutcome) -> Markup {
    let landed = if let Outcome::Merged(commit) = &past.outcome { Some(commit) } else { None };
    html! {
        @match &past.outcome {
            Outcome::Merged(commit) => {
                "landed on " (links.git_ref(repository, &pull.proposal.base)) " as " (links.commit(repository, commit))
            }
            Outcome::Ejected(why) => { "ejected: " (words(why)) }
        }
        @if let Some(batch) = past.batch.as_ref().filter(|batch| Some(*batch) != landed) {
            " (batch " (links.commit(repository, batch)) ")"
        }
        @if !past.verified { " (unverified: any pusher may have written this)" }
    }
}

pub fn word(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Merged(_) => "merged",
        Outcome::Ejected(_) => "ejected",
    }
}
