//! The checkout's times, kept with a cache so that a build tool sees an unchanged file as unchanged.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::dirs::Dirs;
use crate::checkout;
use crate::files::Time;

/// For each tracked path: git's mode and object id, and the time that it had in the run.
#[derive(Default, Serialize, Deserialize)]
pub struct Times(BTreeMap<Vec<u8>, (Vec<u8>, Time)>);

impl Times {
    /// Gives each unchanged path in git's `listing` its old time back, and notes the times that all now have.
    ///
    /// A changed one is made no older than `saved`, since the node that saved the cache may have been ahead.
    pub fn carry_over(&self, checkout: &Path, listing: &[u8], saved: Time) -> Self {
        let fresh = saved.max(Time::now());
        let note = |(name, object): (&[u8], &[u8])| {
            let (name, object) = (name.to_vec(), object.to_vec());
            let path = checkout.join(OsStr::from_bytes(&name));
            let present = || fs::symlink_metadata(&path).ok().map(|metadata| Time::of(&metadata));
            // Failing leaves the present time, which only costs a rebuild.
            let _ = match self.0.get(&name).filter(|(old, _)| *old == object) {
                Some((_, time)) => time.apply(&path),
                None if present()? < saved => fresh.apply(&path),
                None => Ok(()),
            };
            let time = present()?;
            Some((name, (object, time)))
        };
        Self(checkout::entries(listing).filter_map(note).collect())
    }

    /// Leaves out what a step has rewritten: the cache was then not built from the content that git has. A folder
    /// among the `cached` keeps the time that it has now, like the rest of the cache.
    pub fn untouched(&self, checkout: &Path, cached: &Dirs) -> Self {
        let keep = |(name, (object, time)): (&Vec<u8>, &(Vec<u8>, Time))| {
            let path = checkout.join(OsStr::from_bytes(name));
            let metadata = fs::symlink_metadata(&path).ok()?;
            let now = Time::of(&metadata);
            let is_cached_folder = metadata.is_dir() && cached.contain(&path);
            (now == *time || is_cached_folder).then(|| (name.clone(), (object.clone(), now)))
        };
        Self(self.0.iter().filter_map(keep).collect())
    }

    pub fn tracks(&self, checkout: &Path, path: &Path) -> bool {
        path.strip_prefix(checkout).is_ok_and(|name| self.0.contains_key(name.as_os_str().as_bytes()))
    }
}
