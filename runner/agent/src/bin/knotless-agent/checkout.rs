//! Unpacking the checkout, and making it what `git clone` would have made here.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::Mode;

use crate::{archive, files};

mod index;

const REMOTE: &str = "[remote \"origin\"]\n";

/// Lays the tree over whatever a cache put there, and returns git's listing of it.
///
/// Files get this machine's present time, so that a changed source is newer than anything in a cache.
pub fn unpack(input: impl Read, work: &Path) -> io::Result<Vec<u8>> {
    let mut listing = None;
    archive::read(input, |entry| match listing {
        None => entry.read_to_end(listing.insert(Vec::new())).map(drop),
        Some(_) => {
            let (path, mode) = (work.join(entry.path()?), entry.header().mode()? & 0o777);
            archive::place(entry, &path, mode)
        }
    })?;
    listing.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

/// Adds what only this side knows. The files must have their last times by now.
pub fn finish(work: &Path, origin: &str, listing: &[u8]) -> io::Result<()> {
    let umask = rustix::process::umask(Mode::empty());
    rustix::process::umask(umask);
    // A volume is open to all, and only its owner can change that.
    let _ = files::set_mode(work, 0o777 & !u32::from(umask.as_raw_mode() as u16));

    let path = work.join(".git/config");
    let config = fs::read_to_string(&path)?;
    // Without the empty proxy, a step's `http_proxy` would be asked for our loopback.
    fs::write(path, config.replacen(REMOTE, &format!("{REMOTE}\turl = {origin}\n\tproxy = \n"), 1))?;

    let is_sha256 = config.contains("objectformat = sha256");
    let submodules = entries(listing).filter(|(_, about)| about.starts_with(b"160000"));
    let submodules = submodules.map(|(name, _)| work.join(OsStr::from_bytes(name)));
    for tree in submodules.filter(|tree| tree.join(".git/config").exists()) {
        // One that a cache has brought may be of any form, and git can do this too.
        let _ = index::refresh(&tree, is_sha256);
    }
    index::refresh(work, is_sha256)
}

/// Each path in git's listing, with what git says of it.
pub fn entries(listing: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    listing.split(|&byte| byte == 0).filter_map(|line| {
        let (object, name) = line.split_at(line.iter().position(|&byte| byte == b'\t')?);
        Some((&name[1..], object))
    })
}
