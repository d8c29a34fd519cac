//! Writing commits: of a tree that is there, or of any number of files through one git process.

use std::io::{self, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use knotless_core::oid::Oid;
use knotless_core::request::Author;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::process::ChildStdin;

use super::{Git, complaint};
use crate::util;

pub struct Draft<'a> {
    /// The local ref that is to hold the commit.
    pub name: &'a str,
    pub start: Start,
    pub message: &'a str,
    pub changes: &'a [Change],
}

pub enum Start {
    Empty,
    Parent(Oid),
    /// These files, with no history.
    Tree(Oid),
}

/// Paths are plain ASCII of our own making.
pub enum Change {
    /// A file or a folder, if it is there.
    Remove(String),
    Write(String, Vec<u8>),
    /// Part of a file, which is never held in memory.
    Copy {
        path: String,
        file: PathBuf,
        range: Range<u64>,
    },
}

/// The committer of what the runner merges. It is the same everywhere, so that all runners build the same commit.
pub fn identity() -> Author {
    Author { name: "knotless-run".to_owned(), email: "knotless-run@invalid".to_owned() }
}

impl Git {
    /// The result depends on the arguments alone. `time` is in seconds since 1970.
    pub async fn commit(&self, tree: &Oid, parents: &[&Oid], message: &str, author: &Author, time: u64) -> Result<Oid> {
        let parents: String = parents.iter().map(|parent| format!("parent {parent}\n")).collect();
        let line = |Author { name, email }: &Author| format!("{} <{email}> {time} +0000", name.trim());
        let text =
            format!("tree {tree}\n{parents}author {}\ncommitter {}\n\n{message}", line(author), line(&identity()));
        self.call(["hash-object", "-w", "-t", "commit", "--stdin"]).input(text).oid().await
    }

    pub async fn import(&self, draft: Draft<'_>) -> Result<Oid> {
        let mut child = self.call(["fast-import", "--quiet", "--force", "--done", "--depth=0"]).spawn()?;
        let stdin = BufWriter::new(child.stdin.take().context("git has no pipes")?);
        let (fed, output) = tokio::join!(feed(stdin, draft), child.wait_with_output());

        let output = output?;
        if !output.status.success() {
            bail!("{}{}", complaint(&output), fed.err().map(|error| format!(" ({error})")).unwrap_or_default());
        }
        String::from_utf8_lossy(&output.stdout).trim().parse().context("git fast-import did not name its commit")
    }

    pub async fn set_ref(&self, name: &str, oid: &Oid) -> Result<()> {
        self.call(["update-ref", name, oid.as_str()]).bytes().await.map(drop)
    }
}

async fn feed(mut out: BufWriter<ChildStdin>, Draft { name, start, message, changes }: Draft<'_>) -> io::Result<()> {
    let start = match start {
        Start::Empty => String::new(),
        Start::Parent(commit) => format!("from {commit}\n"),
        Start::Tree(tree) => format!("M 040000 {tree} \"\"\n"),
    };
    let committer = format!("committer knotless-run <> {} +0000", util::now().seconds());
    let head = format!("commit {name}\nmark :1\n{committer}\ndata {}\n{message}\n{start}", message.len());
    out.write_all(head.as_bytes()).await?;

    let add = |path: &str, length: u64| format!("M 100644 inline {path}\ndata {length}\n");
    for change in changes {
        match change {
            Change::Remove(path) => out.write_all(format!("D {path}\n").as_bytes()).await?,
            Change::Write(path, bytes) => {
                out.write_all(add(path, bytes.len() as u64).as_bytes()).await?;
                out.write_all(bytes).await?;
            }
            Change::Copy { path, file, range } => {
                let length = range.end - range.start;
                let mut file = tokio::fs::File::open(file).await?;
                file.seek(SeekFrom::Start(range.start)).await?;

                out.write_all(add(path, length).as_bytes()).await?;
                let mut part = BufReader::with_capacity(256 << 10, file.take(length));
                if tokio::io::copy_buf(&mut part, &mut out).await? < length {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
        }
    }

    out.write_all(b"\nget-mark :1\ndone\n").await?;
    out.flush().await
}
