//! What goes into the engine, and what comes out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::proofs::{Permit, SecretScope};
use super::query::{Answer, Query};
use crate::board::{Source, Stage};
use crate::cause::{Cause, Verdict};
use crate::check::{Check, CheckId, LogRef, Relations, Span, Status, StepResult, Target};
use crate::claims::Claims;
use crate::ledger::Pulls;
use crate::names::{RefName, RunnerName, SandboxName};
use crate::oid::Oid;
use crate::queue::{Batch, Entry};
use crate::record::{Authority, Ignored, Opened, PageAddress, Profile};
use crate::report::{Channel, Report};
use crate::request::Action;
use crate::state::{RepoState, Tips};
use crate::trust::Key;
use crate::workflow::Workflow;

/// What stays the same for an engine's whole life.
#[derive(Clone)]
pub struct Settings {
    pub runner: RunnerName,
    pub key: Key,
    /// The repository's name in logs.
    pub repository: String,
    /// The shell words by which a command finds the repository and its records.
    pub address: String,
    /// The shell words of a `git push --force` from the mirror to where the records are, up to its refspec.
    pub restore_command: String,
    /// For messages alone.
    pub requests_ref: &'static str,
    /// The age recipient to which this repository's secrets are sealed.
    pub recipient: String,
    /// The records are on this machine, so pushes need no rationing.
    pub is_local: bool,
    /// The executor's sandboxes outlive the runner, so a run can be resumed.
    pub sandboxes_last: bool,
    /// Those that it has been set up to report to.
    pub channels: Vec<Channel>,
    pub page: Option<PageAddress>,
    pub pulls: bool,
    pub once: bool,
    pub batch_max: usize,
    pub sweep: Duration,
    pub claim_timeout: Duration,
    pub start_timeout: Duration,
    pub agent_timeout: Duration,
    /// Any random number. It keeps runners that have collided from trying again in step.
    pub seed: u64,
}

/// How the runner as a whole stands. It is given anew at each poll.
#[derive(Clone, Default)]
pub struct Host {
    pub life: Life,
    /// How many slots this repository may have in use now, those that it already has included.
    pub slots: usize,
    /// Some repository has a run, so a drain takes time.
    pub has_runs: bool,
    /// Why free space is under the floor, when eviction cannot mend that.
    pub disk_full: Option<String>,
    pub credentials: Credentials,
}

#[derive(Clone, Default, PartialEq)]
pub enum Life {
    #[default]
    Working,
    /// Started runs go on, and no others start.
    Draining,
    /// As `Draining`, except that a run which can be resumed is left to the next start.
    HandingOver,
    /// Started runs end with this cause.
    Cancelling(Cause),
}

/// The cluster's token. The default is right for an executor that has none.
#[derive(Clone, Default)]
pub struct Credentials {
    /// Changes with the token: what one could not run is tried again under the next.
    pub fingerprint: Arc<str>,
    pub is_rejected: bool,
    /// The cluster has accepted them, and not turned them down since.
    pub work: bool,
}

/// Something for the driver to do, beside whatever else it is doing. Each names the [`Input`] that answers it.
///
/// The engine has at most one of each kind under way, except those that are about one query or one check.
pub enum Effect {
    /// List the remote, and fetch its branches, tags, requests and checks: [`Input::Looked`].
    Look,
    /// [`Input::Answered`].
    Ask(Query),
    /// Store this durably: [`Input::Saved`].
    Save(Box<RepoState>),
    /// Fetch and read the claims ref alone: [`Input::ClaimsRead`].
    ReadClaims,
    /// Replace this runner's file, if the ref is still at `old`: [`Input::ClaimsPushed`].
    PushClaims {
        old: Option<Oid>,
        claims: Claims,
        repository: Option<String>,
    },
    /// [`Input::ChecksPushed`].
    PushChecks(Box<ChecksUpdate>),
    /// [`Input::LogsPushed`].
    PushLogs(LogsUpdate),
    /// Sign a request for each action and append them all in one push, if the ref is still at `parent`:
    /// [`Input::Appended`].
    Append {
        parent: Option<Oid>,
        actions: Vec<Action>,
        repository: Option<String>,
    },
    /// Move the batch's branch to its commit, if it is still at the batch's base: [`Input::Landed`].
    Land(Batch, Permit),
    /// Any number of [`Input::Progress`] and [`Input::Exposing`], then [`Input::Ended`].
    Start(Box<RunOrder>),
    /// Remove the sandbox of a run that has ended, or that an earlier life left: [`Input::Cleared`].
    Clear(CheckId, SandboxName),
    Signal(CheckId, RunSignal),
    /// Answers [`Input::Exposing`].
    Expose(CheckId, Result<Permit, Verdict>),
    /// A check has ended. Count it, end its log with its verdict and keep it in the history: [`Input::Closed`].
    Close(Box<Check>, Relations),
    /// [`Input::Reported`]. One of each channel may be under way.
    Report(Channel, Box<Report>),
    Info(String),
    Warn(String),
}

