//! This terminal, joined to a shell in a sandbox. Each function tells whether that shell ended well.

use std::io::{IsTerminal, stdin};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::bootstrap::AGENT_DIR;
use super::{ClusterFlags, kubernetes};

/// With the caller's own kubeconfig.
pub async fn to_pod(flags: &ClusterFlags, sandbox: &str) -> Result<bool> {
    kubernetes::attach_terminal(flags, checked(sandbox)?, command()).await
}

pub async fn to_container(sandbox: &str) -> Result<bool> {
    let mut docker = Command::new("docker");
    docker.args(["exec", "--interactive"]).args(stdin().is_terminal().then_some("--tty")).arg(checked(sandbox)?);
    Ok(docker.args(command()).kill_on_drop(true).status().await.context("cannot run docker")?.success())
}

/// `dir` is the run's folder on this machine.
pub async fn to_process(dir: &Path) -> Result<bool> {
    let own = dir.join("agent");
    Ok(Command::new(own.join("agent")).arg("attach").arg(own).kill_on_drop(true).status().await?.success())
}

fn command() -> [String; 3] {
    [format!("{AGENT_DIR}/agent"), "attach".to_owned(), AGENT_DIR.to_owned()]
}

/// The name comes from a record.
fn checked(sandbox: &str) -> Result<&str> {
    let is_ours = sandbox.starts_with("knotless-") && sandbox.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    ensure!(is_ours, "the check names no sandbox of knotless-run's");
    Ok(sandbox)
}
