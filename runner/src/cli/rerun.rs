//! `rerun`: a maintainer's request for a new attempt.

use anyhow::Result;
use clap::{ArgGroup, Args};
use knotless_core::cause::Kind;
use knotless_core::check::{self, Check, CheckId, Event, Target};
use knotless_core::plan;
use knotless_core::request::Action;
use knotless_core::text;

use super::refuse;
use super::session::{Repository, Session};
use super::signer::Signing;
use super::terminal::{remark, say};

#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true))]
pub struct Rerun {
    #[command(flatten)]
    repository: Repository,
    /// At the tip of this branch or tag
    #[arg(long = "ref", value_name = "R", group = "subject")]
    git_ref: Option<String>,
    /// At this pull's head
    #[arg(long, value_name = "N", group = "subject")]
    pull: Option<u64>,
    /// The workflow's name
    #[arg(long, value_name = "W")]
    workflow: String,
    #[command(flatten)]
    signing: Signing,
}

impl Rerun {
    pub async fn run(self) -> Result<()> {
        let mut session = self.repository.open().await?;
        let signer = self.signing.maintainer(session.trust()).await?;
        let target = match self.pull {
            Some(number) => self.of_pull(&mut session, number).await?,
            None => self.of_ref(&mut session, self.git_ref.as_deref().unwrap_or_default()).await?,
        };

        let found = session.records.checks(&target.commit).await?;
        let live = session.live_profiles().await?;
        let latest = check::latest(&found.verified, &target, &self.workflow);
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
        let check =
            CheckId { target, workflow: self.workflow, attempt: latest.map_or(1, |check| check.id.next().attempt) };
        session.submit(signer.as_ref(), |_| Ok(Action::Rerun { check: check.clone() })).await?;
        say!("asked for {}", text::line(&check.to_string(), 500));
        Ok(())
    }

    async fn of_pull(&self, session: &mut Session, number: u64) -> Result<Target> {
        let branch = session.open_pull(number).await?.proposal.branch;
        let Some(head) = session.records.tip(&branch).cloned() else {
            refuse!("the branch of pull #{number} was deleted")
        };
        let target = Target::pull(number, &branch, &head);
        if check::latest(session.records.checks(&head).await?.shown(), &target, &self.workflow).is_none() {
            refuse!("pull #{number} has no check of the workflow {} at its head", self.workflow);
        }
        Ok(target)
    }

    async fn of_ref(&self, session: &mut Session, name: &str) -> Result<Target> {
        if let Some((full, _)) = session.resolve(name) {
            session.records.also.push(full);
        }
        session.refresh().await?;
        let Some((full, commit)) = session.resolve(name) else { refuse!("there is no branch or tag {name}") };
        let files = session.records.workflows(&commit).await?;
        let Some(file) = files.iter().find(|file| file.name == self.workflow) else {
            let known: Vec<_> = files.iter().map(|file| file.name.clone()).collect();
            refuse!("{name} has no workflow {}; it has: {}", self.workflow, text::some_of(&known))
        };
        let Some(workflow) = &file.workflow else { refuse!("{}", plan::broken(file)) };
        let runs = |event: &Event| plan::trigger(workflow, *event).is_some_and(|trigger| trigger.refs.matches(&full));
        match [Event::Push, Event::Asked].into_iter().find(runs) {
            Some(event) => Ok(Target { event, ..Target::push(&full, &commit) }),
            None => refuse!("neither `on.push` nor `on.asked` of {} allows {full}", self.workflow),
        }
    }
}
