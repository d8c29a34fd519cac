//! `checks`: results, waiting for them, and following their logs.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use knotless_core::check::{Check, CheckId, Status};
use knotless_core::text;
use serde_json::Value;

use super::report::Subject;
use super::session::{Repository, Session};
use super::terminal::{LogPrinter, remark, say};
use crate::flag_values;

#[derive(Args)]
pub struct Checks {
    #[command(flatten)]
    repository: Repository,
    #[command(flatten)]
    subject: Subject,
    /// Only this workflow
    #[arg(long, value_name = "W")]
    workflow: Option<String>,
    /// Wait up to this long for checks to appear and to end; with --log, follow their logs
    #[arg(long, value_name = "SECS", value_parser = flag_values::seconds)]
    wait: Option<Duration>,
    /// Print the logs first; with --json, add them as `log`
    #[arg(long)]
    log: bool,
    /// Print an array of objects
    #[arg(long)]
    json: bool,
    /// Every attempt, not only the latest of each workflow
    #[arg(long)]
    all: bool,
}

impl Checks {
    pub async fn run(self) -> Result<bool> {
        let (mut session, started) = (self.repository.open().await?, Instant::now());
        let (mut follower, patience) =
            (Follower { printer: LogPrinter::new(), printed: HashMap::new() }, self.wait.unwrap_or_default());
        let report = loop {
            let fingerprint = session.forge.fingerprint();
            let mut report = self.subject.report(&mut session, self.all).await?;
            report.checks.retain(|check| self.workflow.as_ref().is_none_or(|name| *name == check.id.workflow));
            let ended = !report.checks.is_empty() && report.checks.iter().all(|check| check.status.has_ended());
            let last = ended || started.elapsed() >= patience;
            if self.log && !self.json {
                follower.advance(&mut session, &report.checks, last).await?;
            }
            if last {
                break report;
            }
            pause(&session, fingerprint, started.elapsed(), patience.saturating_sub(started.elapsed())).await;
            if let Err(error) = session.refresh().await {
                tracing::debug!("{error:#}");
            }
        };
        follower.printer.end_line();
        if self.json {
            let mut objects = report.json();
            for (object, check) in objects.iter_mut().zip(&report.checks).filter(|_| self.log) {
                object["log"] =
                    read_log(&mut session, check).await?.map(|log| String::from_utf8_lossy(&log).into_owned()).into();
            }
            say!("{:#}", Value::from(objects));
        } else {
            report.print();
        }
        report.remarks.iter().for_each(|remark| remark!("{}", text::line(remark, 600)));
        if report.checks.is_empty() {
            remark!("no checks{}", self.workflow.map(|name| format!(" of the workflow {name}")).unwrap_or_default());
        }
        Ok(!report.checks.is_empty() && report.checks.iter().all(|check| check.status == Status::Success))
    }
}

/// A local repository is watched closely, since that costs nothing. A remote one is asked less and less often.
async fn pause(session: &Session, fingerprint: Option<(u64, u64)>, waited: Duration, left: Duration) {
    let changed = async {
        while fingerprint.is_none() || session.forge.fingerprint() == fingerprint {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let interval = (waited / 20).clamp(Duration::from_millis(500), Duration::from_secs(5));
    let _ = tokio::time::timeout(interval.min(left), changed).await;
}

/// Prints logs one after another, each byte once.
struct Follower {
    printer: LogPrinter,
    printed: HashMap<CheckId, usize>,
}

impl Follower {
    /// Stops at the first check that may still write more, unless this is the `last` call.
    async fn advance(&mut self, session: &mut Session, checks: &[Check], last: bool) -> Result<()> {
        let mut checks: Vec<_> = checks.iter().filter(|check| check.log.is_some()).collect();
        checks.sort_by_key(|check| !self.printed.contains_key(&check.id));
        for check in checks {
            if !self.printed.contains_key(&check.id) {
                self.printer.note(&check.id.to_string());
            }
            let (printed, length) = (
                self.printed.entry(check.id.clone()).or_default(),
                check.log.as_ref().map_or(0, |log| log.bytes as usize),
            );
            if *printed < length {
                match read_log(session, check).await? {
                    Some(log) => self.printer.print(&log[std::mem::replace(printed, length)..]),
                    None if last => self.printer.note("this log is no longer kept"),
                    None => {}
                }
            }
            if !check.status.has_ended() && !last {
                break;
            }
        }
        Ok(())
    }
}

async fn read_log(session: &mut Session, check: &Check) -> Result<Option<Vec<u8>>> {
    // The two refs are pushed together, but may have been listed between the one and the other.
    for _ in 0..2 {
        let turn = session.take_turn()?;
        if let Some(log) = session.forge.log(check).await? {
            return Ok(Some(log));
        }
        drop(turn);
        session.refresh().await?;
    }
    Ok(None)
}
