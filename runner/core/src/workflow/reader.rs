//! Takes typed values out of a YAML tree, noting each problem and carrying on, so that all are reported at once.

use super::keys::Key;
use super::{MAX_ITEMS, MAX_VALUE_BYTES, Problem, Severity, foreign};
use crate::units::show_size;
use crate::yaml::{Entry, Node, Value, quoted};

pub(super) struct Reader {
    pub file: String,
    pub problems: Vec<Problem>,
    /// Those that the file has set so far.
    pub own_variables: Vec<String>,
}

/// A mapping whose keys have been checked.
pub(super) struct Fields<'a> {
    entries: &'a [Entry],
    /// A key that seems to be missing is then most likely misspelt, which has been reported.
    pub has_unknown: bool,
}

impl<'a> Fields<'a> {
    pub fn get(&self, key: &str) -> Option<&'a Entry> {
        self.entries.iter().find(|entry| &*entry.key == key)
    }

    /// For a key where having no value can only mean the same as being absent.
    pub fn filled(&self, key: &str) -> Option<&'a Entry> {
        self.get(key).filter(|entry| !entry.node.is_null())
    }
}

impl Reader {
    pub fn error(&mut self, line: usize, message: impl Into<String>) {
        self.note(line, Severity::Error, message.into());
    }

    pub fn warn(&mut self, line: usize, message: impl Into<String>) {
        self.note(line, Severity::Warning, message.into());
    }

    fn note(&mut self, line: usize, severity: Severity, message: String) {
        self.problems.push(Problem { file: self.file.clone(), line, severity, message });
    }

    /// Whether any problem after the first `count` is an error.
    pub fn has_errors_since(&self, count: usize) -> bool {
        self.problems[count..].iter().any(|problem| problem.severity == Severity::Error)
    }

    /// Notes a rule's refusal of what `key` holds.
    pub fn accept<T>(&mut self, key: &str, line: usize, result: Result<T, String>) -> Option<T> {
        result.map_err(|why| self.error(line, format!("{key}: {why}"))).ok()
    }

    pub fn mismatch<T>(&mut self, node: &Node, what: &str, expected: &str) -> Option<T> {
        self.error(node.line, node.mismatch(what, expected));
        None
    }

    /// A mapping of known keys. No value counts as an empty one.
    pub fn fields<'a>(&mut self, node: &'a Node, what: &str, known: &[Key]) -> Option<Fields<'a>> {
        let entries = match &node.value {
            Value::Map(entries) => &entries[..],
            Value::Null(_) => &[],
            _ => return self.mismatch(node, what, &format!("a mapping such as {{ {}: ... }}", known[0].name)),
        };
        let mut has_unknown = false;
        for entry in entries.iter().filter(|entry| known.iter().all(|key| key.name != &*entry.key)) {
            self.error(entry.line, foreign::unknown(entry, known));
            has_unknown = true;
        }
        Some(Fields { entries, has_unknown })
    }

    pub fn text<'a>(&mut self, node: &'a Node, what: &str) -> Option<&'a str> {
        let hint = match &node.value {
            Value::Text(text) => return Some(text),
            Value::List(_) => "; if the text begins with [, put it in quotes",
            Value::Map(_) => "; if the text holds \": \" or begins with {, put it in quotes",
            Value::Null(_) | Value::Starred(_) => "",
        };
        self.error(node.line, node.mismatch(what, "text") + hint);
        None
    }

    /// A key's text, passed through a rule.
    pub fn value<T>(&mut self, entry: &Entry, rule: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let text = self.text(&entry.node, &entry.key)?;
        self.accept(&entry.key, entry.node.line, rule(text))
    }

    /// A list, or one text in its place: each item that passes the rule, with its line. Only a pattern is kept twice,
    /// since it may undo an exclude.
    pub fn items(&mut self, entry: &Entry, rule: impl Fn(&str) -> Result<String, String>) -> Vec<(usize, String)> {
        let mut nodes = Vec::new();
        match &entry.node.value {
            Value::Text(_) | Value::List(_) => flatten(&entry.node, &mut nodes),
            Value::Map(_) if let Some(advice) = foreign::mapping_advice(&entry.key) => {
                self.error(entry.line, format!("{} must be a list, not a mapping; {advice}", entry.key));
            }
            _ => return self.mismatch(&entry.node, &entry.key, "a list such as [a, b]").unwrap_or_default(),
        }
        if !self.within(entry, nodes.len(), MAX_ITEMS) {
            return Vec::new();
        }
        let holds_patterns = matches!(&*entry.key, "refs" | "base" | "paths");
        let what = format!("an item of {}", entry.key);
        let mut items: Vec<(usize, String)> = Vec::new();
        for node in nodes {
            let text = match &node.value {
                Value::Starred(text) if holds_patterns => Some(&**text),
                _ => self.text(node, &what),
            };
            let item = text.and_then(|text| self.accept(&entry.key, node.line, rule(text)));
            if let Some(item) = item.filter(|item| holds_patterns || items.iter().all(|(_, earlier)| earlier != item)) {
                items.push((node.line, item));
            }
        }
        items
    }

    pub fn list(&mut self, entry: &Entry, rule: impl Fn(&str) -> Result<String, String>) -> Vec<String> {
        self.items(entry, rule).into_iter().map(|(_, item)| item).collect()
    }

    /// A mapping of any names to scalars as they were typed: each line, name and value.
    pub fn scalars(&mut self, entry: &Entry) -> Vec<(usize, String, String)> {
        let Value::Map(entries) = &entry.node.value else {
            return self.mismatch(&entry.node, &entry.key, "a mapping such as { NAME: value }").unwrap_or_default();
        };
        if !self.within(entry, entries.len(), MAX_ITEMS) {
            return Vec::new();
        }
        let scalar = |Entry { key, line, node, .. }: &Entry| {
            let what = format!("the value of {}", quoted(key));
            let value = match &node.value {
                Value::Null(spelling) => spelling,
                _ => self.text(node, &what)?,
            };
            if value.len() > MAX_VALUE_BYTES {
                self.error(*line, format!("{what} is longer than the limit of {}", show_size(MAX_VALUE_BYTES as u64)));
            }
            Some((*line, key.to_string(), value.to_owned()))
        };
        entries.iter().filter_map(scalar).collect()
    }

    pub fn within(&mut self, entry: &Entry, count: usize, limit: usize) -> bool {
        if count > limit {
            self.error(entry.line, format!("{} has {count} items, more than the limit of {limit}", entry.key));
        }
        count <= limit
    }
}

/// A list within a list is how an alias adds to one: `[*shared, extra]`.
pub(super) fn flatten<'a>(node: &'a Node, into: &mut Vec<&'a Node>) {
    match &node.value {
        Value::List(items) => items.iter().for_each(|item| flatten(item, into)),
        _ => into.push(node),
    }
}

pub(super) fn flag(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(format!("must be true or false, not {}", quoted(text))),
    }
}
