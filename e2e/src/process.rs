//! Running a program, in the foreground or beside the test, and asserting on what it printed.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
pub use rustix::process::Signal;
use rustix::process::{Pid, PidfdFlags, kill_process, pidfd_open};

use crate::wait::{patience, wait_within};

/// Runs a command to its end, with `input` on its standard input.
#[track_caller]
pub fn run(command: &mut Command, input: &[u8]) -> Outcome {
    run_within(2 * patience(), command, input)
}

/// For a command that prepares a test by sheer work, such as packing or installing. Its time says how busy the machine
/// is and nothing of the product, so the limit only keeps a hang from lasting for ever.
#[track_caller]
pub fn run_heavy(command: &mut Command) -> Outcome {
    run_within(Duration::from_secs(3600), command, b"")
}

#[track_caller]
fn run_within(limit: Duration, command: &mut Command, input: &[u8]) -> Outcome {
    // Files, not pipes: a child that is left behind could hold a pipe open for ever.
    let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
    stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
    command.stdin(stdin).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
    let ended = ends_within(&mut child, limit);
    let _ = child.kill();
    let code = child.wait().unwrap().code();
    let outcome = Outcome { code, stdout: Text::of(stdout), stderr: Text::of(stderr) };
    assert!(ended, "{:?} did not end\n{outcome}", command.get_program());
    outcome
}

fn ends_within(child: &mut Child, limit: Duration) -> bool {
    if child.try_wait().unwrap().is_some() {
        return true;
    }
    let (process, limit) =
        (pidfd_open(Pid::from_child(child), PidfdFlags::empty()).unwrap(), limit.try_into().unwrap());
    retry_on_intr(|| poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&limit))).unwrap() > 0
}

pub struct Outcome {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: Text,
    pub stderr: Text,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// Standard output, trimmed, of a command that must have succeeded.
    #[track_caller]
    pub fn read(self) -> String {
        self.exits(0).stdout.trim().to_owned()
    }

    /// Both streams.
    pub fn output(&self) -> Text {
        Text(format!("{}{}", self.stdout.0, self.stderr.0))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit {:?}\n--- stdout\n{}\n--- stderr\n{}", self.code, self.stdout, self.stderr)
    }
}

/// Text that a user reads. Its assertions show it when they fail; a long one is shown by its two ends.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
pub struct Text(pub String);

impl Text {
    /// Asserts that each of `words` is there, in any case.
    #[track_caller]
    pub fn says(&self, words: &[&str]) -> &Self {
        assert!(self.has(words), "expected {words:?} in:\n{self}");
        self
    }

    #[track_caller]
    pub fn lacks(&self, words: &str) -> &Self {
        assert!(!self.contains(words), "did not expect {words:?} in:\n{self}");
        self
    }

    pub fn has(&self, words: &[&str]) -> bool {
        let text = self.to_lowercase();
        words.iter().all(|word| text.contains(&word.to_lowercase()))
    }

    /// How many lines hold all of `words`.
    pub fn lines_with(&self, words: &[&str]) -> usize {
        self.lines().filter(|line| Self((*line).to_owned()).has(words)).count()
    }

    /// What the steps printed: every line but the runner's own.
    pub fn step_lines(&self) -> Vec<&str> {
        self.lines().filter(|line| !line.starts_with("==> ")).collect()
    }

    pub fn from_file(path: &Path) -> Self {
        Self::of(File::open(path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display())))
    }

    fn of(mut file: File) -> Self {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        Self(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const END: usize = 6000;
        if self.len() <= 2 * END {
            return f.write_str(self);
        }
        let (head, tail) = (self.floor_char_boundary(END), self.floor_char_boundary(self.len() - END));
        write!(f, "{}\n[...]\n{}", &self[..head], &self[tail..])
    }
}

/// A program that runs beside the test, such as a runner. Dropping it stops it.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Both of its streams go to the file `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::options().create(true).append(true).open(&log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        Self { child: command.spawn().unwrap(), log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> Text {
        Text::from_file(&self.log)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for one line that holds all of `words`.
    #[track_caller]
    pub fn wait_for_log(&mut self, words: &[&str]) {
        self.wait_for_lines(1, words);
    }

    #[track_caller]
    pub fn wait_for_lines(&mut self, count: usize, words: &[&str]) {
        let found = wait_within(patience(), &format!("{count} log line(s) with {words:?}"), || {
            let running = self.is_running();
            let found = self.log().lines_with(words) >= count;
            if found || !running { Ok(found) } else { Err(String::new()) }
        });
        assert!(found, "it exited without logging {words:?}");
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "it has already exited");
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for it to exit, and gives its code.
    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        assert!(ends_within(&mut self.child, patience()), "it did not exit");
        self.child.wait().unwrap().code()
    }

    /// Sends SIGTERM, and asserts a clean exit.
    #[track_caller]
    pub fn stop(mut self) -> Text {
        self.signal(Signal::TERM);
        assert_eq!(self.wait(), Some(0));
        self.log()
    }

    #[track_caller]
    pub fn kill(mut self) {
        self.signal(Signal::KILL);
        self.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A runner drains on the first signal, and cancels on the second.
        for (signal, seconds) in [(Signal::TERM, 1), (Signal::TERM, 30), (Signal::KILL, 30)] {
            if self.is_running() {
                let _ = kill_process(Pid::from_child(&self.child), signal);
                ends_within(&mut self.child, Duration::from_secs(seconds));
            }
        }
    }
}
