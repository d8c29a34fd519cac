//! Getting the agent into a container that has little more than `sh`.
//!
//! The container's command waits on a named pipe. An exec uploads the agent and opens that gate, and the command
//! then becomes the agent, as process 1. The exec lives on as a relay to it.

use std::borrow::Cow;
use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flate2::Compression;
use flate2::write::GzEncoder;
use knotless_agent::protocol;
use knotless_agent::wire::{self, HEADER, Header};
use knotless_core::cause::Cause;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

use super::{Greeting, Pipe};
use crate::awake::{Stopwatch, timeout};

pub const AGENT_DIR: &str = "/.knotless";
pub const WORK_DIR: &str = "/work";
const EMBEDDED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent"));
const EMBEDDED_GZIPPED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.gz"));
const LACKS: &str = "knotless-lacks ";
/// For each exchange of the handshake.
const ANSWER_WITHIN: Duration = Duration::from_secs(15);
/// In which no more of the agent arrives.
const UPLOAD_SILENCE: Duration = Duration::from_secs(30);
pub const FOREIGN: &str = "the agent speaks another version of the protocol; rebuild the one given by --agent";

pub struct Agent {
    pub binary: Cow<'static, [u8]>,
    /// For an image that has `gzip`.
    gzipped: Cow<'static, [u8]>,
    /// As the node label `kubernetes.io/arch` has it.
    pub arch: &'static str,
}

impl Agent {
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let binary = match file {
            Some(file) => {
                std::fs::read(file).with_context(|| format!("cannot read --agent {}", file.display()))?.into()
            }
            None => Cow::Borrowed(EMBEDDED),
        };
        if binary.is_empty() && file.is_none() {
            bail!("this build has no agent, since it was not made for Linux\n  pass --agent FILE");
        }

        let arch = match binary.get(18..20).filter(|_| binary.starts_with(b"\x7fELF")) {
            Some([0x3e, 0]) => "amd64",
            Some([0xb7, 0]) => "arm64",
            Some([0x28, 0]) => "arm",
            Some([0x03, 0]) => "386",
            Some([0x15, 0]) => "ppc64le",
            Some([0, 0x16]) => "s390x",
            Some([0xf3, 0]) => "riscv64",
            _ => bail!("the agent (--agent) is not a Linux program for an architecture that Kubernetes knows"),
        };
        let gzipped = if file.is_some() { gzip(&binary)?.into() } else { Cow::Borrowed(EMBEDDED_GZIPPED) };
        Ok(Self { binary, gzipped, arch })
    }

    /// The script of each exec.
    ///
    /// The whole agent fits in the buffers on the way, so only the far end can tell that a slow upload moves. It does
    /// where the image has `sleep` and `wc`. The loop's own shell prints, so that nothing does once that has ended.
    pub fn relay_script(&self) -> String {
        let (size, gzipped) = (self.binary.len(), self.gzipped.len());
        format!(
            "cd {AGENT_DIR} || exit; if [ -x agent ]; then echo knotless-has-agent; exec ./agent relay {AGENT_DIR}; fi; \
             if command -v gzip >/dev/null; then echo knotless-wants-gzipped; size={gzipped} new=new$$; \
             else echo knotless-wants-agent; size={size} new=upload$$; fi; \
             while sleep 2 >/dev/null && got=$(wc -c <upload$$) && echo $got; do :; done 2>/dev/null & \
             head -c $size >upload$$; {{ kill $!; wait $!; }} 2>/dev/null; echo knotless-has-agent; \
             [ $new = upload$$ ] || gzip -d <upload$$ >$new || exit; \
             chmod 755 $new && exec ./$new install {AGENT_DIR} {size}"
        )
    }

    /// Takes a fresh exec of [`Self::relay_script`] as far as the agent's greeting.
    pub async fn connect(&self, mut pipe: Pipe) -> Result<Pipe, String> {
        match self.upload_if_wanted(&mut pipe).await {
            Ok(()) => greet(pipe).await,
            Err(error) => Err(pipe.explain(&error).await),
        }
    }

    async fn upload_if_wanted(&self, pipe: &mut Pipe) -> io::Result<()> {
        let wanted = match timeout(ANSWER_WITHIN, read_line(&mut pipe.read)).await??.as_str() {
            "knotless-has-agent" => return Ok(()),
            "knotless-wants-agent" => &self.binary,
            "knotless-wants-gzipped" => &self.gzipped,
            _ => return Err(io::Error::other("the stream ended before the container answered")),
        };
        // Nothing more may be sent before it has all: busybox's `head` reads ahead.
        tokio::try_join!(pipe.write.write_all(wanted), follow_upload(&mut pipe.read, UPLOAD_SILENCE)).map(drop)
    }
}

fn gzip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    io::Write::write_all(&mut encoder, bytes)?;
    encoder.finish()
}

async fn follow_upload(reports: &mut (impl AsyncBufRead + Unpin), silence: Duration) -> io::Result<()> {
    let (mut arrived, mut since) = (0, Stopwatch::start());
    loop {
        let line = timeout(silence.saturating_sub(since.elapsed()), read_line(reports)).await;
        let line = line.map_err(|_| io::Error::other("the upload of the agent has stalled"))??;
        match line.parse() {
            Ok(now) if now > arrived => (arrived, since) = (now, Stopwatch::start()),
            Ok::<u32, _>(_) if since.elapsed() < silence => {}
            _ if line == "knotless-has-agent" => return Ok(()),
            _ => return Err(io::Error::other("the upload of the agent was cut short")),
        }
    }
}

