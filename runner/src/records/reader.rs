//! A command's view of the records, judged by the default branch's trust file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use knotless_core::check::{Check, CheckId};
use knotless_core::engine::{Pushed, Requests, Workflows, guess_default_branch};
use knotless_core::ledger::Ledger;
use knotless_core::names::{RefName, RunnerName};
use knotless_core::oid::Oid;
use knotless_core::record::{self, Authority, Checks, Ignored, Profile, Verification};
use knotless_core::request::{Action, Request};
use knotless_core::time::Timestamp;
use knotless_core::trust::Trust;
use knotless_core::workflow::Parsed;

use super::look::{RemoteRefs, Wanted};
use super::{LOGS, REQUESTS, Records, Remotes};
use crate::mirror::Mirror;

pub struct Reader {
    records: Records,
    refs: RemoteRefs,
    default_branch: Option<RefName>,
    /// Refs to fetch besides the default branch and the records.
    pub also: Vec<RefName>,
    pub authority: Authority,
}

/// What all runners have recorded of one commit.
#[derive(Default)]
pub struct FoundChecks {
    pub verified: Vec<Check>,
    /// With no trust file.
    pub unverified: Vec<Check>,
    pub ignored: Vec<(RunnerName, Ignored)>,
}

impl FoundChecks {
    pub fn shown(&self) -> impl Iterator<Item = &Check> {
        self.verified.iter().chain(&self.unverified)
    }
}

impl Reader {
    pub fn new(mirror: Mirror, remotes: Remotes) -> Self {
        Self {
            records: Records::new(mirror, remotes),
            refs: RemoteRefs::default(),
            default_branch: None,
            also: Vec::new(),
            authority: Authority { trust: Trust::Absent, own: None },
        }
    }

    pub async fn look(&mut self) -> Result<()> {
        let _turn = self.records.mirror.take_turn()?;
        let looked = self.records.look(Wanted::ByCommand { also: &self.also }).await;
        self.refs = looked.with_context(|| format!("cannot read the repository {}", self.remotes().code))?;
        self.default_branch = guess_default_branch(self.refs.head.as_ref(), &self.refs.tips);
        Ok(())
    }

    pub async fn pack_mirror(&self) -> Result<()> {
        let _turn = self.records.mirror.take_turn()?;
        self.records.mirror.pack().await;
        Ok(())
    }

    pub fn remotes(&self) -> &Remotes {
        &self.records.remotes
    }

    pub fn default_branch(&self) -> Option<&str> {
        self.default_branch.as_deref()
    }

    pub fn refs(&self) -> impl Iterator<Item = &RefName> {
        self.refs.tips.keys()
    }

    pub fn tip(&self, git_ref: &str) -> Option<&Oid> {
        self.refs.tips.get(git_ref)
    }

    /// The blob of the default branch's trust file.
    pub async fn trust_blob(&mut self) -> Result<Option<Oid>> {
        self.read(async |this| match this.default_branch().and_then(|branch| this.tip(branch)) {
            Some(tip) => this.records.mirror.trust_blob(tip).await,
            None => Ok(None),
        })
        .await
    }

    /// The inner error is the file's.
    pub async fn trust(&mut self, blob: Option<&Oid>) -> Result<Result<Trust, String>> {
        let Some(blob) = blob else { return Ok(Ok(Trust::Absent)) };
        self.read(async |this| this.records.mirror.trust(blob).await).await
    }

    pub async fn workflows(&mut self, commit: &Oid) -> Result<Arc<Vec<Parsed>>> {
        match self.read(async |this| this.records.mirror.workflows(commit).await).await? {
            Workflows::Found(files) => Ok(files),
            Workflows::NotACommit => Ok(Arc::default()),
            Workflows::Missing => anyhow::bail!("the commit {commit} is no longer in the mirror"),
        }
    }

    /// As `NAME <EMAIL>`.
    pub async fn author(&mut self, commit: &Oid) -> Result<String> {
        let log = ["log", "-1", "--format=%an <%ae>", commit.as_str()];
        self.read(async |this| this.records.mirror.git.call(log).text().await).await
    }

    pub async fn checks(&mut self, commit: &Oid) -> Result<FoundChecks> {
        self.read(async |this| {
            let mut found = FoundChecks::default();
            for (runner, head) in this.refs.checks() {
                for record in this.records.checks(&head, commit).await? {
                    match record.and_then(|opened| this.authority.checks(&runner, &opened)) {
                        Ok((checks, Verification::Verified)) => found.verified.extend(checks),
                        Ok((checks, Verification::Unverified)) => found.unverified.extend(checks),
                        Err(why) => found.ignored.push((runner.clone(), why)),
                    }
                }
            }

            // The path is not signed, so a record may have been moved here from another commit's.
            found.verified.retain(|check| check.id.target.commit == *commit);
            found.unverified.retain(|check| check.id.target.commit == *commit);
            Ok(found)
        })
        .await
    }

    /// The checked commits whose ids begin so.
    pub async fn checked_commits(&mut self, prefix: &str) -> Result<BTreeSet<Oid>> {
        self.read(async |this| {
            let mut commits = BTreeSet::new();
            for head in this.refs.checks().values() {
                let files = this.records.mirror.objects.folder(head, prefix.get(..2).unwrap_or_default()).await?;
                let matching = files.iter().filter(|file| file.name.starts_with(prefix));
                commits.extend(matching.filter_map(|file| file.name.parse::<Oid>().ok()));
            }
            Ok(commits)
        })
        .await
    }

    /// Those that count, or with no trust file anyone's.
    pub async fn profiles(&mut self) -> Result<Vec<Profile>> {
        Ok(self
            .all_profiles()
            .await?
            .into_iter()
            .filter_map(|(profile, why)| why.is_none().then_some(profile))
            .collect())
    }

