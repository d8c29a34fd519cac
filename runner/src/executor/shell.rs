//! The agent as a child of the runner. Nothing is isolated.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, io};

use knotless_core::cause::Cause;
use tokio::process::{Child, Command};

use super::{BackendConfig, Pipe, bootstrap};
use crate::awake;
use crate::util::{self, host_failure, lock};

/// The rest of the runner's environment is its own, and may hold credentials.
const INHERITED: [&str; 10] =
    ["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR", "CARGO_HOME", "RUSTUP_HOME"];

pub struct Process {
    config: Arc<BackendConfig>,
    dir: PathBuf,
    child: Mutex<Option<Child>>,
}

impl Process {
    pub(super) fn new(config: Arc<BackendConfig>, dir: &Path) -> Self {
        Self { config, dir: dir.to_owned(), child: Mutex::default() }
    }

    pub(super) async fn start(&self) -> Result<Pipe, Cause> {
        let pipe = self.spawn().await.map_err(|error| host_failure("cannot start the agent", &error))?;
        bootstrap::greet(pipe).await.map_err(Cause::Agent)
    }

    async fn spawn(&self) -> io::Result<Pipe> {
        let own = self.dir.join("agent");
        let work = self.dir.join("work");
        util::private_dir(&own).and(util::private_dir(&work))?;

        let program = own.join("agent");
        fs::write(&program, &self.config.agent.binary)?;
        fs::set_permissions(&program, fs::Permissions::from_mode(0o700))?;

        let mut command = Command::new(program);
        command.arg("stdio").args([own, work]).arg(self.config.flags.agent_timeout.as_secs().to_string());
        command.env_clear().envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))));

        for _ in 0..200 {
            match Pipe::to_child(&mut command) {
                // Another thread forked while the file was open for writing, and has yet to exec.
                Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {}
                spawned => {
                    let (pipe, child) = spawned?;
                    *lock(&self.child) = Some(child);
                    return Ok(pipe);
                }
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Err(io::ErrorKind::ExecutableFileBusy.into())
    }

    /// With its pipe closed the agent ends the steps' processes and exits. Killing it first would orphan them.
    pub(super) async fn remove(&self) {
        let Some(mut child) = lock(&self.child).take() else { return };
        if awake::timeout(Duration::from_secs(30), child.wait()).await.is_err() {
            let _ = child.kill().await;
        }
    }
}
