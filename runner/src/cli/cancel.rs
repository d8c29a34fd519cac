//! `cancel`.

use anyhow::Result;
use clap::Args;
use knotless_core::request::Action;
use knotless_core::text;

use super::naming::Repository;
use super::refuse;
use super::signer::Signing;
use super::subject::Subject;
use super::terminal::say;

#[derive(Args)]
pub struct Cancel {
    #[command(flatten)]
    repository: Repository,
    #[command(flatten)]
    subject: Subject,
    /// Only this workflow [default: all that are queued, running or held]
    #[arg(long, value_name = "W")]
    workflow: Option<String>,
    #[command(flatten)]
    signing: Signing,
}

impl Cancel {
    pub async fn run(self) -> Result<()> {
        let mut session = self.repository.open().await?;
        let mut report = self.subject.report(&mut session, true).await?;
        report.keep_workflow(self.workflow.as_deref());
        report.checks.retain(|check| !check.status.has_ended() || check.held_until.is_some());
        if report.checks.is_empty() {
            report.print_remarks();
            refuse!("no check is queued, running or held there");
        }

        let guarded = report.checks.iter().find(|check| !check.unguarded).map(|check| &check.id);
        let signer = self.signing.asker(session.trust(), guarded).await?;
        // The waiting ones first, lest one start in the place that another has left.
        report.checks.sort_by_key(|check| check.was_started());
        for check in &report.checks {
            session.submit(signer.as_ref(), |_| Ok(Action::Cancel { check: check.id.clone() })).await?;
            say!("asked to cancel {}", text::line(&check.id.to_string(), 500));
        }
        Ok(())
    }
}
