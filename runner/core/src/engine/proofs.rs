//! Values that only the engine can make, and that the driver needs for what cannot be taken back.

use std::collections::BTreeMap;

use crate::check::Target;
use crate::ledger::SecretRecord;
use crate::names::RefName;
use crate::state::LastSealed;

/// The state that records the deed is on disk.
#[derive(Debug)]
pub struct Permit(());

impl Permit {
    pub(super) fn after_save() -> Self {
        Self(())
    }
}

/// Unlocks the secrets of one run of a push or of an asked workflow. A pull or a batch cannot have one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SecretScope {
    git_ref: RefName,
    is_default_branch: bool,
    names: Vec<String>,
    sealed: BTreeMap<String, SecretRecord>,
    seen: BTreeMap<String, LastSealed>,
}

impl SecretScope {
    pub(super) fn new(
        target: &Target,
        default_branch: Option<&RefName>,
        names: &[String],
        sealed: &BTreeMap<String, SecretRecord>,
        seen: &BTreeMap<String, LastSealed>,
    ) -> Option<Self> {
        fn named<T: Clone>(all: &BTreeMap<String, T>, names: &[String]) -> BTreeMap<String, T> {
            names.iter().filter_map(|name| Some((name.clone(), all.get(name)?.clone()))).collect()
        }
        let git_ref = target.pushed_ref()?;
        Some(Self {
            git_ref: git_ref.clone(),
            is_default_branch: default_branch == Some(git_ref),
            names: names.to_vec(),
            sealed: named(sealed, names),
            seen: named(seen, names),
        })
    }

    pub fn git_ref(&self) -> &RefName {
        &self.git_ref
    }

    pub fn is_default_branch(&self) -> bool {
        self.is_default_branch
    }

    /// Those that the workflow asks for.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The record that counts now.
    pub fn sealed(&self, name: &str) -> Option<&SecretRecord> {
        self.sealed.get(name)
    }

    /// The latest that has ever counted.
    pub fn last_sealed(&self, name: &str) -> Option<&LastSealed> {
        self.seen.get(name)
    }
}
