//! Reading many objects through one git process.

use std::process::Stdio;

use anyhow::{Context, Result};
use knotless_core::oid::Oid;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};

use super::Git;

const MAX_TREE: usize = 16 << 20;

/// The process starts with the first read, and ends with [`Objects::close`] or a drop.
pub struct Objects {
    git: Git,
    process: Option<(Child, ChildStdin, BufReader<ChildStdout>)>,
}

pub struct Object {
    pub oid: Oid,
    pub kind: String,
    pub bytes: Vec<u8>,
}

pub struct TreeEntry {
    pub name: String,
    pub oid: Oid,
    pub is_link: bool,
}

impl Objects {
    pub fn new(git: &Git) -> Self {
        Self { git: git.clone(), process: None }
    }

    pub fn close(&mut self) {
        self.process = None;
    }

    /// `name` is such as `COMMIT:PATH`. An object larger than `limit` gives `limit + 1` bytes.
    pub async fn read(&mut self, name: &str, limit: usize) -> Result<Option<Object>> {
        if name.contains('\n') {
            return Ok(None);
        }
        // Taken out meanwhile, so that a read that fails or is dropped cannot leave half an answer for the next.
        let (child, mut stdin, mut stdout) = match self.process.take() {
            Some(process) => process,
            None => self.start()?,
        };
        stdin.write_all(format!("{name}\n").as_bytes()).await.context("git cat-file has ended")?;
        let mut header = String::new();
        anyhow::ensure!(stdout.read_line(&mut header).await? > 0, "git cannot read the object {name}");
        let mut words = header.split_whitespace();
        let parsed =
            (|| Some((words.next()?.parse().ok()?, words.next()?.to_owned(), words.next()?.parse::<u64>().ok()?)))();
        let mut object = None;
        if let Some((oid, kind, size)) = parsed {
            let kept = size.min(limit as u64 + 1);
            let mut bytes = vec![0; kept as usize];
            stdout.read_exact(&mut bytes).await?;
            tokio::io::copy(&mut (&mut stdout).take(size - kept + 1), &mut tokio::io::sink()).await?;
            object = Some(Object { oid, kind, bytes });
        } else if let Some(("symlink" | "dangling" | "loop" | "notdir", size)) = header.trim_end().split_once(' ') {
            tokio::io::copy(&mut (&mut stdout).take(size.parse::<u64>()? + 1), &mut tokio::io::sink()).await?;
        }
        self.process = Some((child, stdin, stdout));
        Ok(object)
    }

    pub async fn blob(&mut self, name: &str, limit: usize) -> Result<Option<Vec<u8>>> {
        Ok(self.read(name, limit).await?.filter(|object| object.kind == "blob").map(|object| object.bytes))
    }

    pub async fn resolve(&mut self, name: &str) -> Result<Option<Oid>> {
        Ok(self.read(name, 0).await?.map(|object| object.oid))
    }

    /// Empty where `name` is no tree.
    pub async fn tree(&mut self, name: &str) -> Result<Vec<TreeEntry>> {
        let Some(tree) = self.read(name, MAX_TREE).await?.filter(|object| object.kind == "tree") else {
            return Ok(Vec::new());
        };
        let (width, mut rest, mut entries) = (tree.oid.as_str().len() / 2, &tree.bytes[..], Vec::new());
        while let Some(end) = rest.iter().position(|&byte| byte == 0).filter(|end| end + width < rest.len()) {
            let label = String::from_utf8_lossy(&rest[..end]);
            let (mode, name) = label.split_once(' ').unwrap_or_default();
            let oid = hex::encode(&rest[end + 1..=end + width]).parse()?;
            entries.push(TreeEntry { name: name.to_owned(), oid, is_link: mode == "120000" });
            rest = &rest[end + 1 + width..];
        }
        Ok(entries)
    }

    fn start(&self) -> Result<(Child, ChildStdin, BufReader<ChildStdout>)> {
        let mut call = self.git.call(["cat-file", "--batch", "--follow-symlinks"]);
        call.command.stderr(Stdio::null());
        let mut child = call.spawn()?;
        let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).context("git has no pipes")?;
        Ok((child, stdin, BufReader::new(stdout)))
    }
}
