//! What a step's `run` means here: one command a line, or joined by `;`.
//!
//! | Command | Effect |
//! |---|---|
//! | `sleep SECONDS`, `exit CODE`, `true` | As in a shell |
//! | `print BYTES` | Adds to the log |
//! | `hold` | Waits for [`World::release`](crate::World::release) |
//! | `artifact` | Leaves an artifact |
//! | `break` | Breaks its sandbox, which is an `error` of the commit's own making |
//! | `hog` | Takes all of its node's memory, with no limit to stop it |
//! | `first COMMAND` | Only at a check's first attempt |
//! | `if FILE COMMAND` | Only if the checkout has that file |
//! | `batch COMMAND` | Only in a batch |

use std::time::Duration;

use knotless_core::check::{CheckId, Event};

use crate::git::Tree;

#[derive(Clone, Default)]
pub struct Outcome {
    pub takes: Duration,
    pub prints: u64,
    pub holds: bool,
    pub leaves_artifact: bool,
    pub breaks: bool,
    pub hogs: bool,
    pub code: i32,
}

pub fn interpret(script: &str, tree: &Tree, id: &CheckId) -> Outcome {
    let mut outcome = Outcome::default();
    for line in script.split(['\n', ';']) {
        let words: Vec<_> = line.split_whitespace().collect();
        let mut words = &words[..];
        loop {
            words = match words {
                ["if", file, rest @ ..] if tree.contains_key(*file) => rest,
                ["batch", rest @ ..] if id.target.event == Event::Batch => rest,
                ["first", rest @ ..] if id.attempt == 1 => rest,
                _ => break,
            };
        }
        let number = |word: &str| word.parse::<u64>().unwrap_or_else(|_| panic!("{word} is no number, in: {line}"));
        match words {
            [] | ["true"] | ["if" | "batch" | "first", ..] => {}
            ["sleep", seconds] => outcome.takes += Duration::from_secs(number(seconds)),
            ["print", bytes] => outcome.prints += number(bytes),
            ["hold"] => outcome.holds = true,
            ["artifact"] => outcome.leaves_artifact = true,
            ["break"] => return Outcome { breaks: true, ..outcome },
            ["hog"] => return Outcome { hogs: true, ..outcome },
            ["exit", code] => return Outcome { code: number(code) as i32, ..outcome },
            _ => panic!("the simulator has no such command: {line}"),
        }
    }
    outcome
}
