//! The files of Git LFS, put in place of their pointers.
//!
//! git-lfs is shown nothing of the commit but the pointers, since its `.lfsconfig` could send the runner's key anywhere.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use knotless_core::cause::Cause;
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;

use super::{Part, Supply, failed, make_room, not_fetched};
use crate::disk::Disk;
use crate::git::{Change, Draft, Git, Remote, Start};
use crate::util;

pub const NOT_FETCHED: &str =
    "Git LFS files are not fetched: the checkout holds their pointers; `checkout: {lfs: true}` fetches them";
const VERSION: &str = "version https://git-lfs.github.com/spec/v1";
const POINTER_BYTES: std::ops::Range<u64> = 120..1024;
/// A pointer may understate its file's size.
const WATCH_DISK_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone)]
struct Pointer {
    /// Within its part.
    path: PathBuf,
    sha256: String,
    size: u64,
}

pub fn is_used(part: &Part) -> bool {
    let attributes = part
        .files
        .iter()
        .filter(|entry| entry.is_file() && entry.size < 1 << 20 && entry.path.ends_with(".gitattributes"));
    attributes.flat_map(|entry| fs::read_to_string(part.tree.join(entry.path))).any(|text| text.contains("filter=lfs"))
}

/// `scratch` is the run's own folder.
pub async fn fill_in(parts: &[Part], disk: &Arc<Disk>, scratch: &Path) -> Result<(), Cause> {
    for part in parts {
        let pointers = pointers(part).await.map_err(failed)?;
        if pointers.is_empty() {
            continue;
        }

        match &part.supply {
            Supply::Remote(remote, _) => from_remote(part, remote, pointers, disk, scratch).await?,
            Supply::Folder(folder) => {
                let folder = folder.clone();
                if let Some(absent) = copy_in(part, pointers, move |pointer| folder.join(&pointer.path)).await?.first()
                {
                    return Err(lacking(part, absent, "the working tree does not have it; run git lfs pull"));
                }
            }
        }
    }
    Ok(())
}

/// Those that git-lfs would replace: files that read as pointers, and have the attribute.
async fn pointers(part: &Part) -> Result<Vec<Pointer>> {
    let filtered = part.git().call_in(&part.tree, ["ls-files", "-z", "--", ":(attr:filter=lfs)"])?;
    let filtered = filtered.without_user_config().bytes().await?;
    let filtered: HashSet<_> = filtered.split(|&byte| byte == 0).collect();

    let candidates = part.files.iter().filter(|entry| {
        filtered.contains(entry.path.as_os_str().as_bytes())
            && entry.is_file()
            && POINTER_BYTES.contains(&entry.size)
            && entry.is_really_in(&part.tree)
    });
    Ok(candidates
        .filter_map(|entry| Pointer::parse(entry.path, &fs::read_to_string(part.tree.join(entry.path)).ok()?))
        .collect())
}

impl Pointer {
    fn parse(path: &Path, text: &str) -> Option<Self> {
        let value = |key| text.lines().find_map(|line| line.strip_prefix(key));
        let sha256 =
            value("oid sha256:").filter(|hex| hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
        let pointer =
            Self { path: path.to_owned(), sha256: sha256.to_lowercase(), size: value("size ")?.parse().ok()? };
        (text.lines().next() == Some(VERSION)).then_some(pointer)
    }

    fn in_store(&self, store: &Path) -> PathBuf {
        store.join("objects").join(&self.sha256[..2]).join(&self.sha256[2..4]).join(&self.sha256)
    }
}

fn size<'a>(pointers: impl IntoIterator<Item = &'a Pointer>) -> u64 {
    pointers.into_iter().map(|pointer| pointer.size).fold(0, u64::saturating_add)
}

fn describe(part: &Part, pointer: &Pointer) -> String {
    format!("the LFS file {}", part.path.join(&pointer.path).display())
}

fn lacking(part: &Part, pointer: &Pointer, why: &str) -> Cause {
    Cause::NotFetched { what: describe(part, pointer), why: why.to_owned() }
}

