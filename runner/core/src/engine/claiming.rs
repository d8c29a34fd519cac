//! The claims lane: taking, renewing and releasing claims, whatever else is slow.
//!
//! Every change to the claims ref is a compare-and-swap on the version that it was decided on, a takeover included.
//! So a renewal that succeeds proves that nobody has taken over and still holds the claim. One who has taken over and
//! let go has published a result first, and a look after the renewal finds that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::context::{Context, Lane, Mark};
use super::io::{ClaimsFound, Effect, Pushed, Written};
use super::looks::Accepted;
use crate::check::CheckId;
use crate::claims::{Claims, Holder, Rivals};
use crate::firing::Firing;
use crate::names::{ClaimKey, RunnerName};
use crate::oid::Oid;
use crate::record::{Authority, Ignored, Verification};
use crate::time::{Moment, Now};

/// Of different refs and workflows.
const DEPLOYS_KEPT: usize = 50;
/// Of different schedules: as many as one commit can have.
const FIRINGS_KEPT: usize = crate::workflow::MAX_FILES;

pub struct Claimer {
    /// Where it is not, all work is ours, and nothing is claimed.
    pub is_shared: bool,
    rivals: Rivals,
    /// Our record as the remote last had it, which at first is an earlier life's.
    own: Claims,
    /// `None` until the ref has been read.
    version: Option<Version>,
    is_outdated: bool,
    /// The remote has lost `own`.
    is_lost: bool,
    /// The keys of `own` that this life has pushed, and when each first was.
    won: BTreeMap<ClaimKey, Mark>,
    /// When this life last added to `own.deploys`.
    announced: Mark,
    /// When the last renewal began, and its end's mark.
    renewed: Option<(Now, Mark)>,
    /// When the last renewal began that a look has followed, and that look's mark.
    confirmed: Option<(Now, Mark)>,
    under_way: Option<Call>,
    /// What this poll's decisions ask for besides.
    wanted: BTreeSet<ClaimKey>,
    wanted_deploys: Vec<CheckId>,
    wanted_firings: Vec<Firing>,
    pub lane: Lane,
}

struct Version {
    head: Option<Oid>,
    /// A time at which the remote had it.
    current_at: Moment,
    learnt: Mark,
}

enum Call {
    Read(Moment),
    Push(Claims, Now),
}

impl Claimer {
    pub fn new(runner: &RunnerName, timeout: Duration) -> Self {
        let (held, deploys, firings) = Default::default();
        Self {
            is_shared: false,
            rivals: Rivals::new(timeout),
            own: Claims { runner: runner.clone(), nonce: String::new(), counter: 0, held, deploys, firings },
            version: None,
            is_outdated: true,
            is_lost: false,
            won: BTreeMap::new(),
            announced: Mark::default(),
            renewed: None,
            confirmed: None,
            under_way: None,
            wanted: BTreeSet::new(),
            wanted_deploys: Vec::new(),
            wanted_firings: Vec::new(),
            lane: Lane::new(Duration::from_millis(100), timeout / 8),
        }
    }

    /// Under another trust file, other records count.
    pub fn trust_changed(&mut self, is_shared: bool) {
        self.is_shared = is_shared;
        self.is_outdated = true;
    }

    /// A look lists the ref, which tells whether it has to be read.
    pub fn looked(&mut self, latest: &Accepted) {
        if let Some(version) = self.version.as_mut().filter(|version| version.learnt < latest.began) {
            if version.head == latest.look.claims {
                version.current_at = latest.began_at;
            } else if self.under_way.is_none() {
                self.is_outdated = true;
            }
        }
        if let Some((began, _)) = self.renewed.filter(|(_, ended)| *ended < latest.began) {
            self.confirmed = Some((began, latest.began));
        }
    }

    /// The ref is about to be read, so decisions that depend on it had better wait.
    pub fn is_catching_up(&self) -> bool {
        self.is_shared && self.is_outdated && !self.lane.trouble.is_raised()
    }

    pub fn has_read(&self) -> bool {
        !self.is_shared || self.version.is_some()
    }

    /// Whether the look shows the remote no earlier than the claims do.
    pub fn is_covered_by(&self, latest_began: Mark, listed: Option<&Oid>) -> bool {
        self.version.as_ref().is_some_and(|version| version.learnt < latest_began || version.head.as_ref() == listed)
    }

    pub fn learnt(&self) -> Mark {
        self.version.as_ref().map_or(Mark::default(), |version| version.learnt)
    }

    pub fn holder(&self, key: &ClaimKey) -> Holder {
        let version = self.version.as_ref().filter(|_| self.is_shared);
        version.map_or(Holder::Nobody, |version| self.rivals.holder(key, version.current_at))
    }

