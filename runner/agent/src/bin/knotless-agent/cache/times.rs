//! The checkout's times, kept with a cache so that a build tool sees an unchanged file as unchanged.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fmt, io};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use serde::{Deserialize, Serialize};

/// For each tracked path: git's mode and object id, and the time that it had in the run.
#[derive(Default, Serialize, Deserialize)]
pub struct Times(BTreeMap<Vec<u8>, (Vec<u8>, Time)>);

impl Times {
    /// Gives each unchanged path in git's `listing` its old time back, and notes the times that all now have.
    pub fn carry_over(&self, checkout: &Path, listing: &[u8]) -> Self {
        let note = |line: &[u8]| {
            let (object, name) = line.split_at(line.iter().position(|&byte| byte == b'\t')?);
            let (name, object) = (name[1..].to_vec(), object.to_vec());
            let path = checkout.join(OsStr::from_bytes(&name));
            if let Some((_, time)) = self.0.get(&name).filter(|(old, _)| *old == object) {
                // Failing leaves the present time, which only costs a rebuild.
                let _ = time.apply(&path);
            }
            Some((name, (object, Time::of(&fs::symlink_metadata(path).ok()?))))
        };
        Self(listing.split(|&byte| byte == 0).filter_map(note).collect())
    }

    /// Leaves out what a step has rewritten: the cache was then not built from the content that git has.
    pub fn untouched(&self, checkout: &Path) -> Self {
        let untouched = |(name, (_, time)): &(&Vec<u8>, &(Vec<u8>, Time))| {
            fs::symlink_metadata(checkout.join(OsStr::from_bytes(name))).is_ok_and(|now| Time::of(&now) == *time)
        };
        Self(self.0.iter().filter(untouched).map(|(name, noted)| (name.clone(), noted.clone())).collect())
    }

    pub fn tracks(&self, path: &Path) -> bool {
        self.0.contains_key(path.as_os_str().as_bytes())
    }
}

#[derive(Clone, Copy, Hash, PartialEq, Serialize, Deserialize)]
pub struct Time {
    seconds: i64,
    nanos: i64,
}

impl Time {
    pub fn of(metadata: &Metadata) -> Self {
        Self { seconds: metadata.mtime(), nanos: metadata.mtime_nsec() }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (seconds, nanos) = text.split_once('.')?;
        Some(Self { seconds: seconds.parse().ok()?, nanos: nanos.parse().ok()? })
    }

    pub fn apply(self, path: &Path) -> io::Result<()> {
        let time = Timespec { tv_sec: self.seconds, tv_nsec: self.nanos as _ };
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{:09}", self.seconds, self.nanos)
    }
}
