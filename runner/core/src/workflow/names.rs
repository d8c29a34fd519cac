//! The rules for the names and paths that a workflow holds.

use super::foreign;
use crate::text::is_hazard;
use crate::yaml::quoted;

/// The variables that the runner sets, which neither `env` nor a secret may.
pub const RUN_VARIABLES: [&str; 9] = [
    "CI",
    "KNOTLESS_RUN_SHA",
    "KNOTLESS_RUN_REF",
    "KNOTLESS_RUN_REPO",
    "KNOTLESS_RUN_OUTPUTS",
    "KNOTLESS_RUN_PULL",
    "KNOTLESS_RUN_BASE",
    "KNOTLESS_ARTIFACTS_URL",
    "KNOTLESS_ARTIFACTS_TOKEN",
];

const MAX_NAME_BYTES: usize = 512;
const MAX_PATH_BYTES: usize = 4096;

/// Whether a secret, or a variable in `env`, may have this name.
pub fn check_variable_name(name: &str) -> Result<(), String> {
    let is_shell_name =
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    // What follows `=` may be a secret's value.
    let shown = name.split_once('=').map_or_else(|| quoted(name), |(name, _)| quoted(&format!("{name}=...")));
    if !is_shell_name {
        Err(format!("{shown} is not a variable's name: use letters, digits and _, and begin with no digit"))
    } else if RUN_VARIABLES.contains(&name) {
        Err(format!("{name} is reserved: the runner sets it"))
    } else {
        check_length(name, MAX_NAME_BYTES)
    }
}

/// An image or a size. It becomes an argument, so it must not look like a flag.
pub(super) fn word(text: &str) -> Result<String, String> {
    let text = text.trim();
    if text.is_empty() || text.starts_with('-') || !text.chars().all(|c| c.is_ascii_graphic()) {
        let plain = || format!("{} must be one word of ASCII that does not begin with -", quoted(text));
        return Err(foreign::expression_advice(text).unwrap_or_else(plain));
    }
    check_length(text, MAX_NAME_BYTES).map(|()| text.to_owned())
}

pub(super) fn workflow_name(name: &str) -> Result<String, String> {
    if name.is_empty() || name.contains(is_hazard) {
        return Err(format!("{} cannot name a workflow: it is empty or holds a control character", quoted(name)));
    }
    check_length(name, MAX_NAME_BYTES).map(|()| name.to_owned())
}

pub(super) fn artifact_path(path: &str) -> Result<String, String> {
    if path.trim().is_empty() {
        return Err("a path is empty".to_owned());
    }
    if path.contains(is_hazard) {
        return Err(format!("{} holds a line break or a control character; write several as [a, b]", quoted(path)));
    }
    check_length(path, MAX_PATH_BYTES)?;
    if resolve(path).is_empty() {
        return Err(format!("{} is the whole filesystem; name a directory in it", quoted(path)));
    }
    // One spelling for one place, since a cache belongs to its list of paths.
    let parts = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/");
    Ok(match parts {
        _ if path.starts_with('/') => format!("/{parts}"),
        _ if parts.is_empty() => ".".to_owned(),
        _ => parts,
    })
}

pub(super) fn cache_path(path: &str) -> Result<String, String> {
    let clean = artifact_path(path)?;
    match resolve(path)[..] {
        ["work"] | ["work", ".git"] => {
            Err(format!("{} would replace the commit under test; name a directory such as target", quoted(path)))
        }
        _ => Ok(clean),
    }
}

/// The components of the absolute path that `path` means to a step, which starts in `/work`.
fn resolve(path: &str) -> Vec<&str> {
    let mut parts = if path.starts_with('/') { vec![] } else { vec!["work"] };
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts
}

fn check_length(text: &str, limit: usize) -> Result<(), String> {
    if text.len() > limit {
        return Err(format!("{} is longer than the limit of {limit} bytes", quoted(text)));
    }
    Ok(())
}
