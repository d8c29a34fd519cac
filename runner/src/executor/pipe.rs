//! One stream to a sandbox.

use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

use crate::util::lock;

pub struct Pipe {
    pub read: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    pub write: Box<dyn AsyncWrite + Send + Unpin>,
    /// The first release's agent gives none, and its runs cannot be resumed.
    pub greeting: Option<Greeting>,
    diagnostics: Diagnostics,
    /// Whatever carries the stream ends with it.
    carriers: JoinSet<()>,
}

/// Where the conversation with an agent stands.
#[derive(Clone, Copy)]
pub struct Greeting {
    /// Of the protocol. 3 brought `origin` and layers, and 4 a step's `env` and services.
    pub version: u32,
    pub next_command: u64,
    /// The oldest that it still has.
    pub first_event: u64,
}

/// What the far end says beside the stream. It only ever explains a failure, and never proves a success.
#[derive(Clone, Default)]
pub struct Diagnostics(Arc<Mutex<Vec<u8>>>);

impl Diagnostics {
    pub fn add(&self, bytes: &[u8]) {
        let mut kept = lock(&self.0);
        let room = 2048 - kept.len();
        kept.extend(bytes.iter().take(room));
    }
}

impl Pipe {
    pub fn new<F: Future<Output = ()> + Send + 'static>(
        read: impl AsyncRead + Send + Unpin + 'static,
        write: impl AsyncWrite + Send + Unpin + 'static,
        carrier: impl FnOnce(Diagnostics) -> F,
    ) -> Self {
        let diagnostics = Diagnostics::default();
        let mut carriers = JoinSet::new();
        carriers.spawn(carrier(diagnostics.clone()));
        Self { read: BufReader::new(Box::new(read)), write: Box::new(write), greeting: None, diagnostics, carriers }
    }

    /// Through a command's standard input and output. The command is killed with the pipe.
    pub fn through(command: &mut Command) -> io::Result<Self> {
        // Its own group, so that a Ctrl-C meant for the runner does not cut the stream.
        let (mut pipe, mut child) = Self::to_child(command.kill_on_drop(true).process_group(0))?;
        pipe.carriers.spawn(async move { drop(child.wait().await) });
        Ok(pipe)
    }

    pub fn to_child(command: &mut Command) -> io::Result<(Self, Child)> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(stdin), Some(stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let pipe = Self::new(stdout, stdin, async move |diagnostics: Diagnostics| {
            let mut buffer = [0; 512];
            while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
                diagnostics.add(&buffer[..length]);
            }
        });
        Ok((pipe, child))
    }

    /// The far end's own words for a failure, if it has any.
    pub async fn explain(mut self, error: &io::Error) -> String {
        let _ = tokio::time::timeout(Duration::from_millis(300), self.carriers.join_next()).await;
        let said = String::from_utf8_lossy(&lock(&self.diagnostics.0)).trim().to_owned();
        if said.is_empty() { error.to_string() } else { said }
    }
}
