//! What a check is of.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

use crate::names::RefName;
use crate::oid::{Oid, short_ref};
use crate::time::Timestamp;

/// What a set of workflows is run for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "StoredTarget", into = "StoredTarget")]
pub struct Target {
    pub event: Event,
    /// The pushed ref, a pull's branch, or a batch's base.
    pub git_ref: RefName,
    pub pull: Option<u64>,
    /// For a pull this is its head, though its steps see the head merged with the base.
    pub commit: Oid,
}

impl Target {
    pub fn push(git_ref: &str, commit: &Oid) -> Self {
        Self { event: Event::Push, git_ref: git_ref.into(), pull: None, commit: commit.clone() }
    }

    pub fn pull(number: u64, branch: &str, head: &Oid) -> Self {
        Self { event: Event::Pull, pull: Some(number), ..Self::push(branch, head) }
    }

    pub fn batch(base: &str, commit: &Oid) -> Self {
        Self { event: Event::Batch, ..Self::push(base, commit) }
    }

    /// Whether both are about the same ref, pull or queue, at whatever commit.
    pub fn shares_subject_with(&self, other: &Self) -> bool {
        let same_kind = self.event == other.event || self.event.is_trusted() && other.event.is_trusted();
        same_kind && self.pull == other.pull && self.git_ref == other.git_ref
    }

    /// Whether any pusher may cancel or rerun such of its checks as cannot deploy.
    pub fn is_open_to_pushers(&self) -> bool {
        matches!(self.event, Event::Push | Event::Pull)
    }

    /// The ref of a push, or of an asked or a scheduled run. A pull or a batch has none.
    pub fn pushed_ref(&self) -> Option<&RefName> {
        self.event.is_trusted().then_some(&self.git_ref)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.event, self.pull) {
            (_, Some(number)) => write!(f, "pull #{number}")?,
            (Event::Batch, _) => write!(f, "the batch of {}", short_ref(&self.git_ref))?,
            (Event::Schedule(_), _) => write!(f, "the schedule of {}", short_ref(&self.git_ref))?,
            _ => f.write_str(short_ref(&self.git_ref))?,
        }
        write!(f, " at {}", self.commit.short())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Event {
    Pull,
    Batch,
    /// With the time that it fired for, since one commit may have many.
    Schedule(Timestamp),
    Asked,
    Push,
}

impl Event {
    /// Its code is a ref's own, so it may be granted that ref's secrets.
    pub fn is_trusted(self) -> bool {
        matches!(self, Self::Push | Self::Asked | Self::Schedule(_))
    }

    pub fn is_scheduled(self) -> bool {
        matches!(self, Self::Schedule(_))
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Pull => "pull",
            Self::Batch => "batch",
            Self::Schedule(_) => "schedule",
            Self::Asked => "asked",
            Self::Push => "push",
        })
    }
}

/// For output. What is stored is a whole [`Target`].
impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The first release refuses a whole file for an event that it does not know, so a schedule's is `asked`, with a time.
#[derive(Serialize, Deserialize)]
struct StoredTarget {
    event: StoredEvent,
    #[serde(rename = "ref")]
    git_ref: RefName,
    pull: Option<u64>,
    commit: Oid,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    scheduled: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredEvent {
    Pull,
    Batch,
    Asked,
    Push,
}

impl From<StoredTarget> for Target {
    fn from(StoredTarget { event, git_ref, pull, commit, scheduled }: StoredTarget) -> Self {
        let event = match event {
            StoredEvent::Pull => Event::Pull,
            StoredEvent::Batch => Event::Batch,
            StoredEvent::Asked => scheduled.map_or(Event::Asked, Event::Schedule),
            StoredEvent::Push => Event::Push,
        };
        Self { event, git_ref, pull, commit }
    }
}

impl From<Target> for StoredTarget {
    fn from(Target { event, git_ref, pull, commit }: Target) -> Self {
        let (event, scheduled) = match event {
            Event::Pull => (StoredEvent::Pull, None),
            Event::Batch => (StoredEvent::Batch, None),
            Event::Schedule(time) => (StoredEvent::Asked, Some(time)),
            Event::Asked => (StoredEvent::Asked, None),
            Event::Push => (StoredEvent::Push, None),
        };
        Self { event, git_ref, pull, commit, scheduled }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_scheduled_run_is_stored_as_an_asked_one_with_a_time() {
        let commit = "a".repeat(40);
        let stored =
            json!({ "event": "asked", "ref": "refs/heads/main", "pull": null, "commit": commit, "scheduled": 60_000 });

        let target: Target = serde_json::from_value(stored.clone()).unwrap();

        assert_eq!(target.event, Event::Schedule(Timestamp::from_millis(60_000)));
        assert_eq!([json!(target), json!(target.event)], [stored, json!("schedule")]);
    }
}
