//! The checkout: a real repository, made afresh from the mirror's objects and packed for the agent.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use knotless_core::cause::Cause;
use knotless_core::oid::Oid;
use knotless_core::text;
use knotless_core::units::show_size;
use knotless_core::workflow::History;
use tar::{EntryType, Header};

use crate::disk::{Disk, Reach};
use crate::git::{Git, Listing};
use crate::util::{self, host_failure};

mod clone;
mod history;

const SUBMODULE: &str = "160000";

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
}

pub struct Prepared {
    pub archive: PathBuf,
    /// For the log: what it lacks.
    pub notes: Vec<String>,
    pub needs_origin: bool,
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
    wanted: History,
    disk: &Arc<Disk>,
    dir: &Path,
) -> Result<Prepared, Cause> {
    let failed = |error: anyhow::Error| host_failure("cannot make the checkout", &error);
    let list = source.git.call(["ls-tree", "-r", "-t", "-z", "-l", source.commit.as_str()]);
    let (listing, old) = tokio::try_join!(list.bytes(), history::size_if_large(source)).map_err(failed)?;
    let (left_out, sent) = if wanted == History::Full { (None, old) } else { (old, None) };
    let needs_origin = left_out.is_some() || source.is_partial;

    // The files take whole blocks, and the archive is about as large again.
    let needed = tracked(&listing).map(|entry| 2 * entry.size + 4096).fold(2 * sent.unwrap_or(0), u64::saturating_add);
    if let Err(cause) = disk.make_room(needed).await {
        let is_too_large = needed > disk.free().saturating_add(disk.reclaimable(Reach::History).await);
        return Err(if is_too_large {
            Cause::Disk(format!("the checkout needs {}", show_size(needed)))
        } else {
            cause
        });
    }

    let tree = dir.join(format!("tree-{}", util::nonce()));
    lay_out(source, &tree, needs_origin.then_some(&listing)).await.map_err(failed)?;

    let archive = dir.join("checkout.tar.zst");
    let packed = tokio::task::spawn_blocking(move || {
        let notes = left_out.map(history::note).into_iter().chain(notes(&tree, &listing)).collect();
        let packed = pack(&tree, &listing, &archive);
        tokio::task::spawn_blocking(move || fs::remove_dir_all(tree));
        packed.map(|()| Prepared { archive, notes, needs_origin })
    });
    packed.await.map_err(|error| failed(error.into()))?.map_err(|error| failed(error.into()))
}

/// It has objects reachable from the branches, the tags and the commit, so none of the records. Of all blobs it may
/// have `only` those in a listing.
async fn lay_out(source: &MirrorCheckout, tree: &Path, only: Option<&[u8]>) -> Result<()> {
    let git = Git { dir: tree.join(".git"), interactive: false };
    clone::lay_out(&git, source, only.is_some())?;
    git.borrow_from(std::slice::from_ref(&source.git.dir))?;

    let blobs = only.map(|listing| tracked(listing).filter(|entry| entry.kind == "blob").map(|entry| entry.id));
    let files = git.call(["-c", "core.attributesFile=/dev/null", "read-tree", "--reset", "-u", source.commit.as_str()]);
    // The agent knows only this version.
    let files = files.env("GIT_WORK_TREE", tree).env("GIT_INDEX_VERSION", "2");
    let packs = git.dir.join("objects/pack");
    tokio::try_join!(history::pack(source, &packs, blobs), files.without_user_config().bytes())?;
    Ok(fs::remove_file(git.dir.join("objects/info/alternates"))?)
}

struct Tracked<'a> {
    mode: &'a str,
    kind: &'a str,
    id: &'a str,
    size: u64,
    path: &'a Path,
}

fn tracked(listing: &[u8]) -> impl Iterator<Item = Tracked<'_>> {
    listing.split(|&byte| byte == 0).filter_map(|line| {
        let (about, path) = line.split_at(line.iter().position(|&byte| byte == b'\t')?);
        let mut words = str::from_utf8(about).ok()?.split_whitespace();
        let (mode, kind, id, size) = (words.next()?, words.next()?, words.next()?, words.next()?.parse().unwrap_or(0));
        Some(Tracked { mode, kind, id, size, path: Path::new(OsStr::from_bytes(&path[1..])) })
    })
}

fn pack(tree: &Path, listing: &[u8], archive: &Path) -> io::Result<()> {
    let mut encoder = zstd::Encoder::new(File::create(archive)?, 1)?;
    encoder.include_checksum(true)?;
    let mut builder = tar::Builder::new(BufWriter::with_capacity(128 << 10, encoder));
    builder.append_data(&mut header(EntryType::Regular, 0, listing.len() as u64), "listing", listing)?;
    add(&mut builder, tree, Path::new(""))?;
    builder.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?.flush()
}

/// A link is packed as a link: following one would let a commit pack this host's files.
fn add(builder: &mut tar::Builder<impl Write>, tree: &Path, folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    for entry in fs::read_dir(tree.join(folder))? {
        let entry = entry?;
        let name = folder.join(entry.file_name());
        let kind = entry.file_type()?;
        if kind.is_dir() {
            builder.append_data(&mut header(EntryType::Directory, 0o777, 0), &name, io::empty())?;
            add(builder, tree, &name)?;
        } else if kind.is_symlink() {
            knotless_agent::tar_link(
                builder,
                header(EntryType::Symlink, 0o777, 0),
                &name,
                &fs::read_link(entry.path())?,
            )?;
        } else {
            let file = File::open(entry.path())?;
            let metadata = file.metadata()?;
            // The owner's bits are git's choice. The rest is for the sandbox's umask to say, and not for the runner's.
            let mode = (metadata.permissions().mode() >> 6 & 0o7) * 0o111;
            builder.append_data(&mut header(EntryType::Regular, mode, metadata.len()), &name, file)?;
        }
    }
    Ok(())
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header
}

fn notes(tree: &Path, listing: &[u8]) -> Vec<String> {
    let submodules = tracked(listing).filter(|entry| entry.mode == SUBMODULE);
    let submodules: Vec<_> = submodules.map(|entry| entry.path.display().to_string()).collect();

    let attributes = |entry: &Tracked| {
        entry.mode.starts_with("100") && entry.size < 1 << 20 && entry.path.ends_with(".gitattributes")
    };
    let has_lfs =
        |entry: Tracked| fs::read_to_string(tree.join(entry.path)).is_ok_and(|text| text.contains("filter=lfs"));
    let submodules =
        (!submodules.is_empty()).then(|| format!("submodules are not fetched: {}", text::some_of(&submodules)));
    let lfs = tracked(listing)
        .filter(attributes)
        .any(has_lfs)
        .then(|| "Git LFS files are not fetched: the checkout holds their pointers".to_owned());
    submodules.into_iter().chain(lfs).collect()
}
