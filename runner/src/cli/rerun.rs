//! `rerun`: a request for a new attempt.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use knotless_core::cause::Kind;
use knotless_core::check::{self, Check, CheckId, Event, Status, Target};
use knotless_core::request::{Action, MAX_HOLD};
use knotless_core::units::show_duration;
use knotless_core::workflow::meant_by;
use knotless_core::{plan, text};

use super::naming::{Repository, pull_number};
use super::refuse;
use super::report::Report;
use super::session::Session;
use super::signer::Signing;
use super::subject::Subject;
use super::terminal::{remark, say};
use crate::flag_values::positive_duration;

#[derive(Args)]
pub struct Rerun {
    #[command(flatten)]
    repository: Repository,
    /// At the tip of this branch or tag [default: in a clone, the present branch and its pull]
    #[arg(long = "ref", value_name = "R", conflicts_with = "pull")]
    git_ref: Option<String>,
    /// At this pull's head
    #[arg(long, value_name = "N", value_parser = pull_number)]
    pull: Option<u64>,
    /// The workflow's name, or one cell's [default: all that did not pass]
    #[arg(long, value_name = "W")]
    workflow: Option<String>,
    /// If a step fails, keep the sandbox for so long, for `attach`; at most 2h
    #[arg(long, value_name = "DURATION", value_parser = hold)]
    hold: Option<Duration>,
    #[command(flatten)]
    signing: Signing,
}

/// One workflow to run again.
struct Wanted {
    target: Target,
    workflow: String,
    /// By its file alone.
    is_harmless: bool,
}

impl Rerun {
    pub async fn run(self) -> Result<()> {
        let mut session = self.repository.open().await?;
        let mut attempts = Vec::new();
        for wanted in self.wanted(&mut session).await? {
            attempts.push(self.next_attempt(&mut session, wanted).await?);
        }

        let guarded = attempts.iter().find(|(_, is_unguarded)| !is_unguarded).map(|(check, _)| check);
        let signer = self.signing.asker(session.trust(), guarded).await?;
        let hold = self.hold.map(|hold| hold.as_secs().max(1));
        for (check, _) in attempts {
            session.submit(signer.as_ref(), |_| Ok(Action::Rerun { check: check.clone(), hold })).await?;
            say!("asked for {}", text::line(&check.to_string(), 500));
        }
        Ok(())
    }

    async fn wanted(&self, session: &mut Session) -> Result<Vec<Wanted>> {
        let git_ref = match (&self.git_ref, self.pull) {
            (Some(name), _) => session.understand(name).await,
            (None, Some(number)) => return self.of_pull(session, number).await,
            (None, None) => session
                .present_branch()
                .await
                .context("give --ref or --pull, or run this on a branch, without REPO")?
                .to_string(),
        };
        let subject = if self.git_ref.is_some() { Subject::git_ref(&git_ref) } else { Subject::default() };
        let mut report = subject.report(session, false).await?;
        report.keep_workflow(self.workflow.as_deref());

        let mut wanted = Vec::new();
        for CheckId { target, workflow, .. } in self.chosen(&report)? {
            match target.event {
                Event::Pull | Event::Schedule(_) => wanted.push(Wanted { target, workflow, is_harmless: false }),
                _ => wanted.extend(of_ref(session, &git_ref, &workflow).await?),
            }
        }
        // It may never have run there.
        if let Some(workflow) = self.workflow.as_ref().filter(|_| wanted.is_empty()) {
            wanted.extend(of_ref(session, &git_ref, workflow).await?);
        }
        Ok(wanted)
    }

    async fn of_pull(&self, session: &mut Session, number: u64) -> Result<Vec<Wanted>> {
        let branch = session.open_pull(number).await?.proposal.branch;
        if session.records.tip(&branch).is_none() {
            refuse!("the branch of pull #{number} was deleted");
        }
        let mut report = Subject::pull(number).report(session, false).await?;
        report.keep_workflow(self.workflow.as_deref());
        if let Some(workflow) = self.workflow.as_ref().filter(|_| report.checks.is_empty()) {
            report.print_remarks();
            refuse!("pull #{number} has no check of the workflow {workflow} at its head");
        }
        let wanted = |CheckId { target, workflow, .. }| Wanted { target, workflow, is_harmless: false };
        Ok(self.chosen(&report)?.into_iter().map(wanted).collect())
    }

