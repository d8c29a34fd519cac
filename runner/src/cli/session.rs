//! A command's view of a repository.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use knotless_core::backoff::Backoff;
use knotless_core::ledger::{Ledger, Pull};
use knotless_core::oid::Oid;
use knotless_core::record::{self, Authority};
use knotless_core::request::Action;
use knotless_core::text;
use knotless_core::trust::Trust;
use tempfile::TempDir;

use super::refuse;
use super::signer::Signer;
use super::terminal::remark;
use crate::forge::Forge;
use crate::git::{Git, Pushed, Remote};
use crate::util;

#[derive(Args)]
pub struct Repository {
    /// The repository: a path or any git URL
    #[arg(value_name = "REPO")]
    repository: String,
    /// Where its records are kept, if the runner was given --records
    #[arg(long, value_name = "URL")]
    records: Option<String>,
}

pub struct Session {
    pub forge: Forge,
    /// Refs to fetch besides the default branch and the records.
    pub also: Vec<String>,
    trust_blob: Option<Option<Oid>>,
    /// Why the trust file cannot be used.
    pub broken_trust: Option<String>,
    ledger: Ledger,
    /// The mirror's folder, unless it is the cached one.
    scratch: Option<TempDir>,
}

impl Repository {
    /// A local repository is read in place. A remote one is mirrored in the user's cache folder, if there is one.
    pub async fn open(&self) -> Result<Session> {
        let (code, records) = (Remote::new(&self.repository)?, self.records.as_deref().map(Remote::new).transpose()?);
        let local = [Some(&code), records.as_ref()].into_iter().flatten().all(|remote| remote.git_dir().is_some());
        let name = util::digest(&format!("{code} {}", records.as_ref().unwrap_or(&code)));
        let cached = util::xdg_dir("XDG_CACHE_HOME", ".cache").filter(|_| !local).and_then(|cache| {
            let dir = cache.join(name);
            util::private_dir(&dir).and_then(|()| File::create(dir.join("turn"))).ok().map(|_| dir)
        });
        let (dir, scratch) = match cached {
            Some(dir) => (dir, None),
            None => {
                let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
                (scratch.path().to_owned(), Some(scratch))
            }
        };
        let forge =
            Forge::new(Git { dir, interactive: true }, code, records, Authority { trust: Trust::Absent, own: None });
        let forge = if local { forge.borrowing() } else { forge };
        let (also, trust_blob, broken_trust, ledger) = Default::default();
        let mut session = Session { forge, also, trust_blob, broken_trust, ledger, scratch };
        session.refresh().await?;
        if session.scratch.is_none() {
            session.forge.housekeeping().await;
        }
        Ok(session)
    }
}

impl Session {
    pub async fn refresh(&mut self) -> Result<()> {
        let (_turn, also) = (self.take_turn()?, self.also.iter().map(String::as_str).collect::<Vec<_>>());
        let looked = self.forge.look_as_reader(&also).await;
        looked.with_context(|| format!("cannot read the repository {}", self.forge.code))?;
        let blob = self.forge.trust_blob().await?;
        if self.trust_blob.as_ref() != Some(&blob) {
            let trust = self.forge.read_trust(blob.as_ref()).await?;
            self.broken_trust = trust.as_ref().err().cloned();
            self.broken_trust.iter().for_each(|why| remark!("warning: {}", text::line(why, 600)));
            self.forge.set_trust(trust.unwrap_or(Trust::Absent));
            (self.trust_blob, self.ledger) = (Some(blob), Ledger::default());
        }
        Ok(())
    }

    /// Other commands may share the cached mirror. The turn lasts until the result is dropped.
    pub fn take_turn(&self) -> Result<Option<File>> {
        if self.scratch.is_some() {
            return Ok(None);
        }
        let file = File::open(self.forge.git.dir.join("turn"))?;
        file.lock()?;
        Ok(Some(file))
    }

    pub async fn ledger(&mut self) -> Result<&Ledger> {
        let head = self.forge.requests_head().cloned();
        if self.forge.catch_up(&mut self.ledger, head.as_ref()).await?.is_none() {
            // A command has no memory to defend; reporting a rewind is the runner's job.
            self.ledger = Ledger::default();
            self.forge.catch_up(&mut self.ledger, head.as_ref()).await?;
        }
        Ok(&self.ledger)
    }

    pub async fn pull(&mut self, number: u64) -> Result<Pull> {
        match self.ledger().await?.pulls.get(&number) {
            Some(pull) => Ok(pull.clone()),
            None => refuse!("there is no pull #{number}"),
        }
    }

    pub async fn open_pull(&mut self, number: u64) -> Result<Pull> {
        let pull = self.pull(number).await?;
        if !pull.is_open() {
            refuse!("pull #{number} is closed or merged");
        }
        Ok(pull)
    }

    /// A full name, or a branch's or a tag's short one.
    pub fn resolve(&self, name: &str) -> Option<(String, Oid)> {
        let candidates = [name.to_owned(), format!("refs/heads/{name}"), format!("refs/tags/{name}")];
        candidates.into_iter().find_map(|name| self.forge.tip(&name).cloned().map(|commit| (name, commit)))
    }

    /// Appends the request that `make` makes of the ledger, again and again while others get in first.
    pub async fn submit(
        &mut self,
        signer: Option<&Signer>,
        make: impl Fn(&Ledger) -> Result<Action>,
    ) -> Result<Action> {
        let mut backoff = Backoff::new(Duration::from_millis(64), Duration::from_secs(1));
        for _ in 0..30 {
            let ledger = self.ledger().await?;
            let request = Forge::request(ledger, make(ledger)?);
            let repository = self.forge.authority().repository();
            let text = match signer {
                Some(signer) => signer.sign(&request, repository).await?,
                None => record::payload(&request, repository, None),
            };
            match self.forge.append(request.parent.as_ref(), &text).await? {
                Pushed::Done => return Ok(request.action),
                Pushed::Refused(why) => refuse!(
                    "{} refuses the request: {why}\n  where it takes no refs under refs/knotless/, pass the runner's --records URL",
                    self.forge.records()
                ),
                Pushed::Stale => {
                    // A random part of the pause, so that rivals fall out of step.
                    tokio::time::sleep(backoff.next_pause() * u32::from(util::random::<1>()[0]) / 255).await;
                    self.refresh().await?;
                }
            }
        }
        bail!("the requests of {} keep changing under this command; try again", self.forge.records())
    }
}
