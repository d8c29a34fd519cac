//! `--notify-command`.

use std::io::{Read, Seek, Write};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use knotless_core::engine::Delivery;
use knotless_core::report::{CheckReport, OutcomeReport, Report};
use knotless_core::text;
use serde_json::{Value, json};
use tokio::process::Command;

use super::Letter;
use crate::awake::timeout;
use crate::util::Group;

const END_WITHIN: Duration = Duration::from_secs(60);

pub(super) async fn run(command: &str, letter: &Letter<'_>) -> Result<(), Delivery> {
    let Some(event) = event(letter) else { return Ok(()) };
    match call(command, &event).await {
        Ok((status, _)) if status.success() => Ok(()),
        Ok((status, said)) => Err(Delivery::Failed(text::line(&format!("it ended with {status}. {said}"), 300))),
        Err(error) => Err(Delivery::Failed(format!("{error:#}"))),
    }
}

/// Also gives its last complaint. Its streams are files, which neither it nor what it leaves behind can hold up.
async fn call(command: &str, event: &Value) -> Result<(ExitStatus, String)> {
    let (mut input, mut complaints) = (tempfile::tempfile()?, tempfile::tempfile()?);
    input.write_all(format!("{event}\n").as_bytes())?;
    input.rewind()?;

    let mut shell = Command::new("sh");
    shell.args(["-c", command]).env_remove("NOTIFY_SOCKET").process_group(0);
    shell.stdin(input).stdout(Stdio::null()).stderr(complaints.try_clone()?);
    let mut group = Group { child: shell.kill_on_drop(true).spawn().context("cannot start sh")?, is_its_own: true };
    let status = timeout(END_WITHIN, group.child.wait()).await.ok().context("it did not end within a minute")??;

    let mut said = Vec::new();
    complaints.rewind()?;
    complaints.take(64 << 10).read_to_end(&mut said)?;
    Ok((status, String::from_utf8_lossy(&said).trim_end().lines().last().unwrap_or_default().to_owned()))
}

fn event(Letter { report, repository, id, url }: &Letter) -> Option<Value> {
    let mut event = match report {
        Report::Check(CheckReport { id, status, reason, previous, .. }) if status.has_ended() => json!({
            "kind": "check", "commit": id.target.commit, "ref": id.target.git_ref, "pull": id.target.pull, "reason": reason,
            "workflow": id.workflow, "event": id.target.event, "status": status, "previous": previous,
        }),
        Report::Outcome(OutcomeReport { pull, base, head, landed, reason, .. }) => json!({
            "kind": if landed.is_some() { "landed" } else { "ejected" },
            "commit": landed.as_ref().unwrap_or(head), "ref": base, "pull": pull, "reason": reason,
        }),
        _ => return None,
    };
    event["id"] = json!(id);
    event["repository"] = json!(repository.to_string());
    event["url"] = json!(url);
    Some(event)
}
