//! `show`: a pull, and why it is as it is.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use knotless_core::cause::Kind;
use knotless_core::check::{Check, Status, Target};
use knotless_core::ledger::{Pull, PullState};
use knotless_core::oid::Oid;
use knotless_core::record::{Ignored, Profile};
use knotless_core::request::{Outcome, Proposal};
use knotless_core::text;
use serde_json::json;

use super::checks::print_logs;
use super::naming::{OnePull, name};
use super::pulls::state;
use super::queue::present_batches;
use super::report::Report;
use super::runs::ago;
use super::session::Session;
use super::subject::Subject;
use super::terminal::{remark, say};
use crate::util;

/// A runner with nothing to do publishes nothing, so its silence tells only some time after a request.
const ANSWER_WITHIN: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Show {
    #[command(flatten)]
    pull: OnePull,
    /// Print first the logs that explain its state: its batch's, or else its own
    #[arg(long, conflicts_with = "json")]
    log: bool,
    /// Print one object
    #[arg(long)]
    json: bool,
}

impl Show {
    pub async fn run(mut self) -> Result<()> {
        let (mut session, number) = self.pull.open().await?;
        let pull = session.pull(number).await?;
        let own = Subject::pull(number).report(&mut session, false).await?;
        let batch = batch(&mut session, &pull).await?;
        let (state, reason) = explained_state(&mut session, &pull).await?;
        let Proposal { base, branch, title, body, author } = &pull.proposal;
        let head = session.records.tip(branch).filter(|_| pull.is_open()).unwrap_or(&pull.head).clone();

        if self.json {
            let commit = if let PullState::Concluded { outcome: Outcome::Merged(commit), .. } = &pull.state {
                Some(commit)
            } else {
                None
            };
            let batch = batch.map(|(commit, report)| json!({ "commit": commit, "checks": report.json() }));
            let object = json!({
                "number": number, "state": state, "reason": reason, "title": title, "body": body, "author": author,
                "base": base, "branch": branch, "head": head, "commit": commit, "checks": own.json(), "batch": batch,
            });
            say!("{object:#}");
            return Ok(());
        }
        if self.log {
            let telling = telling(batch.as_ref().map(|(_, report)| report), &own);
            if telling.is_empty() {
                remark!("pull #{number} has no log yet");
            }
            print_logs(&mut session, &telling).await?;
        }

        say!("pull #{number}: {}\nstate: {state}", text::line(title, 300));
        if !reason.is_empty() {
            say!("reason: {}", text::line(&reason, 2000));
        }
        say!("author: {}", text::line(&format!("{} <{}>", author.name, author.email), 600));
        say!("base: {}\nbranch: {}\nhead: {head}", name(base), name(branch));
        if !body.trim().is_empty() {
            // Indented, so that it cannot pass for the lines above.
            say!("\n    {}", text::block(body.trim_end()).replace('\n', "\n    "));
        }
        if !own.checks.is_empty() {
            say!("");
            own.print();
        }
        if let Some((commit, report)) =
            batch.filter(|(_, report)| state == "ejected" && report.checks.iter().any(has_failed))
        {
            say!("\nbatch: {commit}");
            report.print();
            if !self.log {
                say!("to read why: knotless-run show{} {number} --log", self.pull.repository.as_typed());
            }
        }
        Ok(())
    }
}

/// The one that tests it, or that landed or ejected it.
async fn batch(session: &mut Session, pull: &Pull) -> Result<Option<(Oid, Report)>> {
    let commit = match &pull.state {
        PullState::Queued { nonce, .. } => {
            let mut batches = present_batches(session).await?.into_iter();
            batches.find(|batch| batch.members.iter().any(|entry| entry.request == *nonce)).map(|batch| batch.commit)
        }
        PullState::Concluded { .. } => pull.batch.clone(),
        PullState::Open | PullState::Closed => None,
    };
    let Some(commit) = commit else { return Ok(None) };
    let report = Report::of(session, &commit, &[Target::batch(&pull.proposal.base, &commit)], false).await?;
    Ok(Some((commit, report)))
}

/// What has failed, or else all that there is.
fn telling(batch: Option<&Report>, own: &Report) -> Vec<Check> {
    let reports = || batch.into_iter().chain([own]).map(|report| report.checks.iter());
    let failed = reports().map(|checks| checks.filter(|check| has_failed(check)).cloned().collect::<Vec<_>>());
    failed
        .chain(reports().map(|checks| checks.cloned().collect()))
        .find(|checks| !checks.is_empty())
        .unwrap_or_default()
}

fn has_failed(check: &Check) -> bool {
    matches!(check.status, Status::Failure | Status::Error) || check.cause == Some(Kind::Cancelled)
}

async fn explained_state(session: &mut Session, pull: &Pull) -> Result<(&'static str, String)> {
    let (state, mut reason) = state(pull);
    if matches!(pull.state, PullState::Queued { .. }) {
        let live = session.live_profiles().await?;
        let paused = live.iter().find_map(|profile| profile.pauses.get(&pull.proposal.base));
        let paused = paused.map(|why| format!("the queue is paused: {why}"));
        for why in paused.into_iter().chain(session.no_runner().await).chain(obstacles(session, Some(pull)).await?) {
            reason += &format!("; {why}");
        }
    } else if let (Some(Ignored::NoTrust | Ignored::NotAMaintainer), Err(fault)) = (&pull.unheeded, session.trust()) {
        reason = format!(
            "the request to queue it is ignored: nobody is a maintainer until the trust file is put right: {fault}"
        );
    }
    Ok((state, reason))
}

/// Why each runner will not land a pull that is queued. Nothing, if one of them will.
pub async fn obstacles(session: &mut Session, pull: Option<&Pull>) -> Result<Vec<String>> {
    let now = util::now();
    let obstacle = |(profile, ignored): (Profile, Option<Ignored>)| {
        let waited = pull
            .map(|pull| now.since(pull.queued))
            .filter(|waited| *waited > ANSWER_WITHIN && profile.alive_until < now);
        let why = if let Some(why) = ignored {
            format!("does not count, since {why}")
        } else if profile.draining {
            "is draining or has stopped".to_owned()
        } else if let Some(why) = &profile.no_queues {
            format!("drives no queue, since {why}")
        } else if let Some(why) = pull.and_then(|pull| profile.unheeded.get(&pull.number.to_string())) {
            format!("ignores the request: {why}")
        } else {
            format!(
                "has not answered the request, made {}: it is stopped, or cannot reach the repository",
                ago(waited?)
            )
        };
        Some(format!("the runner {} {why}", profile.runner))
    };
    Ok(session.records.all_profiles().await?.into_iter().map(obstacle).collect::<Option<_>>().unwrap_or_default())
}
