//! The state of pulls and sealed secrets, folded from the requests in their order.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use crate::check::CheckId;
use crate::names::{RefName, RunnerName};
use crate::oid::Oid;
use crate::queue::Entry;
use crate::record::{Authority, Ignored, Opened, Verification};
use crate::request::{Action, MAX_HOLD, Outcome, Proposal, Request, Sealed};
use crate::time::Timestamp;

/// Of each pull, and as many outcomes.
const REQUESTS_KEPT: usize = 8;

/// By number. The status page shares them, so they are copied only when one changes while it does.
pub type Pulls = Arc<BTreeMap<u64, Pull>>;

#[derive(Default)]
pub struct Ledger {
    /// The last commit folded in.
    pub head: Option<Oid>,
    /// How many records have been folded in, ignored ones too.
    pub length: u64,
    pub pulls: Pulls,
    pub secrets: BTreeMap<String, SecretRecord>,
    nonces: HashSet<String>,
}

#[derive(Clone, Debug)]
pub struct Pull {
    pub number: u64,
    pub proposal: Proposal,
    /// The head when it was opened or last queued. Its branch may have moved since.
    pub head: Oid,
    pub state: PullState,
    /// Why the latest word on it, a request to queue it, does not count. Its signer may have left since.
    pub unheeded: Option<Ignored>,
    /// When it was last queued, by the asker's clock.
    pub queued: Timestamp,
    /// The commit of the batch that landed or ejected it.
    pub batch: Option<Oid>,
    /// The latest that took effect, oldest first. They stay when it is queued again or closed.
    pub outcomes: Vec<PastOutcome>,
    /// The latest requests to queue it, heeded or not.
    requests: Vec<Entry>,
    /// That of the latest heeded one, if it asks for the branch to be removed.
    deleting_request: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PastOutcome {
    pub outcome: Outcome,
    /// The commit of the batch that the pull was last in.
    pub batch: Option<Oid>,
    /// A listed runner wrote it.
    pub verified: bool,
    /// By its writer's clock.
    pub time: Timestamp,
    /// Its place among all requests.
    pub position: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PullState {
    Open,
    Queued {
        nonce: String,
        position: u64,
    },
    Closed,
    /// Any pusher may close or dequeue a pull, so an outcome takes effect whoever wrote it; `verified` tells.
    Concluded {
        outcome: Outcome,
        verified: bool,
    },
}

impl Pull {
    pub fn deletes_branch(&self) -> bool {
        self.deleting_request.is_some()
    }

    /// Still to be checked, and fit to be queued. An ejected pull is.
    pub fn is_open(&self) -> bool {
        !matches!(self.state, PullState::Closed | PullState::Concluded { outcome: Outcome::Merged(_), .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SecretRecord {
    pub sequence: u64,
    pub sealed: Option<Sealed>,
}

/// What a reader may need to do about one record.
#[derive(Debug, PartialEq)]
pub enum Applied {
    None,
    Rerun(Rerun),
    Cancel(CheckId, Asker),
    Concluded(Concluded),
    Ignored { what: String, why: Ignored },
}

#[derive(Debug, PartialEq)]
pub enum Asker {
    Maintainer,
    /// With why the request is no maintainer's.
    Pusher(Ignored),
}

#[derive(Debug, PartialEq)]
pub struct Rerun {
    pub check: CheckId,
    pub asker: Asker,
    pub hold: Option<Duration>,
    pub time: Timestamp,
}

/// An outcome that a listed runner has recorded, and that has taken effect.
#[derive(Debug, PartialEq)]
pub struct Concluded {
    pub pull: u64,
    pub request: String,
    pub head: Oid,
    pub runner: RunnerName,
    pub outcome: Outcome,
    pub delete_branch: bool,
    pub time: Timestamp,
}

impl Ledger {
    /// Folds in the next commit of the requests ref.
    pub fn apply(&mut self, commit: Oid, record: &Result<Opened<Request>, Ignored>, authority: &Authority) -> Applied {
        let effect = match record {
            Err(why) => Applied::Ignored { what: format!("the request {}", commit.short()), why: why.clone() },
            Ok(record) => self
                .honour(record, authority)
                .unwrap_or_else(|why| Applied::Ignored { what: record.body.action.describe(), why }),
        };
        self.head = Some(commit);
        self.length += 1;
        effect
    }

    fn honour(&mut self, record: &Opened<Request>, authority: &Authority) -> Result<Applied, Ignored> {
        let Request { parent, nonce, time, action } = &record.body;
        if nonce.len() > 64 || !nonce.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(Ignored::Malformed);
        }
        if *parent != self.head || !self.nonces.insert(nonce.clone()) {
            return Err(Ignored::Replayed);
        }
        self.note(record, authority);
        if matches!(action, Action::Queue { .. } | Action::Secret { .. }) {
            authority.maintainer(record)?;
        }
        let asker = || authority.maintainer(record).map_or_else(Asker::Pusher, |()| Asker::Maintainer);
        match action {
            Action::Open { pull, head, proposal } => {
                proposal.validate().map_err(Ignored::Pointless)?;
                require(*pull == self.next_number(), "its number is not the next one")?;
                let (proposal, head) = (proposal.clone(), head.clone());
                Arc::make_mut(&mut self.pulls).insert(
                    *pull,
                    Pull {
                        number: *pull,
                        proposal,
                        head,
                        state: PullState::Open,
                        unheeded: None,
                        queued: Timestamp::default(),
                        batch: None,
                        outcomes: Vec::new(),
                        requests: Vec::new(),
                        deleting_request: None,
                    },
                );
            }
            Action::Close { pull } => self.open_pull(*pull)?.state = PullState::Closed,
            Action::Queue { pull, head, proposal, delete_branch } => {
                let position = self.length;
                let pull = self.open_pull(*pull)?;
                require(pull.proposal == *proposal, "it approves another base, title, body or author")?;
                pull.head = head.clone();
                pull.queued = *time;
                pull.batch = None;
                pull.deleting_request = delete_branch.then(|| nonce.clone());
                pull.state = PullState::Queued { nonce: nonce.clone(), position };
            }
            Action::Dequeue { pull } => {
                let pull = self.open_pull(*pull)?;
                if matches!(pull.state, PullState::Queued { .. }) {
                    pull.state = PullState::Open;
                }
            }
            Action::Conclude { pull, request, runner, outcome, batch } => {
                let verified = authority.runner(runner, record) == Ok(Verification::Verified);
                let position = self.length;
                let pull = self.pull_mut(*pull).ok_or(Ignored::Pointless("there is no such pull"))?;
                let overtaken = match (&pull.state, outcome) {
                    (PullState::Concluded { outcome: Outcome::Merged(_), verified }, _) => *verified,
                    // What has landed has landed, even if somebody closed the pull in that very moment.
                    (_, Outcome::Merged(_)) => false,
                    (PullState::Queued { nonce, .. }, _) => nonce != request,
                    (state, _) => *state == PullState::Closed,
                };
                if overtaken {
                    return Ok(Applied::None);
                }
                pull.state = PullState::Concluded { outcome: outcome.clone(), verified };
                pull.batch.clone_from(batch);
                let (outcome, batch) = (outcome.clone(), batch.clone());
                pull.outcomes.push(PastOutcome { outcome: outcome.clone(), batch, verified, time: *time, position });
                if pull.outcomes.len() > REQUESTS_KEPT {
                    pull.outcomes.remove(0);
                }
                if verified {
                    let entry = pull.requests.iter().find(|entry| entry.request == *request);
                    return Ok(Applied::Concluded(Concluded {
                        pull: pull.number,
                        request: request.clone(),
                        head: entry.map_or(&pull.head, |entry| &entry.head).clone(),
                        runner: runner.clone(),
                        outcome,
                        delete_branch: pull.deleting_request.as_ref() == Some(request),
                        time: *time,
                    }));
                }
            }
            Action::Rerun { check, hold } => {
                let hold = hold.map(|seconds| Duration::from_secs(seconds).min(MAX_HOLD));
                return Ok(Applied::Rerun(Rerun { check: check.clone(), asker: asker(), hold, time: *time }));
            }
            Action::Cancel { check } => return Ok(Applied::Cancel(check.clone(), asker())),
            Action::Secret { name, sequence, sealed } => {
                require(*sequence == self.next_sequence(), "its sequence number is not its place in the history")?;
                self.secrets.insert(name.clone(), SecretRecord { sequence: *sequence, sealed: sealed.clone() });
            }
        }
        Ok(Applied::None)
    }

    /// Remembers what a record says of a pull's queueing, whether or not it counts.
    fn note(&mut self, record: &Opened<Request>, authority: &Authority) {
        let Request { nonce, action, .. } = &record.body;
        let (Action::Queue { pull, .. } | Action::Dequeue { pull } | Action::Conclude { pull, .. }) = action else {
            return;
        };
        let Some(pull) = self.pull_mut(*pull) else { return };
        pull.unheeded = None;
        if let Action::Queue { head, .. } = action {
            pull.unheeded = authority.maintainer(record).err();
            // The request that landed must stay known.
            if matches!(pull.state, PullState::Concluded { outcome: Outcome::Merged(_), .. }) {
                return;
            }
            pull.requests.push(Entry { pull: pull.number, request: nonce.clone(), head: head.clone() });
            if pull.requests.len() > REQUESTS_KEPT {
                pull.requests.remove(0);
            }
        }
    }

    fn open_pull(&mut self, number: u64) -> Result<&mut Pull, Ignored> {
        self.pull_mut(number).filter(|pull| pull.is_open()).ok_or(Ignored::Pointless("no such pull is open"))
    }

    fn pull_mut(&mut self, number: u64) -> Option<&mut Pull> {
        Arc::make_mut(&mut self.pulls).get_mut(&number)
    }

    /// The pull and the head that were squashed in `commit`, which has this trailer and has reached `base`.
    /// `landed` are the branches that have been squashed onto that.
    pub fn squashed(&self, trailer: &str, commit: &Oid, base: &RefName, landed: &[&RefName]) -> Option<(&Pull, &Oid)> {
        let pull = self.pulls.get(&trailer.split(' ').nth(1)?.parse().ok()?)?;
        // A cherry-pick keeps the trailer, and brings nothing else of the head's history.
        let is_original = match &pull.state {
            _ if pull.proposal.base == *base => true,
            PullState::Concluded { outcome: Outcome::Merged(merged), .. } => merged == commit,
            _ => landed.contains(&&pull.proposal.base),
        };
        let entry = pull.requests.iter().find(|entry| is_original && entry.trailer() == trailer)?;
        Some((pull, &entry.head))
    }

    pub fn next_number(&self) -> u64 {
        self.pulls.len() as u64 + 1
    }

    pub fn next_sequence(&self) -> u64 {
        self.length + 1
    }

    /// With their bases, the requests that are in no queue, of pulls that are not merged: closed, dequeued, ejected,
    /// repeated, or signed by a maintainer who has gone. One may have landed in that very moment, and its landing may
    /// be what removed its signer.
    pub fn strays(&self) -> impl Iterator<Item = (&RefName, &Entry)> {
        self.pulls.values().flat_map(|pull| {
            let is_stray = move |entry: &&Entry| match &pull.state {
                PullState::Concluded { outcome: Outcome::Merged(_), .. } => false,
                // A newer head has more to land.
                PullState::Queued { nonce, .. } => entry.request != *nonce && entry.head == pull.head,
                _ => true,
            };
            pull.requests.iter().filter(is_stray).map(|entry| (&pull.proposal.base, entry))
        })
    }

    /// Each base branch's queue, in order.
    pub fn queues(&self) -> BTreeMap<RefName, Vec<Entry>> {
        let mut queued: Vec<_> = (self.pulls.values())
            .filter_map(|pull| match &pull.state {
                PullState::Queued { nonce, position } => Some((position, pull, nonce)),
                _ => None,
            })
            .collect();
        queued.sort_by_key(|(position, ..)| *position);
        let mut queues = BTreeMap::<_, Vec<_>>::new();
        for (_, pull, nonce) in queued {
            let entry = Entry { pull: pull.number, request: nonce.clone(), head: pull.head.clone() };
            queues.entry(pull.proposal.base.clone()).or_default().push(entry);
        }
        queues
    }
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), Ignored> {
    if holds { Ok(()) } else { Err(Ignored::Pointless(otherwise)) }
}

#[cfg(test)]
mod tests;
