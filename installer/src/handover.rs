//! Whether the runner that is running can leave its runs to the one that is about to start.

use anyhow::{Result, bail, ensure};
use xshell::cmd;

use crate::host::Host;
use crate::settings::{self, Settings};
use crate::{layout, systemd, tool};

/// They say where the sandboxes are, or whose the checks.
const MUST_STAY: [&str; 6] = ["--executor", "--namespace", "--context", "--kubeconfig", "--name", "--records"];

/// An error says why not. The new binary and settings are in place by now.
pub fn check(host: &Host, pid: &str) -> Result<()> {
    let leaves = systemd::runner_status(host)?;
    ensure!(!leaves.is_empty(), "its build or its executor cannot hand runs over");
    let binary = host.path(&layout::RUNNER.path);
    let takes = tool::read(cmd!(host.shell, "{binary} --handover-format"));
    ensure!(takes.is_ok_and(|takes| takes == leaves), "the next build cannot take its runs over");

    let running = std::fs::read_to_string(format!("/proc/{pid}/cmdline"))?;
    let running: Vec<_> = running.split_terminator('\0').skip(1).map(str::to_owned).collect();
    compare(&running, &Settings::read(host)?.command_line())
}

fn compare(old: &[String], new: &[String]) -> Result<()> {
    for flag in MUST_STAY {
        ensure!(settings::value_of(old, flag) == settings::value_of(new, flag), "{flag} changes");
    }
    let kept = settings::repositories_in(new);
    if settings::repositories_in(old).iter().any(|repository| !kept.contains(repository)) {
        bail!("a repository is no longer watched");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn obstacle(new: &str) -> Option<String> {
        let words = |line: &str| line.split(' ').map(str::to_owned).collect::<Vec<_>>();
        compare(&words("--jobs 2 --name ci --pulls one two"), &words(new)).err().map(|why| why.to_string())
    }

    #[test]
    fn other_limits_and_more_repositories_allow_a_handover() {
        assert_eq!(obstacle("--name=ci --jobs 8 --cpu 2 three two one"), None);
    }

    #[test]
    fn a_runner_that_would_not_find_the_runs_gets_none() {
        assert_eq!(obstacle("--name ci one").unwrap(), "a repository is no longer watched");
        for flag in MUST_STAY {
            assert_eq!(obstacle(&format!("--name ci {flag} other one two")).unwrap(), format!("{flag} changes"));
        }
    }
}
