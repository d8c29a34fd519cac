//! What every part of the engine is handed: the time, the host, the facts, and a place for effects.

use std::collections::HashSet;
use std::time::Duration;

use super::facts::Facts;
use super::io::{Effect, Host, Life, Settings};
use crate::backoff::Backoff;
use crate::board::{Board, Circumstances};
use crate::cause::Verdict;
use crate::check::CheckId;
use crate::text;
use crate::time::{Moment, Now};

pub struct Context {
    pub settings: Settings,
    pub now: Now,
    pub host: Host,
    pub facts: Facts,
    pub effects: Vec<Effect>,
    /// The earliest time that a part is waiting for.
    pub wake: Option<Moment>,
    /// A part is waiting for a look that begins after this.
    pub wants_look_after: Mark,
    marks: u64,
    said: HashSet<String>,
}

/// A place in the order of the engine's own events. Unlike two times, no two are equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(u64);

impl Context {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            now: Now::default(),
            host: Host::default(),
            facts: Facts::default(),
            effects: Vec::new(),
            wake: None,
            wants_look_after: Mark::default(),
            marks: 0,
            said: HashSet::new(),
        }
    }

    pub fn mark(&mut self) -> Mark {
        self.marks += 1;
        Mark(self.marks)
    }

    /// Never the same twice in one life, in its upper bits too.
    pub fn random(&mut self) -> u64 {
        (self.settings.seed ^ self.mark().0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    pub fn look_again(&mut self) {
        self.wants_look_after = self.mark();
    }

    /// If it is not, the engine is woken when it is.
    pub fn is_due(&mut self, time: Moment) -> bool {
        if time > self.now.steady {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now.steady
    }

    pub fn is_working(&self) -> bool {
        self.host.life == Life::Working
    }

    /// Ends a check under the present credentials.
    pub fn finish(&self, board: &mut Board, id: &CheckId, verdict: impl Into<Verdict>) {
        board.finish(id, verdict.into(), &self.circumstances(&self.host.credentials.fingerprint));
    }

    pub fn circumstances<'a>(&'a self, credentials: &'a str) -> Circumstances<'a> {
        Circumstances { now: self.now.wall, address: &self.settings.address, credentials }
    }

    /// With the repository's name before it.
    pub fn line(&self, message: &str) -> String {
        format!("{}: {}", self.settings.repository, text::line(message, 2000))
    }

    pub fn info(&mut self, message: &str) {
        self.effects.push(Effect::Info(self.line(message)));
    }

    pub fn warn(&mut self, message: &str) {
        self.effects.push(Effect::Warn(self.line(message)));
    }

    /// For what each sweep would find again.
    pub fn warn_once(&mut self, message: String) {
        if self.said.len() > 1000 {
            self.said.clear();
        }
        if !self.said.contains(&message) {
            self.warn(&message);
            self.said.insert(message);
        }
    }
}

/// A fault that lasts. It is logged when it begins, and shown until it ends.
#[derive(Default)]
pub struct Trouble(Option<String>);

impl Trouble {
    pub fn raise(&mut self, cx: &mut Context, message: &str) {
        if self.0.is_none() {
            cx.warn(message);
        }
        self.0 = Some(cx.line(message));
    }

    /// Tells whether there was one.
    pub fn clear(&mut self) -> bool {
        self.0.take().is_some()
    }

    pub fn message(&self) -> Option<&str> {
        self.0.as_deref()
    }

    pub fn is_raised(&self) -> bool {
        self.0.is_some()
    }
}

/// One kind of traffic with the outside: when it may try again, and what is wrong with it.
pub struct Lane {
    backoff: Backoff,
    not_before: Moment,
    pub trouble: Trouble,
}

/// To lose the race for a ref so often, while nothing on the remote moves, is no race.
const JAMMED_AFTER: u32 = 7;

impl Lane {
    pub fn new(first: Duration, most: Duration) -> Self {
        Self { backoff: Backoff::new(first, most), not_before: Moment::default(), trouble: Trouble::default() }
    }

    pub fn is_open(&self, cx: &mut Context) -> bool {
        cx.is_due(self.not_before)
    }

    pub fn failures(&self) -> u32 {
        self.backoff.failures()
    }

    /// Tells whether that ends a trouble.
    pub fn succeeded(&mut self) -> bool {
        self.backoff.reset();
        self.not_before = Moment::default();
        self.trouble.clear()
    }

    /// The pause is longer by up to a quarter, by chance, so that two runners do not keep colliding.
    pub fn failed(&mut self, cx: &mut Context) {
        let pause = self.backoff.next_pause();
        let chance = cx.random() >> 56;
        self.not_before = cx.now.steady + (pause + pause * chance as u32 / 1024);
    }

    pub fn lost_race(&mut self, cx: &mut Context) {
        self.failed(cx);
        if self.failures() >= JAMMED_AFTER {
            let advice = "look there for a leftover .lock file, or a hook";
            self.trouble.raise(cx, &format!("the remote will not move a ref, though nobody else has; {advice}"));
        }
    }
}
