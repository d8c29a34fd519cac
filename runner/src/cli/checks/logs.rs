//! The logs of checks, which may arrive after their results.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use knotless_core::check::{Check, CheckId};
use knotless_core::record::Profile;
use knotless_core::text;

use crate::cli::session::Session;
use crate::cli::terminal::{LogPrinter, remark};

/// Runners ration their pushes to a few a minute.
const WAIT_FOR_LOGS: Duration = Duration::from_secs(90);
const WAIT_IN_SILENCE: Duration = Duration::from_secs(2);

enum Log {
    Read(Vec<u8>),
    /// Its runner is alive, and has yet to push it.
    OnItsWay,
    /// Why there is none to show.
    Absent(&'static str),
}

#[derive(Default)]
pub struct LogReader {
    /// Since when only logs have been waited for.
    waiting: Option<Instant>,
    has_remarked: bool,
    /// By [`Self::collect`], in the checks' order.
    pub collected: Vec<Option<Vec<u8>>>,
}

impl LogReader {
    /// False if one is still on its way.
    pub async fn collect(&mut self, session: &mut Session, checks: &[Check]) -> Result<bool> {
        self.collected.clear();
        for check in checks {
            match self.read(session, check).await? {
                Log::Read(bytes) => self.collected.push(Some(bytes)),
                Log::Absent(_) => self.collected.push(None),
                Log::OnItsWay => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Returns how much longer a log is waited for.
    pub fn keep_waiting(&mut self) -> Duration {
        let waited = self.waiting.get_or_insert_with(Instant::now).elapsed();
        if waited >= WAIT_IN_SILENCE && !self.has_remarked {
            self.has_remarked = true;
            remark!("waiting for a log that its runner has yet to publish");
        }
        WAIT_FOR_LOGS.saturating_sub(waited)
    }

    async fn read(&self, session: &mut Session, check: &Check) -> Result<Log> {
        if let Some(bytes) = session.records.log(check).await? {
            return Ok(Log::Read(bytes));
        }

        let owes_it = |profile: &Profile| {
            profile.runner == check.runner
                && check.log.as_ref().is_some_and(|log| profile.logs_owed.contains(&log.path))
        };
        if session.live_profiles().await?.iter().any(owes_it) {
            let is_late = self.waiting.is_some_and(|since| since.elapsed() >= WAIT_FOR_LOGS);
            return Ok(if is_late { Log::Absent("this log has yet to be published") } else { Log::OnItsWay });
        }

        // The two refs may have been listed between the one's push and the other's.
        session.refresh().await?;
        Ok(session.records.log(check).await?.map_or(Log::Absent("this log is no longer kept"), Log::Read))
    }
}

/// Prints logs one after another, each byte once.
pub struct Follower {
    printer: LogPrinter,
    printed: HashMap<CheckId, usize>,
    finished: HashSet<CheckId>,
}

impl Follower {
    pub fn new() -> Self {
        Self { printer: LogPrinter::new(), printed: HashMap::new(), finished: HashSet::new() }
    }

    /// Stops at the first check that may still write more, unless this is the last call, and at the first log that is
    /// on its way. Tells whether it got through them all.
    pub async fn advance(
        &mut self,
        session: &mut Session,
        logs: &LogReader,
        checks: &[Check],
        is_last: bool,
    ) -> Result<bool> {
        let has_more =
            |check: &&Check| (check.log.is_some() || check.log_note.is_some()) && !self.finished.contains(&check.id);
        let mut checks: Vec<_> = checks.iter().filter(has_more).collect();
        checks.sort_by_key(|check| !self.printed.contains_key(&check.id));

        for check in checks {
            if !self.printed.contains_key(&check.id) {
                self.printer.note(&check.id.to_string());
            }
            let is_final = is_last || check.status.has_ended();

            let printed = self.printed.entry(check.id.clone()).or_default();
            if check.log.as_ref().is_some_and(|log| log.bytes > *printed as u64) {
                match logs.read(session, check).await? {
                    Log::Read(bytes) => self.printer.print(&bytes[std::mem::replace(printed, bytes.len())..]),
                    Log::OnItsWay => return Ok(false),
                    Log::Absent(why) if is_final && check.log_note.is_none() => self.printer.note(why),
                    Log::Absent(_) => {}
                }
            }
            if !is_final {
                return Ok(false);
            }

            if let Some(note) = &check.log_note {
                self.printer.note(&text::line(note, 1200));
            }
            self.finished.insert(check.id.clone());
        }
        Ok(true)
    }

    pub fn is_at_line_start(&self) -> bool {
        self.printer.is_at_line_start()
    }

    pub fn end_line(&mut self) {
        self.printer.end_line();
    }
}
