//! The checkout: a real repository, made afresh from the mirror's objects and packed for the agent.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use knotless_core::cause::Cause;
use knotless_core::oid::Oid;
use knotless_core::units::show_size;
use knotless_core::workflow::{CheckoutOptions, History};

use self::history::Extent;
use self::listing::Files;
use super::{NoRoom, SideMirrors};
use crate::disk::{Disk, Reach};
use crate::git::{Git, Listing, Overrun, Remote};
use crate::util::{self, host_failure};

mod archive;
mod clone;
mod history;
mod lfs;
mod listing;
mod submodules;

pub struct MirrorCheckout {
    pub git: Git,
    /// The branches and tags that the checkout is to have.
    pub refs: Arc<Listing>,
    pub default_branch: Option<String>,
    pub commit: Oid,
    /// The full ref that it is on. Unless that is a branch, `HEAD` is detached.
    pub git_ref: Option<String>,
    /// It is made from somebody's partial clone, which may lack old files.
    pub is_partial: bool,
    pub supply: Supply,
}

/// Where a repository's submodules and LFS files come from.
#[derive(Clone)]
pub enum Supply {
    Remote(Remote, Arc<SideMirrors>),
    /// Somebody's working tree, which must have them.
    Folder(PathBuf),
}

pub struct Prepared {
    pub archive: PathBuf,
    /// For the log: what it lacks.
    pub notes: Vec<String>,
    pub needs_origin: bool,
}

/// The checkout's own repository, or a submodule, once its files are laid out.
struct Part {
    tree: PathBuf,
    /// From the checkout's root.
    path: PathBuf,
    commit: Oid,
    files: Files,
    supply: Supply,
}

impl Part {
    fn git(&self) -> Git {
        Git { dir: self.tree.join(".git"), interactive: false }
    }
}

impl MirrorCheckout {
    /// The same for any two that would be made alike.
    pub fn key(&self) -> String {
        let Self { git, refs, default_branch, commit, git_ref, .. } = self;
        util::digest(&format!("{:?} {commit} {git_ref:?} {default_branch:?} {:?}", git.dir, refs.refs))
    }

    /// What all of its history is reached from, a line each.
    fn tips(&self) -> String {
        self.refs.refs.values().chain([&self.commit]).map(|oid| format!("{oid}\n")).collect()
    }
}

pub async fn prepare(
    source: &MirrorCheckout,
    wanted: CheckoutOptions,
    disk: &Arc<Disk>,
    dir: &Path,
) -> Result<Prepared, Cause> {
    let (files, old) =
        tokio::try_join!(Files::of(&source.git, &source.commit), history::size_if_large(source)).map_err(failed)?;
    let (left_out, sent) = if wanted.history == History::Full { (None, old) } else { (old, None) };
    let needs_origin = left_out.is_some() || source.is_partial;
    make_room(disk, files.room().saturating_add(2 * sent.unwrap_or(0))).await?;

    let tree = dir.join(format!("tree-{}", util::nonce()));
    let extent = if needs_origin { Extent::NoOldFiles(&files) } else { Extent::All };
    lay_out(source, &tree, extent).await.map_err(failed)?;

    let mut notes = Vec::from_iter(left_out.map(history::note));
    let (commit, supply) = (source.commit.clone(), source.supply.clone());
    let top = Part { tree: tree.clone(), path: PathBuf::new(), commit, files, supply };
    let parts = Box::pin(submodules::lay_out_all(top, wanted, disk, &mut notes)).await?;
    if wanted.lfs {
        Box::pin(lfs::fill_in(&parts, disk, dir)).await?;
    }

    let archive = dir.join("checkout.tar.zst");
    let packed = tokio::task::spawn_blocking(move || {
        notes.extend((!wanted.lfs && parts.iter().any(lfs::is_used)).then(|| lfs::NOT_FETCHED.to_owned()));
        let mut files = Files::default();
        parts.iter().for_each(|part| files.add(&part.path, &part.files));
        let packed = archive::pack(&tree, &files.0, &archive);
        tokio::task::spawn_blocking(move || fs::remove_dir_all(tree));
        packed.map(|()| Prepared { archive, notes, needs_origin })
    });
    packed.await.map_err(failed)?.map_err(failed)
}

fn failed(error: impl Into<anyhow::Error>) -> Cause {
    host_failure("cannot make the checkout", &error.into())
}

/// For a submodule or LFS files. A host that is down is no commit's fault.
fn not_fetched(what: String, error: &anyhow::Error) -> Cause {
    const DOWN: [&str; 14] = [
        "could not resolve",
        "no such host",
        "failed to connect",
        "connection refused",
        "connection reset",
        "connection closed",
        "timed out",
        "i/o timeout",
        "is unreachable",
        "no route to host",
        "early eof",
        "returned error: 5",
        "returned error: 429",
        "server error",
    ];
    let why = format!("{error:#}");
    if error.is::<NoRoom>() {
        Cause::Disk(format!("cannot fetch {what}: {NoRoom}"))
    } else if matches!(error.downcast_ref(), Some(Overrun::Time(_)))
        || DOWN.iter().any(|sign| why.to_lowercase().contains(sign))
    {
        Cause::Unreachable { what, why }
    } else {
        Cause::NotFetched { what, why }
    }
}

async fn make_room(disk: &Arc<Disk>, needed: u64) -> Result<(), Cause> {
    let Err(cause) = disk.make_room(needed).await else { return Ok(()) };
    let is_too_large = needed > disk.free().saturating_add(disk.reclaimable(Reach::History).await);
    Err(if is_too_large { Cause::Disk(format!("the checkout needs {}", show_size(needed))) } else { cause })
}

/// It has objects reachable from the branches, the tags and the commit, so none of the records.
async fn lay_out(source: &MirrorCheckout, tree: &Path, extent: Extent<'_>) -> Result<()> {
    let git = Git { dir: tree.join(".git"), interactive: false };
    clone::lay_out(&git, source, matches!(extent, Extent::NoOldFiles(_)))?;
    git.borrow_from(std::slice::from_ref(&source.git.dir))?;

    let files = git.call(["-c", "core.attributesFile=/dev/null", "read-tree", "--reset", "-u", source.commit.as_str()]);
    // The agent knows only this version.
    let files = files.env("GIT_WORK_TREE", tree).env("GIT_INDEX_VERSION", "2");
    tokio::try_join!(history::pack(source, &git, extent), files.without_user_config().bytes())?;
    Ok(fs::remove_file(git.dir.join("objects/info/alternates"))?)
}
