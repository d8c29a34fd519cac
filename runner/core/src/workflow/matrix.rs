//! The `matrix` key, which makes several workflows of one file: its cells.

use super::reader::{Reader, flatten};
use super::{Workflow, check_variable_name, foreign, names};
use crate::text::is_hazard;
use crate::yaml::{Entry, Node, Value, quoted};

pub const MAX_CELLS: usize = 64;
/// Of all of a commit's matrices.
pub const MAX_CELLS_IN_ALL: usize = 256;
const MAX_NAMES: usize = 32;
/// It becomes part of a file's name, and of a commit status's.
const MAX_NAME_BYTES: usize = 200;

/// Each name with its value, in the file's order.
pub(super) struct Cell(Vec<(String, String)>);

/// Whether `--workflow wanted` may mean the check of this name: itself, or a cell of it.
pub fn answers_to(name: &str, wanted: &str) -> bool {
    name.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with(" (") && rest.ends_with(')'))
}

/// Like [`answers_to`], among one commit's `names`. A workflow of that very name has no cells, whatever others are called.
pub fn meant_by<'a, 'b, Names: IntoIterator<Item = &'b String>>(
    wanted: &'a str,
    names: Names,
) -> impl Fn(&str) -> bool + use<'a, Names> {
    let is_whole = names.into_iter().any(|name| name == wanted);
    move |name| if is_whole { name == wanted } else { answers_to(name, wanted) }
}

impl Cell {
    pub fn name(&self, workflow: &str) -> String {
        format!("{workflow} ({})", self.0.iter().map(|(_, value)| value.as_str()).collect::<Vec<_>>().join(", "))
    }

    pub fn apply(&self, whole: &Workflow) -> Workflow {
        let mut workflow = whole.clone();
        workflow.name = self.name(&whole.name);
        workflow.env.extend(self.0.iter().cloned());
        let images = workflow.services.iter_mut().map(|service| &mut service.image);
        for word in images.chain(&mut workflow.image).chain(&mut workflow.size) {
            *word = self.expand(word);
        }
        workflow
    }

    fn get(&self, wanted: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }

    /// In one pass, so that a value stays text.
    fn expand(&self, word: &str) -> String {
        let mut parts = word.split("${");
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            match part.split_once('}').and_then(|(name, rest)| Some((self.get(name)?, rest))) {
                Some((value, rest)) => expanded.extend([value, rest]),
                None => expanded.extend(["${", part]),
            }
        }
        expanded.trim().to_owned()
    }
}

/// `workflow` has been read as far as its `env` and its `secrets`.
pub(super) fn read(reader: &mut Reader, entry: &Entry, workflow: &Workflow) -> Vec<Cell> {
    let problems = reader.problems.len();
    let cells = match &entry.node.value {
        Value::Map(axes) => product(reader, entry, axes, workflow),
        Value::List(_) => listed(reader, entry, workflow),
        _ => reader
            .mismatch(&entry.node, "matrix", "a mapping such as { PYTHON: [\"3.12\", \"3.13\"] }")
            .unwrap_or_default(),
    };
    if reader.has_errors_since(problems) {
        return Vec::new();
    }

    let names: Vec<_> = cells.iter().map(|cell| cell.name(&workflow.name)).collect();
    let twice = names.iter().enumerate().find(|(index, name)| names[..*index].contains(name));
    let fault = if cells.iter().all(|cell| cell.0.is_empty()) {
        "matrix is empty, so nothing would run; remove the key to run once".to_owned()
    } else if let Some((_, name)) = twice {
        format!("matrix: two cells would be named {}", quoted(name))
    } else if let Some(name) = names.iter().find(|name| name.len() > MAX_NAME_BYTES) {
        format!("matrix: the name {} is longer than the limit of {MAX_NAME_BYTES} bytes", quoted(name))
    } else {
        return cells;
    };
    reader.error(entry.line, fault);
    Vec::new()
}

