//! Reading checks, runners' profiles and logs.
//!
//! A runner's checks ref holds `runner`, its profile, and `AB/COMMIT` for each commit that it has checked.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use knotless_core::check::Check;
use knotless_core::oid::Oid;
use knotless_core::record::{self, Checks, Ignored, Profile, Standing};
use sha2::{Digest, Sha256};

use super::{CHECKS, Forge, LOGS};

pub(super) const PROFILE: &str = "runner";

/// What all runners have recorded of one commit.
#[derive(Default)]
pub struct Found {
    pub verified: Vec<Check>,
    /// With no trust file.
    pub unverified: Vec<Check>,
    /// By runner.
    pub ignored: Vec<(String, Ignored)>,
}

impl Found {
    pub fn shown(&self) -> impl Iterator<Item = &Check> {
        self.verified.iter().chain(&self.unverified)
    }
}

pub(super) fn path_of(commit: &Oid) -> String {
    format!("{}/{commit}", &commit.as_str()[..2])
}

impl Forge {
    /// Each runner that has published, with the commit of its checks.
    fn runners(&self) -> Vec<(String, Oid)> {
        let own = self.authority.own.as_ref().zip(self.own_checks.clone()).map(|((name, _), oid)| (name.clone(), oid));
        let named = self
            .record_refs
            .iter()
            .filter_map(|(name, oid)| Some((name.strip_prefix(CHECKS)?.to_owned(), oid.clone())));
        named.filter(|(name, _)| own.as_ref().is_none_or(|(own, _)| own != name)).chain(own.clone()).collect()
    }

    pub fn runner_names(&self) -> BTreeSet<String> {
        self.runners().into_iter().map(|(name, _)| name).collect()
    }

    pub async fn checks(&mut self, commit: &Oid) -> Result<Arc<Found>> {
        if let Some(known) = self.found.get(commit) {
            return Ok(known.clone());
        }
        let mut found = Found::default();
        for (runner, head) in self.runners() {
            match self.checks_of(&runner, &head, commit).await? {
                Ok((checks, Standing::Verified)) => found.verified.extend(checks),
                Ok((checks, Standing::Unverified)) => found.unverified.extend(checks),
                Err(why) => found.ignored.push((runner, why)),
            }
        }
        Ok(self.found.entry(commit.clone()).or_insert(Arc::new(found)).clone())
    }

    pub(super) async fn checks_of(
        &mut self,
        runner: &str,
        head: &Oid,
        commit: &Oid,
    ) -> Result<Result<(Vec<Check>, Standing), Ignored>> {
        let Some(bytes) = self.objects.blob(&format!("{head}:{}", path_of(commit)), record::MAX_BYTES).await? else {
            return Ok(Ok((Vec::new(), Standing::Verified)));
        };
        let mut accepted = record::open::<Checks>(&bytes).and_then(|opened| self.authority.checks(runner, opened));
        // The path is not signed, so a record may have been moved here from another commit's.
        accepted.iter_mut().for_each(|(checks, _)| checks.retain(|check| check.id.target.commit == *commit));
        Ok(accepted)
    }

    /// The checked commits whose ids begin so.
    pub async fn checked_commits(&mut self, prefix: &str) -> Result<BTreeSet<Oid>> {
        let mut commits = BTreeSet::new();
        for (_, head) in self.runners() {
            let entries = self.objects.tree(&format!("{head}:{}", prefix.get(..2).unwrap_or_default())).await?;
            commits.extend(
                entries
                    .iter()
                    .filter(|entry| entry.name.starts_with(prefix))
                    .filter_map(|entry| entry.name.parse().ok()),
            );
        }
        Ok(commits)
    }

    /// Those that count, or with no trust file anyone's.
    pub async fn profiles(&mut self) -> Result<Vec<Profile>> {
        let mut profiles = Vec::new();
        for (runner, head) in self.runners() {
            profiles.extend(self.profile_at(&runner, &head).await?);
        }
        Ok(profiles)
    }

    pub(super) async fn profile_at(&mut self, runner: &str, head: &Oid) -> Result<Option<Profile>> {
        let bytes = self.objects.blob(&format!("{head}:{PROFILE}"), record::MAX_BYTES).await?;
        let opened = bytes.and_then(|bytes| record::open::<Profile>(&bytes).ok());
        Ok(opened
            .filter(|opened| opened.body.runner == runner && self.authority.runner(runner, opened).is_ok())
            .map(|opened| opened.body))
    }

    /// As much as the check's record vouches for. `None` once its runner has pruned it.
    pub async fn log(&mut self, check: &Check) -> Result<Option<Vec<u8>>> {
        let Some(log) = &check.log else { return Ok(Some(Vec::new())) };
        let name = format!("{LOGS}{}", check.runner);
        self.fetch_record(&name).await?;
        let Some(head) = self.record_refs.get(&name).cloned() else { return Ok(None) };
        let (mut bytes, wanted) = (Vec::new(), usize::try_from(log.bytes)?);
        for chunk in self.objects.tree(&format!("{head}:{}", log.path)).await? {
            let Some(room) = wanted.checked_sub(bytes.len()) else { break };
            bytes.extend(self.objects.blob(chunk.oid.as_str(), room).await?.unwrap_or_default());
        }
        if bytes.len() < wanted {
            return Ok(None);
        }
        bytes.truncate(wanted);
        ensure!(
            hex::encode(Sha256::digest(&bytes)) == log.sha256,
            "the log of {} was altered: it does not match its check",
            check.id
        );
        Ok(Some(bytes))
    }
}
