//! The `git` command, which is used so that credentials and remote helpers just work.

mod patience;
mod remote;
mod transfer;
mod write;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use knotless_core::oid::Oid;
use knotless_core::units::show_duration;
use knotless_host::address::credentials;
use rustix::process::{Resource, Rlimit};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::mpsc;

pub use self::patience::Patience;
pub use self::remote::Remote;
pub use self::transfer::{Listing, PUSH_WITHIN};
pub use self::write::{Change, Draft, Start, identity};
use crate::util::{self, Group, pid};

const PATIENCE: Patience = Patience::Total(Duration::from_secs(600));
/// A small tree can name billions of files.
const MAX_OUTPUT: u64 = 256 << 20;

/// Housekeeping is the runner's to time, and the user's hooks and signing are not for its commits.
const SETTINGS: &str = "[core]\n\tbare = true\n\thooksPath = /dev/null\n\tattributesFile = /dev/null\n\tcompression = 1\n\
    [gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n[commit]\n\tgpgSign = false\n[push]\n\tgpgSign = false\n\
    \tfollowTags = false\n[i18n]\n\tcommitEncoding = UTF-8\n[log]\n\tshowSignature = false\n";

/// Git was stopped, for taking too long or for saying too much.
#[derive(Debug, thiserror::Error)]
pub enum Overrun {
    #[error("git gave no answer within {}", show_duration(*.0))]
    Time(Duration),
    #[error("git's output is larger than {} MiB", MAX_OUTPUT >> 20)]
    Output,
}

/// A repository on this machine.
#[derive(Clone)]
pub struct Git {
    pub dir: PathBuf,
    /// A person is there to answer git's questions.
    pub interactive: bool,
}

impl Git {
    /// Makes a bare repository of our own, or brings one's settings up to date.
    pub fn init(&self, sha256: bool) -> io::Result<()> {
        self.lay_out(sha256, SETTINGS, "ref: refs/heads/none")
    }

    /// By hand, since `git init` costs a process and copies the user's templates.
    pub fn lay_out(&self, sha256: bool, settings: &str, head: &str) -> io::Result<()> {
        for folder in ["objects/info", "objects/pack", "refs/heads", "refs/tags"] {
            util::private_dir(&self.dir.join(folder))?;
        }
        let format = match sha256 {
            true => "[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n",
            false => "[core]\n\trepositoryformatversion = 0\n",
        };
        for (name, text) in [("config", format!("{format}{settings}")), ("HEAD", format!("{head}\n"))] {
            if !fs::read_to_string(self.dir.join(name)).is_ok_and(|old| old == text) {
                fs::write(self.dir.join(name), text)?;
            }
        }
        Ok(())
    }

    /// Lets this repository read the objects of others, with no copy.
    pub fn borrow_from(&self, others: &[PathBuf]) -> io::Result<()> {
        let lines = others.iter().map(|other| [other.join("objects").as_os_str().as_bytes(), b"\n"].concat());
        fs::write(self.dir.join("objects/info/alternates"), lines.collect::<Vec<_>>().concat())?;
        // Without it git would look for the parents that a shallow clone lacks.
        let mut shallow = others.iter().map(|other| other.join("shallow")).filter(|file| file.exists());
        shallow.try_for_each(|file| fs::copy(file, self.dir.join("shallow")).map(drop))
    }

