//! What the agent says, on its way to the log.

use knotless_agent::protocol::Event;
use knotless_core::cause::Cause;
use knotless_core::mask::Masker;
use knotless_core::text;
use secrecy::ExposeSecret;

use super::{Run, RunSpec};

pub(super) fn masker(spec: &RunSpec) -> Masker {
    Masker::new(spec.secrets.values().map(ExposeSecret::expose_secret))
}

impl Run<'_> {
    /// The agent's next event that is not merely for the log.
    pub(super) async fn receive(&mut self) -> Result<Event, Cause> {
        loop {
            let event = match self.backlog.pop_front() {
                Some(event) => event,
                None => self.link.receive().await,
            };
            match event {
                Event::Note(line) => {
                    self.note(&self.mask_line(&line));
                }
                Event::Output(bytes) => {
                    let mut masked = Vec::with_capacity(bytes.len());
                    self.masker.push(&bytes, &mut masked);
                    self.reporter.write(&masked)?;
                    self.context.disk.admit(masked.len()).await?;
                }
                Event::Fault(why) => return Err(Cause::Agent(self.mask_line(&why))),
                event => return Ok(event),
            }
        }
    }

    /// The agent's words may quote a file's name, which a step chose.
    pub(super) fn mask_line(&self, words: &str) -> String {
        let mut masker = masker(self.spec);
        let mut masked = Vec::new();
        masker.push(words.as_bytes(), &mut masked);
        masker.flush(&mut masked);
        text::line(&String::from_utf8_lossy(&masked), 500)
    }

    pub(super) fn note(&mut self, line: &str) -> u64 {
        self.reporter.note(&text::line(line, 1200))
    }
}
