//! Generated trees, and all that a step could see of one.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};

const NAMES: [&[u8]; 9] = [b"a", b"b", b"a b", b"-rf", b"line\nbreak", b"\xff\xfe", b"times", b"+%20&", &[b'n'; 200]];

/// Everything under the roots, they included. Links are not followed.
pub fn paths(roots: &[PathBuf]) -> Vec<PathBuf> {
    let mut all = roots.to_vec();
    let mut next = 0;
    while let Some(path) = all.get(next) {
        let children = fs::read_dir(path).into_iter().flatten().filter(|_| !path.is_symlink());
        let mut children: Vec<_> = children.map(|entry| entry.unwrap().path()).collect();
        children.sort();
        all.extend(children);
        next += 1;
    }
    all
}

/// Does one of the things that a build might, to anything that it `may_touch`.
pub fn change(rng: &mut Rng, roots: &[PathBuf], may_touch: impl Fn(&Path) -> bool) {
    let all: Vec<_> = paths(roots).into_iter().filter(|path| may_touch(path)).collect();
    let folders: Vec<_> = all.iter().filter(|path| path.is_dir() && !path.is_symlink()).collect();
    let new = folders[rng.usize(..folders.len())].join(OsStr::from_bytes(NAMES[rng.usize(..NAMES.len())]));
    let old = rng.choice(&all[roots.len()..]).unwrap_or(&new);
    let is_plain = |path: &Path| fs::symlink_metadata(path).is_ok_and(|found| found.is_file());
    let fresh = |path: &Path| File::create_new(path);

    // Many a choice is not possible, such as a name that is taken, and then nothing changes.
    let _: io::Result<()> = match rng.u8(..16) {
        0..3 => fs::create_dir(&new),
        3..6 => fresh(&new).and_then(|file| file.write_all_at(&vec![rng.u8(..); rng.usize(..3000)], 0)),
        6 => fresh(&new).and_then(|file| file.write_all_at(b"data", rng.u64(..4) << 18).and(file.set_len(1 << 20))),
        7 => symlink(old.strip_prefix(new.parent().unwrap()).unwrap_or(old), &new),
        8 => fs::hard_link(old, &new),
        9 => {
            let kind = [FileType::Fifo, FileType::Socket][rng.usize(..2)];
            rustix::fs::mknodat(CWD, &new, kind, Mode::RWXU, 0).map_err(Into::into)
        }
        10 => fs::rename(old, &new),
        11 => fs::remove_file(old).or_else(|_| fs::remove_dir_all(old)),
        12 if is_plain(old) => {
            let modified = old.metadata().unwrap().modified().unwrap();
            let file = File::options().write(true).open(old);
            file.and_then(|file| file.write_all_at(&[rng.u8(..)], 0).and(file.set_modified(modified)))
        }
        13 if !old.is_symlink() => fs::set_permissions(old, Permissions::from_mode(rng.u32(..0o10000) | 0o700)),
        14 => rustix::fs::lsetxattr(old, "user.note", &[rng.u8(..), b'\n'], XattrFlags::empty()).map_err(Into::into),
        _ => {
            let time = Timespec { tv_sec: rng.i64(-1000..3_000_000_000), tv_nsec: rng.i64(0..1_000_000_000) as _ };
            let times = Timestamps { last_access: time, last_modification: time };
            rustix::fs::utimensat(CWD, old, &times, AtFlags::SYMLINK_NOFOLLOW).map_err(Into::into)
        }
    };
}

/// By path within `top`.
pub fn describe(top: &Path, paths: impl IntoIterator<Item = PathBuf>) -> BTreeMap<PathBuf, String> {
    let mut first_names = BTreeMap::new();
    let describe = |path: PathBuf| {
        let (found, name) = (fs::symlink_metadata(&path).unwrap(), path.strip_prefix(top).unwrap().to_owned());
        let mut note = [0; 8];
        let _ = rustix::fs::lgetxattr(&path, "user.note", &mut note);
        let mut content = DefaultHasher::new();
        found.is_file().then(|| (fs::read(&path).unwrap(), found.blocks())).hash(&mut content);
        let same_as = first_names.entry(found.ino()).or_insert(name.clone());
        let (mode, time, link) = (found.mode(), (found.mtime(), found.mtime_nsec()), fs::read_link(&path).ok());
        (name, format!("{mode:o} {time:?} {link:?} {note:?} {same_as:?} {:x}", content.finish()))
    };
    paths.into_iter().map(describe).collect()
}
