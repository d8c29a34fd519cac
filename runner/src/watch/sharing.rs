//! Sharing a repository with other runners, and with this runner's own past.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::Result;
use knotless_core::board::{Stage, Work};
use knotless_core::cause::{Cause, Kind};
use knotless_core::check::{self, Check, CheckId, Status};
use knotless_core::claims::{Claims, Holder, Rivals};
use knotless_core::trust::Trust;
use tokio::time::Instant;
use tracing::warn;

use super::repo::Repo;
use crate::git::Pushed;
use crate::util::{self, WarnOnce};

pub struct Sharing {
    rivals: Rivals,
    timeout: Duration,
    epoch: Instant,
    /// What our record on the remote holds, and when that was pushed.
    held: BTreeSet<String>,
    renewed: Option<Instant>,
    /// Won since the last look, which may have missed a result that came just before its claim's release.
    unconfirmed: BTreeSet<String>,
    /// Since when another runner's work has been without its claim.
    unclaimed: HashMap<CheckId, Instant>,
    blocked: WarnOnce,
}

impl Sharing {
    /// `held` is what an earlier life of this runner may have claimed.
    pub fn new(timeout: Duration, held: BTreeSet<String>) -> Self {
        let (unconfirmed, unclaimed, blocked) = Default::default();
        Self {
            rivals: Rivals::new(timeout),
            timeout,
            epoch: Instant::now(),
            held,
            renewed: None,
            unconfirmed,
            unclaimed,
            blocked,
        }
    }

    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn holds(&self, key: &str) -> bool {
        self.held.contains(key)
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked.is_raised()
    }
}

impl Repo {
    /// Where other runners are known, or anyone may be one, no claim means no run.
    pub(super) fn is_shared(&self) -> bool {
        match &self.forge.authority().trust {
            Trust::Absent => false,
            Trust::Anyone => true,
            Trust::Listed(roster) => roster.runners.keys().any(|name| *name != self.runner.name),
        }
    }

    /// Whether we may act on this now: it is ours, and nobody can yet think that it has expired.
    pub(super) fn owns(&self, key: &str) -> bool {
        let Sharing { held, unconfirmed, renewed, timeout, .. } = &self.sharing;
        let is_fresh = renewed.is_some_and(|renewed| renewed.elapsed() < *timeout * 3 / 4);
        !self.is_shared() || held.contains(key) && !unconfirmed.contains(key) && is_fresh
    }

    pub(super) fn holder(&self, key: &str) -> Holder {
        let now = self.looked.filter(|_| self.is_shared());
        now.map_or(Holder::Nobody, |now| self.sharing.rivals.holder(key, now - self.sharing.epoch))
    }

    pub(super) async fn observe_claims(&mut self) -> Result<()> {
        if !self.is_shared() {
            self.sharing.held.clear();
        } else if let Some(looked) = self.looked.filter(|_| self.fresh) {
            self.sharing.unconfirmed.clear();
            for (runner, claims) in self.forge.claims().await? {
                match claims {
                    Ok(_) if runner == self.runner.name => {}
                    Ok(claims) => {
                        if !self.sharing.rivals.observe(claims, looked - self.sharing.epoch) {
                            self.warn_once(&format!(
                                "ignored the claims of {runner}: they were rewound to an older record"
                            ));
                        }
                    }
                    Err(why) => self.warn_once(&format!("ignored the claims under the name {runner}: {why}")),
                }
            }
        }
        Ok(())
    }

    /// Squares each pending check with what is published and claimed, and ends those that a dead process left.
    pub(super) async fn reconcile(&mut self) -> Result<()> {
        // Before the board is read: a run that ends meanwhile must not be taken for one that a dead process left.
        let live: Vec<CheckId> = self.signals.keys().filter(|id| self.is_live(id)).cloned().collect();
        let pending: Vec<Work> =
            self.state(|state| state.board.iter().filter(|work| work.is_pending()).cloned().collect());
        self.sharing.unclaimed.retain(|id, _| pending.iter().any(|work| work.id() == id));
        for work in pending {
            let id = work.id();
            let found = self.published(&id.target.commit).await?;
            let real = found.verified.iter().filter(|check| check.cause != Some(Kind::NoRunner));
            let accepted =
                check::latest(real.clone(), &id.target, &id.workflow).filter(|check| check.id.attempt >= id.attempt);
            match accepted {
                Some(later) if live.contains(id) => {
                    if later.id.attempt > id.attempt && later.runner != self.runner.name {
                        self.change(id, |work| work.cancel(Cause::Withdrawn("another runner has taken it over")));
                    }
                }
                None if live.contains(id) => {}
                Some(other) if other.status.has_ended() || other.id.attempt > id.attempt => self.yield_to(&work, other),
                // Running, by our own record, though the state may be from a backup that knows nothing of it.
                Some(own) if own.runner == self.runner.name && own.status == Status::Running => {
                    let unknown = work.stage != Stage::Started && work.rules.may_deploy;
                    self.end_abandoned(id, Cause::RunnerKilled, own.exposed || unknown);
                }
                _ if work.stage == Stage::Started => self.end_abandoned(id, Cause::RunnerKilled, false),
                _ => {
                    let theirs = real.filter(|check| check.id == *id && check.runner != self.runner.name);
                    self.follow_claim(&work, theirs.max_by_key(|check| check.precedence()));
                }
            }
        }
        Ok(())
    }

