//! `runs/`: a folder for each check, with its log, its artifacts and, once it has ended, its record.

mod index;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use knotless_core::cause::Kind;
use knotless_core::check::{Check, CheckId, Relations};
use knotless_core::time::{self, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

pub use self::index::{CheckSummary, Index, KeptChecks};
use crate::format::Format;
use crate::util;

const FORMAT: Format = Format { name: "knotless-run-check", version: 1 };
const KEPT_FOR: Duration = Duration::from_secs(14 * 24 * 3600);
/// An index that has missed more new checks than this lists the folder again.
const UNREAD_MAX: usize = 256;

pub struct History {
    dir: PathBuf,
    /// Their names.
    newly_kept: broadcast::Sender<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct EndedCheck {
    pub repository: String,
    pub check: Check,
    /// The first release kept none of the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Timestamp>,
    #[serde(flatten)]
    pub relations: Relations,
    /// The mirror may lose the commit before the check expires.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitSummary>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CommitSummary {
    pub subject: String,
    pub author: String,
}

#[derive(Clone)]
pub struct RunDir(PathBuf);

impl History {
    pub fn new(state_dir: &Path) -> Self {
        Self { dir: state_dir.join("runs"), newly_kept: broadcast::Sender::new(UNREAD_MAX) }
    }

    /// A check's name in paths and in the status page's addresses.
    pub fn name(repository: &str, id: &CheckId) -> String {
        util::digest(&format!("{repository} {}", id.key()))
    }

    /// Its page, on a status page at `base`.
    pub fn address(base: &str, repository: &str, id: &CheckId) -> String {
        format!("{base}/checks/{}", Self::name(repository, id))
    }

    pub fn of(&self, repository: &str, id: &CheckId) -> RunDir {
        RunDir(self.dir.join(Self::name(repository, id)))
    }

    pub fn named(&self, name: &str) -> Option<RunDir> {
        (!name.is_empty() && name.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| RunDir(self.dir.join(name)))
    }

    pub fn keep(&self, kept: &EndedCheck) -> io::Result<()> {
        let name = Self::name(&kept.repository, &kept.check.id);
        let run = RunDir(self.dir.join(&name));
        run.create()?;
        knotless_host::atomic::write(&run.record(), &FORMAT.encode(kept), 0o600)?;
        // There is no index without a status page.
        let _ = self.newly_kept.send(name);
        Ok(())
    }

    fn names(&self) -> impl Iterator<Item = String> + use<> {
        util::entries(&self.dir).filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()))
    }

    fn summary(&self, name: String) -> Option<CheckSummary> {
        let EndedCheck { repository, check, ended, relations, .. } = self.named(&name)?.kept()?;
        let spans = check.timeline.iter().map(|span| span.duration_ms);
        let took = spans.chain(check.steps.iter().map(|step| step.duration_ms)).fold(0, u64::saturating_add);
        let ended = ended.unwrap_or(check.created + Duration::from_millis(took));
        Some(CheckSummary::new(name, &repository, &check, &relations, Some(ended)))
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

    /// Dates the log of a quiet run, so that a kill leaves a trace of when it came.
    pub fn mark_alive(&self) {
        let _ = fs::File::open(self.log()).and_then(|log| log.set_modified(SystemTime::now()));
    }

    /// For a check that is being closed, perhaps a second time, or long after its runner was killed. Ask before its
    /// log is signed off.
    pub fn end_time(&self, check: &Check) -> Timestamp {
        let earlier = self.kept().filter(|kept| kept.check.created == check.created).and_then(|kept| kept.ended);
        let was_cut_off = check.was_started() && check.cause == Some(Kind::RunnerStopped);
        earlier.or_else(|| self.last_alive().filter(|_| was_cut_off)).unwrap_or_else(util::now)
    }

    fn last_alive(&self) -> Option<Timestamp> {
        let modified = self.log().metadata().and_then(|log| log.modified()).ok()?;
        Some(Timestamp::from_millis(time::millis(modified.duration_since(SystemTime::UNIX_EPOCH).ok()?)))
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
