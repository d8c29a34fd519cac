//! Reading one log.

use std::time::Duration;

use anyhow::{Result, ensure};
use knotless_core::check::{Check, LogRef};
use knotless_core::oid::Oid;
use sha2::{Digest, Sha256};

use super::{LOGS, Records};
use crate::git::Patience;

pub(super) const FETCH_LOGS_WITHIN: Patience = Patience::Silence(Duration::from_secs(3600));

impl Records {
    /// As much as `log` vouches for. `None` if it is not there yet, or any more. `listed` is its runner's logs ref.
    pub(super) async fn log(&self, check: &Check, log: &LogRef, listed: Option<&Oid>) -> Result<Option<Vec<u8>>> {
        let Some((root, path)) = self.locate_log(check, log, listed).await? else { return Ok(None) };

        let wanted = usize::try_from(log.bytes)?;
        let mut bytes = Vec::new();
        for chunk in self.mirror.objects.folder(&root, path).await? {
            let Some(room @ 1..) = wanted.checked_sub(bytes.len()) else { break };
            bytes.extend(self.mirror.objects.content(&chunk, room).await?.unwrap_or_default());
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

    /// Fetches it, and gives the commit or the tree that holds it, with its path there.
    async fn locate_log<'a>(
        &self,
        check: &Check,
        log: &'a LogRef,
        listed: Option<&Oid>,
    ) -> Result<Option<(Oid, &'a str)>> {
        let remote = self.remotes.records();
        if let Some(tree) = log.tree.as_ref().filter(|_| remote.git_dir().is_none()) {
            let alone = match self.mirror.objects.find(tree, 0).await? {
                Some(_) => Ok(true),
                None => self.mirror.fetch_object(remote, tree).await,
            };
            match alone {
                Ok(is_there) => return Ok(is_there.then(|| (tree.clone(), ""))),
                Err(error) => tracing::debug!("{remote} does not hand out one log alone: {error:#}"),
            }
        }

        let Some(listed) = listed else { return Ok(None) };
        let head = match self.mirror.objects.find(listed, 0).await? {
            Some(_) => Some(listed.clone()),
            None => self.mirror.fetch_ref(remote, &format!("{LOGS}{}", check.runner), FETCH_LOGS_WITHIN).await?,
        };
        Ok(head.map(|head| (head, log.path.as_str())))
    }
}
