//! Merges and squashes, without a working tree. The same arguments make the same commits on every runner.

use anyhow::{Context, Result, bail};
use knotless_core::engine::Merge;
use knotless_core::names::RefName;
use knotless_core::oid::{Oid, short_ref};
use knotless_core::queue::{Batch, Entry};
use knotless_core::request::Proposal;

use super::history::COMPARE_WITHIN;
use super::{Commit, Mirror};
use crate::git::{self, complaint};

enum MergedTree {
    Clean(Oid),
    Conflicts(Vec<String>),
}

impl Mirror {
    /// The commit that a pull's steps see.
    pub async fn merge_pull(&self, pull: u64, base_ref: &RefName, base: &Oid, head: &Oid) -> Result<Merge> {
        if self.lacks(&[base, head]).await? {
            return Ok(Merge::Missing);
        }
        let tree = match self.merge_trees(base, head).await? {
            MergedTree::Clean(tree) => tree,
            MergedTree::Conflicts(files) => return Ok(Merge::Conflicts(files)),
        };

        let onto = self.parsed_commit(base).await?;
        let time = onto.time.max(self.parsed_commit(head).await?.time);
        let message = format!("Merge pull #{pull} into {}\n", short_ref(base_ref));
        let commit = self.write(self.git.commit(&tree, &[base, head], &message, &git::identity(), time)).await?;
        Ok(Merge::Clean { commit, is_empty: tree == onto.tree })
    }

    /// One squash commit for each pull. A pull that conflicts with an earlier one, or adds nothing to it, is left out.
    pub async fn stack(
        &self,
        base_ref: &RefName,
        base: &Oid,
        pulls: &[(Entry, Proposal)],
        time: u64,
    ) -> Result<Option<Batch>> {
        let mut batch =
            Batch { git_ref: base_ref.clone(), base: base.clone(), members: Vec::new(), time, commit: base.clone() };
        let mut top_tree = self.parsed_commit(base).await?.tree;

        for (entry, proposal) in pulls {
            // Git finds each pull's own merge base with the stack, so nothing that came since is undone.
            let MergedTree::Clean(tree) = self.merge_trees(&batch.commit, &entry.head).await? else { continue };
            if tree == top_tree {
                continue;
            }

            let message = entry.message(proposal);
            let squash = self.write(self.git.commit(&tree, &[&batch.commit], &message, &proposal.author, time)).await?;
            batch.commit = squash;
            batch.members.push(entry.clone());
            top_tree = tree;
        }
        Ok(Some(batch).filter(|batch| !batch.members.is_empty()))
    }

    async fn merge_trees(&self, base: &Oid, head: &Oid) -> Result<MergedTree> {
        let call = self.git.call(["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"]);
        let call = call.args([base.as_str(), head.as_str()]).without_user_config().patience(3 * COMPARE_WITHIN);
        let output = self.write(self.slow_output(call)).await?;

        let mut fields = output.stdout.split(|&byte| byte == 0).map(String::from_utf8_lossy);
        let said = String::from_utf8_lossy(&output.stderr);
        // An unknown commit exits 1 as a conflict does, but prints no tree.
        match (fields.next().and_then(|tree| tree.parse().ok()), output.status.code()) {
            (Some(tree), Some(0)) => Ok(MergedTree::Clean(tree)),
            (Some(_), Some(1)) => {
                Ok(MergedTree::Conflicts(fields.filter(|file| !file.is_empty()).map(Into::into).collect()))
            }
            // History that cannot be read looks unrelated too.
            _ if said.contains("unrelated histories") && !said.contains("error: ") => {
                Ok(MergedTree::Conflicts(vec!["every file: the two share no history".to_owned()]))
            }
            _ => bail!("cannot merge (git 2.38 or later is needed): {}", complaint(&output)),
        }
    }

    async fn parsed_commit(&self, oid: &Oid) -> Result<Commit> {
        self.objects.commit(oid).await?.with_context(|| format!("{oid} is not a commit"))
    }
}
