//! `checks`: results, waiting for them, and following their logs.

mod logs;

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use knotless_core::check::Status;
use knotless_core::text;
use serde_json::Value;

use self::logs::{Follower, LogReader};
use super::report::Subject;
use super::session::{Repository, Session};
use super::terminal::{remark, say};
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
        let patience = self.wait.unwrap_or_default();
        let mut logs = LogReader::default();
        let mut follower = Follower::new();

        let report = loop {
            let fingerprint = session.records.remotes().fingerprint();
            let mut report = self.subject.report(&mut session, self.all).await?;
            report.checks.retain(|check| self.workflow.as_ref().is_none_or(|name| *name == check.id.workflow));
            let ended = !report.checks.is_empty() && report.checks.iter().all(|check| check.status.has_ended());
            let is_last = ended || started.elapsed() >= patience;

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
            pause(&session, fingerprint, started.elapsed(), left).await;
            if let Err(error) = session.refresh().await {
                tracing::debug!("{error:#}");
            }
        };
        follower.end_line();

        if self.json {
            let mut objects = report.json();
            for ((object, check), log) in objects.iter_mut().zip(&report.checks).zip(logs.collected) {
                object["log"] = log.map(|log| String::from_utf8_lossy(&log).into_owned()).into();
                if let Some(note) = &check.log_note {
                    object["logNote"] = note.as_str().into();
                }
            }
            say!("{:#}", Value::from(objects));
        } else {
            report.print();
        }

        for remark in &report.remarks {
            remark!("{}", text::line(remark, 600));
        }
        if report.checks.is_empty() {
            remark!("no checks{}", self.workflow.map(|name| format!(" of the workflow {name}")).unwrap_or_default());
        }
        Ok(!report.checks.is_empty() && report.checks.iter().all(|check| check.status == Status::Success))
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
