//! The repository as the forge. All that knows where records are kept, and in what shape, is in here.

mod checks;
mod claims;
mod publish;
mod requests;
mod sync;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use knotless_core::oid::Oid;
use knotless_core::record::Authority;
use knotless_core::trust::{self, Trust};
use knotless_core::workflow::{self, Parsed};

pub use self::checks::Found;
pub use self::publish::{Publisher, Update};
pub use self::requests::REQUESTS;
use crate::git::{Git, Listing, Objects, Remote};

const RECORDS: &str = "refs/knotless/";
const CLAIMS: &str = "refs/knotless/claims";
const CHECKS: &str = "refs/knotless/checks/";
const LOGS: &str = "refs/knotless/logs/";
/// In the mirror alone: what this runner has recorded, pushed or not.
const OWN_CHECKS: &str = "refs/own/checks";
const OWN_LOGS: &str = "refs/own/logs";

/// A repository and its records, seen through a local mirror.
pub struct Forge {
    pub git: Git,
    pub objects: Objects,
    pub code: Remote,
    /// From `--records`.
    elsewhere: Option<Remote>,
    /// The branches and tags. `head` is the default branch.
    pub refs: Arc<Listing>,
    /// The remote's `HEAD` names no branch.
    pub default_is_guessed: bool,
    record_refs: BTreeMap<String, Oid>,
    /// What the mirror holds, once that has been read.
    mirrored: Option<Listing>,
    /// The mirror reads local repositories' objects in place, and so fetches nothing.
    borrows: bool,
    authority: Authority,
    /// A runner's own checks, which may be ahead of the remote's.
    own_checks: Option<Oid>,
    found: HashMap<Oid, Arc<Found>>,
    workflows: HashMap<Oid, Arc<Vec<Parsed>>>,
}

impl Forge {
    pub fn new(git: Git, code: Remote, elsewhere: Option<Remote>, authority: Authority) -> Self {
        let (refs, record_refs, found, workflows) = Default::default();
        let objects = Objects::new(&git);
        Self {
            git,
            objects,
            code,
            elsewhere,
            refs,
            record_refs,
            mirrored: None,
            borrows: false,
            default_is_guessed: false,
            authority,
            own_checks: None,
            found,
            workflows,
        }
    }

    /// For a command, which does not outlive the objects that it reads.
    pub fn borrowing(self) -> Self {
        Self { borrows: true, ..self }
    }

    /// The refs that only this runner writes: its checks and its logs.
    pub fn refs_of(runner: &str) -> [String; 2] {
        [CHECKS, LOGS].map(|prefix| format!("{prefix}{runner}"))
    }

    /// Where the records are kept.
    pub fn records(&self) -> &Remote {
        self.elsewhere.as_ref().unwrap_or(&self.code)
    }

    /// The folders of those of the two repositories that are on this machine.
    pub fn local_dirs(&self) -> Vec<PathBuf> {
        [Some(&self.code), self.elsewhere.as_ref()].into_iter().flatten().filter_map(Remote::git_dir).collect()
    }

    /// Changes whenever a look would find something new. There is none where that takes the network.
    pub fn fingerprint(&self) -> Option<(u64, u64)> {
        Some((self.code.fingerprint()?, self.elsewhere.as_ref().map_or(Some(0), Remote::fingerprint)?))
    }

    /// Equal for as long as looks find nothing new.
    pub fn snapshot(&self) -> impl PartialEq + use<> {
        (self.refs.clone(), self.record_refs.clone())
    }

    /// False for a runner that has yet to publish, or whose mirror had to be made anew.
    pub fn has_own_checks(&self) -> bool {
        self.own_checks.is_some()
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    pub fn set_trust(&mut self, trust: Trust) {
        self.authority.trust = trust;
        self.found.clear();
    }

    pub fn default_branch(&self) -> Option<&str> {
        self.refs.head.as_deref()
    }

    pub fn tip(&self, git_ref: &str) -> Option<&Oid> {
        self.refs.commit(git_ref)
    }

    /// The blob of the default branch's trust file.
    pub async fn trust_blob(&mut self) -> Result<Option<Oid>> {
        match self.default_branch().and_then(|branch| self.tip(branch)) {
            Some(tip) => self.objects.resolve(&format!("{tip}:{}", trust::FILE)).await,
            None => Ok(None),
        }
    }

    /// The inner error is the file's.
    pub async fn read_trust(&mut self, blob: Option<&Oid>) -> Result<Result<Trust, String>> {
        let Some(blob) = blob else { return Ok(Ok(Trust::Absent)) };
        let bytes = self.objects.blob(blob.as_str(), trust::MAX_FILE_BYTES).await?;
        Ok(bytes.map_or(Err(format!("{} is not a file", trust::FILE)), |bytes| Trust::parse(&bytes)))
    }

    pub async fn workflows(&mut self, commit: &Oid) -> Result<Arc<Vec<Parsed>>> {
        if let Some(known) = self.workflows.get(commit) {
            return Ok(known.clone());
        }
        anyhow::ensure!(
            self.objects.resolve(commit.as_str()).await?.is_some(),
            "the commit {commit} is no longer in the mirror"
        );
        let mut files = Vec::new();
        for entry in self.objects.tree(&format!("{commit}:{}", workflow::DIR)).await? {
            if workflow::is_workflow_file(&entry.name) && files.len() <= workflow::MAX_FILES {
                let path = format!("{}/{}", workflow::DIR, entry.name);
                let name = if entry.is_link { format!("{commit}:{path}") } else { entry.oid.to_string() };
                files.push((path, self.objects.blob(&name, workflow::MAX_FILE_BYTES).await?.unwrap_or_default()));
            }
        }
        let parsed = Arc::new(workflow::parse_all(&files));
        if self.workflows.len() >= 16 {
            self.workflows.clear();
        }
        self.workflows.insert(commit.clone(), parsed.clone());
        Ok(parsed)
    }

    /// Lets go of what is only worth keeping while there is work.
    pub fn rest(&mut self) {
        self.objects.close();
        (self.found, self.workflows) = Default::default();
    }
}
