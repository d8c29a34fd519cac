//! What git lists of a commit's files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use knotless_core::oid::Oid;

use crate::git::Git;

/// The output of `git ls-tree -r -t -z -l`.
#[derive(Default)]
pub struct Files(pub Vec<u8>);

pub struct Tracked<'a> {
    mode: &'a str,
    pub kind: &'a str,
    pub id: &'a str,
    pub size: u64,
    pub path: &'a Path,
    /// All but its path.
    about: &'a [u8],
}

impl Tracked<'_> {
    pub fn is_file(&self) -> bool {
        self.mode.starts_with("100")
    }

    pub fn is_submodule(&self) -> bool {
        self.mode == "160000"
    }

    /// Whether no link leads to it in `tree`, so that writing there stays within the tree.
    pub fn is_really_in(&self, tree: &Path) -> bool {
        tree.canonicalize()
            .is_ok_and(|tree| tree.join(self.path).canonicalize().is_ok_and(|real| real == tree.join(self.path)))
    }
}

impl Files {
    pub async fn of(git: &Git, commit: &Oid) -> Result<Self> {
        git.call(["ls-tree", "-r", "-t", "-z", "-l", commit.as_str()]).bytes().await.map(Self)
    }

    pub fn iter(&self) -> impl Iterator<Item = Tracked<'_>> {
        self.0.split(|&byte| byte == 0).filter_map(|line| {
            let (about, path) = line.split_at(line.iter().position(|&byte| byte == b'\t')?);
            let mut words = str::from_utf8(about).ok()?.split_whitespace();
            let (mode, kind, id, size) =
                (words.next()?, words.next()?, words.next()?, words.next()?.parse().unwrap_or(0));
            Some(Tracked { mode, kind, id, size, path: Path::new(OsStr::from_bytes(&path[1..])), about })
        })
    }

    /// What they take as whole blocks, and again as an archive.
    pub fn room(&self) -> u64 {
        self.iter().map(|entry| entry.size.saturating_mul(2).saturating_add(4096)).fold(0, u64::saturating_add)
    }

    pub fn add(&mut self, folder: &Path, inner: &Self) {
        for entry in inner.iter() {
            self.0.extend([entry.about, b"\t", folder.join(entry.path).as_os_str().as_bytes(), b"\0"].concat());
        }
    }
}
