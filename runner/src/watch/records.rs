//! Keeping up with the trust file and the requests.

use std::collections::HashSet;

use anyhow::Result;
use knotless_core::check::CheckId;
use knotless_core::ledger::{Effect, Ledger, PullState};
use knotless_core::oid::Oid;
use knotless_core::text::{self, shell_word};
use knotless_core::trust::{self, Roster, Trust};
use tracing::{info, warn};

use super::repo::Repo;
use crate::forge::REQUESTS;
use crate::util::{self, WarnOnce};

/// A runner with no memory of a repository honours only reruns as recent as this.
const FIRST_SIGHT_RERUNS_MS: u64 = 24 * 3600 * 1000;

#[derive(Default)]
pub struct Reading {
    pub ledger: Ledger,
    /// The trust file's blob, once it has been read.
    trust: Option<Option<Oid>>,
    /// Asked for, and not yet planned.
    pub reruns: Vec<CheckId>,
    pub rewind: WarnOnce,
    said: HashSet<String>,
}

impl Repo {
    pub(super) async fn read_trust(&mut self) -> Result<()> {
        let blob = self.forge.trust_blob().await?;
        if self.reading.trust.as_ref() == Some(&blob) {
            return Ok(());
        }
        let trust = match self.forge.read_trust(blob.as_ref()).await?.and_then(|trust| self.pin(trust)) {
            Ok(trust) => {
                if self.state(|state| std::mem::replace(&mut state.trust, blob.clone())) != blob {
                    // Checks that were signed under another id no longer count for a pull.
                    self.state(|state| state.pulls.clear());
                }
                trust
            }
            Err(why) => {
                warn!("{}: nobody is a maintainer until this is put right: {why}", self.name());
                // The runners stay known, or they would all run everything.
                let last = self.state(|state| state.trust.clone());
                match self.forge.read_trust(last.as_ref()).await? {
                    Ok(Trust::Listed(roster)) => Trust::Listed(Roster { maintainers: Default::default(), ..roster }),
                    _ => Trust::Absent,
                }
            }
        };
        let (name, key) = (&self.runner.name, &self.runner.keys.public);
        if matches!(&trust, Trust::Listed(roster) if roster.runners.get(name) != Some(key)) {
            warn!(
                "{}: {} does not list this runner, so nobody else accepts its checks; commit the result of: \
                 knotless-run trust add runner {name} '{key}'",
                self.name(),
                trust::FILE
            );
        }
        self.forge.set_trust(trust);
        self.outgoing.sign_anew();
        // What counts may have changed, so everything is read again. The cursor keeps it from being acted on again.
        (self.reading.ledger, self.reading.trust) = (Ledger::default(), Some(blob));
        self.reading.reruns.clear();
        Ok(())
    }

    /// Otherwise a repository could take another's id, and have this runner sign checks that count there.
    fn pin(&self, trust: Trust) -> Result<Trust, String> {
        let Trust::Listed(Roster { id, .. }) = &trust else { return Ok(trust) };
        let owner = self
            .runner
            .store
            .with(|state| state.pins.entry(id.clone()).or_insert_with(|| self.name().to_owned()).clone());
        if owner == self.name() {
            return Ok(trust);
        }
        Err(format!(
            "the id in {} is pinned to another repository, {owner}; give this one an id of its own, or, if it has only \
             moved, stop the runner and remove the id from `pins` in state.json",
            trust::FILE
        ))
    }

    pub(super) async fn read_requests(&mut self) -> Result<()> {
        let (cursor, head) = (self.state(|state| state.requests.clone()), self.forge.requests_head().cloned());
        let mut rewound = false;
        if let Some(read) = cursor.as_ref().filter(|_| self.reading.ledger.head.is_none()) {
            self.forge.catch_up(&mut self.reading.ledger, Some(read)).await?;
            rewound = self.reading.ledger.head.as_ref() != Some(read);
            // Read again, perhaps under another trust file: a pull must not leave its queue in silence.
            for pull in self.reading.ledger.pulls.values().filter(|pull| pull.state == PullState::Open) {
                if let Some(why) = &pull.unheeded {
                    warn!("{}: ignored the request to queue pull #{}: {why}", self.name(), pull.number);
                }
            }
        }
        let effects = if rewound { None } else { self.forge.catch_up(&mut self.reading.ledger, head.as_ref()).await? };
        let Some(effects) = effects else {
            let read = self.reading.ledger.head.as_ref().or(cursor.as_ref());
            let (mirror, remote) = (self.forge.git.dir.to_string_lossy(), self.forge.records().to_string());
            let message = format!(
                "{}: {REQUESTS} was rewound or deleted; it is ignored and nothing lands until it is restored: git -C {} push --force {} {}:{REQUESTS}",
                self.name(),
                shell_word(&mirror),
                shell_word(&remote),
                read.map_or("", Oid::as_str)
            );
            self.reading.rewind.raise(message);
            return Ok(());
        };
        if self.reading.rewind.clear() {
            info!("{}: {REQUESTS} is whole again", self.name());
        }
        let first_sight = self.state(|state| state.refs.is_none());
        for effect in effects {
            match effect {
                Effect::Rerun { time, .. }
                    if first_sight && time.saturating_add(FIRST_SIGHT_RERUNS_MS) < util::now_ms() => {}
                Effect::Rerun { check, .. } => self.reading.reruns.push(check),
                Effect::Ignored { what, why } => warn!("{}: ignored {}: {why}", self.name(), text::line(&what, 200)),
                Effect::None => {}
            }
        }
        Ok(())
    }

    /// Once all that was asked for is on the board.
    pub(super) async fn advance_cursor(&mut self) -> Result<()> {
        let Ledger { head: Some(head), secrets, .. } = &self.reading.ledger else { return Ok(()) };
        let cursor = Some(head.clone());
        if self.state(|state| state.requests != cursor) {
            self.forge.mark_read(head).await?;
        }
        self.state(|state| {
            state.requests = cursor;
            for (name, record) in secrets {
                if state.secrets.get(name).is_none_or(|seen| seen.sequence < record.sequence) {
                    state.secrets.insert(name.clone(), record.into());
                }
            }
        });
        Ok(())
    }

    /// For what each sweep would find again.
    pub(super) fn warn_once(&mut self, message: &str) {
        if self.reading.said.len() > 1000 {
            self.reading.said.clear();
        }
        if self.reading.said.insert(message.to_owned()) {
            warn!("{}: {}", self.name(), text::line(message, 1000));
        }
    }
}
