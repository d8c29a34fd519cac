//! What passes between a run and whoever asked for it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use knotless_agent::protocol::GitRequest;
use knotless_core::board::Source;
use knotless_core::cause::{Cause, Verdict};
use knotless_core::check::{Check, CheckId};
use knotless_core::names::SandboxName;
use knotless_core::workflow::{CheckoutOptions, Workflow};
use tokio::sync::{mpsc, watch};

use super::Standing;
use crate::disk::{Disk, Promotion};
use crate::secrets::Granted;

pub struct RunSpec {
    pub check: CheckId,
    pub sandbox: SandboxName,
    pub resumed: Option<Resumed>,
    pub workflow: Workflow,
    /// `owner/name`.
    pub repository: String,
    pub checkout: Arc<dyn CheckoutSource>,
    pub source: Source,
    pub secrets: Granted,
    pub cache: Option<CachePlan>,
    /// The artifacts of the workflows that it comes after.
    pub inputs: Vec<(String, PathBuf)>,
    /// Where its own are to be kept.
    pub artifacts: PathBuf,
    /// No other run of this runner's may be beside it.
    pub alone: bool,
}

impl RunSpec {
    pub(super) fn grant_failure(&self) -> Option<&Cause> {
        self.resumed.as_ref()?.grant_failure.as_ref()
    }
}

/// Of a run that an earlier life of the runner began.
pub struct Resumed {
    /// How long ago its sandbox was asked for.
    pub age: Duration,
    /// Unless it had stored no checkpoint yet.
    pub standing: Option<Standing>,
    /// Why it has no secrets now. That fails only a step that has yet to be given some.
    pub grant_failure: Option<Cause>,
}

/// Whatever has the files that a run works on.
pub trait CheckoutSource: Send + Sync {
    /// Runs whose sources have the same share one checkout.
    fn key(&self) -> String;
    /// Packs them in `dir`, which is the run's own. The future may be dropped at any point.
    fn prepare<'a>(
        &'a self,
        options: CheckoutOptions,
        disk: &'a Arc<Disk>,
        dir: &'a Path,
    ) -> BoxFuture<'a, Result<Checkout, Cause>>;
    /// Answers a step's request to `origin`, in pieces. A refusal is an answer too.
    fn answer<'a>(
        &'a self,
        dir: &'a Path,
        request: GitRequest,
        body: &'a [u8],
        answer: mpsc::Sender<Vec<u8>>,
    ) -> BoxFuture<'a, ()>;
}

pub struct Checkout {
    pub archive: PathBuf,
    /// For the log: what was not fetched.
    pub notes: Vec<String>,
    /// Some of its history is left out.
    pub needs_origin: bool,
}

pub enum Outcome {
    Ended(Verdict),
    /// A drain dropped it before it began.
    Dropped,
    /// The checkout could not be made, for a reason other than disk space. No step ran.
    NoCheckout(Cause),
    /// It goes on in its sandbox, for the next start.
    Left,
}

pub struct CachePlan {
    /// The first of these that exists is restored. Each comes with words for the log.
    pub bases: Vec<(PathBuf, String)>,
    /// Only a push has one.
    pub promotion: Option<Promotion>,
}

/// Whoever keeps the record of a run.
pub trait RunReporter: Send + Sync {
    fn update(&mut self, change: &mut dyn FnMut(&mut Check));
    /// Steps' output, already masked.
    fn write(&mut self, bytes: &[u8]) -> Result<(), Cause>;
    /// A line of the runner's own. Returns its place in the log.
    fn note(&mut self, line: &str) -> u64;
    /// Stores for good that the run may now deploy something. It must succeed before the run may.
    ///
    /// It may take minutes, and a cancel drops it. An error ends the run as a cancel does, so `stop` still runs.
    fn expose(&mut self, finishing: bool) -> BoxFuture<'_, Result<(), Verdict>>;
    fn moved_cache(&mut self, _moved: CacheUse) {}
    /// All that has been reported so far goes with this standing, which `bytes` more of the agent's events led to.
    fn reached(&mut self, _standing: &Standing, _bytes: usize) {}
    /// [`Standing::first_needed`] of the last standing that is stored, if any are.
    fn first_needed(&self) -> Option<watch::Receiver<u64>> {
        None
    }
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
    /// It does not wait for a run that can be resumed.
    pub handing_over: bool,
}