/// An error is one line for people.
pub enum Input {
    /// Something may have changed on the remote.
    Poke,
    Looked(Result<Arc<Look>, String>),
    /// An error means that git could not tell, so that the question is worth asking again.
    Answered(Query, Result<Answer, String>),
    Saved(Result<(), String>),
    ClaimsRead(Result<ClaimsFound, String>),
    /// In these three, an error means that nothing could be written in the mirror.
    ClaimsPushed(Result<Written, String>),
    ChecksPushed(Result<Written, String>),
    /// With each part's log up to its end; `None` where the file is gone or too short, and was left out.
    LogsPushed(Result<(Written, Vec<Option<LogRef>>), String>),
    Appended(Pushed),
    Landed(Pushed),
    Progress(CheckId, Box<Progress>),
    /// The run is about to be handed a secret, or to start a `finish` step.
    Exposing {
        id: CheckId,
        finishing: bool,
    },
    /// After its last [`Input::Progress`].
    Ended(CheckId, RunEnd),
    /// Its sandbox and its work folder are gone. `is_disk_full` is measured after that.
    Cleared {
        id: CheckId,
        is_disk_full: bool,
    },
    /// With the whole log, if it can be read.
    Closed(CheckId, Option<LogRef>),
    Reported(Channel, Delivery),
}

#[derive(Debug, PartialEq)]
pub enum Delivery {
    Done,
    /// Another try would meet the same.
    Refused(String),
    Failed(String),
    /// The far end takes nothing for so long.
    Limited(Duration),
}

/// The remote's refs at one moment. The mirror holds all that they lead to, except where this says otherwise.
#[derive(Clone, Default, PartialEq)]
pub struct Look {
    pub tips: Arc<Tips>,
    /// Those of `tips` that could not be fetched, and why.
    pub unfetched: BTreeMap<RefName, String>,
    /// What `HEAD` names.
    pub head: Option<RefName>,
    pub requests: Option<Oid>,
    /// This runner's too.
    pub checks: BTreeMap<RunnerName, Oid>,
    /// Listed, and not fetched.
    pub claims: Option<Oid>,
    /// This runner's: listed, and not fetched.
    pub logs: Option<Oid>,
    pub mirror: MirrorState,
}

/// The mirror as it was when it was opened, or last made anew.
#[derive(Clone, Default, PartialEq)]
pub struct MirrorState {
    /// Grows each time that it is made anew, which loses every commit that was not on the remote.
    pub generation: u64,
    /// This runner's checks as last written, pushed or not.
    pub checks: Option<Oid>,
    /// This runner's logs as last pushed.
    pub logs: Option<Oid>,
}

