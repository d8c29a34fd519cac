//! Reading many objects through one git process.
//!
//! Git says `missing` both of a path that a commit does not have and of an object that is lost. So it is asked only
//! for ids, and paths are followed here, where the two can be told apart.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use knotless_core::oid::Oid;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::Mutex;

use super::health::Damage;
use crate::git::Git;

const MAX_TREE: usize = 16 << 20;
const MAX_COMMIT: usize = 1 << 20;
const MAX_LINK: usize = 4096;
/// Symbolic links in one path, or tags of tags.
const MAX_HOPS: usize = 40;

/// The process starts with the first read, and ends with [`Objects::close`] or a drop.
pub struct Objects {
    git: Git,
    process: Mutex<Option<Process>>,
}

pub struct Object {
    pub kind: String,
    pub bytes: Vec<u8>,
}

pub struct Commit {
    pub tree: Oid,
    pub parents: Vec<Oid>,
    /// Its committer's, in seconds since 1970.
    pub time: u64,
    pub message: Vec<u8>,
}

pub struct TreeEntry {
    pub name: String,
    pub oid: Oid,
    kind: EntryKind,
}

#[derive(Clone, Copy, PartialEq)]
enum EntryKind {
    File,
    Folder,
    Link,
    /// Its object is another repository's.
    Submodule,
}

impl TreeEntry {
    pub fn is_link(&self) -> bool {
        self.kind == EntryKind::Link
    }
}

impl Objects {
    pub fn new(git: &Git) -> Self {
        Self { git: git.clone(), process: Mutex::default() }
    }

    pub async fn close(&self) {
        *self.process.lock().await = None;
    }

    pub fn close_if_unused(&self) {
        if let Ok(mut process) = self.process.try_lock() {
            *process = None;
        }
    }

    /// `None` if it is not here. An object larger than `limit` gives `limit + 1` bytes.
    pub async fn find(&self, oid: &Oid, limit: usize) -> Result<Option<Object>> {
        let mut slot = self.process.lock().await;
        // Taken out meanwhile, so that a read that fails or is dropped cannot leave half an answer for the next.
        let mut process = match slot.take() {
            Some(process) => process,
            None => Process::start(&self.git)?,
        };

        let answer = tokio::select! {
            biased;
            Some(damage) = first_error(&mut process.stderr) => bail!(damage),
            answer = ask(&mut process.stdin, &mut process.stdout, oid, limit) => answer,
        };
        if matches!(answer, Ok(Some(_))) {
            *slot = Some(process);
        } else if let Some(damage) = process.finish().await {
            bail!(damage);
        }
        answer
    }

    /// For an object that ought to be here.
    pub async fn get(&self, oid: &Oid, limit: usize) -> Result<Object> {
        self.find(oid, limit).await?.with_context(|| format!("{oid} is not in the mirror"))
    }

    /// `None` if it is no commit.
    pub async fn commit(&self, oid: &Oid) -> Result<Option<Commit>> {
        Ok(self.get(oid, MAX_COMMIT).await?.into_commit())
    }

    /// `None` for a blob.
    pub async fn tree_of(&self, root: &Oid) -> Result<Option<Oid>> {
        let mut oid = root.clone();
        for _ in 0..MAX_HOPS {
            let object = self.get(&oid, 100).await?;
            match object.kind.as_str() {
                "tree" => return Ok(Some(oid)),
                "commit" => return Ok(object.first_id()),
                "tag" => oid = object.first_id().context("a tag names no object")?,
                _ => break,
            }
        }
        Ok(None)
    }

    /// What `path` leads to in a commit or a tree, through any symbolic links that stay within it.
    pub async fn entry(&self, root: &Oid, path: &str) -> Result<Option<TreeEntry>> {
        let Some(top) = self.tree_of(root).await? else { return Ok(None) };
        let reversed = |path: &str| path.rsplit('/').map(str::to_owned).collect::<Vec<_>>();
        let mut ahead = reversed(path);
        let mut walked = vec![TreeEntry { name: String::new(), oid: top, kind: EntryKind::Folder }];
        let mut links = 0;

        while let Some(name) = ahead.pop() {
            let Some(folder) = walked.last().filter(|last| last.kind == EntryKind::Folder) else { return Ok(None) };
            match name.as_str() {
                "" | "." => {}
                ".." => drop(walked.pop()),
                name => {
                    let tree = self.listed(&folder.oid, MAX_TREE).await?;
                    let found = tree.raw_entries(&folder.oid).find(|raw| raw.name == name.as_bytes());
                    let Some(entry) = found.and_then(RawEntry::parse) else { return Ok(None) };
                    if entry.kind != EntryKind::Link {
                        walked.push(entry);
                        continue;
                    }

                    let target = self.listed(&entry.oid, MAX_LINK).await?.bytes;
                    links += 1;
                    if links > MAX_HOPS || target.starts_with(b"/") {
                        return Ok(None);
                    }
                    ahead.extend(reversed(&String::from_utf8_lossy(&target)));
                }
            }
        }
        Ok(walked.pop().filter(|entry| entry.kind != EntryKind::Submodule))
    }

    /// `None` where `path` is no file.
    pub async fn file(&self, root: &Oid, path: &str, limit: usize) -> Result<Option<Vec<u8>>> {
        match self.entry(root, path).await? {
            Some(entry) => self.content(&entry, limit).await,
            None => Ok(None),
        }
    }

