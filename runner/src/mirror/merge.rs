//! Merges and squashes, without a working tree. The same arguments make the same commits on every runner.

mod attributes;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Context, Result, bail};
use knotless_core::engine::Merge;
use knotless_core::names::RefName;
use knotless_core::oid::{Oid, short_ref};
use knotless_core::queue::{Batch, Candidate};
use knotless_core::squash;

use super::history::COMPARE_WITHIN;
use super::{Commit, Mirror};
use crate::git::{self, Patience, complaint};

struct Merged {
    /// Or the files that conflict.
    tree: Result<Oid, Vec<String>>,
    /// The files that both sides changed.
    contested: Vec<Vec<u8>>,
}

impl Mirror {
    /// The commit that a pull's steps see.
    pub async fn merge_pull(
        &self,
        pull: u64,
        base_ref: &RefName,
        base: &Oid,
        head: &Oid,
        landed: &[Oid],
    ) -> Result<Merge> {
        if self.lacks(&[base, head]).await? {
            return Ok(Merge::Missing);
        }
        let tree = match self.merge_trees(base, head, &Vec::from_iter(landed)).await?.tree {
            Ok(tree) => tree,
            Err(files) => return Ok(Merge::Conflicts(files)),
        };

        let onto = self.parsed_commit(base).await?;
        let time = onto.time.max(self.parsed_commit(head).await?.time);
        let message = format!("Merge pull #{pull} into {}\n", short_ref(base_ref));
        let commit = self.write(self.git.commit(&tree, &[base, head], &message, &git::identity(), time)).await?;
        Ok(Merge::Clean { commit, is_empty: tree == onto.tree })
    }

    /// One squash commit for each pull. A pull that conflicts with an earlier one, or adds nothing to it, is left out.
    pub async fn stack(&self, base_ref: &RefName, base: &Oid, pulls: &[Candidate], time: u64) -> Result<Option<Batch>> {
        let mut batch = Batch::on(base_ref, base, time);
        let mut top_tree = self.parsed_commit(base).await?.tree;

        for candidate @ Candidate { entry, proposal, credited, .. } in pulls {
            // Git finds each pull's own merge base with the stack, so nothing that came since is undone.
            let squashed = batch.squashed_before(candidate);
            let Ok(tree) = self.merge_trees(&batch.commit, &entry.head, &squashed).await?.tree else { continue };
            if tree == top_tree {
                continue;
            }

            let people = self.people(&entry.head, &[&squashed[..], &[base]].concat(), credited).await?;
            let message = squash::message(entry, proposal, &people);
            let squash = self.write(self.git.commit(&tree, &[&batch.commit], &message, &proposal.author, time)).await?;
            batch.add(candidate, squash);
            top_tree = tree;
        }
        Ok(Some(batch).filter(|batch| !batch.members.is_empty()))
    }

    /// As `git merge` would in a clone at `base`, had `squashed` been merged into it and not squashed.
    async fn merge_trees(&self, base: &Oid, head: &Oid, squashed: &[&Oid]) -> Result<Merged> {
        // A stand-in with those parents, since `merge-tree --merge-base` needs git 2.40 and takes only one.
        let mut ours = base.clone();
        if !squashed.is_empty() {
            let Commit { tree, time, .. } = self.parsed_commit(base).await?;
            let parents = [&[base], squashed].concat();
            ours = self.write(self.git.commit(&tree, &parents, "Stand-in\n", &git::identity(), time)).await?;
        }

        // Attributes bear only on the files that both sides changed, and most merges have none.
        let plain = self.merge_in(None, &ours, head).await?;
        match self.lay_out_attributes(base, &plain.contested).await? {
            Some(folder) => self.merge_in(Some(folder.path()), &ours, head).await,
            None => Ok(plain),
        }
    }

    async fn merge_in(&self, work_tree: Option<&Path>, ours: &Oid, theirs: &Oid) -> Result<Merged> {
        let arguments =
            ["merge-tree", "--write-tree", "--name-only", "--messages", "-z", ours.as_str(), theirs.as_str()];
        let call = match work_tree {
            Some(folder) => self.git.call_in(folder, arguments)?,
            None => self.git.call(arguments),
        };
        let output = self
            .write(self.slow_output(call.without_user_config().patience(Patience::Total(3 * COMPARE_WITHIN))))
            .await?;

        // The tree, the files that conflict, an empty field, and the messages.
        let mut fields = output.stdout.split(|&byte| byte == 0);
        let text = |field: &[u8]| String::from_utf8_lossy(field).into_owned();
        let tree = fields.next().and_then(|tree| text(tree).parse().ok());
        let conflicts = fields.by_ref().take_while(|file| !file.is_empty()).map(text).collect();
        let said = String::from_utf8_lossy(&output.stderr);
        // An unknown commit exits 1 as a conflict does, but prints no tree.
        let tree = match (tree, output.status.code()) {
            (Some(tree), Some(0)) => Ok(tree),
            (Some(_), Some(1)) => Err(conflicts),
            // History that cannot be read looks unrelated too.
            _ if said.contains("unrelated histories") && !said.contains("error: ") => {
                Err(vec!["every file: the two share no history".to_owned()])
            }
            _ => bail!("cannot merge (git 2.38 or later is needed): {}", complaint(&output)),
        };

        // A message is a number, so many paths, a type and a text.
        let mut contested = Vec::new();
        while let Some(paths) = fields.next().and_then(|number| text(number).parse().ok()) {
            contested.extend(fields.by_ref().take(paths).map(Vec::from));
            fields.nth(1);
        }
        Ok(Merged { tree, contested })
    }

    async fn parsed_commit(&self, oid: &Oid) -> Result<Commit> {
        self.objects.commit(oid).await?.with_context(|| format!("{oid} is not a commit"))
    }
}
