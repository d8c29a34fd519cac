//! The logs lane. No result waits for it: a log that the remote refuses is sent in smaller pushes, or given up.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::closing::Closer;
use super::context::{Context, Lane, Mark};
use super::io::{Effect, LOG_CHUNK, LogPart, LogsUpdate, Look, Pushed, Written};
use super::ration::{Need, Ration};
use super::results::{Origin, Results};
use super::runs::Runs;
use super::view::View;
use crate::board::{Board, Work};
use crate::check::{CheckId, LogRef};
use crate::oid::Oid;
use crate::text;
use crate::time::Moment;

const LARGEST_PUSH: u64 = 64 * LOG_CHUNK;
/// Of a push that cannot be made smaller, before its log is given up.
const TRIES: u32 = 6;
/// A run's log is published less often as it gets older, between these.
const SOONEST: Duration = Duration::from_millis(1500);
const LATEST: Duration = Duration::from_secs(15);
/// The same to a remote that is not local, where it takes two pushes of the ration.
const SPREAD: Duration = Duration::from_secs(30);
const REPAIR_EVERY: Duration = Duration::from_secs(5);

pub struct Logs {
    /// As last pushed.
    head: Option<Oid>,
    /// When the last push ended.
    ended: (Mark, Option<Moment>),
    limit: u64,
    /// Since a log last arrived or was given up. Logs take turns, so each one's own count grows slowly.
    refusals_in_a_row: u32,
    logs: HashMap<CheckId, Log>,
    under_way: Option<Vec<(CheckId, u64)>>,
    /// The remote has lost `head`.
    is_damaged: bool,
    lane: Lane,
}

#[derive(Default)]
struct Log {
    /// What the remote has of it.
    sent: Option<LogRef>,
    /// Since when it has had more.
    grew: Option<Moment>,
    /// Of pushes that held nothing else, and could not be made smaller.
    refusals: u32,
    /// The whole log, while the note that gives it up is unpublished.
    given_up: Option<LogRef>,
}

impl Log {
    fn sent_bytes(&self) -> u64 {
        self.sent.as_ref().map_or(0, |sent| sent.bytes)
    }
}

impl Logs {
    pub fn new() -> Self {
        Self {
            head: None,
            ended: (Mark::default(), None),
            limit: LARGEST_PUSH,
            refusals_in_a_row: 0,
            logs: HashMap::new(),
            under_way: None,
            is_damaged: false,
            lane: Lane::new(Duration::from_millis(400), Duration::from_secs(30)),
        }
    }

    /// From the same side as the checks.
    pub fn resume(&mut self, look: &Look, origin: Origin) {
        let mirrored = look.mirror.logs.as_ref().filter(|_| origin == Origin::Mirror);
        // What this life has pushed is later than any look that began before.
        if self.ended.1.is_none() {
            self.head = mirrored.or(look.logs.as_ref()).cloned();
        }
    }

    pub fn is_under_way(&self) -> bool {
        self.under_way.is_some()
    }

    /// The check has ended, and the remote lacks some of its log.
    pub fn is_owed(&self, work: &Work) -> bool {
        let sent = self.logs.get(work.id()).and_then(|log| log.sent.as_ref());
        work.has_ended() && work.check.log_note.is_none() && work.check.log.is_some() && work.check.log.as_ref() != sent
    }

    pub fn owed(&self, board: &Board) -> BTreeSet<String> {
        board
            .iter()
            .filter(|work| self.is_owed(work))
            .filter_map(|work| Some(work.check.log.as_ref()?.path.clone()))
            .collect()
    }

    pub fn remembered(&self) -> usize {
        self.logs.len()
    }

    pub fn forget(&mut self, id: &CheckId) {
        self.logs.remove(id);
    }

