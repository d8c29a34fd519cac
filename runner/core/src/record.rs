//! The signed envelope of every record, and whose signature counts for what.
//!
//! A record is one line of JSON, then an SSH signature of that line.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::check::{Check, Event};
use crate::names::{RefName, RunnerName};
use crate::oid::Oid;
use crate::queue::Batch;
use crate::request::Request;
use crate::time::Timestamp;
use crate::trust::{Key, Roster, Trust};

/// Keeps a signature made for a commit or a login from counting here.
pub const NAMESPACE: &str = "knotless-run";
/// Past this a record is ignored unread.
pub const MAX_BYTES: usize = 8 << 20;
const VERSION: u32 = 1;

pub trait Record: Serialize + DeserializeOwned {
    const KIND: &'static str;
}

impl Record for Request {
    const KIND: &'static str = "request";
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    kind: String,
    repository: Option<String>,
    signer: Option<Key>,
    body: T,
}

/// The line to sign. The record is this, a newline, and the armored signature if there is a signer.
pub fn payload<T: Record>(body: &T, repository: Option<&str>, signer: Option<&Key>) -> String {
    let (repository, signer) = (repository.map(str::to_owned), signer.cloned());
    let envelope = Envelope { version: VERSION, kind: T::KIND.to_owned(), repository, signer, body };
    serde_json::to_string(&envelope).expect("a record always serializes")
}

/// A record whose signature, if it has one, is sound. Whether its signer counts is for [`Authority`] to say.
#[derive(Clone)]
pub struct Opened<T> {
    pub body: T,
    pub signer: Option<Key>,
    repository: Option<String>,
}

pub fn open<T: Record>(bytes: &[u8]) -> Result<Opened<T>, Ignored> {
    open_with(bytes, |key, line, signature| key.verifies(NAMESPACE, line.as_bytes(), signature))
}

/// `verifies` is given the signer, the line and the signature. The simulator's is quicker than SSH's.
pub fn open_with<T: Record>(bytes: &[u8], verifies: impl Fn(&Key, &str, &str) -> bool) -> Result<Opened<T>, Ignored> {
    let text = str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_BYTES).ok_or(Ignored::Malformed)?;
    let (line, signature) = text.split_once('\n').unwrap_or((text, ""));
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    match serde_json::from_str(line) {
        Ok(Versioned { version: VERSION }) => {}
        Ok(Versioned { version }) => return Err(Ignored::Newer(version)),
        Err(_) => return Err(Ignored::Malformed),
    }
    let envelope: Envelope<T> = serde_json::from_str(line).map_err(|_| Ignored::Malformed)?;
    if envelope.kind != T::KIND {
        return Err(Ignored::Malformed);
    }
    if envelope.signer.as_ref().is_some_and(|key| !verifies(key, line, signature)) {
        return Err(Ignored::Altered);
    }
    Ok(Opened { body: envelope.body, signer: envelope.signer, repository: envelope.repository })
}

/// The body, with no look at the signature: good for deciding what to prune, and for nothing else.
pub fn peek<T: Record>(bytes: &[u8]) -> Option<T> {
    let line = bytes.split(|&byte| byte == b'\n').next()?;
    serde_json::from_slice::<Envelope<T>>(line).ok().map(|envelope| envelope.body)
}

/// Why a record does not count.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Ignored {
    #[error("it is not a record of this format")]
    Malformed,
    #[error("it has format version {0}, which needs a newer knotless-run")]
    Newer(u32),
    #[error("its signature does not match: it was altered")]
    Altered,
    #[error("it is unsigned")]
    Unsigned,
    #[error("it was signed for another repository")]
    OtherRepository,
    #[error("it is signed by a key that is not a maintainer's in .knotless/trust.yml")]
    NotAMaintainer,
    #[error("it is signed by a key that .knotless/trust.yml does not list for the runner {0}")]
    NotARunner(String),
    #[error("the default branch has no .knotless/trust.yml")]
    NoTrust,
    #[error("it is a replay: it was made for an earlier place in the history")]
    Replayed,
    #[error("{0}")]
    Pointless(&'static str),
}

