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

    /// How much longer a run that is otherwise ready waits, having waited so long in vain. `None` lets it go on.
    ///
    /// It asks again after each wait, since another run may have seen a policy bind meanwhile.
    pub fn wait_after(&self, waited: Duration) -> Result<Option<Duration>, Cause> {
        let mut binds = lock(&self.binds);
        let patience = match *binds {
            _ if self.is_required => LONG_WAIT,
            Some(true) => LONG_WAIT,
            None => FIRST_WAIT,
            Some(false) => return Ok(None),
        };
        if waited < patience {
            return Ok(Some(patience - waited));
        }
        if self.is_required {
            return Err(Cause::Policy(NOT_ENFORCED.to_owned()));
        }
        *binds = Some(false);
        warn!("a network policy was not seen to bind, and runs no longer wait for theirs: {NOT_ENFORCED}");
        Ok(None)
    }

    /// Even after its run has gone on: later ones then wait again.
    pub fn seen(&self) {
        if lock(&self.binds).replace(true) == Some(false) {
            info!("a network policy has been seen to bind, so runs wait for theirs");
        }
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

    const NONE: Duration = Duration::ZERO;

    #[test]
    fn a_cluster_that_enforces_none_is_waited_for_once_and_again_after_one_has_bound() {
        let enforcement = Enforcement::new(false);
        assert_eq!(enforcement.wait_after(NONE), Ok(Some(FIRST_WAIT)));
        assert_eq!(enforcement.wait_after(FIRST_WAIT), Ok(None));
        assert_eq!(enforcement.wait_after(NONE), Ok(None));

        enforcement.seen();

        assert_eq!(enforcement.wait_after(NONE), Ok(Some(LONG_WAIT)));
    }

    #[test]
    fn a_first_wait_grows_when_another_runs_policy_binds_meanwhile() {
        let enforcement = Enforcement::new(false);
        assert_eq!(enforcement.wait_after(NONE), Ok(Some(FIRST_WAIT)));

        enforcement.seen();

        assert_eq!(enforcement.wait_after(FIRST_WAIT), Ok(Some(LONG_WAIT - FIRST_WAIT)));
        assert_eq!(enforcement.binds(), Some(true));
    }

    #[test]
    fn a_required_policy_is_waited_for_every_time_and_an_old_agent_is_refused() {
        let enforcement = Enforcement::new(true);

        assert!(enforcement.wait_after(LONG_WAIT).is_err());

        assert_eq!(enforcement.wait_after(NONE), Ok(Some(LONG_WAIT)));
        assert!(enforcement.cannot_be_seen().is_err());
    }
}
