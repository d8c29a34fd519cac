//! What one repository's task, its effects and its runs share.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use knotless_core::cause::Cause;
use knotless_core::check::CheckId;
use knotless_core::engine::{Look, RepoStatus, SecretScope, Settings};
use knotless_core::record::PageAddress;
use knotless_core::text::shell_word;
use notify::{RecommendedWatcher, RecursiveMode};
use tokio::sync::{Notify, watch};

use super::commits::RecentCommits;
use super::runner::Runner;
use crate::disk::RunDir;
use crate::mirror::{Mirror, Owner};
use crate::records::{self, Fingerprint, OwnRecords, Records, Remotes};
use crate::secrets::{Granted, SecretSources};
use crate::status::RepoView;
use crate::util::{self, host_failure, lock};

pub struct Repository {
    pub runner: Arc<Runner>,
    /// Its key in the state, and its name in logs.
    pub name: String,
    pub own: OwnRecords,
    /// Asks for a sweep.
    pub poke: Arc<Notify>,
    pub status: watch::Sender<Arc<RepoStatus>>,
    /// Held while its engine is at work, for the watchdog to see.
    pub deciding: Mutex<()>,
    pub commits: RecentCommits,
    last_look: Mutex<Option<(Fingerprint, Arc<Look>)>>,
}

impl Repository {
    pub fn new(runner: &Arc<Runner>, remotes: Remotes) -> Self {
        let name = remotes.code.to_string();
        let disk = &runner.context.disk;
        let mirror = Mirror::new(disk.mirror(&name), name.clone(), Owner::Runner(disk.clone()));
        Self {
            own: OwnRecords::new(Records::new(mirror, remotes), runner.name.clone(), runner.keys.clone()),
            runner: runner.clone(),
            name,
            poke: Arc::default(),
            status: watch::Sender::default(),
            deciding: Mutex::default(),
            commits: RecentCommits::default(),
            last_look: Mutex::default(),
        }
    }

    pub fn mirror(&self) -> &Mirror {
        &self.own.records.mirror
    }

    pub fn remotes(&self) -> &Remotes {
        &self.own.records.remotes
    }

    pub fn run_dir(&self, id: &CheckId) -> RunDir {
        self.runner.context.disk.history.of(&self.name, id)
    }

    pub fn view(self: &Arc<Self>) -> RepoView {
        let (name, slug) = (self.name.clone(), self.remotes().code.slug());
        RepoView { name, slug, latest: self.status.subscribe(), commits: self.clone() }
    }

    pub fn settings(&self) -> Settings {
        let Runner { name, keys, flags, .. } = &*self.runner;
        let remotes = self.remotes();
        let keeper = shell_word(&remotes.records().to_string()).to_string();
        let records_flag = if remotes.elsewhere.is_some() { format!(" --records {keeper}") } else { String::new() };
        let mirror = self.mirror().git.dir.to_string_lossy();

        Settings {
            runner: name.clone(),
            key: keys.public.clone(),
            repository: self.name.clone(),
            address: format!("{}{records_flag}", shell_word(&self.name)),
            restore_command: format!("git -C {} push --force {keeper}", shell_word(&mirror)),
            requests_ref: records::REQUESTS,
            recipient: keys.recipient(&remotes.code),
            is_local: remotes.records().is_local(),
            sandboxes_last: !self.runner.context.backend.runs_on_host(),
            channels: self.runner.reporter.channels(&remotes.code),
            page: flags.public_url.clone().map(|url| PageAddress { url, repository: self.name.clone() }),
            pulls: flags.pulls,
            once: flags.once,
            batch_max: flags.batch_max.into(),
            sweep: flags.sweep,
            claim_timeout: flags.claim_timeout,
            start_timeout: flags.sandbox.start_timeout,
            agent_timeout: flags.sandbox.agent_timeout,
            seed: u64::from_le_bytes(util::random()),
        }
    }

    /// Starts no process while a local repository's refs are untouched.
    pub async fn look(&self) -> Result<Arc<Look>> {
        self.runner.disk_gauge.measure().await;

        let fingerprint = self.remotes().fingerprint();
        let last = lock(&self.last_look).clone();
        if let Some((_, look)) = last.filter(|(then, _)| Some(*then) == fingerprint && self.mirror().is_ready()) {
            return Ok(look);
        }

        *lock(&self.last_look) = None;
        let look = Arc::new(self.own.look().await?);
        // What did not fit may fit later.
        *lock(&self.last_look) = fingerprint.filter(|_| look.unfetched.is_empty()).zip(Some(look.clone()));
        Ok(look)
    }

    /// It reads a file and opens sealed values, so it goes to the blocking pool.
    pub async fn grant(self: &Arc<Self>, scope: SecretScope) -> Result<Granted, Cause> {
        if scope.names().is_empty() {
            return Ok(Granted::new());
        }

        let this = self.clone();
        let granted = tokio::task::spawn_blocking(move || {
            let Runner { secrets, keys, .. } = &*this.runner;
            SecretSources { repository: &this.remotes().code, file: secrets, keys, scope: &scope }.grant()
        });
        granted.await.map_err(|error| host_failure("cannot open the secrets", &error))?
    }

    /// Pokes when a local repository's refs move, until the result is dropped.
    pub fn watch_refs(&self) -> Option<RecommendedWatcher> {
        let dirs = self.remotes().local_dirs();
        if dirs.is_empty() {
            return None;
        }

        let own = [self.own.checks_ref.clone(), self.own.logs_ref.clone()];
        let is_news = move |path: &PathBuf| {
            path.extension().is_none_or(|extension| extension != "lock") && !own.iter().any(|name| path.ends_with(name))
        };
        let poke = self.poke.clone();
        let folders = dirs
            .into_iter()
            .flat_map(|dir| [(dir.join("refs"), RecursiveMode::Recursive), (dir, RecursiveMode::NonRecursive)]);
        util::watch_folders(folders, move |paths| {
            if paths.iter().any(&is_news) {
                poke.notify_one();
            }
        })
    }
}
