//! Driving the units on a live host.

use std::os::unix::fs::MetadataExt;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail};
use xshell::cmd;

use crate::host::Host;
use crate::{layout, tool};

pub const RUNNER: &str = "knotless-run.service";
pub const REFRESHER: &str = "knotless-refresh-kubeconfig.service";
pub const TIMER: &str = "knotless-refresh-kubeconfig.timer";

const POLL: Duration = Duration::from_millis(200);
/// A runner that dies this soon after it says that it is ready has not started.
const SETTLE: Duration = Duration::from_secs(1);

pub fn systemctl(host: &Host, arguments: &[&str]) -> Result<String> {
    tool::read(cmd!(host.shell, "systemctl {arguments...}"))
}

/// True also between two attempts to start.
pub fn is_started(host: &Host, unit: &str) -> bool {
    host.is_live() && property(host, unit, "ActiveState").is_ok_and(|state| state == "active" || state == "activating")
}

/// Whether the runner's process is of the installed binary, and started since its settings last changed.
pub fn runner_is_current(host: &Host) -> bool {
    let Ok(Some(pid)) = ready_runner(host) else { return false };
    let identity = |path: &str| std::fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    let modified = |path: &str| std::fs::symlink_metadata(path).and_then(|found| found.modified()).ok();
    // systemd makes this link anew each time that it starts the unit.
    let started = modified(&format!("/run/systemd/units/invocation:{RUNNER}"));
    identity(&format!("/proc/{pid}/exe")) == identity(&layout::RUNNER.path)
        && [&*layout::ENV.path, layout::DROP_INS].into_iter().all(|path| modified(path) <= started)
}

/// Returns once a oneshot has ended or a service is ready. An error quotes the unit's own last words.
pub fn start(host: &Host, unit: &str) -> Result<()> {
    // `start` would sit out the pause between two automatic restarts.
    let verb = if property(host, unit, "SubState")? == "auto-restart" { "restart" } else { "start" };
    if systemctl(host, &[verb, unit]).is_err() {
        bail!("{unit} failed{}", last_words(host, unit));
    }
    Ok(())
}

pub fn start_runner(host: &Host) -> Result<()> {
    start(host, RUNNER)?;
    let pid = ready_runner(host)?;
    sleep(SETTLE);
    if pid.is_none() || ready_runner(host)? != pid {
        bail!("{RUNNER} stopped just after it started{}", last_words(host, RUNNER));
    }
    Ok(())
}

/// Signals the runner, and waits for it to exit. `systemctl stop` would wait only 15 minutes.
pub fn end_runner(host: &Host, pid: &str, signal: &str) -> Result<()> {
    systemctl(host, &["kill", "--kill-who=main", "--signal", signal, RUNNER])?;
    while property(host, RUNNER, "MainPID")? == pid {
        sleep(POLL);
    }
    Ok(())
}

/// What the runner has told systemd of itself.
pub fn runner_status(host: &Host) -> Result<String> {
    property(host, RUNNER, "StatusText")
}

/// Its process id. One that is not ready yet has taken up no run, and might not survive a signal.
pub fn ready_runner(host: &Host) -> Result<Option<String>> {
    let ready = property(host, RUNNER, "SubState")? == "running";
    ready.then(|| property(host, RUNNER, "MainPID")).transpose()
}

fn property(host: &Host, unit: &str, name: &str) -> Result<String> {
    systemctl(host, &["show", "--value", "--property", name, unit])
}

fn last_words(host: &Host, unit: &str) -> String {
    let _ = tool::read(cmd!(host.shell, "journalctl --sync"));
    let id = property(host, unit, "InvocationID").unwrap_or_default();
    let journal = || cmd!(host.shell, "journalctl --quiet --output=cat --lines=12");
    // The lines of a process that died at once cannot always be traced to its unit.
    let own = tool::read(journal().arg(format!("_SYSTEMD_INVOCATION_ID={id}"))).ok().filter(|text| !text.is_empty());
    let text = own.or_else(|| tool::read(journal().args(["--since=-1min", "--unit", unit])).ok()).unwrap_or_default();
    text.lines().map(|line| format!("\n  {line}")).collect()
}
