//! `checks`: results, waiting for them, and following their logs.

mod logs;

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use knotless_core::check::{Check, Event, Status};
use knotless_core::text;
use knotless_core::units::show_duration;
use serde_json::Value;

use self::logs::{Follower, LogReader};
use super::naming::Repository;
use super::report::Report;
use super::session::Session;
use super::subject::{Outlook, Subject};
use super::terminal::{StatusLine, remark, say};
use crate::flag_values;
use crate::records::Fingerprint;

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
        let mut session = self.repository.open().await?;
        let started = Instant::now();
        let outlook = self.subject.look_ahead(&mut session, self.workflow.as_deref()).await?;
        let lacks_pull = |report: &Report| {
            matches!(outlook, Outlook::Pull(_))
                && report.checks.iter().all(|check| check.id.target.event != Event::Pull)
        };
        let mut progress = StatusLine::default();
        let mut logs = LogReader::default();
        let mut follower = Follower::new();

        let mut report = loop {
            let fingerprint = session.records.remotes().fingerprint();
            let report = self.subject.report(&mut session, self.all).await;
            progress.clear();
            let mut report = report?;
            // A commit's checks are published together, so a name that is not among them is not to come.
            let has_others = !report.checks.is_empty() && !lacks_pull(&report);
            report.keep_workflow(self.workflow.as_deref());
            let is_in_vain = report.checks.is_empty()
                && (matches!(outlook, Outlook::Hopeless(_)) || has_others && session.origin.is_some());
            let patience = self.wait.filter(|_| !is_in_vain).unwrap_or_default();
            let ended = !report.checks.is_empty() && report.checks.iter().all(|check| check.status.has_ended());
            let is_last = ended && !lacks_pull(&report) || started.elapsed() >= patience;

            let has_logs = match (self.log, self.json) {
                (false, _) => true,
                (true, false) => follower.advance(&mut session, &logs, &report.checks, is_last).await?,
                (true, true) => is_last && logs.collect(&mut session, &report.checks).await?,
            };
            if is_last && has_logs {
                break report;
            }

            // A log that is given up changes its check, so the checks are read again too.
            let left = if is_last { logs.keep_waiting() } else { patience.saturating_sub(started.elapsed()) };
            if !is_last && follower.is_at_line_start() {
                progress.show(&waiting_for(&report, started.elapsed()));
            }
            pause(&session, fingerprint, started.elapsed(), left).await;
            if let Err(error) = session.refresh().await {
                tracing::debug!("{error:#}");
            }
        };
        follower.end_line();

        if self.json {
            let mut objects = report.json();
            add_logs(&mut objects, &report.checks, logs.collected);
            say!("{:#}", Value::from(objects));
        } else {
            report.print();
        }

        let is_whole = !report.checks.is_empty() && !lacks_pull(&report);
        if !is_whole {
            let why = match &outlook {
                Outlook::Open => None,
                Outlook::Pull(number) => Some(format!("pull #{number} has no checks yet")),
                Outlook::Hopeless(why) => Some(why.clone()),
            };
            report.remarks.extend(why.into_iter().chain(session.no_runner().await));
        }
        report.print_remarks();
        if report.checks.is_empty() {
            remark!(
                "no checks{}",
                self.workflow.map(|name| format!(" of the workflow {}", text::line(&name, 300))).unwrap_or_default()
            );
        }
        Ok(is_whole && report.checks.iter().all(|check| check.status == Status::Success))
    }
}

fn waiting_for(report: &Report, waited: Duration) -> String {
    let describe = |check: &Check| format!("{} {}: {}", check.id.workflow, check.status, check.reason);
    let pending: Vec<_> = report.checks.iter().filter(|check| !check.status.has_ended()).map(describe).collect();
    let waited = show_duration(Duration::from_secs(waited.as_secs()));
    match report.checks.len() {
        0 => format!("[{waited}] waiting for a check to appear"),
        all => format!("[{waited}] {} of {all} ended; {}", all - pending.len(), pending.join("; ")),
    }
}

/// Prints the logs as they are, waiting only for one that is on its way.
pub async fn print_logs(session: &mut Session, checks: &[Check]) -> Result<()> {
    let (mut logs, mut follower) = (LogReader::default(), Follower::new());
    while !follower.advance(session, &logs, checks, true).await? {
        pause(session, session.records.remotes().fingerprint(), Duration::ZERO, logs.keep_waiting()).await;
        session.refresh().await?;
    }
    follower.end_line();
    Ok(())
}

/// Adds each check's log to its object.
fn add_logs(objects: &mut [Value], checks: &[Check], logs: Vec<Option<Vec<u8>>>) {
    for ((object, check), log) in objects.iter_mut().zip(checks).zip(logs) {
        object["log"] = log.map(|log| String::from_utf8_lossy(&log).into_owned()).into();
        if let Some(note) = &check.log_note {
            object["logNote"] = note.as_str().into();
        }
    }
}

/// A local repository is watched closely, since that costs nothing. A remote one is asked less and less often.
async fn pause(session: &Session, fingerprint: Option<Fingerprint>, waited: Duration, left: Duration) {
    let changed = async {
        while fingerprint.is_none() || session.records.remotes().fingerprint() == fingerprint {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let interval = (waited / 20).clamp(Duration::from_millis(500), Duration::from_secs(5));
    let _ = tokio::time::timeout(interval.min(left), changed).await;
}
