//! A repository's merge queues, as they are now.

use knotless_core::check::Target;
use knotless_core::engine::{QueueRow, QueueStatus};
use knotless_core::oid::short_ref;
use knotless_core::queue::Batch;
use maud::{Markup, html};

use super::links::Links;
use super::parts::words;
use super::rows;
use super::survey::{Survey, latest_by_workflow};
use crate::status::RepoView;

const MAX_ROWS: usize = 100;

pub fn render(links: Links, repository: &RepoView, survey: &Survey) -> Markup {
    let name = &repository.name;
    html! {
        @for QueueStatus { base, batch, rows, pause } in &repository.status().queues {
            section data-key={ (name) " " (base) } {
                h2 {
                    "Merge queue of " (words(short_ref(base)))
                    @if links.runner.repositories.len() > 1 { " " span.quiet { (words(&repository.slug)) } }
                }
                ul.card {
                    @if let Some(why) = pause { li.paused { "Paused: " (words(why)) } }
                    @if let Some(batch) = batch { (batch_row(links, name, batch, survey)) }
                    @for (place, QueueRow { entry, title, waits }) in (1..).zip(rows).take(MAX_ROWS) {
                        @let is_batched = batch.as_ref().is_some_and(|batch| batch.members.contains(entry));
                        li.row.entry.batched[is_batched] data-key=(entry.request) {
                            span.quiet { (place) }
                            a.name href=(links.to_pull(name, entry.pull)) { b { "#" (entry.pull) } " " (words(title)) }
                            span.reason { (waits) }
                        }
                    }
                }
                @if rows.len() > MAX_ROWS { p.more { a href=(links.to("pulls")) { (rows.len() - MAX_ROWS) " more" } } }
            }
        }
    }
}

fn batch_row(links: Links, repository: &str, batch: &Batch, survey: &Survey) -> Markup {
    let target = Target::batch(&batch.git_ref, &batch.commit);
    let checks = survey.of_target(repository, &target);
    html! {
        li.batch data-key=(batch.commit) {
            span {
                "Batch " (links.commit(repository, &batch.commit)) " of"
                @for member in &batch.members { " " (links.pull(repository, member.pull)) }
                " on " (links.commit(repository, &batch.base))
            }
            (rows::chips(links, &latest_by_workflow(checks), &links.to_commit(repository, &batch.commit)))
        }
    }
}
