//! Carries out a plan, all or nothing: each step first records how to undo it.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use knotless_host::atomic::{self, Owner};
use rustix::fs::{Mode, OFlags};
use xshell::cmd;

use crate::host::Host;
use crate::layout::{self, Entry, KNOWN_HOSTS, USER};
use crate::output::{complain, say};
use crate::plan::Step;
use crate::systemd::{self, REFRESHER, RUNNER, TIMER};
use crate::{handover, ssh, tool, verify};

pub fn carry_out(host: &Host, steps: &[Step]) -> Result<()> {
    let were_started = [TIMER, RUNNER].into_iter().filter(|unit| systemd::is_started(host, unit)).collect();
    let mut transaction = Transaction { host, undo: Vec::new(), were_started };
    let mut purged = false;
    for step in steps {
        say(format!("  {step}"));
        purged |= matches!(step, Step::Purge(_));
        if let Err(cause) = transaction.apply(step) {
            let mut left = transaction.roll_back();
            left.extend(purged.then(|| "what was purged cannot be put back; mend this, and purge again".to_owned()));
            let ending = if left.is_empty() { "the host was put back as it was".into() } else { left.join("\n") };
            return Err(anyhow!("could not {step}: {cause:#}\n{ending}"));
        }
    }
    transaction.commit();
    Ok(())
}

struct Transaction<'a> {
    host: &'a Host,
    undo: Vec<Undo>,
    were_started: Vec<&'static str>,
}

enum Undo {
    Delete(PathBuf),
    DeleteFolder(PathBuf),
    /// A folder of ours that this transaction made, with whatever the units have since put there.
    DeleteTree(PathBuf),
    /// The old file is a hard link away, so it comes back even on a full disk.
    Restore(PathBuf),
    OwnerAndMode(PathBuf, Owner, u32),
    RemoveUser,
    Stop(&'static str),
}

impl Transaction<'_> {
    fn apply(&mut self, step: &Step) -> Result<()> {
        let host = self.host;
        match step {
            Step::MakeUser => {
                let definition = host.path(&layout::SYSUSERS.path);
                tool::read(cmd!(host.shell, "systemd-sysusers {definition}"))?;
                self.undo.push(Undo::RemoveUser);
            }
            Step::MakeFolder(entry) => {
                let path = self.with_parents(&entry.path)?;
                fs::create_dir(&path)?;
                self.undo.push(Undo::DeleteTree(path.clone()));
                set_owner_and_mode(&path, self.ids(entry)?, entry.mode)?;
            }
            Step::Write(entry, bytes) => self.write(entry, bytes)?,
            Step::SetOwnerAndMode(entry) => {
                let path = host.path(&entry.path);
                let old = path.symlink_metadata()?;
                set_owner_and_mode(&path, self.ids(entry)?, entry.mode)?;
                self.undo.push(Undo::OwnerAndMode(path, Owner { uid: old.uid(), gid: old.gid() }, old.mode()));
            }
            Step::Link(link) => symlink(link.target, self.save(link.path)?)?,
            Step::Remove(path) => fs::remove_file(self.save(path)?)?,
            Step::MakeSshKey => {
                let key = self.save(&layout::SSH_KEY.path)?;
                // ssh-keygen writes in place, which would reach the saved link too.
                remove_if_present(&self.save(&layout::SSH_PUBLIC_KEY.path)?)?;
                ssh::make_key(host)?;
                set_owner_and_mode(&key, self.ids(&layout::SSH_KEY)?, layout::SSH_KEY.mode)?;
            }
            Step::ScanHost(name) => match ssh::scan(host, name) {
                Ok(keys) => {
                    let known = fs::read_to_string(host.path(&KNOWN_HOSTS.path))?;
                    self.write(&KNOWN_HOSTS, ssh::with_lines(&known, &keys).as_bytes())?;
                }
                Err(_) => complain(format!("warning: {name} gave no host key; add it to {}", KNOWN_HOSTS.path)),
            },
            Step::Reload => systemd::systemctl(host, &["daemon-reload"]).map(drop)?,
            Step::Verify => {
                let faults = verify::faults(host);
                ensure!(faults.is_empty(), "it has faults\n  {}", faults.join("\n  "));
            }
            Step::GetToken { first: true } => {
                self.save(&layout::TENANT_KUBECONFIG.path)?;
                self.undo.push(Undo::Stop(REFRESHER));
                systemd::start(host, REFRESHER)?;
            }
            Step::GetToken { first: false } => {
                if let Err(cause) = systemd::start(host, REFRESHER) {
                    complain(format!("warning: the token was not renewed: {cause:#}"));
                }
            }
            Step::StartTimer => {
                self.undo.push(Undo::Stop(TIMER));
                systemd::start(host, TIMER)?;
            }
            Step::StartRunner => self.start_runner()?,
            Step::Restart => {
                end_runner(host)?;
                self.start_runner()?;
            }
            Step::Stop => [TIMER, REFRESHER, RUNNER].into_iter().try_for_each(|unit| stop(host, unit))?,
            Step::Purge(path) => {
                self.commit();
                self.were_started.clear();
                delete_tree(&host.path(path))?;
            }
            Step::RemoveUser => remove_user(host)?,
        }
        Ok(())
    }

