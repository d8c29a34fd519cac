//! A terminal's output as HTML. Every colour becomes one of the style sheet's, which are legible in light and dark.

use maud::{Markup, PreEscaped, Render, html};

use crate::ansi::{Filter, Piece};

/// Keeps its colour from one call to the next.
#[derive(Default)]
pub struct Painter(Pen);

impl Painter {
    pub fn paint(&mut self, output: &[u8]) -> Markup {
        let (mut page, mut line, pen) = (String::new(), Line::new(), &mut self.0);
        let mut returned = false;
        Filter::default().feed(output, |piece| match piece {
            Piece::Style(numbers) => pen.apply(numbers),
            Piece::Char('\r') => returned = true,
            Piece::Char('\n') => {
                write(&std::mem::take(&mut line), &mut page);
                page.push('\n');
            }
            Piece::Char(c) => {
                // A progress bar redraws its line, and only the last drawing is of use.
                if std::mem::take(&mut returned) {
                    line.clear();
                }
                match line.last_mut() {
                    Some((last, text)) if last == pen => text.push(c),
                    _ => line.push((*pen, c.into())),
                }
            }
        });
        write(&line, &mut page);
        PreEscaped(page)
    }
}

type Line = Vec<(Pen, String)>;

fn write(line: &Line, page: &mut String) {
    let is_runners = matches!(&line[..], [(_, text)] if text.starts_with("==> "));
    for (pen, text) in line {
        match if is_runners { "quiet".to_owned() } else { pen.classes() } {
            classes if classes.is_empty() => text.render_to(page),
            classes => html! { span class=(classes) { (text) } }.render_to(page),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Pen {
    /// From black (0) to white (7), as terminals number them. The bright ones are shown alike.
    ink: Option<u16>,
    paper: Option<u16>,
    bold: bool,
    faint: bool,
    italic: bool,
    underline: bool,
    reversed: bool,
}

impl Pen {
    fn apply(&mut self, numbers: &[u16]) {
        let mut numbers = numbers.iter().copied();
        while let Some(number) = numbers.next() {
            match number {
                0 => *self = Self::default(),
                1 => self.bold = true,
                2 => self.faint = true,
                22 => (self.bold, self.faint) = (false, false),
                3 | 23 => self.italic = number == 3,
                4 | 24 => self.underline = number == 4,
                7 | 27 => self.reversed = number == 7,
                30..=37 | 90..=97 => self.ink = Some(number % 10),
                40..=47 | 100..=107 => self.paper = Some(number % 10),
                38 => self.ink = extended(&mut numbers),
                48 => self.paper = extended(&mut numbers),
                58 => _ = extended(&mut numbers),
                39 => self.ink = None,
                49 => self.paper = None,
                _ => {}
            }
        }
    }

    fn classes(self) -> String {
        let (ink, paper) = if self.reversed { (self.paper, self.ink.or(Some(0))) } else { (self.ink, self.paper) };
        let colours = [ink.map(|ink| format!("f{ink}")), paper.map(|paper| format!("g{paper}"))];
        let styles = [(self.bold, "b"), (self.faint, "d"), (self.italic, "i"), (self.underline, "u")];
        let styles = styles.into_iter().filter(|(on, _)| *on).map(|(_, class)| class);
        colours.iter().flatten().map(String::as_str).chain(styles).collect::<Vec<_>>().join(" ")
    }
}

/// The nearest basic colour to `5;INDEX` or `2;RED;GREEN;BLUE`.
fn extended(numbers: &mut impl Iterator<Item = u16>) -> Option<u16> {
    let levels = match (numbers.next()?, numbers.next()?) {
        (5, index @ ..16) => return Some(index % 8),
        (5, index @ ..232) => {
            [36, 6, 1].map(|place| [0, 95, 135, 175, 215, 255][usize::from((index - 16) / place % 6)])
        }
        (5, index @ ..256) => [(index - 232) * 10 + 8; 3],
        (2, red) => [red, numbers.next()?, numbers.next()?].map(|level| level.min(255)),
        _ => return None,
    };
    let (low, high) = (*levels.iter().min()?, *levels.iter().max()?);
    if high - low < 32 {
        return Some(if high < 170 { 0 } else { 7 });
    }
    Some(levels.into_iter().zip([1, 2, 4]).filter(|(level, _)| *level > (low + high) / 2).map(|(_, bit)| bit).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn painted(output: &str) -> String {
        Painter::default().paint(output.as_bytes()).into_string()
    }

    #[test]
    fn markup_stays_text_in_any_colour() {
        assert_eq!(painted("<b>\x1b[1;31m</span>&\x1b[m."), "&lt;b&gt;<span class=\"f1 b\">&lt;/span&gt;&amp;</span>.");
    }

    #[test]
    fn a_colour_lasts_over_lines() {
        assert_eq!(painted("\x1b[92ma\nb\x1b[39mc"), "<span class=\"f2\">a</span>\n<span class=\"f2\">b</span>c");
    }

    #[test]
    fn rich_colours_become_the_nearest_basic_one() {
        for style in ["38;5;196", "38;5;9", "38;2;200;40;40", "38:2::200:40:40", "38;2;65535;0;0"] {
            assert_eq!(painted(&format!("\x1b[{style}mx")), "<span class=\"f1\">x</span>", "{style}");
        }
    }

    #[test]
    fn a_colour_that_is_cut_short_is_none() {
        assert_eq!(painted("\x1b[38;2;1mx\x1b[48;5;999my"), "xy");
    }

    #[test]
    fn a_progress_bar_shows_its_last_state() {
        assert_eq!(painted("10%\r50%\r100%\r\nnext\r\n"), "100%\nnext\n");
    }
}