    /// Our record has it, perhaps from an earlier life.
    pub fn holds(&self, key: &ClaimKey) -> bool {
        self.is_shared && self.own.held.contains(key)
    }

    pub fn held(&self) -> impl Iterator<Item = &ClaimKey> {
        self.own.held.iter().filter(|_| self.is_shared)
    }

    /// Whether we may act on this now: it is ours, a look has followed, and nobody can yet think it expired.
    pub fn owns(&self, cx: &Context, key: &ClaimKey) -> bool {
        let confirmed = self.confirmed.filter(|(began, _)| cx.now.at_most_since(*began) < self.fresh_for(cx));
        !self.is_shared || confirmed.is_some_and(|(_, look)| self.won.get(key).is_some_and(|won| *won < look))
    }

    fn fresh_for(&self, cx: &Context) -> Duration {
        cx.settings.claim_timeout * 3 / 4
    }

    pub fn want(&mut self, key: ClaimKey) {
        self.wanted.insert(key);
    }

    /// Tells whether the others can know that this run may deploy. If not, it is announced.
    pub fn announce(&mut self, id: &CheckId) -> bool {
        if !self.is_shared {
            return true;
        }
        if !self.has_announced(id) {
            self.wanted_deploys.push(id.clone());
            return false;
        }
        self.confirmed.is_some_and(|(_, look)| self.announced < look)
    }

    pub fn has_announced(&self, id: &CheckId) -> bool {
        self.own.deploys.contains(id)
    }

    /// Every runner's, ours included.
    pub fn deploys(&self) -> impl Iterator<Item = (&RunnerName, &CheckId)> {
        self.rivals.deploys().chain(self.own.deploys.iter().map(|id| (&self.own.runner, id)))
    }

    /// It counts once it is among the [`Self::firings`], which it never is if another runner's came first.
    pub fn propose(&mut self, firing: Firing) {
        self.wanted_firings.push(firing);
    }

    /// Every runner's, ours included.
    pub fn firings(&self) -> impl Iterator<Item = &Firing> {
        self.rivals.firings().chain(&self.own.firings)
    }

    pub fn is_under_way(&self) -> bool {
        self.under_way.is_some()
    }

    /// A push is waiting out its pause, with no trouble raised yet.
    pub fn is_retrying(&self) -> bool {
        self.is_shared && self.lane.failures() > 0 && !self.lane.trouble.is_raised()
    }

    /// `needed` is what must stay claimed or become so. `counter` gives a number higher than any before.
    pub fn step(
        &mut self,
        cx: &mut Context,
        authority: &Authority,
        mut needed: BTreeSet<ClaimKey>,
        counter: impl FnOnce() -> u64,
    ) {
        needed.append(&mut self.wanted);
        let new_deploys = std::mem::take(&mut self.wanted_deploys);
        let new_firings = std::mem::take(&mut self.wanted_firings);
        if !self.is_shared || self.under_way.is_some() {
            return;
        }
        if self.is_outdated {
            if self.lane.failures() <= 1 || self.lane.is_open(cx) {
                self.under_way = Some(Call::Read(cx.now.steady));
                cx.effects.push(Effect::ReadClaims);
            }
            return;
        }
        let has_news = needed != self.own.held || !new_deploys.is_empty() || !new_firings.is_empty();
        if !has_news && !self.is_lost && !self.is_renewal_due(cx) {
            self.lane.succeeded();
            return;
        }
        if !self.lane.is_open(cx) {
            return;
        }

        let counter = counter().max(self.own.counter + 1);
        let deploys = self.deploys_with(new_deploys, &needed);
        let mut firings = self.own.firings.clone();
        firings.retain(|old| new_firings.iter().all(|new| new.schedule != old.schedule));
        firings.extend(new_firings);
        firings.drain(..firings.len().saturating_sub(FIRINGS_KEPT));
        let nonce = format!("{:x}", cx.settings.seed);
        let claims = Claims { runner: self.own.runner.clone(), nonce, counter, held: needed, deploys, firings };
        self.under_way = Some(Call::Push(claims.clone(), cx.now));
        let old = self.version.as_ref().and_then(|version| version.head.clone());
        cx.effects.push(Effect::PushClaims { old, claims, repository: authority.repository().map(str::to_owned) });
    }

    fn is_renewal_due(&self, cx: &mut Context) -> bool {
        let every = cx.settings.claim_timeout / 4;
        let is_old =
            |(began, _): (Now, Mark)| cx.is_due(began.steady + every) || cx.now.at_most_since(began) > 2 * every;
        !self.own.held.is_empty() && (self.won.len() < self.own.held.len() || self.renewed.is_none_or(is_old))
    }

