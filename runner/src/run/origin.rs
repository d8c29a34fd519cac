//! Passing a step's requests to `origin` on to the run's source, and the answers back.

use std::convert::Infallible;
use std::future::pending;
use std::path::Path;
use std::sync::Arc;

use knotless_agent::protocol::{Command, Event, GitRequest, MAX_GIT_REQUEST};
use knotless_core::cause::Cause;
use tokio::sync::{mpsc, watch};

use super::link::Sender;
use super::{CheckoutSource, RunSpec, out_of_turn};

pub(super) struct Question {
    id: u64,
    request: GitRequest,
    body: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Questions {
    /// The id and the body so far of the one that is arriving.
    arriving: (u64, Vec<u8>),
    pub latest: watch::Sender<Option<Arc<Question>>>,
}

impl Questions {
    fn body_of(&mut self, id: u64) -> &mut Vec<u8> {
        if self.arriving.0 != id {
            self.arriving = (id, Vec::new());
        }
        &mut self.arriving.1
    }

    /// Gives back an event that is not for `origin`.
    pub fn take(&mut self, event: Event) -> Result<Option<Event>, Cause> {
        match event {
            Event::Asking { id, bytes } => self.asking(id, &bytes)?,
            Event::Asked { id, request } => self.asked(id, request),
            Event::Withdrawn => drop(self.latest.send_replace(None)),
            other => return Ok(Some(other)),
        }
        Ok(None)
    }

    fn asking(&mut self, id: u64, bytes: &[u8]) -> Result<(), Cause> {
        let body = self.body_of(id);
        body.extend(bytes);
        if body.len() > MAX_GIT_REQUEST { Err(out_of_turn()) } else { Ok(()) }
    }

    fn asked(&mut self, id: u64, request: GitRequest) {
        let body = std::mem::take(self.body_of(id));
        self.latest.send_replace(Some(Arc::new(Question { id, request, body })));
    }
}

/// It ends in the repository's name, as scripts expect of `origin`.
pub(super) fn path(spec: &RunSpec) -> String {
    let name = spec.repository.replace(|c: char| !c.is_ascii_alphanumeric() && !"/._-".contains(c), "-");
    let parts = name.split('/').filter(|part| !matches!(*part, "" | "." | ".."));
    format!("/{}/{}.git", crate::util::nonce(), parts.collect::<Vec<_>>().join("/"))
}

/// A new question ends the answer to the last, so a run never has more than one git at work.
pub(super) async fn serve(
    source: &dyn CheckoutSource,
    dir: &Path,
    mut questions: watch::Receiver<Option<Arc<Question>>>,
    link: Sender,
) -> Infallible {
    loop {
        let question = questions.borrow_and_update().clone();
        let answer = async {
            let Some(Question { id, request, body }) = question.as_deref() else { return pending().await };
            let (pieces, mut made) = mpsc::channel(1);
            let pass_on = async {
                while let Some(bytes) = made.recv().await {
                    link.room().await;
                    link.send(Command::Answer { id: *id, bytes });
                }
                link.send(Command::Answered { id: *id });
            };
            tokio::join!(source.answer(dir, *request, body, pieces), pass_on);
            pending().await
        };
        tokio::select! {
            never = answer => return never,
            Ok(()) = questions.changed() => {}
        }
    }
}
