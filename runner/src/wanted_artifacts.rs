//! Whose artifacts somebody means, on the runner's host or through its status page.

use std::collections::BTreeSet;
use std::fmt;

use knotless_core::check::Event;
use knotless_core::text;
use knotless_core::workflow::{answers_to, meant_by};
use serde::Deserialize;

use crate::disk::{CheckSummary, KeptChecks};
use crate::git::Remote;

#[derive(Deserialize)]
pub struct WantedArtifacts {
    pub repository: String,
    /// Its id, or the start of it.
    pub commit: Option<String>,
    /// Full or short.
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
    pub workflow: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum NoArtifacts {
    #[error("no run {0}")]
    NoRun(String),
    #[error("there is no run {}; the workflows with runs there are: {}", .0, text::some_of(.1))]
    OtherWorkflows(String, Vec<String>),
    #[error("{0} kept no artifacts")]
    NoneKept(String),
    #[error("several workflows kept artifacts; name one with --workflow: {}", text::some_of(.0))]
    Several(Vec<String>),
}

impl WantedArtifacts {
    /// Gives the check that kept them.
    pub fn find<'a>(&'a self, kept: &'a KeptChecks) -> Result<&'a CheckSummary, NoArtifacts> {
        let no_run = || NoArtifacts::NoRun(text::line(&self.to_string(), 600));
        let remote = Remote::new(&self.repository).map_err(|_| no_run())?;
        // A batch has its base for a ref, and may never have landed.
        let is_wanted = |run: &&CheckSummary| {
            self.git_ref.as_ref().is_none_or(|name| run.is_on(name) && run.id.target.event != Event::Batch)
        };
        let mut runs: Vec<_> = kept.at(self.commit.as_deref().unwrap_or_default()).filter(is_wanted).collect();

        // Each name is looked at once, since a local one is looked for on the disk.
        let names: BTreeSet<_> = runs.iter().map(|run| run.repository.as_str()).collect();
        let mut names: Vec<_> = names.into_iter().filter(|name| remote.resembles(name)).collect();
        if names.iter().any(|name| remote.is_named(name)) {
            names.retain(|name| remote.is_named(name));
        }
        runs.retain(|run| names.contains(&run.repository.as_str()));

        if let Some(wanted) = &self.workflow {
            let names: BTreeSet<_> = runs.iter().map(|run| run.id.workflow.clone()).collect();
            runs.retain(|run| answers_to(&run.id.workflow, wanted));
            if !names.is_empty() && runs.is_empty() {
                return Err(NoArtifacts::OtherWorkflows(
                    text::line(&self.to_string(), 600),
                    names.into_iter().collect(),
                ));
            }
        }
        let newest = runs.iter().max_by_key(|run| run.created).ok_or_else(no_run)?.id.target.commit.clone();
        runs.retain(|run| run.id.target.commit == newest);

        if let Some(wanted) = &self.workflow {
            let is_meant = meant_by(wanted, runs.iter().map(|run| &run.id.workflow).collect::<Vec<_>>());
            runs.retain(|run| is_meant(&run.id.workflow));
        }

        let keepers: BTreeSet<_> =
            runs.iter().filter(|run| run.has_artifacts).map(|run| run.id.workflow.clone()).collect();
        if keepers.len() > 1 {
            return Err(NoArtifacts::Several(keepers.into_iter().collect()));
        }
        runs.retain(|run| keepers.iter().all(|name| *name == run.id.workflow));
        // A push's rather than a pull's, as `checks --commit` has it.
        let run = runs.into_iter().max_by_key(|run| (run.id.target.event, run.created)).ok_or_else(no_run)?;
        if run.has_artifacts { Ok(run) } else { Err(NoArtifacts::NoneKept(run.id.to_string())) }
    }
}

impl fmt::Display for WantedArtifacts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (word, value) in [("of", &self.workflow), ("on", &self.git_ref), ("at", &self.commit)] {
            value.iter().try_for_each(|value| write!(f, "{word} {value} "))?;
        }
        write!(f, "for {}", self.repository)
    }
}