    pub fn call(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Call {
        Call::new(self.interactive, args).env("GIT_DIR", &self.dir)
    }

    /// With this folder as its working tree.
    pub fn call_in(&self, folder: &Path, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> io::Result<Call> {
        let mut call = self.call(args).env("GIT_DIR", std::path::absolute(&self.dir)?).env("GIT_WORK_TREE", ".");
        call.command.current_dir(folder);
        Ok(call)
    }
}

pub struct Call {
    command: Command,
    input: Vec<u8>,
    patience: Patience,
    max_file_size: Option<u64>,
    grouped: bool,
}

impl Call {
    /// In the working tree that holds `dir`, as a person would run it.
    pub fn within(dir: &Path, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut call = Self::new(true, args);
        call.command.current_dir(dir);
        call
    }

    fn new(interactive: bool, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut command = Command::new("git");
        command.args(args).env("LC_ALL", "C").env("GIT_NO_REPLACE_OBJECTS", "1").kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Set when we are started from a hook, and they would point git at that repository.
        let inherited = ["DIR", "WORK_TREE", "INDEX_FILE", "COMMON_DIR", "OBJECT_DIRECTORY", "QUARANTINE_PATH"];
        for name in inherited {
            command.env_remove(format!("GIT_{name}"));
        }
        if !interactive {
            // A group of its own is spared the terminal's Ctrl-C during a drain, and can be ended with its ssh.
            command.env("GIT_TERMINAL_PROMPT", "0").process_group(0);
        }
        Self { command, input: Vec::new(), patience: PATIENCE, max_file_size: None, grouped: !interactive }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// So that every runner gets the same result, and a commit's attributes can name none of this host's filters
    /// or merge drivers.
    pub fn without_user_config(mut self) -> Self {
        for name in ["GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS", "GIT_ATTR_SOURCE"] {
            self.command.env_remove(name);
        }
        self.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_ATTR_NOSYSTEM", "1")
    }

    pub fn input(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    /// For more than should pass through our memory.
    pub fn input_from(mut self, file: fs::File) -> Self {
        self.command.stdin(file);
        self
    }

    pub fn output_to(mut self, file: fs::File) -> Self {
        self.command.stdout(file);
        self
    }

    pub fn patience(mut self, patience: Patience) -> Self {
        self.patience = patience;
        self
    }

    /// Git dies rather than write a larger file. It holds for what git does once it has read its input.
    pub fn max_file_size(mut self, bytes: u64) -> Self {
        self.max_file_size = Some(bytes);
        self
    }

    /// With all three streams piped. It is killed when it is dropped.
    pub fn spawn(&mut self) -> Result<Child> {
        self.command.spawn().context("cannot start git, which must be installed")
    }

    /// Fails only if git could not be run to its end.
    pub async fn output(mut self) -> Result<Output> {
        let mut process = Group { child: self.spawn()?, is_its_own: self.grouped };
        let child = &mut process.child;
        if let Some(bytes) = self.max_file_size {
            limit_files(child, bytes);
        }

        let runs_out = self.patience.runs_out(child.id());
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let all = async {
            let ((), stdout, stderr) =
                tokio::try_join!(feed(stdin, &self.input), read_bounded(stdout), read_bounded(stderr))?;
            anyhow::Ok(Output { status: child.wait().await?, stdout, stderr })
        };
        tokio::select! {
            biased;
            output = all => output,
            limit = runs_out => Err(Overrun::Time(limit).into()),
        }
    }

    /// Passes its output on in pieces, for as long as the taker needs.
    pub async fn stream(mut self, pieces: &mpsc::Sender<Vec<u8>>, piece: usize) -> Result<()> {
        self.command.stderr(Stdio::null());
        let mut process = Group { child: self.spawn()?, is_its_own: self.grouped };
        let (stdin, mut stdout) =
            (process.child.stdin.take(), process.child.stdout.take().context("it has no output")?);
        let pass_on = async {
            loop {
                let mut bytes = Vec::with_capacity(piece);
                while bytes.len() < piece && stdout.read_buf(&mut bytes).await? > 0 {}
                if bytes.is_empty() {
                    return anyhow::Ok(());
                }
                pieces.send(bytes).await?;
            }
        };
        tokio::try_join!(feed(stdin, &self.input), pass_on)?;

        let status = process.child.wait().await?;
        ensure!(status.success(), "git ended with {status}");
        Ok(())
    }

    pub async fn bytes(self) -> Result<Vec<u8>> {
        let output = self.output().await?;
        if !output.status.success() {
            bail!("{}", complaint(&output));
        }
        Ok(output.stdout)
    }

    pub async fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes().await?).trim_end_matches('\n').to_owned())
    }

    pub async fn oid(self) -> Result<Oid> {
        Ok(self.text().await?.parse()?)
    }
}

fn limit_files(child: &Child, bytes: u64) {
    let Some(pid) = pid(child) else { return };

    // The signal for a file that is too large would leave a core file.
    for (resource, most) in [(Resource::Fsize, bytes), (Resource::Core, 0)] {
        // It fails only if git has ended, or its limit is lower already.
        let _ = rustix::process::prlimit(Some(pid), resource, Rlimit { current: Some(most), maximum: Some(most) });
    }
}

async fn feed(stdin: Option<ChildStdin>, input: &[u8]) -> Result<()> {
    if let Some(mut stdin) = stdin {
        // A git that stops reading says why in its status.
        let _ = stdin.write_all(input).await;
    }
    Ok(())
}

async fn read_bounded(stream: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream
        && stream.take(MAX_OUTPUT).read_to_end(&mut bytes).await? as u64 == MAX_OUTPUT
    {
        bail!(Overrun::Output);
    }
    Ok(bytes)
}

/// What git said, on one line and without its stock advice.
pub fn complaint(output: &Output) -> String {
    // Before it is cut short, which could leave half a password.
    let said = String::from_utf8_lossy(&output.stderr);
    let said: String =
        said.split_inclusive(char::is_whitespace).map(|word| word.replacen(credentials(word), "", 1)).collect();
    let advice = ["hint:", "Please make sure", "and the repository exists", "error: failed to push some refs"];
    let lines = said.lines().map(str::trim).filter(|line| !advice.iter().any(|start| line.starts_with(start)));
    let lines = lines.map(|line| line.trim_start_matches("fatal: ")).filter(|line| !matches!(*line, "" | "remote:"));
    let joined = knotless_core::text::line(&lines.collect::<Vec<_>>().join("; "), 600);
    if joined.is_empty() { format!("git ended with {}", output.status) } else { joined }
}
