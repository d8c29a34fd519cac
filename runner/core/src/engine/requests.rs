//! Keeping up with the requests, and noticing when they have been rewound.

use std::collections::BTreeMap;
use std::time::Duration;

use super::context::{Context, Trouble};
use super::facts::Known;
use super::query::Requests;
use super::trust::TrustReader;
use crate::check::CheckId;
use crate::ledger::{Applied, Asker, Concluded, Ledger, PullState, Rerun};
use crate::oid::Oid;
use crate::state::RepoState;
use crate::text;

/// A runner with no memory of a repository honours only reruns, and reports only outcomes, as recent as this.
const FIRST_SIGHT: Duration = Duration::from_secs(24 * 3600);
const MAX_UNHEEDED: usize = 50;

#[derive(Default)]
pub struct RequestReader {
    pub ledger: Ledger,
    /// The ledger has been brought up to the stored cursor, without acting on any of that again.
    has_replayed: bool,
    /// Asked for, and not yet planned.
    pub reruns: Vec<Rerun>,
    pub cancels: Vec<(CheckId, Asker)>,
    /// By this runner. They join the reports in the save that moves the cursor past them, and so only once.
    pub concluded: Vec<Concluded>,
    /// The ref's last head that did not follow on from what had been read.
    rejected: Option<Option<Oid>>,
    pub rewind: Trouble,
}

impl RequestReader {
    /// For a new trust file, under which other records may count.
    pub fn start_over(&mut self) {
        *self = Self { rewind: std::mem::take(&mut self.rewind), ..Self::default() };
    }

    /// Returns once the ledger is at `head`, or cannot get there.
    pub fn step(&mut self, cx: &mut Context, state: &RepoState, trust: &TrustReader, head: Option<&Oid>) -> Known<()> {
        if self.rejected.as_ref().is_some_and(|rejected| rejected.as_ref() == head) {
            return Ok(());
        }
        let is_whole = self.replay(cx, state, trust)? && self.read_up_to(cx, state, trust, head)?;

        self.rejected = (!is_whole).then(|| head.cloned());
        let name = cx.settings.requests_ref;
        if !is_whole {
            let read = self.ledger.head.as_ref().or(state.requests.as_ref()).map_or("", Oid::as_str);
            let restore = format!("{} {read}:{name}", cx.settings.restore_command);
            let message = format!(
                "{name} was rewound or deleted; it is ignored and nothing lands until it is restored: {restore}"
            );
            self.rewind.raise(cx, &message);
        } else if self.rewind.clear() {
            cx.info(&format!("{name} is whole again"));
        }
        Ok(())
    }

    /// Moves the cursor, once all that was asked for is on the board.
    pub fn mark_read(&self, state: &mut RepoState) {
        if !self.has_replayed || !self.reruns.is_empty() || !self.cancels.is_empty() || self.ledger.head.is_none() {
            return;
        }
        state.requests.clone_from(&self.ledger.head);
        for (name, record) in &self.ledger.secrets {
            if state.secrets.get(name).is_none_or(|seen| seen.sequence < record.sequence) {
                state.secrets.insert(name.clone(), record.into());
            }
        }
    }

    fn replay(&mut self, cx: &mut Context, state: &RepoState, trust: &TrustReader) -> Known<bool> {
        if self.has_replayed {
            return Ok(true);
        }
        if !self.read_up_to(cx, state, trust, state.requests.as_ref())? {
            return Ok(false);
        }
        self.has_replayed = true;

        // Read again, perhaps under another trust file: a pull must not leave its queue in silence.
        for pull in self.ledger.pulls.values().filter(|pull| pull.state == PullState::Open) {
            if let Some(why) = &pull.unheeded {
                cx.warn(&format!("ignored the request to queue pull #{}: {}", pull.number, trust.explain(why)));
            }
        }
        Ok(true)
    }

    /// Tells whether `head` follows on from what has been read.
    fn read_up_to(
        &mut self,
        cx: &mut Context,
        state: &RepoState,
        trust: &TrustReader,
        head: Option<&Oid>,
    ) -> Known<bool> {
        while self.ledger.head.as_ref() != head {
            let Some(head) = head else { return Ok(false) };
            let Requests::Read(records) = cx.requests(head, self.ledger.head.as_ref())? else {
                // Rubbish in the place of a ref that never held a request hides nothing.
                return Ok(self.has_replayed && self.ledger.head.is_none());
            };
            for (commit, record) in records.iter() {
                let applied = self.ledger.apply(commit.clone(), record, &trust.authority);
                if self.has_replayed {
                    self.act_on(cx, state, trust, applied);
                }
            }
        }
        Ok(true)
    }

    fn act_on(&mut self, cx: &mut Context, state: &RepoState, trust: &TrustReader, applied: Applied) {
        let is_old = |time| cx.now.wall.since(time) > FIRST_SIGHT;
        match applied {
            Applied::Rerun(rerun) if state.refs.is_none() && is_old(rerun.time) => {}
            Applied::Rerun(rerun) => self.reruns.push(rerun),
            Applied::Cancel(check, asker) => self.cancels.push((check, asker)),
            Applied::Concluded(concluded) => {
                if concluded.runner == cx.settings.runner && !(state.requests.is_none() && is_old(concluded.time)) {
                    self.concluded.push(concluded);
                }
            }
            Applied::Ignored { what, why } => {
                cx.warn(&format!("ignored {}: {}", text::line(&what, 200), trust.explain(&why)))
            }
            Applied::None => {}
        }
    }

    /// For `show`: why this runner drives no queue.
    pub fn no_queues(&self, cx: &Context) -> Option<String> {
        let rewound =
            || format!("{} was rewound or deleted, and its log says how to restore that", cx.settings.requests_ref);
        (!cx.settings.pulls)
            .then(|| "it was started without --pulls".to_owned())
            .or(self.rewind.is_raised().then(rewound))
    }

    /// For `show`: why it ignores the latest requests to queue pulls.
    pub fn unheeded(&self, trust: &TrustReader) -> BTreeMap<String, String> {
        let open = self.ledger.pulls.values().rev().filter(|pull| pull.is_open());
        open.filter_map(|pull| Some((pull.number.to_string(), trust.explain(pull.unheeded.as_ref()?))))
            .take(MAX_UNHEEDED)
            .collect()
    }
}
