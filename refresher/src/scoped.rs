//! The scoped kubeconfig: its text, and the file that holds it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use knotless_host::atomic::{self, Owner};
use knotless_host::kubeconfig::{self, Loaded};
use kube::config::Kubeconfig;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use crate::cli::Renew;
use crate::cluster::ACCOUNT;

const MODE: u32 = 0o600;

/// The admin's way to the server, and nothing of the admin's identity.
pub fn render(admin: &Loaded, namespace: &str, token: &SecretString) -> Result<String> {
    let mut cluster = admin.cluster.clone();
    // The runner may not be able to read a file beside the admin's.
    if let Some(path) = cluster.certificate_authority.take().filter(|_| cluster.certificate_authority_data.is_none()) {
        let authority =
            std::fs::read(&path).with_context(|| format!("cannot read the certificate authority {path}"))?;
        cluster.certificate_authority_data = Some(STANDARD.encode(authority));
    }
    // Meant for the admin's credential plugin.
    cluster.extensions = None;
    let document = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": ACCOUNT,
        "contexts": [{"name": ACCOUNT, "context": {"cluster": ACCOUNT, "user": ACCOUNT, "namespace": namespace}}],
        "clusters": [{"name": ACCOUNT, "cluster": cluster}],
        "users": [{"name": ACCOUNT, "user": {"token": token.expose_secret()}}],
    });
    // Each value on its key's line, where people's scripts look for it.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    Ok(format!(
        "# Written by knotless-refresh, which replaces this file.\n{}",
        serde_saphyr::to_string_with_options(&document, options)?
    ))
}

/// An `--out` that it is safe to replace.
pub struct Destination {
    path: PathBuf,
    owner: Option<Owner>,
}

impl Destination {
    pub fn new(flags: &Renew) -> Result<Self> {
        let (path, shown) = (&flags.out, flags.out.display());
        let place = resolve(path).with_context(|| format!("--out {shown}: its folder does not exist"))?;
        ensure!(Some(place) != resolve(&flags.admin_kubeconfig), "--out and --admin-kubeconfig are both {shown}");
        let old = path.metadata().ok();
        ensure!(old.as_ref().is_none_or(|old| old.is_file()), "--out {shown} is not a regular file");
        if let Some(why) = why_to_keep(path) {
            bail!("--out {shown} {why}; move it away, or name another file");
        }

        let owner = match &flags.owner {
            Some(user) => Some(look_up(user)?),
            None => old.map(|old| Owner { uid: old.uid(), gid: old.gid() }),
        };
        Ok(Self { path: path.clone(), owner })
    }

    pub fn write(&self, text: &[u8]) -> Result<()> {
        let written = atomic::write_owned(&self.path, text, MODE, self.owner);
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Gives a file whose token is kept the mode and owner that a new one would have.
    pub fn correct_access(&self) -> Result<()> {
        let unreadable = || format!("cannot read {}", self.path.display());
        let now = self.path.metadata().with_context(unreadable)?;
        if now.mode() & 0o7777 != MODE || self.owner.is_some_and(|owner| owner.uid != now.uid()) {
            self.write(&std::fs::read(&self.path).with_context(unreadable)?)?;
            tracing::info!("corrected the mode and owner of {}", self.path.display());
        }
        Ok(())
    }
}

/// Where `path` leads, whether or not the file itself exists.
fn resolve(path: &Path) -> Option<PathBuf> {
    let by_folder = || Some(std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(by_folder)
}

/// A file that is not plainly a scoped kubeconfig may be somebody's only copy of what it holds.
fn why_to_keep(path: &Path) -> Option<String> {
    match kubeconfig::read_one(path) {
        Err(error) if error.is_missing() => None,
        _ if is_blank(path) => None,
        Err(error) => Some(format!("is left as it is: {error}")),
        // Any YAML or JSON mapping parses, with its keys ignored.
        Ok(old) if old.clusters.is_empty() && old.auth_infos.is_empty() => Some("is not a kubeconfig".to_owned()),
        Ok(old) if holds_more_than_a_token(&old) => {
            Some("holds credentials that knotless-refresh did not write".to_owned())
        }
        Ok(_) => None,
    }
}

/// As `touch` or `mktemp` leaves it.
fn is_blank(path: &Path) -> bool {
    let is_small = path.metadata().is_ok_and(|file| file.len() <= 4096);
    is_small && std::fs::read(path).is_ok_and(|bytes| bytes.trim_ascii().is_empty())
}

fn holds_more_than_a_token(config: &Kubeconfig) -> bool {
    let mut users = config.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
    config.auth_infos.len() > 1
        || config.clusters.len() > 1
        || users.any(|user| user.client_key.is_some() || user.client_key_data.is_some() || user.exec.is_some())
}

/// By `id`, which also knows the users of a directory service.
fn look_up(user: &str) -> Result<Owner> {
    let id = |which: &str| {
        let output = Command::new("id").args([which, "--", user]).output().ok()?;
        String::from_utf8_lossy(&output.stdout).trim().parse().ok()
    };
    let uid = id("-u").or_else(|| user.parse().ok().filter(|uid| *uid != u32::MAX));
    let uid = uid.with_context(|| format!("--owner: there is no user {user:?}"))?;
    Ok(Owner { uid, gid: id("-g").unwrap_or(uid) })
}