    /// Of a report that has only the named workflow, if one is named.
    fn chosen(&self, report: &Report) -> Result<Vec<CheckId>> {
        let has_not_passed = |check: &&Check| check.status.has_ended() && check.status != Status::Success;
        if self.workflow.is_some() {
            // A cell may have a check for the push and another for the pull.
            let cells = report.checks.chunk_by(|one, next| one.id.workflow == next.id.workflow);
            let mut chosen: Vec<_> = cells
                .flat_map(|cell| match cell.iter().filter(has_not_passed).collect::<Vec<_>>() {
                    unpassed if unpassed.is_empty() => vec![&cell[0]],
                    unpassed => unpassed,
                })
                .collect();
            if chosen.iter().any(|check| check.status.has_ended()) {
                chosen.retain(|check| check.status.has_ended());
            }
            return Ok(chosen.into_iter().map(|check| check.id.clone()).collect());
        }

        let mut unpassed: Vec<_> = report.checks.iter().filter(has_not_passed).collect();
        // Those that were cancelled for another's sake follow it by themselves.
        if unpassed.iter().any(|check| check.cause != Some(Kind::After)) {
            unpassed.retain(|check| check.cause != Some(Kind::After));
        }
        if unpassed.is_empty() {
            report.print_remarks();
            refuse!("no check there has ended without passing; name one with --workflow");
        }
        Ok(unpassed.into_iter().map(|check| check.id.clone()).collect())
    }

    /// With whether any pusher may ask for it.
    async fn next_attempt(&self, session: &mut Session, wanted: Wanted) -> Result<(CheckId, bool)> {
        let Wanted { target, workflow, is_harmless } = wanted;
        let found = session.records.checks(&target.commit).await?;
        let live = session.live_profiles().await?;
        let latest = check::latest(found.shown(), &target, &workflow);
        let is_alive = |check: &Check| live.iter().any(|profile| profile.runner == check.runner);
        if let Some(check) = latest.filter(|check| !check.status.has_ended() && is_alive(check)) {
            refuse!("{} is still {}", check.id, check.status);
        }
        // A runner that is not listed hides its attempts from us, and would take the request for a repeat.
        if let Some((runner, why)) =
            found.ignored.first().filter(|_| latest.is_none_or(|check| check.cause == Some(Kind::NoRunner)))
        {
            remark!("warning: ignored the checks under the name {}: {why}", text::line(runner, 100));
        }
        if self.hold.is_some() && latest.is_some_and(|check| check.exposed) {
            remark!("warning: {} was given secrets, and such a run is never held", text::line(&workflow, 300));
        }

        let is_unguarded = is_harmless || latest.is_some_and(|check| check.unguarded);
        Ok((CheckId { target, workflow, attempt: latest.map_or(1, |check| check.id.next().attempt) }, is_unguarded))
    }
}

/// The workflow, or each of its cells.
async fn of_ref(session: &mut Session, name: &str, workflow: &str) -> Result<Vec<Wanted>> {
    if let Some((full, _)) = session.resolve(name) {
        session.fetch(&[&full]).await?;
    }
    let Some((full, commit)) = session.resolve(name) else { refuse!("there is no branch or tag {name}") };
    let files = session.records.workflows(&commit).await?;
    let known: Vec<_> = files.iter().map(|file| file.name.clone()).collect();
    let is_meant = meant_by(workflow, &known);
    let planned = plan::plan(&files, Event::Push, &full, None);

    let mut wanted = Vec::new();
    for file in files.iter().filter(|file| is_meant(&file.name)) {
        let Some(parsed) = &file.workflow else { refuse!("{}", plan::broken(file)) };
        let runs = |event: &Event| plan::trigger(parsed, *event).is_some_and(|trigger| trigger.refs.matches(&full));
        let Some(event) = [Event::Push, Event::Asked].into_iter().find(runs) else {
            refuse!("neither `on.push` nor `on.asked` of {workflow} allows {full}")
        };
        let is_harmless = planned.iter().any(|planned| planned.workflow == file.name && !planned.rules.may_deploy);
        let target = Target { event, ..Target::push(&full, &commit) };
        wanted.push(Wanted { target, workflow: file.name.clone(), is_harmless });
    }
    if wanted.is_empty() {
        refuse!("{name} has no workflow {workflow}; it has: {}", text::some_of(&known));
    }
    Ok(wanted)
}

fn hold(text: &str) -> Result<Duration, String> {
    let hold = positive_duration(text)?;
    if hold <= MAX_HOLD { Ok(hold) } else { Err(format!("a sandbox is held for at most {}", show_duration(MAX_HOLD))) }
}
