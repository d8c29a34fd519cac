//! `pull`, `show` and `queue`.

use std::path::Path;

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use knotless_core::ledger::{Ledger, Pull, PullState};
use knotless_core::oid::{Oid, full_ref, short_ref};
use knotless_core::request::{Action, Author, Outcome, Proposal};
use knotless_core::text;
use serde_json::json;

use super::refuse;
use super::report::Subject;
use super::session::{Repository, Session};
use super::signer::Signing;
use super::terminal::say;
use crate::git::Call;

#[derive(Subcommand)]
pub enum PullCommand {
    /// Propose to merge BRANCH into BASE; prints the pull's number
    Open {
        #[command(flatten)]
        repository: Repository,
        /// The branch to land on
        base: String,
        /// The branch with the change, already pushed
        branch: String,
        /// The squash commit's subject
        title: String,
        /// The squash commit's body
        #[arg(
            short = 'm',
            long = "message",
            value_name = "BODY",
            default_value = "",
            hide_default_value = true,
            allow_hyphen_values = true
        )]
        body: String,
    },
    /// Print number, state, base, branch and title of each pull that is not closed or merged
    List {
        #[command(flatten)]
        repository: Repository,
        /// Closed and merged ones too
        #[arg(long)]
        all: bool,
    },
    /// Close a pull, which cancels its runs
    Close(OnePull),
}

#[derive(Subcommand)]
pub enum QueueCommand {
    /// Approve a pull at its present head, and queue it
    Add {
        #[command(flatten)]
        pull: OnePull,
        #[command(flatten)]
        signing: Signing,
    },
    /// Take a pull out of its queue
    Remove(OnePull),
    /// Print base, place, pull, state, head and title of each queued pull
    List(Repository),
}

#[derive(Args)]
pub struct OnePull {
    #[command(flatten)]
    repository: Repository,
    /// The pull's number
    #[arg(value_name = "N")]
    number: u64,
}

#[derive(Args)]
pub struct Show {
    #[command(flatten)]
    pull: OnePull,
    /// Print one object
    #[arg(long)]
    json: bool,
}

impl PullCommand {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Open { repository, base, branch, title, body } => {
                let mut session = repository.open().await?;
                let (base, branch) = (full_ref(&base), full_ref(&branch));
                let (_, head) = (tip(&session, &base)?, tip(&session, &branch)?);
                let author = author(&mut session, &branch).await?;
                let proposal = Proposal { base, branch, title, body: body.replace("\r\n", "\n"), author };
                proposal.validate().map_err(|why| anyhow!("cannot open the pull: {why}"))?;
                let open = |ledger: &Ledger| {
                    let same = |pull: &&Pull| {
                        pull.is_open()
                            && (&pull.proposal.base, &pull.proposal.branch) == (&proposal.base, &proposal.branch)
                    };
                    if let Some(pull) = ledger.pulls.values().find(same) {
                        refuse!("pull #{} is already open for these branches", pull.number);
                    }
                    Ok(Action::Open { pull: ledger.next_number(), head: head.clone(), proposal: proposal.clone() })
                };
                if let Action::Open { pull, .. } = session.submit(None, open).await? {
                    say!("{pull}");
                }
            }
            Self::List { repository, all } => {
                for pull in repository.open().await?.ledger().await?.pulls.values().filter(|pull| all || pull.is_open())
                {
                    let Proposal { base, branch, title, .. } = &pull.proposal;
                    say!(
                        "{}\t{}\t{}\t{}\t{}",
                        pull.number,
                        state(pull).0,
                        name(base),
                        name(branch),
                        text::line(title, 300)
                    );
                }
            }
            Self::Close(OnePull { repository, number }) => {
                let mut session = repository.open().await?;
                session.open_pull(number).await?;
                session.submit(None, |_| Ok(Action::Close { pull: number })).await?;
                say!("closed pull #{number}");
            }
        }
        Ok(())
    }
}