fn product(reader: &mut Reader, entry: &Entry, axes: &[Entry], workflow: &Workflow) -> Vec<Cell> {
    if !reader.within(entry, axes.len(), MAX_NAMES) {
        return Vec::new();
    }
    let mut read = Vec::new();
    for axis in axes {
        if let Some(advice) = foreign::matrix_advice(axis) {
            reader.error(axis.line, advice);
            continue;
        }
        reader.accept("matrix", axis.line, check_name(&axis.key, workflow));
        if axis.node.is_empty_list() {
            reader.error(axis.line, format!("matrix: {} has no values, so nothing would run", quoted(&axis.key)));
        }
        read.push((&axis.key, reader.list(axis, value)));
    }

    let count = read.iter().fold(1, |count: usize, (_, values)| count.saturating_mul(values.len()));
    if count == 0 || !is_within_limit(reader, entry, count) {
        return Vec::new();
    }
    let mut cells = vec![Vec::new()];
    for (name, values) in read {
        let with_each = |cell: &Vec<_>| {
            values
                .iter()
                .map(|value| [cell.clone(), vec![(name.to_string(), value.clone())]].concat())
                .collect::<Vec<_>>()
        };
        cells = cells.iter().flat_map(with_each).collect();
    }
    cells.into_iter().map(Cell).collect()
}

fn listed(reader: &mut Reader, entry: &Entry, workflow: &Workflow) -> Vec<Cell> {
    let mut nodes = Vec::new();
    flatten(&entry.node, &mut nodes);
    if !is_within_limit(reader, entry, nodes.len()) {
        return Vec::new();
    }
    let cell = |node: &Node| {
        let cell = Entry { key: "a cell of matrix".into(), line: node.line, node: node.clone(), ..entry.clone() };
        if matches!(&node.value, Value::Map(entries) if entries.is_empty()) {
            reader.error(node.line, "a cell of matrix is empty");
        }
        let mut pairs = Vec::new();
        for (line, name, text) in reader.scalars(&cell) {
            reader.accept("matrix", line, check_name(&name, workflow));
            pairs.extend(reader.accept("matrix", line, value(&text)).map(|value| (name, value)));
        }
        Cell(pairs)
    };
    nodes.into_iter().map(cell).collect()
}

fn is_within_limit(reader: &mut Reader, entry: &Entry, cells: usize) -> bool {
    if cells > MAX_CELLS {
        reader.error(entry.line, format!("matrix has {cells} cells, more than the limit of {MAX_CELLS}"));
    }
    cells <= MAX_CELLS
}

fn check_name(name: &str, workflow: &Workflow) -> Result<(), String> {
    check_variable_name(name)?;
    if workflow.env.iter().any(|(other, _)| other == name) {
        Err(format!("{name} is in env too; a cell's values are variables already"))
    } else if workflow.secrets.iter().any(|other| other == name) {
        Err(format!("{name} is in secrets too"))
    } else {
        Ok(())
    }
}

fn value(text: &str) -> Result<String, String> {
    match text.contains(is_hazard) {
        true => Err(format!("{} holds a line break or a control character, and is part of a name", quoted(text))),
        false => Ok(text.to_owned()),
    }
}

/// Judges an image or a size as each cell will have it.
pub(super) fn check_word(reader: &mut Reader, cells: &[Cell], key: &str, line: usize, word: &str) {
    if cells.is_empty() && word.contains('$') {
        reader.warn(line, format!("{key}: {} is taken as written; only a matrix's names are expanded", quoted(word)));
    }
    let judge = |cell: &Cell| match cell.expand(word) {
        expanded if expanded.contains('$') => {
            let known: Vec<_> = cell.0.iter().map(|(name, _)| format!("${{{name}}}")).collect();
            Err(format!("{} is not expanded; this cell has {}", quoted(&expanded), known.join(", ")))
        }
        expanded => names::word(&expanded).map(drop),
    };
    reader.accept(key, line, cells.iter().try_for_each(judge));
}
