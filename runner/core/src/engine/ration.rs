//! Git hosts ask for few pushes. Those that only bring progress and logs share six a minute.

use std::collections::VecDeque;
use std::time::Duration;

use super::context::Context;
use crate::time::Moment;

const PUSHES: usize = 6;
/// A little over a minute, since pushes take different times to arrive.
const WINDOW: Duration = Duration::from_secs(62);

#[derive(Default)]
pub struct Ration {
    /// The latest, oldest first.
    pushes: VecDeque<Moment>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// News of a run that lasts.
    Progress,
    /// The log of a check that has ended, for which somebody may be waiting. Progress leaves it the last two pushes.
    Log,
}

impl Ration {
    pub fn allows(&self, cx: &mut Context, need: Need) -> bool {
        let allowed = if need == Need::Log { PUSHES } else { PUSHES - 2 };
        cx.settings.is_local || self.pushes.iter().rev().nth(allowed - 1).is_none_or(|last| cx.is_due(*last + WINDOW))
    }

    pub fn spend(&mut self, cx: &Context) {
        if self.pushes.len() == PUSHES {
            self.pushes.pop_front();
        }
        self.pushes.push_back(cx.now.steady);
    }
}