/// Each repository has a store of its own, so that none reads another's files by their ids.
async fn from_remote(
    part: &Part,
    remote: &Remote,
    pointers: Vec<Pointer>,
    disk: &Arc<Disk>,
    scratch: &Path,
) -> Result<(), Cause> {
    let store = disk.mirror(&format!("lfs {remote}"));
    let needed = || {
        let absent = size(pointers.iter().filter(|pointer| !pointer.in_store(&store).exists()));
        // In the tree, in the archive, and in the store.
        size(&pointers).saturating_mul(2).saturating_add(absent)
    };
    // The store itself may have to go, with all the old versions in it.
    make_room(disk, needed()).await?;
    let _kept = disk.keep(&store);
    make_room(disk, needed()).await?;

    let in_store = |store: PathBuf| move |pointer: &Pointer| pointer.in_store(&store);
    let missing = copy_in(part, pointers, in_store(store.clone())).await?;
    if missing.is_empty() {
        return Ok(());
    }
    // git-lfs would take a damaged one for good.
    missing.iter().for_each(|pointer| drop(fs::remove_file(pointer.in_store(&store))));

    let runs_short = async {
        loop {
            tokio::time::sleep(WATCH_DISK_EVERY).await;
            disk.make_room(0).await?;
        }
    };
    let name_one = |error: anyhow::Error| {
        // git-lfs knows each file by its id alone.
        let named = missing.iter().find(|pointer| error.to_string().contains(&pointer.sha256));
        not_fetched(named.map_or(format!("the LFS files of {remote}"), |pointer| describe(part, pointer)), &error)
    };
    tokio::select! {
        fetched = fetch(remote, &missing, &store, scratch) => fetched.map_err(name_one)?,
        short = runs_short => return short,
    }
    match copy_in(part, missing, in_store(store.clone())).await?.first() {
        Some(wrong) => Err(lacking(part, wrong, "what the remote gave is not what its pointer describes")),
        None => Ok(()),
    }
}

async fn fetch(remote: &Remote, pointers: &[Pointer], store: &Path, scratch: &Path) -> Result<()> {
    let git = Git { dir: scratch.join(format!("lfs-{}.git", util::nonce())), interactive: false };
    git.init(false)?;
    util::private_dir(store)?;

    let write = |Pointer { sha256, size, .. }: &Pointer| {
        Change::Write(sha256.clone(), format!("{VERSION}\noid sha256:{sha256}\nsize {size}\n").into())
    };
    let changes: Vec<_> = pointers.iter().map(write).collect();
    let commit =
        git.import(Draft { name: "refs/heads/wanted", start: Start::Empty, message: "", changes: &changes }).await?;
    git.fetch_lfs(remote, &commit, store).await
}

/// Gives those whose content is not at `place`.
async fn copy_in(
    part: &Part,
    pointers: Vec<Pointer>,
    place: impl Fn(&Pointer) -> PathBuf + Send + 'static,
) -> Result<Vec<Pointer>, Cause> {
    let tree = part.tree.clone();
    let copy_all = move || -> io::Result<_> {
        let mut missing = Vec::new();
        for pointer in pointers {
            if !copy_if_sound(&place(&pointer), &tree.join(&pointer.path), &pointer)? {
                missing.push(pointer);
            }
        }
        Ok(missing)
    };
    spawn_blocking(copy_all).await.map_err(failed)?.map_err(failed)
}

fn copy_if_sound(from: &Path, to: &Path, pointer: &Pointer) -> io::Result<bool> {
    let is_of_its_size = |file: &File| file.metadata().is_ok_and(|metadata| metadata.len() == pointer.size);
    let Some(mut from) = File::open(from).ok().filter(is_of_its_size) else { return Ok(false) };

    // The file keeps the mode that git gave it.
    let (mut to, mut hash, mut buffer) = (File::create(to)?, Sha256::new(), vec![0; 256 << 10]);
    while let length @ 1.. = from.read(&mut buffer)? {
        hash.update(&buffer[..length]);
        to.write_all(&buffer[..length])?;
    }
    Ok(hex::encode(hash.finalize()) == pointer.sha256)
}
