//! Which checks are meant: a ref's, a commit's, a pull's, a queue's, or those of where the clone is.

use anyhow::Result;
use clap::Args;
use knotless_core::check::{Event, Target};
use knotless_core::ledger::Pull;
use knotless_core::oid::{Oid, short_ref};
use knotless_core::workflow::answers_to;
use knotless_core::{plan, text};

use super::naming::{self, commit_prefix, pull_number};
use super::refuse;
use super::report::Report;
use super::session::Session;

#[derive(Args, Default)]
#[group(multiple = false)]
pub struct Subject {
    /// The tip of this branch or tag [default: in a clone, the present branch and its pull; else the default branch]
    #[arg(long = "ref", value_name = "R")]
    git_ref: Option<String>,
    /// This commit, by its id or the start of it
    #[arg(long, value_name = "C")]
    commit: Option<String>,
    /// This pull's head
    #[arg(long, value_name = "N", value_parser = pull_number)]
    pull: Option<u64>,
    /// The present or last batch of this branch's queue
    #[arg(long, value_name = "BRANCH")]
    queue: Option<String>,
}

enum Located {
    /// The commit, and the refs, pulls or queue if any are meant.
    At(Oid, Vec<Target>),
    /// Why there is none, which may pass with waiting.
    NotYet(String),
}

/// What is worth waiting for.
pub enum Outlook {
    Open,
    /// The checks of this pull, even if the push's have all ended.
    Pull(u64),
    /// Why no check will come.
    Hopeless(String),
}

impl Subject {
    pub fn pull(number: u64) -> Self {
        Self { pull: Some(number), ..Self::default() }
    }

    pub fn git_ref(name: &str) -> Self {
        Self { git_ref: Some(name.to_owned()), ..Self::default() }
    }

    pub async fn report(&self, session: &mut Session, all: bool) -> Result<Report> {
        match self.locate(session).await? {
            Located::At(commit, about) => Report::of(session, &commit, &about, all).await,
            Located::NotYet(why) => Ok(Report { remarks: [why].into(), ..Report::default() }),
        }
    }

    /// Where the present branch is meant, it warns if that is not pushed, and reads from the files what is to come.
    pub async fn look_ahead(&self, session: &mut Session, workflow: Option<&str>) -> Result<Outlook> {
        let Some(branch) = session.present_branch().await.filter(|_| self.is_empty()) else { return Ok(Outlook::Open) };
        session.warn_if_unpushed(&branch).await;
        session.fetch(&[&branch]).await?;
        let (name, Some(tip)) = (naming::name(&branch), session.records.tip(&branch).cloned()) else {
            return Ok(Outlook::Hopeless(format!("{} has not been pushed", naming::name(&branch))));
        };

        let files = session.records.workflows(&tip).await?;
        let pull = session.pulls_of(&branch).await?.into_iter().find(Pull::is_open);
        let runs = |event, git_ref: &str| {
            plan::plan(&files, event, git_ref, None)
                .iter()
                .any(|planned| workflow.is_none_or(|name| answers_to(&planned.workflow, name)))
        };
        let checks_pulls = session.records.profiles().await?.iter().any(|profile| profile.no_queues.is_none());
        let names: Vec<_> = files.iter().map(|file| file.name.clone()).collect();
        Ok(match pull {
            Some(pull) if checks_pulls && runs(Event::Pull, &pull.proposal.base) => Outlook::Pull(pull.number),
            // A pull also has its base's workflows.
            Some(_) => Outlook::Open,
            None if runs(Event::Push, &branch) => Outlook::Open,
            None if workflow.is_some_and(|wanted| names.iter().all(|name| !answers_to(name, wanted))) => {
                Outlook::Hopeless(format!("the workflows of {name} are: {}", text::some_of(&names)))
            }
            None => {
                let as_pull = session.records.default_branch().is_some_and(|base| runs(Event::Pull, base));
                let advice = if as_pull { "; `knotless-run pull open` has it checked as a pull" } else { "" };
                Outlook::Hopeless(format!("no workflow runs on a push to {name}{advice}"))
            }
        })
    }

    fn is_empty(&self) -> bool {
        self.git_ref.is_none() && self.commit.is_none() && self.pull.is_none() && self.queue.is_none()
    }

    async fn locate(&self, session: &mut Session) -> Result<Located> {
        let target = if let Some(number) = self.pull {
            let pull = session.pull(number).await?;
            let head = session.records.tip(&pull.proposal.branch).filter(|_| pull.is_open()).unwrap_or(&pull.head);
            Ok(Target::pull(number, &pull.proposal.branch, head))
        } else if let Some(branch) = &self.queue {
            let base = session.understand_branch(branch).await;
            let profiles = session.records.profiles().await?;
            let tip = session.records.tip(&base);
            let batches =
                profiles.into_iter().flat_map(|profile| profile.batches).filter(|batch| batch.git_ref == base);
            let latest = batches.max_by_key(|batch| (Some(&batch.base) == tip, Some(&batch.commit) == tip, batch.time));
            latest
                .map(|batch| Target::batch(&base, &batch.commit))
                .ok_or(format!("the queue of {} has had no batch", short_ref(&base)))
        } else if let Some(commit) = &self.commit {
            let prefix = commit_prefix(commit).await?;
            let mut commits = session.records.checked_commits(&prefix).await?;
            if commits.len() > 1 {
                refuse!("--commit {prefix} is ambiguous; give more digits");
            }
            return Ok(match commits.pop_first() {
                Some(commit) => Located::At(commit, Vec::new()),
                None => Located::NotYet(format!("no checked commit begins with {prefix}")),
            });
        } else if self.git_ref.is_none() && session.origin.is_some() {
            return present(session).await;
        } else {
            let given = match &self.git_ref {
                Some(name) => Some(session.understand(name).await),
                None => None,
            };
            if matches!(given.as_deref(), Some("HEAD" | "@")) && session.resolve("HEAD").is_none() {
                return detached().await;
            }
            let name = given.as_deref().or(session.records.default_branch());
            let resolved =
                name.and_then(|name| session.resolve(name)).map(|(name, commit)| Target::push(&name, &commit));
            resolved.ok_or(name.map_or("the repository has no default branch".to_owned(), |name| {
                format!("there is no branch or tag {name}")
            }))
        };
        Ok(target.map_or_else(Located::NotYet, |target| Located::At(target.commit.clone(), vec![target])))
    }
}

async fn detached() -> Result<Located> {
    Ok(Located::At(commit_prefix("HEAD").await?.parse()?, Vec::new()))
}

/// Where the clone is.
async fn present(session: &mut Session) -> Result<Located> {
    let Some(branch) = session.present_branch().await else { return detached().await };
    let Some(tip) = session.records.tip(&branch).cloned() else {
        return Ok(Located::NotYet(format!("{} has not been pushed", naming::name(&branch))));
    };
    let pulls = session.pulls_of(&branch).await?.into_iter().filter(Pull::is_open);
    let targets =
        pulls.map(|pull| Target::pull(pull.number, &branch, &tip)).chain([Target::push(&branch, &tip)]).collect();
    Ok(Located::At(tip, targets))
}
