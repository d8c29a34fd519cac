//! The checks lane: results at once, progress in rationed batches, and after an outage whatever is owed.
//!
//! A result stays on the board, and so in the state, until the remote has taken it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::context::{Context, Lane, Mark};
use super::facts::{Known, Unknown};
use super::io::{ChecksUpdate, Effect, Pushed, Settings, Written};
use super::looks::Accepted;
use super::ration::{Need, Ration};
use super::view::{View, profile_at};
use crate::board::{Stage, Work};
use crate::cause::Kind;
use crate::check::{Check, CheckId, Target};
use crate::names::RefName;
use crate::oid::Oid;
use crate::record::{Authority, Profile};
use crate::state::RepoState;
use crate::time::Moment;

/// A run that is over within this is published once, and nothing competes with its start.
const SOONEST: Duration = Duration::from_millis(1500);
/// Between pushes of progress alone to a remote that is not local, so that the ration lasts the minute.
const SPREAD: Duration = Duration::from_secs(15);
/// Putting back what somebody removed. Two runners of one name would otherwise fight without pause.
const REPAIR_EVERY: Duration = Duration::from_secs(5);
const MAX_PENDING_COMMITS: usize = 1000;

pub struct Results {
    /// The mirror's generation that `head` belongs to. `None` until we have carried on from the last life.
    generation: Option<u64>,
    /// Our checks as last written in the mirror.
    pub head: Option<Oid>,
    remote: Remote,
    /// When the last push ended.
    ended: (Mark, Option<Moment>),
    /// As the remote has them.
    profile: Option<Profile>,
    sent: HashMap<CheckId, Check>,
    /// The ended checks that `head` has and the remote lacks.
    written: HashSet<CheckId>,
    sequence: u64,
    /// Where an earlier life had pending checks, until those have been accounted for.
    pub inherited: BTreeSet<Oid>,
    progress_due: Option<Moment>,
    under_way: Option<Push>,
    pub lane: Lane,
}

/// How the remote stands to `head`.
#[derive(Clone, Copy, PartialEq)]
enum Remote {
    Level,
    /// The last push did not arrive.
    Behind,
    /// It has lost what it had.
    Damaged,
}

struct Push {
    checks: Vec<Check>,
    commits: Vec<Oid>,
    profile: Profile,
}

/// What the profile says of other lanes.
pub struct Notices {
    pub pauses: BTreeMap<RefName, String>,
    pub logs_owed: BTreeSet<String>,
    pub draining: bool,
    pub no_queues: Option<String>,
    pub unheeded: BTreeMap<String, String>,
}

impl Results {
    pub fn new(settings: &Settings) -> Self {
        let longest_pause = (settings.sweep * 3).clamp(Duration::from_secs(3), Duration::from_secs(60));
        Self {
            generation: None,
            head: None,
            remote: Remote::Level,
            ended: (Mark::default(), None),
            profile: None,
            sent: HashMap::new(),
            written: HashSet::new(),
            sequence: 0,
            inherited: BTreeSet::new(),
            progress_due: None,
            under_way: None,
            lane: Lane::new(Duration::from_millis(500), longest_pause),
        }
    }