    fn start_runner(&mut self) -> Result<()> {
        self.undo.push(Undo::Stop(RUNNER));
        systemd::start_runner(self.host)
    }

    fn write(&mut self, entry: &Entry, bytes: &[u8]) -> Result<()> {
        let path = self.save(&entry.path)?;
        Ok(atomic::write_owned(&path, bytes, entry.mode, Some(self.ids(entry)?))?)
    }

    /// Records how to get back what is at `path` now, or its absence.
    fn save(&mut self, path: &str) -> Result<PathBuf> {
        let real = self.with_parents(path)?;
        let saved_before =
            self.undo.iter().any(|undo| matches!(undo, Undo::Restore(p) | Undo::Delete(p) if *p == real));
        if saved_before {
            return Ok(real);
        }
        if self.host.has(path) {
            remove_if_present(&spare(&real))?;
            fs::hard_link(&real, spare(&real))?;
            self.undo.push(Undo::Restore(real.clone()));
        } else {
            self.undo.push(Undo::Delete(real.clone()));
        }
        Ok(real)
    }

    fn with_parents(&mut self, path: &str) -> Result<PathBuf> {
        let path = self.host.path(path);
        let missing: Vec<_> = path.ancestors().skip(1).take_while(|folder| !folder.is_dir()).collect();
        for folder in missing.into_iter().rev() {
            fs::create_dir(folder).with_context(|| format!("cannot make {}", folder.display()))?;
            self.undo.push(Undo::DeleteFolder(folder.to_owned()));
        }
        Ok(path)
    }

    fn ids(&self, entry: &Entry) -> Result<Owner> {
        self.host.ids(entry.owner).with_context(|| format!("there is no user {USER}"))
    }

    fn commit(&mut self) {
        let saved =
            self.undo.drain(..).filter_map(|undo| if let Undo::Restore(path) = undo { Some(path) } else { None });
        // Also those of an installer that was killed.
        for path in saved.chain(layout::all().map(|entry| self.host.path(&entry.path))) {
            let _ = fs::remove_file(spare(&path));
        }
    }

    /// Returns what could not be put back.
    fn roll_back(self) -> Vec<String> {
        let host = self.host;
        let mut results: Vec<_> = self.undo.iter().rev().map(|undo| undo.apply(host)).collect();
        if host.is_live() {
            results.push(systemd::systemctl(host, &["daemon-reload"]).map(drop));
            results.extend(self.were_started.iter().map(|unit| systemd::start(host, unit)));
        }
        results.into_iter().filter_map(Result::err).map(|cause| format!("and while going back: {cause:#}")).collect()
    }
}

impl Undo {
    fn apply(&self, host: &Host) -> Result<()> {
        let (path, result) = match self {
            Self::RemoveUser => return remove_user(host),
            Self::Stop(unit) => return stop(host, unit),
            Self::Delete(path) => (path, remove_if_present(path)),
            Self::DeleteFolder(path) => (path, fs::remove_dir(path)),
            Self::DeleteTree(path) => (path, delete_tree(path)),
            // Where the file was never replaced, both names are links to it, and rename leaves both.
            Self::Restore(path) => (path, fs::rename(spare(path), path).and_then(|()| remove_if_present(&spare(path)))),
            Self::OwnerAndMode(path, owner, mode) => (path, set_owner_and_mode(path, *owner, *mode)),
        };
        result.with_context(|| format!("cannot put back {}", path.display()))
    }
}

fn end_runner(host: &Host) -> Result<()> {
    let Some(pid) = systemd::ready_runner(host)? else { return systemd::systemctl(host, &["stop", RUNNER]).map(drop) };
    match handover::check(host, &pid) {
        Ok(()) => {
            say("    it hands its runs over");
            systemd::end_runner(host, &pid, "SIGHUP")
        }
        Err(why) => {
            say(format!("    waiting until it is idle, however long that takes, since {why}"));
            systemd::end_runner(host, &pid, "SIGUSR1")
        }
    }
}

/// Hidden, so that neither systemd nor a shell's completion sees it.
fn spare(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}.undo", path.file_name().unwrap_or_default().to_string_lossy()))
}

/// Follows no link: in its own folder, the runner could have put one in a file's place.
fn set_owner_and_mode(path: &Path, owner: Owner, mode: u32) -> io::Result<()> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    fchown(&file, Some(owner.uid), Some(owner.gid))?;
    file.set_permissions(Permissions::from_mode(mode))
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn delete_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        // A disk mounted there has been emptied, and stays.
        Err(error) if error.kind() == ErrorKind::ResourceBusy && path.read_dir()?.next().is_none() => Ok(()),
        result => result,
    }
}

fn stop(host: &Host, unit: &str) -> Result<()> {
    if systemd::systemctl(host, &["show", "--value", "--property=ActiveState", unit])? != "inactive" {
        systemd::systemctl(host, &["stop", unit])?;
        // Otherwise a failed unit stays listed once its file has gone. This fails for one that had not failed.
        let _ = systemd::systemctl(host, &["reset-failed", unit]);
    }
    Ok(())
}

fn remove_user(host: &Host) -> Result<()> {
    tool::read(cmd!(host.shell, "userdel {USER}")).map(drop)
}
