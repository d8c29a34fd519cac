//! `runs`: the recent checks of every ref.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use knotless_core::check::{Check, Event, Status};
use knotless_core::oid::short_ref;
use knotless_core::text;
use knotless_core::units::show_duration;
use knotless_core::workflow::answers_to;

use super::naming::Repository;
use super::report::{Background, Report};
use super::table::{Cell, Format, Table};
use super::terminal::remark;
use crate::util;

#[derive(Args)]
pub struct Runs {
    #[command(flatten)]
    repository: Repository,
    /// Only those of this branch or tag, with its pulls' and its queue's
    #[arg(long = "ref", value_name = "R")]
    git_ref: Option<String>,
    /// Only this workflow
    #[arg(long, value_name = "W")]
    workflow: Option<String>,
    /// Only queued, running, success, failure, error or cancelled
    #[arg(long, value_name = "S", value_parser = status)]
    status: Option<Status>,
    /// At most so many
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    limit: u16,
    #[command(flatten)]
    format: Format,
}

impl Runs {
    pub async fn run(self) -> Result<()> {
        let mut session = self.repository.open().await?;
        let git_ref = match &self.git_ref {
            Some(name) => Some(session.understand(name).await),
            None => None,
        };
        let is_wanted = |Check { id, status, .. }: &Check| {
            self.workflow.as_ref().is_none_or(|name| answers_to(&id.workflow, name))
                && self.status.is_none_or(|wanted| wanted == *status)
                && git_ref
                    .as_ref()
                    .is_none_or(|name| **name == *id.target.git_ref || name == short_ref(&id.target.git_ref))
        };
        // A pending check of a runner that is lost is shown as an error.
        let names = RefCell::new(BTreeSet::new());
        let may_be_wanted = |check: &Check| {
            names.borrow_mut().insert(text::line(&check.id.workflow, 100));
            is_wanted(check) || !check.status.has_ended()
        };

        let (background, limit) = (Background::read(&mut session).await?, usize::from(self.limit));
        let mut shown = Report { verified: true, ..Report::default() };
        for (newest, commit) in session.records.commits_by_age(may_be_wanted).await? {
            if shown.checks.get(limit - 1).is_some_and(|last| last.created > newest) {
                break;
            }
            let report = Report::new(session.records.checks(&commit).await?, &background, &commit, &[], true);
            shown.verified &= report.verified;
            shown.remarks.extend(report.remarks);
            shown.pages = report.pages;
            shown.checks.extend(report.checks.into_iter().filter(is_wanted));
            shown.checks.sort_by_key(|check| std::cmp::Reverse(check.created));
            shown.checks.truncate(limit);
        }

        table(&shown).print(self.format);
        shown.print_remarks();
        if shown.checks.is_empty() {
            let names = Vec::from_iter(names.take());
            match session.no_runner().await {
                Some(why) => remark!("{}", text::line(&why, 1000)),
                None if self.workflow.is_some_and(|wanted| !names.iter().any(|name| answers_to(name, &wanted))) => {
                    remark!("no runs; the workflows with runs are: {}", text::some_of(&names))
                }
                None => remark!("no runs"),
            }
        }
        Ok(())
    }
}

fn table(shown: &Report) -> Table<7> {
    let mut table = Table::new(["STATUS", "WORKFLOW", "EVENT", "REF", "COMMIT", "BEGAN", "REASON"]);
    for check @ Check { id, status, reason, created, .. } in &shown.checks {
        let event = match (id.target.event, id.target.pull) {
            (Event::Pull, Some(number)) => format!("pull #{number}"),
            (event, _) => event.to_string(),
        };
        let row = [
            Cell::status(*status),
            Cell::of(&id.workflow),
            Cell::of(event),
            Cell::of(short_ref(&id.target.git_ref)),
            Cell::commit(&id.target.commit),
            Cell::of(created.seconds()).or_briefly(ago(util::now().since(*created))),
            Cell::new(reason, 2000),
        ];
        let mut object = shown.object(check);
        object["created"] = created.millis().into();
        table.add(row, object);
    }
    table
}

/// In its largest unit.
pub fn ago(age: Duration) -> String {
    let unit = [86_400, 3600, 60].into_iter().find(|unit| age.as_secs() >= *unit).unwrap_or(1);
    format!("{} ago", show_duration(Duration::from_secs(age.as_secs() / unit * unit)))
}

fn status(word: &str) -> Result<Status, String> {
    let known = Status::ALL.into_iter().find(|status| status.to_string() == word);
    known.ok_or_else(|| format!("expected one of {}", Status::ALL.map(|status| status.to_string()).join(", ")))
}
