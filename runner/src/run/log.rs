//! A check's log on disk. Within its limit it keeps the output's start and its end.

use std::fs::{File, OpenOptions};
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use knotless_core::check::Check;
use knotless_core::units::show_size;
use serde::{Deserialize, Serialize};

/// Room for the line that says what was left out, and for the verdict.
const RESERVE: u64 = 1536;

pub struct Log {
    pub files: Arc<LogFiles>,
    mark: LogMark,
}

pub struct LogFiles {
    head: File,
    /// A ring of what comes after the first half, appended when the log is closed.
    tail: File,
}

/// How far a log has been written.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LogMark {
    limit: u64,
    /// All that has been written, dropped bytes too.
    length: u64,
    at_line_start: bool,
}

impl LogFiles {
    pub fn sync(&self) -> io::Result<()> {
        self.head.sync_data().and(self.tail.sync_data())
    }
}

impl LogMark {
    /// The length of the log's file, until it is closed.
    pub fn in_file(&self) -> u64 {
        self.length.min(self.head_size())
    }

    fn head_size(&self) -> u64 {
        self.limit / 2
    }

    fn tail_size(&self) -> u64 {
        self.limit / 2 - RESERVE
    }

    fn beyond_head(&self) -> u64 {
        self.length - self.in_file()
    }
}

impl Log {
    /// Only a log whose ring has a name, `tail`, can be opened again.
    pub fn create(path: &Path, tail: Option<&Path>, limit: u64) -> io::Result<Self> {
        let head = File::create(path)?;
        let tail = match tail {
            Some(tail) => OpenOptions::new().create(true).truncate(true).read(true).write(true).open(tail)?,
            None => tempfile::tempfile_in(path.parent().unwrap_or(path))?,
        };
        Ok(Self { files: Arc::new(LogFiles { head, tail }), mark: LogMark { limit, length: 0, at_line_start: true } })
    }

    /// Takes back all that was written after `mark`.
    pub fn reopen(path: &Path, tail: &Path, mark: LogMark) -> io::Result<Self> {
        let open = |path| OpenOptions::new().read(true).write(true).open(path);
        let (mut head, tail) = (open(path)?, open(tail)?);
        if head.metadata()?.len() < mark.in_file() || tail.metadata()?.len() < mark.beyond_head().min(mark.tail_size())
        {
            return Err(io::Error::other("its log is shorter than it was"));
        }
        head.set_len(mark.in_file())?;
        head.seek(io::SeekFrom::End(0))?;
        Ok(Self { files: Arc::new(LogFiles { head, tail }), mark })
    }

    pub fn mark(&self) -> LogMark {
        self.mark
    }

    /// After a failure it may be written to again.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(&last) = bytes.last() else { return Ok(()) };
        let (mut file, mark) = (&self.files.head, &mut self.mark);
        let (head, mut rest) = bytes.split_at((mark.head_size() - mark.in_file()).min(bytes.len() as u64) as usize);
        if let Err(error) = file.write_all(head) {
            // What did fit stays, so later lines start after it.
            mark.length = file.stream_position()?;
            mark.at_line_start = false;
            return Err(error);
        }
        mark.length += head.len() as u64;

        while !rest.is_empty() {
            let place = mark.beyond_head() % mark.tail_size();
            let (part, later) = rest.split_at((mark.tail_size() - place).min(rest.len() as u64) as usize);
            self.files.tail.write_all_at(part, place)?;
            mark.length += part.len() as u64;
            rest = later;
        }
        mark.at_line_start = last == b'\n';
        Ok(())
    }

    /// Returns where the line starts.
    pub fn note(&mut self, line: &str) -> io::Result<u64> {
        if !self.mark.at_line_start {
            self.write(b"\n")?;
        }
        let start = self.mark.length;
        self.write(format!("==> {line}\n").as_bytes()).map(|()| start)
    }

    /// Also moves the check's offsets to where their lines now are.
    pub fn close(self, check: &mut Check) -> io::Result<()> {
        let mut file = &self.files.head;
        let (head_size, tail_size, beyond) = (self.mark.head_size(), self.mark.tail_size(), self.mark.beyond_head());
        let dropped = beyond.saturating_sub(tail_size);
        if dropped > 0 {
            let marker = format!(
                "\n==> {} of output are left out here: the log is over its limit (--log-max)\n",
                show_size(dropped)
            );
            file.write_all(marker.as_bytes())?;
            for offset in check.log_offsets_mut().filter(|at| **at > head_size) {
                *offset = offset.saturating_sub(dropped).max(head_size) + marker.len() as u64;
            }
        }
        let (mut buffer, mut next) = (vec![0; 64 << 10], dropped);
        while next < beyond {
            let place = next % tail_size;
            let length = (beyond - next).min(tail_size - place).min(buffer.len() as u64);
            self.files.tail.read_exact_at(&mut buffer[..length as usize], place)?;
            file.write_all(&buffer[..length as usize])?;
            next += length;
        }
        Ok(())
    }
}

