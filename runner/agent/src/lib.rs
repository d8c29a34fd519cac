//! The protocol between a runner and the agent in its sandbox. The agent itself is this package's binary.

pub mod protocol;
pub mod wire;

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Adds a symbolic link to an archive with its target byte for byte, where tar's own method would tidy `a/./b`.
pub fn tar_link(
    archive: &mut tar::Builder<impl Write>,
    mut header: tar::Header,
    name: &Path,
    target: &Path,
) -> io::Result<()> {
    if header.set_link_name_literal(target.as_os_str().as_bytes()).is_ok() {
        archive.append_data(&mut header, name, io::empty())
    } else {
        // Too long for the header, so it gets an entry of its own, which is literal.
        archive.append_link(&mut header, name, target)
    }
}
