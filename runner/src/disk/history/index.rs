//! The history in memory, so that listing it reads no file for each check.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use knotless_core::check::{Check, CheckId, Relations, Status};
use knotless_core::oid::short_ref;
use knotless_core::time::Timestamp;
use tokio::sync::broadcast::{self, error::TryRecvError};

use super::History;

/// What expiry, eviction or a person has removed is noticed within this.
const LIST_EVERY: Duration = Duration::from_secs(60);

/// What a list needs of a check.
#[derive(Clone)]
pub struct CheckSummary {
    /// See [`History::name`].
    pub name: String,
    pub repository: String,
    pub id: CheckId,
    pub status: Status,
    pub reason: String,
    pub created: Timestamp,
    /// Unless it is pending.
    pub ended: Option<Timestamp>,
    pub has_artifacts: bool,
    pub relations: Relations,
    /// It is another runner's, and has no page here.
    pub is_elsewhere: bool,
}

#[derive(Clone, Default)]
pub struct KeptChecks {
    by_end: Vec<Arc<CheckSummary>>,
    /// Most pages are about one commit.
    by_commit: Vec<Arc<CheckSummary>>,
}

pub struct Index {
    checks: Arc<KeptChecks>,
    listed: Option<Instant>,
    newly_kept: broadcast::Receiver<String>,
}

impl CheckSummary {
    pub fn new(name: String, repository: &str, check: &Check, relations: &Relations, ended: Option<Timestamp>) -> Self {
        Self {
            name,
            repository: repository.to_owned(),
            id: check.id.clone(),
            status: check.status,
            reason: check.reason.clone(),
            created: check.created,
            ended,
            has_artifacts: check.artifacts.is_some(),
            relations: relations.clone(),
            is_elsewhere: false,
        }
    }

    /// By its id or the start of it.
    pub fn is_at(&self, commit: &str) -> bool {
        self.id.target.commit.as_str().starts_with(commit)
    }

    /// By its full name or its short one.
    pub fn is_on(&self, git_ref: &str) -> bool {
        let own = &self.id.target.git_ref;
        git_ref == own.as_str() || git_ref == short_ref(own)
    }
}

impl KeptChecks {
    /// The last to end comes first.
    pub fn all(&self) -> impl Iterator<Item = &CheckSummary> {
        self.by_end.iter().rev().map(Arc::as_ref)
    }

    /// Those of the commits whose ids begin so.
    pub fn at<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a CheckSummary> {
        let first = self.by_commit.partition_point(|check| check.id.target.commit.as_str() < prefix);
        self.by_commit[first..].iter().map(Arc::as_ref).take_while(move |check| check.is_at(prefix))
    }

    fn retain(&mut self, keep: impl Fn(&String) -> bool) {
        self.by_end.retain(|check| keep(&check.name));
        self.by_commit.retain(|check| keep(&check.name));
    }

    fn add(&mut self, checks: Vec<Arc<CheckSummary>>) {
        self.by_end.extend(checks.iter().cloned());
        self.by_end.sort_by(|one, other| (one.ended, &one.name).cmp(&(other.ended, &other.name)));
        self.by_commit.extend(checks);
        self.by_commit.sort_by(|one, other| one.id.target.commit.cmp(&other.id.target.commit));
    }
}

impl Index {
    /// It reads nothing until it is asked.
    pub fn new(history: &History) -> Self {
        Self { checks: Arc::default(), listed: None, newly_kept: history.newly_kept.subscribe() }
    }

    pub fn checks(&mut self, history: &History) -> Arc<KeptChecks> {
        let mut changed = HashSet::new();
        loop {
            match self.newly_kept.try_recv() {
                Ok(name) => drop(changed.insert(name)),
                Err(TryRecvError::Lagged(_)) => self.listed = None,
                Err(TryRecvError::Empty | TryRecvError::Closed) => break,
            }
        }

        if self.listed.is_none_or(|listed| listed.elapsed() > LIST_EVERY) {
            self.listed = Some(Instant::now());
            let mut names: HashSet<_> = history.names().collect();
            Arc::make_mut(&mut self.checks).retain(|name| names.contains(name));
            for known in self.checks.all() {
                names.remove(&known.name);
            }
            changed.extend(names);
        }

        if !changed.is_empty() {
            let checks = Arc::make_mut(&mut self.checks);
            checks.retain(|name| !changed.contains(name));
            checks.add(changed.into_iter().filter_map(|name| history.summary(name)).map(Arc::new).collect());
        }
        self.checks.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use knotless_core::check::Target;

    use super::super::{EndedCheck, UNREAD_MAX};
    use super::*;

    fn keep(history: &History, workflow: &str, ended: u64) {
        let target = Target::push("refs/heads/main", &format!("{ended:0<40}").parse().unwrap());
        let id = CheckId { target, workflow: workflow.into(), attempt: 1 };
        let (check, ended) =
            (Check::queued(id, &"ci".into(), Timestamp::default()), Some(Timestamp::from_millis(ended)));
        let kept = EndedCheck { repository: "app".into(), check, ended, relations: Relations::default(), commit: None };
        history.keep(&kept).unwrap();
    }

    fn workflows(index: &mut Index, history: &History) -> Vec<String> {
        index.checks(history).all().map(|check| check.id.workflow.clone()).collect()
    }

    #[test]
    fn a_record_is_read_once_and_again_only_if_it_is_kept_again() {
        let state = tempfile::tempdir().unwrap();
        let history = History::new(state.path());
        keep(&history, "old", 5);
        keep(&history, "again", 1);
        let mut index = Index::new(&history);
        assert_eq!(workflows(&mut index, &history), ["old", "again"]);

        history.names().for_each(|name| fs::write(history.named(&name).unwrap().record(), "damaged").unwrap());
        keep(&history, "new", 7);
        keep(&history, "again", 10);
        index.listed = None;

        assert_eq!(workflows(&mut index, &history), ["again", "new", "old"]);
    }

    #[test]
    fn commits_are_found_by_the_start_of_their_ids() {
        let state = tempfile::tempdir().unwrap();
        let history = History::new(state.path());
        [31, 19, 25, 21].into_iter().for_each(|commit| keep(&history, &commit.to_string(), commit));
        let kept = Index::new(&history).checks(&history);

        let found = |prefix| kept.at(prefix).map(|check| check.id.workflow.as_str()).collect::<Vec<_>>().join(" ");

        assert_eq!(["2", "25", "22", "4", ""].map(found), ["21 25", "25", "", "", "19 21 25 31"]);
    }

    #[test]
    fn what_was_removed_goes_at_the_next_listing() {
        let state = tempfile::tempdir().unwrap();
        let history = History::new(state.path());
        let mut index = Index::new(&history);
        keep(&history, "evicted", 1);
        assert_eq!(workflows(&mut index, &history), ["evicted"]);

        history.evictable().for_each(|folder| fs::remove_dir_all(folder).unwrap());
        index.listed = None;

        assert_eq!(workflows(&mut index, &history), [""; 0]);
    }

    #[test]
    fn nothing_is_missed_while_nobody_looks() {
        let state = tempfile::tempdir().unwrap();
        let history = History::new(state.path());
        let mut index = Index::new(&history);
        index.checks(&history);

        keep(&history, "missed", 1);
        (0..UNREAD_MAX).for_each(|_| drop(history.newly_kept.send("0".to_owned())));

        assert_eq!(workflows(&mut index, &history), ["missed"]);
    }
}
