//! Talking to a remote: listing, fetching and pushing.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Output;
use std::time::Duration;

use anyhow::{Result, anyhow};
use knotless_core::engine::Pushed;
use knotless_core::oid::Oid;

use super::{Call, Git, Patience, Remote, complaint};

const LIST_WITHIN: Patience = Patience::Silence(Duration::from_secs(60));
pub const PUSH_WITHIN: Patience = Patience::Silence(Duration::from_secs(180));
const FETCH_WITHIN: Patience = Patience::Silence(Duration::from_secs(3600));

/// A repository's refs.
#[derive(Clone, Default, PartialEq)]
pub struct Listing {
    /// What `HEAD` names.
    pub head: Option<String>,
    pub refs: BTreeMap<String, Oid>,
    /// What the annotated tags among them point to.
    pub peeled: BTreeMap<String, Oid>,
}

impl Listing {
    /// Reads what `ls-remote --symref` and `show-ref --dereference` print. A name that is not UTF-8 is left out.
    pub fn parse(output: &[u8]) -> Self {
        let mut listing = Self::default();
        for line in output.split(|&byte| byte == b'\n').filter_map(|line| str::from_utf8(line).ok()) {
            if let Some(head) = line.strip_prefix("ref: ").and_then(|rest| rest.strip_suffix("\tHEAD")) {
                listing.head = Some(head.to_owned());
            } else if let Some((Ok(oid), name)) = line.split_once(['\t', ' ']).map(|(oid, name)| (oid.parse(), name)) {
                match name.strip_suffix("^{}") {
                    Some(tag) => listing.peeled.insert(tag.to_owned(), oid),
                    None => listing.refs.insert(name.to_owned(), oid),
                };
            }
        }
        listing
    }

    pub fn commit(&self, name: &str) -> Option<&Oid> {
        self.peeled.get(name).or_else(|| self.refs.get(name))
    }

    /// Makes one ref what it is in `other`.
    pub fn copy_ref(&mut self, name: &str, other: &Self) {
        for (mine, theirs) in [(&mut self.refs, &other.refs), (&mut self.peeled, &other.peeled)] {
            match theirs.get(name) {
                Some(oid) => mine.insert(name.to_owned(), oid.clone()),
                None => mine.remove(name),
            };
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.refs.retain(|name, _| keep(name));
        self.peeled.retain(|name, _| keep(name));
    }
}

impl Git {
    pub async fn list(&self, remote: &Remote) -> Result<Listing> {
        let call = self.call(["ls-remote", "--symref", remote.url()]).patience(LIST_WITHIN);
        Ok(Listing::parse(&call.transfer(remote).await?))
    }

    /// This repository's own refs; with names, only those.
    pub async fn show_refs(&self, names: &[&str]) -> Result<Listing> {
        let verify = if names.is_empty() { "--" } else { "--verify" };
        let output = self.call(["show-ref", "--dereference", verify]).args(names).output().await?;
        // Status 1 says that there are none.
        match output.status.code() {
            Some(0 | 1) => Ok(Listing::parse(&output.stdout)),
            _ => Err(anyhow!(complaint(&output))),
        }
    }

    /// A fetch of the refspecs that are given as its input. `settings` are such as `-c` takes.
    pub fn fetch_call(&self, remote: &Remote, settings: &[&str], options: &[&str]) -> Call {
        let quiet =
            ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules"];
        let call = self.call(settings.iter().flat_map(|setting| ["-c", setting]));
        call.args(quiet).args(options).args(["--stdin", remote.url()]).patience(FETCH_WITHIN)
    }

    /// Brings the files of Git LFS that a commit points to into `store`.
    pub async fn fetch_lfs(&self, remote: &Remote, commit: &Oid, store: &Path) -> Result<()> {
        // Not by `-c` or `GIT_DIR`, which git-lfs would also apply to a remote that is on this machine.
        self.call(["config", "lfs.storage"]).args([store]).bytes().await?;
        let settings = ["-c", "safe.bareRepository=all", "-c", &format!("remote.origin.url={}", remote.url())];
        let call = Call::new(self.interactive, settings).args([Path::new("-C"), &self.dir]);
        let call = call.args(["lfs", "fetch", "--include=", "--exclude=", "origin", commit.as_str()]);
        call.patience(PUSH_WITHIN).transfer(remote).await.map(drop)
    }

    /// Moves a ref, if it is still at `expected`.
    pub async fn swap(
        &self,
        remote: &Remote,
        name: &str,
        expected: Option<&Oid>,
        new: &Oid,
        patience: Patience,
    ) -> Pushed {
        let lease = format!("--force-with-lease={name}:{}", expected.map_or("", Oid::as_str));
        self.push(remote, &lease, name, new.as_str(), patience).await
    }

    pub async fn delete(&self, remote: &Remote, name: &str) -> Result<()> {
        let call = self.call(["push", "--no-verify", remote.url(), &format!(":{name}")]);
        call.patience(LIST_WITHIN).transfer(remote).await.map(drop)
    }

