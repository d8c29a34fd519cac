//! Listing the remote, and fetching what has changed.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use knotless_core::engine::guess_default_branch;
use knotless_core::names::{RefName, RunnerName};
use knotless_core::oid::Oid;
use knotless_core::state::Tips;

use super::{CHECKS, CLAIMS, LOGS, RECORDS, REQUESTS, Records};
use crate::git::Listing;
use crate::mirror::{NoRoom, Unfetched, is_code};

/// What to fetch besides the requests and the checks.
#[derive(Clone, Copy)]
pub(super) enum Wanted<'a> {
    /// All the code.
    ByRunner { own_checks: &'a str },
    /// The default branch, for its trust file, and these.
    ByCommand { also: &'a [RefName] },
}

/// The remote's refs, of which the mirror holds those that were wanted.
#[derive(Default)]
pub(super) struct RemoteRefs {
    pub tips: Tips,
    /// What `HEAD` names.
    pub head: Option<RefName>,
    pub unfetched: Unfetched,
    pub records: BTreeMap<String, Oid>,
}

impl RemoteRefs {
    /// Each runner that has published, with the commit of its checks.
    pub fn checks(&self) -> BTreeMap<RunnerName, Oid> {
        let runners =
            self.records.iter().filter_map(|(name, oid)| Some((name.strip_prefix(CHECKS)?.into(), oid.clone())));
        runners.collect()
    }
}

impl Records {
    pub(super) async fn look(&self, wanted: Wanted<'_>) -> Result<RemoteRefs> {
        let (code, records) = self.list().await?;
        let listed = records.refs.get(REQUESTS).cloned();
        match self.fetch(code, records, wanted).await {
            Ok(refs) if refs.records.get(REQUESTS) == listed.as_ref() => Ok(refs),
            Err(error) if error.is::<NoRoom>() => Err(error),
            // A ref may have gone since the listing, or the mirror have turned out damaged. Or a request has come
            // since, and may count on a push that came before it.
            _ => {
                let (code, records) = self.list().await?;
                self.fetch(code, records, wanted).await
            }
        }
    }

    async fn list(&self) -> Result<(Listing, Listing)> {
        let mut code = self.mirror.list(&self.remotes.code).await?;
        let mut records = match &self.remotes.elsewhere {
            Some(keeper) => self.mirror.list(keeper).await.with_context(|| format!("--records {keeper}"))?,
            None => code.clone(),
        };

        code.retain(is_code);
        records.retain(|name| [REQUESTS, CLAIMS].contains(&name) || name.starts_with(CHECKS) || name.starts_with(LOGS));
        Ok((code, records))
    }

    async fn fetch(&self, mut code: Listing, mut records: Listing, wanted: Wanted<'_>) -> Result<RemoteRefs> {
        let mirror = &self.mirror;
        mirror.open(code.refs.values().chain(records.refs.values()).next()).await?;
        mirror.remove_leftovers().await;

        // The claims are fetched apart, and may have come since the listing.
        let is_fetched_here = |name: &str| is_code(name) || name.starts_with(RECORDS) && name != CLAIMS;
        let is_listed = |name: &str| code.refs.contains_key(name) || records.refs.contains_key(name);
        // The engine does not believe a remote with no code at all, and its runs' checkouts still want the tags.
        let is_kept = |name: &str| is_listed(name) || is_code(name) && code.refs.is_empty();
        mirror.prune(|name| is_fetched_here(name) && !is_kept(name)).await?;

        if let Wanted::ByRunner { own_checks } = wanted
            && let Some(listed) = records.refs.get(own_checks)
            && mirror.known_ref(own_checks).as_ref() != Some(listed)
            && mirror.checked(mirror.objects.find(listed, 0)).await?.is_some()
        {
            mirror.note_ref(own_checks, listed);
        }

        let head = code.head.as_deref().map(RefName::from);
        let default_branch = guess_default_branch(head.as_ref(), &tips(&code));
        let default_branch = default_branch.as_deref();
        let wants_code = |name: &str| match wanted {
            Wanted::ByRunner { .. } => true,
            Wanted::ByCommand { also } => Some(name) == default_branch || also.iter().any(|other| **other == *name),
        };
        let listed = code.clone();
        let unfetched = mirror.fetch_code(&self.remotes.code, &mut code, default_branch, wants_code).await?;
        // A fetch brings whatever a ref has moved to. Such a push must find a secret as it was set or removed before it.
        if code != listed {
            (_, records) = self.list().await?;
        }

        let wants_record = |name: &str| name == REQUESTS || name.starts_with(CHECKS);
        mirror.fetch_records(self.remotes.records(), &mut records, wants_record).await?;

        mirror.mark_fetched()?;
        Ok(RemoteRefs { tips: tips(&code), head, unfetched, records: records.refs })
    }
}

fn tips(code: &Listing) -> Tips {
    code.refs.keys().filter_map(|name| Some((name.as_str().into(), code.commit(name)?.clone()))).collect()
}
