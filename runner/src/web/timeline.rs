//! Where a run's time went.

use knotless_core::check::{Check, Phase, Span, StepStatus};
use knotless_core::time::{self, Timestamp};
use maud::{Markup, html};

use super::parts::{duration, words};
use crate::util;

pub fn render(check: &Check) -> Markup {
    let bars = bars(check, util::now());
    let total: u64 = bars.iter().map(|bar| bar.millis).sum();
    let percent = |millis: u64| 100.0 * millis as f64 / total.max(1) as f64;
    let starts = bars.iter().scan(0, |next, bar| Some(std::mem::replace(next, *next + bar.millis)));
    html! {
        div.card.padded {
            @if bars.is_empty() { p.quiet { "It ended before it started." } }
            @for (bar, start) in bars.iter().zip(starts) {
                div class={ "span " (bar.class) } {
                    @match bar.step {
                        Some(number) => a href={ "#step-" (number) } { (words(&bar.name)) },
                        None => span.quiet { (bar.name) },
                    }
                    // The page's policy allows no inline style, but a drawing's geometry is none.
                    svg aria-hidden="true" {
                        rect x={ (format!("{:.1}%", percent(start).min(98.5))) } height="100%" rx="2"
                            width={ (format!("{:.1}%", percent(bar.millis).max(1.5))) } {}
                    }
                    // A step that was cut off never told how long it took.
                    @let untold = bar.millis == 0 && matches!(&*bar.class, "error" | "cancelled");
                    span.took { @if untold { "–" } @else { (duration(bar.millis)) } }
                }
            }
            @if !bars.is_empty() { div.span.total { span { "total" } span {} span.took { (duration(total)) } } }
        }
    }
}

struct Bar {
    name: String,
    class: String,
    millis: u64,
    step: Option<usize>,
}

fn bars(check: &Check, now: Timestamp) -> Vec<Bar> {
    let phase =
        |span: &Span| Bar { name: span.phase.to_string(), class: "phase".into(), millis: span.duration_ms, step: None };
    let begun =
        (1..).zip(&check.steps).filter(|(_, step)| !matches!(step.status, StepStatus::Queued | StepStatus::Skipped));
    let steps = begun.map(|(number, step)| Bar {
        name: step.name.clone(),
        class: step.status.to_string(),
        millis: step.duration_ms,
        step: Some(number),
    });
    let (before, after): (Vec<_>, Vec<_>) = check.timeline.iter().partition(|span| span.phase <= Phase::Checkout);
    let mut bars: Vec<_> = before.into_iter().map(phase).chain(steps).chain(after.into_iter().map(phase)).collect();
    if check.status.has_ended() {
        return bars;
    }
    // What is under way has no duration on record: it has had the time that nothing else accounts for.
    let millis = time::millis(now.since(check.created)).saturating_sub(bars.iter().map(|bar| bar.millis).sum());
    if check.steps.iter().all(|step| step.status != StepStatus::Running) {
        let name = if bars.is_empty() { "waiting" } else { "now" };
        bars.push(Bar { name: name.into(), class: check.status.to_string(), millis: 0, step: None });
    }
    if let Some(current) = bars.last_mut() {
        current.millis = millis;
    }
    bars
}

#[cfg(test)]
mod tests {
    use knotless_core::check::{CheckId, Status, StepResult, Target};

    use super::*;

    fn shown(status: Status, phases: &[Phase], steps: &[(StepStatus, u64)]) -> Vec<String> {
        let target = Target::push("main", &"0".repeat(40).parse().unwrap());
        let mut check =
            Check::queued(CheckId { target, workflow: "ci".into(), attempt: 1 }, &"ci".into(), Timestamp::default());
        check.status = status;
        check.timeline = phases.iter().map(|&phase| Span { phase, duration_ms: 10 }).collect();
        let step = |&(status, duration_ms)| StepResult { name: "step".into(), status, duration_ms, log_offset: None };
        check.steps = steps.iter().map(step).collect();
        bars(&check, Timestamp::from_millis(100)).iter().map(|bar| format!("{} {}", bar.name, bar.millis)).collect()
    }

    #[test]
    fn steps_that_ran_lie_between_the_checkout_and_the_saving() {
        let steps = [(StepStatus::Failure, 5), (StepStatus::Skipped, 0)];
        let bars = shown(Status::Failure, &[Phase::Checkout, Phase::Saving], &steps);
        assert_eq!(bars, ["checkout 10", "step 5", "saving 10"]);
    }

    #[test]
    fn a_running_step_has_the_time_that_is_not_accounted_for() {
        let steps = [(StepStatus::Success, 5), (StepStatus::Running, 0), (StepStatus::Queued, 0)];
        assert_eq!(shown(Status::Running, &[Phase::Waiting], &steps), ["waiting 10", "step 5", "step 85"]);
    }

    #[test]
    fn a_check_without_a_slot_has_only_waited() {
        assert_eq!(shown(Status::Queued, &[], &[]), ["waiting 100"]);
    }
}