#[derive(Default)]
pub struct ClaimsFound {
    pub head: Option<Oid>,
    /// By the name of the file.
    pub records: Vec<(RunnerName, Result<Opened<Claims>, Ignored>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Pushed {
    Done,
    /// Somebody else moved the ref first, or it is locked.
    Stale,
    Refused(String),
    /// There was no answer, so the push may have taken effect.
    Failed(String),
}

/// A commit that was made in the mirror, and how its push went.
pub struct Written {
    pub commit: Oid,
    pub pushed: Pushed,
}

/// A new commit for this runner's checks ref, which is then pushed by force.
pub struct ChecksUpdate {
    pub base: Option<Oid>,
    /// The id to sign for.
    pub repository: Option<String>,
    /// Each replaces all that is recorded of its commit. An empty one removes the file.
    pub records: Vec<(Oid, Vec<Check>)>,
    pub profile: Profile,
}

/// A new commit for this runner's logs ref, which is then pushed by force.
pub struct LogsUpdate {
    /// If the mirror lacks it, it is what the remote has, and is fetched first.
    pub base: Option<Oid>,
    pub parts: Vec<LogPart>,
    /// The checks whose logs are still being written, which pruning must spare.
    pub live: Vec<CheckId>,
}

/// Logs are cut at every multiple of this, so that the same bytes always make the same tree.
pub const LOG_CHUNK: u64 = 256 << 10;

pub struct LogPart {
    pub check: Check,
    /// A multiple of [`LOG_CHUNK`]. The base has the chunks before it; at 0, whatever it has is replaced.
    pub start: u64,
    pub end: u64,
}

pub struct RunOrder {
    pub check: CheckId,
    pub sandbox: SandboxName,
    /// For a run that an earlier life began: how long ago it asked for the sandbox. No new one is made.
    pub resumed: Option<Duration>,
    pub workflow: Workflow,
    pub source: Source,
    /// Its commit's place in the order in which the ref moved.
    pub order: u64,
    pub default_branch: Option<RefName>,
    /// A pull or a batch has none.
    pub secrets: Option<SecretScope>,
    /// The checks that it comes after and that left artifacts.
    pub inputs: Vec<Check>,
    /// No other run of this runner's may be beside it, so that a lack of memory is its own.
    pub alone: bool,
    /// Its sandbox must stay alive between its end and [`Effect::Clear`].
    pub may_be_held: bool,
}

/// What others ask of a run.
#[derive(Clone, Default, PartialEq)]
pub struct RunSignal {
    pub cancel: Option<Verdict>,
    /// The runner is going down.
    pub draining: bool,
    /// It does not wait for a run that can be resumed.
    pub handing_over: bool,
}

/// All that a run has to say of itself so far.
#[derive(Clone, PartialEq)]
pub struct Progress {
    pub status: Status,
    pub reason: String,
    /// Without the wait for its slot.
    pub timeline: Vec<Span>,
    pub steps: Vec<StepResult>,
    pub stop: Option<Box<StepResult>>,
    pub services_offset: Option<u64>,
    pub artifacts: Option<u64>,
    /// None of the secrets that its workflow names is granted to it.
    pub has_no_secrets: bool,
    /// The length of its log's file.
    pub log_bytes: u64,
}

pub enum RunEnd {
    /// `credentials` is the fingerprint of those that the run began with.
    Verdict { verdict: Verdict, credentials: Arc<str> },
    /// A drain dropped it before it had begun.
    Dropped,
    /// No step ran, because the mirror was lost or damaged. It is being made anew.
    MirrorLost,
    /// It goes on in its sandbox, for the next start to resume.
    Left,
}

/// What the status page shows of a repository.
#[derive(Clone, Default)]
pub struct RepoStatus {
    /// The checks that are pending, or have ended and are not yet published.
    pub checks: Vec<BoardCheck>,
    pub default_branch: Option<BranchStatus>,
    /// Unless no other has published.
    pub others: Option<OtherRunners>,
    pub pulls: Pulls,
    pub queues: Vec<QueueStatus>,
    /// Why it cannot be read, or its records cannot be written.
    pub troubles: Vec<String>,
}

/// What it takes to read their checks.
#[derive(Clone)]
pub struct OtherRunners {
    pub heads: BTreeMap<RunnerName, Oid>,
    pub authority: Authority,
}

#[derive(Clone)]
pub struct BoardCheck {
    pub check: Check,
    pub stage: Stage,
    pub relations: Relations,
}

#[derive(Clone)]
pub struct BranchStatus {
    pub name: RefName,
    pub tip: Oid,
    /// The workflows that `paths` left out at the tip, each with where its latest run is.
    pub left_out: Vec<(String, Target)>,
}

#[derive(Clone, PartialEq)]
pub struct QueueStatus {
    pub base: RefName,
    pub batch: Option<Batch>,
    pub rows: Vec<QueueRow>,
    /// The fault that holds it up.
    pub pause: Option<String>,
}

#[derive(Clone, PartialEq)]
pub struct QueueRow {
    pub entry: Entry,
    pub title: String,
    pub waits: String,
}

/// How an engine's life went.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exit {
    pub reached: bool,
    /// Every check passed and was published, and no pull was ejected.
    pub passed: bool,
}
