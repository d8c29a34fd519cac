//! When to look at the remote, and what to make of a look.

use std::sync::Arc;
use std::time::Duration;

use super::context::{Context, Lane, Mark};
use super::io::{Effect, Look};
use crate::names::RefName;
use crate::state::{RepoState, Tips};
use crate::time::Moment;

const USUAL_DEFAULTS: [&str; 2] = ["refs/heads/main", "refs/heads/master"];

pub struct Looks {
    /// The last that succeeded, unless the mirror has since been lost.
    pub latest: Option<Accepted>,
    under_way: Option<(Mark, Moment)>,
    next_sweep: Moment,
    is_poked: bool,
    pub has_reached: bool,
    pub lane: Lane,
}

pub struct Accepted {
    pub look: Arc<Look>,
    pub default_branch: Option<RefName>,
    pub began: Mark,
    pub began_at: Moment,
}

/// How a look differs from the one before.
#[derive(PartialEq)]
pub enum Change {
    None,
    Refs,
    /// The mirror has been made anew.
    Mirror,
}

impl Looks {
    pub fn new(sweep: Duration) -> Self {
        Self {
            latest: None,
            under_way: None,
            next_sweep: Moment::default(),
            is_poked: false,
            has_reached: false,
            lane: Lane::new(Duration::from_secs(1).min(sweep), sweep),
        }
    }

    pub fn poke(&mut self) {
        self.is_poked = true;
    }

    pub fn is_under_way(&self) -> bool {
        self.under_way.is_some()
    }

    /// A part waits for a later look than the latest.
    pub fn is_wanted(&self, cx: &Context) -> bool {
        self.latest.as_ref().is_none_or(|latest| latest.began < cx.wants_look_after)
    }

    pub fn step(&mut self, cx: &mut Context) {
        if self.is_under_way() {
            return;
        }
        let is_wanted = self.is_wanted(cx) && self.lane.is_open(cx);
        if cx.is_due(self.next_sweep) || self.is_poked || is_wanted {
            self.is_poked = false;
            self.next_sweep = cx.now.steady + cx.settings.sweep;
            self.under_way = Some((cx.mark(), cx.now.steady));
            cx.effects.push(Effect::Look);
        }
    }

    pub fn looked(&mut self, cx: &mut Context, state: &mut RepoState, looked: Result<Arc<Look>, String>) -> Change {
        let Some((began, began_at)) = self.under_way.take() else { return Change::None };
        let look = match looked {
            Ok(look) => look,
            Err(why) => {
                self.lane.failed(cx);
                self.lane.trouble.raise(cx, &format!("cannot be reached, and is tried again at each sweep: {why}"));
                return Change::None;
            }
        };
        let change = match &self.latest {
            Some(latest) if Arc::ptr_eq(&latest.look, &look) || latest.look == look => Change::None,
            Some(latest) if latest.look.mirror.generation == look.mirror.generation => Change::Refs,
            _ => Change::Mirror,
        };

        // Nobody deletes every branch and tag on purpose, and to believe it would cancel runs and empty the queues.
        if look.tips.is_empty() && state.refs.as_ref().is_some_and(|known| !known.is_empty()) {
            self.lane.failed(cx);
            self.lane.trouble.raise(cx, "has no branches or tags any more; its work waits until it has some again");
            if change == Change::Mirror {
                self.latest = None;
                return change;
            }
            return Change::None;
        }
        if self.lane.succeeded() && self.has_reached {
            cx.info("reachable again");
        }
        self.has_reached = true;

        let default_branch = match self.latest.take() {
            Some(latest) if change == Change::None => latest.default_branch,
            _ => settle_default_branch(cx, state, &look),
        };
        self.latest = Some(Accepted { look, default_branch, began, began_at });
        change
    }
}

/// The default branch holds the trust file and gets the secrets. Where `HEAD` names no branch, anyone could push the
/// one that it does name, so a guess stands until `HEAD` confirms it or its branch is gone.
fn settle_default_branch(cx: &mut Context, state: &mut RepoState, look: &Look) -> Option<RefName> {
    let named = look.head.as_ref().filter(|name| look.tips.contains_key(*name));
    let standing = state.guessed_default.take().filter(|name| look.tips.contains_key(name));
    // While a repository is being restored, any branch may be its only one.
    let is_plausible = |name: &RefName| !state.has_had_default || USUAL_DEFAULTS.contains(&name.as_str());
    let default = standing.or(named.cloned()).or_else(|| guess_default_branch(None, &look.tips).filter(is_plausible));

    state.has_had_default |= default.is_some();
    state.guessed_default = default.clone().filter(|name| Some(name) != named);
    match &state.guessed_default {
        Some(name) => cx.warn_once(format!(
            "taking {name} for the default branch, since HEAD named none; confirm it there with: git symbolic-ref HEAD {name}"
        )),
        None if default.is_none() && state.has_had_default => {
            cx.warn_once("its default branch is gone; name another there with: git symbolic-ref HEAD REF".to_owned());
        }
        None => {}
    }
    default
}

/// A new bare repository's `HEAD` often names a branch that nobody ever pushes.
pub fn guess_default_branch(head: Option<&RefName>, tips: &Tips) -> Option<RefName> {
    let candidates = head.map(RefName::as_str).into_iter().chain(USUAL_DEFAULTS);
    let named = candidates.filter_map(|name| tips.get_key_value(name)).map(|(name, _)| name).next();
    let mut branches = tips.keys().filter(|name| name.is_branch());
    named.or(branches.next().filter(|_| branches.next().is_none())).cloned()
}