/// The default branch's trust file, as seen by a runner (`own`) or by a command.
#[derive(Clone)]
pub struct Authority {
    pub trust: Trust,
    pub own: Option<(RunnerName, Key)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verification {
    Verified,
    /// With no trust file: good to show, never to act on.
    Unverified,
}

impl Authority {
    pub fn roster(&self) -> Option<&Roster> {
        if let Trust::Listed(roster) = &self.trust { Some(roster) } else { None }
    }

    pub fn repository(&self) -> Option<&str> {
        self.roster().map(|roster| roster.id.as_str())
    }

    pub fn maintainer<T>(&self, record: &Opened<T>) -> Result<(), Ignored> {
        let roster = match &self.trust {
            Trust::Absent => return Err(Ignored::NoTrust),
            Trust::Anyone => return Ok(()),
            Trust::AnyRunner => return Err(Ignored::NotAMaintainer),
            Trust::Listed(roster) => roster,
        };
        let signer = record.signer.as_ref().ok_or(Ignored::Unsigned)?;
        if !roster.maintainers.values().any(|key| key == signer) {
            return Err(Ignored::NotAMaintainer);
        }
        self.is_for_here(record)
    }

    pub fn runner<T>(&self, name: &str, record: &Opened<T>) -> Result<Verification, Ignored> {
        let verification = self.runner_key(name, record.signer.as_ref())?;
        self.is_for_here(record).map(|()| verification)
    }

    /// The checks of a record that count, which `runner` must have written of itself.
    pub fn checks(&self, runner: &str, record: &Opened<Checks>) -> Result<(Vec<Check>, Verification), Ignored> {
        let verification = self.runner_key(runner, record.signer.as_ref())?;
        // From before trust was set up, so it may be any repository's. Nothing lands on a push's check.
        let predates_trust = record.repository.is_none() && self.roster().is_some();
        if !predates_trust {
            self.is_for_here(record)?;
        }
        let counts =
            |check: &&Check| *check.runner == *runner && (!predates_trust || check.id.target.event == Event::Push);
        Ok((record.body.0.iter().filter(counts).cloned().collect(), verification))
    }

    fn runner_key(&self, name: &str, signer: Option<&Key>) -> Result<Verification, Ignored> {
        if self.own.as_ref().is_some_and(|(own, key)| **own == *name && Some(key) == signer) {
            return Ok(Verification::Verified);
        }
        match &self.trust {
            Trust::Absent => Ok(Verification::Unverified),
            Trust::Anyone | Trust::AnyRunner => Ok(Verification::Verified),
            Trust::Listed(roster) => match signer {
                None => Err(Ignored::Unsigned),
                Some(signer) if roster.runners.get(name) == Some(signer) => Ok(Verification::Verified),
                Some(_) => Err(Ignored::NotARunner(name.to_owned())),
            },
        }
    }

    fn is_for_here<T>(&self, record: &Opened<T>) -> Result<(), Ignored> {
        let here = self.repository().is_none_or(|id| record.repository.as_deref() == Some(id));
        if here { Ok(()) } else { Err(Ignored::OtherRepository) }
    }
}

/// All of one runner's checks of one commit.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Checks(pub Vec<Check>);

impl Record for Checks {
    const KIND: &'static str = "checks";
}

/// What a runner says of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    pub runner: RunnerName,
    /// The age recipient that this repository's secrets are sealed to.
    pub recipient: String,
    /// Past this, readers show the runner's pending checks as errors.
    pub alive_until: Timestamp,
    /// A pending check that was created before this has been forgotten, with a lost state folder.
    pub oldest_pending: Timestamp,
    /// The present or last batch of each queue that it has driven.
    pub batches: Vec<Batch>,
    /// Why each of its queues that a fault holds up is paused.
    #[serde(default)]
    pub pauses: BTreeMap<RefName, String>,
    /// The paths of the logs that its checks vouch for and that were still on their way.
    #[serde(default)]
    pub logs_owed: BTreeSet<String>,
    /// The commits of its pending checks, so that it can end them even if it has lost its state.
    #[serde(default)]
    pub pending: BTreeSet<Oid>,
    /// Grows with each profile. The first release wrote none.
    #[serde(default)]
    pub sequence: Option<u64>,
    /// It was finishing its runs and starting no others. It stays so until the runner's next start.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub draining: bool,
    /// Why it drives no queue at all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub no_queues: Option<String>,
    /// By pull, why it ignores the latest request to queue it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unheeded: BTreeMap<String, String>,
    /// Where it has `--public-url`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub page: Option<PageAddress>,
}

