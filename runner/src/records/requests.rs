//! The requests ref: a chain of empty commits, each with one record as its message.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Result, ensure};
use knotless_core::engine::{Pushed, Requests};
use knotless_core::oid::Oid;
use knotless_core::record;
use knotless_core::request::{Action, Request};

use super::{REQUESTS, Records};
use crate::git::{self, PUSH_WITHIN};
use crate::util::{self, lock};

const MAX_COMMIT: usize = 1 << 20;
/// A small push can hold gigabytes of messages.
const SLICE_BYTES: usize = 4 << 20;
const SLICE_REQUESTS: usize = 500;

/// What the last slice left, so that a long history is listed only once.
pub(super) struct UnreadRequests {
    after: Oid,
    /// Oldest first.
    commits: VecDeque<Oid>,
}

/// What is to be signed, to follow `parent`.
pub fn request(parent: Option<Oid>, action: Action) -> Request {
    Request { parent, nonce: util::nonce(), time: util::now(), action }
}

impl Records {
    /// The first of the requests that follow `after`, towards `head`.
    pub async fn requests(&self, head: &Oid, after: Option<&Oid>) -> Result<Requests> {
        let unread = lock(&self.unread).take();
        let mut commits =
            match unread.filter(|unread| Some(&unread.after) == after && unread.commits.back() == Some(head)) {
                Some(unread) => unread.commits,
                None => self.chain(head, after).await?,
            };

        let mut messages = Vec::new();
        let mut bytes = 0;
        while bytes < SLICE_BYTES
            && messages.len() < SLICE_REQUESTS
            && let Some(commit) = commits.pop_front()
        {
            let message = self.message(&commit).await?;
            bytes += message.len();
            messages.push((commit, message));
        }
        let Some((last, _)) = messages.last() else { return Ok(Requests::Unrelated) };
        *lock(&self.unread) = (!commits.is_empty()).then(|| UnreadRequests { after: last.clone(), commits });

        // Hundreds of signatures would hold up every other task.
        let opened = tokio::task::spawn_blocking(move || {
            messages.into_iter().map(|(commit, message)| (commit, record::open(&message))).collect()
        });
        Ok(Requests::Read(Arc::new(opened.await?)))
    }

    /// Empty if `head` does not follow on from `after`.
    async fn chain(&self, head: &Oid, after: Option<&Oid>) -> Result<VecDeque<Oid>> {
        let ends: Vec<&Oid> = [head].into_iter().chain(after).collect();
        if self.mirror.lacks(&ends).await? {
            return Ok(VecDeque::new());
        }
        let Some(newest) = self.mirror.objects.commit(head).await? else { return Ok(VecDeque::new()) };
        if newest.parents.first() == after {
            return Ok([head.clone()].into());
        }

        let call = self.mirror.git.call(["rev-list", "--first-parent", "--reverse", "--parents", head.as_str()]);
        let chain = self.mirror.slow_bytes(call.args(after.map(|read| format!("^{read}")))).await?;
        let chain = String::from_utf8_lossy(&chain);

        let first_parent = chain.lines().next().map(|line| line.split(' ').nth(1));
        if first_parent != Some(after.map(Oid::as_str)) {
            return Ok(VecDeque::new());
        }
        Ok(chain.lines().filter_map(|line| line.split(' ').next()?.parse().ok()).collect())
    }

    pub(super) async fn message(&self, commit: &Oid) -> Result<Vec<u8>> {
        Ok(self.mirror.objects.commit(commit).await?.map(|commit| commit.message).unwrap_or_default())
    }

    /// `record` is the text of a request that follows `parent`.
    pub(super) async fn write_request(&self, parent: Option<&Oid>, record: &str) -> Result<Oid> {
        ensure!(record.len() + 1024 <= MAX_COMMIT, "the request would be over its limit of 1 MiB");
        let git = &self.mirror.git;
        let written = async {
            let tree = git.call(["hash-object", "-w", "-t", "tree", "--stdin"]).oid().await?;
            git.commit(&tree, parent.as_slice(), record, &git::identity(), util::now().seconds()).await
        };
        self.mirror.write(written).await
    }

    pub(super) async fn push_requests(&self, old: Option<&Oid>, new: &Oid) -> Pushed {
        self.mirror.pushing(new, self.mirror.git.swap(self.remotes.records(), REQUESTS, old, new, PUSH_WITHIN)).await
    }
}
