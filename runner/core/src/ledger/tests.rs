use super::*;
use crate::oid::numbered;
use crate::record::{self, testing::*};
use crate::request::Author;

fn proposal() -> Proposal {
    Proposal {
        base: "refs/heads/main".into(),
        branch: "refs/heads/change".into(),
        title: "A change".into(),
        body: String::new(),
        author: Author { name: "Ada".into(), email: "ada@example.org".into() },
    }
}

fn queue() -> Action {
    Action::Queue { pull: 1, head: numbered(7), proposal: proposal(), delete_branch: false }
}

struct History(Ledger);

impl History {
    fn with_a_pull() -> Self {
        let mut history = Self(Ledger::default());
        history.unsigned(Action::Open { pull: 1, head: numbered(7), proposal: proposal() });
        history
    }

    fn request(&self, action: Action) -> Request {
        Request {
            parent: self.0.head.clone(),
            nonce: format!("n{}", self.0.length),
            time: Timestamp::default(),
            action,
        }
    }

    fn text(&self, signer: u8, action: Action) -> String {
        Person::new(signer).sign(&self.request(action), Some("here"))
    }

    fn append(&mut self, text: &str) -> Option<Ignored> {
        match self.0.apply(numbered(100 + self.0.length), &record::open(text.as_bytes()), &authority()) {
            Applied::Ignored { why, .. } => Some(why),
            _ => None,
        }
    }

    fn signed(&mut self, signer: u8, action: Action) -> Option<Ignored> {
        self.append(&self.text(signer, action))
    }

    fn unsigned(&mut self, action: Action) -> Option<Ignored> {
        self.append(&record::payload(&self.request(action), None, None))
    }

    fn queued(&self) -> usize {
        self.0.queues().values().flatten().count()
    }
}

#[test]
fn a_maintainer_queues_and_anyone_dequeues() {
    let mut history = History::with_a_pull();
    assert_eq!((history.signed(MAINTAINER, queue()), history.queued()), (None, 1));
    assert_eq!((history.unsigned(Action::Dequeue { pull: 1 }), history.queued()), (None, 0));
}

#[test]
fn an_unsigned_request_queues_nothing() {
    let mut history = History::with_a_pull();
    assert_eq!((history.unsigned(queue()), history.queued()), (Some(Ignored::Unsigned), 0));
}

#[test]
fn a_runner_cannot_queue() {
    let mut history = History::with_a_pull();
    assert_eq!((history.signed(RUNNER, queue()), history.queued()), (Some(Ignored::NotAMaintainer), 0));
}

#[test]
fn a_request_for_another_head_than_was_signed_queues_nothing() {
    let mut history = History::with_a_pull();
    let altered = history.text(MAINTAINER, queue()).replace(numbered(7).as_str(), numbered(8).as_str());
    assert_eq!((history.append(&altered), history.queued()), (Some(Ignored::Altered), 0));
}

#[test]
fn a_request_is_honoured_once() {
    let mut history = History::with_a_pull();
    let text = history.text(MAINTAINER, queue());
    history.append(&text);
    history.unsigned(Action::Dequeue { pull: 1 });
    assert_eq!((history.append(&text), history.queued()), (Some(Ignored::Replayed), 0));
}

#[test]
fn an_approval_of_another_title_queues_nothing() {
    let mut history = History::with_a_pull();
    let other = Action::Queue {
        pull: 1,
        head: numbered(7),
        proposal: Proposal { title: "Other".into(), ..proposal() },
        delete_branch: false,
    };
    assert!(history.signed(MAINTAINER, other).is_some());
    assert_eq!(history.queued(), 0);
}

#[test]
fn a_late_ejection_leaves_a_newer_request_queued() {
    let mut history = History::with_a_pull();
    history.signed(MAINTAINER, queue());
    history.signed(MAINTAINER, queue());
    let outcome = Outcome::Ejected("late".into());
    history
        .signed(RUNNER, Action::Conclude { pull: 1, request: "n1".into(), runner: "ci".into(), outcome, batch: None });
    assert_eq!(history.queued(), 1);
}

#[test]
fn a_strangers_outcome_is_unverified() {
    let mut history = History::with_a_pull();
    let outcome = Outcome::Merged(numbered(9));
    let action =
        Action::Conclude { pull: 1, request: "x".into(), runner: "ci".into(), outcome: outcome.clone(), batch: None };
    history.signed(STRANGER, action);
    assert_eq!(history.0.pulls[&1].state, PullState::Concluded { outcome, verified: false });
}

#[test]
fn a_secret_from_another_repository_is_refused() {
    let mut history = History(Ledger::default());
    let request = history.request(Action::Secret { name: "KEY".into(), sequence: 1, sealed: None });
    let text = Person::new(MAINTAINER).sign(&request, Some("there"));
    assert_eq!(history.append(&text), Some(Ignored::OtherRepository));
    assert!(history.0.secrets.is_empty());
}

#[test]
fn rubbish_is_passed_over_and_later_requests_still_count() {
    let mut history = History::with_a_pull();
    assert_eq!(history.append("not a record"), Some(Ignored::Malformed));
    assert_eq!((history.signed(MAINTAINER, queue()), history.queued()), (None, 1));
}
