//! A step's output as text and colours, less every other escape sequence: those can retitle a terminal, write to its
//! clipboard or make it type.

use anstyle_parse::{Params, Parser, Perform};

pub enum Piece<'a> {
    /// Printable, or one of tab, line feed and carriage return.
    Char(char),
    /// The numbers of one "select graphic rendition".
    Style(&'a [u16]),
}

/// Keeps its place in a sequence from one call to the next.
#[derive(Default)]
pub struct Filter(Parser);

impl Filter {
    pub fn feed(&mut self, bytes: &[u8], take: impl FnMut(Piece)) {
        let mut sink = Sink(take);
        for &byte in bytes {
            // An unfinished sequence would otherwise swallow all later lines.
            if byte == b'\n' {
                self.0 = Parser::default();
            }
            self.0.advance(&mut sink, byte);
        }
    }

    pub fn for_terminal(&mut self, bytes: &[u8], colour: bool) -> String {
        let mut text = String::with_capacity(bytes.len());
        self.feed(bytes, |piece| match piece {
            Piece::Char(c) => text.push(c),
            Piece::Style(numbers) if colour => {
                text += &format!("\x1b[{}m", numbers.iter().map(u16::to_string).collect::<Vec<_>>().join(";"));
            }
            Piece::Style(_) => {}
        });
        text
    }
}

struct Sink<F>(F);

impl<F: FnMut(Piece)> Perform for Sink<F> {
    fn print(&mut self, c: char) {
        if !c.is_control() {
            self.0(Piece::Char(c));
        }
    }

    fn execute(&mut self, byte: u8) {
        if matches!(byte, b'\t' | b'\n' | b'\r') {
            self.0(Piece::Char(byte.into()));
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], ignore: bool, action: u8) {
        if action == b'm' && intermediates.is_empty() && !ignore {
            self.0(Piece::Style(&params.iter().flat_map(without_colons).collect::<Vec<_>>()));
        }
    }
}

/// A parameter such as `4:3`, in the form with semicolons. Its parts would otherwise be read as styles of their own.
fn without_colons(parameter: &[u16]) -> Vec<u16> {
    match *parameter {
        [4, 0] => vec![24],
        [target @ (38 | 48 | 58), 2, _, red, green, blue, ..] => vec![target, 2, red, green, blue],
        [38 | 48 | 58, ..] => parameter.to_vec(),
        _ => parameter.iter().copied().take(1).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_pass_and_other_sequences_do_not() {
        let hostile = b"\x1b]0;title\x07\x1b[2J\x1b[1;31mred\x1b[0m\x1b]52;c;unfinished\nnext \xc3\xa9\0";
        assert_eq!(Filter::default().for_terminal(hostile, true), "\x1b[1;31mred\x1b[0m\nnext é");
    }

    #[test]
    fn a_style_written_with_colons_keeps_its_meaning() {
        let styles = Filter::default().for_terminal(b"\x1b[4:3;38:2::1:2:3m\x1b[4:0m", true);
        assert_eq!(styles, "\x1b[4;38;2;1;2;3m\x1b[24m");
    }
}
