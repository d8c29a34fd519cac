//! What a command is going to do, as a value that can be printed or carried out.

use std::fmt;

use anyhow::{Result, bail};

use crate::host::{Deviation, Host};
use crate::layout::{self, Entry, Link, USER};
use crate::release::Release;
use crate::ssh::SshHost;
use crate::systemd::{REFRESHER, RUNNER, TIMER};

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// Said once every step is done.
    pub outcome: String,
    pub notes: Vec<String>,
    pub to_do: Vec<String>,
}

pub enum Step {
    MakeUser,
    MakeFolder(Entry),
    Write(Entry, Vec<u8>),
    SetOwnerAndMode(Entry),
    Link(Link),
    Remove(String),
    MakeSshKey,
    ScanHost(SshHost),
    Reload,
    Verify,
    /// A host that already has a token carries on with it, so that the cluster's outage does not block an upgrade.
    GetToken {
        first: bool,
    },
    StartTimer,
    StartRunner,
    Restart,
    Stop,
    /// This and `RemoveUser` cannot be undone, so they come last.
    Purge(String),
    RemoveUser,
}

impl Plan {
    pub fn folder(&mut self, host: &Host, entry: Entry) {
        if !host.has(&entry.path) {
            self.steps.push(Step::MakeFolder(entry));
        }
    }

    /// Returns whether the content changes.
    pub fn file(&mut self, host: &Host, entry: Entry, bytes: impl Into<Vec<u8>>) -> Result<bool> {
        let bytes = bytes.into();
        let changes = host.read(&entry)?.as_ref() != Some(&bytes);
        if changes {
            self.steps.push(Step::Write(entry, bytes));
        }
        Ok(changes)
    }

    pub fn file_unless_present(&mut self, host: &Host, entry: Entry, bytes: impl Into<Vec<u8>>) {
        if !host.has(&entry.path) {
            self.steps.push(Step::Write(entry, bytes.into()));
        }
    }

    pub fn link(&mut self, host: &Host, link: Link) {
        if !host.has(link.path) {
            self.steps.push(Step::Link(link));
        }
    }

    /// Returns whether it is there to remove.
    pub fn remove(&mut self, host: &Host, path: &str) -> bool {
        let present = host.has(path);
        if present {
            self.steps.push(Step::Remove(path.into()));
        }
        present
    }

    /// Puts `release` in place. Returns whether that changes anything.
    pub fn release(&mut self, host: &Host, release: Release) -> Result<bool> {
        release
            .files
            .into_iter()
            .try_fold(false, |changed, (entry, bytes)| Ok(self.file(host, entry, bytes)? || changed))
    }

    pub fn keep_for_rollback(&mut self, host: &Host, release: Release) -> Result<()> {
        self.folder(host, layout::LIB);
        self.folder(host, layout::PREVIOUS);
        release.files.into_iter().try_for_each(|(entry, bytes)| self.file(host, entry.previous(), bytes).map(drop))
    }

    /// Mends what is there, such as a backup restored under another user id.
    pub fn mend_owners_and_modes(&mut self, host: &Host) {
        let wrong = |entry: &Entry| host.deviations(entry).iter().any(|found| *found != Deviation::Missing);
        self.steps.extend(layout::all().filter(wrong).map(Step::SetOwnerAndMode));
    }
}

/// Reading or changing such a path would reach some other file.
pub fn refuse_misplaced_files(host: &Host) -> Result<()> {
    for entry in layout::all() {
        if let Some(found) = host.deviations(&entry).iter().find(|found| found.needs_operator()) {
            bail!("{}\n  nothing was changed; move it aside", found.describe(&entry));
        }
    }
    Ok(())
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let described = |entry: &Entry| format!("{} ({}, {:04o})", entry.path, entry.owner.name(), entry.mode);
        match self {
            Self::MakeUser => write!(f, "make the user {USER}"),
            Self::MakeFolder(entry) => write!(f, "make {}", described(entry)),
            Self::Write(entry, _) => write!(f, "write {}", described(entry)),
            Self::SetOwnerAndMode(entry) => write!(f, "set the owner and mode of {}", described(entry)),
            Self::Link(link) => write!(f, "link {} to {}", link.path, link.target),
            Self::Remove(path) => write!(f, "remove {path}"),
            Self::MakeSshKey => write!(f, "make the ssh key {}", described(&layout::SSH_KEY)),
            Self::ScanHost(host) => write!(f, "ask {host} for its ssh host keys"),
            Self::Reload => write!(f, "reload systemd"),
            Self::Verify => write!(f, "verify the installation"),
            Self::GetToken { first: true } => write!(f, "get the first token with {REFRESHER}"),
            Self::GetToken { first: false } => write!(f, "check the token with {REFRESHER}"),
            Self::StartTimer => write!(f, "start {TIMER}"),
            Self::StartRunner => write!(f, "start {RUNNER}"),
            Self::Restart => {
                write!(f, "restart the runner, without ending its runs")
            }
            Self::Stop => {
                write!(f, "stop the timer and the runner, which first finishes its runs (14 minutes at most)")
            }
            Self::Purge(path) => write!(f, "delete {path} and all in it"),
            Self::RemoveUser => write!(f, "remove the user {USER}"),
        }
    }
}
