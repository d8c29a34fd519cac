//! A fresh Debian container, through `container.sh`.

use std::path::{Path, PathBuf};
use std::process::Command;

use e2e::{Home, Outcome, Process, Signal, World, patience, run, run_heavy, wait_until, wait_within, workspace};

pub struct Container {
    name: String,
    process: Process,
    /// An account with none of the caller's variables.
    home: Home,
}

impl Container {
    /// `arguments` are systemd-nspawn's.
    pub fn start(world: &World, role: &str, arguments: &[&str]) -> Self {
        run_heavy(Command::new(script()).arg("root")).exits(0);
        let name = format!("{}-{role}", world.root().file_name().unwrap().display());
        let folder = world.root().join(role);
        let mut home = Home::new(folder.clone());
        if let Some(cache) = std::env::var_os("KNOTLESS_CLUSTER_CACHE") {
            home.set("KNOTLESS_CLUSTER_CACHE", cache);
        }
        let mut command = home.command(script());
        command.arg("run").arg(&folder).arg(&name).args(arguments);
        Self { process: Process::spawn(&mut command, folder.join("console.log")), name, home }
    }

    /// Waits for a container that was started with `--boot`, and gives the process id of its systemd.
    pub fn booted(&mut self) -> String {
        let init = wait_within(patience(), "systemd to start", || {
            assert!(self.process.is_running(), "the container did not boot\n{}", self.process.log());
            let pid = run(Command::new(script()).args(["init", &self.name]), b"").stdout.trim().to_owned();
            if pid.is_empty() { Err(self.process.log().to_string()) } else { Ok(pid) }
        });
        wait_until("systemd to finish booting", || {
            let state = self.bash(&init, &[], "systemctl is-system-running --wait", b"").stdout;
            matches!(state.trim(), "running" | "degraded")
        });
        init
    }

    /// Runs `script` as root, in `/root`.
    #[track_caller]
    pub fn bash(&self, init: &str, variables: &[String], script: &str, input: &[u8]) -> Outcome {
        let mut command = self.home.command("nsenter");
        command.args(["--target", init, "--all", "env", "-i", "--chdir=/root", "HOME=/root"]);
        command.arg("PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin").args(variables);
        run(command.args(["bash", "-e", "-o", "pipefail", "-c", script]), input)
    }

    pub fn wait_for_log(&mut self, words: &[&str]) {
        self.process.wait_for_log(words);
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if self.process.is_running() {
            self.process.signal(Signal::KILL);
        }
        wait_until("the container's processes to end", || {
            run(Command::new(script()).args(["clean", &self.name]), b"").code == Some(0)
        });
    }
}

pub fn bind(outside: &Path, inside: &str) -> String {
    format!("--bind={}:{inside}", outside.display())
}

fn script() -> PathBuf {
    workspace().join("e2e/tests/live/deployment/container.sh")
}
