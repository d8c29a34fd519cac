//! When to publish: results at once, progress in throttled batches, and after an outage whatever is owed.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use knotless_core::board::{Stage, Work};
use knotless_core::cause::Kind;
use knotless_core::check::{Check, CheckId, Status, Target};
use knotless_core::record::Profile;
use tokio::time::Instant;
use tracing::{info, warn};

use super::repo::Repo;
use crate::disk::EndedCheck;
use crate::forge::{Publisher, Update};
use crate::git::Pushed;
use crate::run::log;
use crate::util::{self, WarnOnce, lock};

/// A run that is over within this is published once, and nothing competes with its start.
const SOONEST: Duration = Duration::from_millis(1500);
const LATEST: Duration = Duration::from_secs(15);
/// Putting back what somebody removed. Two runners of one name would otherwise fight without pause.
const REPAIR_EVERY: Duration = Duration::from_secs(5);
/// While the remote takes nothing, this many results stay in the state besides the mirror.
const MAX_UNPUSHED: usize = 200;

#[derive(Default)]
pub struct Outgoing {
    pub publisher: Option<Publisher>,
    pub trouble: WarnOnce,
    pub announced: bool,
    /// Each check on the board as the mirror has it, and since when.
    recorded: HashMap<CheckId, (Check, Instant)>,
    /// The ended ones that have been logged and counted.
    concluded: HashSet<CheckId>,
    recipient: Option<String>,
    behind: bool,
    pushed: Option<Instant>,
    failures: u32,
    /// For `--once`: the latest attempts, and whether they passed.
    results: HashMap<(Target, String), (u32, bool)>,
    pub ejected: bool,
}

impl Outgoing {
    pub fn is_behind(&self) -> bool {
        self.behind
    }

    pub fn has_seen(&self, work: &Work) -> bool {
        work.stage == Stage::Yielded || self.concluded.contains(work.id())
    }

    pub fn all_passed(&self) -> bool {
        !self.ejected && !self.behind && self.results.values().all(|(_, passed)| *passed)
    }

    /// The repository's id, which every signature covers, may have changed.
    pub fn sign_anew(&mut self) {
        self.recorded.retain(|_, (check, _)| check.status.has_ended());
        self.publisher.iter_mut().for_each(|publisher| publisher.profile = None);
    }
}

impl Repo {
    pub(super) async fn resume_publishing(&mut self) -> Result<()> {
        if self.outgoing.publisher.is_none() || !self.forge.has_own_checks() {
            self.outgoing.publisher = Some(Publisher::resume(&mut self.forge, &self.runner.name).await?);
            self.outgoing.recorded.clear();
        }
        Ok(())
    }

    pub(super) async fn publish(&mut self) {
        let works: Vec<Work> = self.state(|state| state.board.iter().cloned().collect());
        works.iter().filter(|work| work.check.status.has_ended()).for_each(|work| self.conclude(&work.check));
        let Some(mut publisher) = self.outgoing.publisher.take() else { return };
        let published = async {
            let recorded = self.record(&mut publisher, &works).await?;
            self.push(&publisher, recorded).await
        };
        let published = published.await;
        self.outgoing.behind = published.is_err() || !publisher.is_pushed(&self.forge);
        self.outgoing.publisher = Some(publisher);
        match published {
            Err(error) => {
                self.outgoing.failures += 1;
                let message = format!("{}: results are kept, and published later: {error:#}", self.name());
                self.outgoing.trouble.raise_as(error.to_string(), &message);
            }
            Ok(()) if !self.outgoing.behind && self.outgoing.trouble.clear() => {
                info!("{}: what was kept is published", self.name())
            }
            Ok(()) => {}
        }
        self.forget(&works);
    }

    fn conclude(&mut self, check: &Check) {
        if !self.outgoing.concluded.insert(check.id.clone()) {
            return;
        }
        let line = format!(
            "{}: {}: {}: {}",
            self.name(),
            knotless_core::text::line(&check.id.to_string(), 400),
            check.status,
            check.reason
        );
        if check.status == Status::Error {
            warn!("{line}")
        } else {
            info!("{line}")
        }
        lock(&self.runner.metrics).ended(check);
        if self.runner.flags.once {
            let passed =
                check.status == Status::Success || matches!(check.cause, Some(Kind::Superseded | Kind::Withdrawn));
            let result = self.outgoing.results.entry((check.id.target.clone(), check.id.workflow.clone())).or_default();
            *result = (check.id.attempt, passed).max(*result);
        }
        let dir = self.runner.shop.disk.history.of(self.name(), &check.id);
        if let Err(error) = dir.create().and_then(|()| log::sign_off(&dir.log(), check)) {
            warn!("{}: cannot end the log of {}: {error}", self.name(), check.id);
        }
    }

