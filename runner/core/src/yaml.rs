//! YAML as people write it, read into a small tree that remembers where everything was.
//!
//! Scalars stay the text that was typed, aliases and `<<` merges are resolved, and the work is bounded.

mod text;
mod tree;

use std::ops::Range;
use std::rc::Rc;

pub(crate) use text::decode;
pub(crate) use tree::parse;

/// The largest file that is read.
pub const MAX_BYTES: usize = 256 * 1024;
/// How deep lists and mappings may nest.
pub const MAX_DEPTH: usize = 32;
/// How many aliases one file may use.
pub const MAX_ALIASES: usize = 1000;
/// The largest that a file may become once its aliases are written out.
pub const MAX_EXPANDED_BYTES: usize = 1024 * 1024;

#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub value: Value,
    pub line: usize,
    /// Counted in characters of the decoded text.
    pub span: Range<usize>,
}

#[derive(Debug, Clone)]
pub(crate) enum Value {
    /// No value, with the way that was spelt: nothing, `~` or `null`.
    Null(Rc<str>),
    Text(Rc<str>),
    /// `*word` with no such anchor: a pattern in a list of patterns, and a mistake anywhere else.
    Starred(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
}

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub key: Rc<str>,
    pub line: usize,
    pub key_span: Range<usize>,
    pub node: Node,
}

/// Something wrong with a file, and where.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Flaw {
    pub line: usize,
    pub message: String,
}

impl Flaw {
    pub fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null(_))
    }

    pub fn is_empty_list(&self) -> bool {
        matches!(&self.value, Value::List(items) if items.is_empty())
    }

    /// The message for finding this node where `what` must be `expected`.
    pub fn mismatch(&self, what: &str, expected: &str) -> String {
        let found = match &self.value {
            Value::Starred(text) => {
                return format!("no anchor above defines the alias {}; if it is text, put it in quotes", quoted(text));
            }
            Value::Null(_) => return format!("{what} has no value; it must be {expected}"),
            Value::Text(text) => quoted(text),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a mapping".to_owned(),
        };
        format!("{what} must be {expected}, not {found}")
    }
}

/// A user's text for a message: in quotes, with invisible characters escaped, and cut short.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The known word that `word` is a slip for: one letter off in three, and two at most.
pub(crate) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(60).flat_map(char::to_lowercase).collect();
    let distances = known.into_iter().map(|other| (strsim::damerau_levenshtein(&word, &other.to_lowercase()), other));
    let is_close = |(distance, other): &(usize, &str)| *distance <= (other.len().min(word.len()) / 3).min(2);
    // `step` is as near to `stop` as to `steps`.
    let rank = |(distance, other): &(usize, &str)| (*distance, !other.starts_with(&word));
    distances.filter(is_close).min_by_key(rank).map(|(_, other)| other)
}

/// The message for a key that is not one of `known`.
pub(crate) fn unknown_key(key: &str, known: &[&str]) -> String {
    if key.contains(':') {
        return format!("unknown key {}; a plain space must follow the colon after a key", quoted(key));
    }
    match nearest(key, known.iter().copied()) {
        Some(nearest) => format!("unknown key {}; did you mean {nearest:?}?", quoted(key)),
        None => format!("unknown key {} (known here: {})", quoted(key), known.join(", ")),
    }
}
