//! A log as one fold for each step. However long it is, only a bounded part of it is read.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use knotless_core::check::{Check, StepStatus};
use knotless_core::units::show_size;
use maud::{Markup, html};

use super::paint::paint;
use super::parts::{duration, mark, words};

/// The bytes shown of the fold that is open, and again of all the others together.
const BUDGET: u64 = 256 << 10;
/// How far to look for the end of a line at which to cut.
const LINE: usize = 1024;

pub fn render(path: &Path, check: &Check, log_max: u64) -> Markup {
    let note = |text: &str| html! { div.card { p.note { (text) } } };
    match File::open(path).and_then(|file| folds(&file, check, log_max)) {
        Ok(folds) => folds,
        Err(error) if error.kind() == io::ErrorKind::NotFound => note("There is no output here yet."),
        Err(error) => note(&format!("The log cannot be read: {error}")),
    }
}

fn folds(file: &File, check: &Check, log_max: u64) -> io::Result<Markup> {
    let length = file.metadata()?.len();
    let (ranges, focus) = (ranges(check.steps.iter().map(|step| step.log_offset), length), focus(check));
    let others = (0..).zip(&ranges).filter(|(number, _)| *number != focus).map(|(_, range)| range.end - range.start);
    let share = fair_share(others.collect(), BUDGET);
    Ok(html! {
        div.card {
            @for (number, range) in ranges.into_iter().enumerate() {
                @let (step, open) = (number.checked_sub(1).map(|index| &check.steps[index]), number == focus);
                details open[open] data-focus[open] {
                    summary {
                        @if let Some(step) = step {
                            (mark(step.status))
                            span.name { (words(&step.name)) }
                            span.took {
                                @match step.status {
                                    StepStatus::Success | StepStatus::Failure => (duration(step.duration_ms)),
                                    status => (status),
                                }
                            }
                        } @else {
                            span.mark {} span.name.quiet { "Set-up" }
                        }
                    }
                    div.output id={ "step-" (number) } tabindex="0" {
                        pre { code { (excerpt(file, range, if open { BUDGET } else { share })?) } }
                    }
                }
            }
            @if !check.status.has_ended() && length >= log_max / 2 {
                p.note { "The log has passed half of --log-max. Its end is shown when the run ends." }
            }
        }
    })
}

/// The fold that is open at first: the step that failed or is running, or else the last that ran. 0 is the set-up.
fn focus(check: &Check) -> usize {
    let ran = |status| !matches!(status, StepStatus::Queued | StepStatus::Skipped);
    check.steps.iter().rposition(|step| ran(step.status)).map_or(0, |index| index + 1)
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

/// All of a part or, over `limit`, its start and its end. The end gets more, since a failure is told there.
fn excerpt(file: &File, Range { start, end }: Range<u64>, limit: u64) -> io::Result<Markup> {
    let read = |from: u64, count: u64| {
        let mut bytes = vec![0; count as usize];
        file.read_exact_at(&mut bytes, from).map(|()| bytes)
    };
    if end - start <= limit {
        return Ok(paint(&read(start, end - start)?));
    }
    let (head, tail) = (read(start, limit / 4)?, read(end - limit / 4 * 3, limit / 4 * 3)?);
    let is_break = |byte: &u8| *byte == b'\n';
    let head = &head[..head.len() - head.iter().rev().take(LINE).position(is_break).unwrap_or(0)];
    let tail = &tail[tail.iter().take(LINE).position(is_break).map_or(0, |at| at + 1)..];
    let left_out = show_size(end - start - (head.len() + tail.len()) as u64);
    Ok(html! { (paint(head)) span.gap { (left_out) " more is in the raw log" } (paint(tail)) })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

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

    #[test]
    fn a_long_part_is_cut_between_lines() {
        let mut file = tempfile::tempfile().unwrap();
        (100..200).for_each(|number| writeln!(file, "{number}").unwrap());
        let shown = excerpt(&file, 0..400, 20).unwrap().into_string();
        assert_eq!(shown, "100\n<span class=\"gap\">384 B more is in the raw log</span>197\n198\n199\n");
    }
}
