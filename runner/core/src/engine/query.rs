//! What the engine asks of the mirror. A question names objects by id, so its answer holds for as long as the mirror
//! does.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::proofs::SecretScope;
use crate::names::RefName;
use crate::oid::Oid;
use crate::queue::{Batch, Candidate};
use crate::record::{Checks, Ignored, Opened, Profile};
use crate::request::Request;
use crate::trust::Trust;
use crate::workflow::Parsed;

/// Each is answered by the [`Answer`] of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    /// The blob of this commit's trust file.
    TrustBlob(Oid),
    /// The trust file's last 20 versions along this commit's first parents, newest first.
    TrustHistory(Oid),
    /// Reads this blob as a trust file, and pins its id to this repository.
    Trust(Oid),
    Workflows(Oid),
    /// The paths that differ.
    Changed {
        from: Oid,
        to: Oid,
    },
    MergeBase(Oid, Oid),
    /// The commit that a pull's steps see. The same question always makes the same commit.
    Merge {
        pull: u64,
        base_ref: RefName,
        base: Oid,
        head: Oid,
        /// It is merged as if these were in the base's history.
        landed: Vec<Oid>,
    },
    /// One squash commit for each pull, but for any that conflicts with those before it or adds nothing to them.
    /// The same question always makes the same commits.
    Stack {
        base_ref: RefName,
        base: Oid,
        pulls: Vec<Candidate>,
        time: u64,
    },
    /// The squash commits that `head`'s history lacks, in that of `tip` and of those `others` that are not missing.
    LandedSince {
        tip: Oid,
        others: Vec<Oid>,
        head: Oid,
    },
    /// The newest commits of `head`'s history that are in that of any of `others`. Those that are missing are left out.
    Shared {
        head: Oid,
        others: Vec<Oid>,
    },
    /// The squash commits among the last 1,000 commits of this history.
    Landings(Oid),
    /// What the checks ref at `head` says of `commit`.
    Checks {
        head: Oid,
        commit: Oid,
    },
    /// The profile in the checks ref at this commit.
    Profile(Oid),
    /// The requests that follow `after`, towards `head`.
    Requests {
        head: Oid,
        after: Option<Oid>,
    },
    /// Whether a run would be granted any of these secrets, or fail over one.
    Grants(SecretScope),
}

#[derive(Clone)]
pub enum Answer {
    TrustBlob(Option<Oid>),
    /// `None` for a version in which the file is absent.
    TrustHistory(Vec<Option<Oid>>),
    /// The error says why it cannot be used: it is broken, missing, no file, or pinned to another repository.
    Trust(Result<Trust, String>),
    Workflows(Workflows),
    /// `None` where `from` is gone or the difference is too large to list, so that anything may have changed.
    Changed(Option<Arc<Vec<Vec<u8>>>>),
    MergeBase(Option<Oid>),
    Merge(Merge),
    /// `None` if no pull is left.
    Stack(Option<Batch>),
    /// By trailer.
    LandedSince(Arc<BTreeMap<String, Oid>>),
    Shared(Vec<Oid>),
    /// By trailer.
    Landings(Arc<BTreeMap<String, Oid>>),
    /// None or one; or two, where ours lies beside a newer release's.
    Checks(CheckRecords),
    Profile(Option<Arc<Opened<Profile>>>),
    Requests(Requests),
    Grants(bool),
}

#[derive(Clone)]
pub enum Workflows {
    Found(Arc<Vec<Parsed>>),
    /// A tag may name a tree or a blob.
    NotACommit,
    /// The mirror is sound, and has no such object.
    Missing,
}

#[derive(Clone)]
pub enum Merge {
    /// `is_empty`: its tree is the base's.
    Clean {
        commit: Oid,
        is_empty: bool,
    },
    Conflicts(Vec<String>),
    /// The mirror is sound, and lacks the base or the head.
    Missing,
}

/// A commit of the requests ref, and its record.
pub type RequestRead = (Oid, Result<Opened<Request>, Ignored>);

#[derive(Clone)]
pub enum Requests {
    /// Oldest first, and at least one. They may stop short of `head`, to bound memory.
    Read(Arc<Vec<RequestRead>>),
    /// `head` is no commit in the mirror, or `after` is not among its first parents.
    Unrelated,
}

pub type CheckRecords = Arc<Vec<Result<Opened<Checks>, Ignored>>>;
