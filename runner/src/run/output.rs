//! What the agent says, on its way to the log.

use knotless_agent::protocol::Event;
use knotless_agent::wire::HEADER;
use knotless_core::cause::{Cause, Verdict};
use knotless_core::mask::Masker;
use knotless_core::text;
use knotless_core::units::show_size;
use secrecy::ExposeSecret;

use super::{Run, RunSpec};

pub(super) enum LogState {
    Whole,
    /// Output is being dropped, and there has been no room yet for the note that says so.
    CutSilently(Cause),
    Cut,
}

pub(super) fn masker(spec: &RunSpec) -> Masker {
    Masker::new(spec.secrets.values().map(ExposeSecret::expose_secret))
}

/// For text that is whole.
pub(super) fn masked(spec: &RunSpec, text: &[u8]) -> Vec<u8> {
    let (mut masker, mut masked) = (masker(spec), Vec::new());
    masker.push(text, &mut masked);
    masker.flush(&mut masked);
    masked
}

pub fn say_log_is_cut(verdict: &mut Verdict) {
    const REMARK: &str = " (its log is cut short, since it could not be written)";
    if !verdict.reason.ends_with(REMARK) {
        verdict.reason += REMARK;
    }
}

impl Run<'_> {
    /// The agent's next event that is not merely for the log.
    pub(super) async fn receive(&mut self) -> Result<Event, Cause> {
        loop {
            match self.next_event().await? {
                Event::Note(line) => drop(self.note(&self.mask_line(&line))),
                Event::Fenced => {}
                event => return Ok(event),
            }
        }
    }

    /// The agent's next event that is no output. All before it must have been dealt with, in the standing too.
    pub(super) async fn next_event(&mut self) -> Result<Event, Cause> {
        loop {
            self.mark();
            let event = match self.backlog.pop_front() {
                Some(event) => event,
                None => self.link.receive().await,
            };
            self.unmarked_bytes += weight(&event);
            if let Event::Output(bytes) = event {
                let masked = self.reader.read(&bytes);
                self.write_output(&masked).await?;
                continue;
            }

            self.reader.pass(weight(&event));
            let Some(event) = self.questions.take(event)? else { continue };
            match event {
                Event::Dropped(bytes) => {
                    self.reader.skip_gap();
                    self.note(&format!(
                        "{} of output are left out here: the runner was out of reach",
                        show_size(bytes)
                    ));
                }
                Event::Fenced => {
                    self.fenced();
                    return Ok(Event::Fenced);
                }
                Event::Fault(why) => return Err(Cause::Agent(self.mask_line(&why))),
                event => return Ok(event),
            }
        }
    }

    /// A log that cannot be written ends an ordinary step, and is cut short under one that must finish.
    pub(super) async fn write_output(&mut self, masked: &[u8]) -> Result<(), Cause> {
        if self.standing.is_withheld {
            return Ok(());
        }
        let disk = &self.context.disk;
        self.note_cut();
        match self.log_state {
            LogState::Whole => {}
            _ if !self.must_finish() => self.log_state = LogState::Whole,
            LogState::Cut if disk.would_admit() => self.log_state = LogState::Whole,
            _ => return Ok(()),
        }

        let written = match self.reporter.write(masked) {
            Ok(()) => disk.admit(masked.len()).await,
            failed => failed,
        };
        match written {
            Err(cause) if self.must_finish() => {
                self.log_state = LogState::CutSilently(cause);
                self.note_cut();
                Ok(())
            }
            other => other,
        }
    }

    fn note_cut(&mut self) {
        if let LogState::CutSilently(cause) = &self.log_state {
            // As output, since only then is a failure told.
            let line = format!("\n==> the log is cut short here, until there is room: {cause}\n");
            if self.reporter.write(line.as_bytes()).is_ok() {
                self.log_state = LogState::Cut;
            }
        }
    }

    /// Where the log never had room to say that it is cut short, the verdict says so.
    pub(super) fn mention_cut(&mut self, verdict: &mut Verdict) {
        self.note_cut();
        if let LogState::CutSilently(_) = self.log_state {
            say_log_is_cut(verdict);
        }
    }

    /// The agent's words may quote a file's name, which a step chose.
    pub(super) fn mask_line(&self, words: &str) -> String {
        if self.standing.is_withheld {
            return "(left out, since it may hold a secret's old value)".to_owned();
        }
        text::line(&String::from_utf8_lossy(&masked(self.spec, words.as_bytes())), 500)
    }

    pub(super) fn note(&mut self, line: &str) -> u64 {
        self.note_cut();
        self.reporter.note(&text::line(line, 1200))
    }
}

/// Roughly what it takes of the agent's window.
fn weight(event: &Event) -> usize {
    match event {
        Event::Output(bytes) | Event::Chunk(bytes) | Event::Asking { bytes, .. } => HEADER + bytes.len(),
        Event::Note(line) => HEADER + line.len(),
        _ => 2 * HEADER,
    }
}
