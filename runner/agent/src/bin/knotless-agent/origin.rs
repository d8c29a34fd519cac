//! Passing git's requests to the runner, one at a time.
//!
//! An answer is gathered in a file before git sees any of it. So if the runner starts anew half-way, the question is
//! simply asked again, and the step notices nothing but the wait.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::Path;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use knotless_agent::protocol::{Event, GitRequest};
use knotless_agent::wire::CHUNK;

use crate::link::Link;

const LOOK_AT_CLIENT: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Answers {
    /// Held while a question is open.
    turn: Mutex<()>,
    latest: Mutex<Question>,
    changed: Condvar,
}

#[derive(Default)]
struct Question {
    id: u64,
    progress: Progress,
}

#[derive(Default)]
enum Progress {
    #[default]
    Unasked,
    Arriving(File),
    Ended(io::Result<File>),
}

/// Waits for the whole answer, for as long as it `is_wanted`.
pub fn ask(
    link: &Link,
    dir: &Path,
    request: GitRequest,
    body: &[u8],
    is_wanted: impl Fn() -> bool,
) -> io::Result<File> {
    let answers = &link.answers;
    let _turn = answers.turn.lock().unwrap_or_else(PoisonError::into_inner);
    let mut question = answers.lock();
    question.progress = Progress::Unasked;

    while is_wanted() {
        match std::mem::take(&mut question.progress) {
            Progress::Ended(answer) => return answer,
            Progress::Unasked => {
                let id = question.id + 1;
                *question = Question { id, progress: Progress::Arriving(nameless_file(dir)?) };
                // The link calls us with its own lock held.
                drop(question);
                for piece in body.chunks(CHUNK) {
                    link.send(Event::Asking { id, bytes: piece.to_vec() });
                }
                link.send(Event::Asked { id, request });
                question = answers.lock();
            }
            arriving => {
                question.progress = arriving;
                question =
                    answers.changed.wait_timeout(question, LOOK_AT_CLIENT).unwrap_or_else(PoisonError::into_inner).0;
            }
        }
    }
    question.progress = Progress::Unasked;
    drop(question);
    link.send(Event::Withdrawn);
    Err(io::ErrorKind::ConnectionAborted.into())
}

impl Answers {
    pub fn add(&self, id: u64, bytes: &[u8]) {
        self.advance(Some(id), |mut file| match file.write_all(bytes) {
            Ok(()) => Progress::Arriving(file),
            Err(error) => Progress::Ended(Err(error)),
        });
    }

    pub fn end(&self, id: u64) {
        self.advance(Some(id), |mut file| Progress::Ended(file.rewind().map(|()| file)));
    }

    /// The runner that was asked is gone.
    pub fn ask_again(&self) {
        self.advance(None, |_| Progress::Unasked);
    }

    fn advance(&self, id: Option<u64>, next: impl FnOnce(File) -> Progress) {
        let mut question = self.lock();
        question.progress = match std::mem::take(&mut question.progress) {
            Progress::Arriving(file) if id.is_none_or(|id| id == question.id) => next(file),
            other => other,
        };
        self.changed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, Question> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn nameless_file(dir: &Path) -> io::Result<File> {
    let path = dir.join("answer");
    let file = File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
    fs::remove_file(path).map(|()| file)
}
