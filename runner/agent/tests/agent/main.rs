//! The real agent as a child process, with the test in the runner's place.

mod artifacts;
mod caches;
mod conversation;
mod steps;
mod trees;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command as Process, Stdio};
use std::time::Duration;

use knotless_agent::protocol::{Command, Ending, Event, Inbound, Outbound, Packed, Setup, Step};
use knotless_agent::wire::{self, CHUNK, HEADER, Header, Outbox};

struct Agent {
    child: Child,
    outbox: Outbox,
    /// The checkout.
    dir: tempfile::TempDir,
    _own: tempfile::TempDir,
}

impl Agent {
    fn start(patience: &str) -> Self {
        Self::start_with(patience, |_, _| {})
    }

    /// `prepare` is also given the checkout.
    fn start_with(patience: &str, prepare: impl FnOnce(&mut Process, &Path)) -> Self {
        Self::launch(patience, Setup::default(), prepare)
    }

    fn set_up(setup: Setup) -> Self {
        Self::launch("60", setup, |_, _| {})
    }

    fn launch(patience: &str, setup: Setup, prepare: impl FnOnce(&mut Process, &Path)) -> Self {
        let (dir, own) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let mut process = Process::new(env!("CARGO_BIN_EXE_knotless-agent"));
        prepare(&mut process, dir.path());
        process.arg("stdio").args([own.path(), dir.path()]).arg(patience).stdin(Stdio::piped()).stdout(Stdio::piped());
        // Each says as it ends that its runner is gone.
        process.stderr(Stdio::null());
        let mut agent = Self { child: process.spawn().unwrap(), outbox: Outbox::default(), dir, _own: own };
        agent.send(&Command::Prepare(setup));
        agent
    }

    fn send(&mut self, command: &Command) {
        self.outbox.push(command);
        self.flush();
    }

    fn flush(&mut self) {
        while let Some(frame) = self.outbox.next_unsent() {
            self.child.stdin.as_ref().unwrap().write_all(&frame).unwrap();
        }
    }

    fn step(&mut self, index: u32, script: &str, seconds: u64) {
        let timeout = Duration::from_secs(seconds);
        self.send(&Command::Run(Step {
            index,
            script: script.into(),
            timeout,
            secrets: Vec::new(),
            always: false,
            env: Vec::new(),
        }));
    }

    /// Only what it reads is acknowledged.
    fn next(&mut self) -> Event {
        let (stdout, mut header) = (self.child.stdout.as_mut().unwrap(), [0; HEADER]);
        loop {
            stdout.read_exact(&mut header).unwrap();
            if let Header::Message { number, length } = Header::decode(header).unwrap() {
                let mut body = vec![0; length];
                stdout.read_exact(&mut body).unwrap();
                // An agent that has ended reads no more.
                let _ = self.child.stdin.as_ref().unwrap().write_all(&Header::Ack { consumed: number + 1 }.encode());
                return wire::decode(&body).unwrap();
            }
        }
    }

    /// Gives its notes.
    fn unpack(&mut self, what: Inbound, archive: &[u8]) -> Result<Vec<String>, String> {
        self.send(&Command::Unpack(what));
        archive.chunks(CHUNK).for_each(|chunk| self.send(&Command::Chunk(chunk.to_vec())));
        self.send(&Command::End);
        let mut notes = Vec::new();
        loop {
            match self.next() {
                Event::Note(note) => notes.push(note),
                Event::Unpacked(result) => return result.map(|()| notes),
                other => panic!("{other:?}"),
            }
        }
    }

    /// Also gives the archive and the notes.
    fn pack(&mut self, what: Outbound) -> (Packed, Vec<u8>, Vec<String>) {
        self.send(&Command::Pack { what, limit: u64::MAX });
        let (mut archive, mut notes) = (Vec::new(), Vec::new());
        loop {
            match self.next() {
                Event::Note(note) => notes.push(note),
                Event::Chunk(bytes) => archive.extend(bytes),
                Event::Packed(packed) => return (packed, archive, notes),
                other => panic!("{other:?}"),
            }
        }
    }

    /// A commit with these files, each given with its content.
    fn check_out(&mut self, files: &[(String, String)]) -> Vec<String> {
        let mut tracked = BTreeMap::<&Path, String>::new();
        for (name, content) in files {
            for path in Path::new(name).ancestors().filter(|path| *path != Path::new("")) {
                *tracked.entry(path).or_default() += content;
            }
        }
        let listing: String = tracked.iter().map(|(path, id)| format!("{id}\t{}\0", path.display())).collect();
        let index = [&b"DIRC\0\0\0\x02"[..], &[0; 24]].concat();
        let mut entries = vec![
            ("listing", Some(listing.as_bytes())),
            (".git", None),
            (".git/config", Some(b"")),
            (".git/index", Some(&index)),
        ];
        let content =
            |path| files.iter().find(|(name, _)| Path::new(name) == path).map(|(_, content)| content.as_bytes());
        entries.extend(tracked.keys().map(|path| (path.to_str().unwrap(), content(*path))));

        let mut archive = tar::Builder::new(Vec::new());
        for (name, content) in entries {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(content.map_or(tar::EntryType::Directory, |_| tar::EntryType::Regular));
            header.set_mode(0o777);
            header.set_size(content.unwrap_or_default().len() as u64);
            archive.append_data(&mut header, name, content.unwrap_or_default()).unwrap();
        }
        self.unpack(Inbound::Checkout, &zstd::encode_all(&archive.into_inner().unwrap()[..], 1).unwrap()).unwrap()
    }

    /// Runs a step, and gives how it ended and what it wrote.
    fn run(&mut self, script: &str) -> (Ending, String) {
        self.step(0, script, 60);
        let (ending, output) = self.finish();
        (ending, String::from_utf8(output).unwrap())
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    /// How the step ended, and all that it wrote.
    fn finish(&mut self) -> (Ending, Vec<u8>) {
        let mut output = Vec::new();
        loop {
            match self.next() {
                Event::Output(bytes) => output.extend(bytes),
                Event::Exited(exit) => return (exit.ending, output),
                _ => {}
            }
        }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        self.child.wait().unwrap();
    }
}
