//! Unpacking the checkout, and making it what `git clone` would have made here.

use std::fs;
use std::io::{self, Read};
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
pub fn finish(work: &Path, origin: &str) -> io::Result<()> {
    let umask = rustix::process::umask(Mode::empty());
    rustix::process::umask(umask);
    // A volume is open to all, and only its owner can change that.
    let _ = files::set_mode(work, 0o777 & !u32::from(umask.as_raw_mode() as u16));

    let path = work.join(".git/config");
    let config = fs::read_to_string(&path)?;
    // Without the empty proxy, a step's `http_proxy` would be asked for our loopback.
    fs::write(path, config.replacen(REMOTE, &format!("{REMOTE}\turl = {origin}\n\tproxy = \n"), 1))?;
    index::refresh(work, config.contains("objectformat = sha256"))
}
