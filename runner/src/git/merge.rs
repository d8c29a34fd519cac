//! Merges, squashes and questions about history, all without a working tree.

use anyhow::{Result, bail};
use knotless_core::oid::Oid;
use knotless_core::request::Author;

use super::{Git, complaint};

/// A small tree can name billions of files, and its repository's other work waits meanwhile.
const COMPARE_WITHIN: std::time::Duration = std::time::Duration::from_secs(20);

pub enum Merged {
    Tree(Oid),
    Conflicts(Vec<String>),
}

/// The committer of what the runner merges. It is the same everywhere, so that all runners build the same commit.
pub fn identity() -> Author {
    Author { name: "knotless-run".to_owned(), email: "knotless-run@invalid".to_owned() }
}

impl Git {
    pub async fn merge(&self, base: &Oid, head: &Oid) -> Result<Merged> {
        let call = self.call(["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"]);
        let output = call
            .args([base.as_str(), head.as_str()])
            .without_user_config()
            .patience(3 * COMPARE_WITHIN)
            .output()
            .await?;
        let mut fields = output.stdout.split(|&byte| byte == 0).map(String::from_utf8_lossy);
        // An unknown commit exits 1 as a conflict does, but prints no tree.
        match (fields.next().and_then(|tree| tree.parse().ok()), output.status.code()) {
            (Some(tree), Some(0)) => Ok(Merged::Tree(tree)),
            (Some(_), Some(1)) => {
                Ok(Merged::Conflicts(fields.filter(|file| !file.is_empty()).map(Into::into).collect()))
            }
            _ if complaint(&output).contains("unrelated histories") => {
                Ok(Merged::Conflicts(vec!["every file: the two share no history".to_owned()]))
            }
            _ => bail!("cannot merge (git 2.38 or later is needed): {}", complaint(&output)),
        }
    }

    /// The result depends on the arguments alone. `time` is in seconds since 1970.
    pub async fn commit(&self, tree: &Oid, parents: &[&Oid], message: &str, author: &Author, time: u64) -> Result<Oid> {
        let parents: String = parents.iter().map(|parent| format!("parent {parent}\n")).collect();
        let line = |Author { name, email }: &Author| format!("{} <{email}> {time} +0000", name.trim());
        let text =
            format!("tree {tree}\n{parents}author {}\ncommitter {}\n\n{message}", line(author), line(&identity()));
        self.call(["hash-object", "-w", "-t", "commit", "--stdin"]).input(text).oid().await
    }

    pub async fn commit_time(&self, commit: &Oid) -> Result<u64> {
        Ok(self.call(["log", "-1", "--format=%ct", commit.as_str()]).text().await?.parse().unwrap_or(0))
    }

    /// A rename counts as both of its paths.
    pub async fn changed(&self, from: &Oid, to: &Oid) -> Result<Vec<Vec<u8>>> {
        let call = self.call(["diff-tree", "-r", "-z", "--name-only", "--no-renames", from.as_str(), to.as_str()]);
        Ok(call
            .patience(COMPARE_WITHIN)
            .bytes()
            .await?
            .split(|&byte| byte == 0)
            .filter(|path| !path.is_empty())
            .map(Vec::from)
            .collect())
    }

    pub async fn merge_base(&self, one: &Oid, other: &Oid) -> Result<Option<Oid>> {
        let output = self.call(["merge-base", one.as_str(), other.as_str()]).output().await?;
        Ok(String::from_utf8_lossy(&output.stdout).trim().parse().ok())
    }

    /// The commit, in `tip`'s history since it parted from `head`, whose message ends with this line.
    pub async fn find_trailer(&self, tip: &Oid, head: &Oid, trailer: &str) -> Result<Option<Oid>> {
        let call = self.call(["log", "-z", "--format=%H %B", "--fixed-strings", &format!("--grep={trailer}")]);
        let found = call.args(["--ignore-missing", tip.as_str(), &format!("^{head}")]).text().await?;
        let landing = found.split('\0').find(|commit| commit.lines().last() == Some(trailer));
        Ok(landing.and_then(|commit| commit.split(' ').next()?.parse().ok()))
    }
}