    /// Only if it is still at `expected`.
    pub async fn delete_at(&self, remote: &Remote, name: &str, expected: &Oid) -> Pushed {
        self.push(remote, &format!("--force-with-lease={name}:{expected}"), name, "", PUSH_WITHIN).await
    }

    /// Sets a ref that only we write.
    pub async fn overwrite(&self, remote: &Remote, name: &str, new: &Oid) -> Pushed {
        self.push(remote, "--force", name, new.as_str(), PUSH_WITHIN).await
    }

    async fn push(&self, remote: &Remote, how: &str, name: &str, new: &str, patience: Patience) -> Pushed {
        let call = self.call(["push", "--porcelain", "--no-verify", how, remote.url(), &format!("{new}:{name}")]);
        let output = match call.patience(patience).output().await {
            Ok(output) if output.status.success() => return Pushed::Done,
            Ok(output) => output,
            Err(error) => return Pushed::Failed(format!("{error:#}")),
        };

        let table = String::from_utf8_lossy(&output.stdout);
        let said = remote.redact(&complaint(&output));
        judge_push(&table, &said).unwrap_or_else(|| Pushed::Failed(failure(remote, &output).to_string()))
    }
}

impl Call {
    /// Runs a command that talks to `remote`, whose address its error may quote.
    pub async fn transfer(self, remote: &Remote) -> Result<Vec<u8>> {
        let output = self.output().await?;
        if output.status.success() { Ok(output.stdout) } else { Err(failure(remote, &output)) }
    }
}

/// `None` when the remote was not reached, so that nothing is known.
fn judge_push(table: &str, said: &str) -> Option<Pushed> {
    let any = |text: &str, signs: &[&str]| signs.iter().any(|sign| text.to_lowercase().contains(sign));
    let Some(summary) = table.lines().find(|line| line.starts_with('!')).and_then(|line| line.rsplit('\t').next())
    else {
        let forbidden =
            ["error: 403", "denied to", "access denied", "not allowed", "read-only", "read only", "not authorized"];
        return any(said, &forbidden).then(|| Pushed::Refused(said.to_owned()));
    };
    let races = [
        "but expected",
        "reference already exists",
        "incorrect old value",
        ".lock': file exists",
        "stale info",
        "cannot lock references",
    ];
    if summary.starts_with("[remote failure]") {
        None
    } else if summary.starts_with("[rejected]") || any(said, &races) || any(summary, &races) {
        Some(Pushed::Stale)
    } else {
        let summary = knotless_core::text::line(summary.trim_start_matches("[remote rejected]"), 200);
        let summary = summary.trim_matches(['(', ')']);
        Some(Pushed::Refused(if said.starts_with("git ended") {
            summary.to_owned()
        } else {
            format!("{summary}: {said}")
        }))
    }
}

fn failure(remote: &Remote, output: &Output) -> anyhow::Error {
    let said = remote.redact(&complaint(output));
    let scheme = remote.url().split(':').next().unwrap_or_default();
    if said.contains(&format!("'remote-{scheme}' is not a git command")) || said.contains("find remote helper") {
        return anyhow!("git has no remote helper for {scheme}:// addresses; install git-remote-{scheme} on the PATH");
    }
    if said.contains("'lfs' is not a git command") {
        return anyhow!("git-lfs is not installed on the runner's host");
    }
    anyhow!(said)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_race_is_not_a_refusal() {
        let table = "To x\n!\ta:refs/heads/main\t[remote rejected] (failed to update ref)\nDone\n";
        let said = "remote: error: cannot lock ref 'refs/heads/main': is at 1 but expected 2";
        assert_eq!(judge_push(table, said), Some(Pushed::Stale));
    }

    #[test]
    fn no_part_of_a_password_survives_a_long_complaint_however_it_is_spelt() {
        let remote = Remote::new("https://ada:hunter!hunter@example.org/a.git").unwrap();
        for length in 540..600 {
            let stderr =
                format!("{}\nfailed at 'https://ada:hunter%21hunter@example.org/a.git/info/lfs'", "x".repeat(length));
            let output = Output { status: Default::default(), stdout: Vec::new(), stderr: stderr.into() };
            assert!(!failure(&remote, &output).to_string().contains("hun"));
        }
    }

    #[test]
    fn a_hooks_words_are_kept() {
        let table = "!\ta:refs/heads/main\t[remote rejected] (pre-receive hook declined)\n";
        let expected = Pushed::Refused("pre-receive hook declined: remote: frozen".into());
        assert_eq!(judge_push(table, "remote: frozen"), Some(expected));
    }

    #[test]
    fn a_dropped_connection_decides_nothing() {
        assert_eq!(judge_push("", "unable to access 'x': Connection refused"), None);
        assert_eq!(judge_push("!\ta:b\t[remote failure] (remote failed to report status)\n", ""), None);
    }
}