    pub fn step(&mut self, cx: &mut Context, view: &View, board: &mut Board, lanes: Neighbours) {
        let Neighbours { runs, closer, results, ration } = lanes;
        // Where the remote takes none of our refs, a refusal says nothing about a log.
        if results.lane.failures() > 0 {
            return self.take_back_notes(board, results);
        }
        if self.under_way.is_some() || !view.is_reachable {
            return;
        }
        if self.ended.0 < view.began {
            self.is_damaged = self.head.is_some() && self.head != view.look.logs;
            if self.is_damaged && self.lane.failures() >= 3 {
                self.start_from(view.look.logs.clone());
            }
        }

        let mut ended = Vec::new();
        let mut live = Vec::new();
        let mut is_live_due = false;
        for work in board.iter() {
            if self.is_owed(work) && closer.is_closed(work.id()) {
                ended.push((work, work.check.log.as_ref().map_or(0, |log| log.bytes)));
            } else if work.is_started() && runs.log_bytes(work.id()) > 0 {
                let (log, length) = (self.logs.entry(work.id().clone()).or_default(), runs.log_bytes(work.id()));
                // One that is refused waits for its end, and holds up no other meanwhile.
                if length > log.sent_bytes() && log.refusals == 0 {
                    let grew = *log.grew.get_or_insert(cx.now.steady);
                    is_live_due |=
                        cx.is_due(grew + (cx.now.wall.since(work.check.created) / 10).clamp(SOONEST, LATEST));
                    live.push((work, length));
                }
            }
        }

        let since_last = |cx: &mut Context, gap| self.ended.1.is_none_or(|last| cx.is_due(last + gap));
        let is_due = if !ended.is_empty() {
            ration.allows(cx, Need::Log)
        } else if is_live_due {
            (cx.settings.is_local || since_last(cx, SPREAD)) && ration.allows(cx, Need::Progress)
        } else {
            self.is_damaged && since_last(cx, REPAIR_EVERY) && ration.allows(cx, Need::Progress)
        };
        if is_due && self.lane.is_open(cx) {
            ended.sort_by_key(|(work, _)| self.logs.get(work.id()).map_or(0, |log| log.refusals));
            ration.spend(cx);
            self.push(cx, ended.into_iter().chain(live), board);
        } else if ended.is_empty() && live.is_empty() && self.lane.failures() == 0 {
            self.limit = LARGEST_PUSH;
        }
    }

