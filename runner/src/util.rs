//! Small things that every part needs.

use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs, io};

use knotless_core::cause::Cause;
use knotless_core::time::{Timestamp, millis};
use rustix::process::{Pid, Signal};
use sha2::{Digest, Sha256};
use tokio::process::Child;

pub fn now() -> Timestamp {
    Timestamp::from_millis(millis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()))
}

pub fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

pub fn nonce() -> String {
    hex::encode(random::<12>())
}

/// A name that is safe in a path, a ref and a label, whatever the text.
pub fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..12])
}

/// One task's panic must not stop the others from ending their checks.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Such as `$XDG_STATE_HOME/knotless-run`, or `fallback` under the home folder.
pub fn xdg_dir(variable: &str, fallback: &str) -> Option<PathBuf> {
    let set = env::var_os(variable).map(PathBuf::from).filter(|dir| dir.is_absolute());
    Some(set.or_else(|| Some(env::home_dir()?.join(fallback)))?.join("knotless-run"))
}

pub fn private_dir(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// The paths in a folder; none if it cannot be read.
pub fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Removes a folder even if a step has left parts of it read-only.
pub fn remove_tree(path: &Path) {
    fn unlock(path: &Path) {
        if fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir()) {
            let _ = fs::set_permissions(path, fs::Permissions::from_mode(0o700));
            for child in entries(path) {
                unlock(&child);
            }
        }
    }
    if fs::remove_dir_all(path).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
        unlock(path);
        if let Err(error) = fs::remove_dir_all(path) {
            tracing::warn!("cannot remove {}: {error}", path.display());
        }
    }
}

/// The cause for a failure on the runner's own host.
pub fn host_failure(doing: &str, error: &dyn std::fmt::Display) -> Cause {
    let message = format!("{doing}: {error:#}");
    let full = ["No space left", "Disk quota exceeded", "Out of diskspace"].iter().any(|sign| message.contains(sign));
    if full { Cause::Disk(message) } else { Cause::Host(message) }
}

/// A child that is ended with all that it has started, if it is dropped before it has been reaped.
pub struct Group {
    pub child: Child,
    /// It leads a process group.
    pub is_its_own: bool,
}

impl Drop for Group {
    fn drop(&mut self) {
        // There is an id only until the child is reaped, and until then the group is certainly ours.
        if let Some(group) = pid(&self.child).filter(|_| self.is_its_own) {
            let _ = rustix::process::kill_process_group(group, Signal::TERM);
        }
    }
}

pub fn pid(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}

/// Says a thing once, and not again until it has been put right or has changed.
#[derive(Default)]
pub struct WarnOnce {
    /// Of the last warning.
    key: Option<String>,
}

impl WarnOnce {
    pub fn raise(&mut self, message: String) {
        self.raise_as(message.clone(), &message);
    }

    /// For a message whose details change while the trouble, `key`, stays the same.
    pub fn raise_as(&mut self, key: String, message: &str) {
        if self.key.as_ref() != Some(&key) {
            tracing::warn!("{message}");
            self.key = Some(key);
        }
    }

    pub fn clear(&mut self) {
        self.key = None;
    }
}

/// Calls `hint` when something under one of these folders may have changed. Callers poll too.
pub fn watch_folders(
    folders: impl IntoIterator<Item = (PathBuf, notify::RecursiveMode)>,
    hint: impl Fn(&[PathBuf]) + Send + 'static,
) -> Option<notify::RecommendedWatcher> {
    use notify::Watcher;
    let handler = move |event: notify::Result<notify::Event>| match event {
        // Opens are reported too, and reading in answer to one would never end.
        Ok(event) if !event.kind.is_access() => hint(&event.paths),
        _ => {}
    };
    let mut watcher = notify::recommended_watcher(handler).ok()?;
    for (folder, mode) in folders {
        if let Err(error) = watcher.watch(&folder, mode) {
            tracing::debug!("cannot watch {}, so it is only polled: {error}", folder.display());
        }
    }
    Some(watcher)
}
