//! What passes between a run and whoever asked for it.

use std::path::PathBuf;
use std::sync::Arc;

use knotless_core::board::Source;
use knotless_core::cause::{Cause, Verdict};
use knotless_core::check::{Check, CheckId};
use knotless_core::workflow::Workflow;

use crate::git::{Git, Listing};
use crate::secrets::Granted;

pub struct Order {
    pub check: CheckId,
    pub workflow: Workflow,
    /// `owner/name`.
    pub repository: String,
    pub git: Git,
    /// The branches and tags that the checkout is to have.
    pub refs: Arc<Listing>,
    pub source: Source,
    pub secrets: Granted,
    pub cache: Option<CachePlan>,
    /// The artifacts of the workflows that it comes after.
    pub inputs: Vec<(String, PathBuf)>,
    /// Where its own are to be kept.
    pub artifacts: PathBuf,
}

pub struct CachePlan {
    /// The first of these that exists is restored. Each comes with words for the log.
    pub bases: Vec<(PathBuf, String)>,
    /// Only a push has this: where its cache goes if it passes, and its commit's place in the ref's order.
    pub promotion: Option<(PathBuf, u64)>,
}

/// Whoever keeps the record of a run.
pub trait Witness: Send + Sync {
    fn update(&mut self, change: &mut dyn FnMut(&mut Check));
    /// Steps' output, already masked.
    fn write(&mut self, bytes: &[u8]) -> Result<(), Cause>;
    /// A line of the runner's own. Returns its place in the log.
    fn note(&mut self, line: &str) -> u64;
    /// Stores for good that the run may now deploy something. It must succeed before the run may.
    fn expose(&mut self, finishing: bool) -> Result<(), Cause>;
    fn moved_cache(&mut self, _moved: CacheUse) {}
}

pub enum CacheUse {
    Cold,
    Restored(u64),
    Saved(u64),
}

/// What others ask of a run.
#[derive(Clone, Default, PartialEq)]
pub struct Signal {
    pub cancel: Option<Verdict>,
    /// The runner is going down.
    pub draining: bool,
}