    /// Carries on from the mirror or from the remote, whichever is later: either may have been lost or restored.
    /// Gives which, in the poll that chooses.
    pub fn resume(&mut self, cx: &mut Context, latest: &Accepted, authority: &Authority) -> Known<Option<Origin>> {
        let look = &latest.look;
        let runner = cx.settings.runner.clone();
        let listed = look.checks.get(&runner);
        let is_later = self.under_way.is_none() && self.ended.0 < latest.began;
        if self.generation == Some(look.mirror.generation) {
            if is_later && self.remote == Remote::Level && listed != self.head.as_ref() {
                self.remote = Remote::Damaged;
            }
            return Ok(None);
        }
        if !is_later {
            cx.wants_look_after = cx.wants_look_after.max(self.ended.0);
            return Err(Unknown);
        }

        let mut read = |head: Option<&Oid>| head.map_or(Ok(None), |head| profile_at(cx, authority, &runner, head));
        let (mirrored, remote) = (read(look.mirror.checks.as_ref()), read(listed));
        let (mirrored, remote) = (mirrored?, remote?);
        let origin = match (&mirrored, &remote) {
            (Some(mirrored), Some(remote)) if is_newer(&remote.body, &mirrored.body) => Origin::Remote,
            (None, Some(_)) => Origin::Remote,
            _ if look.mirror.checks.is_none() => Origin::Remote,
            _ => Origin::Mirror,
        };
        let (head, profile) = match origin {
            Origin::Mirror => (look.mirror.checks.as_ref(), &mirrored),
            Origin::Remote => (listed, &remote),
        };

        self.generation = Some(look.mirror.generation);
        self.head = head.cloned();
        self.remote = if head == listed { Remote::Level } else { Remote::Damaged };
        self.profile = profile.as_ref().map(|opened| opened.body.clone());
        self.sent.clear();
        self.written.clear();
        if let Some(profile) = &self.profile {
            self.sequence = self.sequence.max(profile.sequence.unwrap_or(0));
            self.inherited.extend(profile.pending.iter().cloned());
        }
        cx.facts.published.clear();
        Ok(Some(origin))
    }

    /// The repository's id, which every signature covers, has changed.
    pub fn sign_anew(&mut self) {
        self.sent.retain(|_, check| check.status.has_ended());
        self.profile = None;
    }

    /// The remote has this check as it is.
    pub fn is_published(&self, work: &Work) -> bool {
        self.remote != Remote::Damaged && self.sent.get(work.id()) == Some(&work.check)
    }

    /// The mirror has its result, if nothing else has.
    pub fn is_written(&self, work: &Work) -> bool {
        self.written.contains(work.id()) || self.sent.get(work.id()) == Some(&work.check)
    }

    pub fn is_behind(&self) -> bool {
        self.remote != Remote::Level
    }

    pub fn is_under_way(&self) -> bool {
        self.under_way.is_some()
    }

    pub fn published_profile(&self) -> Option<&Profile> {
        self.profile.as_ref().filter(|_| self.remote == Remote::Level)
    }

    pub fn remembered(&self) -> usize {
        self.sent.len() + self.written.len() + self.inherited.len()
    }

    pub fn forget(&mut self, id: &CheckId) {
        self.sent.remove(id);
        self.written.remove(id);
    }

    /// More of a log has arrived, which readers get only once a check vouches for it.
    pub fn log_grew(&mut self, cx: &Context) {
        self.progress_due = Some(cx.now.steady);
    }

    /// Tells whether anything is still to be published.
    pub fn step(
        &mut self,
        cx: &mut Context,
        view: &View,
        state: &mut RepoState,
        ration: &mut Ration,
        notices: Notices,
    ) -> Known<bool> {
        if self.under_way.is_some() {
            return Ok(true);
        }
        let mut changed = Vec::new();
        for work in state.board.iter() {
            if self.needs_update(cx, view, work)? {
                changed.push(work);
            }
        }
        let is_urgent = |work: &&Work| {
            let was_exposed = self.sent.get(work.id()).is_some_and(|sent| sent.exposed);
            !work.is_pending() || work.check.exposed && !was_exposed
        };
        let profile = self.profile_now(cx, state, notices);
        let is_urgent = changed.iter().any(is_urgent) || self.is_profile_due(cx, state, &profile);
        let has_progress = changed.iter().any(|work| !matches!(work.stage(), Stage::Elsewhere(_)));

        if !has_progress {
            self.progress_due = None;
        }
        if !is_urgent && !has_progress && self.remote == Remote::Level {
            // What could not be written is wanted no more.
            self.lane.succeeded();
            return Ok(false);
        }
        if !view.is_reachable || !self.lane.is_open(cx) {
            return Ok(true);
        }
        let is_repair = self.remote == Remote::Damaged || self.remote == Remote::Behind && !has_progress;
        let is_rationed = match (is_urgent, is_repair) {
            (true, _) => false,
            (_, true) if self.ended.1.is_none_or(|last| cx.is_due(last + REPAIR_EVERY)) => false,
            (_, false) if self.is_progress_due(cx, ration) => true,
            _ => return Ok(true),
        };

        let records = merge_records(cx, view, &changed)?;
        let checks = changed.iter().filter(|work| !work.has_yielded()).map(|work| work.check.clone()).collect();
        if is_rationed {
            ration.spend(cx);
        }
        self.sequence = state.tick(cx.now.wall).max(self.sequence + 1);
        let profile = Profile { sequence: Some(self.sequence), ..profile };
        let commits = records.iter().map(|(commit, _)| commit.clone()).collect();
        self.under_way = Some(Push { checks, commits, profile: profile.clone() });
        self.progress_due = None;

        let repository = view.authority.repository().map(str::to_owned);
        let update = ChecksUpdate { base: self.head.clone(), repository, records, profile };
        cx.effects.push(Effect::PushChecks(Box::new(update)));
        Ok(true)
    }