    fn push<'a>(&mut self, cx: &mut Context, due: impl Iterator<Item = (&'a Work, u64)>, board: &Board) {
        let mut room = self.limit;
        let mut parts = Vec::new();
        for (work, length) in due {
            // A run that waited again has begun its log anew.
            let sent = self.logs.get(work.id()).map_or(0, Log::sent_bytes);
            let start = if work.check.log.is_some() { sent.min(length) / LOG_CHUNK * LOG_CHUNK } else { 0 };
            let end = if length - start <= room { length } else { start + room / LOG_CHUNK * LOG_CHUNK };
            if end > start || end == length {
                room -= end - start;
                parts.push(LogPart { check: work.check.clone(), start, end });
            }
            // At its smallest a push holds one log, so that a refusal tells which.
            if self.limit == LOG_CHUNK {
                break;
            }
        }
        self.under_way = Some(parts.iter().map(|part| (part.check.id.clone(), part.end - part.start)).collect());
        let live = board.iter().filter(|work| work.check.log.is_some()).map(|work| work.id().clone()).collect();
        cx.effects.push(Effect::PushLogs(LogsUpdate { base: self.head.clone(), parts, live }));
    }

    /// Tells whether a running check has more of its log to vouch for.
    pub fn pushed(
        &mut self,
        cx: &mut Context,
        board: &mut Board,
        results: &Results,
        written: Result<(Written, Vec<Option<LogRef>>), String>,
    ) -> bool {
        let Some(parts) = self.under_way.take() else { return false };
        self.ended = (cx.mark(), Some(cx.now.steady));
        let what = if written.is_ok() { "the remote refused this log" } else { "this log could not be sent" };
        let why = match written {
            Ok((Written { commit, pushed: Pushed::Done }, logs)) => {
                self.head = Some(commit);
                self.is_damaged = false;
                self.refusals_in_a_row = 0;
                self.lane.succeeded();
                return self.arrived(board, parts.into_iter().map(|(id, _)| id).zip(logs));
            }
            Ok((Written { pushed: Pushed::Refused(why), .. }, _)) => why,
            Ok((Written { pushed: Pushed::Stale, .. }, _)) => "its ref is locked".to_owned(),
            Err(_) if cx.host.disk_full.is_some() => {
                self.lane.failed(cx);
                return false;
            }
            // A proxy that limits a push's size often just hangs up. A look tells that from an outage.
            Ok((Written { pushed: Pushed::Failed(why), .. }, _)) | Err(why) => {
                cx.look_again();
                why
            }
        };

        let size: u64 = parts.iter().map(|(_, size)| size).sum();
        if size > LOG_CHUNK || parts.len() > 1 {
            self.limit = (size / 2 / LOG_CHUNK).max(1) * LOG_CHUNK;
        } else if let [(id, _)] = &parts[..] {
            self.refused(cx, board, results, id, &format!("{what}, so only its runner has all of it: {why}"));
        }
        self.lane.failed(cx);
        false
    }

    fn arrived(&mut self, board: &mut Board, logs: impl Iterator<Item = (CheckId, Option<LogRef>)>) -> bool {
        let mut has_grown = false;
        for (id, arrived) in logs {
            let Some(work) = board.find_mut(&id) else { continue };
            let log = self.logs.entry(id).or_default();
            log.grew = None;
            match arrived {
                Some(arrived) => {
                    if work.is_started() {
                        work.check.log = Some(arrived.clone());
                        has_grown = true;
                    }
                    log.refusals = 0;
                    log.sent = Some(arrived);
                }
                None if work.has_ended() => {
                    work.check.log.clone_from(&log.sent);
                    work.check.log_note = Some("the runner lost this log before it could be published".to_owned());
                }
                None => log.refusals += 1,
            }
        }
        has_grown
    }

    fn refused(&mut self, cx: &mut Context, board: &mut Board, results: &Results, id: &CheckId, note: &str) {
        let Some(work) = board.find_mut(id) else { return };
        let log = self.logs.entry(id.clone()).or_default();
        log.refusals += 1;
        self.refusals_in_a_row += 1;
        if log.refusals.max(self.refusals_in_a_row) >= TRIES && work.has_ended() && results.is_published(work) {
            cx.warn(&format!("{id}: {note}"));
            log.given_up = std::mem::replace(&mut work.check.log, log.sent.clone());
            work.check.log_note = Some(text::line(note, 600));
            // The next log starts with short pauses again.
            self.refusals_in_a_row = 0;
            self.lane.succeeded();
        }
    }

    fn take_back_notes(&mut self, board: &mut Board, results: &Results) {
        self.refusals_in_a_row = 0;
        for work in board.iter_mut().filter(|work| !results.is_published(work)) {
            let Some(log) = self.logs.get_mut(work.id()) else { continue };
            log.refusals = 0;
            if let Some(whole) = log.given_up.take() {
                work.check.log = Some(whole);
                work.check.log_note = None;
            }
        }
    }

    /// What we would put back may be the very thing that is refused.
    fn start_from(&mut self, listed: Option<Oid>) {
        self.head = listed;
        self.is_damaged = false;
        for log in self.logs.values_mut() {
            log.sent = None;
            log.refusals = 0;
        }
    }
}

/// The parts of the engine that the logs lane goes by.
pub struct Neighbours<'a> {
    pub runs: &'a Runs,
    pub closer: &'a Closer,
    pub results: &'a Results,
    pub ration: &'a mut Ration,
}
