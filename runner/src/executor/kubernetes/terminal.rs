//! An exec for a person: with a terminal, if they are at one.

use std::io::{IsTerminal, Write, stdin};
use std::thread;

use anyhow::{Context, Result, bail};
use futures::SinkExt;
use k8s_openapi::api::core::v1::Pod;
use knotless_host::paths::DEFAULT_NAMESPACE;
use kube::api::{AttachParams, ListParams, TerminalSize};
use kube::{Api, ResourceExt};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::Access;
use super::manifest::{CONTAINER, RUN};
use crate::executor::ClusterFlags;

pub async fn attach_terminal(flags: &ClusterFlags, sandbox: &str, command: [String; 3]) -> Result<bool> {
    let (access, of_context) = Access::open(flags).await?;
    let namespace = &flags.namespace.clone().or(of_context).unwrap_or_else(|| DEFAULT_NAMESPACE.to_owned());
    let pods = |client| Api::<Pod>::namespaced(client, namespace);
    let of_run = &ListParams::default().labels(&format!("{RUN}={sandbox}"));
    let found = access.call(|client| async move { pods(client).list(of_run).await }).await?;
    let Some(pod) = found.items.first().map(ResourceExt::name_any) else {
        bail!(
            "the namespace {namespace} has no pod of {sandbox}\n  it may have ended; or pass --namespace, --context or --executor docker"
        )
    };

    let is_terminal = stdin().is_terminal();
    let params = &AttachParams::default().container(CONTAINER).stdin(true).tty(is_terminal).stderr(!is_terminal);
    let (pod, command) = (&pod, &command);
    let mut exec = access.call(|client| async move { pods(client).exec(pod, command, params).await }).await?;
    let _raw = is_terminal.then(RawMode::enter).transpose()?;

    let (mut input, sizes) = (exec.stdin().context("the exec has no input")?, exec.terminal_size());
    let status = exec.take_status().context("the exec has no status")?;
    let mut typed = read_input();
    let pass_keys = async move {
        while let Some(bytes) = typed.recv().await {
            input.write_all(&bytes).await?;
        }
        input.shutdown().await
    };
    let mut resized = signal(SignalKind::window_change())?;
    let pass_sizes = async move {
        let Some(mut sizes) = sizes else { return };
        while let Ok(size) = termios::tcgetwinsize(stdin())
            && sizes.send(TerminalSize { width: size.ws_col, height: size.ws_row }).await.is_ok()
        {
            resized.recv().await;
        }
    };
    let upwards = async {
        let _ = tokio::join!(pass_keys, pass_sizes);
        std::future::pending().await
    };
    let downwards = async {
        tokio::join!(show(exec.stdout(), std::io::stdout()), show(exec.stderr(), std::io::stderr()), status).2
    };

    match tokio::select! { status = downwards => status, never = upwards => never } {
        Some(status) if status.status.as_deref() == Some("Success") => Ok(true),
        Some(status) if status.reason.as_deref() == Some("NonZeroExitCode") => Ok(false),
        Some(status) => bail!("cannot attach to {pod}: {}", status.message.unwrap_or_default()),
        None => bail!("the connection to {pod} was lost"),
    }
}

async fn show(from: Option<impl AsyncRead + Unpin>, mut to: impl Write) {
    let (Some(mut from), mut buffer) = (from, vec![0; 8 << 10]) else { return };
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        let _ = to.write_all(&buffer[..length]).and_then(|()| to.flush());
    }
}

/// Not Tokio's, whose read cannot be called off, and would take the keys that are meant for whatever comes next.
fn read_input() -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(1);
    thread::spawn(move || {
        let (stdin, mut buffer) = (stdin(), [0; 4096]);
        let pause = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
        loop {
            let is_ready = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&pause)).is_ok_and(|ready| ready > 0);
            if sender.is_closed() {
                return;
            }
            if is_ready {
                let Ok(length @ 1..) = rustix::io::read(&stdin, &mut buffer) else { return };
                let _ = sender.blocking_send(buffer[..length].to_vec());
            }
        }
    });
    receiver
}

/// The far terminal echoes, edits lines and makes signals, so this one must not.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Result<Self> {
        let before = termios::tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
