//! `runs/`: a folder for each check, with its log, its artifacts and, once it has ended, its record.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use knotless_core::check::{Check, CheckId};
use serde::{Deserialize, Serialize};

use crate::format::Format;
use crate::util;

const FORMAT: Format = Format { name: "knotless-run-check", version: 1 };
const KEPT_FOR: Duration = Duration::from_secs(14 * 24 * 3600);

pub struct History {
    dir: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct EndedCheck {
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
    pub fn ended(&self) -> impl Iterator<Item = EndedCheck> + use<> {
        self.by_age().into_iter().rev().filter_map(|(_, run)| run.kept())
    }

    /// At most hourly, however often a runner starts: it looks at every folder.
    pub fn expire(&self) {
        let stamp = self.dir.with_extension("expired");
        let last = stamp.metadata().and_then(|stamp| stamp.modified());
        if last.is_ok_and(|last| last.elapsed().is_ok_and(|age| age < Duration::from_secs(3500))) {
            return;
        }
        let _ = fs::File::create(stamp).and_then(|stamp| stamp.set_modified(SystemTime::now()));

        let expired = |(time, _): &(SystemTime, RunDir)| time.elapsed().is_ok_and(|age| age > KEPT_FOR);
        for (_, run) in self.by_age().into_iter().take_while(expired) {
            util::remove_tree(&run.0);
        }
    }

    /// The oldest first. A folder without a record belongs to a run that lasts. A log that is still to be published is
    /// not spared: it may be the very thing that leaves no room to publish it.
    pub(super) fn evictable(&self) -> impl Iterator<Item = PathBuf> + use<> {
        self.by_age().into_iter().filter(|(_, run)| run.record().exists()).map(|(_, run)| run.0)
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

    /// The end of a log that is over half its limit, while its run lasts.
    pub fn log_tail(&self) -> PathBuf {
        self.0.join("log.tail")
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.0.join("checkpoint.json")
    }

    /// Once the run can no longer be resumed.
    pub fn forget_checkpoint(&self) {
        let _ = fs::remove_file(self.checkpoint());
        let _ = fs::remove_file(self.log_tail());
    }

    pub fn artifacts(&self) -> PathBuf {
        self.0.join("artifacts.tar.zst")
    }

    pub fn kept(&self) -> Option<EndedCheck> {
        FORMAT.read(&self.record()).ok().flatten()
    }

    pub fn keep(&self, kept: &EndedCheck) -> io::Result<()> {
        self.create()?;
        knotless_host::atomic::write(&self.record(), &FORMAT.encode(kept), 0o600)
    }

    fn record(&self) -> PathBuf {
        self.0.join("check.json")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_and_artifacts_go_after_fourteen_days() {
        let state = tempfile::tempdir().unwrap();
        let history = History::new(state.path());
        let runs = [13, 15].map(|days| {
            let run = history.named(&days.to_string()).unwrap();
            run.create().unwrap();
            let time = SystemTime::now() - Duration::from_secs(days * 24 * 3600);
            fs::File::open(&run.0).unwrap().set_modified(time).unwrap();
            run
        });

        history.expire();

        assert_eq!(runs.map(|run| run.0.exists()), [true, false]);
    }
}
