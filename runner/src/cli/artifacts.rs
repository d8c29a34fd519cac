//! `artifacts`: finding a run's archive, here or on a runner's status page.

mod unpack;

use std::fs::File;
use std::io::{Seek, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use futures::StreamExt;
use hyper::{Request, StatusCode};
use knotless_core::text;
use knotless_core::units::show_size;
use serde_json::json;

use self::unpack::unpack;
use super::here::Here;
use super::naming::{Repository, commit_prefix};
use super::refuse;
use super::table::{Cell, Format, Table};
use crate::awake::timeout;
use crate::disk::{History, Index};
use crate::http;
use crate::options::StateDir;
use crate::wanted_artifacts::{NoArtifacts, WantedArtifacts};

#[derive(Args)]
pub struct Artifacts {
    #[command(flatten)]
    repository: Repository,
    /// The checked commit, by its id or the start of it
    #[arg(long, value_name = "C")]
    commit: Option<String>,
    /// The latest checked commit of this branch or tag [default: in a clone, the present branch]
    #[arg(long = "ref", value_name = "R")]
    git_ref: Option<String>,
    /// The workflow's name [default: the one that kept artifacts]
    #[arg(long, value_name = "W")]
    workflow: Option<String>,
    /// Just this check, by the last part of its address on the status page
    #[arg(long, value_name = "ID", value_parser = check_name)]
    #[arg(conflicts_with_all = ["repository", "records", "commit", "git_ref", "workflow"])]
    check: Option<String>,
    /// Extract into this folder; without it, print each file's size and name
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The address of the runner's status page, where this is not its host
    #[arg(long, value_name = "URL")]
    from: Option<String>,
    /// Holds the token of the runner's --listen-token-file
    #[arg(long, value_name = "FILE", requires = "from")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    state: StateDir,
}

impl Artifacts {
    pub async fn run(self) -> Result<()> {
        let page = self.from.as_deref().map(http::base_url).transpose().context("--from")?;
        let archive = match (&page, &self.check) {
            (Some(page), Some(name)) => self.download(page, &format!("checks/{name}/artifacts.tar.zst")).await?,
            (Some(page), None) => self.download(page, &path_of(&self.wanted().await?)).await?,
            (None, Some(name)) => self.open(|history| named(history, name))?,
            (None, None) => {
                let wanted = self.wanted().await?;
                self.open(|history| named(history, &wanted.find(&Index::new(history).checks(history))?.name))?
            }
        };

        let mut table = Table::new(["SIZE", "NAME"]);
        let skipped = unpack(archive, self.out.as_deref(), |size, name| {
            table.add(
                [Cell::of(size).or_briefly(show_size(size)), Cell::new(name, 4096)],
                json!({ "name": name, "bytes": size }),
            );
        });
        table.print(self.format);
        let skipped = skipped.context("cannot read the artifacts")?;
        if !skipped.is_empty() {
            refuse!(
                "left out what leads outside the folder, is no file, or cannot be written: {}",
                text::line(&text::some_of(&skipped), 2000)
            );
        }
        Ok(())
    }

    /// The repository itself is not asked, since the runner's host may have no credentials at hand.
    async fn wanted(&self) -> Result<WantedArtifacts> {
        let (remotes, origin) = self.repository.locate().await?;
        let given = self.git_ref.as_deref().or(origin.as_ref().filter(|_| self.commit.is_none()).map(|_| "HEAD"));
        let (git_ref, revision) = match (given, Here::find().await) {
            (Some("HEAD" | "@"), Some(here)) => (here.branch.clone(), here.branch.is_none().then_some("HEAD")),
            (Some(name), Some(here)) => match here.without_remote(name, origin.as_ref().map(|origin| &origin.remote)) {
                Some("HEAD") => (None, Some(name)),
                short => (Some(short.unwrap_or(name).to_owned()), None),
            },
            (name, _) => (name.map(str::to_owned), None),
        };
        let commit = match self.commit.as_deref().or(revision) {
            Some(commit) => Some(commit_prefix(commit).await?),
            None => None,
        };
        if commit.is_none() && git_ref.is_none() {
            bail!("give --commit or --ref, or run this on a branch, without REPO");
        }
        Ok(WantedArtifacts { repository: remotes.code.to_string(), commit, git_ref, workflow: self.workflow.clone() })
    }

    fn open(&self, find: impl FnOnce(&History) -> Result<PathBuf, NoArtifacts>) -> Result<File> {
        let dir = self.state.path()?;
        match find(&History::new(&dir)) {
            Ok(path) => File::open(&path).with_context(|| format!("cannot read {}", path.display())),
            Err(why @ NoArtifacts::NoRun(_)) => refuse!(
                "{} holds {why}\n  artifacts stay on the runner's host for 14 days: run this there, with its --state-dir, \
                 or pass --from with its status page",
                dir.display()
            ),
            Err(why) => refuse!("{why}"),
        }
    }

    async fn download(&self, page: &str, path: &str) -> Result<File> {
        let mut request = Request::get(format!("{page}/{path}"));
        if let Some(path) = &self.token_file {
            let token = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
            request =
                request.header("authorization", format!("Bearer {}", token.trim_start_matches('\u{feff}').trim()));
        }
        let request = request.body(String::new()).ok().context("--token-file must hold one word")?;
        let (head, body) = http::send(request).await.with_context(|| format!("cannot reach {page}"))?.into_parts();

        if head.status != StatusCode::OK {
            let said = timeout(http::ANSWER_WITHIN, axum::body::to_bytes(body, 4096)).await.ok().and_then(Result::ok);
            let said = text::line(String::from_utf8_lossy(&said.unwrap_or_default()).trim(), 600);
            match head.status {
                StatusCode::NOT_FOUND => refuse!("{page} has no such artifacts: {said}"),
                StatusCode::UNAUTHORIZED => {
                    refuse!("{page} wants its token; pass --token-file with that of --listen-token-file")
                }
                status => bail!("{page} answers {status}: {said}"),
            }
        }
        let (mut file, mut pieces) = (tempfile::tempfile()?, body.into_data_stream());
        while let Some(piece) =
            timeout(http::ANSWER_WITHIN, pieces.next()).await.ok().context("the download has stalled")?
        {
            file.write_all(&piece.context("the download broke off")?).context("cannot write a temporary file")?;
        }
        file.rewind()?;
        Ok(file)
    }
}

fn check_name(given: &str) -> Result<String, &'static str> {
    let is_name = !given.is_empty() && given.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_name.then(|| given.to_ascii_lowercase()).ok_or("expected the hexadecimal digits after /checks/")
}

fn named(history: &History, name: &str) -> Result<PathBuf, NoArtifacts> {
    let no_run = || NoArtifacts::NoRun(name.to_owned());
    let run = history.named(name).ok_or_else(no_run)?;
    match run.artifacts() {
        path if path.exists() => Ok(path),
        _ => Err(run.kept().map_or_else(no_run, |kept| NoArtifacts::NoneKept(kept.check.id.to_string()))),
    }
}

/// On a status page.
fn path_of(WantedArtifacts { repository, commit, git_ref, workflow }: &WantedArtifacts) -> String {
    let mut path = format!("artifacts.tar.zst?repository={}", http::encode(repository));
    for (name, value) in [("commit", commit), ("ref", git_ref), ("workflow", workflow)] {
        path.extend(value.iter().map(|value| format!("&{name}={}", http::encode(value))));
    }
    path
}