    /// Into the mirror, if anything is due. Tells whether it was.
    async fn record(&mut self, publisher: &mut Publisher, works: &[Work]) -> Result<bool> {
        let (runner, now) = (self.runner.clone(), util::now_ms());
        let (mut updates, mut due) = (Vec::new(), false);
        for work in works {
            let (id, old) = (work.id(), self.outgoing.recorded.get(work.id()));
            let log = runner.shop.disk.history.of(self.name(), id).log();
            let age = Duration::from_millis(now.saturating_sub(work.check.created));
            let (changed, since) = old.map_or((true, age), |(check, when)| (*check != work.check, when.elapsed()));
            let grew = || {
                work.stage == Stage::Started && log.metadata().is_ok_and(|file| file.len() > publisher.log_bytes(id))
            };
            match work.stage {
                Stage::Yielded => {
                    // An earlier life of this runner may have published it too.
                    let found = self.forge.checks(&id.target.commit).await?;
                    if found
                        .verified
                        .iter()
                        .any(|check| check.id == *id && check.runner == runner.name && !check.status.has_ended())
                    {
                        due = true;
                        updates.push(Update::Withdraw(id.clone()));
                    }
                    continue;
                }
                // Until its runner has published it, a reader would take our results for all that there are.
                Stage::Elsewhere(_) => {
                    let found = self.forge.checks(&id.target.commit).await?;
                    if found.verified.iter().any(|check| check.id == *id) {
                        continue;
                    }
                }
                _ if changed => due |= !work.is_pending() || since >= SOONEST || !self.is_working(),
                _ if grew() => due |= since >= (age / 10).clamp(SOONEST, LATEST),
                _ => continue,
            }
            updates.push(Update::Put { check: Box::new(work.check.clone()), log });
        }

        let patience = util::millis(runner.flags.sandbox.agent_timeout);
        let oldest_pending = works.iter().filter(|work| work.is_pending()).map(|work| work.check.created).min();
        let profile = Profile {
            runner: runner.name.clone(),
            recipient: self
                .outgoing
                .recipient
                .get_or_insert_with(|| runner.keys.recipient(&self.watched.remote))
                .clone(),
            alive_until: now + patience,
            oldest_pending: oldest_pending.unwrap_or(now),
            batches: self.state(|state| state.queues.values().filter_map(|queue| queue.last.clone()).collect()),
        };
        due |= publisher.profile.as_ref().is_none_or(|old| {
            let is_shown = works.iter().any(|work| work.is_pending() && self.outgoing.recorded.contains_key(work.id()));
            (&old.batches, &old.recipient) != (&profile.batches, &profile.recipient)
                || is_shown && old.alive_until.abs_diff(profile.alive_until) > patience / 5
        });
        if !due {
            return Ok(false);
        }
        let checks: Vec<_> = updates
            .iter()
            .filter_map(|update| if let Update::Put { check, .. } = update { Some(*check.clone()) } else { None })
            .collect();
        publisher
            .record(&mut self.forge, &runner.keys, updates, profile)
            .await
            .map_err(|error| error.context("cannot write to its mirror"))?;
        for check in checks {
            if check.status.has_ended() {
                let kept = EndedCheck { repository: self.name().to_owned(), check: check.clone() };
                if let Err(error) = runner.shop.disk.history.of(self.name(), &check.id).keep(&kept) {
                    warn!("{}: cannot keep {} for the status page: {error}", self.name(), check.id);
                }
            }
            self.outgoing.recorded.insert(check.id.clone(), (check, Instant::now()));
        }
        Ok(true)
    }

    async fn push(&mut self, publisher: &Publisher, has_news: bool) -> Result<()> {
        let pause = match self.outgoing.failures {
            0 if has_news => Duration::ZERO,
            0 => REPAIR_EVERY,
            failures => (Duration::from_millis(250) * (1 << failures.min(8)))
                .min(self.runner.flags.sweep.max(Duration::from_secs(1)) * 3),
        };
        let last_chance = (self.runner.flags.once || !self.is_working()) && self.runs.is_empty() && has_news;
        let too_soon = self.outgoing.pushed.is_some_and(|pushed| pushed.elapsed() < pause);
        if publisher.is_pushed(&self.forge) || !self.is_reachable() || too_soon && !last_chance {
            return Ok(());
        }
        self.outgoing.pushed = Some(Instant::now());
        match publisher.push(&mut self.forge).await {
            Ok(Pushed::Done) => self.outgoing.failures = 0,
            Ok(Pushed::Stale) if self.outgoing.failures < 3 => self.outgoing.failures += 1,
            Ok(Pushed::Stale) => {
                anyhow::bail!("our refs on the remote are locked; look there for a leftover .lock file")
            }
            Ok(Pushed::Refused(why)) => {
                let advice = "the remote refuses our refs; keep them in another repository with --records URL";
                return Err(anyhow::anyhow!(why).context(advice));
            }
            // The look that follows says so, once, if the remote is down.
            Err(_) if self.outgoing.failures == 0 => (self.outgoing.failures, self.look_again) = (1, true),
            Err(error) => return Err(error.context("cannot push")),
        }
        Ok(())
    }

    /// Takes off the board what needs it no more.
    fn forget(&mut self, works: &[Work]) {
        let Outgoing { recorded, behind, .. } = &self.outgoing;
        let is_done = |work: &&Work| match work.stage {
            Stage::Yielded => true,
            Stage::Ended => recorded.get(work.id()).is_some_and(|(check, _)| *check == work.check),
            _ => false,
        };
        let mut done: Vec<_> = works.iter().filter(is_done).collect();
        if *behind {
            done.truncate(done.len().saturating_sub(MAX_UNPUSHED));
        }
        self.state(|state| {
            state.board.retain(|work| !done.iter().any(|done| done.id() == work.id() && done.stage == work.stage))
        });
        for work in &done {
            self.outgoing.recorded.remove(work.id());
            self.outgoing.concluded.remove(work.id());
        }
        if let Err(error) = self.runner.store.save() {
            self.warn_once(&error.to_string());
        }
    }
}
