//! The two openings that the installer makes in the runner's sandbox.

use anyhow::{Result, ensure};
use knotless_host::address::Address;
use xshell::cmd;

use crate::host::Host;
use crate::layout::{ADMIN_KUBECONFIG, DOCKER_DROP_IN, LOCAL_DROP_IN, MARK, USER};
use crate::plan::Plan;
use crate::settings::Settings;
use crate::{env_file, tool};

/// Returns whether the unit changes.
pub fn allow_docker(plan: &mut Plan, host: &Host) -> Result<bool> {
    // A unit that names a missing group does not start.
    let has_group = || tool::read(cmd!(host.shell, "getent group docker")).is_ok();
    ensure!(!host.is_live() || has_group(), "--allow-docker needs the group docker\n  install Docker first");
    plan.notes.push(format!(
        "--allow-docker puts the runner's process in the group docker, which is as good as root on this host.\n\
         Whoever takes over the runner can then read {}.\nTo take it back, delete {} and run `knotless-install install`.",
        ADMIN_KUBECONFIG.path, DOCKER_DROP_IN.path
    ));
    plan.file(host, DOCKER_DROP_IN, format!("{MARK} --allow-docker.\n[Service]\nSupplementaryGroups=docker\n"))
}

/// The runner pushes its records to the repositories that it watches. Returns whether the unit changes.
pub fn admit_local_repositories(plan: &mut Plan, host: &Host, settings: &Settings) -> Result<bool> {
    let remotes = settings.remotes();
    let paths: Vec<_> = remotes
        .iter()
        .filter_map(|remote| Address::parse(remote).local_path())
        .filter(|path| path.starts_with('/'))
        .collect();
    if paths.is_empty() {
        return Ok(host.is_marked_ours(&LOCAL_DROP_IN)? && plan.remove(host, &LOCAL_DROP_IN.path));
    }

    let mut text = format!("{MARK}, from the local repositories in /etc/knotless/env.\n[Service]\n");
    for path in paths {
        // BindPaths has a syntax of its own around these.
        ensure!(!path.contains([':', '\\', '\'', '"', '\n']), "systemd cannot let the runner into {path}\n  rename it");
        // Unlike ReadWritePaths, this reaches into /home and /tmp. The `-` lets the unit start while it is missing.
        text += &format!("BindPaths=-{}\n", env_file::quote(path).replace('%', "%%"));
        if host.is_live() && !can_use(host, path) {
            plan.to_do.push(format!(
                "Make {path} a repository that the user {USER} owns, or can write to and has as a\n\
                 safe.directory in /etc/knotless/gitconfig. Then restart the runner."
            ));
        }
    }
    plan.file(host, LOCAL_DROP_IN, text)
}

fn can_use(host: &Host, path: &str) -> bool {
    let as_runner = || cmd!(host.shell, "runuser -u {USER} --");
    tool::read(as_runner().args(["test", "-w", path])).is_ok()
        && tool::read(as_runner().args(["git", "ls-remote", path, "HEAD"])).is_ok()
}
