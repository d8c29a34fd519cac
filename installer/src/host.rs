//! The machine that is worked on: this one, or a folder that stands for one (`--root`). This module only looks.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use knotless_host::atomic::Owner;
use rustix::fs::Mode;
use rustix::process::{getegid, geteuid, umask};
use xshell::{Shell, cmd};

use crate::layout::{self, Account, Entry, Kind, MARK, USER};
use crate::tool;

pub struct Host {
    staging: Option<PathBuf>,
    pub shell: Shell,
}

pub struct User {
    pub ids: Owner,
    pub home: String,
}

/// How a path differs from its [`Entry`].
#[derive(Debug, PartialEq, Eq)]
pub enum Deviation {
    Missing,
    Symlink,
    WrongKind,
    Owner(u32),
    Mode(u32),
}

impl Host {
    pub fn open(root: Option<&Path>) -> Result<Self> {
        // Folders such as /usr/local/lib are made on the way, and the runner's user must get through them.
        umask(Mode::from_raw_mode(0o022));
        let host = Self { staging: root.map(staging_folder).transpose()?, shell: tool::shell()? };
        match &host.staging {
            Some(root) => host.refuse_ways_out(root)?,
            None => {
                ensure!(geteuid().is_root(), "this needs root\n  use sudo, or stage the files with --root DIR");
                ensure!(
                    Path::new("/run/systemd/system").is_dir(),
                    "this host is not running systemd\n  to build an image, stage the files with --root DIR"
                );
            }
        }
        Ok(host)
    }

    pub fn staging(&self) -> Option<&Path> {
        self.staging.as_deref()
    }

    pub fn is_live(&self) -> bool {
        self.staging.is_none()
    }

    pub fn path(&self, absolute: &str) -> PathBuf {
        self.staging().map_or_else(|| absolute.into(), |root| root.join(absolute.trim_start_matches('/')))
    }

    /// Keeps other installers out until the file is dropped. A staging folder that is yet to be made has no lock.
    pub fn lock(&self) -> Result<Option<File>> {
        let file = match self.staging() {
            Some(root) if !root.exists() => return Ok(None),
            Some(root) => File::open(root),
            None => File::options().create(true).append(true).open("/run/knotless-install.lock"),
        };
        let file = file.context("cannot open the installer's lock")?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => bail!("another knotless-install is at work here\n  wait for it to end"),
            Err(TryLockError::Error(error)) => Err(error).context("cannot take the installer's lock"),
        }
    }

    /// True of a dangling symlink too.
    pub fn has(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    pub fn read(&self, entry: &Entry) -> Result<Option<Vec<u8>>> {
        match fs::read(self.path(&entry.path)) {
            Ok(bytes) => Ok(Some(bytes)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", entry.path)),
        }
    }

    pub fn is_marked_ours(&self, entry: &Entry) -> Result<bool> {
        Ok(self.read(entry)?.is_some_and(|bytes| bytes.starts_with(MARK.as_bytes())))
    }

    pub fn deviations(&self, entry: &Entry) -> Vec<Deviation> {
        let Ok(found) = self.path(&entry.path).symlink_metadata() else { return vec![Deviation::Missing] };
        if found.is_symlink() {
            return vec![Deviation::Symlink];
        }
        if !is_kind(&found, entry.kind) {
            return vec![Deviation::WrongKind];
        }
        let owned = self.ids(entry.owner).is_some_and(|ids| ids.uid == found.uid());
        // A folder inherits the setgid bit from its parent, as under Debian's /usr/local.
        let mode = found.mode() & if entry.kind == Kind::Folder { 0o777 } else { 0o7777 };
        let owner = (!owned).then_some(Deviation::Owner(found.uid()));
        owner.into_iter().chain((mode != entry.mode).then_some(Deviation::Mode(mode))).collect()
    }

    /// Staged files belong to whoever stages them, unless the folder's own `etc/passwd` has the runner's user.
    pub fn ids(&self, account: Account) -> Option<Owner> {
        let caller = Owner { uid: geteuid().as_raw(), gid: getegid().as_raw() };
        match account {
            Account::Root => Some(caller),
            Account::Runner => self.runner_user().map(|user| user.ids).or(self.staging().map(|_| caller)),
        }
    }

    pub fn runner_user(&self) -> Option<User> {
        let passwd = match self.staging() {
            Some(_) => fs::read_to_string(self.path("/etc/passwd")).ok()?,
            None => tool::read(cmd!(self.shell, "getent passwd {USER}")).ok()?,
        };
        passwd.lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
            [USER, _, uid, gid, _, home, _] => {
                Some(User { ids: Owner { uid: uid.parse().ok()?, gid: gid.parse().ok()? }, home: home.into() })
            }
            _ => None,
        })
    }

    /// A symlink such as `DIR/etc -> /etc` would turn staging into a real installation.
    fn refuse_ways_out(&self, root: &Path) -> Result<()> {
        let links = [layout::RUNNER_ENABLED, layout::TIMER_ENABLED].map(|link| self.path(link.path));
        for path in layout::all().map(|entry| self.path(&entry.path)).chain(links) {
            for folder in path.ancestors().skip(1).take_while(|folder| *folder != root) {
                let inside = folder.canonicalize().is_ok_and(|real| real.starts_with(root));
                ensure!(inside || !folder.is_symlink(), "{} leads out of --root", folder.display());
            }
        }
        Ok(())
    }
}

fn is_kind(found: &Metadata, kind: Kind) -> bool {
    match kind {
        Kind::File => found.is_file(),
        Kind::Folder => found.is_dir(),
    }
}

fn staging_folder(given: &Path) -> Result<PathBuf> {
    let context = || format!("cannot use --root {}", given.display());
    let absolute = std::path::absolute(given).with_context(context)?;
    let root = match (absolute.symlink_metadata().is_ok(), absolute.parent(), absolute.file_name()) {
        (false, Some(parent), Some(name)) => parent.canonicalize().with_context(context)?.join(name),
        _ => absolute.canonicalize().with_context(context)?,
    };
    ensure!(root.is_dir() || !root.exists(), "{}: it is not a folder", context());
    ensure!(root != Path::new("/"), "{}: it is this host\n  to install here, leave --root out", context());
    Ok(root)
}

impl Deviation {
    /// `install` sets an owner or a mode right, but does not guess what to do with a link or a misplaced file.
    pub fn needs_operator(&self) -> bool {
        matches!(self, Self::Symlink | Self::WrongKind)
    }

    pub fn describe(&self, entry: &Entry) -> String {
        let (path, kind) = (&entry.path, if entry.kind == Kind::File { "file" } else { "folder" });
        match self {
            Self::Missing => format!("{path} is missing"),
            Self::Symlink => format!("{path} is a symbolic link, and must be a {kind}"),
            Self::WrongKind => format!("{path} must be a {kind}"),
            Self::Owner(uid) => format!("{path} belongs to user {uid}, and must belong to {}", entry.owner.name()),
            Self::Mode(mode) => format!("{path} has mode {mode:04o}, and must have {:04o}", entry.mode),
        }
    }
}
