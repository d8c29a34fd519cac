//! A check's log on disk. The file only ever grows, and within its limit it keeps the output's start and its end.

use std::fs::{File, OpenOptions};
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use knotless_core::check::Check;
use knotless_core::units::show_size;

/// Room for the line that says what was left out, and for the verdict.
const RESERVE: u64 = 1536;

pub struct Log {
    file: File,
    /// A ring of what comes after the first half, appended when the log is closed. It has no name on disk.
    tail: File,
    head_size: u64,
    tail_size: u64,
    /// All that has been written, dropped bytes too.
    length: u64,
    at_line_start: bool,
}

impl Log {
    pub fn create(path: &Path, limit: u64) -> io::Result<Self> {
        let file = File::create(path)?;
        let tail = tempfile::tempfile_in(path.parent().unwrap_or(path))?;
        Ok(Self { file, tail, head_size: limit / 2, tail_size: limit / 2 - RESERVE, length: 0, at_line_start: true })
    }

    /// After a failure it may be written to again.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(&last) = bytes.last() else { return Ok(()) };
        let (head, mut rest) =
            bytes.split_at(self.head_size.saturating_sub(self.length).min(bytes.len() as u64) as usize);
        if let Err(error) = self.file.write_all(head) {
            // What did fit stays, so later lines start after it.
            self.length = self.file.stream_position()?;
            self.at_line_start = false;
            return Err(error);
        }
        self.length += head.len() as u64;

        while !rest.is_empty() {
            let place = (self.length - self.head_size) % self.tail_size;
            let (part, later) = rest.split_at((self.tail_size - place).min(rest.len() as u64) as usize);
            self.tail.write_all_at(part, place)?;
            self.length += part.len() as u64;
            rest = later;
        }
        self.at_line_start = last == b'\n';
        Ok(())
    }

    /// Returns where the line starts.
    pub fn note(&mut self, line: &str) -> io::Result<u64> {
        if !self.at_line_start {
            self.write(b"\n")?;
        }
        let start = self.length;
        self.write(format!("==> {line}\n").as_bytes()).map(|()| start)
    }

    /// Also moves the check's offsets to where their lines now are.
    pub fn close(mut self, check: &mut Check) -> io::Result<()> {
        let beyond = self.length.saturating_sub(self.head_size);
        let dropped = beyond.saturating_sub(self.tail_size);
        if dropped > 0 {
            let marker = format!(
                "\n==> {} of output are left out here: the log is over its limit (--log-max)\n",
                show_size(dropped)
            );
            self.file.write_all(marker.as_bytes())?;
            for offset in
                check.steps.iter_mut().filter_map(|step| step.log_offset.as_mut()).filter(|at| **at > self.head_size)
            {
                *offset = offset.saturating_sub(dropped).max(self.head_size) + marker.len() as u64;
            }
        }
        let (mut buffer, mut next) = (vec![0; 64 << 10], dropped);
        while next < beyond {
            let place = next % self.tail_size;
            let length = (beyond - next).min(self.tail_size - place).min(buffer.len() as u64);
            self.tail.read_exact_at(&mut buffer[..length as usize], place)?;
            self.file.write_all(&buffer[..length as usize])?;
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
        let mut log = Log::create(&dir.path().join("log"), 4096).unwrap();
        pieces.for_each(|piece| log.write(piece.as_bytes()).unwrap());
        let log_offset = log.note("last").ok();
        let target = Target::push("main", &"0".repeat(40).parse().unwrap());
        let mut check =
            Check::queued(CheckId { target, workflow: "ci".into(), attempt: 1 }, &"ci".into(), crate::util::now());
        check.steps.push(StepResult { name: "last".into(), status: StepStatus::Success, duration_ms: 0, log_offset });
        log.close(&mut check).unwrap();
        (std::fs::read_to_string(dir.path().join("log")).unwrap(), check.steps[0].log_offset.unwrap())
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
