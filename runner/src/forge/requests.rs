//! The requests ref: a chain of empty commits, each with one record as its message.

use anyhow::{Result, ensure};
use knotless_core::check::CheckId;
use knotless_core::ledger::{Effect, Ledger};
use knotless_core::oid::Oid;
use knotless_core::record;
use knotless_core::request::{Action, Request};

use super::Forge;
use crate::git::{self, Pushed};
use crate::util;

pub const REQUESTS: &str = "refs/knotless/requests";
/// Keeps what has been read from git's pruning, and gives the operator something to restore a rewound ref from.
const READ: &str = "refs/own/requests";
const MAX_COMMIT: usize = 1 << 20;

impl Forge {
    pub fn requests_head(&self) -> Option<&Oid> {
        self.record_refs.get(REQUESTS)
    }

    /// Folds in the commits after the ledger's head up to `head`, and returns their effects.
    /// Returns `None`, and changes nothing, if `head` does not follow on from the ledger's.
    pub async fn catch_up(&mut self, ledger: &mut Ledger, head: Option<&Oid>) -> Result<Option<Vec<Effect>>> {
        let head = match head {
            _ if head == ledger.head.as_ref() => return Ok(Some(Vec::new())),
            Some(head) if self.objects.read(head.as_str(), 0).await?.is_some_and(|object| object.kind == "commit") => {
                head
            }
            _ => return Ok(ledger.head.is_none().then(Vec::new)),
        };
        let call = self.git.call(["rev-list", "--first-parent", "--reverse", "--parents", head.as_str()]);
        let chain = call.args(ledger.head.iter().map(|read| format!("^{read}"))).text().await?;
        let first_parent = chain.lines().next().map(|line| line.split(' ').nth(1));
        if first_parent != Some(ledger.head.as_ref().map(Oid::as_str)) {
            return Ok(None);
        }
        let mut effects = Vec::new();
        for commit in chain.lines().filter_map(|line| line.split(' ').next()?.parse::<Oid>().ok()) {
            // One at a time, since a small push can hold gigabytes of messages.
            let message = self.message(&commit).await.inspect_err(|_| *ledger = Ledger::default())?;
            effects
                .extend(Some(ledger.apply(commit, &message, &self.authority)).filter(|effect| *effect != Effect::None));
        }
        Ok(Some(effects))
    }

    pub async fn mark_read(&self, head: &Oid) -> Result<()> {
        self.git.call(["update-ref", READ, head.as_str()]).bytes().await.map(drop)
    }

    /// What is to be signed, to follow the ledger's head.
    pub fn request(ledger: &Ledger, action: Action) -> Request {
        Request { parent: ledger.head.clone(), nonce: util::nonce(), time: util::now_ms(), action }
    }

    /// `record` is the text of a request that follows `parent`.
    pub async fn append(&mut self, parent: Option<&Oid>, record: &str) -> Result<Pushed> {
        ensure!(record.len() + 1024 <= MAX_COMMIT, "the request would be over its limit of 1 MiB");
        let tree = self.git.call(["hash-object", "-w", "-t", "tree", "--stdin"]).oid().await?;
        let commit = self.git.commit(&tree, parent.as_slice(), record, &git::identity(), util::now_ms() / 1000).await?;
        let pushed = self.git.swap(self.records(), REQUESTS, parent, &commit).await?;
        if pushed == Pushed::Done {
            self.record_refs.insert(REQUESTS.to_owned(), commit);
        }
        Ok(pushed)
    }

    /// The reruns that maintainers have asked for among the last few requests, with their times. It reads no further
    /// back, so that its cost does not grow with the history.
    pub async fn recent_reruns(&mut self) -> Result<Vec<(CheckId, u64)>> {
        let (mut next, mut reruns) = (self.requests_head().cloned(), Vec::new());
        for _ in 0..20 {
            let Some(commit) = next else { break };
            let Ok(opened) = record::open::<Request>(&self.message(&commit).await?) else { break };
            if let (Action::Rerun { check }, Ok(())) = (&opened.body.action, self.authority.maintainer(&opened)) {
                reruns.push((check.clone(), opened.body.time));
            }
            next = opened.body.parent;
        }
        Ok(reruns)
    }

    async fn message(&mut self, commit: &Oid) -> Result<Vec<u8>> {
        let mut bytes =
            self.objects.read(commit.as_str(), MAX_COMMIT).await?.map(|object| object.bytes).unwrap_or_default();
        let start = bytes.windows(2).position(|pair| pair == b"\n\n").map_or(bytes.len(), |end| end + 2);
        Ok(bytes.split_off(start))
    }
}
