//! The pages' addresses. All are relative, so that a proxy may serve the pages under any path.

use knotless_core::check::{Event, Target};
use knotless_core::names::RefName;
use knotless_core::oid::{Oid, short_ref};
use knotless_core::text;
use maud::{Markup, html};

use super::filter::Search;
use super::parts::words;
use crate::http::encode;
use crate::status::RunnerStatus;

/// As seen from one page.
#[derive(Clone, Copy)]
pub struct Links<'a> {
    pub runner: &'a RunnerStatus,
    up: &'static str,
}

impl<'a> Links<'a> {
    /// From a page such as `/` or `/checks`.
    pub fn from_top(runner: &'a RunnerStatus) -> Self {
        Self { runner, up: "" }
    }

    /// From a page such as `/checks/ID`.
    pub fn from_below(runner: &'a RunnerStatus) -> Self {
        Self { runner, up: "../" }
    }

    pub fn to(self, path: &str) -> String {
        if self.up.is_empty() && path.is_empty() { "./".to_owned() } else { format!("{}{path}", self.up) }
    }

    pub fn to_check(self, name: &str) -> String {
        self.to(&format!("checks/{name}"))
    }

    pub fn to_search(self, search: &Search) -> String {
        self.to(&format!("checks{}", search.query()))
    }

    pub fn to_commit(self, repository: &str, commit: &Oid) -> String {
        self.to(&format!("commits/{commit}?repository={}", encode(self.runner.short_name(repository))))
    }

    pub fn to_pull(self, repository: &str, number: u64) -> String {
        self.to(&format!("pulls/{number}?repository={}", encode(self.runner.short_name(repository))))
    }

    pub fn search_in(self, repository: &str) -> Search {
        Search { repository: self.runner.short_name(repository).to_owned(), ..Search::default() }
    }

    pub fn repository(self, name: &str) -> Markup {
        let address = self.to_search(&self.search_in(name));
        html! { a href=(address) title=(text::line(name, 400)) { (words(self.runner.short_name(name))) } }
    }

    /// Nothing where it is the only one that the runner watches.
    pub fn repository_unless_implied(self, name: &str) -> Markup {
        let is_implied = matches!(&self.runner.repositories[..], [only] if only.name == name);
        html! { @if !is_implied { span.quiet { (self.repository(name)) } " " } }
    }

    pub fn git_ref(self, repository: &str, name: &RefName) -> Markup {
        let git_ref = if name.is_branch() { short_ref(name) } else { name }.to_owned();
        let search = Search { git_ref, ..self.search_in(repository) };
        html! { a href=(self.to_search(&search)) { (words(short_ref(name))) } }
    }

    pub fn commit(self, repository: &str, commit: &Oid) -> Markup {
        html! { a.commit href=(self.to_commit(repository, commit)) title=(commit) { code { (commit.short()) } } }
    }

    pub fn pull(self, repository: &str, number: u64) -> Markup {
        html! { a href=(self.to_pull(repository, number)) { "#" (number) } }
    }

    /// What a check is run for. `pulls` are a batch's.
    pub fn target(self, repository: &str, target: &Target, pulls: &[u64]) -> Markup {
        let git_ref = self.git_ref(repository, &target.git_ref);
        html! {
            @match (target.event, target.pull) {
                (_, Some(number)) => {
                    a href=(self.to_pull(repository, number)) { "pull #" (number) } " " span.quiet { (git_ref) }
                }
                (Event::Batch, _) => {
                    "batch of " (git_ref)
                    @for &number in pulls { " " (self.pull(repository, number)) }
                }
                (Event::Push, _) => (git_ref),
                (event, _) => { (git_ref) " " span.quiet { (event) } }
            }
        }
    }
}
