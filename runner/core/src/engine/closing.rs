//! What is done once for each check that ends: its line in the runner's log, its count, and the end of its own log.

use std::collections::{HashMap, HashSet};

use super::context::Context;
use super::io::Effect;
use super::saving::{Saver, Ticket};
use crate::board::{Board, Work};
use crate::cause::Kind;
use crate::check::{CheckId, LogRef, Status, Target};
use crate::text;

/// Each reads a whole log.
const AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Closer {
    under_way: HashSet<CheckId>,
    closed: HashSet<CheckId>,
    /// For the save that has the last of them as ended.
    saved: Option<Ticket>,
    /// For `--once`: the latest attempts, and whether they passed.
    results: HashMap<(Target, String), (u32, bool)>,
}

impl Closer {
    pub fn is_busy(&self) -> bool {
        !self.under_way.is_empty()
    }

    /// Results may go. A restart that found one published and not stored would never send the rest of its log.
    pub fn has_settled(&self, saver: &Saver) -> bool {
        !self.is_busy() && (saver.is_failing() || self.saved.is_none_or(|ticket| saver.permit(ticket).is_some()))
    }

    pub fn is_closed(&self, id: &CheckId) -> bool {
        self.closed.contains(id)
    }

    pub fn all_passed(&self) -> bool {
        self.results.values().all(|(_, passed)| *passed)
    }

    pub fn remembered(&self) -> usize {
        self.closed.len()
    }

    pub fn forget(&mut self, id: &CheckId) {
        self.closed.remove(id);
    }

    pub fn step(&mut self, cx: &mut Context, board: &Board, saver: &mut Saver) {
        for work in board.iter().filter(|work| work.has_ended()) {
            if self.under_way.len() >= AT_ONCE {
                return;
            }
            if !self.is_closed(work.id()) && !self.under_way.contains(work.id()) {
                self.close(cx, work);
                self.saved = Some(saver.request());
            }
        }
    }

    fn close(&mut self, cx: &mut Context, work: &Work) {
        let check = &work.check;
        let line = format!("{}: {}: {}", text::line(&check.id.to_string(), 400), check.status, check.reason);
        if check.status == Status::Error {
            cx.warn(&line)
        } else {
            cx.info(&line)
        }

        if cx.settings.once {
            let is_moot = matches!(check.cause, Some(Kind::Superseded | Kind::Withdrawn));
            let result = self.results.entry((check.id.target.clone(), check.id.workflow.clone())).or_default();
            *result = (check.id.attempt, check.status == Status::Success || is_moot).max(*result);
        }
        self.under_way.insert(check.id.clone());
        cx.effects.push(Effect::Close(Box::new(check.clone()), work.relations()));
    }

    pub fn closed(&mut self, board: &mut Board, id: CheckId, log: Option<LogRef>) {
        self.under_way.remove(&id);
        // A log that was given up stays so, and one whose file is gone stays as far as it was published.
        if let Some(work) = board.find_mut(&id).filter(|work| work.check.log_note.is_none() && log.is_some()) {
            work.check.log = log;
        }
        self.closed.insert(id);
    }
}
