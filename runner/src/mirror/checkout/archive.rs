//! A checkout as the agent gets it.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use tar::{EntryType, Header};

pub fn pack(tree: &Path, listing: &[u8], archive: &Path) -> io::Result<()> {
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
