//! Plans a return to the release before the last upgrade. The two trade places, so a second rollback undoes the first.

use anyhow::{Context, Result};

use crate::host::Host;
use crate::layout::PREVIOUS;
use crate::plan::{Plan, Step, refuse_misplaced_files};
use crate::release::Release;
use crate::{foreign, systemd};

pub fn plan(host: &Host) -> Result<Plan> {
    refuse_misplaced_files(host)?;
    foreign::refuse(host, None)?;
    let previous = Release::previous(host)?.with_context(|| {
        format!("there is no whole release in {} to go back to\n  only an upgrade keeps one", PREVIOUS.path)
    })?;
    let current = Release::installed(host)?;

    let mut plan = Plan { outcome: format!("Rolled back to knotless-run {}.", previous.version), ..Plan::default() };
    plan.release(host, previous)?;
    if let Some(current) = current {
        plan.notes.push(format!("Another rollback returns to {}.", current.version));
        plan.keep_for_rollback(host, current)?;
    }
    // No `Verify`: some unrelated fault must not stand between the operator and the release that worked.
    if host.is_live() {
        plan.steps.push(Step::Reload);
        if systemd::is_started(host, systemd::RUNNER) {
            plan.steps.push(Step::Restart);
        } else {
            plan.to_do.push(format!("The runner was not running. Start it: systemctl start {}", systemd::RUNNER));
        }
    }
    Ok(plan)
}
