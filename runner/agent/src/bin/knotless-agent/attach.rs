//! A person's shell beside the steps. It is started from outside, and learns of the run from a file that has no secret.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::Arc;
use std::{fs, io};

use knotless_agent::wire;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGINT, SIGQUIT};

use crate::workspace::Workspace;
use crate::{files, script};

const FILE: &str = "attach";
const SHELL: &str = "command -v bash >/dev/null && exec bash; exec sh";

#[derive(Serialize, Deserialize)]
struct Invitation {
    checkout: PathBuf,
    shell: PathBuf,
    env: Vec<(String, OsString)>,
    script: Option<String>,
}

pub fn prepare(workspace: &Workspace, script: Option<String>) -> io::Result<()> {
    let Workspace { dir, checkout, shell, env, .. } = workspace;
    let invitation = Invitation { checkout: checkout.clone(), shell: shell.clone(), env: env.clone(), script };
    fs::write(dir.join(FILE), postcard::to_stdvec(&invitation).map_err(io::Error::other)?)
}

pub fn run(dir: &Path) -> io::Result<()> {
    let stored = fs::read(dir.join(FILE)).map_err(|_| io::Error::other("the run has not begun yet"))?;
    let Invitation { checkout, shell, env, script } = wire::decode(&stored)?;
    let file = dir.join(format!("attach-{}", process::id()));
    let mut command: Command = script::prepare(script.as_deref().unwrap_or(SHELL), &shell, &file)?.command;

    // They are for the shell. It stays our child, since the agent takes a process with no parent for its runner.
    for signal in [SIGINT, SIGQUIT] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    let status = command.current_dir(&checkout).envs(env).status().map_err(|error| files::at(&checkout, &error))?;
    process::exit(status.code().unwrap_or(1))
}
