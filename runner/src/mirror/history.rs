//! Questions about history.

use std::collections::{BTreeMap, HashSet};
use std::process::Output;
use std::time::Duration;

use anyhow::{Result, bail};
use knotless_core::oid::Oid;
use knotless_core::trust;

use super::Mirror;
use crate::git::{Call, Overrun, Patience, complaint};

/// A small tree can name billions of files.
pub(super) const COMPARE_WITHIN: Duration = Duration::from_secs(20);
const TRAILER: &str = "Knotless-Pull: ";

impl Mirror {
    /// A rename counts as both of its paths. `None` where `from` is gone, or the difference is too large to list.
    pub async fn changed(&self, from: &Oid, to: &Oid) -> Result<Option<Vec<Vec<u8>>>> {
        if self.lacks(&[from]).await? {
            return Ok(None);
        }

        let call = self.git.call(["diff-tree", "-r", "-z", "--name-only", "--no-renames", from.as_str(), to.as_str()]);
        match self.slow_bytes(call.patience(Patience::Total(COMPARE_WITHIN))).await {
            Ok(paths) => {
                Ok(Some(paths.split(|&byte| byte == 0).filter(|path| !path.is_empty()).map(Vec::from).collect()))
            }
            Err(error) if error.is::<Overrun>() => Ok(None),
            Err(error) if error.to_string().contains("exceeded maximum allowed tree depth") => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn merge_base(&self, one: &Oid, other: &Oid) -> Result<Option<Oid>> {
        if self.lacks(&[one, other]).await? {
            return Ok(None);
        }

        Ok(self.merge_bases([one.as_str(), other.as_str()]).await?.pop())
    }

    async fn merge_bases(&self, arguments: impl IntoIterator<Item = &str>) -> Result<Vec<Oid>> {
        let output = self.slow_output(self.git.call(["merge-base"]).args(arguments)).await?;
        // Status 1 says that there is none, but so it does after failing to read a commit.
        if !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("Could not read") {
            bail!("{}", complaint(&output));
        }
        Ok(String::from_utf8_lossy(&output.stdout).lines().filter_map(|line| line.parse().ok()).collect())
    }

    /// The blobs of the trust file's last 20 versions along the commit's first parents, newest first.
    pub async fn trust_history(&self, commit: &Oid) -> Result<Vec<Option<Oid>>> {
        let call = self.git.call(["rev-list", "--first-parent", "--max-count=20", commit.as_str(), "--", trust::FILE]);
        let commits = String::from_utf8(self.slow_bytes(call).await?)?;

        let mut versions = Vec::new();
        for commit in commits.lines() {
            versions.push(self.trust_blob(&commit.parse()?).await?);
        }
        Ok(versions)
    }

    /// By trailer, the squash commits that `head`'s history lacks, in that of `tip` and of any `others` that are here.
    pub async fn landed_since(&self, tip: &Oid, others: &[Oid], head: &Oid) -> Result<BTreeMap<String, Oid>> {
        // Git is told to ignore the head's absence, and would ignore the tip's too.
        self.objects.get(tip, 0).await?;

        let (grep, not_head) = (format!("--grep={TRAILER}"), format!("^{head}"));
        let mut range = vec!["--fixed-strings", &grep, "--ignore-missing", tip.as_str(), &not_head];
        range.extend(others.iter().map(Oid::as_str));
        self.trailers(&range).await
    }

    /// The newest commits of `head`'s history that are in that of any of `others`. Those that are missing are left out.
    pub async fn shared(&self, head: &Oid, others: &[Oid]) -> Result<Vec<Oid>> {
        let find = self.git.call(["rev-list", "--no-walk", "--ignore-missing"]).args(others.iter().map(Oid::as_str));
        let present = String::from_utf8(self.slow_bytes(find).await?)?;
        self.objects.get(head, 0).await?;
        if present.is_empty() {
            return Ok(Vec::new());
        }

        let mut shared = self.merge_bases(["--all", head.as_str()].into_iter().chain(present.lines())).await?;
        shared.sort();
        Ok(shared)
    }

    /// The authors and co-authors of the commits that `head` has and `known` lack, oldest first, merges left out.
    ///
    /// Those of `credited` that are in `head`'s history count as known. Another runner may lack the rest.
    pub(super) async fn people(&self, head: &Oid, known: &[&Oid], credited: &[Oid]) -> Result<Vec<String>> {
        let mut range = vec![head.as_str(), "--not"];
        range.extend(known.iter().map(|oid| oid.as_str()));
        if !credited.is_empty() {
            let own = String::from_utf8(self.slow_bytes(self.git.call(["rev-list"]).args(&range)).await?)?;
            let own: HashSet<_> = own.lines().collect();
            range.extend(credited.iter().map(Oid::as_str).filter(|oid| own.contains(oid)));
        }

        let format = "--format=%an <%ae>%n%(trailers:key=Co-authored-by,valueonly,unfold)";
        let call = self.git.call(["log", "--reverse", "--no-merges", format]).args(range);
        let log = self.slow_bytes(call.without_user_config()).await?;
        Ok(String::from_utf8_lossy(&log).lines().map(str::to_owned).collect())
    }

    /// The squash commits among the last 1,000 commits of this history, by trailer.
    pub async fn landings(&self, tip: &Oid) -> Result<BTreeMap<String, Oid>> {
        self.trailers(&["--max-count=1000", tip.as_str()]).await
    }

    async fn trailers(&self, range: &[&str]) -> Result<BTreeMap<String, Oid>> {
        let log = self.slow_bytes(self.git.call(["log", "-z", "--format=%H%n%B"]).args(range)).await?;
        let log = String::from_utf8_lossy(&log);
        let landing = |commit: &str| {
            let trailer = commit.lines().last().filter(|line| line.starts_with(TRAILER))?;
            Some((trailer.to_owned(), commit.lines().next()?.parse().ok()?))
        };
        // Oldest first, so that the newest of two stays.
        Ok(log.rsplit('\0').filter_map(landing).collect())
    }

    /// Whether any of these is absent from a mirror that is sound.
    pub async fn lacks(&self, oids: &[&Oid]) -> Result<bool> {
        for oid in oids {
            if self.objects.find(oid, 0).await?.is_none() {
                return self.confirm_sound().await.map(|()| true);
            }
        }
        Ok(false)
    }

    /// Runs it beside the quick reads, and beside only a few of its kind.
    pub(super) async fn slow_output(&self, call: Call) -> Result<Output> {
        let _turn = self.slow_calls.acquire().await?;
        call.output().await
    }

    pub async fn slow_bytes(&self, call: Call) -> Result<Vec<u8>> {
        let _turn = self.slow_calls.acquire().await?;
        call.bytes().await
    }
}
