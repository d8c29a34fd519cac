//! Whose artifacts somebody means, on the runner's host or through its status page.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use knotless_core::check::Event;
use knotless_core::oid::short_ref;
use knotless_core::text;
use serde::Deserialize;

use crate::disk::{EndedCheck, History};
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
    pub fn find(&self, history: &History) -> Result<PathBuf, NoArtifacts> {
        let no_run = || NoArtifacts::NoRun(text::line(&self.to_string(), 600));
        let remote = Remote::new(&self.repository).map_err(|_| no_run())?;
        let is_wanted = |EndedCheck { check, .. }: &EndedCheck| {
            let target = &check.id.target;
            // A batch has its base for a ref, and may never have landed.
            (self.git_ref.is_none() || target.event != Event::Batch)
                && self.commit.as_ref().is_none_or(|start| target.commit.as_str().starts_with(start))
                && self
                    .git_ref
                    .as_ref()
                    .is_none_or(|name| **name == *target.git_ref || name == short_ref(&target.git_ref))
        };
        let mut runs: Vec<_> =
            history.ended().filter(is_wanted).filter(|run| remote.resembles(&run.repository)).collect();
        if runs.iter().any(|run| remote.is_named(&run.repository)) {
            runs.retain(|run| remote.is_named(&run.repository));
        }
        if let Some(wanted) = &self.workflow {
            let names: BTreeSet<_> = runs.iter().map(|run| run.check.id.workflow.clone()).collect();
            if !names.is_empty() && !names.contains(wanted) {
                return Err(NoArtifacts::OtherWorkflows(
                    text::line(&self.to_string(), 600),
                    names.into_iter().collect(),
                ));
            }
            runs.retain(|run| run.check.id.workflow == *wanted);
        }
        let newest = runs.iter().max_by_key(|run| run.check.created).ok_or_else(no_run)?.check.id.target.commit.clone();
        runs.retain(|run| run.check.id.target.commit == newest);

        let keepers: BTreeSet<_> =
            runs.iter().filter(|run| run.check.artifacts.is_some()).map(|run| run.check.id.workflow.clone()).collect();
        if keepers.len() > 1 {
            return Err(NoArtifacts::Several(keepers.into_iter().collect()));
        }
        runs.retain(|run| keepers.iter().all(|name| *name == run.check.id.workflow));
        // A push's rather than a pull's, as `checks --commit` has it.
        let EndedCheck { repository, check } =
            runs.into_iter().max_by_key(|run| (run.check.id.target.event, run.check.created)).ok_or_else(no_run)?;
        Some(history.of(&repository, &check.id).artifacts())
            .filter(|path| path.exists())
            .ok_or(NoArtifacts::NoneKept(check.id.to_string()))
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
