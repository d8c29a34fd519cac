//! Git's index, which the runner wrote for files on its own disk. The image may have no git to bring it up to date.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, io, thread};

use knotless_agent::wire;
use sha1::{Digest, Sha1};
use sha2::Sha256;

use crate::files::TICK;

const VERSION_2: &[u8] = b"DIRC\0\0\0\x02";
/// An entry begins with ten numbers of `lstat`, of which the seventh is git's own mode.
const STAT: usize = 40;
const MODE: usize = 6;

/// Gives each entry the times, the inode and the owner that its file has here.
pub fn refresh(work: &Path, is_sha256: bool) -> io::Result<()> {
    let path = work.join(".git/index");
    let mut index = fs::read(&path)?;
    let id_length = if is_sha256 { 32 } else { 20 };
    index.truncate(index.len().saturating_sub(id_length));

    let replaced =
        restat(&mut index, work, id_length).ok_or_else(|| wire::invalid("git's index has an unknown form"))?;
    // Git reads a file that is of the same second as its index, and would find that an LFS file is not its pointer.
    let later = UNIX_EPOCH + Duration::from_secs(replaced + 1) + TICK;
    thread::sleep(later.duration_since(SystemTime::now()).unwrap_or_default().min(Duration::from_secs(2)));

    let checksum = if is_sha256 { Sha256::digest(&index).to_vec() } else { Sha1::digest(&index).to_vec() };
    index.extend(checksum);
    fs::write(path, index)
}

/// Gives the latest time, in seconds, of a file that is not of the size that git wrote.
fn restat(index: &mut [u8], work: &Path, id_length: usize) -> Option<u64> {
    let mut replaced = 0;
    let count = u32::from_be_bytes(*index.strip_prefix(VERSION_2)?.first_chunk()?);
    let mut rest = &mut index[VERSION_2.len() + 4..];
    // The id is followed by two bytes of flags, and the name by NULs up to a multiple of eight.
    let name_at = STAT + id_length + 2;

    for _ in 0..count {
        let name_length = rest.get(name_at..)?.iter().position(|&byte| byte == 0)?;
        let (entry, later) = rest.split_at_mut_checked((name_at + name_length + 1).next_multiple_of(8))?;
        rest = later;

        let name = OsStr::from_bytes(&entry[name_at..][..name_length]);
        let Ok(file) = fs::symlink_metadata(work.join(name)) else { continue };
        if file.is_file() && entry[STAT - 4..STAT] != (file.size() as u32).to_be_bytes() {
            replaced = replaced.max(file.mtime().try_into().unwrap_or(0));
        }
        let times = [file.ctime(), file.ctime_nsec(), file.mtime(), file.mtime_nsec()].map(|part| part as u32);
        let others = [file.dev() as u32, file.ino() as u32, 0, file.uid(), file.gid(), file.size() as u32];
        for (field, number) in times.into_iter().chain(others).enumerate().filter(|(field, _)| *field != MODE) {
            entry[4 * field..][..4].copy_from_slice(&number.to_be_bytes());
        }
    }
    Some(replaced)
}
