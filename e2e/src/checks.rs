//! Reading a repository's checks and logs as a developer does, with `knotless-run checks`.

use serde::Deserialize;

use crate::process::{Outcome, Text};
use crate::repo::Repo;

/// One entry of `checks --json`.
#[derive(Clone, Debug, Deserialize)]
pub struct Check {
    pub workflow: String,
    pub status: String,
    pub reason: Text,
    pub event: String,
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    pub commit: String,
    pub runner: String,
    pub attempt: u32,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub name: String,
    pub status: String,
    pub duration_ms: Option<u64>,
}

impl Check {
    pub fn has_ended(&self) -> bool {
        !matches!(self.status.as_str(), "queued" | "running")
    }

    /// Asserts the status, and that the reason holds each of `words`.
    #[track_caller]
    pub fn is(&self, status: &str, words: &[&str]) -> &Self {
        assert!(self.status == status && self.reason.has(words), "expected {status} with {words:?}, not {self:#?}");
        self
    }

    #[track_caller]
    pub fn passed(&self) -> &Self {
        self.is("success", &[])
    }
}

impl Repo {
    /// Runs `knotless-run checks REPO` with these flags.
    #[track_caller]
    pub fn checks_command(&self, flags: &[&str]) -> Outcome {
        self.user.knotless(&[&["checks", &self.url], flags].concat())
    }

    /// What `checks --json` gives with these flags, such as `["--pull", "1"]`.
    #[track_caller]
    pub fn checks(&self, flags: &[&str]) -> Vec<Check> {
        let outcome = self.checks_command(&[flags, &["--json"]].concat());
        assert!(matches!(outcome.code, Some(0 | 1)), "{outcome}");
        serde_json::from_str(&outcome.stdout).unwrap_or_else(|error| panic!("checks --json: {error}\n{outcome}"))
    }

    /// Waits for a check, among those that `flags` select, of which `holds` is true.
    #[track_caller]
    pub fn wait_for_check(&self, flags: &[&str], what: &str, holds: impl Fn(&Check) -> bool) -> Check {
        self.wait_for_records(&format!("a check of {flags:?} that {what}"), || {
            let checks = self.checks(flags);
            checks.iter().find(|check| holds(check)).cloned().ok_or_else(|| format!("last saw {checks:#?}"))
        })
    }

    /// Waits for the first attempt of `workflow` at `commit` to end.
    #[track_caller]
    pub fn result(&self, commit: &str, workflow: &str) -> Check {
        self.result_of_attempt(commit, workflow, 1)
    }

    #[track_caller]
    pub fn result_of_attempt(&self, commit: &str, workflow: &str, attempt: u32) -> Check {
        let flags = ["--commit", commit, "--workflow", workflow, "--all"];
        self.wait_for_check(&flags, &format!("ends attempt {attempt}"), |check| {
            check.attempt == attempt && check.has_ended()
        })
    }

    /// Waits until the latest attempt has `status`, with each of `words` in its reason.
    #[track_caller]
    pub fn wait_for_status(&self, commit: &str, workflow: &str, status: &str, words: &[&str]) -> Check {
        let flags = ["--commit", commit, "--workflow", workflow];
        self.wait_for_check(&flags, &format!("is {status} with {words:?}"), |check| {
            check.status == status && check.reason.has(words)
        })
    }

    /// Every attempt so far, oldest first.
    #[track_caller]
    pub fn attempts(&self, commit: &str, workflow: &str) -> Vec<Check> {
        let mut attempts = self.checks(&["--commit", commit, "--workflow", workflow, "--all"]);
        attempts.sort_by_key(|check| check.attempt);
        attempts
    }

    /// The latest attempt's log, as far as it is published.
    #[track_caller]
    pub fn log(&self, commit: &str, workflow: &str) -> Text {
        let outcome = self.checks_command(&["--commit", commit, "--workflow", workflow, "--log"]);
        assert!(matches!(outcome.code, Some(0 | 1)), "{outcome}");
        // The check's own line follows its log.
        Text(
            outcome
                .stdout
                .trim_end_matches('\n')
                .rsplit_once('\n')
                .map_or(String::new(), |(log, _)| format!("{log}\n")),
        )
    }
}
