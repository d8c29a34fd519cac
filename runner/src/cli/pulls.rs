//! `pull`.

use std::path::Path;

use anstyle::AnsiColor;
use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Subcommand};
use knotless_core::ledger::{Ledger, Pull, PullState};
use knotless_core::oid::{Oid, short_ref};
use knotless_core::request::{Action, Author, Outcome, Proposal};
use serde_json::json;

use super::here::Here;
use super::naming::{OnePull, Repository, is_address, name};
use super::refuse;
use super::session::Session;
use super::table::{Cell, Format, Table};
use super::terminal::{remark, say};
use crate::git::Call;

#[derive(Subcommand)]
pub enum PullCommand {
    /// Propose to merge BRANCH into BASE; prints the pull's number
    Open(Open),
    /// Print number, state, base, branch and title of each pull that is not closed or merged
    List {
        #[command(flatten)]
        repository: Repository,
        /// Closed and merged ones too
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Close a pull, which cancels its runs
    Close(OnePull),
}

#[derive(Args)]
pub struct Open {
    #[command(flatten)]
    repository: Repository,
    /// The branch to land on [default: the default branch]
    base: Option<String>,
    /// The branch with the change, already pushed [default: the present branch]
    branch: Option<String>,
    /// The squash commit's subject [default: that of the branch's first commit]
    title: Option<String>,
    /// The squash commit's body [default: without TITLE, that of the branch's first commit]
    #[arg(short = 'm', long = "message", value_name = "BODY", allow_hyphen_values = true)]
    body: Option<String>,
}

impl PullCommand {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Open(open) => open.without_repository().await.run().await?,
            Self::List { repository, all, format } => {
                let mut table = Table::new(["PULL", "STATE", "BASE", "BRANCH", "TITLE"]);
                for pull in repository.open().await?.ledger().await?.pulls.values().filter(|pull| all || pull.is_open())
                {
                    let (Proposal { base, branch, title, author, .. }, (state, reason)) = (&pull.proposal, state(pull));
                    let colour = match state {
                        "merged" => AnsiColor::Green,
                        "ejected" => AnsiColor::Red,
                        "queued" => AnsiColor::Yellow,
                        _ => AnsiColor::Cyan,
                    };
                    let row = [
                        Cell::of(pull.number),
                        Cell::of(state).coloured(colour),
                        Cell::of(short_ref(base)),
                        Cell::of(short_ref(branch)),
                        Cell::of(title),
                    ];
                    let object = json!({
                        "number": pull.number, "state": state, "reason": reason, "base": base, "branch": branch,
                        "title": title, "author": author,
                    });
                    table.add(row, object);
                }
                table.print(format);
            }
            Self::Close(mut pull) => {
                let (mut session, number) = pull.open().await?;
                session.open_pull(number).await?;
                session.submit(None, |_| Ok(Action::Close { pull: number })).await?;
                say!("closed pull #{number}");
            }
        }
        Ok(())
    }
}

impl Open {
    /// Moves the words along, if the first is no repository.
    async fn without_repository(mut self) -> Self {
        if let (Some(first), None) = (&self.repository.repository, &self.title)
            && !is_address(first)
            && Here::find().await.is_some_and(|here| !here.remotes.contains(first))
        {
            (self.title, self.branch, self.base) = (self.branch, self.base, self.repository.repository.take());
            // No branch has a space in its name.
            if self.branch.is_none() {
                self.title = self.base.take_if(|word| word.contains(' '));
            }
        }
        self
    }

    async fn run(self) -> Result<()> {
        let mut session = self.repository.open().await?;
        let base = match &self.base {
            Some(base) => session.understand_branch(base).await,
            None => session.records.default_branch().context("give BASE, since there is no default branch")?.into(),
        };
        let branch = match &self.branch {
            Some(branch) => session.understand_branch(branch).await,
            None => {
                session.present_branch().await.context("give BASE and BRANCH, or run this on a branch, without REPO")?
            }
        };
        ensure!(
            self.branch.is_some() || base != branch,
            "this is {}, the base; switch to the branch with the change",
            name(&base)
        );

        session.fetch(&[&base, &branch]).await?;
        let (onto, head) = (tip(&session, &base)?, tip(&session, &branch)?);
        session.warn_if_unpushed(&branch).await;
        let messages = session.records.messages(&onto, &head).await?;
        let (title, body) = match (self.title, messages.first()) {
            (Some(title), _) => (title, ""),
            (None, Some(message)) => {
                message.split_once('\n').map(|(subject, body)| (subject.to_owned(), body.trim())).unwrap_or_default()
            }
            (None, None) => refuse!("{}", emptiness(&base, &branch, onto != head)),
        };
        let body = self.body.as_deref().unwrap_or(body).replace("\r\n", "\n");
        let proposal = Proposal { base, branch, title, body, author: author(&mut session, &head).await? };
        proposal.validate().map_err(|why| anyhow!("cannot open the pull: {why}"))?;

        let open = |ledger: &Ledger| {
            let same = |pull: &&Pull| {
                pull.is_open() && (&pull.proposal.base, &pull.proposal.branch) == (&proposal.base, &proposal.branch)
            };
            if let Some(pull) = ledger.pulls.values().find(same) {
                refuse!("pull #{} is already open for these branches", pull.number);
            }
            Ok(Action::Open { pull: ledger.next_number(), head: head.clone(), proposal: proposal.clone() })
        };
        if let Action::Open { pull, .. } = session.submit(None, open).await? {
            say!("{pull}");
        }

        let is_backwards = session.records.default_branch() == Some(&*proposal.branch);
        if messages.is_empty() {
            remark!("warning: the pull is empty: {}", emptiness(&proposal.base, &proposal.branch, onto != head));
        } else if is_backwards {
            remark!("warning: this lands the default branch on {}; are BASE and BRANCH swapped?", name(&proposal.base));
        }
        Ok(())
    }
}

fn emptiness(base: &str, branch: &str, is_behind: bool) -> String {
    let guess = if is_behind { "; are BASE and BRANCH swapped?" } else { "" };
    format!("{} has no commit that {} lacks{guess}", name(branch), name(base))
}

/// With its reason.
pub fn state(pull: &Pull) -> (&'static str, String) {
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

pub fn tip(session: &Session, branch: &str) -> Result<Oid> {
    match session.records.tip(branch) {
        Some(tip) => Ok(tip.clone()),
        None => refuse!("{} has no branch {}; push it first", session.records.remotes().code, short_ref(branch)),
    }
}

/// Whoever opens the pull, as git knows them. Where it does not, the author of the branch's head.
async fn author(session: &mut Session, head: &Oid) -> Result<Author> {
    let configured =
        Call::within(Path::new("."), ["-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT"]).text().await;
    let identity = match configured {
        Ok(identity) => identity,
        Err(_) => session.records.author(head).await?,
    };
    let (name, rest) = identity.split_once(" <").unwrap_or_default();
    Ok(Author { name: name.to_owned(), email: rest.split('>').next().unwrap_or_default().to_owned() })
}
