//! From the parser's events to a tree, within the limits.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_saphyr::granit_parser::{self, ErrorKind, Event, Parser, ScalarStyle, ScanError, Span, StrInput};

use super::text::StandIns;
use super::{Entry, Flaw, MAX_ALIASES, MAX_DEPTH, MAX_EXPANDED_BYTES, Node, Value, quoted};
use crate::units::show_size;

/// Reads the one document of a decoded file; an empty file is a null.
/// Flaws that leave the rest readable, such as a duplicate key, are added to `flaws`.
pub(crate) fn parse(text: &str, flaws: &mut Vec<Flaw>) -> Result<Node, Flaw> {
    let stand_ins = StandIns::absent_from(text)?;
    let hidden = stand_ins.hide(text);
    let options = granit_parser::options! { emit_unresolved_aliases: true, emit_comments: false };
    let parser = Parser::new_from_str_with_options(&hidden, options);
    Builder { text, parser, stand_ins, flaws, anchors: HashMap::new(), aliases: 0, bytes: 0, deepest: 0 }.document()
}

struct Builder<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    stand_ins: StandIns,
    flaws: &'a mut Vec<Flaw>,
    anchors: HashMap<usize, Anchored>,
    aliases: usize,
    /// The size so far, with aliases written out.
    bytes: usize,
    /// The deepest level reached inside the node being built.
    deepest: usize,
}

struct Anchored {
    value: Value,
    bytes: usize,
    height: usize,
}

impl<'a> Builder<'a> {
    fn document(mut self) -> Result<Node, Flaw> {
        let mut root = Node { value: Value::Null("".into()), line: 1, span: 0..0 };
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(root),
                (event, span) if event.is_node() => match self.node(event, span, 0)? {
                    node if node.is_null() => {}
                    node if root.is_null() => root = node,
                    node => return Err(Flaw::new(node.line, "a second YAML document starts here; a file holds one")),
                },
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Result<(Event<'a>, Span), Flaw> {
        match self.parser.next_event() {
            Some(event) => event.map_err(|error| syntax_flaw(&error, self.text)),
            None => Err(Flaw::new(self.text.lines().count(), "invalid YAML: the file ends too soon")),
        }
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node, Flaw> {
        let line = span.start.line();
        // Dropping the tag would turn `run: ! grep x` into its opposite.
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            let line = span.tag_start().map_or(line, |start| start.line());
            self.flaws.push(Flaw::new(line, "YAML reads a leading \"!\" as a tag; put the text in quotes"));
        }
        let anchor = event.anchor_id();
        let (bytes_before, deepest_before) = (self.bytes, std::mem::replace(&mut self.deepest, depth));
        self.grow(line, 1, depth)?;
        let (value, end) = match event {
            Event::Scalar(text, style, _, tag) => {
                self.grow(line, text.chars().count(), depth)?;
                (self.scalar(&text, style == ScalarStyle::Plain && tag.is_none(), line), span)
            }
            Event::SequenceStart(..) => {
                let (items, end) = self.children(depth + 1)?;
                (Value::List(items.into()), end)
            }
            Event::MappingStart(..) => {
                let (items, end) = self.children(depth + 1)?;
                (Value::Map(self.entries(&items).into()), end)
            }
            Event::Alias(id) => (self.alias(id, line, depth)?, span),
            Event::UnresolvedAlias(name) => {
                (Value::Starred(format!("*{}", self.stand_ins.restore(&name)).into()), span)
            }
            _ => return Err(Flaw::new(line, "invalid YAML: a value is missing")),
        };
        if let Some(id) = anchor {
            let (bytes, height) = (self.bytes - bytes_before, self.deepest - depth);
            self.anchors.insert(id, Anchored { value: value.clone(), bytes, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(Node { value, line, span: span.start.index()..end.end.index() })
    }

    fn scalar(&mut self, text: &str, plain: bool, line: usize) -> Value {
        // A typed `~` has a stand-in, so this one is the parser's spelling of nothing.
        if plain && text == "~" {
            return Value::Null("".into());
        }
        if text.contains('\0') {
            self.flaws.push(Flaw::new(line, "this text holds a NUL character"));
        }
        let text: Rc<str> = self.stand_ins.restore(text).into();
        match &*text {
            "" | "~" | "null" | "Null" | "NULL" if plain => Value::Null(text),
            _ => Value::Text(text),
        }
    }

    fn children(&mut self, depth: usize) -> Result<(Vec<Node>, Span), Flaw> {
        let mut nodes = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, end) => return Ok((nodes, end)),
                (event, span) => nodes.push(self.node(event, span, depth)?),
            }
        }
    }

    /// Pairs keys with values. A mapping's own keys win over merged ones, and an earlier merge over a later.
    fn entries(&mut self, nodes: &[Node]) -> Vec<Entry> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        let mut lines = HashMap::new();
        for [key_node, node] in nodes.as_chunks().0 {
            let line = key_node.line;
            let (Value::Text(key) | Value::Null(key)) = &key_node.value else {
                self.flaws.push(Flaw::new(line, key_node.mismatch("a key", "text")));
                continue;
            };
            if &**key == "<<" {
                self.merge(node, &mut merged);
            } else if let Some(first) = lines.get(key) {
                self.flaws
                    .push(Flaw::new(line, format!("duplicate key {}; the first is on line {first}", quoted(key))));
            } else {
                lines.insert(key.clone(), line);
                // A missing value is placed at whatever comes next, which may be lines further on.
                let node = Node { line: if node.is_null() { line } else { node.line }, ..node.clone() };
                entries.push(Entry { key: key.clone(), line, key_span: key_node.span.clone(), node });
            }
        }
        let mut taken: HashSet<_> = lines.into_keys().collect();
        merged.retain(|entry| taken.insert(entry.key.clone()));
        merged.extend(entries);
        merged
    }

