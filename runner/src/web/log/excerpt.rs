//! The lines that are shown of one fold, with a link in the place of all that is not.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use knotless_core::units::show_size;
use maud::{Markup, html};

use super::lines::{LineNumber, Lines};
use crate::ansi::Filter;
use crate::web::paint::Painter;

/// About the bytes of a line's own markup.
const MARKUP: u64 = 100;
/// Of a longer line, half as much is shown at either end.
const MAX_LINE: u64 = 16 << 10;

pub fn cost(lines: u64, bytes: u64) -> u64 {
    lines * MARKUP + bytes
}

pub struct Excerpt<'a> {
    log: &'a Lines<'a>,
    fold: Range<LineNumber>,
    linked: Option<LineNumber>,
    shown: BTreeMap<LineNumber, Range<u64>>,
}

impl<'a> Excerpt<'a> {
    /// All of the fold or, over `budget`, its start, its end and what is around the linked line. The end gets more
    /// than the start, since a failure is told there.
    pub fn choose(
        log: &'a Lines,
        fold: Range<LineNumber>,
        linked: Option<LineNumber>,
        budget: u64,
    ) -> io::Result<Self> {
        let Range { start, end } = fold;
        let mut excerpt = Self { log, linked: linked.filter(|line| fold.contains(line)), fold, shown: BTreeMap::new() };
        excerpt.show_from(start, budget)?;
        if excerpt.shown.len() as u64 == end - start {
            return Ok(excerpt);
        }

        excerpt.shown.clear();
        let mut sixteenth = budget / 16;
        if let Some(line) = excerpt.linked {
            excerpt.show_before(line, 4 * sixteenth)?;
            excerpt.show_from(line, 8 * sixteenth)?;
            sixteenth /= 4;
        }
        excerpt.show_from(start, 4 * sixteenth)?;
        excerpt.show_before(end, 12 * sixteenth)?;
        Ok(excerpt)
    }

    fn show_from(&mut self, first: LineNumber, budget: u64) -> io::Result<()> {
        let places = self.log.places(first..self.fold.end.min(first + budget / MARKUP))?;
        self.show(places.into_iter(), budget);
        Ok(())
    }

    fn show_before(&mut self, end: LineNumber, budget: u64) -> io::Result<()> {
        let places = self.log.places(self.fold.start.max(end.saturating_sub(budget / MARKUP))..end)?;
        self.show(places.into_iter().rev(), budget);
        Ok(())
    }

    fn show(&mut self, places: impl Iterator<Item = (LineNumber, Range<u64>)>, budget: u64) {
        let mut spent = 0;
        self.shown.extend(places.take_while(|(_, place)| {
            spent += cost(1, MAX_LINE.min(place.end - place.start));
            spent <= budget
        }));
    }

    /// `name` is the check's.
    pub fn render(&self, name: &str) -> io::Result<Markup> {
        let (mut page, mut painter, mut next) = (String::new(), Painter::default(), self.fold.start);
        for (&number, place) in &self.shown {
            if next < number {
                page += &gap(next..number).0;
                painter = Painter::default();
            }
            let line = html! {
                span id={ "L" (number) } class=[(self.linked == Some(number)).then_some("linked")] {
                    a href=(address(number)) aria-label=(number) tabindex="-1" {}
                    (self.text(&mut painter, place, || format!("{name}/log.txt?line={number}"))?)
                }
            };
            page += &line.0;
            next = number + 1;
        }
        if next < self.fold.end {
            page += &gap(next..self.fold.end).0;
        }
        Ok(maud::PreEscaped(page))
    }

    fn text(&self, painter: &mut Painter, place: &Range<u64>, whole: impl Fn() -> String) -> io::Result<Markup> {
        let Range { start, end } = *place;
        if end - start <= MAX_LINE {
            return Ok(painter.paint(&self.log.read(start..end)?));
        }

        let tail = self.log.read(end - MAX_LINE / 2..end)?;
        let head = self.log.read(start..start + MAX_LINE / 2)?;
        let is_redrawn =
            |part| Filter::default().for_terminal(part, false).trim_end_matches(['\r', '\n']).contains('\r');
        Ok(html! {
            @if !is_redrawn(&tail) {
                // Or it is an old drawing.
                @if !is_redrawn(&head) { (painter.paint(&head)) }
                a.cut href=(whole()) { (show_size(end - start - MAX_LINE)) " more of this line" }
            }
            (painter.paint(&tail))
        })
    }
}

fn address(line: LineNumber) -> String {
    format!("?line={line}#L{line}")
}

/// `live.js` moves the first link when it has kept more lines than these.
fn gap(Range { start, end }: Range<LineNumber>) -> Markup {
    html! {
        span.gap {
            "Left out: " a href=(address(start)) { "from line " (start) } " " a href=(address(end - 1)) { "to line " (end - 1) }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn with_log<T>(text: &str, look: impl FnOnce(&Lines) -> T) -> T {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        look(&Lines::count(&file).unwrap())
    }

    fn rendered(text: &str) -> String {
        with_log(text, |log| Excerpt::choose(log, 1..2, None, 1 << 20).unwrap().render("id").unwrap().0)
    }

    #[test]
    fn every_line_of_a_fold_is_shown_when_it_is_linked_and_the_budget_holds() {
        with_log(&"line\n".repeat(300), |log| {
            for line in 11..290 {
                let shown = Excerpt::choose(log, 11..290, Some(line), 64 * cost(1, 5)).unwrap().shown;

                assert!([11, line, 289].iter().all(|number| shown.contains_key(number)), "{line}");
                assert!(shown.len() <= 64 && shown.keys().all(|number| (11..290).contains(number)), "{line}");
            }
        });
    }

    #[test]
    fn a_long_line_keeps_its_ends_and_links_to_the_rest() {
        let shown = rendered(&format!("start{}end\n", "x".repeat(1 << 20)));

        assert!(shown.contains("startx") && shown.contains("xend") && shown.contains("href=\"id/log.txt?line=1\""));
        assert!(shown.len() < 17 << 10);
    }

    #[test]
    fn a_long_progress_bar_is_its_last_drawing_with_nothing_left_out() {
        let bar: String = (0..=20_000).map(|done| format!("\r{done} done")).collect();

        assert!(rendered(&format!("{bar}\r\n")).ends_with("</a>20000 done\n</span>"));
        assert!(!rendered(&bar).contains("more of this line"));
        assert!(!rendered(&format!("{bar}\r{}\n", "z".repeat(20_000))).contains("done"));
    }
}
