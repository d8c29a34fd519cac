//! The `services` key.

use super::reader::{Reader, flatten};
use super::{MAX_ITEMS, MAX_VALUE_BYTES, foreign, keys, names};
use crate::yaml::{Entry, Value, quoted};

pub const MAX_SERVICES: usize = 8;
/// It is a host's name, and part of a container's.
const MAX_NAME_BYTES: usize = 40;

/// A container beside the steps' own, on the same network.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Service {
    pub name: String,
    pub image: String,
    pub env: Vec<(String, String)>,
    /// In place of the image's `CMD`, unless it is empty.
    pub command: Vec<String>,
    /// The first step waits for it to take connections.
    pub port: Option<u16>,
}

/// Each with the line of its image.
pub(super) fn read(reader: &mut Reader, entry: &Entry, secrets: &[String]) -> Vec<(usize, Service)> {
    let Value::Map(entries) = &entry.node.value else {
        let expected = "a mapping such as { db: { image: \"postgres:17\", port: 5432 } }";
        return reader.mismatch(&entry.node, "services", expected).unwrap_or_default();
    };
    if !reader.within(entry, entries.len(), MAX_SERVICES) {
        return Vec::new();
    }

    let mut services: Vec<(usize, Service)> = Vec::new();
    for entry in entries.iter() {
        let Some((line, service)) = service(reader, entry, secrets) else { continue };
        let rival = services.iter().map(|(_, other)| other).find(|other| other.port == service.port);
        if let Some((port, other)) = service.port.zip(rival) {
            let message = format!("{} has the port {port} too, and all services share one address", other.name);
            reader.accept::<()>(&service.name, entry.line, Err(message));
        }
        services.push((line, service));
    }
    services
}

fn service(reader: &mut Reader, entry: &Entry, secrets: &[String]) -> Option<(usize, Service)> {
    let name = reader.accept("services", entry.line, name(&entry.key));
    let fields = reader.fields(&entry.node, "a service", keys::SERVICE)?;
    let env = fields.filled("env").map(|entry| env(reader, entry, secrets)).unwrap_or_default();
    let command = fields.filled("command").and_then(|entry| command(reader, entry)).unwrap_or_default();
    let port = fields.filled("port").and_then(|entry| reader.value(entry, port));

    let Some(image) = fields.get("image") else {
        if !fields.has_unknown {
            reader.error(entry.line, format!("the service {} has no image", quoted(&entry.key)));
        }
        return None;
    };
    let (line, image) = (image.line, reader.value(image, names::word)?);
    Some((line, Service { name: name?, image, env, command, port }))
}

fn name(text: &str) -> Result<String, String> {
    let is_label = text.starts_with(|c: char| c.is_ascii_lowercase())
        && !text.ends_with('-')
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if is_label && text.len() <= MAX_NAME_BYTES {
        return Ok(text.to_owned());
    }
    Err(format!(
        "{} cannot be a host's name: use up to {MAX_NAME_BYTES} of a-z, 0-9 and -, begin with a letter, and end with no -",
        quoted(text)
    ))
}

fn env(reader: &mut Reader, entry: &Entry, secrets: &[String]) -> Vec<(String, String)> {
    let mut env = Vec::new();
    for (line, name, value) in reader.scalars(entry) {
        // Some servers take their settings so, as `discovery.type`.
        let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        if !is_name {
            reader.accept("env", line, names::check_variable_name(&name));
        }
        match secrets.iter().find(|secret| foreign::variables(&value).any(|used| used == *secret)) {
            Some(secret) => {
                reader.warn(line, format!("env: a service gets no secrets, so ${secret} is taken as written"))
            }
            None => foreign::warn_of_habits(reader, line, "env", &value),
        }
        env.push((name, value));
    }
    env
}

/// A list of words, or one text that is split as a shell would split it.
fn command(reader: &mut Reader, entry: &Entry) -> Option<Vec<String>> {
    let words = if let Value::List(_) = entry.node.value {
        let mut nodes = Vec::new();
        flatten(&entry.node, &mut nodes);
        let words: Vec<_> =
            nodes.iter().map(|node| reader.text(node, "a word of command").map(str::to_owned)).collect();
        words.into_iter().collect::<Option<_>>()?
    } else {
        let words = reader.value(entry, |text| shlex::split(text).ok_or("a quote is not closed".to_owned()))?;
        if words.iter().any(|word| matches!(word.as_str(), "&&" | "||" | "|" | ">" | "&") || word.ends_with(';')) {
            reader.warn(entry.line, "command is not run by a shell; for one, write [sh, -c, \"TEXT\"]");
        }
        words
    };
    if words.iter().any(|word| word.len() > MAX_VALUE_BYTES) {
        reader.error(entry.line, format!("a word of command is longer than the limit of {MAX_VALUE_BYTES} bytes"));
    }
    reader.within(entry, words.len(), MAX_ITEMS).then_some(words)
}

fn port(text: &str) -> Result<u16, String> {
    let hint = if text.contains(':') { "; ports are not mapped, so give the one that it listens on" } else { "" };
    let port = text.trim().parse().ok().filter(|port| *port > 0);
    port.ok_or_else(|| format!("must be a number from 1 to 65535, not {}{hint}", quoted(text)))
}
