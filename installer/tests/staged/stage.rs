//! A folder to stage into, and releases whose binaries only answer `--version` and `completions`.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use base64::Engine;
use tempfile::TempDir;

pub const OLD: &str = "0.1.0 (aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa)";
pub const NEW: &str = "0.2.0 (bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb)";
pub const REPO: &str = "https://example.org/app.git";
pub const ENV: &str = "etc/knotless/env";
pub const RUNNER: &str = "usr/local/bin/knotless-run";
pub const UNIT: &str = "etc/systemd/system/knotless-run.service";
pub const STATE: &str = "var/lib/knotless/state.json";

pub struct Stage {
    pub scratch: TempDir,
    pub root: PathBuf,
}

impl Stage {
    pub fn empty() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join("the root");
        fs::create_dir(&root).unwrap();
        Self { scratch, root }
    }

    /// With a repository, a cluster and some state.
    pub fn installed() -> Self {
        let stage = Self::empty();
        stage.install(&[REPO, "--admin-kubeconfig", &stage.kubeconfig("token: lasting")]).passes();
        stage.write(STATE, "state", 0o600);
        stage
    }

    pub fn install(&self, arguments: &[&str]) -> Said {
        self.install_version(OLD, arguments)
    }

    pub fn install_version(&self, version: &str, arguments: &[&str]) -> Said {
        self.run(&[&["install", "--bin-dir", self.release(version).to_str().unwrap()], arguments].concat())
    }

    pub fn run(&self, arguments: &[&str]) -> Said {
        said(installer().current_dir(self.scratch.path()).arg("--root").arg(&self.root).args(arguments))
    }

    pub fn release(&self, version: &str) -> PathBuf {
        let folder = self.scratch.path().join(version);
        if !folder.exists() {
            for name in ["knotless-run", "knotless-refresh", "knotless-install"] {
                let script =
                    format!("#!/bin/sh\n[ \"$1\" = --version ] && echo '{name} {version}' || echo \"{name} $*\"\n");
                write_program(&folder.join(name), &script);
            }
        }
        folder
    }

    /// A file outside the root.
    pub fn given(&self, name: &str, text: &str) -> String {
        let path = self.scratch.path().join(name);
        fs::write(&path, text).unwrap();
        path.to_str().unwrap().into()
    }

    pub fn kubeconfig(&self, user: &str) -> String {
        let text = format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:1'}}}}]\nusers: [{{name: u, user: {{{user}}}}}]\n"
        );
        self.given("admin", &text)
    }

    pub fn kubeconfig_with_certificate(&self, days: &str) -> String {
        let request =
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=admin -keyout key -out crt";
        said(Command::new("openssl").current_dir(self.scratch.path()).args(request.split(' ')).args(["-days", days]))
            .passes();
        let [certificate, key] = ["crt", "key"].map(|name| {
            base64::engine::general_purpose::STANDARD.encode(fs::read(self.scratch.path().join(name)).unwrap())
        });
        self.kubeconfig(&format!("client-certificate-data: '{certificate}', client-key-data: '{key}'"))
    }

    pub fn has(&self, path: &str) -> bool {
        self.root.join(path).symlink_metadata().is_ok()
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    pub fn write(&self, path: &str, text: &str, mode: u32) {
        fs::create_dir_all(self.root.join(path).parent().unwrap()).unwrap();
        fs::write(self.root.join(path), text).unwrap();
        self.chmod(path, mode);
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.root.join(path)).unwrap();
    }

    pub fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.root.join(path), Permissions::from_mode(mode)).unwrap();
    }

    pub fn mode(&self, path: &str) -> u32 {
        self.root.join(path).metadata().unwrap().mode() & 0o7777
    }

    /// Every path under the root, with its mode and content.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, (u32, String)> {
        let (mut all, mut left) = (BTreeMap::new(), vec![self.root.clone()]);
        while let Some(path) = left.pop() {
            let found = path.symlink_metadata().unwrap();
            if found.is_dir() {
                left.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            }
            let target = path.read_link().map(|target| target.display().to_string());
            all.insert(path.clone(), (found.mode(), target.or_else(|_| fs::read_to_string(&path)).unwrap_or_default()));
        }
        all
    }

    /// Asserts that `action` ends with `status` and leaves the root as it found it.
    #[track_caller]
    pub fn unchanged_by(&self, status: i32, action: impl FnOnce(&Self) -> Said) -> Said {
        let before = self.snapshot();
        let said = action(self).exits(status);
        assert_eq!(self.snapshot(), before);
        said
    }
}

pub fn installer() -> Command {
    Command::new(env!("CARGO_BIN_EXE_knotless-install"))
}

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Through `install`, since a file that this process had open for writing may be "busy" when another thread forks.
pub fn write_program(path: &Path, script: &str) {
    let mut command = assert_cmd::Command::new("install");
    command.args(["-D", "-m755", "/dev/stdin"]).arg(path).write_stdin(script).assert().success();
}

pub struct Said {
    status: Option<i32>,
    pub stdout: String,
    pub all: String,
}

pub fn said(command: &mut Command) -> Said {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stdout = String::from_utf8(stdout).unwrap();
    Said { status: status.code(), all: format!("{stdout}{}", String::from_utf8(stderr).unwrap()), stdout }
}

impl Said {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.all);
        self
    }

    #[track_caller]
    pub fn passes(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.all.contains(text), "{text:?} is not in:\n{}", self.all);
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.all.contains(text), "{text:?} is in:\n{}", self.all);
        self
    }
}
