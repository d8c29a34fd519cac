//! systemd's `EnvironmentFile` syntax, and how it splits `$VARIABLE` in a command line into words.
//!
//! systemd passes over a bad line, or takes it in a way that nobody meant. Here each is a fault.

use std::ops::Range;

pub struct EnvFile {
    text: String,
    assignments: Vec<Assignment>,
    pub faults: Vec<Fault>,
}

/// Never quotes the file, which may hold credentials.
#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    pub line: usize,
    pub problem: &'static str,
}

struct Assignment {
    name: String,
    value: String,
    line: usize,
    span: Range<usize>,
}

impl EnvFile {
    pub fn parse(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes).into_owned();
        let (mut assignments, mut faults) = (Vec::new(), Vec::new());
        let mut rest = text.trim_ascii_start();
        while !rest.is_empty() {
            let start = text.len() - rest.len();
            let line = 1 + text[..start].matches('\n').count();
            let after_line = rest.split_once('\n').map_or("", |(_, after)| after);
            rest = match (!rest.starts_with(['#', ';'])).then(|| assignment(rest)) {
                None => after_line,
                Some(Ok((name, value, after))) => {
                    assignments.push(Assignment {
                        name: name.into(),
                        value,
                        line,
                        span: start..text.len() - after.len(),
                    });
                    after
                }
                Some(Err(problem)) => {
                    faults.push(Fault { line, problem });
                    after_line
                }
            }
            .trim_ascii_start();
        }
        Self { text, assignments, faults }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Each variable with its line.
    pub fn names(&self) -> impl Iterator<Item = (&str, usize)> {
        self.assignments.iter().map(|found| (found.name.as_str(), found.line))
    }

    pub fn line_of(&self, name: &str) -> Option<usize> {
        self.find(name).map(|found| found.line)
    }

    /// What `$NAME` becomes in a command line, or `None` where a quote in it is left open.
    pub fn words(&self, name: &str) -> Option<Vec<String>> {
        self.find(name).map_or(Some(Vec::new()), |found| split(&found.value))
    }

    /// Changes that variable alone: comments and other lines stay as they are.
    pub fn set_words(&mut self, name: &str, words: &[String]) {
        let value = words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
        let line = format!("{name}=\"{}\"", escape(&value, "\"\\`$"));
        let mut text = self.text.clone();
        match self.find(name) {
            Some(found) => text.replace_range(found.span.clone(), &line),
            None => text = format!("{}\n{line}\n", text.trim_end_matches('\n')),
        }
        *self = Self::parse(text.as_bytes());
    }

    fn find(&self, name: &str) -> Option<&Assignment> {
        self.assignments.iter().rfind(|found| found.name == name)
    }
}

const TRAILING_COMMENT: &str = "a comment after a value becomes part of it; give the comment a line of its own";

/// The name, the value, and the text from the end of its line on.
fn assignment(text: &str) -> Result<(&str, String, &str), &'static str> {
    if text.starts_with('\u{feff}') {
        return Err("the file starts with a byte-order mark; save it as plain UTF-8");
    }
    if text.split_ascii_whitespace().next() == Some("export") {
        return Err("systemd ignores a line that starts with `export`; remove that word");
    }
    let (name, rest) = text.split_once('=').filter(|(name, _)| !name.contains('\n')).ok_or("expected NAME=value")?;
    let name = name.trim_ascii_end();
    if !name.starts_with(|c: char| !c.is_ascii_digit()) || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    {
        return Err("a name holds only letters, digits and `_`, and does not start with a digit");
    }
    let rest = rest.trim_start_matches([' ', '\t']);
    let (value, after) = match rest.chars().next() {
        Some(mark @ ('"' | '\'')) => quoted(&rest[1..], mark)?,
        _ => bare(rest)?,
    };
    if value.contains(['\0', char::REPLACEMENT_CHARACTER]) {
        return Err("the value is not UTF-8 text");
    }
    Ok((name, value, after))
}

fn quoted(text: &str, mark: char) -> Result<(String, &str), &'static str> {
    let (mut value, mut chars) = (String::new(), text.chars());
    loop {
        match chars.next().ok_or("a quote is never closed")? {
            '\\' if mark == '"' => match chars.next() {
                Some('\n') | None => {}
                Some(c @ ('"' | '\\' | '`' | '$')) => value.push(c),
                Some(c) => value.extend(['\\', c]),
            },
            c if c == mark => break,
            c => value.push(c),
        }
    }
    let after = chars.as_str().trim_start_matches([' ', '\t']);
    match after.chars().next() {
        None | Some('\n' | '\r') => Ok((value, after)),
        Some('#') => Err(TRAILING_COMMENT),
        Some(_) => Err("text follows the closing quote; put one pair of quotes around the whole value"),
    }
}

