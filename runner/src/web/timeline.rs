//! Where a run's time went.

use knotless_core::check::{Check, Phase, Span, StepStatus};
use knotless_core::time::{self, Timestamp};
use maud::{Markup, html};

use super::log;
use super::parts::{duration, words};
use crate::util;

/// Less than this after a run's last phase is only the time that its end took to be recorded.
const WORTH_A_BAR_MS: u64 = 1000;

/// `ended` is unknown for a check that the first release kept.
pub fn render(check: &Check, ended: Option<Timestamp>) -> Markup {
    let bars = bars(check, if check.status.has_ended() { ended } else { Some(util::now()) });
    let total: u64 = bars.iter().map(|bar| bar.millis).sum();
    let percent = |millis: u64| 100.0 * millis as f64 / total.max(1) as f64;
    let starts = bars.iter().scan(0, |next, bar| Some(std::mem::replace(next, *next + bar.millis)));
    html! {
        div.card.padded {
            @if bars.is_empty() { p.quiet { "It ended before it started." } }
            @for (bar, start) in bars.iter().zip(starts) {
                div class={ "span " (bar.class) } {
                    @match &bar.fold {
                        Some(id) => a href={ "#" (id) } { (words(&bar.name)) },
                        None => span.quiet { (bar.name) },
                    }
                    // The page's policy allows no inline style, but a drawing's geometry is none.
                    svg aria-hidden="true" {
                        rect x={ (format!("{:.1}%", percent(start).min(98.5))) } height="100%" rx="2"
                            width={ (format!("{:.1}%", percent(bar.millis).max(1.5))) } {}
                    }
                    span.took { @if bar.is_untold { "–" } @else { (duration(bar.millis)) } }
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
    /// The id of its part of the log.
    fold: Option<String>,
    /// It is under way, or was cut off before it told how long it took.
    is_untold: bool,
}

/// `until` is the check's end, or now.
fn bars(check: &Check, until: Option<Timestamp>) -> Vec<Bar> {
    let plain = |name: String, class: String, millis| Bar { name, class, millis, fold: None, is_untold: false };
    let phase = |span: &Span| plain(span.phase.to_string(), "phase".into(), span.duration_ms);
    let begun = log::steps(check).filter(|(_, step)| !matches!(step.status, StepStatus::Queued | StepStatus::Skipped));
    let steps = begun.map(|(id, step)| Bar {
        fold: Some(id),
        is_untold: step.duration_ms == 0 && !matches!(step.status, StepStatus::Success | StepStatus::Failure),
        ..plain(step.name.clone(), step.status.to_string(), step.duration_ms)
    });
    let phases = check.timeline.iter().filter(|span| span.phase != Phase::Stop || check.stop.is_none());
    let (before, after): (Vec<_>, Vec<_>) = phases.partition(|span| span.phase <= Phase::Checkout);
    let mut bars: Vec<_> = before.into_iter().map(phase).chain(steps).chain(after.into_iter().map(phase)).collect();

    // What has no duration on record has had the time that nothing else accounts for.
    let Some(until) = until else { return bars };
    let rest = time::millis(until.since(check.created)).saturating_sub(bars.iter().map(|bar| bar.millis).sum());
    let was_cut_off = check.was_started() && check.timeline.iter().all(|span| span.phase != Phase::Saving);
    if let Some(untold) = bars.iter_mut().rfind(|bar| bar.is_untold) {
        untold.millis = rest;
        untold.is_untold = false;
    } else if !check.status.has_ended() {
        bars.push(plain(if bars.is_empty() { "waiting" } else { "now" }.into(), check.status.to_string(), rest));
    } else if was_cut_off && rest >= WORTH_A_BAR_MS {
        bars.push(plain("cut off".into(), check.status.to_string(), rest));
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
        bars(&check, Some(Timestamp::from_millis(5000)))
            .iter()
            .map(|bar| format!("{} {}", bar.name, bar.millis))
            .collect()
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
        assert_eq!(shown(Status::Running, &[Phase::Waiting], &steps), ["waiting 10", "step 5", "step 4985"]);
    }

    #[test]
    fn a_check_without_a_slot_has_only_waited() {
        assert_eq!(shown(Status::Queued, &[], &[]), ["waiting 5000"]);
    }

    #[test]
    fn a_run_that_was_cut_off_has_its_whole_time_wherever_that_happened() {
        let steps = [(StepStatus::Success, 5), (StepStatus::Error, 0), (StepStatus::Skipped, 0)];
        assert_eq!(shown(Status::Error, &[Phase::Waiting], &steps), ["waiting 10", "step 5", "step 4985"]);
        assert_eq!(shown(Status::Error, &[Phase::Waiting], &steps[..1]), ["waiting 10", "step 5", "cut off 4985"]);
        assert_eq!(shown(Status::Error, &[Phase::Waiting], &[]), ["waiting 10", "cut off 4990"]);
    }
}
