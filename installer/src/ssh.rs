//! The runner's ssh key and the hosts that it trusts.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use knotless_host::address::{Address, Transport};
use xshell::cmd;

use crate::host::Host;
use crate::layout::{KNOWN_HOSTS, SSH_CONFIG, SSH_KEY, SSH_PUBLIC_KEY};
use crate::plan::{Plan, Step};
use crate::settings::Settings;
use crate::tool;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SshHost {
    pub name: String,
    pub port: u16,
}

/// As known_hosts names it.
impl std::fmt::Display for SshHost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.port == 22 { f.write_str(&self.name) } else { write!(f, "[{}]:{}", self.name, self.port) }
    }
}

pub fn plan(plan: &mut Plan, host: &Host, settings: &Settings, given: Option<&Path>) -> Result<()> {
    plan.file_unless_present(host, SSH_CONFIG, include_str!("../../deploy/ssh_config"));
    let new_key = !host.has(&SSH_KEY.path);
    if new_key {
        plan.steps.push(Step::MakeSshKey);
    }

    let mut known = String::from_utf8_lossy(&host.read(&KNOWN_HOSTS)?.unwrap_or_default()).into_owned();
    let given = given.map(std::path::absolute).transpose()?;
    if let Some(path) = &given {
        known = with_lines(&known, &read_host_keys(host, path)?);
    }
    plan.file(host, KNOWN_HOSTS, known)?;

    let files = [Some(host.path(&KNOWN_HOSTS.path)), given.clone()];
    let hosts = ssh_hosts(settings);
    let unknown: Vec<_> =
        hosts.iter().filter(|name| !files.iter().flatten().any(|file| lists(host, file, name))).collect();
    if !hosts.is_empty() && (new_key || given.is_some() || !unknown.is_empty()) {
        plan.to_do.push(format!("Let the key in {} fetch from and push to each ssh repository.", SSH_PUBLIC_KEY.path));
    }
    for name in unknown {
        if host.is_live() && given.is_none() {
            plan.steps.push(Step::ScanHost(name.clone()));
            let file = KNOWN_HOSTS.path;
            plan.to_do
                .push(format!("Compare what {name} publishes with the fingerprints from: ssh-keygen -l -f {file}"));
        } else {
            plan.to_do.push(format!("Add the host key of {name} to {}.", KNOWN_HOSTS.path));
        }
    }
    Ok(())
}

/// Leaves both halves root's; the caller gives the private one to the runner.
pub fn make_key(host: &Host) -> Result<()> {
    let path = host.path(&SSH_KEY.path);
    tool::read(cmd!(host.shell, "ssh-keygen -q -t ed25519 -N '' -C knotless-run -f {path}")).map(drop)
}

/// Lines for known_hosts.
pub fn scan(host: &Host, SshHost { name, port }: &SshHost) -> Result<String> {
    let port = port.to_string();
    let keys = tool::read(cmd!(host.shell, "ssh-keyscan -T 10 -p {port} -- {name}"))?;
    ensure!(!keys.is_empty(), "it gave none");
    Ok(keys)
}

/// `known`, and after it those of `more` that it lacks.
pub fn with_lines(known: &str, more: &str) -> String {
    let mut all = known.to_owned();
    for line in more.lines().filter(|line| !line.trim().is_empty() && !known.lines().any(|old| old == *line)) {
        let gap = if all.is_empty() || all.ends_with('\n') { "" } else { "\n" };
        all += &format!("{gap}{line}\n");
    }
    all
}

fn ssh_hosts(settings: &Settings) -> BTreeSet<SshHost> {
    let remotes = settings.remotes();
    let hosts = remotes.iter().filter_map(|remote| match Address::parse(remote) {
        Address { transport: Transport::Ssh, host, port, .. } => {
            Some(SshHost { name: host.into(), port: port.unwrap_or(22) })
        }
        _ => None,
    });
    hosts.collect()
}

fn lists(host: &Host, file: &Path, name: &SshHost) -> bool {
    let name = name.to_string();
    tool::read(cmd!(host.shell, "ssh-keygen -F {name} -f {file}")).is_ok()
}

fn read_host_keys(host: &Host, path: &Path) -> Result<String> {
    let flag = format!("--known-hosts {}", path.display());
    let metadata = path.metadata().with_context(|| format!("cannot read {flag}"))?;
    ensure!(metadata.is_file(), "{flag} is not a regular file");
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {flag}"))?;
    // The copy is readable by all, and ssh-keygen would take a private key too.
    let sound = !text.contains("PRIVATE KEY") && tool::read(cmd!(host.shell, "ssh-keygen -l -f {path}")).is_ok();
    ensure!(sound, "{flag} is not a known_hosts file");
    Ok(text)
}
