//! Which checks somebody is looking for.

use knotless_core::check::Status;
use serde::Deserialize;

use super::parts::{Refusal, number, quoted};
use crate::disk::CheckSummary;
use crate::http::encode;
use crate::status::RunnerStatus;
use knotless_core::workflow::answers_to;

/// As it is in the address. An empty field, which is what a form sends for one that is not filled in, allows anything.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    pub repository: String,
    #[serde(rename = "ref")]
    pub git_ref: String,
    pub commit: String,
    pub pull: String,
    pub workflow: String,
    pub status: String,
    pub page: String,
}

pub struct Filter<'a> {
    repository: Option<&'a str>,
    git_ref: Option<&'a str>,
    commit: Option<CommitPrefix>,
    pull: Option<u64>,
    workflow: Option<&'a str>,
    status: Option<Status>,
}

pub struct CommitPrefix(String);

impl Search {
    /// With its question mark, unless it is empty.
    pub fn query(&self) -> String {
        let fields = [
            ("repository", &self.repository),
            ("ref", &self.git_ref),
            ("commit", &self.commit),
            ("pull", &self.pull),
            ("workflow", &self.workflow),
            ("status", &self.status),
            ("page", &self.page),
        ];
        let pair = |(name, value): (&str, &String)| Some(format!("{name}={}", encode(filled(value)?)));
        let pairs: Vec<_> = fields.into_iter().filter_map(pair).collect();
        if pairs.is_empty() { String::new() } else { format!("?{}", pairs.join("&")) }
    }

    pub fn filter<'a>(&'a self, runner: &'a RunnerStatus) -> Result<Filter<'a>, Refusal> {
        Ok(Filter {
            repository: filled(&self.repository).map(|given| runner.full_name(given)),
            git_ref: filled(&self.git_ref),
            commit: filled(&self.commit).map(CommitPrefix::parse).transpose()?,
            pull: filled(&self.pull).map(|given| number("pull", given)).transpose()?,
            workflow: filled(&self.workflow),
            status: filled(&self.status).map(status).transpose()?,
        })
    }
}

impl Filter<'_> {
    pub fn allows(&self, check: &CheckSummary) -> bool {
        let target = &check.id.target;
        self.status.is_none_or(|status| status == check.status)
            && self.commit.as_ref().is_none_or(|prefix| check.is_at(prefix.as_str()))
            && self.pull.is_none_or(|pull| target.pull == Some(pull) || check.relations.pulls.contains(&pull))
            && self.workflow.is_none_or(|name| answers_to(&check.id.workflow, name))
            && self.git_ref.is_none_or(|name| check.is_on(name))
            && self.repository.is_none_or(|name| name == check.repository)
    }
}

impl CommitPrefix {
    pub fn parse(given: &str) -> Result<Self, Refusal> {
        if (1..=64).contains(&given.len()) && given.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(Self(given.to_ascii_lowercase()));
        }
        Err(Refusal::Malformed(format!("A commit is its id or the start of it, which {} is not.", quoted(given))))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

pub fn filled(field: &str) -> Option<&str> {
    Some(field.trim()).filter(|text| !text.is_empty())
}

fn status(given: &str) -> Result<Status, Refusal> {
    Status::ALL.into_iter().find(|status| status.to_string().eq_ignore_ascii_case(given)).ok_or_else(|| {
        let known = Status::ALL.map(|status| status.to_string()).join(", ");
        Refusal::Malformed(format!("There is no status {}. The statuses are: {known}.", quoted(given)))
    })
}
