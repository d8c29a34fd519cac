//! Those whom runners report to.

use std::collections::BTreeSet;
use std::time::Duration;

use knotless_core::engine::{Delivery, Input};
use knotless_core::names::RunnerName;
use knotless_core::report::{Channel, Report};

use crate::world::{World, tell};

#[derive(Default)]
pub struct Listeners {
    /// All that has got through, in order.
    pub told: Vec<Told>,
    pub down: BTreeSet<Channel>,
    /// Each report of this workflow fails.
    pub poison: Option<String>,
    /// The next report is turned away, and told to stay away for so long.
    pub limit: Option<Duration>,
}

pub struct Told {
    pub runner: RunnerName,
    pub channel: Channel,
    pub report: Report,
}

impl World {
    pub(super) fn deliver_report(&mut self, index: usize, channel: Channel, report: Report) {
        self.in_process(index, Duration::from_millis(50), move |world| {
            let listeners = &mut world.listeners;
            let is_poison =
                matches!(&report, Report::Check(check) if listeners.poison.as_ref() == Some(&check.id.workflow));
            let delivery = match listeners.limit.take() {
                Some(pause) => Delivery::Limited(pause),
                None if is_poison || listeners.down.contains(&channel) => Delivery::Failed("no answer".to_owned()),
                None => {
                    world.take_report(index, channel, report);
                    Delivery::Done
                }
            };
            // The runner may die before it hears that.
            world.in_process(index, Duration::from_millis(50), move |world| {
                world.deliver(index, Input::Reported(channel, delivery))
            });
        });
    }

    fn take_report(&mut self, index: usize, channel: Channel, report: Report) {
        let runner = self.machines[index].name.clone();
        tell!(self, "{runner} tells {channel:?}: {}", report.key());
        if let Report::DeleteBranch { branch, head } = &report
            && self.find_tip(branch).as_ref() == Some(head)
        {
            self.delete_ref(branch);
        }
        self.listeners.told.push(Told { runner, channel, report });
    }

    /// What the operator's command has been given.
    pub fn events(&self) -> Vec<&Report> {
        self.listeners.told.iter().filter(|told| told.channel == Channel::Command).map(|told| &told.report).collect()
    }
}
