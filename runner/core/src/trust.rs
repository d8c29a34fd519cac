//! Whose signatures count in a repository: `.knotless/trust.yml`.

mod edit;
mod key;

use std::collections::BTreeMap;
use std::fmt;

pub use edit::{add, remove};
pub use key::Key;

use crate::yaml::{self, Entry, Flaw, Node, Value, quoted};

pub const FILE: &str = ".knotless/trust.yml";
pub const MAX_FILE_BYTES: usize = yaml::MAX_BYTES;
const MAX_NAME_BYTES: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Trust {
    /// There is no file.
    Absent,
    /// Every pusher and every runner, unsigned.
    Anyone,
    /// Every runner, and no maintainer: what stands in for `Anyone` while the file is broken.
    AnyRunner,
    Listed(Roster),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Roster {
    /// Names the repository in signatures.
    pub id: String,
    pub maintainers: BTreeMap<String, Key>,
    pub runners: BTreeMap<String, Key>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Maintainer,
    Runner,
}

impl Trust {
    /// Reads a file that exists, so it gives [`Trust::Anyone`] or [`Trust::Listed`].
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let read = || match read(&tree(&yaml::decode(bytes)?)?)? {
            Self::Listed(roster) if roster.id.is_empty() => {
                Err(Flaw::new(1, "there is no id; knotless-run trust add writes one"))
            }
            trust => Ok(trust),
        };
        read().map_err(located)
    }
}

/// Whether a runner may have this name, which becomes one component of a git ref.
pub fn check_name(name: &str) -> Result<(), String> {
    let rule = if name.is_empty() || name.len() > MAX_NAME_BYTES {
        format!("it must have 1 to {MAX_NAME_BYTES} characters")
    } else if !name.chars().all(is_name_character) {
        "use only ASCII letters, digits and . _ -".to_owned()
    } else if name.starts_with(['.', '-']) {
        "it must not begin with . or -".to_owned()
    } else if name.contains("..") || name.ends_with('.') || name.ends_with(".lock") {
        "git refuses .. in a ref, and . or .lock at its end".to_owned()
    } else {
        return Ok(());
    };
    Err(format!("{} cannot name a runner: {rule}", quoted(name)))
}

impl Role {
    fn section(self) -> &'static str {
        match self {
            Self::Maintainer => "maintainers",
            Self::Runner => "runners",
        }
    }

    fn check_name(self, name: &str) -> Result<(), String> {
        match self {
            Self::Runner => check_name(name),
            Self::Maintainer
                if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) =>
            {
                Err(format!("{} cannot name a maintainer: use one line of 1 to {MAX_NAME_BYTES} bytes", quoted(name)))
            }
            Self::Maintainer => Ok(()),
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Maintainer => "maintainer",
            Self::Runner => "runner",
        })
    }
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

fn check_id(id: &str) -> Result<(), String> {
    if id.is_empty() || id.len() > MAX_NAME_BYTES || !id.chars().all(is_name_character) {
        return Err(format!("the id must be 1 to {MAX_NAME_BYTES} letters, digits and . _ -"));
    }
    Ok(())
}

fn located(flaw: Flaw) -> String {
    format!("{FILE}:{}: {}", flaw.line, flaw.message)
}

fn tree(text: &str) -> Result<Node, Flaw> {
    // Before any other message can quote a part of it.
    if let Some(index) = text.lines().position(key::is_private) {
        return Err(Flaw::new(index + 1, key::PRIVATE));
    }
    let mut flaws = Vec::new();
    let root = yaml::parse(text, &mut flaws)?;
    flaws.into_iter().next().map_or(Ok(root), Err)
}

/// A roster's id is left empty where the file has none.
fn read(root: &Node) -> Result<Trust, Flaw> {
    let entries = entries(root, "the file", "a mapping of id, maintainers and runners")?;
    let mut roster = Roster::default();
    for entry in entries {
        let flaw = |message| Flaw::new(entry.line, message);
        match (&*entry.key, &entry.node.value) {
            ("maintainers", Value::Text(word)) if &**word == "anyone" => {
                return match entries.len() {
                    1 => Ok(Trust::Anyone),
                    _ => Err(flaw("\"maintainers: anyone\" must stand alone; remove it, or the other keys".into())),
                };
            }
            ("id", Value::Text(id)) => roster.id = check_id(id).map(|()| id.to_string()).map_err(flaw)?,
            ("id", _) => return Err(flaw(entry.node.mismatch("id", "text"))),
            ("maintainers", _) => roster.maintainers = members(entry, Role::Maintainer)?,
            ("runners", _) => roster.runners = members(entry, Role::Runner)?,
            (key, _) => return Err(flaw(yaml::unknown_key(key, &["id", "maintainers", "runners"]))),
        }
    }
    Ok(Trust::Listed(roster))
}

fn members(section: &Entry, role: Role) -> Result<BTreeMap<String, Key>, Flaw> {
    let member = |Entry { key: name, line, node, .. }: &Entry| {
        role.check_name(name).map_err(|why| Flaw::new(*line, why))?;
        let what = format!("the key of {role} {}", quoted(name));
        let Value::Text(text) = &node.value else {
            return Err(Flaw::new(*line, node.mismatch(&what, "one line such as ssh-ed25519 AAAA...")));
        };
        let key = text.parse().map_err(|why| Flaw::new(*line, format!("{what}: {why}")))?;
        Ok((name.to_string(), key))
    };
    let expected = match role {
        Role::Maintainer => "anyone, or a mapping such as { ada: ssh-ed25519 AAAA... }",
        Role::Runner => "a mapping such as { ci-1: ssh-ed25519 AAAA... }",
    };
    entries(&section.node, role.section(), expected)?.iter().map(member).collect()
}

fn entries<'a>(node: &'a Node, what: &str, expected: &str) -> Result<&'a [Entry], Flaw> {
    match &node.value {
        Value::Map(entries) => Ok(entries),
        Value::Null(_) => Ok(&[]),
        _ => Err(Flaw::new(node.line, node.mismatch(what, expected))),
    }
}
