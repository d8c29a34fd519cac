//! The operator's two commands. Their text may hold a credential, so no message repeats it.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::time::timeout;

const ADMIN_LIMIT: Duration = Duration::from_secs(120);
const ALERT_LIMIT: Duration = Duration::from_secs(30);
const MAX_OUTPUT: u64 = 1 << 20;

/// What `--admin-command` prints.
pub async fn fetch_admin(text: &str) -> Result<String> {
    // A failing or tracing command can put a credential on standard error.
    let child = shell(text).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut child = child.context("cannot start --admin-command")?;
    let finish = async {
        let mut output = Vec::new();
        child.stdout.take().expect("it is piped").take(MAX_OUTPUT + 1).read_to_end(&mut output).await?;
        ensure!(output.len() as u64 <= MAX_OUTPUT, "--admin-command printed more than 1 MiB");
        let status = child.wait().await?;
        ensure!(
            status.success(),
            "--admin-command failed ({status}); run it by hand to see why, as its output is never logged"
        );
        ensure!(!output.trim_ascii().is_empty(), "--admin-command printed nothing; it must print a kubeconfig");
        String::from_utf8(output).ok().context("--admin-command printed something other than UTF-8 text")
    };
    timeout(ADMIN_LIMIT, finish).await.ok().context("--admin-command did not finish in 2m")?
}

/// The message travels as data, never as shell text.
pub async fn alert(text: &str, message: &str) -> Result<()> {
    let child = shell(text).env("KNOTLESS_ALERT", message).stdin(Stdio::piped()).spawn();
    let mut child = child.context("cannot start --alert-command")?;
    let finish = async {
        // The command need not read it.
        let _ = child.stdin.take().expect("it is piped").write_all(format!("{message}\n").as_bytes()).await;
        child.wait().await
    };
    let status = timeout(ALERT_LIMIT, finish).await.ok().context("--alert-command did not finish in 30s")??;
    ensure!(status.success(), "--alert-command failed ({status})");
    Ok(())
}

fn shell(text: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", text]).kill_on_drop(true);
    command
}
