//! Adds and removes entries of `trust.yml` by editing its text, so that comments and layout stay.

use std::ops::Range;

use super::{FILE, Key, Role, Trust, check_id, is_name_character, located, read, tree};
use crate::text::some_of;
use crate::yaml::{self, Entry, Node, Value};

/// The file's text with `name` listed under `role`. `new_id` is used only where the file has no id yet.
pub fn add(existing: Option<&[u8]>, role: Role, name: &str, key: &Key, new_id: &str) -> Result<String, String> {
    role.check_name(name)?;
    let bytes = existing.unwrap_or_default();
    let mut text = yaml::decode(bytes).map_err(located)?;
    let Trust::Listed(before) = tree(&text).and_then(|root| read(&root)).map_err(located)? else {
        return Err(format!("{FILE} says \"maintainers: anyone\", so it lists nobody; to list keys, remove that line"));
    };

    let mut wanted = before.clone();
    if wanted.id.is_empty() {
        check_id(new_id)?;
        wanted.id = new_id.to_owned();
    }
    let members = match role {
        Role::Maintainer => &mut wanted.maintainers,
        Role::Runner => &mut wanted.runners,
    };
    let is_listed = members.insert(name.to_owned(), key.clone()).as_ref() == Some(key);
    if let (true, Ok(unchanged)) = (wanted == before, str::from_utf8(bytes)) {
        return Ok(unchanged.to_owned());
    }

    let by_hand =
        || format!("cannot edit {FILE} as it is laid out; put this under {}:\n  {name}: {key}", role.section());
    if before.id.is_empty() {
        text = set(&text, &["id"], new_id).ok_or_else(by_hand)?;
    }
    if !is_listed {
        text = set(&text, &[role.section(), name], &key.to_string()).ok_or_else(by_hand)?;
    }
    if bytes.windows(2).any(|pair| pair == b"\r\n") {
        text = text.replace('\n', "\r\n");
    }
    // YAML has more layouts than `set` knows, so the result must read back as what was asked for.
    if Trust::parse(text.as_bytes()) == Ok(Trust::Listed(wanted)) { Ok(text) } else { Err(by_hand()) }
}

/// The file's text without `name` under `role`.
pub fn remove(bytes: &[u8], role: Role, name: &str) -> Result<String, String> {
    let text = yaml::decode(bytes).map_err(located)?;
    let Trust::Listed(mut wanted) = Trust::parse(bytes).map_err(|why| why.to_string())? else {
        return Err(format!("{FILE} says \"maintainers: anyone\", so it lists nobody"));
    };
    let members = match role {
        Role::Maintainer => &mut wanted.maintainers,
        Role::Runner => &mut wanted.runners,
    };
    if members.remove(name).is_none() {
        return Err(format!(
            "{FILE} lists no {role} {name}; it has: {}",
            some_of(&Vec::from_iter(members.keys().cloned()))
        ));
    }
    if matches!(role, Role::Maintainer) && members.is_empty() {
        return Err(format!("{name} is the last maintainer, without whom nothing could land; add another first"));
    }

    let mut edited = unset(&text, role.section(), name);
    if bytes.windows(2).any(|pair| pair == b"\r\n") {
        edited = edited.map(|text| text.replace('\n', "\r\n"));
    }
    let wanted = Ok(Trust::Listed(wanted));
    let edited = edited.filter(|text| Trust::parse(text.as_bytes()) == wanted);
    edited.ok_or_else(|| {
        format!("cannot edit {FILE} as it is laid out; take {name} from under {} yourself", role.section())
    })
}

fn unset(text: &str, section: &str, name: &str) -> Option<String> {
    fn entry_of<'a>(map: &'a Node, name: &str) -> Option<&'a Entry> {
        let Value::Map(entries) = &map.value else { return None };
        entries.iter().find(|entry| *entry.key == *name)
    }
    let root = tree(text).ok()?;
    let map = &entry_of(&root, section)?.node;
    let (entry, mut text) = (entry_of(map, name)?, Text(text.chars().collect()));
    let (start, end) = (entry.key_span.start, text.end_of(entry));

    let range = if text.0.get(map.span.start) == Some(&'{') {
        start..end + text.0.iter().skip(end).take_while(|&&c| c == ',' || c == ' ').count()
    } else {
        start - text.column(start)..(text.line_end(end) + 1).min(text.0.len())
    };
    text.0.get(range.clone())?;
    text.0.drain(range);
    Some(text.0.into_iter().collect())
}

