//! What people ask for, and what the queue answers: the records of the append-only ref.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::check::CheckId;
use crate::names::{RefName, RunnerName};
use crate::oid::Oid;
use crate::time::Timestamp;

/// A held sandbox is paid for, and any pusher can ask for one.
pub const MAX_HOLD: Duration = Duration::from_secs(2 * 3600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// The commit that this record follows. Being signed, it makes a copy anywhere else worthless.
    pub parent: Option<Oid>,
    pub nonce: String,
    /// On its author's clock.
    pub time: Timestamp,
    #[serde(flatten)]
    pub action: Action,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum Action {
    Open {
        pull: u64,
        head: Oid,
        proposal: Proposal,
    },
    Close {
        pull: u64,
    },
    Queue {
        pull: u64,
        head: Oid,
        proposal: Proposal,
        /// Once it has landed.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        delete_branch: bool,
    },
    Dequeue {
        pull: u64,
    },
    /// A runner's last word on the queue request with this nonce.
    Conclude {
        pull: u64,
        request: String,
        runner: RunnerName,
        outcome: Outcome,
        /// The commit of the batch that it was last in.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        batch: Option<Oid>,
    },
    Rerun {
        check: CheckId,
        /// For how many seconds its sandbox is kept if a step fails.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        hold: Option<u64>,
    },
    Cancel {
        check: CheckId,
    },
    /// Without `sealed`, this removes the secret.
    Secret {
        name: String,
        sequence: u64,
        sealed: Option<Sealed>,
    },
}

impl Action {
    pub fn describe(&self) -> String {
        match self {
            Self::Open { pull, .. } => format!("the opening of pull #{pull}"),
            Self::Close { pull } => format!("the request to close pull #{pull}"),
            Self::Queue { pull, .. } => format!("the request to queue pull #{pull}"),
            Self::Dequeue { pull } => format!("the request to dequeue pull #{pull}"),
            Self::Conclude { pull, .. } => format!("the outcome of pull #{pull}"),
            Self::Rerun { check, .. } => format!("the request to rerun {check}"),
            Self::Cancel { check } => format!("the request to cancel {check}"),
            Self::Secret { name, .. } => format!("the sealed secret {name}"),
        }
    }
}

/// All that a maintainer approves by queueing a pull, besides its head.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Proposal {
    pub base: RefName,
    pub branch: RefName,
    pub title: String,
    pub body: String,
    pub author: Author,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Author {
    pub name: String,
    pub email: String,
}

impl Proposal {
    pub const MAX_TITLE: usize = 256;
    pub const MAX_BODY: usize = 64 << 10;

    /// Holds for whatever is opened, so that every pull can become a commit.
    pub fn validate(&self) -> Result<(), &'static str> {
        let one_line = |text: &str| text.chars().count() <= Self::MAX_TITLE && !text.contains(char::is_control);
        let Author { name, email } = &self.author;
        let fits_a_commit = |text: &String| one_line(text) && !text.contains(['<', '>']);
        if ![&self.base, &self.branch].iter().all(|name| name.is_branch() && one_line(name)) {
            Err("the base and the branch must both be branches, with full names of at most 256 characters")
        } else if self.base == self.branch {
            Err("the branch is the base itself")
        } else if self.title.trim().is_empty() || !one_line(&self.title) {
            Err("the title must be one line of 1 to 256 characters")
        } else if self.body.len() > Self::MAX_BODY || self.body.contains('\0') {
            Err("the body must be text of at most 64 KiB")
        } else if name.trim().is_empty() || ![name, email].into_iter().all(fits_a_commit) {
            Err("the author needs a name, and neither it nor the address may hold < or >")
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Merged(Oid),
    Ejected(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sealed {
    /// Patterns of the refs that are granted it. None: the default branch.
    pub refs: Vec<String>,
    /// For each age recipient, the ciphertext in base64.
    pub boxes: BTreeMap<String, String>,
}
