//! A command's view of a repository.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use knotless_core::backoff::Backoff;
use knotless_core::engine::Pushed;
use knotless_core::ledger::{Ledger, Pull};
use knotless_core::names::RefName;
use knotless_core::oid::Oid;
use knotless_core::record::{self, Profile};
use knotless_core::request::Action;
use knotless_core::text;
use knotless_core::trust::Trust;
use tempfile::TempDir;

use super::naming::Origin;
use super::refuse;
use super::signer::Signer;
use super::terminal::remark;
use crate::mirror::{Mirror, Owner};
use crate::records::{self, Reader, Remotes};
use crate::util;

pub struct Session {
    pub records: Reader,
    /// Unless the repository was given by its address.
    pub origin: Option<Origin>,
    trust_blob: Option<Option<Oid>>,
    /// Why the trust file cannot be used.
    broken_trust: Option<String>,
    ledger: Ledger,
    /// The mirror's folder, unless it is the cached one.
    scratch: Option<TempDir>,
}

impl Session {
    /// A local repository is read in place. A remote one is mirrored in the user's cache folder, if there is one.
    pub async fn open(remotes: Remotes, origin: Option<Origin>) -> Result<Self> {
        let is_local = [&remotes.code, remotes.records()].iter().all(|remote| remote.git_dir().is_some());

        let (dir, scratch) = match if is_local { None } else { cache_dir(&remotes) } {
            Some(dir) => (dir, None),
            None => {
                let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
                (scratch.path().to_owned(), Some(scratch))
            }
        };
        let owner = if is_local { Owner::Borrower(remotes.local_dirs()) } else { Owner::Commands };
        let records = Reader::new(Mirror::new(dir, remotes.code.to_string(), owner), remotes);

        let mut session =
            Self { records, origin, trust_blob: None, broken_trust: None, ledger: Ledger::default(), scratch };
        session.refresh().await?;
        if session.scratch.is_none() {
            session.records.pack_mirror().await?;
        }
        Ok(session)
    }

    pub async fn refresh(&mut self) -> Result<()> {
        self.records.look().await?;
        let blob = self.records.trust_blob().await?;
        if self.trust_blob.as_ref() == Some(&blob) {
            return Ok(());
        }

        let trust = self.records.trust(blob.as_ref()).await?;
        self.broken_trust = trust.as_ref().err().cloned();
        if let Some(why) = &self.broken_trust {
            remark!("warning: {}", text::line(why, 600));
        }
        self.records.authority.trust = trust.unwrap_or(Trust::Absent);
        self.trust_blob = Some(blob);
        self.ledger = Ledger::default();
        Ok(())
    }

    /// Or why the trust file cannot be used.
    pub fn trust(&self) -> Result<&Trust, &str> {
        self.broken_trust.as_deref().map_or(Ok(&self.records.authority.trust), Err)
    }

    pub async fn ledger(&mut self) -> Result<&Ledger> {
        self.records.catch_up(&mut self.ledger).await?;
        Ok(&self.ledger)
    }

    /// Those of the runners that have not gone silent.
    pub async fn live_profiles(&mut self) -> Result<Vec<Profile>> {
        let mut profiles = self.records.profiles().await?;
        profiles.retain(|profile| profile.alive_until >= util::now());
        Ok(profiles)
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
    pub fn resolve(&self, name: &str) -> Option<(RefName, Oid)> {
        let candidates = [name.to_owned(), format!("refs/heads/{name}"), format!("refs/tags/{name}")];
        candidates.into_iter().find_map(|name| self.records.tip(&name).cloned().map(|commit| (name.into(), commit)))
    }

    /// Brings the commits of these refs, which a command does not need as a rule.
    pub async fn fetch(&mut self, refs: &[&RefName]) -> Result<()> {
        self.records.also.extend(refs.iter().copied().cloned());
        self.refresh().await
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
            let request = records::request(ledger.head.clone(), make(ledger)?);
            let repository = self.records.authority.repository();
            let text = match signer {
                Some(signer) => signer.sign(&request, repository).await?,
                None => record::payload(&request, repository, None),
            };
            match self.records.append(request.parent.as_ref(), &text).await? {
                Pushed::Done => {
                    self.warn_of_no_runner().await;
                    return Ok(request.action);
                }
                Pushed::Refused(why) => refuse!(
                    "{} refuses the request: {why}\n  where it takes no refs under refs/knotless/, pass the runner's --records URL",
                    self.records.remotes().records()
                ),
                Pushed::Failed(why) => bail!(why),
                Pushed::Stale => {
                    // A random part of the pause, so that rivals fall out of step.
                    tokio::time::sleep(backoff.next_pause() * u32::from(util::random::<1>()[0]) / 255).await;
                    self.refresh().await?;
                }
            }
        }
        bail!("the requests of {} keep changing under this command; try again", self.records.remotes().records())
    }
}

/// `None` if it cannot be written to.
fn cache_dir(remotes: &Remotes) -> Option<PathBuf> {
    let name = util::digest(&format!("{} {}", remotes.code, remotes.records()));
    let dir = util::xdg_dir("XDG_CACHE_HOME", ".cache")?.join(name);
    util::private_dir(&dir).and_then(|()| tempfile::tempfile_in(&dir)).ok().map(|_| dir)
}