/// Gives the key at `path` this value, making the mappings on the way.
fn set(text: &str, path: &[&str], value: &str) -> Option<String> {
    let root = tree(text).ok()?;
    let mut text = Text(text.chars().collect());
    let (range, new) = match &root.value {
        Value::Map(_) => text.edit(&root, path, value)?,
        _ if text.0.last().is_none_or(|&last| last == '\n') => (text.end(), format!("{}\n", block(path, value, 0))),
        _ => (text.end(), format!("\n{}\n", block(path, value, 0))),
    };
    text.0.get(range.clone())?;
    text.0.splice(range, new.chars());
    Some(text.0.into_iter().collect())
}

/// The file by character, as spans count it.
struct Text(Vec<char>);

impl Text {
    /// What to replace, and with what.
    fn edit(&self, map: &Node, path: &[&str], value: &str) -> Option<(Range<usize>, String)> {
        let Value::Map(entries) = &map.value else { return None };
        let (name, inner) = path.split_first()?;
        let is_flow = self.0.get(map.span.start) == Some(&'{');
        let Some(entry) = entries.iter().find(|entry| *entry.key == **name) else {
            return Some(match entries.last() {
                None => (map.span.start + 1..map.span.start + 1, format!(" {} ", flow(path, value))),
                Some(last) if is_flow => self.insert(self.end_of(last), format!(", {}", flow(path, value))),
                Some(last) => {
                    let line = block(path, value, self.column(last.key_span.start));
                    self.insert(self.line_end(self.end_of(last)), format!("\n{line}"))
                }
            });
        };
        let old_value = entry.key_span.end..self.end_of(entry);
        match &entry.node.value {
            _ if inner.is_empty() => Some((old_value, format!(": {value}"))),
            Value::Null(spelling) if spelling.is_empty() && !is_flow => {
                let line = block(inner, value, self.column(entry.key_span.start) + 2);
                Some(self.insert(self.line_end(old_value.end), format!("\n{line}")))
            }
            Value::Null(_) => Some((old_value, format!(": {{ {} }}", flow(inner, value)))),
            _ => self.edit(&entry.node, inner, value),
        }
    }

    /// Just past an entry's last character. A span can run on over white space, and a block's over comments.
    fn end_of(&self, Entry { key_span, node, .. }: &Entry) -> usize {
        match &node.value {
            Value::Null(spelling) if spelling.is_empty() => {
                let gap = self.0.iter().skip(key_span.end).take_while(|&&c| c == ' ').count();
                key_span.end + if self.0.get(key_span.end + gap) == Some(&':') { gap + 1 } else { 0 }
            }
            Value::Map(entries) if self.0.get(node.span.start) != Some(&'{') => {
                entries.last().map_or(node.span.end, |last| self.end_of(last))
            }
            _ => self.before(node.span.end).iter().rposition(|c| !c.is_whitespace()).map_or(0, |last| last + 1),
        }
    }

    fn insert(&self, at: usize, new: String) -> (Range<usize>, String) {
        (at..at, new)
    }

    fn before(&self, at: usize) -> &[char] {
        &self.0[..at.min(self.0.len())]
    }

    fn column(&self, at: usize) -> usize {
        self.before(at).iter().rev().take_while(|&&c| c != '\n').count()
    }

    fn line_end(&self, at: usize) -> usize {
        at + self.0.iter().skip(at).take_while(|&&c| c != '\n').count()
    }

    fn end(&self) -> Range<usize> {
        self.0.len()..self.0.len()
    }
}

fn block(path: &[&str], value: &str, indent: usize) -> String {
    let line = |(depth, name): (usize, &&str)| format!("{}{}:", " ".repeat(indent + 2 * depth), spelt(name));
    format!("{} {value}", path.iter().enumerate().map(line).collect::<Vec<_>>().join("\n"))
}

fn flow(path: &[&str], value: &str) -> String {
    match path {
        [] => value.to_owned(),
        [name] => format!("{}: {value}", spelt(name)),
        [name, inner @ ..] => format!("{}: {{ {} }}", spelt(name), flow(inner, value)),
    }
}

fn spelt(name: &str) -> String {
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(is_name_character) {
        name.to_owned()
    } else {
        serde_json::Value::from(name).to_string()
    }
}