    pub fn needs_update(&self, cx: &mut Context, view: &View, work: &Work) -> Known<bool> {
        let (id, commit) = (work.id(), &work.id().target.commit);
        Ok(match work.stage() {
            // An earlier life of this runner may have published it too.
            Stage::Yielded => view.own_records(cx, commit)?.iter().any(|own| own.id == *id && is_placeholder(own)),
            // Until its runner has published it, a reader would take our results for all that there are.
            Stage::Elsewhere(_) => {
                let is_shown = |published: &[Check]| published.iter().any(|check| check.id == *id);
                !self.sent.contains_key(id) && !view.published(cx, commit).is_ok_and(|found| is_shown(&found.verified))
            }
            _ => self.sent.get(id) != Some(&work.check),
        })
    }

    fn is_progress_due(&mut self, cx: &mut Context, ration: &Ration) -> bool {
        let spread = self.ended.1.filter(|_| !cx.settings.is_local && !self.sent.is_empty()).map(|last| last + SPREAD);
        let due = *self.progress_due.get_or_insert(spread.unwrap_or_default().max(cx.now.steady + SOONEST));
        let need = if cx.is_working() { Need::Progress } else { Need::Log };
        (!cx.is_working() || cx.is_due(due)) && ration.allows(cx, need)
    }

    fn profile_now(&self, cx: &Context, state: &RepoState, notices: Notices) -> Profile {
        let pending = state.board.iter().filter(|work| work.is_pending());
        let commits = pending.clone().map(|work| &work.id().target.commit).chain(&self.inherited);
        Profile {
            runner: cx.settings.runner.clone(),
            recipient: cx.settings.recipient.clone(),
            alive_until: cx.now.wall + cx.settings.agent_timeout,
            oldest_pending: pending.map(|work| work.check.created).min().unwrap_or(cx.now.wall),
            batches: state.queues.values().filter_map(|queue| queue.last.clone()).collect(),
            pauses: notices.pauses,
            logs_owed: notices.logs_owed,
            pending: commits.take(MAX_PENDING_COMMITS).cloned().collect(),
            sequence: None,
            draining: notices.draining,
            no_queues: notices.no_queues,
            unheeded: notices.unheeded,
            page: cx.settings.page.clone(),
        }
    }

    fn is_profile_due(&self, cx: &mut Context, state: &RepoState, new: &Profile) -> bool {
        let Some(old) = &self.profile else { return true };
        let is_same = (&old.batches, &old.recipient, &old.page) == (&new.batches, &new.recipient, &new.page);
        if !is_same || !has_same_notices(old, new) {
            return true;
        }
        // Readers give up on the pending checks and the pauses of a runner that has gone silent.
        let is_shown = |work: &Work| work.is_pending() && self.sent.contains_key(work.id());
        if new.pauses.is_empty() && !state.board.iter().any(is_shown) {
            return false;
        }
        let left = (cx.settings.agent_timeout / 5).saturating_sub(old.alive_until.distance(new.alive_until));
        cx.is_due(cx.now.steady + left)
    }

