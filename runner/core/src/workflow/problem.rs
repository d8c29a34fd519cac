//! What is wrong with a workflow file, in the form that editors and terminals take.

use std::fmt;

use crate::text::is_hazard;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub file: String,
    /// From 1. A problem with the whole file is on line 1.
    pub line: usize,
    pub severity: Severity,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}: {}", escaped(&self.file), self.line, self.severity, escaped(&self.message))
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
        })
    }
}

fn escaped(text: &str) -> String {
    text.chars().map(|c| if is_hazard(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}
