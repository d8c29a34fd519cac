//! The `env` key, of a workflow or of a step.

use super::reader::Reader;
use super::{check_variable_name, foreign};
use crate::yaml::Entry;

/// `secrets` are those that the same steps get.
pub(super) fn read(reader: &mut Reader, entry: &Entry, secrets: &[String]) -> Vec<(String, String)> {
    let mut env = Vec::new();
    for (line, name, value) in reader.scalars(entry) {
        // Many files spell out what the runner sets anyway.
        if (name.as_str(), value.as_str()) == ("CI", "true") {
            continue;
        }
        reader.accept("env", line, check_variable_name(&name));
        if secrets.contains(&name) {
            reader.warn(line, format!("{name} is both in env and in secrets"));
        }
        if let Some(advice) = foreign::setting_advice(&name) {
            reader.warn(line, format!("env: {name} does nothing here; {advice}"));
        }
        foreign::warn_of_habits(reader, line, "env", &value);
        reader.own_variables.push(name.clone());
        env.push((name, value));
    }
    env
}
