//! The claims ref: one commit with no history, and a file for each runner.

use anyhow::Result;
use knotless_core::claims::Claims;
use knotless_core::record::{self, Ignored, Standing};

use super::{CLAIMS, Forge};
use crate::git::{Content, Draft, Pushed, Start};

impl Forge {
    /// By runner.
    pub async fn claims(&mut self) -> Result<Vec<(String, Result<Claims, Ignored>)>> {
        let Some(head) = self.record_refs.get(CLAIMS).cloned() else { return Ok(Vec::new()) };
        let mut all = Vec::new();
        for file in self.objects.tree(&format!("{head}^{{tree}}")).await? {
            let bytes = self.objects.blob(file.oid.as_str(), record::MAX_BYTES).await?.unwrap_or_default();
            let claims =
                record::open::<Claims>(&bytes).and_then(|opened| match self.authority.runner(&file.name, &opened)? {
                    Standing::Verified if opened.body.runner == file.name => Ok(opened.body),
                    Standing::Verified => Err(Ignored::Malformed),
                    Standing::Unverified => Err(Ignored::NoTrust),
                });
            all.push((file.name, claims));
        }
        Ok(all)
    }

    /// Replaces one runner's claims, if nobody has changed any since they were last looked at.
    pub async fn swap_claims(&mut self, runner: &str, record: String) -> Result<Pushed> {
        let old = self.record_refs.get(CLAIMS).cloned();
        let tree = match &old {
            Some(old) => self.objects.resolve(&format!("{old}^{{tree}}")).await?,
            None => None,
        };
        let changes = vec![(runner.to_owned(), Some(Content::Bytes(record.into())))];
        let start = tree.map_or(Start::Empty, Start::Tree);
        let new = self
            .git
            .import_one(Draft { name: "refs/own/claims", start, message: "claims".to_owned(), changes })
            .await?;
        let pushed = self.git.swap(self.records(), CLAIMS, old.as_ref(), &new).await?;
        if pushed == Pushed::Done {
            self.record_refs.insert(CLAIMS.to_owned(), new);
        }
        Ok(pushed)
    }
}
