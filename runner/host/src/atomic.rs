//! Replacing a file so that a reader, or a crash, finds the old content or the new and nothing between.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::Path;

/// Replaces `path` with `bytes`, durably. `mode` is exact, whatever the umask. A symlink is replaced, not followed.
pub fn write(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    write_owned(path, bytes, mode, None)
}

/// As [`write`], and the file has `owner` from the moment that it appears. `None` leaves it the caller's.
pub fn write_owned(path: &Path, bytes: &[u8], mode: u32, owner: Option<Owner>) -> io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // Opened first, so that a missing folder is reported without the temporary file's random name.
    let folder_handle = File::open(folder)?;
    // Born 0600, and removed when dropped.
    let mut file = tempfile::Builder::new().prefix(".knotless-").suffix(".tmp").tempfile_in(folder)?;
    file.as_file_mut().write_all(bytes)?;
    if let Some(Owner { uid, gid }) = owner {
        fchown(file.as_file(), Some(uid), Some(gid))?;
    }
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    file.persist(path).map_err(|failed| failed.error)?;
    folder_handle.sync_all()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_replaced_with_the_exact_mode() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        write(&path, b"old", 0o600).unwrap();

        write(&path, b"new", 0o666).unwrap();

        assert_eq!(std::fs::read(&path).unwrap(), b"new");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o666);
    }

    #[test]
    fn a_failed_write_leaves_no_temporary_file() {
        let folder = tempfile::tempdir().unwrap();
        let taken = folder.path().join("taken");
        std::fs::create_dir(&taken).unwrap();

        write(&taken, b"new", 0o600).unwrap_err();

        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
