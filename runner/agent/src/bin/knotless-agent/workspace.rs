//! Where steps run, and with what environment.

use std::env;
use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

pub struct Workspace {
    /// The agent's own folder.
    pub dir: PathBuf,
    pub checkout: PathBuf,
    pub outputs: PathBuf,
    pub shell: PathBuf,
    /// Added to the image's environment.
    pub env: Vec<(String, OsString)>,
    /// What `~` means to a step, whose workflow may have set `HOME`.
    home: PathBuf,
}

impl Workspace {
    pub fn new(dir: &Path, checkout: &Path, env: Vec<(String, String)>) -> io::Result<Self> {
        let outputs = dir.join("outputs");
        fs::create_dir_all(&outputs)?;
        let home = own_home(dir, checkout)?;
        let mut all = vec![("HOME".to_owned(), home.clone().into())];
        if fs::metadata(checkout)?.uid() != rustix::process::geteuid().as_raw() {
            all.extend(vouch_for(checkout, &home));
        }
        let chosen = env.iter().find(|(name, _)| name == "HOME").map(|(_, path)| checkout.join(path));
        let home = chosen.unwrap_or(home);
        all.extend(env.into_iter().map(|(name, value)| (name, value.into())));
        all.push(("KNOTLESS_RUN_OUTPUTS".to_owned(), outputs.clone().into()));
        Ok(Self { dir: dir.to_owned(), checkout: checkout.to_owned(), outputs, shell: shell(), env: all, home })
    }

    /// A workflow's path: absolute, under `~`, or relative to the checkout.
    pub fn resolve(&self, path: &str) -> PathBuf {
        match Path::new(path).strip_prefix("~") {
            Ok(rest) => self.home.join(rest),
            Err(_) => self.checkout.join(path),
        }
    }
}

/// A user with no passwd entry is given `/`, which it cannot write, or by CRI-O the working directory.
fn own_home(dir: &Path, checkout: &Path) -> io::Result<PathBuf> {
    let given = env::var_os("HOME").map(PathBuf::from).filter(|home| home != checkout);
    if let Some(home) = given.filter(|home| rustix::fs::access(home, Access::WRITE_OK).is_ok()) {
        return Ok(home);
    }
    let home = dir.join("home");
    fs::create_dir_all(&home)?;
    Ok(home)
}

/// The volume belongs to root, so git would call it dubious. The variables outlast a step's change of `HOME`;
/// the file is for a git older than 2.38, which ignores them.
fn vouch_for(checkout: &Path, home: &Path) -> [(String, OsString); 3] {
    if let Ok(mut config) = OpenOptions::new().create(true).append(true).open(home.join(".gitconfig")) {
        let _ = writeln!(config, "\n[safe]\n\tdirectory = {}", checkout.display());
    }
    [
        ("GIT_CONFIG_COUNT".to_owned(), "1".into()),
        ("GIT_CONFIG_KEY_0".to_owned(), "safe.directory".into()),
        ("GIT_CONFIG_VALUE_0".to_owned(), checkout.into()),
    ]
}

/// Looked up once in the image's `PATH`, which a workflow's `env` may replace.
fn shell() -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&path).map(|dir| dir.join("sh"));
    candidates.find(|sh| sh.is_absolute() && sh.is_file()).unwrap_or_else(|| "/bin/sh".into())
}