    fn merge(&mut self, node: &Node, merged: &mut Vec<Entry>) {
        match &node.value {
            Value::Map(entries) => merged.extend_from_slice(entries),
            Value::List(items) => items.iter().for_each(|item| self.merge(item, merged)),
            _ => self.flaws.push(Flaw::new(node.line, node.mismatch("\"<<\"", "an alias of a mapping"))),
        }
    }

    fn alias(&mut self, id: usize, line: usize, depth: usize) -> Result<Value, Flaw> {
        self.aliases += 1;
        if self.aliases > MAX_ALIASES {
            return Err(Flaw::new(line, format!("the file uses more than the limit of {MAX_ALIASES} aliases")));
        }
        let Some(Anchored { value, bytes, height }) = self.anchors.get(&id) else {
            return Err(Flaw::new(line, "this alias is inside the value that it names"));
        };
        let value = value.clone();
        self.grow(line, *bytes, depth + height)?;
        Ok(value)
    }

    fn grow(&mut self, line: usize, bytes: usize, depth: usize) -> Result<(), Flaw> {
        self.bytes += bytes;
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            return Err(too_deep(line));
        }
        if self.bytes > MAX_EXPANDED_BYTES {
            let limit = show_size(MAX_EXPANDED_BYTES as u64);
            return Err(Flaw::new(line, format!("aliases expand the file past the limit of {limit}")));
        }
        Ok(())
    }
}

fn too_deep(line: usize) -> Flaw {
    Flaw::new(line, format!("the nesting is deeper than the limit of {MAX_DEPTH} levels"))
}

fn syntax_flaw(error: &ScanError, text: &str) -> Flaw {
    let line = error.marker().line().clamp(1, text.lines().count().max(1));
    let numbered = || (1..).zip(text.lines());
    if let Some((line, _)) = numbered().find(|(_, text)| text.starts_with("<<<<<<< ")) {
        return Flaw::new(line, "this line is the marker of a merge conflict; resolve the conflict");
    }
    // The parser may notice only on the next line.
    let mut near = numbered().take(line).skip(line.saturating_sub(2));
    if let Some((line, cause)) = near.find_map(|(line, text)| Some((line, paste_damage(text)?))) {
        return Flaw::new(line, cause);
    }
    let hint = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return too_deep(line),
        _ if text.lines().nth(line - 1).is_some_and(|text| text.starts_with('\t')) => "; indent with spaces, not tabs",
        ErrorKind::MappingValueNotAllowed | ErrorKind::InvalidColonPlacement => {
            "; check the indentation, and put text that holds \": \" in quotes"
        }
        ErrorKind::InvalidTrailingSingleQuotedScalar | ErrorKind::InvalidTrailingDoubleQuotedScalar => {
            "; quote the whole text, or write it on the lines under a \"|\""
        }
        ErrorKind::UnknownQuotedScalarEscape => "; put text that holds a backslash in single quotes",
        ErrorKind::ExpectedBlockMappingKey | ErrorKind::ExpectedBlockSequenceEntry => "; check the indentation",
        _ => "",
    };
    Flaw::new(line, format!("invalid YAML: {}{hint}", error.info()))
}

/// What copying from a web page or a chat leaves in a line.
fn paste_damage(line: &str) -> Option<&'static str> {
    let start = line.trim_start_matches([' ', '-']);
    if line.starts_with("```") {
        Some("this line is a Markdown code fence; remove it")
    } else if start.starts_with('\u{a0}') || start.split_once(':').is_some_and(|(_, rest)| rest.starts_with('\u{a0}')) {
        Some("this line holds a no-break space (U+00A0); type a plain space in its place")
    } else {
        None
    }
}
