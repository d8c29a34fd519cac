//! The refs under `refs/knotless/`. All that knows where records are kept, and in what shape, is in here.
//!
//! [`OwnRecords`] is a runner's view of them, and [`Reader`] a command's.

mod checks;
mod logs;
mod look;
mod own;
mod reader;
mod requests;

use std::path::PathBuf;
use std::sync::Mutex;

pub use self::own::OwnRecords;
pub use self::reader::{FoundChecks, Reader};
use self::requests::UnreadRequests;
pub use self::requests::request;
use crate::git::Remote;
use crate::mirror::Mirror;

const RECORDS: &str = "refs/knotless/";
pub const PROBE: &str = "refs/knotless/probe";
pub const REQUESTS: &str = "refs/knotless/requests";
const CLAIMS: &str = "refs/knotless/claims";
const CHECKS: &str = "refs/knotless/checks/";
const LOGS: &str = "refs/knotless/logs/";

/// Changes whenever a look would find something new.
pub type Fingerprint = [u64; 2];

/// Where a repository's code and its records are.
#[derive(Clone)]
pub struct Remotes {
    pub code: Remote,
    /// From `--records`.
    pub elsewhere: Option<Remote>,
}

impl Remotes {
    pub fn records(&self) -> &Remote {
        self.elsewhere.as_ref().unwrap_or(&self.code)
    }

    /// The folders of those of the two that are on this machine.
    pub fn local_dirs(&self) -> Vec<PathBuf> {
        [Some(&self.code), self.elsewhere.as_ref()].into_iter().flatten().filter_map(Remote::git_dir).collect()
    }

    /// There is none where that takes the network.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        Some([self.code.fingerprint()?, self.elsewhere.as_ref().map_or(Some(0), Remote::fingerprint)?])
    }
}

/// A repository's records, seen through its mirror.
pub struct Records {
    pub mirror: Mirror,
    pub remotes: Remotes,
    unread: Mutex<Option<UnreadRequests>>,
}

impl Records {
    pub fn new(mirror: Mirror, remotes: Remotes) -> Self {
        Self { mirror, remotes, unread: Mutex::default() }
    }
}
