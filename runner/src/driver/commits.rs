//! A commit's subject, its author and other runners' checks of it, for the status page.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use futures::future::BoxFuture;
use knotless_core::check::Check;
use knotless_core::oid::Oid;
use knotless_core::record::{Checks, Opened};
use knotless_core::text;

use super::repository::Repository;
use crate::disk::CommitSummary;
use crate::status::CommitSource;
use crate::util::lock;

const REMEMBERED: usize = 64;
/// Of a commit: its header and its first paragraph, with room for a signature.
const BYTES_READ: usize = 64 << 10;
/// A check's result waits for this, and is worth more.
const PATIENCE: Duration = Duration::from_secs(2);

type Memory<K, V> = Mutex<HashMap<K, V>>;

/// So that a page which is left open starts no git.
#[derive(Default)]
pub struct RecentCommits {
    summaries: Memory<Oid, CommitSummary>,
    /// By a runner's head and the commit.
    records: Memory<(Oid, Oid), Vec<Opened<Checks>>>,
    /// The engine reads through the same git, and so waits behind one visitor at most.
    turn: tokio::sync::Mutex<()>,
}

impl Repository {
    async fn remembered<K: Eq + Hash, V: Clone>(
        &self,
        memory: &Memory<K, V>,
        key: K,
        read: impl Future<Output = Result<Option<V>>>,
    ) -> Option<V> {
        if let Some(known) = lock(memory).get(&key) {
            return Some(known.clone());
        }
        let in_turn = async {
            let _turn = self.commits.turn.lock().await;
            self.mirror().read(read).await
        };
        let found = tokio::time::timeout(PATIENCE, in_turn).await.ok()?.ok()??;

        let mut memory = lock(memory);
        if memory.len() >= REMEMBERED {
            memory.clear();
        }
        memory.insert(key, found.clone());
        Some(found)
    }
}

impl CommitSource for Repository {
    fn describe<'a>(&'a self, commit: &'a Oid) -> BoxFuture<'a, Option<CommitSummary>> {
        let read = async {
            let object = self.mirror().objects.find(commit, BYTES_READ).await?.filter(|object| object.kind == "commit");
            Ok(object.map(|object| summarize(&String::from_utf8_lossy(&object.bytes))))
        };
        Box::pin(self.remembered(&self.commits.summaries, commit.clone(), read))
    }

    fn others_checks<'a>(&'a self, commit: &'a Oid) -> BoxFuture<'a, Vec<Check>> {
        Box::pin(async move {
            let Some(others) = self.status.borrow().others.clone() else { return Vec::new() };
            let mut checks = Vec::new();
            for (runner, head) in &others.heads {
                let read =
                    async { Ok(Some(self.own.records.checks(head, commit).await?.into_iter().flatten().collect())) };
                let records = self.remembered(&self.commits.records, (head.clone(), commit.clone()), read).await;
                let accepted = records.iter().flatten().flat_map(|record| others.authority.checks(runner, record));
                checks
                    .extend(accepted.flat_map(|(checks, _)| checks).filter(|check| check.id.target.commit == *commit));
            }
            checks
        })
    }
}

/// The subject is the first paragraph, as git has it.
fn summarize(object: &str) -> CommitSummary {
    let (header, message) = object.split_once("\n\n").unwrap_or((object, ""));
    let author = header.lines().find_map(|line| line.strip_prefix("author ")?.split('<').next());
    let subject: Vec<_> = message.trim_start().lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
    CommitSummary { subject: text::line(&subject.join(" "), 300), author: text::line(author.unwrap_or_default(), 200) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_and_a_body_are_no_part_of_the_subject() {
        let header = "tree 1\nauthor A Developer <a@example.invalid> 1 +0000\ngpgsig begin\n \n author forged\n end";

        let summary = summarize(&format!("{header}\n\n\nFix the\r\nparser\r\n\r\nThe body.\n"));

        assert_eq!([summary.subject, summary.author], ["Fix the parser", "A Developer"]);
    }
}
