//! `queue`.

use anyhow::Result;
use clap::Subcommand;
use knotless_core::ledger::{Ledger, Pull, PullState};
use knotless_core::oid::short_ref;
use knotless_core::queue::Batch;
use knotless_core::request::Action;
use knotless_core::text;
use serde_json::json;

use super::naming::{OnePull, Repository, name};
use super::pulls::tip;
use super::refuse;
use super::session::Session;
use super::show::obstacles;
use super::signer::Signing;
use super::table::{Cell, Format, Table};
use super::terminal::{remark, say};

#[derive(Subcommand)]
pub enum QueueCommand {
    /// Approve a pull at its present head, and queue it
    Add {
        #[command(flatten)]
        pull: OnePull,
        /// Remove its branch once it has landed, unless that has moved
        #[arg(long)]
        delete_branch: bool,
        #[command(flatten)]
        signing: Signing,
    },
    /// Take a pull out of its queue
    Remove(OnePull),
    /// Print base, place, pull, state, head and title of each queued pull
    List {
        #[command(flatten)]
        repository: Repository,
        #[command(flatten)]
        format: Format,
    },
}

impl QueueCommand {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Add { mut pull, delete_branch, signing } => {
                let (mut session, number) = pull.open().await?;
                let signer = signing.maintainer(session.trust()).await?;
                let pull @ Pull { proposal, .. } = &session.open_pull(number).await?;
                let head = tip(&session, &proposal.branch)?;
                session.warn_if_unpushed(&proposal.branch).await;

                let is_queued = matches!(pull.state, PullState::Queued { .. }) && pull.head == head;
                if !is_queued || delete_branch && !pull.deletes_branch() {
                    let queue = |_: &Ledger| {
                        Ok(Action::Queue {
                            pull: number,
                            head: head.clone(),
                            proposal: proposal.clone(),
                            delete_branch,
                        })
                    };
                    session.submit(signer.as_ref(), queue).await?;
                } else {
                    session.warn_of_no_runner().await;
                }
                say!(
                    "queued pull #{number} at {} for {}: {}",
                    head.short(),
                    name(&proposal.base),
                    text::line(&proposal.title, 300)
                );
                for why in obstacles(&mut session, None).await? {
                    remark!("warning: {}", text::line(&why, 1000));
                }
            }
            Self::Remove(mut pull) => {
                let (mut session, number) = pull.open().await?;
                if !matches!(session.pull(number).await?.state, PullState::Queued { .. }) {
                    refuse!("pull #{number} is not queued");
                }
                session.submit(None, |_| Ok(Action::Dequeue { pull: number })).await?;
                say!("removed pull #{number} from its queue");
            }
            Self::List { repository, format } => list(&mut repository.open().await?).await?.print(format),
        }
        Ok(())
    }
}

/// Those that are built on their branches' present tips.
pub async fn present_batches(session: &mut Session) -> Result<Vec<Batch>> {
    let batches = session.records.profiles().await?.into_iter().flat_map(|profile| profile.batches);
    Ok(batches.filter(|batch| session.records.tip(&batch.git_ref) == Some(&batch.base)).collect())
}

async fn list(session: &mut Session) -> Result<Table<6>> {
    let (batches, ledger) = (present_batches(session).await?, session.ledger().await?);
    let mut table = Table::new(["BASE", "PLACE", "PULL", "STATE", "HEAD", "TITLE"]);
    for (base, entries) in ledger.queues() {
        for (place, entry) in (1..).zip(entries) {
            let tested = batches.iter().any(|batch| batch.git_ref == base && batch.members.contains(&entry));
            let (state, title) =
                (if tested { "testing" } else { "waiting" }, &ledger.pulls[&entry.pull].proposal.title);
            let row = [
                Cell::of(short_ref(&base)),
                Cell::of(place),
                Cell::of(format!("#{}", entry.pull)),
                Cell::of(state),
                Cell::commit(&entry.head),
                Cell::of(title),
            ];
            table.add(row, json!({ "base": base, "place": place, "pull": entry.pull, "state": state, "head": entry.head, "title": title }));
        }
    }
    Ok(table)
}
