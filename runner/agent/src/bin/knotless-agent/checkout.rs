//! Unpacking the checkout.

use std::io::{self, Read};
use std::path::Path;

use crate::archive;

/// Lays the tree over whatever a cache put there, and returns git's listing of it.
///
/// Files get this machine's present time, so that a changed source is newer than anything in a cache.
pub fn unpack(input: impl Read, work: &Path) -> io::Result<Vec<u8>> {
    let mut listing = None;
    archive::read(input, |entry| match listing {
        None => entry.read_to_end(listing.insert(Vec::new())).map(drop),
        Some(_) => {
            let path = work.join(entry.path()?);
            archive::place(entry, &path)
        }
    })?;
    listing.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}