impl QueueCommand {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Add { pull: OnePull { repository, number }, signing } => {
                let mut session = repository.open().await?;
                let signer = signing.maintainer(session.trust()).await?;
                let Pull { proposal, head: queued, state, .. } = session.open_pull(number).await?;
                let head = tip(&session, &proposal.branch)?;
                if !matches!(state, PullState::Queued { .. }) || queued != head {
                    let queue =
                        |_: &Ledger| Ok(Action::Queue { pull: number, head: head.clone(), proposal: proposal.clone() });
                    session.submit(signer.as_ref(), queue).await?;
                }
                say!(
                    "queued pull #{number} at {} for {}: {}",
                    head.short(),
                    name(&proposal.base),
                    text::line(&proposal.title, 300)
                );
            }
            Self::Remove(OnePull { repository, number }) => {
                let mut session = repository.open().await?;
                if !matches!(session.pull(number).await?.state, PullState::Queued { .. }) {
                    refuse!("pull #{number} is not queued");
                }
                session.submit(None, |_| Ok(Action::Dequeue { pull: number })).await?;
                say!("removed pull #{number} from its queue");
            }
            Self::List(repository) => {
                let mut session = repository.open().await?;
                let mut batches: Vec<_> =
                    session.records.profiles().await?.into_iter().flat_map(|profile| profile.batches).collect();
                batches.retain(|batch| session.records.tip(&batch.git_ref) == Some(&batch.base));

                let ledger = session.ledger().await?;
                for (base, entries) in ledger.queues() {
                    for (place, entry) in (1..).zip(entries) {
                        let tested =
                            batches.iter().any(|batch| batch.git_ref == base && batch.members.contains(&entry));
                        let state = if tested { "testing" } else { "waiting" };
                        let title = &ledger.pulls[&entry.pull].proposal.title;
                        say!(
                            "{}\t{place}\t#{}\t{state}\t{}\t{}",
                            name(&base),
                            entry.pull,
                            entry.head,
                            text::line(title, 300)
                        );
                    }
                }
            }
        }
        Ok(())
    }
}

impl Show {
    pub async fn run(self) -> Result<()> {
        let mut session = self.pull.repository.open().await?;
        let number = self.pull.number;
        let pull = session.pull(number).await?;
        let report = Subject::pull(number).report(&mut session, false).await?;
        let Proposal { base, branch, title, body, author } = &pull.proposal;

        let (state, mut reason) = state(&pull);
        if matches!(pull.state, PullState::Queued { .. })
            && let Some(why) = session.live_profiles().await?.iter().find_map(|profile| profile.pauses.get(base))
        {
            reason += &format!("; the queue is paused: {why}");
        }

        let head = session.records.tip(branch).filter(|_| pull.is_open()).unwrap_or(&pull.head);
        if self.json {
            let commit = if let PullState::Concluded { outcome: Outcome::Merged(commit), .. } = &pull.state {
                Some(commit)
            } else {
                None
            };
            let object = json!({
                "number": number, "state": state, "reason": reason, "title": title, "body": body, "author": author,
                "base": base, "branch": branch, "head": head, "commit": commit, "checks": report.json(),
            });
            say!("{object:#}");
            return Ok(());
        }
        say!("pull #{number}: {}\nstate: {state}", text::line(title, 300));
        if !reason.is_empty() {
            say!("reason: {}", text::line(&reason, 2000));
        }
        say!("author: {}", text::line(&format!("{} <{}>", author.name, author.email), 600));
        say!("base: {}\nbranch: {}\nhead: {head}", name(base), name(branch));
        if !body.trim().is_empty() {
            // Indented, so that it cannot pass for the lines above.
            say!("\n    {}", text::block(body.trim_end()).replace('\n', "\n    "));
        }
        if !report.checks.is_empty() {
            say!("");
            report.print();
        }
        Ok(())
    }
}

/// With its reason.
fn state(pull: &Pull) -> (&'static str, String) {
    match &pull.state {
        PullState::Open => {
            let unheeded = pull.unheeded.as_ref().map(|why| format!("the request to queue it is ignored: {why}"));
            ("open", unheeded.unwrap_or_default())
        }
        PullState::Queued { .. } => ("queued", format!("approved at {}", pull.head.short())),
        PullState::Closed => ("closed", String::new()),
        PullState::Concluded { outcome, verified } => {
            let doubt = if *verified { "" } else { " (unverified: no listed runner says so)" };
            match outcome {
                Outcome::Merged(commit) => ("merged", format!("landed as {commit}{doubt}")),
                Outcome::Ejected(why) => ("ejected", format!("{why}{doubt}")),
            }
        }
    }
}

fn name(git_ref: &str) -> String {
    text::line(short_ref(git_ref), 300)
}

fn tip(session: &Session, branch: &str) -> Result<Oid> {
    match session.records.tip(branch) {
        Some(tip) => Ok(tip.clone()),
        None => refuse!("{} has no branch {}; push it first", session.records.remotes().code, short_ref(branch)),
    }
}

/// Whoever opens the pull, as git knows them. Where it does not, the author of the branch's head.
async fn author(session: &mut Session, branch: &str) -> Result<Author> {
    let configured =
        Call::within(Path::new("."), ["-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT"]).text().await;
    let identity = match configured {
        Ok(identity) => identity,
        Err(_) => {
            session.records.also.push(branch.into());
            session.refresh().await?;
            let head = tip(session, branch)?;
            session.records.author(&head).await?
        }
    };
    let (name, rest) = identity.split_once(" <").unwrap_or_default();
    Ok(Author { name: name.to_owned(), email: rest.split('>').next().unwrap_or_default().to_owned() })
}