    /// `None` where it is no file.
    pub async fn content(&self, entry: &TreeEntry, limit: usize) -> Result<Option<Vec<u8>>> {
        match entry.kind {
            EntryKind::File => Ok(Some(self.listed(&entry.oid, limit).await?.bytes)),
            _ => Ok(None),
        }
    }

    /// Empty where `path` is no folder.
    pub async fn folder(&self, root: &Oid, path: &str) -> Result<Vec<TreeEntry>> {
        let Some(folder) = self.entry(root, path).await?.filter(|entry| entry.kind == EntryKind::Folder) else {
            return Ok(Vec::new());
        };
        Ok(self.listed(&folder.oid, MAX_TREE).await?.raw_entries(&folder.oid).filter_map(RawEntry::parse).collect())
    }

    /// For an object that another one here names.
    async fn listed(&self, oid: &Oid, limit: usize) -> Result<Object> {
        self.find(oid, limit).await?.ok_or_else(|| Damage(format!("the object {oid} is missing")).into())
    }
}

impl Object {
    fn into_commit(mut self) -> Option<Commit> {
        let tree = self.first_id().filter(|_| self.kind == "commit")?;
        let end = self.bytes.windows(2).position(|pair| pair == b"\n\n").map_or(self.bytes.len(), |end| end + 2);
        let message = self.bytes.split_off(end);

        let header = String::from_utf8_lossy(&self.bytes);
        let parents = header.lines().filter_map(|line| line.strip_prefix("parent ")?.parse().ok()).collect();
        let committer = header.lines().find(|line| line.starts_with("committer "));
        let time = committer.and_then(|line| line.rsplit('>').next()?.split_whitespace().next()?.parse().ok());
        Some(Commit { tree, parents, time: time.unwrap_or(0), message })
    }

    /// A commit's tree, or a tag's object.
    fn first_id(&self) -> Option<Oid> {
        let word = self.bytes.split(|byte| b" \n".contains(byte)).nth(1)?;
        str::from_utf8(word).ok()?.parse().ok()
    }

    fn raw_entries(&self, own_id: &Oid) -> impl Iterator<Item = RawEntry<'_>> + use<'_> {
        let width = own_id.as_str().len() / 2;
        let mut rest = if self.kind == "tree" { &self.bytes[..] } else { &[] };
        std::iter::from_fn(move || {
            let (mode, after) = rest.split_at(rest.iter().position(|&byte| byte == b' ')? + 1);
            let (name, after) = after.split_at(after.iter().position(|&byte| byte == 0)?);
            let (id, after) = after[1..].split_at_checked(width)?;
            rest = after;
            Some(RawEntry { mode, name, id })
        })
    }
}

struct RawEntry<'a> {
    mode: &'a [u8],
    name: &'a [u8],
    id: &'a [u8],
}

impl RawEntry<'_> {
    fn parse(self) -> Option<TreeEntry> {
        let kind = match u32::from_str_radix(str::from_utf8(self.mode).ok()?.trim_end(), 8).ok()? & 0o170_000 {
            0o040_000 => EntryKind::Folder,
            0o100_000 => EntryKind::File,
            0o120_000 => EntryKind::Link,
            _ => EntryKind::Submodule,
        };
        Some(TreeEntry {
            name: String::from_utf8_lossy(self.name).into_owned(),
            oid: hex::encode(self.id).parse().ok()?,
            kind,
        })
    }
}

struct Process {
    _child: Child,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    stderr: Lines<BufReader<ChildStderr>>,
}

impl Process {
    fn start(git: &Git) -> Result<Self> {
        let mut child = git.call(["cat-file", "--batch"]).spawn()?;
        let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            bail!("git has no pipes")
        };
        Ok(Self { _child: child, stdin, stdout: BufReader::new(stdout), stderr: BufReader::new(stderr).lines() })
    }

    /// Ends it, to be sure of having all that it had to say.
    async fn finish(mut self) -> Option<Damage> {
        drop(self.stdin);
        drop(self.stdout);
        tokio::time::timeout(Duration::from_secs(10), first_error(&mut self.stderr)).await.ok()?
    }
}

async fn first_error(stderr: &mut Lines<BufReader<ChildStderr>>) -> Option<Damage> {
    loop {
        let line = stderr.next_line().await.ok()??;
        if line.starts_with("error: ") || line.starts_with("fatal: ") && line.contains("corrupt") {
            return Some(Damage(knotless_core::text::line(&line, 600)));
        }
    }
}

async fn ask(
    stdin: &mut ChildStdin,
    stdout: &mut BufReader<ChildStdout>,
    oid: &Oid,
    limit: usize,
) -> Result<Option<Object>> {
    stdin.write_all(format!("{oid}\n").as_bytes()).await.context("git cat-file has ended")?;
    let mut header = String::new();
    stdout.read_line(&mut header).await?;
    let (kind, size) = match header.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "missing"] => return Ok(None),
        [_, kind, size] => (kind.to_owned(), size.parse::<u64>()?),
        _ => bail!("git cannot read the object {oid}"),
    };

    let kept = size.min(limit as u64 + 1);
    let mut bytes = vec![0; kept as usize];
    stdout.read_exact(&mut bytes).await?;

    let rest = size - kept + 1;
    if tokio::io::copy(&mut stdout.take(rest), &mut tokio::io::sink()).await? < rest {
        bail!("git cannot read the object {oid}");
    }
    Ok(Some(Object { kind, bytes }))
}