    /// Each with why it does not count, if it does not.
    pub async fn all_profiles(&mut self) -> Result<Vec<(Profile, Option<Ignored>)>> {
        self.read(async |this| {
            let mut profiles = Vec::new();
            for (runner, head) in this.refs.checks() {
                if let Some(opened) = this.records.profile(&head).await?.filter(|opened| opened.body.runner == runner) {
                    let why = this.authority.runner(&runner, &opened).err();
                    profiles.push((opened.body, why));
                }
            }
            Ok(profiles)
        })
        .await
    }

    pub fn has_runners(&self) -> bool {
        !self.refs.checks().is_empty()
    }

    /// The commits with a check that `is_wanted`, by the newest such, which comes first. No signature is looked at.
    pub async fn commits_by_age(&mut self, is_wanted: impl Fn(&Check) -> bool) -> Result<Vec<(Timestamp, Oid)>> {
        self.read(async |this| {
            let (objects, mut newest) = (&this.records.mirror.objects, BTreeMap::<Oid, Timestamp>::new());
            for head in this.refs.checks().values() {
                for folder in 0..=u8::MAX {
                    for file in objects.folder(head, &format!("{folder:02x}")).await? {
                        let bytes = objects.content(&file, record::MAX_BYTES).await?.unwrap_or_default();
                        for check in
                            record::peek::<Checks>(&bytes).unwrap_or_default().0.iter().filter(|check| is_wanted(check))
                        {
                            let time = newest.entry(check.id.target.commit.clone()).or_default();
                            *time = check.created.max(*time);
                        }
                    }
                }
            }
            let mut commits: Vec<_> = newest.into_iter().map(|(commit, time)| (time, commit)).collect();
            commits.sort_by(|one, other| other.cmp(one));
            Ok(commits)
        })
        .await
    }

    /// The messages of the commits that `head` has and `base` lacks, oldest first, merges left out.
    pub async fn messages(&mut self, base: &Oid, head: &Oid) -> Result<Vec<String>> {
        let range = format!("{base}..{head}");
        let log = ["log", "-z", "--reverse", "--no-merges", "--format=%s%n%b", &range];
        let log = self.read(async |this| this.records.mirror.git.call(log).text().await).await?;
        Ok(log.split_terminator('\0').map(str::to_owned).collect())
    }

    /// As much as the check's record vouches for. `None` while it is on its way, and once its runner has pruned it.
    pub async fn log(&mut self, check: &Check) -> Result<Option<Vec<u8>>> {
        let Some(log) = &check.log else { return Ok(Some(Vec::new())) };
        self.read(async |this| {
            let _turn = this.records.mirror.take_turn()?;
            this.records.log(check, log, this.refs.records.get(&format!("{LOGS}{}", check.runner))).await
        })
        .await
    }

    /// Folds in the requests that the ledger lacks.
    pub async fn catch_up(&mut self, ledger: &mut Ledger) -> Result<()> {
        loop {
            let after = ledger.head.as_ref();
            let slice = self.read(async |this| match this.refs.records.get(REQUESTS) {
                head if head == after => Ok(None),
                Some(head) => this.records.requests(head, after).await.map(Some),
                None => Ok(Some(Requests::Unrelated)),
            });
            match slice.await? {
                None => return Ok(()),
                Some(Requests::Unrelated) if ledger.head.is_none() => return Ok(()),
                // A command has no memory to defend; reporting a rewind is the runner's job.
                Some(Requests::Unrelated) => *ledger = Ledger::default(),
                Some(Requests::Read(requests)) => {
                    for (commit, record) in requests.iter() {
                        ledger.apply(commit.clone(), record, &self.authority);
                    }
                }
            }
        }
    }

    /// The reruns among the last few requests, each with its time and whether a maintainer asked. It reads no further
    /// back, so that its cost does not grow with the history.
    pub async fn recent_reruns(&mut self) -> Result<Vec<(CheckId, Timestamp, bool)>> {
        self.read(async |this| {
            let mut next = this.refs.records.get(REQUESTS).cloned();
            let mut reruns = Vec::new();
            for _ in 0..20 {
                let Some(commit) = next else { break };
                let Some(commit) = this.records.mirror.objects.commit(&commit).await? else { break };
                let Ok(opened) = record::open::<Request>(&commit.message) else { break };
                next = commit.parents.into_iter().next();
                if next != opened.body.parent {
                    break;
                }

                if let Action::Rerun { check, .. } = &opened.body.action {
                    reruns.push((check.clone(), opened.body.time, this.authority.maintainer(&opened).is_ok()));
                }
            }
            Ok(reruns)
        })
        .await
    }

    /// `record` is the text of a request that follows `parent`.
    pub async fn append(&mut self, parent: Option<&Oid>, record: &str) -> Result<Pushed> {
        let commit = self.read(async |this| this.records.write_request(parent, record).await).await?;
        match self.records.push_requests(parent, &commit).await {
            Pushed::Done => {
                self.refs.records.insert(REQUESTS.to_owned(), commit);
                Ok(Pushed::Done)
            }
            // The next look makes the mirror anew.
            Pushed::Failed(_) if !self.records.mirror.is_ready() => Ok(Pushed::Stale),
            pushed => Ok(pushed),
        }
    }

    /// Tries once more if the mirror turns out lost or damaged.
    async fn read<T>(&mut self, read: impl AsyncFn(&Self) -> Result<T>) -> Result<T> {
        let result = self.records.mirror.read(read(self)).await;
        if result.is_ok() || self.records.mirror.is_ready() {
            return result;
        }

        self.look().await?;
        self.records.mirror.read(read(self)).await
    }
}