/// Ends a log with its check's verdict, unless a runner that was then killed has done so.
pub fn sign_off(path: &Path, check: &Check) -> io::Result<()> {
    let mut file = OpenOptions::new().create(true).read(true).append(true).open(path)?;
    let line = format!("==> {}: {}\n", check.status, check.reason);
    let length = file.metadata()?.len();
    let mut end = vec![0; length.min(line.len() as u64) as usize];
    let start = length - end.len() as u64;
    file.read_exact_at(&mut end, start)?;
    match end.last() {
        _ if end == line.as_bytes() => Ok(()),
        None | Some(b'\n') => file.write_all(line.as_bytes()),
        Some(_) => file.write_all(format!("\n{line}").as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use knotless_core::check::{CheckId, StepResult, StepStatus, Target};

    use super::*;

    fn written(pieces: impl Iterator<Item = String>) -> (String, u64) {
        let dir = tempfile::tempdir().unwrap();
        let mut log = Log::create(&dir.path().join("log"), None, 4096).unwrap();
        pieces.for_each(|piece| log.write(piece.as_bytes()).unwrap());
        closed(log, dir.path())
    }

    fn closed(mut log: Log, dir: &Path) -> (String, u64) {
        let log_offset = log.note("last").ok();
        let target = Target::push("main", &"0".repeat(40).parse().unwrap());
        let mut check =
            Check::queued(CheckId { target, workflow: "ci".into(), attempt: 1 }, &"ci".into(), crate::util::now());
        check.steps.push(StepResult { name: "last".into(), status: StepStatus::Success, duration_ms: 0, log_offset });
        log.close(&mut check).unwrap();
        (std::fs::read_to_string(dir.join("log")).unwrap(), check.steps[0].log_offset.unwrap())
    }

    #[test]
    fn a_log_that_is_opened_again_at_any_mark_ends_as_one_that_never_was() {
        let lines = || (0..1200).map(|number| format!("{number}\n"));
        for marked in (0..1200).step_by(37) {
            let dir = tempfile::tempdir().unwrap();
            let (path, tail) = (dir.path().join("log"), dir.path().join("tail"));
            let mut log = Log::create(&path, Some(&tail), 4096).unwrap();
            lines().take(marked).for_each(|line| log.write(line.as_bytes()).unwrap());
            let mark = log.mark();
            lines().skip(marked).for_each(|line| log.write(line.as_bytes()).unwrap());
            closed(log, dir.path());

            let mut log = Log::reopen(&path, &tail, mark).unwrap();
            lines().skip(marked).for_each(|line| log.write(line.as_bytes()).unwrap());

            assert_eq!(closed(log, dir.path()), written(lines()), "marked after {marked} lines");
        }
    }

    #[test]
    fn a_log_that_has_lost_its_end_is_not_opened_again() {
        let dir = tempfile::tempdir().unwrap();
        let (path, tail) = (dir.path().join("log"), dir.path().join("tail"));
        let mut log = Log::create(&path, Some(&tail), 4096).unwrap();
        log.write(b"one two").unwrap();

        std::fs::write(&path, "one").unwrap();

        assert!(Log::reopen(&path, &tail, log.mark()).is_err());
    }

    #[test]
    fn a_log_within_the_limit_is_whole() {
        let (text, _) = written(["x".repeat(2400)].into_iter());
        assert_eq!(text, "x".repeat(2400) + "\n==> last\n");
    }

    #[test]
    fn a_longer_one_keeps_its_start_and_its_end() {
        let (text, offset) = written((0..10_000).map(|number| format!("{number}\n")));
        assert!(text.len() <= 4096 && text.starts_with("0\n1\n") && text.contains("left out"));
        assert!(text.ends_with("9998\n9999\n==> last\n"));
        assert_eq!(&text[offset as usize..], "==> last\n");
    }
}
