//! `checks`: results, waiting for them, and following their logs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Args;
use knotless_core::cause::Cause;
use knotless_core::check::{Check, CheckId, Event, Status, Target};
use knotless_core::oid::{Oid, full_ref, short_ref};
use knotless_core::text;
use serde_json::{Value, json};

use super::refuse;
use super::session::{Repository, Session};
use super::terminal::{self, LogPrinter, say};
use crate::{options, util};

/// How long a rerun that no runner has answered is shown as queued.
const ASKED_FOR_MS: u64 = 10 * 60 * 1000;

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
    #[arg(long, value_name = "SECS", value_parser = options::seconds)]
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

#[derive(Args, Default)]
#[group(multiple = false)]
pub struct Subject {
    /// The tip of this branch or tag [default: the default branch]
    #[arg(long = "ref", value_name = "R")]
    git_ref: Option<String>,
    /// This commit, by its id or the start of it
    #[arg(long, value_name = "C")]
    commit: Option<String>,
    /// This pull's head
    #[arg(long, value_name = "N")]
    pub pull: Option<u64>,
    /// The present or last batch of this branch's queue
    #[arg(long, value_name = "BRANCH")]
    queue: Option<String>,
}

/// What there is to show.
#[derive(Default)]
pub struct Report {
    pub checks: Vec<Check>,
    verified: bool,
    /// Why there may be nothing, and what was ignored.
    remarks: BTreeSet<String>,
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
        report.remarks.iter().for_each(|remark| eprintln!("{}", text::line(remark, 600)));
        if report.checks.is_empty() {
            eprintln!("no checks{}", self.workflow.map(|name| format!(" of the workflow {name}")).unwrap_or_default());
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

impl Subject {
    pub fn pull(number: u64) -> Self {
        Self { pull: Some(number), ..Self::default() }
    }

    pub async fn report(&self, session: &mut Session, all: bool) -> Result<Report> {
        let (commit, about) = match self.locate(session).await? {
            Ok(located) => located,
            Err(why) => return Ok(Report { remarks: [why].into(), ..Report::default() }),
        };
        let concerns = |target: &Target| {
            target.commit == commit && about.as_ref().is_none_or(|about| about.shares_subject_with(target))
        };
        let (found, profiles, now) =
            (session.forge.checks(&commit).await?, session.forge.profiles().await?, util::now_ms());
        let mut checks: Vec<Check> = found.shown().filter(|check| concerns(&check.id.target)).cloned().collect();
        for (id, time) in session.forge.recent_reruns().await? {
            if concerns(&id.target) && time.abs_diff(now) < ASKED_FOR_MS && checks.iter().all(|check| check.id != id) {
                checks.push(Check {
                    reason: "waiting for a runner to take the request".to_owned(),
                    ..Check::queued(id, "", time)
                });
            }
        }
        // Of a commit's several events, the landing before the batch, and the later before the earlier.
        let targets = checks.iter().map(|check| ((check.id.target.event, check.created), &check.id));
        let mut chosen = BTreeMap::new();
        for (_, id) in targets.collect::<BTreeSet<_>>() {
            chosen.insert(id.workflow.clone(), id.target.clone());
        }
        checks.retain(|check| all || chosen[&check.id.workflow] == check.id.target);
        checks.sort_by_key(Check::precedence);
        let key = |id: &CheckId| (id.workflow.clone(), all.then(|| (id.target.clone(), id.attempt)));
        let accepted: BTreeMap<_, _> = checks.into_iter().map(|check| (key(&check.id), check)).collect();
        let mut checks: Vec<Check> = accepted.into_values().collect();
        for check in checks.iter_mut().filter(|check| !check.status.has_ended()) {
            let profile = profiles.iter().find(|profile| profile.runner == check.runner);
            if profile.is_some_and(|profile| profile.alive_until < now || check.created < profile.oldest_pending) {
                check.end(Cause::RunnerLost(check.runner.clone()).into());
            }
        }
        let ignored =
            found.ignored.iter().map(|(runner, why)| format!("ignored the checks under the name {runner}: {why}"));
        let verified = found.unverified.is_empty();
        let unverified = (!verified).then(|| {
            "these checks are unverified: with no .knotless/trust.yml, any pusher may have written them".to_owned()
        });
        Ok(Report { checks, verified, remarks: ignored.chain(unverified).collect() })
    }

    /// The commit, and the ref, pull or queue if one is meant. The inner error may pass with waiting.
    async fn locate(&self, session: &mut Session) -> Result<Result<(Oid, Option<Target>), String>> {
        let target = if let Some(number) = self.pull {
            let pull = session.pull(number).await?;
            let head = session.forge.tip(&pull.proposal.branch).filter(|_| pull.is_open()).unwrap_or(&pull.head);
            Ok(Target::pull(number, &pull.proposal.branch, head))
        } else if let Some(branch) = &self.queue {
            let (base, profiles) = (full_ref(branch), session.forge.profiles().await?);
            let tip = session.forge.tip(&base);
            let batches =
                profiles.into_iter().flat_map(|profile| profile.batches).filter(|batch| batch.git_ref == base);
            let latest = batches.max_by_key(|batch| (Some(&batch.base) == tip, Some(&batch.commit) == tip, batch.time));
            latest
                .map(|batch| Target::batch(&base, &batch.commit))
                .ok_or(format!("the queue of {} has had no batch", short_ref(&base)))
        } else if let Some(commit) = &self.commit {
            let prefix = commit.to_lowercase();
            if prefix.len() < 4 || !prefix.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                bail!("--commit takes at least 4 hexadecimal digits of a commit's id; for a name, use --ref");
            }
            let mut commits = session.forge.checked_commits(&prefix).await?;
            if commits.len() > 1 {
                refuse!("--commit {prefix} is ambiguous; give more digits");
            }
            return Ok(commits
                .pop_first()
                .map(|commit| (commit, None))
                .ok_or(format!("no checked commit begins with {prefix}")));
        } else {
            let name = self.git_ref.as_deref().or(session.forge.default_branch());
            let resolved =
                name.and_then(|name| session.resolve(name)).map(|(name, commit)| Target::push(&name, &commit));
            resolved.ok_or(name.map_or("the repository has no default branch".to_owned(), |name| {
                format!("there is no branch or tag {name}")
            }))
        };
        Ok(target.map(|target| (target.commit.clone(), Some(target))))
    }
}

impl Report {
    pub fn print(&self) {
        for Check { id, status, reason, .. } in &self.checks {
            say!(
                "{}\t{}\t{}\t{}",
                terminal::status(*status),
                text::line(&id.workflow, 300),
                id.target.commit,
                text::line(reason, 2000)
            );
        }
    }

    pub fn json(&self) -> Vec<Value> {
        let object = |check: &Check| {
            let steps = check
                .steps
                .iter()
                .map(|step| json!({ "name": step.name, "status": step.status, "durationMs": step.duration_ms }));
            let Target { event, git_ref, pull, commit } = &check.id.target;
            json!({
                "workflow": check.id.workflow, "status": check.status, "reason": check.reason, "cause": check.cause,
                "event": event, "ref": git_ref, "pull": pull.filter(|_| *event == Event::Pull), "commit": commit,
                "runner": check.runner, "attempt": check.id.attempt, "verified": self.verified,
                "steps": steps.collect::<Value>(), "timeline": check.timeline,
            })
        };
        self.checks.iter().map(object).collect()
    }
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
