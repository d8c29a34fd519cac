//! A commit's subject and author, for the status page.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use futures::future::BoxFuture;
use knotless_core::oid::Oid;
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

/// So that a page which is left open starts no git.
#[derive(Default)]
pub struct RecentCommits(Mutex<HashMap<Oid, CommitSummary>>);

impl CommitSource for Repository {
    fn describe<'a>(&'a self, commit: &'a Oid) -> BoxFuture<'a, Option<CommitSummary>> {
        Box::pin(async move {
            if let Some(known) = lock(&self.commits.0).get(commit) {
                return Some(known.clone());
            }

            let mirror = self.mirror();
            let found = tokio::time::timeout(PATIENCE, mirror.read(mirror.objects.find(commit, BYTES_READ))).await;
            let object = found.ok()?.ok()?.filter(|object| object.kind == "commit")?;
            let summary = summarize(&String::from_utf8_lossy(&object.bytes));

            let mut recent = lock(&self.commits.0);
            if recent.len() >= REMEMBERED {
                recent.clear();
            }
            recent.insert(commit.clone(), summary.clone());
            Some(summary)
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
