//! When the state goes to disk, and what has to wait for that.

use std::time::Duration;

use super::context::{Context, Lane};
use super::io::Effect;
use super::proofs::Permit;
use crate::state::RepoState;
use crate::time::Moment;

/// Between saves that nothing waits for.
const GAP: Duration = Duration::from_millis(500);

pub struct Saver {
    /// As last sent. `None` after a save that failed.
    sent: Option<RepoState>,
    sent_at: Option<Moment>,
    /// Saves are numbered.
    begun: u64,
    done: u64,
    awaited: u64,
    is_under_way: bool,
    pub lane: Lane,
}

/// Stands for the first save after it was taken.
#[derive(Clone, Copy)]
pub struct Ticket(u64);

impl Saver {
    pub fn new(loaded: &RepoState) -> Self {
        Self {
            sent: Some(loaded.clone()),
            sent_at: None,
            begun: 0,
            done: 0,
            awaited: 0,
            is_under_way: false,
            lane: Lane::new(Duration::from_millis(250), Duration::from_secs(10)),
        }
    }

    /// Has the state saved at once, as it will be at the end of this poll.
    pub fn request(&mut self) -> Ticket {
        self.awaited = self.begun + 1;
        Ticket(self.awaited)
    }

    pub fn permit(&self, ticket: Ticket) -> Option<Permit> {
        (self.done >= ticket.0).then(Permit::after_save)
    }

    pub fn is_failing(&self) -> bool {
        self.lane.trouble.is_raised()
    }

    /// All is on disk, or cannot be put there.
    pub fn is_settled(&self, state: &RepoState) -> bool {
        !self.is_under_way && (self.is_failing() || self.sent.as_ref() == Some(state))
    }

    /// `hurry` is for a runner that is about to exit.
    pub fn step(&mut self, cx: &mut Context, state: &RepoState, hurry: bool) {
        let is_awaited = self.awaited > self.done;
        if self.is_under_way || !is_awaited && self.sent.as_ref() == Some(state) || !self.lane.is_open(cx) {
            return;
        }
        if is_awaited || hurry || self.sent_at.is_none_or(|last| cx.is_due(last + GAP)) {
            self.begun += 1;
            self.is_under_way = true;
            self.sent = Some(state.clone());
            self.sent_at = Some(cx.now.steady);
            cx.effects.push(Effect::Save(Box::new(state.clone())));
        }
    }

    pub fn saved(&mut self, cx: &mut Context, saved: Result<(), String>) {
        self.is_under_way = false;
        match saved {
            Ok(()) => {
                self.done = self.begun;
                self.lane.succeeded();
            }
            Err(why) => {
                self.sent = None;
                self.lane.failed(cx);
                self.lane.trouble.raise(cx, &format!("nothing is started until its state can be stored: {why}"));
            }
        }
    }
}
