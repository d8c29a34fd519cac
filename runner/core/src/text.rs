//! Keeping other people's text harmless where it is shown.

/// One line without control or direction characters, cut to `max` characters.
pub fn line(text: &str, max: usize) -> String {
    let mut words = text.trim().chars().map(|c| match c {
        '\n' | '\r' | '\t' => ' ',
        c if is_hazard(c) => char::REPLACEMENT_CHARACTER,
        c => c,
    });
    let mut line: String = words.by_ref().take(max).collect();
    if words.next().is_some() {
        line.push('…');
    }
    line
}

/// Like [`line`], whole, and keeping its lines and tabs.
pub fn block(text: &str) -> String {
    let safe = |c| if is_hazard(c) && !matches!(c, '\n' | '\t') { char::REPLACEMENT_CHARACTER } else { c };
    text.replace("\r\n", "\n").chars().map(safe).collect()
}

/// Whether a character can break a line, drive a terminal or reverse the text around it.
pub(crate) fn is_hazard(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One word of a command that people may paste into a shell.
pub fn shell_word(word: &str) -> String {
    let plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:@=+,".contains(c));
    if plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// The first few of a list, and how many more there are.
pub fn some_of(items: &[String]) -> String {
    const SHOWN: usize = 10;
    match items.split_at_checked(SHOWN) {
        Some((shown, more)) if !more.is_empty() => format!("{} and {} more", shown.join(", "), more.len()),
        _ => items.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_cannot_move_the_cursor_or_add_a_column() {
        assert_eq!(line("a\tb\nc\x1b[2J\u{202e}", 99), "a b c\u{fffd}[2J\u{fffd}");
    }

    #[test]
    fn a_long_line_is_cut_between_characters() {
        assert_eq!(line("ééé", 2), "éé…");
    }

    #[test]
    fn a_pasted_word_stays_one_word() {
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
        assert_eq!(shell_word("refs/heads/main"), "refs/heads/main");
    }
}
