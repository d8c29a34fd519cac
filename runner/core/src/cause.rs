//! Every way in which a check can end, with its status and its one sentence.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::names::RunnerName;
use crate::oid::Oid;
use crate::text;
use crate::units::show_duration;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Cause {
    #[error("passed in {}", show_duration(*.0))]
    Passed(Duration),
    #[error("skipped")]
    Skipped,

    #[error("step \"{step}\" exited with code {code}")]
    StepFailed { step: String, code: i32 },
    #[error("step \"{step}\" was killed by signal {signal}")]
    StepKilled { step: String, signal: i32 },
    #[error("step \"{step}\" timed out after {}", show_duration(*.limit))]
    StepTimedOut { step: String, limit: Duration },
    #[error("{} ({})", .0.what(), .0.limit.as_ref().map_or("it has no limit, so the machine's is spent".to_owned(), |limit| format!("its limit is {limit}")))]
    OutOfMemory(MemoryKill),
    #[error("the run wrote more than its limit of {0} (--disk)")]
    OverDisk(String),
    #[error("conflicts with {base} in {}", text::some_of(.files))]
    Conflict { base: String, files: Vec<String> },

    #[error("{0}")]
    BrokenWorkflow(String),
    #[error("step \"{step}\" uses the shared step {uses}, which this runner cannot run")]
    SharedStep { step: String, uses: String },
    #[error("the executor size \"{name}\" is unknown; this runner has {}", if .known.is_empty() { "none (define one with --size)".to_owned() } else { .known.join(", ") })]
    UnknownSize { name: String, known: Vec<String> },
    #[error("no known runner is named by `runners: [{}]`", .0.join(", "))]
    NoRunner(Vec<String>),
    #[error("none of `runners: [{}]` took it within {}", .0.join(", "), show_duration(*.1))]
    NotTaken(Vec<String>, Duration),
    #[error("cannot pull the image {image}: {message}")]
    Image { image: String, message: String },
    #[error("cannot pull the image {image} of the service {service}: {message}")]
    ServiceImage { service: String, image: String, message: String },
    #[error("the service {service} {what}")]
    Service { service: String, what: String },
    #[error("the service {service} ran out of memory ({})", .limit.as_ref().map_or("it has no limit, so the machine's is spent".to_owned(), |limit| format!("--service-memory is {limit}")))]
    ServiceOutOfMemory { service: String, limit: Option<String> },
    #[error("the service {0} ran out of memory; it has no limit (--service-memory), so another run may be to blame")]
    ServiceCrowded(String),
    #[error("the workflow has services, which need --executor kubernetes or --executor docker")]
    ServicesOnHost,
    #[error("cannot fetch {what}: {why}")]
    NotFetched { what: String, why: String },
    #[error("cannot fetch {what} for now: {why}")]
    Unreachable { what: String, why: String },
    #[error("the image {image} has no `{tool}`, which the runner needs in it")]
    MissingTool { image: String, tool: String },
    #[error("not started within {} (--start-timeout): {waiting}", show_duration(*.limit))]
    StartTimeout { limit: Duration, waiting: String },
    #[error("the cluster refused the {what}: {message}")]
    Refused { what: &'static str, message: String },
    #[error("the cluster no longer accepts the token, which has expired or was revoked; run knotless-refresh")]
    Token,
    #[error("its network policy was not seen to bind (--require-policy): {0}")]
    Policy(String),
    #[error("{}; it has no limit (--memory), so another run may be to blame", .0.what())]
    Crowded(MemoryKill),
    #[error("the pod was evicted: {0}")]
    Evicted(String),
    #[error("the {0} was deleted during the run")]
    Deleted(&'static str),
    #[error("the node {0} was lost: its pod no longer answers")]
    NodeLost(String),
    #[error("its pod no longer answers, though the cluster still hears from the node {0}")]
    PodSilent(String),
    #[error("the sandbox failed: {0}")]
    Sandbox(String),
    #[error("the agent failed: {0}")]
    Agent(String),
    #[error("the secret {name} is granted but cannot be opened: {why}")]
    Secret { name: String, why: String },
    #[error("the runner's disk is full: {0}")]
    Disk(String),
    #[error("{0}")]
    Host(String),
    #[error("the runner was killed during the run")]
    RunnerKilled,
    #[error("the runner was stopped before the run could finish")]
    DrainTimeout,
    #[error("the runner {0} has gone silent")]
    RunnerLost(RunnerName),
    #[error("the runner {0} took it over while this one was silent")]
    TakenOver(RunnerName),

    #[error("superseded by {}", .0.short())]
    Superseded(Oid),
    #[error("it comes after {0}, which did not pass")]
    After(String),
    #[error("it comes after {}, which did not pass at {}", .0, .1.short())]
    AfterEarlier(String, Oid),
    #[error("{0}")]
    Withdrawn(&'static str),
    #[error("the runner was told to stop")]
    Interrupted,
    #[error("cancelled on request")]
    Cancelled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemoryKill {
    pub limit: Option<String>,
    /// A runtime may drop the reason, and leave only the code of a SIGKILL.
    pub is_certain: bool,
}

impl MemoryKill {
    fn what(&self) -> &'static str {
        match self.is_certain {
            true => "the run ran out of memory",
            false => "the run was killed with code 137, most likely for lack of memory",
        }
    }
}

impl Cause {
    /// For a run that others may have been beside. With no limit, the kernel's victim need not be the culprit.
    pub fn among_neighbours(self) -> Self {
        match self {
            Self::OutOfMemory(kill) if kill.limit.is_none() => Self::Crowded(kill),
            Self::ServiceOutOfMemory { service, limit: None } => Self::ServiceCrowded(service),
            other => other,
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Passed(_) => Kind::Passed,
            Self::Skipped => Kind::Skipped,
            Self::StepFailed { .. } | Self::StepKilled { .. } => Kind::Step,
            Self::StepTimedOut { .. } => Kind::Timeout,
            Self::OutOfMemory(_) => Kind::Memory,
            Self::OverDisk(_) => Kind::DiskLimit,
            Self::Conflict { .. } => Kind::Conflict,
            Self::BrokenWorkflow(_) | Self::SharedStep { .. } | Self::UnknownSize { .. } | Self::ServicesOnHost => {
                Kind::Workflow
            }
            Self::NoRunner(_) | Self::NotTaken(..) => Kind::NoRunner,
            Self::Image { .. } | Self::ServiceImage { .. } | Self::MissingTool { .. } => Kind::Image,
            Self::Service { .. } | Self::ServiceOutOfMemory { .. } => Kind::Service,
            Self::NotFetched { .. } => Kind::Checkout,
            Self::Unreachable { .. } => Kind::Unreachable,
            Self::StartTimeout { .. } => Kind::StartTimeout,
            Self::Refused { .. } => Kind::Refused,
            Self::Token => Kind::Token,
            Self::Policy(_) => Kind::Policy,
            Self::Crowded(_) | Self::ServiceCrowded(_) => Kind::Crowded,
            Self::Evicted(_) => Kind::Evicted,
            Self::Deleted(_) => Kind::Deleted,
            Self::NodeLost(_) | Self::PodSilent(_) => Kind::NodeLost,
            Self::Sandbox(_) | Self::Agent(_) => Kind::Sandbox,
            Self::Secret { .. } => Kind::Secret,
            Self::Disk(_) => Kind::Disk,
            Self::Host(_) => Kind::Host,
            Self::RunnerKilled | Self::DrainTimeout => Kind::RunnerStopped,
            Self::RunnerLost(_) | Self::TakenOver(_) => Kind::RunnerLost,
            Self::Superseded(_) => Kind::Superseded,
            Self::After(_) | Self::AfterEarlier(..) => Kind::After,
            Self::Withdrawn(_) => Kind::Withdrawn,
            Self::Interrupted => Kind::Interrupted,
            Self::Cancelled => Kind::Cancelled,
        }
    }
}

/// A cause without its particulars: what records store, and what decisions and metrics go by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Passed,
    Skipped,
    Step,
    Timeout,
    Memory,
    DiskLimit,
    Conflict,
    Workflow,
    NoRunner,
    Image,
    Service,
    Checkout,
    Unreachable,
    StartTimeout,
    Refused,
    Token,
    Policy,
    Crowded,
    Evicted,
    Deleted,
    NodeLost,
    Sandbox,
    Secret,
    Disk,
    Host,
    RunnerStopped,
    RunnerLost,
    Superseded,
    After,
    Withdrawn,
    Interrupted,
    Cancelled,
    /// Written by a later release.
    #[serde(other)]
    Unknown,
}

impl Kind {
    fn status(self) -> Status {
        match self {
            Self::Passed | Self::Skipped => Status::Success,
            Self::Step | Self::Timeout | Self::Memory | Self::DiskLimit | Self::Conflict => Status::Failure,
            Self::Superseded | Self::After | Self::Withdrawn | Self::Interrupted | Self::Cancelled => Status::Cancelled,
            _ => Status::Error,
        }
    }

    /// The run was broken from outside, so a second attempt may well pass.
    pub fn is_accident(self) -> bool {
        matches!(self, Self::Evicted | Self::NodeLost | Self::Unreachable | Self::RunnerStopped | Self::RunnerLost)
    }

    /// No commit can bring it about, so it never counts against a pull.
    pub fn is_blameless(self) -> bool {
        let is_the_clusters = matches!(
            self,
            Self::StartTimeout | Self::Refused | Self::Token | Self::Policy | Self::Deleted | Self::NodeLost
        );
        let is_the_runners = matches!(self, Self::RunnerStopped | Self::RunnerLost | Self::Unreachable);
        // The attempt that follows a crowded one is what tells.
        is_the_clusters || is_the_runners || self == Self::Crowded || self.status() == Status::Cancelled
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Queued,
    Running,
    Success,
    Failure,
    Error,
    Cancelled,
}

impl Status {
    pub const ALL: [Self; 6] =
        [Self::Queued, Self::Running, Self::Success, Self::Failure, Self::Error, Self::Cancelled];

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

/// A cause as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub status: Status,
    pub kind: Kind,
    pub reason: String,
}

impl From<Cause> for Verdict {
    fn from(cause: Cause) -> Self {
        let kind = cause.kind();
        // Causes quote registries, remotes and agents.
        Self { status: kind.status(), kind, reason: text::line(&cause.to_string(), 1000) }
    }
}