async fn read_line(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<String> {
    let mut line = String::new();
    input.take(64).read_line(&mut line).await?;
    Ok(line.trim().to_owned())
}

pub async fn greet(mut pipe: Pipe) -> Result<Pipe, String> {
    match timeout(ANSWER_WITHIN, read_greeting(&mut pipe)).await.flatten() {
        Ok(greeting) => {
            pipe.greeting = greeting;
            Ok(pipe)
        }
        Err(error) => Err(pipe.explain(&error).await),
    }
}

async fn read_greeting(pipe: &mut Pipe) -> io::Result<Option<Greeting>> {
    let foreign = || wire::invalid(FOREIGN);
    let version = match read_header(pipe).await? {
        Header::Hello { version: 1 } => return Ok(None),
        Header::Hello { version: version @ 2.. } if version <= protocol::VERSION.into() => version as u32,
        _ => return Err(foreign()),
    };
    match (read_header(pipe).await?, read_header(pipe).await?) {
        (Header::NextCommand(next_command), Header::FirstEvent(first_event)) => {
            Ok(Some(Greeting { version, next_command, first_event }))
        }
        _ => Err(foreign()),
    }
}

async fn read_header(pipe: &mut Pipe) -> io::Result<Header> {
    let mut header = [0; HEADER];
    pipe.read.read_exact(&mut header).await?;
    Header::decode(header)
}

/// The container's own script. Kubernetes rewrites `$$` and `$(`, so it has neither.
///
/// As process 1 it inherits every orphan, and the end of one interrupts busybox's wait at the gate.
pub fn container_script(patience: Duration) -> String {
    format!(
        "for tool in mkfifo head chmod; do command -v $tool >/dev/null || {{ echo {LACKS}$tool >&2; exit 127; }}; done; \
         cd {AGENT_DIR} && mkfifo gate || exit; tries=; until read line 2>/dev/null <gate; do tries=x$tries; \
         [ ${{#tries}} -lt 999 ] || {{ echo cannot wait on a named pipe >&2; exit 1; }}; done; \
         exec ./agent serve {AGENT_DIR} {WORK_DIR} {}",
        patience.as_secs()
    )
}

/// From what a container said as it ended, or its runtime as it failed to start it.
pub fn missing_tool(image: &str, message: &str) -> Option<Cause> {
    let no_shell = message.contains("\"sh\"") || message.contains("`sh`");
    let tool = match message.split_once(LACKS) {
        Some((_, rest)) => rest.split_whitespace().next()?,
        None if no_shell && message.contains("not found") => "sh",
        None => return None,
    };
    Some(Cause::MissingTool { image: image.to_owned(), tool: tool.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn greeted(headers: Vec<Header>) -> Result<Pipe, String> {
        let bytes: Vec<u8> = headers.into_iter().flat_map(Header::encode).collect();
        greet(Pipe::new(io::Cursor::new(bytes), tokio::io::sink(), async |_| {})).await
    }

    #[tokio::test]
    async fn the_first_releases_agent_is_accepted_as_one_that_cannot_be_resumed() {
        let mut pipe = greeted(vec![Header::Hello { version: 1 }, Header::Ack { consumed: 0 }]).await.unwrap();

        assert!(pipe.greeting.is_none());
        assert!(matches!(read_header(&mut pipe).await.unwrap(), Header::Ack { .. }));
    }

    #[tokio::test]
    async fn an_upload_whose_far_end_only_repeats_itself_has_stalled() {
        let (near, mut far) = tokio::io::duplex(64);
        tokio::spawn(async move { while far.write_all(b"4096\n").await.is_ok() {} });

        assert!(follow_upload(&mut tokio::io::BufReader::new(near), Duration::from_millis(20)).await.is_err());
    }

    #[tokio::test]
    async fn the_agent_arrives_whole_with_gzip_and_without() {
        let program = b"#!/bin/sh\necho arrived\n";
        let agent = Agent { binary: program.into(), gzipped: gzip(program).unwrap().into(), arch: "" };
        for tools in [&["head", "chmod"][..], &["head", "chmod", "gzip"]] {
            let dir = tempfile::tempdir().unwrap();
            for tool in tools {
                let found = std::env::split_paths(&std::env::var_os("PATH").unwrap())
                    .map(|folder| folder.join(tool))
                    .find(|path| path.exists());
                std::os::unix::fs::symlink(found.unwrap(), dir.path().join(tool)).unwrap();
            }
            let script = agent.relay_script().replace(AGENT_DIR, dir.path().to_str().unwrap());
            let mut shell = tokio::process::Command::new("/bin/sh");
            let mut pipe = Pipe::through(shell.env("PATH", dir.path()).args(["-c", &script])).unwrap();

            agent.upload_if_wanted(&mut pipe).await.unwrap();

            assert_eq!(read_line(&mut pipe.read).await.unwrap(), "arrived");
            let is_unpacked = |path: std::path::PathBuf| path.file_name().unwrap().to_string_lossy().starts_with("new");
            assert_eq!(crate::util::entries(dir.path()).any(is_unpacked), tools.contains(&"gzip"));
        }
    }

    #[tokio::test]
    async fn a_newer_agent_is_refused() {
        let refusal = greeted(vec![Header::Hello { version: u64::from(protocol::VERSION) + 1 }]).await.err();

        assert!(refusal.unwrap().contains("another version of the protocol"));
    }
}
