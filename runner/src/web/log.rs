//! A log as one fold for each step. However long it is, only a bounded part of it is shown.

mod excerpt;
mod lines;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use knotless_core::cause::Kind;
use knotless_core::check::{Check, Status, StepResult, StepStatus};
use maud::{Markup, html};
use serde::Deserialize;

use self::excerpt::Excerpt;
pub use self::lines::{LineNumber, Lines};
use super::filter::filled;
use super::parts::{Refusal, duration, mark, number, words};

/// About the bytes of HTML for the fold that is open, and again for all the others together.
const BUDGET: u64 = 256 << 10;

#[derive(Deserialize)]
pub struct WhichLine {
    #[serde(default)]
    line: String,
}

impl WhichLine {
    pub fn number(&self) -> Result<Option<LineNumber>, Refusal> {
        filled(&self.line).map(|given| number("line", given)).transpose()
    }
}

enum Part<'a> {
    SetUp,
    Step(&'a StepResult),
    Services,
}

struct Fold<'a> {
    id: String,
    of: Part<'a>,
    lines: Range<LineNumber>,
    /// To show it whole.
    cost: u64,
}

/// `name` is the check's. With `linked`, the log opens at that line.
pub fn render(path: &Path, name: &str, check: &Check, linked: Option<LineNumber>, log_max: u64) -> Markup {
    let note = |text: &str| html! { div.card { p.note { (text) } } };
    match File::open(path).and_then(|file| card(&Lines::count(&file)?, name, check, linked, log_max)) {
        Ok(card) => card,
        Err(error) if error.kind() == io::ErrorKind::NotFound => note("There is no output here yet."),
        Err(error) => note(&format!("The log cannot be read: {error}")),
    }
}

fn card(log: &Lines, name: &str, check: &Check, linked: Option<LineNumber>, log_max: u64) -> io::Result<Markup> {
    let folds = folds(log, check)?;
    let with_link = linked.and_then(|line| folds.iter().position(|fold| fold.lines.contains(&line)));
    let focus = with_link.unwrap_or_else(|| focus(check));
    let others = folds.iter().enumerate().filter(|(number, _)| *number != focus).map(|(_, fold)| fold.cost);
    let share = fair_share(others.collect(), BUDGET);
    Ok(html! {
        @if let (Some(line), None) = (linked, with_link) {
            p.trouble #no-line { "There is no line " (line) ": the log has " (log.last()) "." }
        }
        div.card #folds .long[log.last() > 99_999] {
            @for (number, fold) in folds.into_iter().enumerate() {
                @let open = number == focus;
                @let excerpt = Excerpt::choose(log, fold.lines, linked, if open { BUDGET } else { share })?;
                details open[open] data-focus[open] data-key=(fold.id) {
                    (summary(&fold.of))
                    div.output id=(fold.id) tabindex="0" { pre { code { (excerpt.render(name)?) } } }
                }
            }
            @if !check.status.has_ended() && log.bytes() >= log_max / 2 {
                p.note { "The log has passed half of --log-max. Its end is shown when the run ends." }
            }
        }
    })
}

fn summary(part: &Part) -> Markup {
    let plain = |name| html! { summary { span.mark {} span.name.quiet { (name) } } };
    let step = match part {
        Part::SetUp => return plain("Set-up"),
        Part::Services => return plain("Services"),
        Part::Step(step) => step,
    };
    html! {
        summary {
            (mark(step.status))
            span.name { (words(&step.name)) }
            span.took {
                @match step.status {
                    StepStatus::Success | StepStatus::Failure => (duration(step.duration_ms)),
                    status => (status),
                }
            }
        }
    }
}

/// Each step and then `stop`, with the id of its fold.
pub fn steps(check: &Check) -> impl Iterator<Item = (String, &StepResult)> {
    let steps = (1..).zip(&check.steps).map(|(number, step)| (format!("step-{number}"), step));
    steps.chain(check.stop.as_deref().map(|stop| ("stop".to_owned(), stop)))
}

fn folds<'a>(log: &Lines, check: &'a Check) -> io::Result<Vec<Fold<'a>>> {
    let services = check.services_offset;
    let offsets: Vec<_> = steps(check).map(|(_, step)| step.log_offset).chain(services.map(Some)).collect();
    let named =
        [("step-0".to_owned(), Part::SetUp)].into_iter().chain(steps(check).map(|(id, step)| (id, Part::Step(step))));
    let named = named.chain(services.map(|_| ("services".to_owned(), Part::Services)));
    let fold = |((id, of), bytes): (_, Range<u64>)| {
        let lines = log.number_at(bytes.start)?..log.number_at(bytes.end)?;
        Ok(Fold { id, of, cost: excerpt::cost(lines.end - lines.start, bytes.end - bytes.start), lines })
    };
    named.zip(ranges(offsets.into_iter(), log.bytes())).map(fold).collect()
}

/// The fold that is open at first: the services or the step that failed, the step that is running, or else the last that ran. 0 is the set-up.
fn focus(check: &Check) -> usize {
    if check.cause == Some(Kind::Service) && check.services_offset.is_some() {
        return steps(check).count() + 1;
    }
    let last = check.steps.iter().rposition(|step| !matches!(step.status, StepStatus::Queued | StepStatus::Skipped));
    let have_passed = last.is_none_or(|last| check.steps[last].status == StepStatus::Success);
    match check.stop.as_ref().map(|stop| stop.status) {
        // Its own failure is not the check's, but the run may have been cut off in it.
        Some(StepStatus::Running | StepStatus::Error | StepStatus::Cancelled) if have_passed => check.steps.len() + 1,
        // What went wrong after it is told in its fold.
        Some(_) if have_passed && check.status == Status::Error => check.steps.len() + 1,
        _ => last.map_or(0, |index| index + 1),
    }
}

/// The set-up's part of the log, then each step's. A step that has not begun has an empty one.
fn ranges(offsets: impl DoubleEndedIterator<Item = Option<u64>>, length: u64) -> Vec<Range<u64>> {
    let mut end = length;
    let from_the_end = offsets.rev().chain([Some(0)]).map(|offset| {
        // While a long log's end is held back, offsets lie beyond the file.
        let start = offset.map_or(end, |offset| offset.min(end));
        start..std::mem::replace(&mut end, start)
    });
    let mut ranges: Vec<_> = from_the_end.collect();
    ranges.reverse();
    ranges
}

/// The limit for each part that keeps all of them within `budget`, and cuts only the longest.
fn fair_share(mut lengths: Vec<u64>, mut budget: u64) -> u64 {
    lengths.sort_unstable();
    for (index, &length) in lengths.iter().enumerate() {
        let share = budget / (lengths.len() - index) as u64;
        if length > share {
            return share;
        }
        budget -= length;
    }
    u64::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_has_the_log_up_to_the_next_that_began() {
        assert_eq!(ranges([Some(5), None, Some(8), None].into_iter(), 20), [0..5, 5..8, 8..8, 8..20, 20..20]);
    }

    #[test]
    fn a_step_beyond_the_end_of_the_file_has_nothing() {
        assert_eq!(ranges([Some(5), Some(90)].into_iter(), 20), [0..5, 5..20, 20..20]);
    }

    #[test]
    fn short_parts_leave_their_share_to_the_long() {
        assert_eq!(fair_share(vec![900, 10, 500, 0], 100), 45);
        assert_eq!(fair_share(vec![60, 10], 100), u64::MAX);
    }
}
