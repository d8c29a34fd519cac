//! `cache`: what a runner keeps between runs.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use knotless_core::oid::short_ref;
use knotless_core::units::show_size;
use serde_json::json;

use super::naming::Repository;
use super::runs::ago;
use super::table::{Cell, Format, Table};
use super::terminal::{remark, say};
use crate::disk::{Caches, ListedCache};
use crate::options::StateDir;

#[derive(Subcommand)]
pub enum Cache {
    /// Print repository, workflow, ref, bytes and time of last use of each cache
    List {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        format: Format,
    },
    /// Remove caches, so that the next runs start cold
    Clear(Which),
}

#[derive(Args)]
pub struct Which {
    /// Only this repository's [default: all]
    #[arg(value_name = "REPO")]
    repository: Option<String>,
    /// Only this workflow's
    #[arg(long, value_name = "W")]
    workflow: Option<String>,
    #[command(flatten)]
    state: StateDir,
}

impl Cache {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::List { which, format } => {
                let mut table = Table::new(["REPOSITORY", "WORKFLOW", "REF", "SIZE", "USED"]);
                for ListedCache { owner, size, last_use, .. } in which.find().await? {
                    let used = last_use.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
                    let [repository, workflow, git_ref] = match owner {
                        Some(owner) => [owner.repository, owner.workflow, owner.git_ref].map(Some),
                        None => [None, None, None],
                    };
                    let object = json!({ "repository": repository, "workflow": workflow, "ref": git_ref, "bytes": size, "used": used * 1000 });
                    let row = [
                        Cell::of(repository.as_deref().unwrap_or("?")),
                        Cell::of(workflow.as_deref().unwrap_or("?")),
                        Cell::of(git_ref.as_deref().map_or("?", short_ref)),
                        Cell::of(size).or_briefly(show_size(size)),
                        Cell::of(used).or_briefly(ago(last_use.elapsed().unwrap_or_default())),
                    ];
                    table.add(row, object);
                }
                table.print(format);
            }
            Self::Clear(which) => {
                let caches = which.find().await?;
                let (removed, kept): (Vec<_>, Vec<_>) = caches.iter().partition(|cache| cache.remove());
                let freed = show_size(removed.iter().map(|cache| cache.size).sum());
                say!("removed {} cache{}, {freed}", removed.len(), if removed.len() == 1 { "" } else { "s" });
                ensure!(kept.is_empty(), "{} could not be removed; run this as the runner's user", kept.len());
            }
        }
        Ok(())
    }
}

impl Which {
    async fn find(self) -> Result<Vec<ListedCache>> {
        let dir = self.state.path()?;
        ensure!(
            dir.join("caches").read_dir().is_ok(),
            "cannot read a runner's caches in {}\n  run this on its host, as its user, with its --state-dir",
            dir.display()
        );
        let mut caches = Caches::list(&dir);
        if self.repository.is_none() && self.workflow.is_none() {
            return Ok(caches);
        }

        let remote = match self.repository {
            given @ Some(_) => Some(Repository { repository: given, records: None }.locate().await?.0.code),
            None => None,
        };
        if caches.iter().any(|cache| cache.owner.is_none()) {
            remark!(
                "warning: some caches do not say whose they are; only a command without REPO and --workflow has them"
            );
        }
        caches.retain(|cache| {
            cache.owner.as_ref().is_some_and(|owner| {
                remote.as_ref().is_none_or(|remote| remote.resembles(&owner.repository))
                    && self
                        .workflow
                        .as_ref()
                        .is_none_or(|name| knotless_core::workflow::answers_to(&owner.workflow, name))
            })
        });
        Ok(caches)
    }
}
