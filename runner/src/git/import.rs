//! Writing records: any number of files and commits through one git process.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use knotless_core::oid::Oid;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufWriter};
use tokio::process::ChildStdin;

use super::{Git, complaint};
use crate::util;

pub struct Draft {
    /// The local ref that is to hold the commit.
    pub name: &'static str,
    pub start: Start,
    pub message: String,
    /// By path, which is plain ASCII of our own making. `None` removes a file or a folder.
    pub changes: Vec<(String, Option<Content>)>,
}

pub enum Start {
    Empty,
    Parent(Oid),
    /// These files, with no history.
    Tree(Oid),
}

pub enum Content {
    Bytes(Vec<u8>),
    /// Part of a file, which is never held in memory.
    Slice(PathBuf, Range<u64>),
}

impl Git {
    /// Returns the commits in the drafts' order.
    pub async fn import(&self, drafts: &[Draft]) -> Result<Vec<Oid>> {
        let mut child = self.call(["fast-import", "--quiet", "--force", "--done", "--depth=0"]).spawn()?;
        let stdin = BufWriter::new(child.stdin.take().context("git has no pipes")?);
        let (fed, output) = tokio::join!(feed(stdin, drafts), child.wait_with_output());
        let output = output?;
        if !output.status.success() {
            bail!("{}{}", complaint(&output), fed.err().map(|error| format!(" ({error})")).unwrap_or_default());
        }
        let commits = String::from_utf8_lossy(&output.stdout).lines().map(str::parse).collect::<Result<Vec<_>, _>>()?;
        anyhow::ensure!(commits.len() == drafts.len(), "git fast-import did not name every commit");
        Ok(commits)
    }

    pub async fn import_one(&self, draft: Draft) -> Result<Oid> {
        Ok(self.import(&[draft]).await?.remove(0))
    }
}

async fn feed(mut out: BufWriter<ChildStdin>, drafts: &[Draft]) -> std::io::Result<()> {
    let time = util::now_ms() / 1000;
    for Draft { name, start, message, changes } in drafts {
        let start = match start {
            Start::Empty => String::new(),
            Start::Parent(commit) => format!("from {commit}\n"),
            Start::Tree(tree) => format!("M 040000 {tree} \"\"\n"),
        };
        let length = message.len();
        let head = format!(
            "commit {name}\nmark :1\ncommitter knotless-run <> {time} +0000\ndata {length}\n{message}\n{start}"
        );
        out.write_all(head.as_bytes()).await?;
        for (path, content) in changes {
            let add = |length: u64| format!("M 100644 inline {path}\ndata {length}\n");
            match content {
                None => out.write_all(format!("D {path}\n").as_bytes()).await?,
                Some(Content::Bytes(bytes)) => {
                    out.write_all(&[add(bytes.len() as u64).as_bytes(), bytes].concat()).await?
                }
                Some(Content::Slice(file, range)) => {
                    let mut file = tokio::fs::File::open(file).await?;
                    file.seek(std::io::SeekFrom::Start(range.start)).await?;
                    out.write_all(add(range.end - range.start).as_bytes()).await?;
                    let slice = file.take(range.end - range.start);
                    tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(256 << 10, slice), &mut out).await?;
                }
            }
        }
        out.write_all(b"\nget-mark :1\n").await?;
    }
    out.write_all(b"done\n").await?;
    out.flush().await
}
