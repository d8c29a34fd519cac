//! What people call a repository, a ref, a commit and a pull, and what they mean where they name none.

use anyhow::{Context, Result, bail};
use clap::Args;
use knotless_core::ledger::Pull;
use knotless_core::names::RefName;
use knotless_core::oid::{full_ref, short_ref};
use knotless_core::text;
use knotless_host::address::{Address, Transport};

use super::here::Here;
use super::refuse;
use super::session::Session;
use super::terminal::remark;
use crate::git::Remote;
use crate::records::Remotes;

#[derive(Args, Clone)]
pub struct Repository {
    /// The repository: a path, any git URL, or a remote's name [default: this clone's remote]
    #[arg(value_name = "REPO")]
    pub repository: Option<String>,
    /// Where its records are kept, if the runner was given --records [default: in a clone, git's knotless.records]
    #[arg(long, value_name = "URL")]
    pub records: Option<String>,
}

/// The clone whose remote a command is about.
pub struct Origin {
    pub here: Here,
    pub remote: String,
}

impl Repository {
    pub async fn locate(&self) -> Result<(Remotes, Option<Origin>)> {
        let origin = match &self.repository {
            Some(given) if is_address(given) => None,
            Some(given) => Here::find()
                .await
                .filter(|here| here.remotes.contains(given))
                .map(|here| Origin { here, remote: given.clone() }),
            None => {
                let here = Here::find().await.context("this is no clone, so give REPO, a path or a URL")?;
                Some(Origin { remote: here.remote().await?, here })
            }
        };

        let (code, configured) = match &origin {
            Some(Origin { here, remote }) => (here.url(remote).await?, here.setting("knotless.records").await),
            None => (self.repository.clone().unwrap_or_default(), None),
        };
        let elsewhere = self.records.clone().or(configured).as_deref().map(Remote::new).transpose()?;
        Ok((Remotes { code: Remote::new(&code)?, elsewhere }, origin))
    }

    /// For a command that is suggested: each word with a space before it, and no password.
    pub fn as_typed(&self) -> String {
        let shown = |address: &String| {
            if is_address(address) {
                Remote::new(address).map(|remote| remote.to_string()).unwrap_or_default()
            } else {
                address.clone()
            }
        };
        let word = |address| text::line(&text::shell_word(&shown(address)), 600);
        let records = self.records.iter().map(|records| format!(" --records {}", word(records)));
        self.repository.iter().map(|given| format!(" {}", word(given))).chain(records).collect()
    }

    pub async fn open(&self) -> Result<Session> {
        let (remotes, origin) = self.locate().await?;
        Session::open(remotes, origin).await
    }
}

/// A URL, or the path of a repository that is there.
pub fn is_address(word: &str) -> bool {
    Address::parse(word).transport != Transport::Path
        || Remote::new(word).is_ok_and(|remote| remote.git_dir().is_some())
}

pub fn pull_number(text: &str) -> Result<u64, String> {
    text.strip_prefix('#').unwrap_or(text).parse().map_err(|_| "expected a pull's number, such as 2 or '#2'".to_owned())
}

#[derive(Args)]
pub struct OnePull {
    #[command(flatten)]
    pub repository: Repository,
    /// The pull's number [default: the present branch's pull]
    #[arg(value_name = "N", value_parser = pull_number)]
    number: Option<u64>,
}

impl OnePull {
    pub async fn open(&mut self) -> Result<(Session, u64)> {
        // Alone, a number is the pull's.
        if let (None, Some(Ok(number))) = (self.number, self.repository.repository.as_deref().map(pull_number)) {
            (self.repository.repository, self.number) = (None, Some(number));
        }
        let mut session = self.repository.open().await?;
        if let Some(number) = self.number {
            return Ok((session, number));
        }

        let branch = session.present_branch().await.context("give N, the pull's number")?;
        match session.pulls_of(&branch).await?.as_slice() {
            [] => refuse!("{} has no pull; `knotless-run pull open` opens one", name(&branch)),
            [first, second, ..] if second.is_open() => {
                bail!("{} has several pulls, such as #{} and #{}; give N", name(&branch), first.number, second.number)
            }
            [pull, ..] => Ok((session, pull.number)),
        }
    }
}

