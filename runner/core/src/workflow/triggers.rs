//! The `on` key.

use super::keys::{self, Key};
use super::reader::Reader;
use super::{PathPatterns, RefPatterns, Trigger, Triggers};
use crate::yaml::{Entry, Node, Value};

pub(super) fn read(reader: &mut Reader, entry: &Entry) -> Option<Triggers> {
    let node = match &entry.node.value {
        Value::Null(_) => return reader.mismatch(&entry.node, "on", "push, pull or asked, or {} to turn it off"),
        Value::Text(_) | Value::List(_) => &events_without_values(reader, entry),
        _ => &entry.node,
    };
    let fields = reader.fields(node, "on", keys::ON)?;
    let mut event = |name, keys| fields.get(name).and_then(|entry| trigger(reader, entry, keys));
    Some(Triggers {
        push: event("push", keys::PUSH),
        pull: event("pull", keys::PULL),
        asked: event("asked", keys::ASKED),
    })
}

pub(super) fn refs(reader: &mut Reader, entry: &Entry) -> Option<RefPatterns> {
    if entry.node.is_empty_list() {
        reader.warn(entry.line, format!("{} is empty, so this never runs", entry.key));
    }
    let patterns = reader.list(entry, RefPatterns::check);
    reader.accept(&entry.key, entry.line, RefPatterns::new(&patterns))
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
    let patterns = reader.list(entry, PathPatterns::check);
    reader.accept("paths", entry.line, PathPatterns::new(&patterns))
}
