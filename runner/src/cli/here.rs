//! The clone that a command is typed in.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use knotless_core::oid::Oid;
use knotless_core::text;

use crate::git::Call;

pub struct Here {
    dir: PathBuf,
    pub remotes: Vec<String>,
    /// Its short name, unless `HEAD` is detached.
    pub branch: Option<String>,
}

impl Here {
    pub async fn find() -> Option<Self> {
        Self::at(Path::new(".")).await
    }

    pub async fn at(dir: &Path) -> Option<Self> {
        let remotes = Call::within(dir, ["remote"]).text().await.ok()?.lines().map(str::to_owned).collect();
        let head = Call::within(dir, ["symbolic-ref", "--quiet", "HEAD"]).text().await.unwrap_or_default();
        Some(Self { dir: dir.to_owned(), remotes, branch: head.strip_prefix("refs/heads/").map(str::to_owned) })
    }

    /// The one that `git push` would use.
    pub async fn remote(&self) -> Result<String> {
        let configured = [
            self.of_branch("pushRemote").await,
            self.setting("remote.pushDefault").await,
            self.of_branch("remote").await,
            Some("origin".to_owned()),
        ];
        match (configured.into_iter().flatten().find(|name| self.remotes.contains(name)), &self.remotes[..]) {
            (Some(name), _) => Ok(name),
            (None, [only]) => Ok(only.clone()),
            (None, []) => bail!("this clone has no remote; give REPO, a path or a URL"),
            (None, several) => bail!("give REPO, such as one of this clone's remotes: {}", text::some_of(several)),
        }
    }

    /// Where pushes go, since requests are pushed.
    pub async fn url(&self, remote: &str) -> Result<String> {
        let url = self.git(&["remote", "get-url", "--push", "--", remote]).text().await?;
        // git reads a relative path from the top of the working tree.
        let up =
            if url.starts_with('.') { self.git(&["rev-parse", "--show-cdup"]).text().await? } else { String::new() };
        Ok(up + &url)
    }

    /// The full name that `git push` gives the present branch on `remote`, if that is its upstream's and not its own.
    pub async fn pushed_as(&self, remote: &str) -> Option<String> {
        self.setting("push.default").await.filter(|mode| mode == "upstream" || mode == "tracking")?;
        self.of_branch("remote").await.filter(|name| name == remote)?;
        self.of_branch("merge").await
    }

    /// `fix`, for `origin/fix`. If it is known which remote is `meant`, another's name is left on.
    pub fn without_remote<'a>(&self, name: &'a str, meant: Option<&String>) -> Option<&'a str> {
        let name = name.strip_prefix("refs/remotes/").unwrap_or(name);
        self.remotes
            .iter()
            .filter(|remote| meant.is_none_or(|meant| meant == *remote))
            .find_map(|remote| name.strip_prefix(remote.as_str())?.strip_prefix('/'))
    }

    pub async fn commit(&self, revision: &str) -> Option<Oid> {
        self.git(&["rev-parse", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")]).oid().await.ok()
    }

    pub async fn setting(&self, name: &str) -> Option<String> {
        self.git(&["config", "--get", name]).text().await.ok()
    }

    async fn of_branch(&self, name: &str) -> Option<String> {
        self.setting(&format!("branch.{}.{name}", self.branch.as_ref()?)).await
    }

    fn git(&self, arguments: &[&str]) -> Call {
        Call::within(&self.dir, arguments)
    }
}
