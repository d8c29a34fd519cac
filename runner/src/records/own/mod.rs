//! A runner's view of the records: all that it reads, and what it signs and pushes.

mod checks;
mod claims;
mod history;
mod log_hash;
mod logs;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use knotless_core::engine::{Look, MirrorState, Pushed, Requests};
use knotless_core::names::RunnerName;
use knotless_core::oid::Oid;
use knotless_core::request::Action;

use self::log_hash::LogHash;
use super::look::Wanted;
use super::{CHECKS, CLAIMS, LOGS, REQUESTS, Records, request};
use crate::mirror::NoRoom;
use crate::secrets::Keys;
use crate::util::lock;

// These are in the mirror alone, where every release looks for them.
/// As last written, pushed or not.
const OWN_CHECKS: &str = "refs/own/checks";
/// As last pushed.
const OWN_LOGS: &str = "refs/own/logs";
/// Keeps what has been read from git's pruning, and gives the operator something to restore a rewound ref from.
const READ_REQUESTS: &str = "refs/own/requests";

pub struct OwnRecords {
    pub records: Records,
    runner: RunnerName,
    keys: Arc<Keys>,
    /// The two refs that only this runner writes.
    pub checks_ref: String,
    pub logs_ref: String,
    /// What each of them was last seen or made to be on the remote.
    on_remote: Mutex<HashMap<String, Oid>>,
    /// Of the logs that are still growing, by their folders.
    hashes: Mutex<HashMap<String, LogHash>>,
    /// The mirror's generation at the last look.
    generation: AtomicU64,
    /// The remote has logs of ours, and the mirror was opened without them.
    lacks_logs: AtomicBool,
    /// Held by whoever may move `OWN_LOGS`, so that an older head cannot replace a newer.
    moving_logs: tokio::sync::Mutex<()>,
}

impl OwnRecords {
    pub fn new(records: Records, runner: RunnerName, keys: Arc<Keys>) -> Self {
        Self {
            checks_ref: format!("{CHECKS}{runner}"),
            logs_ref: format!("{LOGS}{runner}"),
            records,
            runner,
            keys,
            on_remote: Mutex::default(),
            hashes: Mutex::default(),
            generation: AtomicU64::default(),
            lacks_logs: AtomicBool::default(),
            moving_logs: tokio::sync::Mutex::default(),
        }
    }

    /// Lists the remote, and fetches all but logs, claims and what this runner itself wrote.
    pub async fn look(&self) -> Result<Look> {
        let refs = self.records.look(Wanted::ByRunner { own_checks: &self.checks_ref }).await?;
        let listed = |name: &str| refs.records.get(name).cloned();
        let own = [&self.checks_ref, &self.logs_ref].map(|name| Some((name.clone(), listed(name)?)));
        *lock(&self.on_remote) = own.into_iter().flatten().collect();

        let mirror = &self.records.mirror;
        let is_opened_anew = self.generation.swap(mirror.generation(), Ordering::Relaxed) != mirror.generation();
        if is_opened_anew && listed(&self.logs_ref).is_some() && mirror.known_ref(OWN_LOGS).is_none() {
            self.lacks_logs.store(true, Ordering::Relaxed);
        }

        Ok(Look {
            unfetched: refs.unfetched.iter().map(|name| (name.as_str().into(), NoRoom.to_string())).collect(),
            requests: listed(REQUESTS),
            checks: refs.checks(),
            claims: listed(CLAIMS),
            logs: listed(&self.logs_ref),
            mirror: MirrorState {
                generation: mirror.generation(),
                checks: mirror.known_ref(OWN_CHECKS),
                logs: mirror.known_ref(OWN_LOGS),
            },
            head: refs.head,
            tips: Arc::new(refs.tips),
        })
    }

    pub async fn requests(&self, head: &Oid, after: Option<&Oid>) -> Result<Requests> {
        let mirror = &self.records.mirror;
        let requests = self.records.requests(head, after).await?;

        if let Requests::Read(read) = &requests
            && let Some((last, _)) = read.last()
            && mirror.known_ref(READ_REQUESTS).as_ref() != Some(last)
        {
            mirror.write(mirror.git.set_ref(READ_REQUESTS, last)).await?;
            mirror.note_ref(READ_REQUESTS, last);
        }
        Ok(requests)
    }

    /// Signs a request for each action and appends them all in one push, if the ref is still at `parent`.
    pub async fn append(&self, parent: Option<Oid>, actions: Vec<Action>, repository: Option<&str>) -> Pushed {
        let mut head = parent.clone();
        for action in actions {
            let record = self.keys.sign(&request(head.clone(), action), repository);
            match self.records.write_request(head.as_ref(), &record).await {
                Ok(commit) => head = Some(commit),
                Err(error) => return Pushed::Failed(format!("cannot write to its mirror: {error:#}")),
            }
        }

        match head {
            Some(head) => self.records.push_requests(parent.as_ref(), &head).await,
            None => Pushed::Done,
        }
    }

    async fn overwrite(&self, name: &str, commit: &Oid) -> Pushed {
        let Records { mirror, remotes, .. } = &self.records;
        let pushed = mirror.pushing(commit, mirror.git.overwrite(remotes.records(), name, commit)).await;
        if pushed == Pushed::Done {
            lock(&self.on_remote).insert(name.to_owned(), commit.clone());
        }
        pushed
    }
}
