//! The claims ref: one commit with no history, and a file for each runner.
//!
//! It is fetched by itself, and needs no look, so that no other fetch can hold it up.

use anyhow::Result;
use knotless_core::claims::Claims;
use knotless_core::engine::{ClaimsFound, Pushed, Written};
use knotless_core::oid::Oid;
use knotless_core::record;

use super::OwnRecords;
use crate::git::{Change, Draft, Patience, Start};
use crate::records::{CLAIMS, Records};

impl OwnRecords {
    pub async fn read_claims(&self, patience: Patience) -> Result<ClaimsFound> {
        let Records { mirror, remotes, .. } = &self.records;
        let Some(head) = mirror.fetch_ref(remotes.records(), CLAIMS, patience).await? else {
            return Ok(ClaimsFound::default());
        };

        let read = async {
            let mut records = Vec::new();
            for file in mirror.objects.folder(&head, "").await? {
                let bytes = mirror.objects.content(&file, record::MAX_BYTES).await?.unwrap_or_default();
                records.push((file.name.into(), record::open(&bytes)));
            }
            Ok(records)
        };
        Ok(ClaimsFound { records: mirror.checked(read).await?, head: Some(head) })
    }

    /// Replaces this runner's file, if the ref is still at `old`.
    pub async fn push_claims(
        &self,
        old: Option<&Oid>,
        claims: &Claims,
        repository: Option<&str>,
        patience: Patience,
    ) -> Result<Written> {
        let Records { mirror, remotes, .. } = &self.records;
        let mut start = Start::Empty;
        if let Some(old) = old {
            // The mirror may have been made anew since the claims were read.
            if mirror.checked(mirror.objects.find(old, 0)).await?.is_none()
                && mirror.fetch_ref(remotes.records(), CLAIMS, patience).await?.as_ref() != Some(old)
            {
                return Ok(Written { commit: old.clone(), pushed: Pushed::Stale });
            }
            start = mirror.checked(mirror.objects.tree_of(old)).await?.map_or(Start::Empty, Start::Tree);
        }

        let changes = [Change::Write(self.runner.to_string(), self.keys.sign(claims, repository).into())];
        let draft = Draft { name: "refs/own/claims", start, message: "claims", changes: &changes };
        let commit = mirror.write(mirror.git.import(draft)).await?;

        let pushed = mirror.pushing(&commit, mirror.git.swap(remotes.records(), CLAIMS, old, &commit, patience)).await;
        Ok(Written { commit, pushed })
    }
}
