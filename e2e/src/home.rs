//! An account of a test's own, so that nothing reads or writes the real user's files.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::binaries::binary;
use crate::cluster::on_path;
use crate::process::{Outcome, run};

const GIT_CONFIG: &str = "[user]\nname = Ada\nemail = ada@example.org\n[init]\ndefaultBranch = main\n";

#[derive(Clone)]
pub struct Home {
    path: PathBuf,
    variables: Vec<(OsString, OsString)>,
}

impl Home {
    pub fn new(path: PathBuf) -> Self {
        std::fs::create_dir_all(&path).unwrap();
        std::fs::write(path.join(".gitconfig"), GIT_CONFIG).unwrap();
        let inherited = ["PATH", "KNOTLESS_LOG"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut home = Self { path: path.clone(), variables: Vec::new() };
        inherited.for_each(|(name, value)| home.set(name, value));
        home.set("HOME", &path);
        home.set("GIT_CONFIG_NOSYSTEM", "1");
        // Set, so that no default leads to the machine's own cluster or engine.
        home.set("KUBECONFIG", path.join("no-kubeconfig"));
        home.set("DOCKER_HOST", format!("unix://{}/no-docker.sock", path.display()));
        home
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Sets a variable for every later command.
    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.variables.push((name.into(), value.as_ref().to_owned()));
    }

    /// A command with this account's environment alone. It dies with the thread that starts it, even in a killed test.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        // By its path: to search a changed PATH, `Command` would fork this whole process.
        let mut command = Command::new(on_path("setpriv").expect("setpriv, of util-linux, is installed"));
        command.args(["--pdeathsig", "KILL", "--"]).arg(program);
        command.env_clear().envs(self.variables.iter().cloned()).current_dir(&self.path);
        command
    }

    /// Runs `knotless-run` to its end.
    #[track_caller]
    pub fn knotless(&self, arguments: &[&str]) -> Outcome {
        run(self.command(binary("knotless-run")).args(arguments), b"")
    }

    /// Makes an SSH key pair, and gives the private key's path. The public one is beside it, in `.pub`.
    pub fn ssh_key(&self, name: &str) -> String {
        let path = self.path.join(name).display().to_string();
        run(self.command("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-C", name, "-f", &path]), b"").exits(0);
        path
    }
}
