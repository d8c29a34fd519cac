//! From a file's bytes to the text that the parser is given.

use std::collections::HashSet;

use super::{Flaw, MAX_BYTES};
use crate::units::show_size;

/// Decodes UTF-8 or UTF-16, drops a byte-order mark and makes every line end in `\n`.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, Flaw> {
    if bytes.len() > MAX_BYTES {
        return Err(Flaw::new(1, format!("the file is larger than the limit of {}", show_size(MAX_BYTES as u64))));
    }
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Err(Flaw::new(1, "the file is UTF-32; save it as UTF-8")),
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let line = line_after(&bytes[..error.utf8_error().valid_up_to()]);
            Flaw::new(line, "this line is not valid UTF-8; save the file as UTF-8")
        }),
    }?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    // The parser would take a NUL for the end of the file, and drop the rest in silence.
    match text.find('\0') {
        Some(at) => Err(Flaw::new(line_after(&text.as_bytes()[..at]), "this line holds a NUL character")),
        None => Ok(text),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Flaw> {
    let (pairs, odd) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok();
    text.filter(|_| odd.is_empty()).ok_or_else(|| Flaw::new(1, "the file is damaged UTF-16; save it as UTF-8"))
}

fn line_after(before: &[u8]) -> usize {
    before.split(|&byte| byte == b'\n').count()
}

/// Characters that people begin unquoted text with, but that YAML would refuse (`**/*.rs`, `@scope`) or lose (`~`).
/// The parser is given an ordinary character in place of each, so it alone still decides the file's structure.
pub(super) struct StandIns([char; 3]);

const STOOD_FOR: [char; 3] = ['*', '@', '~'];
const LONGEST_ANCHOR: usize = 100;

impl StandIns {
    /// Picks from the code points that Unicode keeps for a program's own use and that never appear in real text.
    pub fn absent_from(text: &str) -> Result<Self, Flaw> {
        let mut free = ('\u{fdd0}'..='\u{fdef}').filter(|&c| !text.contains(c));
        match (free.next(), free.next(), free.next()) {
            (Some(star), Some(at), Some(tilde)) => Ok(Self([star, at, tilde])),
            _ => Err(Flaw::new(1, "the file is not text: it holds Unicode noncharacters")),
        }
    }

    /// Swaps one character for one, so lines and columns stay true. A `*` that may be an alias is left.
    pub fn hide(&self, text: &str) -> String {
        let anchors: HashSet<&str> = text.match_indices('&').map(|(at, _)| name(&text[at + 1..])).collect();
        let is_alias = |name: &str| {
            let is_word = name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c)) && !name.starts_with('-');
            !name.is_empty() && !name.contains('*') && (is_word || anchors.contains(name))
        };
        let hidden = |(at, c): (usize, char)| match c {
            '*' if is_alias(name(&text[at + 1..])) => c,
            _ => swap(c, STOOD_FOR, self.0),
        };
        text.char_indices().map(hidden).collect()
    }

    pub fn restore(&self, text: &str) -> String {
        text.chars().map(|c| swap(c, self.0, STOOD_FOR)).collect()
    }
}

fn swap(c: char, from: [char; 3], to: [char; 3]) -> char {
    from.iter().position(|&known| known == c).map_or(c, |index| to[index])
}

/// The anchor's name that `text` begins with.
fn name(text: &str) -> &str {
    let ends = |c: char| c.is_ascii_whitespace() || ",[]{}".contains(c);
    let end = text.char_indices().find(|&(at, c)| at >= LONGEST_ANCHOR || ends(c));
    &text[..end.map_or(text.len(), |(at, _)| at)]
}
