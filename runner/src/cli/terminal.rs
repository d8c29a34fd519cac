//! The standard streams, which may be a terminal, a pipe that closes early, or a file.

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use anstyle::{AnsiColor, Style};
use knotless_core::check::Status;

use crate::ansi::Filter;

/// `println!` would panic under `| head`.
macro_rules! say {
    ($($words:tt)*) => { $crate::cli::terminal::write(format!("{}\n", format_args!($($words)*)).as_bytes()) };
}
pub(super) use say;

/// The same for standard error.
macro_rules! remark {
    ($($words:tt)*) => {{ let _ = std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("{}\n", format_args!($($words)*))); }};
}
pub(super) use remark;

static LOST: OnceLock<io::Error> = OnceLock::new();

/// A failure waits for [`ensure_written`]: the command still has its cleaning up to do.
pub fn write(bytes: &[u8]) {
    let mut out = io::stdout().lock();
    if let Err(error) = out.write_all(bytes).and_then(|()| out.flush()) {
        LOST.get_or_init(|| error);
    }
}

/// A reader that has left had all that it wanted.
pub fn ensure_written() -> anyhow::Result<()> {
    match LOST.get().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        Some(error) => anyhow::bail!("cannot write to standard output: {error}"),
        None => Ok(()),
    }
}

fn has_colour() -> bool {
    let wanted = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    wanted && io::stdout().is_terminal() && !is_dumb()
}

fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|term| term == "dumb")
}

pub fn paint(style: Style, text: &str) -> String {
    if has_colour() && !style.is_plain() { format!("\x1b[0m{style}{text}{style:#}") } else { text.to_owned() }
}

pub fn colour(status: Status) -> AnsiColor {
    match status {
        Status::Success => AnsiColor::Green,
        Status::Failure | Status::Error => AnsiColor::Red,
        Status::Queued | Status::Running | Status::Cancelled => AnsiColor::Yellow,
    }
}

/// One line that is written over and over, where a person is watching.
#[derive(Default)]
pub struct StatusLine {
    is_shown: bool,
}

impl StatusLine {
    pub fn show(&mut self, line: &str) {
        self.is_shown = io::stdout().is_terminal() && io::stderr().is_terminal() && !is_dumb();
        if self.is_shown {
            // With wrapping off, since only the last row of a line could be erased.
            let _ = write!(io::stderr(), "\r\x1b[K\x1b[?7l{}\x1b[?7h", knotless_core::text::line(line, 300));
        }
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.is_shown) {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}

/// Prints steps' output: byte for byte, except that a terminal gets only its text and colours.
pub struct LogPrinter {
    filter: Option<Filter>,
    at_line_start: bool,
}

impl LogPrinter {
    pub fn new() -> Self {
        Self { filter: io::stdout().is_terminal().then(Filter::default), at_line_start: true }
    }

    pub fn print(&mut self, bytes: &[u8]) {
        self.at_line_start = bytes.last().map_or(self.at_line_start, |&last| last == b'\n');
        match &mut self.filter {
            Some(filter) => write(filter.for_terminal(bytes, has_colour()).as_bytes()),
            None => write(bytes),
        }
    }

    pub fn is_at_line_start(&self) -> bool {
        self.at_line_start
    }

    pub fn end_line(&mut self) {
        if !self.at_line_start {
            self.print(b"\n");
        }
    }

    pub fn note(&mut self, line: &str) {
        self.end_line();
        say!(
            "{}",
            paint(AnsiColor::Cyan.on_default().bold(), &format!("==> {}", knotless_core::text::line(line, 2000)))
        );
    }
}
