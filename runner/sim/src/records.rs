//! Records in their real format, under a signature that is quicker than SSH's.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use base64::Engine;
use knotless_core::claims::Claims;
use knotless_core::names::RunnerName;
use knotless_core::oid::Oid;
use knotless_core::record::{self, Checks, Ignored, Opened, Profile, Record};
use knotless_core::request::Request;
use knotless_core::trust::Key;

use crate::git::hash;

/// The same name always has the same key.
pub fn key_of(name: &str) -> Key {
    let bytes = [b"\0\0\0\x0bssh-ed25519\0\0\0\x20".as_slice(), &hash(name).to_be_bytes().repeat(4)].concat();
    let text = format!("ssh-ed25519 {}", base64::engine::general_purpose::STANDARD.encode(bytes));
    text.parse().expect("any 32 bytes pass for a key until it is used")
}

/// The text of one record. Whoever reads it parses that text.
pub struct Signed<T> {
    pub text: String,
    opened: OnceCell<Result<Opened<T>, Ignored>>,
}

impl<T: Record> Signed<T> {
    pub fn new(body: &T, repository: Option<&str>, signer: Option<&Key>) -> Rc<Self> {
        let line = record::payload(body, repository, signer);
        Self::from_text(match signer {
            Some(key) => format!("{line}\n{}", hash((key, &line))),
            None => line,
        })
    }

    pub fn from_text(text: String) -> Rc<Self> {
        Rc::new(Self { text, opened: OnceCell::new() })
    }

    pub fn open(&self) -> &Result<Opened<T>, Ignored> {
        let verifies = |key: &Key, line: &str, signature: &str| signature.parse() == Ok(hash((key, line)));
        self.opened.get_or_init(|| record::open_with(self.text.as_bytes(), verifies))
    }

    pub fn body(&self) -> Option<&T> {
        self.open().as_ref().ok().map(|opened| &opened.body)
    }
}

/// What one commit of a ref under `refs/knotless/` holds.
#[derive(Clone)]
pub enum Stored {
    Request {
        parent: Option<Oid>,
        record: Rc<Signed<Request>>,
    },
    Claims(BTreeMap<RunnerName, Rc<Signed<Claims>>>),
    Checks(ChecksTree),
    /// Each log's length, by path.
    Logs(BTreeMap<Rc<str>, u64>),
}

#[derive(Clone, Default)]
pub struct ChecksTree {
    pub profile: Option<Rc<Signed<Profile>>>,
    pub commits: BTreeMap<Oid, Rc<Signed<Checks>>>,
}