impl Session {
    /// The remote's name for the clone's present branch. `None` for a repository that was given by its address.
    pub async fn present_branch(&self) -> Option<RefName> {
        let Origin { here, remote } = self.origin.as_ref()?;
        let own = RefName::from(format!("refs/heads/{}", here.branch.as_ref()?));
        Some(here.pushed_as(remote).await.map_or(own, Into::into))
    }

    /// The open ones first, and the later before the earlier.
    pub async fn pulls_of(&mut self, branch: &RefName) -> Result<Vec<Pull>> {
        let pulls = self.ledger().await?.pulls.values().rev();
        let mut pulls: Vec<_> = pulls.filter(|pull| pull.proposal.branch == *branch).cloned().collect();
        pulls.sort_by_key(|pull| !pull.is_open());
        Ok(pulls)
    }

    /// The remote's name for `HEAD` or `origin/fix`. A ref that is really called so comes first.
    pub async fn understand(&self, name: &str) -> String {
        if self.resolve(name).is_some() {
            return name.to_owned();
        }
        let here = Here::find().await;
        let default = || self.records.default_branch().map(str::to_owned);
        let meant = match (
            name,
            here.as_ref().and_then(|here| here.without_remote(name, self.origin.as_ref().map(|origin| &origin.remote))),
        ) {
            ("HEAD" | "@", _) => match here {
                Some(here) => self.present_branch().await.map(|name| name.to_string()).or(here.branch),
                None => default(),
            },
            (_, Some("HEAD")) => default(),
            (_, short) => short.map(str::to_owned),
        };
        meant.unwrap_or_else(|| name.to_owned())
    }

    pub async fn understand_branch(&self, name: &str) -> RefName {
        full_ref(&self.understand(name).await)
    }

    /// Where the clone is on `branch`, at another commit than the remote.
    pub async fn warn_if_unpushed(&self, branch: &RefName) {
        let (Some(Origin { here, remote }), Some(tip)) = (&self.origin, self.records.tip(branch)) else { return };
        if self.present_branch().await.as_ref() == Some(branch)
            && let Some(head) = here.commit("HEAD").await.filter(|head| head != tip)
        {
            remark!(
                "warning: {remote} has {} at {}, and this clone has it at {}",
                name(branch),
                tip.short(),
                head.short()
            );
        }
    }

    pub async fn warn_of_no_runner(&self) {
        if let Some(why) = self.no_runner().await {
            remark!("warning: {}", text::line(&why, 1000));
        }
    }

    /// For a repository in which no runner has published.
    pub async fn no_runner(&self) -> Option<String> {
        if self.records.has_runners() {
            return None;
        }
        let remotes = self.records.remotes();
        let clone = match remotes.code.git_dir().filter(|dir| dir.ends_with(".git")) {
            Some(dir) => Here::at(&dir).await,
            None => None,
        };
        let advice = if let Some(clone) = clone
            && let Ok(remote) = clone.remote().await
        {
            format!("that is a clone: leave REPO out, or name its remote, {remote}")
        } else {
            "if its runner has --records, pass the same, or set git's knotless.records".to_owned()
        };
        let remote = self.origin.as_ref().map(|origin| format!(" (this clone's {})", origin.remote));
        Some(format!(
            "no runner has published anything in {}{}; {advice}",
            remotes.records(),
            remote.unwrap_or_default()
        ))
    }
}

/// The start of an id, for `--commit`.
pub async fn commit_prefix(given: &str) -> Result<String> {
    if given.len() >= 4 && given.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(given.to_lowercase());
    }
    if let Some(here) = Here::find().await
        && let Some(commit) = here.commit(given).await
    {
        return Ok(commit.to_string());
    }
    bail!("--commit takes at least 4 hexadecimal digits of a commit's id; for a name, use --ref")
}

/// For a line of output.
pub fn name(git_ref: &str) -> String {
    text::line(short_ref(git_ref), 300)
}
