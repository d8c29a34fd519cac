//! The `on` key.

use super::keys::{self, Key};
use super::reader::Reader;
use super::{PathPatterns, RefPatterns, Trigger, Triggers, schedule};
use crate::yaml::{Entry, Node, Value};

pub(super) fn read(reader: &mut Reader, entry: &Entry) -> Option<Triggers> {
    let node = match &entry.node.value {
        Value::Null(_) => {
            return reader.mismatch(&entry.node, "on", "push, pull, asked or schedule, or {} to turn it off");
        }
        Value::Text(_) | Value::List(_) => &events_without_values(reader, entry),
        _ => &entry.node,
    };
    let fields = reader.fields(node, "on", keys::ON)?;
    let schedule = fields.get("schedule").and_then(|entry| schedule::read(reader, entry));
    let mut event = |name, keys| fields.get(name).and_then(|entry| trigger(reader, entry, keys));
    Some(Triggers {
        push: event("push", keys::PUSH),
        pull: event("pull", keys::PULL),
        asked: event("asked", keys::ASKED),
        schedule,
    })
}

pub(super) fn refs(reader: &mut Reader, entry: &Entry) -> Option<RefPatterns> {
    if entry.node.is_empty_list() {
        reader.warn(entry.line, format!("{} is empty, so this never runs", entry.key));
    }
    let patterns = patterns(reader, entry, RefPatterns::check, "*");
    if let Some(tag) = patterns.iter().find_map(|pattern| pattern.strip_prefix("refs/heads/tags/")) {
        reader.warn(entry.line, format!("{}: tags/{tag} names branches; for tags write refs/tags/{tag}", entry.key));
    }
    reader.accept(&entry.key, entry.line, RefPatterns::with_excludes(&patterns))
}

/// `all` is the pattern that matches everything.
fn patterns(reader: &mut Reader, entry: &Entry, rule: fn(&str) -> Result<String, String>, all: &str) -> Vec<String> {
    let problems = reader.problems.len();
    let items = reader.items(entry, rule);
    if let Some((line, _)) =
        items.first().filter(|(_, first)| first.starts_with('!') && !reader.has_errors_since(problems))
    {
        let why = "an exclude only takes away from the patterns before it";
        reader.error(*line, format!("{}: {why}; begin with {all:?} to match all the rest", entry.key));
    }
    items.into_iter().map(|(_, pattern)| pattern).collect()
}

/// `on: [push, pull]` means `on: { push: , pull: }`.
fn events_without_values(reader: &mut Reader, on: &Entry) -> Node {
    let nothing = Node { value: Value::Null("".into()), ..on.node.clone() };
    let event = |(line, name): (usize, String)| Entry { key: name.into(), line, node: nothing.clone(), ..on.clone() };
    let events = reader.items(on, |name| Ok(name.to_owned())).into_iter().map(event).collect();
    Node { value: Value::Map(events), ..on.node.clone() }
}

/// The first of `keys` is the one that holds the refs.
fn trigger(reader: &mut Reader, entry: &Entry, keys: &[Key]) -> Option<Trigger> {
    let fields = reader.fields(&entry.node, &entry.key, keys)?;
    let paths = fields.get("paths").and_then(|entry| paths(reader, entry));
    let refs = match fields.get(keys[0].name) {
        Some(entry) => refs(reader, entry),
        None => reader.accept(&entry.key, entry.line, RefPatterns::new(&["refs/heads/*".to_owned()])),
    };
    Some(Trigger { refs: refs?, paths })
}

fn paths(reader: &mut Reader, entry: &Entry) -> Option<PathPatterns> {
    // Matching nothing would pass every pull untested.
    if entry.node.is_empty_list() {
        reader.warn(entry.line, "paths is empty, so it is ignored and any change counts");
        return None;
    }
    let patterns = patterns(reader, entry, PathPatterns::check, "**");
    reader.accept("paths", entry.line, PathPatterns::new(&patterns))
}
