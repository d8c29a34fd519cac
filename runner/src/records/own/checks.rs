//! Writing a runner's checks: first into its mirror, then out.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use knotless_core::engine::{ChecksUpdate, Written};
use knotless_core::oid::Oid;
use knotless_core::record::{self, Checks};

use super::{OWN_CHECKS, OwnRecords};
use crate::git::Change;
use crate::records::checks::{BESIDE, PROFILE, is_newer, path_of};
use crate::util;

/// A check of a branch's or a tag's present commit is kept whatever its age.
const KEPT_FOR: Duration = Duration::from_secs(90 * 24 * 3600);

impl OwnRecords {
    pub async fn push_checks(&self, update: ChecksUpdate) -> Result<Written> {
        let commit = self.records.mirror.read(self.write_checks(update)).await?;
        let pushed = self.overwrite(&self.checks_ref, &commit).await;
        Ok(Written { commit, pushed })
    }

    async fn write_checks(&self, ChecksUpdate { base, repository, records, profile }: ChecksUpdate) -> Result<Oid> {
        let (base, next) = self.next_after(&self.checks_ref, base.as_ref()).await?;
        let mut changes = match base.as_ref().filter(|_| next.prunes()) {
            Some(base) => self.expired_checks(base).await?,
            None => Vec::new(),
        };

        let repository = repository.as_deref();
        let path = self.path_to_write(base.as_ref(), PROFILE.to_owned()).await?;
        changes.push(Change::Write(path, self.keys.sign(&profile, repository).into()));

        for (commit, checks) in records {
            let path = self.path_to_write(base.as_ref(), path_of(&commit)).await?;
            changes.push(match checks.is_empty() {
                true => Change::Remove(path),
                false => Change::Write(path, self.keys.sign(&Checks(checks), repository).into()),
            });
        }
        self.commit(OWN_CHECKS, next, &changes).await
    }

    /// After a rollback, what the newer release wrote must be there when it returns.
    async fn path_to_write(&self, base: Option<&Oid>, path: String) -> Result<String> {
        let Some(base) = base else { return Ok(path) };
        let present = self.records.mirror.objects.file(base, &path, record::MAX_BYTES).await?;
        Ok(if present.is_some_and(|bytes| is_newer(&bytes)) { path + BESIDE } else { path })
    }

    async fn expired_checks(&self, head: &Oid) -> Result<Vec<Change>> {
        let mirror = &self.records.mirror;
        let refs = mirror.code_refs();
        let tips: HashSet<_> = refs.refs.values().chain(refs.peeled.values()).map(path_of).collect();
        let now = util::now();

        let mut expired = Vec::new();
        for file in self.files(head).await? {
            let subject = file.path.trim_end_matches(BESIDE);
            if subject == PROFILE || tips.contains(subject) {
                continue;
            }

            let bytes = mirror.objects.get(&file.blob, record::MAX_BYTES).await?.bytes;
            let is_old = |found: Checks| found.0.iter().all(|check| now.since(check.created) > KEPT_FOR);
            if record::peek(&bytes).is_some_and(is_old) && !is_newer(&bytes) {
                expired.push(Change::Remove(file.path));
            }
        }
        Ok(expired)
    }
}