    fn follow_claim(&mut self, work: &Work, theirs: Option<&Check>) {
        let (id, running) = (work.id(), theirs.filter(|check| check.status == Status::Running));
        let holder = self.holder(&id.key());
        if holder != Holder::Nobody {
            self.sharing.unclaimed.remove(id);
        }
        let lost = match (holder, running, &work.stage) {
            (Holder::Live(runner), ..) => {
                return self.change(id, |work| {
                    work.check.reason = format!("claimed by the runner {runner}");
                    work.stage = Stage::Elsewhere(runner);
                });
            }
            (Holder::Dead(runner), ..) => runner,
            (Holder::Nobody, None, Stage::Elsewhere(_)) if theirs.is_some() => {
                return self.change(id, |work| work.stage = Stage::Waiting);
            }
            // Its claim or its check has gone missing, which is no reason to run it again.
            (Holder::Nobody, Some(Check { runner, .. }), _) | (Holder::Nobody, None, Stage::Elsewhere(runner)) => {
                self.change(id, |work| work.stage = Stage::Elsewhere(runner.clone()));
                if self.sharing.unclaimed.entry(id.clone()).or_insert_with(Instant::now).elapsed()
                    < self.sharing.timeout
                {
                    return;
                }
                if running.is_none() {
                    return self.change(id, |work| work.stage = Stage::Yielded);
                }
                runner.clone()
            }
            (Holder::Nobody, ..) => return,
        };
        warn!("{}: the claim of {lost} on {id} has expired; taking over", self.name());
        // Its record may lag behind what it did.
        self.end_abandoned(id, Cause::RunnerLost(lost), work.rules.may_deploy);
    }

    fn yield_to(&self, work: &Work, other: &Check) {
        self.state(|state| {
            state.board.get_mut(work.id()).into_iter().for_each(|work| work.stage = Stage::Yielded);
            // Somebody's retry: watched, in case that runner dies too.
            if !other.status.has_ended() {
                let check = Check::queued(other.id.clone(), &self.runner.name, util::now_ms());
                state.board.add(Work { check, retried: true, cancel: work.cancel.clone(), ..work.next_attempt(0) });
            }
        });
    }

    fn end_abandoned(&self, id: &CheckId, cause: Cause, exposed: bool) {
        self.change(id, |work| work.check.exposed |= exposed);
        self.runner.finish(&self.watched, id, cause.into(), "");
    }

    pub(super) fn change(&self, id: &CheckId, change: impl FnOnce(&mut Work)) {
        self.state(|state| state.board.get_mut(id).map(change));
    }

    /// Tries to add these to our claims. They can be acted on after the next look.
    pub(super) async fn claim(&mut self, keys: BTreeSet<String>) {
        let new: BTreeSet<_> = keys.difference(&self.sharing.held).cloned().collect();
        if !new.is_empty() && self.is_reachable() && self.push_claims(&self.sharing.held | &new).await {
            self.sharing.unconfirmed.extend(new);
            self.look_again = true;
        }
    }

    /// Lets go of what is published or no longer ours to do, and renews the rest when that is due.
    pub(super) async fn release_claims(&mut self) {
        if !self.is_shared() || !self.is_reachable() || !self.sharing.holds_any() {
            return;
        }
        let dropped = |work: &Work| work.stage == Stage::Waiting && !self.is_working();
        let is_ours = |work: &&Work| !dropped(work) && !matches!(work.stage, Stage::Elsewhere(_) | Stage::Parked(_));
        let mut needed: BTreeSet<_> =
            self.state(|state| state.board.iter().filter(is_ours).map(|work| work.id().key()).collect());
        needed.extend(self.queue_claims());
        let kept = &needed & &self.sharing.held;
        if kept != self.sharing.held
            || self.sharing.renewed.is_none_or(|renewed| renewed.elapsed() > self.sharing.timeout / 4)
        {
            self.push_claims(kept).await;
        }
    }

    async fn push_claims(&mut self, held: BTreeSet<String>) -> bool {
        if self.sharing.is_blocked() && !self.fresh {
            return false;
        }
        let (runner, began) = (self.runner.clone(), Instant::now());
        let claims = Claims {
            runner: runner.name.clone(),
            nonce: util::nonce(),
            counter: self.state(|state| state.tick()),
            held,
        };
        let record = runner.keys.sign(&claims, self.forge.authority().repository());
        let why = match self.forge.swap_claims(&runner.name, record).await {
            Ok(Pushed::Done) => {
                (self.sharing.held, self.sharing.renewed) = (claims.held, Some(began));
                self.sharing.blocked.clear();
                return true;
            }
            Ok(Pushed::Stale) => {
                // Apart by chance, so that two runners do not keep colliding.
                tokio::time::sleep(Duration::from_millis(u64::from(util::random::<1>()[0]) / 2)).await;
                self.look_again = true;
                return false;
            }
            Ok(Pushed::Refused(why)) => {
                format!("the remote refuses our refs ({why}); keep them in another repository with --records URL")
            }
            Err(error) => format!("{error:#}"),
        };
        let message = format!("{}: cannot claim anything, so nothing new is run: {why}", self.name());
        self.sharing.blocked.raise_as(String::new(), &message);
        false
    }
}
