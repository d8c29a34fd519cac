//! What this runner has seen of whether its cluster enforces network policies.

use std::sync::Mutex;
use std::time::Duration;

use knotless_core::cause::Cause;
use tracing::{info, warn};

use crate::util::lock;

/// All that a cluster which enforces none ever costs.
const FIRST_WAIT: Duration = Duration::from_secs(5);
const LONG_WAIT: Duration = Duration::from_secs(30);

pub const NOT_ENFORCED: &str = "a pod can still reach the cluster's API service, so steps may reach private addresses \
    too: the cluster enforces no policies, or its API server has a public or an allowed address";

pub struct Enforcement {
    is_required: bool,
    /// Of the latest pod that told.
    binds: Mutex<Option<bool>>,
}

impl Enforcement {
    pub(super) fn new(is_required: bool) -> Self {
        Self { is_required, binds: Mutex::default() }
    }

    /// `None` until a pod has told.
    pub fn binds(&self) -> Option<bool> {
        *lock(&self.binds)
    }

    /// How long a run that is otherwise ready waits for its policy.
    pub fn patience(&self) -> Duration {
        match self.binds() {
            _ if self.is_required => LONG_WAIT,
            Some(true) => LONG_WAIT,
            None => FIRST_WAIT,
            Some(false) => Duration::ZERO,
        }
    }

    /// Even after its run has gone on: later ones then wait again.
    pub fn seen(&self) {
        if lock(&self.binds).replace(true) == Some(false) {
            info!("a network policy has been seen to bind, so runs wait for theirs");
        }
    }

    /// A run has waited so long in vain. An error means that it may not go on.
    pub fn missed(&self, waited: Duration) -> Result<(), Cause> {
        if self.is_required {
            return Err(Cause::Policy(NOT_ENFORCED.to_owned()));
        }
        if !waited.is_zero() && lock(&self.binds).replace(false) != Some(false) {
            warn!("a network policy was not seen to bind, and runs no longer wait for theirs: {NOT_ENFORCED}");
        }
        Ok(())
    }

    /// For an agent of the first release.
    pub fn cannot_be_seen(&self) -> Result<(), Cause> {
        match self.is_required {
            true => Err(Cause::Policy("the agent given by --agent is too old to look".to_owned())),
            false => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_that_binds_after_its_run_went_on_makes_later_runs_wait_longer() {
        let enforcement = Enforcement::new(false);
        enforcement.missed(enforcement.patience()).unwrap();
        let of_a_run_under_way = enforcement.patience();
        assert_eq!(of_a_run_under_way, Duration::ZERO);

        enforcement.seen();
        enforcement.missed(of_a_run_under_way).unwrap();

        assert_eq!(enforcement.patience(), LONG_WAIT);
    }

    #[test]
    fn a_required_policy_is_waited_for_every_time_and_an_old_agent_is_refused() {
        let enforcement = Enforcement::new(true);

        assert!(enforcement.missed(enforcement.patience()).is_err());

        assert_eq!(enforcement.patience(), LONG_WAIT);
        assert!(enforcement.cannot_be_seen().is_err());
    }
}
