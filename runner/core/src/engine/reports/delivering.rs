//! The reports' lanes: one report at a time in each, in order, until it is delivered or hopeless.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::engine::context::{Context, Lane};
use crate::engine::io::{Delivery, Effect};
use crate::engine::saving::{Saver, Ticket};
use crate::report::{Channel, Owed, Report};
use crate::state::RepoState;
use crate::time::Moment;

const MAX_OWED: usize = 1000;
const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 3600);
/// After so many failures in a row a lane is in trouble, and `--once` no longer waits for it.
const PATIENCE: u32 = 3;

pub fn owe(cx: &mut Context, state: &mut RepoState, channels: &[Channel], report: Report) {
    let is_deletion = matches!(report, Report::DeleteBranch { .. });
    for channel in channels {
        if is_deletion || cx.settings.channels.contains(channel) {
            let queue = Arc::make_mut(state.reports.entry(*channel).or_default());
            queue.push_back(Owed { report: report.clone(), since: cx.now.wall });
            if queue.len() > MAX_OWED && queue.pop_front().is_some() {
                cx.warn_once(format!("over {MAX_OWED} reports wait for {}, so the oldest are dropped", name(*channel)));
            }
        }
    }
}

#[derive(Default)]
pub struct Couriers(BTreeMap<Channel, Courier>);

struct Courier {
    lane: Lane,
    under_way: Option<Report>,
    /// The report that is to go next, and a save that has it: a crash must not take back what has been told.
    next: Option<(Report, Ticket)>,
    trial: Trial,
    /// How many of those behind the first have failed their trial.
    passed_over: usize,
    /// The far end has said when to come back.
    not_before: Moment,
}

/// Tells a report that always fails from an outage, so that it does not hold up the rest.
#[derive(Clone, Copy, PartialEq)]
enum Trial {
    None,
    /// The first has failed again and again, so one behind it is tried.
    Second,
    /// The git host took that. The first has one more try.
    LastTry,
}

impl Default for Courier {
    fn default() -> Self {
        let lane = Lane::new(Duration::from_secs(1), Duration::from_secs(300));
        Self { lane, under_way: None, next: None, trial: Trial::None, passed_over: 0, not_before: Moment::default() }
    }
}

impl Couriers {
    pub fn is_under_way(&self) -> bool {
        self.0.values().any(|courier| courier.under_way.is_some())
    }

    /// Something is owed that may well be delivered soon.
    pub fn can_deliver(&self, state: &RepoState) -> bool {
        let is_in_trouble = |channel| self.0.get(channel).is_some_and(|courier| courier.lane.trouble.is_raised());
        state.reports.keys().any(|channel| !is_in_trouble(channel))
    }

    pub fn troubles(&self) -> impl Iterator<Item = &str> {
        self.0.values().filter_map(|courier| courier.lane.trouble.message())
    }

    pub fn step(&mut self, cx: &mut Context, state: &mut RepoState, saver: &mut Saver) {
        let RepoState { reports, board, .. } = state;
        for (channel, queue) in reports.iter_mut() {
            let is_moot = |Owed { report, .. }: &Owed| match report {
                Report::DeleteBranch { .. } => false,
                _ if !cx.settings.channels.contains(channel) => true,
                // Late, it could cover the result.
                Report::Check(check) if !check.status.has_ended() => {
                    !board.find(&check.id).is_some_and(|work| work.is_pending())
                }
                _ => false,
            };
            if queue.iter().any(is_moot) {
                Arc::make_mut(queue).retain(|owed| !is_moot(owed));
            }
            self.0.entry(*channel).or_default().step(cx, *channel, queue, saver);
        }
        reports.retain(|_, queue| !queue.is_empty());
        self.0.retain(|channel, courier| reports.contains_key(channel) || courier.under_way.is_some());
    }

    pub fn reported(&mut self, cx: &mut Context, state: &mut RepoState, channel: Channel, delivery: Delivery) {
        let Some(courier) = self.0.get_mut(&channel) else { return };
        let (Some(report), Some(queue)) = (courier.under_way.take(), state.reports.get_mut(&channel)) else { return };
        let is_old = |owed: &Owed| owed.report == report && cx.now.wall.since(owed.since) > GIVE_UP_AFTER;
        let trial = std::mem::replace(&mut courier.trial, Trial::None);

        let refusal = match delivery {
            // That proves nothing about the first, since a command may pass over most events.
            Delivery::Done if trial == Trial::Second && channel == Channel::Command => {
                courier.trial = Trial::Second;
                return Arc::make_mut(queue).retain(|owed| owed.report != report);
            }
            Delivery::Done => {
                courier.trial = if trial == Trial::Second { Trial::LastTry } else { Trial::None };
                None
            }
            Delivery::Refused(why) => Some(why),
            Delivery::Failed(why) if trial == Trial::LastTry || trial == Trial::None && queue.iter().any(is_old) => {
                Some(why)
            }
            Delivery::Failed(why) => {
                courier.passed_over += usize::from(trial == Trial::Second);
                return courier.failed(cx, channel, &why, trial == Trial::None);
            }
            Delivery::Limited(pause) => {
                courier.not_before = cx.now.steady + pause;
                return courier.failed(cx, channel, "it limits the rate of requests", false);
            }
        };
        if let Some(why) = refusal {
            cx.warn(&format!("gave up {} to {}: {why}", report.describe(), name(channel)));
        }
        Arc::make_mut(queue).retain(|owed| owed.report != report);
        if courier.lane.succeeded() {
            cx.info(&format!("reports reach {} again", name(channel)));
        }
    }
}

impl Courier {
    fn step(&mut self, cx: &mut Context, channel: Channel, queue: &VecDeque<Owed>, saver: &mut Saver) {
        if self.under_way.is_some() || !cx.is_due(self.not_before) {
            return;
        }
        let mut behind = queue.iter().skip(1).filter(|owed| owed.report.may_overtake(&queue[0].report));
        let second = if self.trial == Trial::Second { behind.nth(self.passed_over) } else { None };
        if second.is_none() && self.trial == Trial::Second {
            (self.trial, self.passed_over) = (Trial::None, 0);
        }
        let Some(Owed { report, .. }) = second.or_else(|| queue.front().filter(|_| self.lane.is_open(cx))) else {
            return;
        };

        self.next.take_if(|(next, _)| next != report);
        let (_, ticket) = self.next.get_or_insert_with(|| (report.clone(), saver.request()));
        if saver.permit(*ticket).is_some() || saver.is_failing() {
            self.under_way = Some(report.clone());
            cx.effects.push(Effect::Report(channel, Box::new(report.clone())));
        }
    }

    fn failed(&mut self, cx: &mut Context, channel: Channel, why: &str, may_be_its_own_fault: bool) {
        self.lane.failed(cx);
        if self.lane.failures() >= PATIENCE || self.not_before > cx.now.steady + Duration::from_secs(60) {
            self.lane
                .trouble
                .raise(cx, &format!("reports to {} are kept, and tried again later: {why}", name(channel)));
            self.trial = if may_be_its_own_fault { Trial::Second } else { Trial::None };
        }
    }
}

fn name(channel: Channel) -> &'static str {
    match channel {
        Channel::Command => "--notify-command",
        Channel::Host => "the git host",
    }
}