    /// A later deploy of the same ref and workflow says all that an earlier one does, once that has been let go.
    fn deploys_with(&self, new: Vec<CheckId>, held: &BTreeSet<ClaimKey>) -> Vec<CheckId> {
        let all: Vec<_> = self.own.deploys.iter().cloned().chain(new).collect();
        let is_kept = |(index, id): &(usize, &CheckId)| {
            let later = &all[index + 1..];
            let is_latest = later.len() < DEPLOYS_KEPT && !later.iter().any(|other| other.is_in_line_with(id));
            is_latest || held.contains(&id.key())
        };
        all.iter().enumerate().filter(is_kept).map(|(_, id)| id.clone()).collect()
    }

    pub fn read(&mut self, cx: &mut Context, authority: &Authority, found: Result<ClaimsFound, String>) {
        let Some(Call::Read(began)) = self.under_way.take() else { return };
        let found = match found {
            Ok(found) => found,
            Err(why) => return self.failed(cx, &why),
        };
        let mut own_counter = 0;
        for (runner, record) in found.records {
            let accepted = record.and_then(|record| match authority.runner(&runner, &record)? {
                Verification::Verified if record.body.runner == runner => Ok(record.body),
                Verification::Verified => Err(Ignored::Malformed),
                Verification::Unverified => Err(Ignored::NoTrust),
            });
            match accepted {
                Ok(claims) if runner == self.own.runner => {
                    own_counter = claims.counter;
                    self.adopt(cx, claims);
                }
                Ok(claims) => {
                    if !self.rivals.observe(claims, cx.now.steady) {
                        cx.warn_once(format!("ignored the claims of {runner}: they were rewound to an older record"));
                    }
                }
                Err(why) => cx.warn_once(format!("ignored the claims under the name {runner}: {why}")),
            }
        }

        self.is_lost = own_counter < self.own.counter;
        if self.is_lost {
            self.renewed = None;
            self.confirmed = None;
        }

        // A race that somebody else won is no fault.
        if self.version.as_ref().is_none_or(|version| version.head != found.head) && !self.lane.trouble.is_raised() {
            self.lane.succeeded();
        }
        self.version = Some(Version { head: found.head, current_at: began, learnt: cx.mark() });
        self.is_outdated = false;
    }

    /// An earlier life's record, or one whose push was never answered.
    fn adopt(&mut self, cx: &mut Context, claims: Claims) {
        if claims.counter > self.own.counter {
            self.won.retain(|key, _| claims.held.contains(key));
            if claims.deploys != self.own.deploys {
                self.announced = cx.mark();
            }
            self.own = claims;
            self.renewed = None;
        }
    }

    pub fn pushed(&mut self, cx: &mut Context, written: Result<Written, String>) {
        let Some(Call::Push(claims, began)) = self.under_way.take() else { return };
        match written {
            Ok(Written { commit, pushed: Pushed::Done }) => self.renewed(cx, claims, began, commit),
            Ok(Written { pushed: Pushed::Stale, .. }) => {
                self.is_outdated = true;
                self.lane.lost_race(cx);
            }
            Ok(Written { pushed: Pushed::Refused(why), .. }) => {
                let advice = "keep them in another repository with --records URL";
                self.failed(cx, &format!("the remote refuses our refs ({why}); {advice}"));
            }
            Ok(Written { pushed: Pushed::Failed(why), .. }) | Err(why) => {
                // It may have arrived.
                self.is_outdated = true;
                self.failed(cx, &why);
            }
        }
    }

    fn renewed(&mut self, cx: &mut Context, claims: Claims, began: Now, head: Oid) {
        let mark = cx.mark();
        self.won.retain(|key, _| claims.held.contains(key));
        for key in &claims.held {
            self.won.entry(key.clone()).or_insert(mark);
        }
        if claims.deploys.iter().any(|id| !self.has_announced(id)) {
            self.announced = mark;
        }
        if !claims.held.is_empty() {
            cx.look_again();
        }
        self.own = claims;
        self.is_lost = false;
        self.renewed = Some((began, mark));
        self.version = Some(Version { head: Some(head), current_at: began.steady, learnt: mark });
        self.lane.succeeded();
    }

    fn failed(&mut self, cx: &mut Context, why: &str) {
        self.lane.failed(cx);
        if self.lane.failures() == 1 {
            cx.look_again();
        } else {
            self.lane.trouble.raise(cx, &format!("cannot claim anything, so nothing new is run: {why}"));
        }
    }
}
