//! Whether an image that could not be pulled still may be. No I/O.
//!
//! A pod reads `ImagePullBackOff` all through the kubelet's next pull, so only its events tell how that goes.

use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use knotless_core::cause::Cause;

use super::manifest::{CONTAINER, SERVICE};

/// The kubelet tries again after 10, 20 and 40 seconds.
const MOST_FAILURES: i32 = 4;
/// A new node's first pull may come before its credentials.
const MOST_REFUSALS: i32 = 2;
/// For a cluster that drops events.
const MOST_IDLE: Duration = Duration::from_secs(90);
const REFUSALS: [&str; 8] = [
    "not found",
    "manifest unknown",
    "does not exist",
    "no match for platform",
    "denied",
    "forbidden",
    "unauthorized",
    "authorization failed",
];

/// Times count from the first failure.
pub struct Pulls {
    /// As an event names the container.
    field_path: String,
    last_seen_pulling: Duration,
}

impl Pulls {
    /// `None` for a cause that is no failed pull.
    pub fn of(cause: &Cause) -> Option<Self> {
        let field_path = match cause {
            Cause::Image { .. } => format!("spec.containers{{{CONTAINER}}}"),
            Cause::ServiceImage { service, .. } => format!("spec.initContainers{{{SERVICE}{service}}}"),
            _ => return None,
        };
        Some(Self { field_path, last_seen_pulling: Duration::ZERO })
    }

    pub fn is_about_the_same(&self, other: &Self) -> bool {
        self.field_path == other.field_path
    }

    /// `events` are one pod's.
    pub fn are_hopeless(&mut self, events: &[Event], now: Duration) -> bool {
        let ours = &self.field_path;
        let count = |holds: &dyn Fn(&str) -> bool| -> i32 {
            let about_ours = events.iter().filter(|event| event.involved_object.field_path.as_ref() == Some(ours));
            let matching =
                about_ours.filter(|event| holds(&event.message.as_deref().unwrap_or_default().to_lowercase()));
            matching.map(|event| event.count.unwrap_or(1)).sum()
        };
        let is_failure = |message: &str| message.contains("failed to pull image") && !message.starts_with("back-off");
        let failures = count(&is_failure);
        let refusals = count(&|message| is_failure(message) && REFUSALS.iter().any(|sign| message.contains(sign)));
        if count(&|message| message.starts_with("pulling image")) > failures {
            self.last_seen_pulling = now;
        }

        refusals >= MOST_REFUSALS || failures >= MOST_FAILURES || now - self.last_seen_pulling > MOST_IDLE
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn event(container: &str, count: i32, message: &str) -> Event {
        let about = json!({ "fieldPath": format!("spec.containers{{{container}}}") });
        serde_json::from_value(json!({ "metadata": {}, "involvedObject": about, "count": count, "message": message }))
            .unwrap()
    }

    fn pulls() -> Pulls {
        Pulls::of(&Cause::Image { image: "i".into(), message: String::new() }).unwrap()
    }

    fn is_hopeless(events: &[Event], now: Duration) -> bool {
        pulls().are_hopeless(events, now)
    }

    fn tried(begun: i32, failed: i32, why: &str) -> [Event; 2] {
        [
            event("run", begun, "Pulling image \"i\""),
            event("run", failed, &format!("Failed to pull image \"i\": {why}")),
        ]
    }

    #[test]
    fn a_second_pull_is_waited_for_however_long_it_takes_and_whatever_ended_the_first() {
        assert!(!is_hopeless(&tried(2, 1, "i/o timeout"), HOUR));
        assert!(!is_hopeless(&tried(2, 1, "401 Unauthorized"), HOUR));
    }

    #[test]
    fn a_slow_pull_that_fails_leaves_the_next_its_turn() {
        let mut pulls = pulls();
        assert!(!pulls.are_hopeless(&tried(2, 1, "reset"), HOUR));

        assert!(!pulls.are_hopeless(&tried(2, 2, "reset"), HOUR + MOST_IDLE));
        assert!(pulls.are_hopeless(&tried(2, 2, "reset"), 2 * HOUR));
    }

    #[test]
    fn a_registry_that_refuses_twice_is_believed() {
        assert!(is_hopeless(&tried(2, 2, "i: not found"), Duration::ZERO));
    }

    #[test]
    fn a_registry_out_of_reach_gets_four_tries() {
        assert!(!is_hopeless(&tried(3, 3, "no such host"), Duration::ZERO));
        assert!(is_hopeless(&tried(4, 4, "no such host"), Duration::ZERO));
    }

    #[test]
    fn another_containers_failures_do_not_count() {
        assert!(!is_hopeless(&[event("proxy", 9, "Failed to pull image: not found")], Duration::ZERO));
    }

    #[test]
    fn with_no_events_the_wait_still_ends() {
        assert!(is_hopeless(&[], HOUR));
    }
}
