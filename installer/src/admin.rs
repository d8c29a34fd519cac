//! Judging an admin kubeconfig before the host comes to depend on it.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use kube::config::Kubeconfig;

/// A credential with less left than this would stop the runner within days of the installation.
const SHORT_LIFE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// The file's content, if it will still work as a copy, and for long enough.
pub fn accept(path: &Path, context: Option<&str>, renewed_by_command: bool) -> Result<Vec<u8>> {
    let flag = format!("--admin-kubeconfig {}", path.display());
    let metadata = path.metadata().with_context(|| format!("cannot read {flag}"))?;
    ensure!(metadata.is_file(), "{flag} is not a regular file");
    if let Some(end) = early_end(path, context)?.filter(|_| !renewed_by_command) {
        bail!(
            "the credential in {flag} {end}, and no token could be renewed after that\n  \
             pass --admin-command CMD, a command that prints a fresh admin kubeconfig"
        );
    }
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {flag}"))?;
    ensure!(
        !names_relative_file(&bytes),
        "{flag} names other files by relative paths, which its copy would not find\n  \
         make it whole with: kubectl config view --flatten --minify"
    );
    Ok(bytes)
}

/// Such as `expires at TIME`, for a credential that is short-lived.
pub fn early_end(path: &Path, context: Option<&str>) -> Result<Option<String>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let expires = runtime.block_on(knotless_host::kubeconfig::load(&[path.to_owned()], context))?.expires;
    let now = Timestamp::now();
    let soon = expires.filter(|end| end.duration_since(now) < SHORT_LIFE);
    Ok(soon.map(|end| format!("{} at {end}", if end < now { "expired" } else { "expires" })))
}

fn names_relative_file(bytes: &[u8]) -> bool {
    let Ok(config) = Kubeconfig::from_yaml(&String::from_utf8_lossy(bytes)) else { return false };
    let authorities = config.clusters.into_iter().filter_map(|named| named.cluster?.certificate_authority);
    let users = config.auth_infos.into_iter().filter_map(|named| named.auth_info);
    let credentials = users.flat_map(|user| [user.client_certificate, user.client_key, user.token_file]).flatten();
    authorities.chain(credentials).any(|file| Path::new(&file).is_relative())
}