/// What a reader needs to find a check on its runner's status page.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PageAddress {
    pub url: String,
    /// As the runner names it, since a check's name on the page is made from that.
    pub repository: String,
}

impl Record for Profile {
    const KIND: &'static str = "runner";
}

#[cfg(test)]
pub(crate) mod testing {
    use ssh_key::private::Ed25519Keypair;
    use ssh_key::{HashAlg, LineEnding, PrivateKey};

    use super::*;

    pub struct Person(PrivateKey);

    impl Person {
        pub fn new(seed: u8) -> Self {
            Self(Ed25519Keypair::from_seed(&[seed; 32]).into())
        }

        pub fn key(&self) -> Key {
            self.0.public_key().to_openssh().unwrap().parse().unwrap()
        }

        pub fn sign<T: Record>(&self, body: &T, repository: Option<&str>) -> String {
            let line = payload(body, repository, Some(&self.key()));
            let signature = self.0.sign(NAMESPACE, HashAlg::Sha256, line.as_bytes()).unwrap();
            format!("{line}\n{}", signature.to_pem(LineEnding::LF).unwrap())
        }
    }

    pub const MAINTAINER: u8 = 1;
    pub const RUNNER: u8 = 2;
    pub const STRANGER: u8 = 3;

    pub fn authority() -> Authority {
        let maintainers = [("ada".to_owned(), Person::new(MAINTAINER).key())].into();
        let runners = [("ci".to_owned(), Person::new(RUNNER).key())].into();
        Authority { trust: Trust::Listed(Roster { id: "here".to_owned(), maintainers, runners }), own: None }
    }
}

#[cfg(test)]
mod tests {
    use super::testing::*;
    use super::*;
    use crate::check::{CheckId, Target};
    use crate::oid::numbered;

    fn checks(signer: u8, repository: Option<&str>) -> String {
        let check = |target| {
            Check::queued(CheckId { target, workflow: "ci".into(), attempt: 1 }, &"ci".into(), Timestamp::default())
        };
        let both = [Target::push("refs/heads/main", &numbered(1)), Target::batch("refs/heads/main", &numbered(1))];
        Person::new(signer).sign(&Checks(both.map(check).into()), repository)
    }

    fn accepted(authority: &Authority, text: &str) -> Result<(usize, Verification), Ignored> {
        authority.checks("ci", &open(text.as_bytes())?).map(|(checks, verification)| (checks.len(), verification))
    }

    #[test]
    fn a_listed_runners_checks_count() {
        assert_eq!(accepted(&authority(), &checks(RUNNER, Some("here"))), Ok((2, Verification::Verified)));
    }

    #[test]
    fn a_maintainer_is_not_a_runner() {
        assert_eq!(accepted(&authority(), &checks(MAINTAINER, Some("here"))), Err(Ignored::NotARunner("ci".into())));
    }

    #[test]
    fn an_altered_check_does_not_count() {
        let forged = checks(RUNNER, Some("here")).replace("queued", "success");
        assert_eq!(accepted(&authority(), &forged), Err(Ignored::Altered));
    }

    #[test]
    fn another_repositorys_check_does_not_count() {
        assert_eq!(accepted(&authority(), &checks(RUNNER, Some("there"))), Err(Ignored::OtherRepository));
    }

    #[test]
    fn of_checks_from_before_trust_only_pushes_count() {
        assert_eq!(accepted(&authority(), &checks(RUNNER, None)), Ok((1, Verification::Verified)));
    }

    #[test]
    fn with_no_trust_file_anyones_checks_are_unverified() {
        let nobody = Authority { trust: Trust::Absent, own: None };
        assert_eq!(accepted(&nobody, &checks(STRANGER, None)), Ok((2, Verification::Unverified)));
    }

    #[test]
    fn a_newer_format_is_named_as_such() {
        assert_eq!(open::<Checks>(br#"{"version":2,"shape":"new"}"#).err(), Some(Ignored::Newer(2)));
    }
}
