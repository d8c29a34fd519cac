//! The `steps` key.

use std::time::Duration;

use super::reader::{Fields, Reader, flag, flatten};
use super::{
    Action, DEFAULT_TIMEOUT, MAX_STEPS, RefPatterns, Step, bashisms, check_variable_name, env, foreign, keys, names,
    triggers,
};
use crate::text::is_hazard;
use crate::units::parse_duration;
use crate::yaml::{Entry, Node, Value, quoted};

const LONGEST_GIVEN_NAME: usize = 200;
const LONGEST_MADE_NAME: usize = 60;

pub(super) fn read(reader: &mut Reader, entry: &Entry, secrets: &[String], may_be_empty: bool) -> Vec<Step> {
    let mut nodes = Vec::new();
    match &entry.node.value {
        Value::List(_) => flatten(&entry.node, &mut nodes),
        Value::Null(_) => {}
        _ => return reader.mismatch(&entry.node, "steps", "a list such as [{ run: make }]").unwrap_or_default(),
    }
    if nodes.is_empty() && !may_be_empty {
        reader.error(entry.line, "steps is empty; a workflow needs at least one");
    }
    if !reader.within(entry, nodes.len(), MAX_STEPS) {
        return Vec::new();
    }
    (1..).zip(nodes).filter_map(|(number, node)| step(reader, node, number, secrets)).collect()
}

fn step(reader: &mut Reader, node: &Node, number: usize, all_secrets: &[String]) -> Option<Step> {
    if !matches!(node.value, Value::Map(_)) {
        return reader.mismatch(node, "a step", "a mapping such as { run: make }");
    }
    let fields = reader.fields(node, "a step", keys::STEP)?;
    let given_name = fields.filled("name").and_then(|entry| reader.text(&entry.node, "name"));
    if let Some(entry) = fields.get("name").filter(|_| given_name.and_then(foreign::expression_advice).is_some()) {
        reader.warn(entry.line, "name: ${{ }} is not expanded here; a cell's values are in its check's name");
    }
    let timeout = fields.filled("timeout").and_then(|entry| reader.value(entry, timeout)).unwrap_or(DEFAULT_TIMEOUT);
    let refs = fields.get("on").and_then(|entry| refs(reader, entry));
    let secrets = match fields.get("secrets") {
        Some(entry) => reader.list(entry, |name| secret(name, all_secrets)),
        None => all_secrets.to_vec(),
    };
    let env = fields.filled("env").map(|entry| env::read(reader, entry, &secrets)).unwrap_or_default();
    let finish = fields.filled("finish").and_then(|entry| reader.value(entry, flag)).unwrap_or(false);
    let action = action(reader, &fields, node.line)?;
    let (Action::Run(text) | Action::Uses { step: text, .. }) = &action;
    let name = given_name
        .and_then(|name| one_line(name, LONGEST_GIVEN_NAME))
        .or_else(|| {
            text.lines().filter(|line| !line.starts_with("#!")).find_map(|line| one_line(line, LONGEST_MADE_NAME))
        })
        .unwrap_or_else(|| format!("step {number}"));
    Some(Step { name, action, timeout, refs, env, secrets, finish })
}

fn action(reader: &mut Reader, fields: &Fields<'_>, line: usize) -> Option<Action> {
    match (fields.get("run"), fields.get("uses"), fields.filled("with")) {
        (Some(run), None, None) => {
            let script = reader.value(run, script)?;
            bashisms::warn(reader, run, &script);
            foreign::warn_of_habits(reader, run.line, "run", &script);
            return Some(Action::Run(script));
        }
        (None, Some(uses), with) => {
            let with = with.map(|entry| reader.scalars(entry)).unwrap_or_default();
            let step = reader.value(uses, names::word)?;
            let why = "this runner cannot run shared steps, so a run ends as an error";
            reader.warn(uses.line, format!("uses {}: {why}; {}", quoted(&step), foreign::action_advice(&step)));
            return Some(Action::Uses { step, with: with.into_iter().map(|(_, name, value)| (name, value)).collect() });
        }
        (Some(_), Some(uses), _) => reader.error(uses.line, "a step has either run or uses, not both"),
        (Some(_), None, Some(with)) => reader.error(with.line, "with belongs to uses; a run step reads env"),
        (None, None, _) if fields.has_unknown => {}
        (None, None, _) => reader.error(line, "this step has no run"),
    }
    None
}

fn refs(reader: &mut Reader, on: &Entry) -> Option<RefPatterns> {
    let fields = reader.fields(&on.node, "a step's on", keys::STEP_ON)?;
    if fields.get("refs").is_none() && !fields.has_unknown {
        reader.error(on.line, "a step's on needs refs, such as on: { refs: [main] }");
    }
    triggers::refs(reader, fields.get("refs")?)
}

fn script(text: &str) -> Result<String, String> {
    if text.trim().is_empty() { Err("there is no command".to_owned()) } else { Ok(text.to_owned()) }
}

fn secret(name: &str, all: &[String]) -> Result<String, String> {
    check_variable_name(name)?;
    all.iter().find(|known| *known == name).cloned().ok_or_else(|| format!("{name} is not in the workflow's secrets"))
}

fn timeout(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let is_minutes = text.parse::<f64>().is_ok() && text.chars().all(|c| c.is_ascii_digit() || c == '.');
    match parse_duration(&if is_minutes { format!("{text}m") } else { text.to_owned() })? {
        Duration::ZERO => Err("must be more than 0".to_owned()),
        duration => Ok(duration),
    }
}

/// The words of `text`, cut short after `limit` characters; `None` if it has none.
fn one_line(text: &str, limit: usize) -> Option<String> {
    let words: Vec<_> = text.split(|c| c == ' ' || is_hazard(c)).filter(|word| !word.is_empty()).collect();
    let line = words.join(" ");
    match line.char_indices().nth(limit) {
        Some((end, _)) => Some(format!("{}...", &line[..end])),
        None => (!line.is_empty()).then_some(line),
    }
}
