//! When to give up on a running pod that cannot be attached to, and what to call it. No I/O.

use std::time::Duration;

use super::exec::AttachError;

/// A new node runs pods for over a minute before it takes an exec, and one that is short of memory thrashes.
const NODE_ANSWERS_WITHIN: Duration = Duration::from_secs(180);
/// Once the cluster has stopped hearing from the node too.
const SILENT_NODE_WITHIN: Duration = Duration::from_secs(10);
/// No node could report during an outage, so each looks silent until it has found its way back.
const NODES_RETURN_WITHIN: Duration = Duration::from_secs(90);
/// A server or a proxy that has just started refuses what it will soon allow.
const REFUSAL_STANDS_AFTER: Duration = Duration::from_secs(10);

/// What the API server says of the pod, just after a failed try.
#[derive(Clone, Copy)]
pub enum Heard {
    Nothing,
    NodeIsSilent,
    NodeIsThere,
}

#[derive(Debug, PartialEq)]
pub enum GiveUp {
    Outage,
    Refused,
    NodeLost,
    PodSilent,
}

/// Times count from the first try.
pub struct Reach {
    /// How long an outage is waited out.
    patience: Duration,
    outage_until: Option<Duration>,
    /// When the exec alone last met an outage.
    exec_outage_until: Duration,
    refused_since: Option<Duration>,
}

impl Reach {
    pub fn new(patience: Duration) -> Self {
        Self { patience, outage_until: None, exec_outage_until: Duration::ZERO, refused_since: None }
    }

    pub fn failed(&mut self, now: Duration, error: &AttachError, heard: Heard) -> Option<GiveUp> {
        let is_refusal = matches!(error, AttachError::Stands(_));
        self.refused_since = self.refused_since.or(Some(now)).filter(|_| is_refusal);
        let api_is_up_for = now - self.outage_until.unwrap_or_default();

        let (waited, limit, verdict) = match (heard, error) {
            (Heard::Nothing, _) => {
                self.outage_until = Some(now);
                (now, self.patience, GiveUp::Outage)
            }
            (Heard::NodeIsSilent, _) if self.outage_until.is_some() => {
                (api_is_up_for, NODES_RETURN_WITHIN, GiveUp::NodeLost)
            }
            (Heard::NodeIsSilent, _) => (now, SILENT_NODE_WITHIN, GiveUp::NodeLost),
            (Heard::NodeIsThere, AttachError::Outage(_)) => {
                self.exec_outage_until = now;
                (now, self.patience, GiveUp::Outage)
            }
            (Heard::NodeIsThere, AttachError::Stands(_)) => {
                (now - self.refused_since.unwrap_or(now), REFUSAL_STANDS_AFTER, GiveUp::Refused)
            }
            (Heard::NodeIsThere, AttachError::Pod(_)) => {
                (api_is_up_for.min(now - self.exec_outage_until), NODE_ANSWERS_WITHIN, GiveUp::PodSilent)
            }
        };
        (waited > limit).then_some(verdict)
    }
}

#[cfg(test)]
mod tests {
    use AttachError::{Outage, Pod, Stands};
    use Heard::{NodeIsSilent, NodeIsThere, Nothing};

    use super::*;

    /// It lasts until its second.
    type Phase = (u64, fn(String) -> AttachError, Heard);

    /// Gives the second of the verdict, with a try in each.
    fn verdict(phases: &[Phase]) -> Option<(u64, GiveUp)> {
        let mut reach = Reach::new(Duration::from_secs(600));
        (1..).map_while(|now| Some((now, phases.iter().find(|phase| now <= phase.0)?))).find_map(|(now, phase)| {
            Some((now, reach.failed(Duration::from_secs(now), &phase.1(String::new()), phase.2)?))
        })
    }

    #[test]
    fn a_node_is_lost_as_soon_as_the_cluster_agrees() {
        assert_eq!(verdict(&[(40, Pod, NodeIsThere), (999, Pod, NodeIsSilent)]), Some((41, GiveUp::NodeLost)));
    }

    #[test]
    fn a_pod_on_a_node_that_reports_is_waited_for_and_its_node_is_not_called_lost() {
        assert_eq!(verdict(&[(999, Pod, NodeIsThere)]), Some((181, GiveUp::PodSilent)));
    }

    #[test]
    fn an_outage_of_the_api_is_an_outage() {
        assert_eq!(verdict(&[(999, Pod, Nothing)]), Some((601, GiveUp::Outage)));
    }

    #[test]
    fn an_outage_of_execs_alone_is_one_too() {
        assert_eq!(verdict(&[(999, Outage, NodeIsThere)]), Some((601, GiveUp::Outage)));
        assert_eq!(verdict(&[(400, Outage, NodeIsThere), (460, Pod, NodeIsThere)]), None);
    }

    #[test]
    fn a_node_that_an_outage_has_silenced_gets_time_to_come_back() {
        assert_eq!(verdict(&[(300, Outage, Nothing), (360, Pod, NodeIsSilent), (400, Pod, NodeIsThere)]), None);
        assert_eq!(verdict(&[(300, Outage, Nothing), (999, Pod, NodeIsSilent)]), Some((391, GiveUp::NodeLost)));
    }

    #[test]
    fn only_a_refusal_that_lasts_stands() {
        assert_eq!(verdict(&[(60, Pod, NodeIsThere), (65, Stands, NodeIsThere), (70, Pod, NodeIsThere)]), None);
        assert_eq!(verdict(&[(999, Stands, NodeIsThere)]), Some((12, GiveUp::Refused)));
    }
}