    pub fn pushed(&mut self, cx: &mut Context, written: Result<Written, String>) {
        let Some(push) = self.under_way.take() else { return };
        self.ended = (cx.mark(), Some(cx.now.steady));
        let Written { commit, pushed } = match written {
            Ok(written) => written,
            Err(why) => return self.failed(cx, &format!("cannot write to its mirror: {why}")),
        };
        cx.facts.carry_checks(self.head.as_ref(), &commit, &push.commits);
        self.head = Some(commit);

        if pushed == Pushed::Done {
            self.remote = Remote::Level;
            self.profile = Some(push.profile);
            self.sent.extend(push.checks.into_iter().map(|check| (check.id.clone(), check)));
            self.written.clear();
            if self.lane.succeeded() {
                cx.info("what was kept is published");
            }
            return;
        }
        if self.remote == Remote::Level {
            self.remote = Remote::Behind;
        }
        // The remote may have this version or the one before, so either is sent again.
        self.profile = self.profile.take().filter(|old| has_same_notices(old, &push.profile));
        for check in push.checks {
            if check.status.has_ended() {
                self.written.insert(check.id.clone());
            }
            self.sent.remove(&check.id);
        }
        match pushed {
            Pushed::Refused(why) => {
                self.lane.failed(cx);
                let advice = "keep them in another repository with --records URL";
                self.raise(cx, &format!("the remote refuses our refs; {advice}: {why}"));
            }
            Pushed::Failed(why) => self.failed(cx, &format!("cannot push: {why}")),
            Pushed::Stale | Pushed::Done => {
                self.lane.failed(cx);
                if self.lane.failures() > 3 {
                    self.raise(cx, "our refs on the remote are locked; look there for a leftover .lock file");
                }
            }
        }
    }

    /// After the first failure a look says, once, if the remote is down, and makes a lost mirror anew.
    fn failed(&mut self, cx: &mut Context, why: &str) {
        self.lane.failed(cx);
        cx.look_again();
        if self.lane.failures() > 1 {
            self.raise(cx, why);
        }
    }

    fn raise(&mut self, cx: &mut Context, why: &str) {
        self.lane.trouble.raise(cx, &format!("results are kept, and published later: {why}"));
    }
}

/// Where a life carries on from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Mirror,
    Remote,
}

fn has_same_notices(one: &Profile, other: &Profile) -> bool {
    (&one.pauses, one.draining, &one.no_queues, &one.unheeded)
        == (&other.pauses, other.draining, &other.no_queues, &other.unheeded)
}

fn is_newer(one: &Profile, other: &Profile) -> bool {
    match (one.sequence, other.sequence) {
        (Some(one), Some(other)) => one > other,
        _ => one.alive_until > other.alive_until,
    }
}

/// It only stands in for another runner's check.
fn is_placeholder(check: &Check) -> bool {
    !check.status.has_ended() || check.cause == Some(Kind::NoRunner)
}

/// Our records of each commit that `changed` concerns, brought up to date.
fn merge_records(cx: &mut Context, view: &View, changed: &[&Work]) -> Known<Vec<(Oid, Vec<Check>)>> {
    let commits: BTreeSet<_> = changed.iter().map(|work| &work.id().target.commit).collect();
    let asked: Vec<_> = commits.into_iter().map(|commit| (commit.clone(), view.own_records(cx, commit))).collect();
    let mut records = BTreeMap::new();
    for (commit, checks) in asked {
        records.insert(commit, checks?);
    }

    for work in changed {
        let siblings = records.entry(work.id().target.commit.clone()).or_default();
        siblings.retain(|check| check.id != *work.id());
        if !work.has_yielded() {
            siblings.push(work.check.clone());
        }
    }
    records.values_mut().for_each(|checks| forget_old_firings(checks, changed));
    Ok(records.into_iter().collect())
}

/// A branch that stands still would have one commit's record grow for ever.
fn forget_old_firings(checks: &mut Vec<Check>, changed: &[&Work]) {
    const KEPT: usize = 10;
    let mut kept = BTreeMap::<&str, BTreeSet<&Target>>::new();
    let mut old = Vec::new();
    // The last written are last.
    for Check { id, .. } in
        checks.iter().rev().filter(|check| check.id.target.event.is_scheduled() && check.status.has_ended())
    {
        let targets = kept.entry(&id.workflow).or_default();
        if targets.len() < KEPT {
            targets.insert(&id.target);
        } else if !targets.contains(&id.target) {
            old.push(id.clone());
        }
    }
    let is_in_use = |id: &CheckId| changed.iter().any(|work| work.id() == id);
    checks.retain(|check| is_in_use(&check.id) || !old.contains(&check.id));
}
