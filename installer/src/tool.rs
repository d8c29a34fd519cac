//! Running the system's own programs.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use xshell::{Cmd, Shell};

/// What systemd gives a service.
const SERVICE_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn shell() -> Result<Shell> {
    let shell = Shell::new()?;
    // `systemd-analyze verify NAME` would prefer a file of that name in the working directory.
    shell.change_dir("/");
    // `su` without `-` leaves the sbin folders out.
    shell.set_var("PATH", format!("{}:{SERVICE_PATH}", shell.var("PATH").as_deref().unwrap_or("/usr/bin")));
    Ok(shell)
}

/// The command's output, trimmed. Where it fails, the error holds what it said.
pub fn read(command: Cmd<'_>) -> Result<String> {
    let command = command.quiet().ignore_status();
    let output = command.output().map_err(|error| anyhow!("{error}"))?;
    if !output.status.success() {
        bail!("`{command}` failed ({}): {}", output.status, String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// What a checking tool said, if it was not content.
pub fn complaint(command: Cmd<'_>) -> Option<String> {
    match command.quiet().ignore_status().output() {
        Ok(output) => (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).trim().to_owned()),
        Err(error) => Some(error.to_string()),
    }
}

/// Whether the runner's unit would find this program.
pub fn is_installed(program: &str) -> bool {
    SERVICE_PATH.split(':').any(|folder| Path::new(folder).join(program).is_file())
}
