//! Workflow files, read into typed values. `docs/reference/workflows.md` describes the format.

mod bashisms;
mod checkout;
mod env;
mod foreign;
mod keys;
mod matrix;
mod names;
mod patterns;
mod problem;
mod reader;
mod root;
mod schedule;
mod schema;
mod services;
mod siblings;
mod steps;
mod triggers;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use crate::yaml::{MAX_ALIASES, MAX_DEPTH, MAX_EXPANDED_BYTES};
pub use checkout::{CheckoutOptions, History};
pub use matrix::{MAX_CELLS, MAX_CELLS_IN_ALL, answers_to, meant_by};
pub use names::{RUN_VARIABLES, check_variable_name};
pub use patterns::{MAX_PATTERN_BYTES, PathPatterns, RefPatterns};
pub use problem::{Problem, Severity};
pub use schedule::Schedule;
pub use schema::json_schema;
pub use services::{MAX_SERVICES, Service};
pub use siblings::parse_all;

/// Where a commit keeps its workflows.
pub const DIR: &str = ".knotless/workflows";
pub const MAX_FILE_BYTES: usize = crate::yaml::MAX_BYTES;
pub const MAX_FILES: usize = 100;
pub const MAX_STEPS: usize = 256;
/// The most items in any other list, and in `env` and `with`.
pub const MAX_ITEMS: usize = 256;
/// The longest value in `env`. Linux starts no program with a variable of twice this.
pub const MAX_VALUE_BYTES: usize = 64 * 1024;
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Workflow {
    /// Of a matrix's cell, with its values: `ci (3.12, pg)`.
    pub name: String,
    pub on: Triggers,
    pub image: Option<String>,
    /// The `executor` key, which names a machine size.
    pub size: Option<String>,
    /// `None` lets any runner take it.
    pub runners: Option<Vec<String>>,
    pub env: Vec<(String, String)>,
    pub secrets: Vec<String>,
    pub cache: Vec<String>,
    pub checkout: CheckoutOptions,
    pub services: Vec<Service>,
    pub queue_first: bool,
    pub superseded: Superseded,
    /// A workflow with a matrix stands here as all of its cells.
    pub after: Vec<String>,
    pub artifacts: Vec<String>,
    pub stop: Option<String>,
    pub attach: Option<String>,
    /// Empty only in a workflow that has no trigger.
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Triggers {
    pub push: Option<Trigger>,
    pub pull: Option<Trigger>,
    pub asked: Option<Trigger>,
    pub schedule: Option<Schedule>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trigger {
    /// For a pull, its `base`.
    pub refs: RefPatterns,
    pub paths: Option<PathPatterns>,
}

/// What a newer run on the same ref or pull does to an older one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Superseded {
    #[default]
    Cancel,
    Finish,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Step {
    /// As given, else made from the first line of `run`. One line, with no control characters.
    pub name: String,
    pub action: Action,
    pub timeout: Duration,
    pub refs: Option<RefPatterns>,
    /// Over the workflow's.
    pub env: Vec<(String, String)>,
    /// All the workflow's where the step does not say.
    pub secrets: Vec<String>,
    pub finish: bool,
}

impl Step {
    /// `pushed` is the ref of a push or an asked run. A pull or a batch has none.
    pub fn runs_on(&self, pushed: Option<&str>) -> bool {
        self.refs.as_ref().is_none_or(|refs| pushed.is_some_and(|git_ref| refs.matches(git_ref)))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Run(String),
    Uses { step: String, with: Vec<(String, String)> },
}

/// What came of reading one file, or one cell of its matrix.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parsed {
    pub name: String,
    pub file: String,
    /// `None` exactly when one of the problems is an error.
    pub workflow: Option<Workflow>,
    /// In order of line. Of a matrix, the first cell has them all.
    pub problems: Vec<Problem>,
}

/// Whether a file in [`DIR`] is a workflow. Hidden files are not: editors and macOS leave them there.
pub fn is_workflow_file(file_name: &str) -> bool {
    let base = base_name(file_name);
    !base.starts_with('.') && name_of(base) != base
}

/// Reads one file, judged without its siblings. `file` is its path for messages, and its stem is the name. Of a matrix
/// it gives the first cell.
pub fn parse(file: &str, bytes: &[u8]) -> Parsed {
    root::Draft::read(file, bytes).finish().swap_remove(0)
}

fn base_name(file: &str) -> &str {
    file.rsplit(std::path::is_separator).next().unwrap_or(file)
}

fn name_of(file: &str) -> &str {
    let base = base_name(file);
    match base.rsplit_once('.') {
        Some((stem, ending)) if ending.eq_ignore_ascii_case("yml") || ending.eq_ignore_ascii_case("yaml") => stem,
        _ => base,
    }
}
