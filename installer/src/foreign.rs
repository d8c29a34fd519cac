//! Telling our installation from another program's at the same paths.

use anyhow::{Result, ensure};

use crate::env_file::EnvFile;
use crate::host::Host;
use crate::layout::{self, ENV, Entry, RELEASE, STATE, STATE_FILE, SYSUSERS, USER};
use crate::release::Release;
use crate::settings::{ARGS, REPOS};

/// `offered` is what is about to be installed: a binary that already equals it is not in the way.
pub fn refuse(host: &Host, offered: Option<&Release>) -> Result<()> {
    let found = strangers(host, offered)?;
    ensure!(
        found.is_empty(),
        "another program's installation is in the way; knotless-install did not make:\n  {}\n\
         nothing was changed; remove it, or move it aside",
        found.join("\n  ")
    );
    Ok(())
}

fn strangers(host: &Host, offered: Option<&Release>) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for entry in layout::UNITS.iter().chain(&[RELEASE, SYSUSERS]) {
        if host.has(&entry.path) && !host.is_marked_ours(entry)? {
            found.push(entry.path.to_string());
        }
    }
    // Ours, in /etc, would silently take the place of a package's.
    let packaged =
        layout::UNITS.map(|unit| ["/usr/lib", "/lib"].map(|lib| format!("{lib}/systemd/system/{}", unit.name())));
    found.extend(packaged.into_iter().filter_map(|places| places.into_iter().find(|path| host.has(path))));
    if let Some(user) = host.runner_user().filter(|user| user.home != STATE.path) {
        found.push(format!("the user {USER}, whose home is {}", user.home));
    }

    // The user's definition is the first thing written and the last removed, and a backup has the release file.
    if host.is_marked_ours(&SYSUSERS)? || host.is_marked_ours(&RELEASE)? {
        return Ok(found);
    }
    let is_offered = |entry: &Entry, bytes: &[u8]| {
        offered.is_some_and(|release| release.files.iter().any(|(file, new)| file.path == entry.path && new == bytes))
    };
    for entry in [layout::RUNNER, layout::REFRESHER] {
        if host.read(&entry)?.is_some_and(|bytes| !is_offered(&entry, &bytes)) {
            found.push(entry.path.into());
        }
    }
    if host.read(&ENV)?.is_some_and(|bytes| !is_our_env(&bytes)) {
        found.push(ENV.path.into());
    }
    if host.read(&STATE_FILE)?.is_some_and(|bytes| !is_our_state(&bytes)) {
        found.push(STATE_FILE.path.into());
    }
    Ok(found)
}

/// An operator may write the file before the first installation, mistakes and all.
fn is_our_env(bytes: &[u8]) -> bool {
    let file = EnvFile::parse(bytes);
    file.names().next().is_none() || file.text().contains(ARGS) || file.text().contains(REPOS)
}

fn is_our_state(bytes: &[u8]) -> bool {
    String::from_utf8_lossy(bytes).contains("\"knotless-run-state\"")
}
