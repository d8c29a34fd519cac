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
use tar::{EntryType, Header};

use crate::disk::{Disk, Reach};
use crate::git::{Git, Listing};
use crate::util::host_failure;

const SETTINGS: &str = "[core]\n\tfilemode = true\n\tbare = false\n";
const SUBMODULE: &[u8] = b"160000";

pub struct MirrorCheckout {
    pub git: Git,
    /// The branches and tags that the checkout is to have.
    pub refs: Arc<Listing>,
    pub commit: Oid,
}

/// Gives the archive, and notes for the log on what it lacks.
pub async fn prepare(source: &MirrorCheckout, disk: &Arc<Disk>, dir: &Path) -> Result<(PathBuf, Vec<String>), Cause> {
    let failed = |error: anyhow::Error| host_failure("cannot make the checkout", &error);
    let list = source.git.call(["ls-tree", "-r", "-t", "-z", "-l", source.commit.as_str()]);
    let listing = list.bytes().await.map_err(failed)?;

    // The files take whole blocks, and the archive is about as large again.
    let needed = tracked(&listing).map(|entry| 2 * entry.size + 4096).fold(0, u64::saturating_add);
    if let Err(cause) = disk.make_room(needed).await {
        let is_too_large = needed > disk.free().saturating_add(disk.reclaimable(Reach::History).await);
        return Err(if is_too_large {
            Cause::Disk(format!("the checkout needs {}", show_size(needed)))
        } else {
            cause
        });
    }

    let tree = dir.join("tree");
    lay_out(source, &tree).await.map_err(failed)?;

    let archive = dir.join("checkout.tar.zst");
    let packed = tokio::task::spawn_blocking(move || {
        let packed = pack(&tree, &listing, &archive).map(|()| (archive, notes(&tree, &listing)));
        tokio::task::spawn_blocking(move || fs::remove_dir_all(tree));
        packed
    });
    packed.await.map_err(|error| failed(error.into()))?.map_err(|error| failed(error.into()))
}

/// It has objects reachable from the branches, the tags and the commit, so none of the records, and no remote.
async fn lay_out(source: &MirrorCheckout, tree: &Path) -> Result<()> {
    let git = Git { dir: tree.join(".git"), interactive: false };
    let commit = &source.commit;
    git.lay_out(commit.is_sha256(), SETTINGS, commit.as_str())?;
    git.borrow_from(std::slice::from_ref(&source.git.dir))?;

    let mut packed_refs = String::new();
    let mut tips = format!("{commit}\n");
    for (name, oid) in &source.refs.refs {
        let name =
            name.strip_prefix("refs/heads/").map_or(name.clone(), |branch| format!("refs/remotes/origin/{branch}"));
        packed_refs += &format!("{oid} {name}\n");
        tips += &format!("{oid}\n");
    }
    fs::write(git.dir.join("packed-refs"), packed_refs)?;

    let history =
        git.call(["pack-objects", "--quiet", "--revs", "--delta-base-offset", "--compression=1", "--threads=1"]);
    let history = history.args([git.dir.join("objects/pack/pack")]).input(tips);
    let files = git.call(["-c", "core.attributesFile=/dev/null", "read-tree", "--reset", "-u", commit.as_str()]);
    let files = files.env("GIT_WORK_TREE", tree);
    tokio::try_join!(history.without_user_config().bytes(), files.without_user_config().bytes())?;
    Ok(fs::remove_file(git.dir.join("objects/info/alternates"))?)
}

struct Tracked<'a> {
    mode: &'a [u8],
    size: u64,
    path: &'a Path,
}

fn tracked(listing: &[u8]) -> impl Iterator<Item = Tracked<'_>> {
    listing.split(|&byte| byte == 0).filter_map(|line| {
        let (about, path) = line.split_at(line.iter().position(|&byte| byte == b'\t')?);
        let size = str::from_utf8(about).ok()?.rsplit(' ').next()?.parse().unwrap_or(0);
        Some(Tracked { mode: about.get(..6)?, size, path: Path::new(OsStr::from_bytes(&path[1..])) })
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
            builder.append_data(&mut header(EntryType::Directory, 0o755, 0), &name, io::empty())?;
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
            // Git knows one bit, and the rest here is the runner's umask.
            let mode = if metadata.permissions().mode() & 0o100 == 0 { 0o644 } else { 0o755 };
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
        entry.mode.starts_with(b"100") && entry.size < 1 << 20 && entry.path.ends_with(".gitattributes")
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