fn bare(text: &str) -> Result<(String, &str), &'static str> {
    let (mut value, mut chars) = (String::new(), text.chars());
    while !chars.as_str().starts_with(['\n', '\r']) {
        match chars.next() {
            None => break,
            Some('\\') => value.extend(chars.next().filter(|c| *c != '\n')),
            Some('#') if value.is_empty() || value.ends_with([' ', '\t']) => return Err(TRAILING_COMMENT),
            Some(c) => value.push(c),
        }
    }
    Ok((value.trim_ascii_end().to_owned(), chars.as_str()))
}

/// Unlike in a shell, a backslash escapes inside single quotes too.
fn split(value: &str) -> Option<Vec<String>> {
    let (mut words, mut word, mut open) = (Vec::new(), None::<String>, None);
    let mut chars = value.chars();
    while let Some(c) = chars.next() {
        match (c, open) {
            ('\\', _) => word.get_or_insert_default().extend(chars.next()),
            ('"' | '\'', None) => (open, word) = (Some(c), word.or(Some(String::new()))),
            (' ' | '\t' | '\n' | '\r', None) => words.extend(word.take()),
            _ if open == Some(c) => open = None,
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    open.is_none().then_some(words)
}

/// One word for systemd, in a variable or in a unit's list of paths.
pub fn quote(word: &str) -> String {
    let plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=@,+~".contains(c));
    if plain { word.to_owned() } else { format!("'{}'", escape(word, "'\\")) }
}

fn escape(text: &str, special: &str) -> String {
    text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn words(text: &str) -> Vec<String> {
        let file = EnvFile::parse(text.as_bytes());
        assert_eq!(file.faults, []);
        file.words("A").unwrap()
    }

    fn fault(text: &[u8]) -> String {
        let faults = EnvFile::parse(text).faults;
        assert_eq!(faults.len(), 1, "{faults:?}");
        format!("{}: {}", faults[0].line, faults[0].problem)
    }

    #[test]
    fn a_bare_value_is_split_at_spaces_outside_quotes() {
        assert_eq!(words("# note\n; note\n  A = --name 'two words' x#y \n"), ["--name", "two words", "x#y"]);
    }

    #[test]
    fn a_value_may_go_on_over_lines() {
        assert_eq!(words("A=one \\\n  two\n"), ["one", "two"]);
        assert_eq!(words("A=\"one\n  two\"\n"), ["one", "two"]);
    }

    #[test]
    fn windows_line_ends_are_not_part_of_a_value() {
        assert_eq!(words("B=\"x\"\r\nA=one\r\n"), ["one"]);
    }

    #[test]
    fn the_last_assignment_wins() {
        assert_eq!(words("A=old\nA=new"), ["new"]);
    }

    #[test]
    fn a_comment_after_a_value_is_a_fault() {
        assert!(fault(b"\nA=one # why\n").starts_with("2: a comment after a value"));
        assert!(fault(b"A=\"one\" # why\n").starts_with("1: a comment after a value"));
    }

    #[test]
    fn two_quoted_parts_are_a_fault_since_systemd_joins_them() {
        assert!(fault(b"A=\"one\" \"two\"\n").contains("text follows the closing quote"));
    }

    #[test]
    fn an_open_quote_is_a_fault() {
        assert_eq!(fault(b"A=\"one\nB=two\n"), "1: a quote is never closed");
    }

    #[test]
    fn a_name_with_a_dash_is_a_fault() {
        assert!(fault(b"A-B=one\n").contains("a name holds only"));
    }

    #[test]
    fn a_byte_order_mark_is_a_fault() {
        assert!(fault("\u{feff}A=one\n".as_bytes()).contains("byte-order mark"));
    }

    #[test]
    fn a_value_that_is_not_text_is_a_fault() {
        assert!(fault(b"A=\xff\n").contains("not UTF-8"));
    }

    #[test]
    fn setting_a_variable_leaves_the_other_lines_alone() {
        let mut file = EnvFile::parse(b"# mine\nA=\nB=kept");
        file.set_words("A", &["one".into()]);
        file.set_words("C", &["two".into()]);
        assert_eq!(file.text(), "# mine\nA=\"one\"\nB=kept\nC=\"two\"\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

        #[test]
        fn words_come_back_as_they_were_set(given in prop::collection::vec("[ -~é\t\n]{0,12}", 0..5)) {
            let mut file = EnvFile::parse(b"");
            file.set_words("A", &given);
            prop_assert_eq!(words(file.text()), given);
        }

        #[test]
        fn no_file_makes_the_parser_panic(text in "[A=\"'\\\\# \n\ré]{0,30}") {
            let file = EnvFile::parse(text.as_bytes());
            prop_assert!(file.faults.iter().all(|fault| fault.line <= text.lines().count()));
        }
    }
}
