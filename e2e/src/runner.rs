//! Starting runners in a world.

use std::path::PathBuf;
use std::process::Command;

use crate::binaries::binary;
use crate::cluster::cluster;
use crate::images::Image;
use crate::process::{Outcome, Process, run};
use crate::world::{Executor, World};

const DEFAULT_NAME: &str = "ci-1";

/// Each method adds the world's executor, a name (`ci-1`), that name's state folder, a quick sweep and a small CPU
/// request, except where `flags` give their own.
impl World {
    /// Starts a runner on the world's repository, and waits until it is watching.
    #[track_caller]
    pub fn start(&self, flags: &[&str]) -> Process {
        let mut runner = self.spawn(self.watch_command(flags).arg(&self.url));
        runner.wait_for_log(&["watching"]);
        runner
    }

    /// Runs a runner with `--once` to its end. Its log is the outcome's `stdout`.
    #[track_caller]
    pub fn once(&self, flags: &[&str]) -> Outcome {
        let mut runner = self.spawn(self.watch_command(flags).args(["--once", &self.url]));
        Outcome { code: runner.wait(), stdout: runner.log(), stderr: Default::default() }
    }

    /// Runs `knotless-run try` in the clone.
    #[track_caller]
    pub fn try_workflows(&self, flags: &[&str]) -> Outcome {
        run(self.executor_command("try", flags).current_dir(&self.clone), b"")
    }

    /// Runs `knotless-run doctor` on the world's repository.
    #[track_caller]
    pub fn doctor(&self, flags: &[&str]) -> Outcome {
        let mut command = self.executor_command("doctor", flags);
        add_unless_given(&mut command, flags, "--state-dir", &self.state_dir(DEFAULT_NAME).display().to_string());
        add_unless_given(&mut command, flags, "--disk-floor", "1MiB");
        add_unless_given(&mut command, flags, "--secrets", &self.secrets_file().display().to_string());
        add_unless_given(&mut command, flags, "--hosts", &self.hosts_file().display().to_string());
        run(command.arg(&self.url), b"")
    }

    /// A runner's command line, up to its repositories.
    pub fn watch_command(&self, flags: &[&str]) -> Command {
        let name = flags.iter().skip_while(|flag| **flag != "--name").nth(1).unwrap_or(&DEFAULT_NAME);
        let mut command = self.host.command(binary("knotless-run"));
        self.add_executor_flags(&mut command, flags);
        let (state, secrets) = (self.state_dir(name).display().to_string(), self.secrets_file().display().to_string());
        let hosts = self.hosts_file().display().to_string();
        let defaults = [
            ("--hosts", &*hosts),
            ("--name", *name),
            ("--state-dir", &state),
            ("--secrets", &secrets),
            ("--sweep", "1"),
            ("--disk-floor", "1MiB"),
        ];
        defaults.into_iter().for_each(|(flag, value)| add_unless_given(&mut command, flags, flag, value));
        command
    }

    /// The command line of `try` or `doctor`.
    pub fn executor_command(&self, subcommand: &str, flags: &[&str]) -> Command {
        let mut command = self.host.command(binary("knotless-run"));
        self.add_executor_flags(command.arg(subcommand), flags);
        command
    }

    /// Starts any command beside the test. Its log is shown if the test fails.
    pub fn spawn(&self, command: &mut Command) -> Process {
        let logs = self.root().join("logs");
        Process::spawn(command, logs.join(format!("{:03}.log", logs.read_dir().unwrap().count())))
    }

    pub fn state_dir(&self, runner: &str) -> PathBuf {
        self.root().join("state").join(runner)
    }

    /// The operator's secrets file, at first `{}`. Every runner is given it, so that none reads the machine's own.
    pub fn secrets_file(&self) -> PathBuf {
        self.root().join("run-secrets.json")
    }

    /// The same for the git hosts.
    pub fn hosts_file(&self) -> PathBuf {
        self.root().join("hosts.json")
    }

    fn add_executor_flags(&self, command: &mut Command, flags: &[&str]) {
        let kubeconfig = self.kubeconfig().display().to_string();
        let defaults = match self.executor() {
            Executor::Kubernetes(_) => {
                vec![
                    ("--kubeconfig", &*kubeconfig),
                    ("--default-image", cluster().image(Image::Busybox)),
                    ("--cpu", "20m"),
                ]
            }
            Executor::Docker(_) => vec![("--executor", "docker"), ("--default-image", Image::Busybox.local_name())],
            Executor::Shell => vec![("--executor", "shell")],
        };
        defaults.into_iter().for_each(|(flag, value)| add_unless_given(command, flags, flag, value));
        command.args(flags);
    }
}

fn add_unless_given(command: &mut Command, flags: &[&str], flag: &str, value: &str) {
    if !flags.contains(&flag) {
        command.args([flag, value]);
    }
}
