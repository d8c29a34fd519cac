//! Before 2.40, git reads `.gitattributes` only from a working tree. So it is given one that holds nothing else.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use anyhow::{Context, Result};
use knotless_core::oid::Oid;
use tempfile::TempDir;

use crate::mirror::Mirror;

/// A larger file is left out, as git leaves out one of 100 MiB.
const MAX_BYTES: usize = 8 << 20;
/// So that a command line stays within its limit.
const PATHS_AT_ONCE: usize = 200;

impl Mirror {
    /// The commit's attribute files that bear on `files`, if it has any.
    pub(super) async fn lay_out_attributes(&self, commit: &Oid, files: &[Vec<u8>]) -> Result<Option<TempDir>> {
        let is_plain = |folder: &&Path| folder.components().all(|part| matches!(part, Component::Normal(_)));
        let folders = files.iter().flat_map(|file| Path::new(OsStr::from_bytes(file)).ancestors().skip(1));
        let wanted: BTreeSet<_> = folders.filter(is_plain).map(|folder| folder.join(".gitattributes")).collect();

        let mut work_tree: Option<TempDir> = None;
        for paths in Vec::from_iter(wanted).chunks(PATHS_AT_ONCE) {
            let list = self.git.call(["--literal-pathspecs", "ls-tree", "-z", commit.as_str(), "--"]).args(paths);
            let listing = self.slow_bytes(list).await?;
            for (blob, path) in listing.split(|&byte| byte == 0).filter_map(regular_file) {
                let bytes = self.objects.get(&blob, MAX_BYTES).await?.bytes;
                if bytes.len() > MAX_BYTES || !paths.iter().any(|wanted| wanted == path) {
                    continue;
                }
                let root = match &mut work_tree {
                    Some(root) => root,
                    none => none.insert(tempfile::tempdir().context("cannot make a temporary folder")?),
                };
                let file = root.path().join(path);
                file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&file, bytes))?;
            }
        }
        Ok(work_tree)
    }
}

/// From `MODE TYPE OID<tab>PATH`. Git follows no link to an attribute file.
fn regular_file(line: &[u8]) -> Option<(Oid, &Path)> {
    let (about, path) = line.split_at(line.iter().position(|&byte| byte == b'\t')?);
    let blob = str::from_utf8(about).ok().filter(|about| about.starts_with("100"))?.rsplit(' ').next()?;
    Some((blob.parse().ok()?, Path::new(OsStr::from_bytes(&path[1..]))))
}
