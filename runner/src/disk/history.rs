//! `runs/`: a folder for each check, with its log, its artifacts and, once it has ended, its record.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use knotless_core::check::{Check, CheckId};
use serde::{Deserialize, Serialize};

use crate::state::Format;
use crate::util;

const FORMAT: Format = Format { name: "knotless-run-check", version: 1 };
const KEPT_FOR: Duration = Duration::from_secs(14 * 24 * 3600);

pub struct History {
    dir: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Kept {
    pub repository: String,
    pub check: Check,
}

#[derive(Clone)]
pub struct RunDir(PathBuf);

impl History {
    pub fn new(state_dir: &Path) -> Self {
        Self { dir: state_dir.join("runs") }
    }

    /// A check's name in paths and in the status page's addresses.
    pub fn name(repository: &str, id: &CheckId) -> String {
        util::digest(&format!("{repository} {}", id.key()))
    }

    pub fn of(&self, repository: &str, id: &CheckId) -> RunDir {
        RunDir(self.dir.join(Self::name(repository, id)))
    }

    pub fn named(&self, name: &str) -> Option<RunDir> {
        (!name.is_empty() && name.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| RunDir(self.dir.join(name)))
    }

    /// The checks that have ended, newest first, each read only when it is reached.
    pub fn ended(&self) -> impl Iterator<Item = Kept> + use<> {
        self.by_age().into_iter().rev().filter_map(|(_, run)| run.kept())
    }

    pub fn expire(&self) {
        let expired = |(time, _): &(SystemTime, RunDir)| time.elapsed().is_ok_and(|age| age > KEPT_FOR);
        self.by_age().into_iter().take_while(expired).for_each(|(_, run)| util::remove_tree(&run.0));
    }

    /// A folder without a record belongs to a run that lasts, or whose log is still to be published.
    pub(super) fn evict(&self) -> Option<String> {
        let (_, oldest) = self.by_age().into_iter().find(|(_, run)| run.record().exists())?;
        fs::remove_dir_all(oldest.0).ok().map(|()| "the oldest run's log and artifacts".to_owned())
    }

    fn by_age(&self) -> Vec<(SystemTime, RunDir)> {
        let dated =
            util::entries(&self.dir).filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, RunDir(path))));
        let mut runs: Vec<_> = dated.collect();
        runs.sort_by_key(|(time, _)| *time);
        runs
    }
}

impl RunDir {
    pub fn create(&self) -> io::Result<()> {
        util::private_dir(&self.0)
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    pub fn artifacts(&self) -> PathBuf {
        self.0.join("artifacts.tar.zst")
    }

    pub fn kept(&self) -> Option<Kept> {
        FORMAT.read(&self.record()).ok().flatten()
    }

    pub fn keep(&self, kept: &Kept) -> io::Result<()> {
        self.create()?;
        knotless_host::atomic::write(&self.record(), &FORMAT.encode(kept), 0o600)
    }

    fn record(&self) -> PathBuf {
        self.0.join("check.json")
    }
}
