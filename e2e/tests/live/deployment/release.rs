//! Two releases of the binaries under test, packaged by `scripts/package.sh`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use e2e::{binary, run, run_heavy, workspace};

pub static FIRST: LazyLock<Release> = LazyLock::new(|| Release::package("first", false));
/// The same programs, with another commit written into them.
pub static SECOND: LazyLock<Release> = LazyLock::new(|| Release::package("second", true));

pub struct Release {
    /// Holds the packages and their checksums, and nothing else.
    pub folder: PathBuf,
    pub commit: String,
}

impl Release {
    fn package(name: &str, relabel: bool) -> Self {
        let slot = std::env::var("KNOTLESS_CLUSTER").unwrap_or_default();
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("deployment{slot}-{name}"));
        let _ = std::fs::remove_dir_all(&folder);
        let bin = folder.join("bin");
        std::fs::create_dir_all(&bin).unwrap();
        for program in ["knotless-run", "knotless-refresh", "knotless-install"] {
            // Without their symbols, debug builds take half the time to pack and to install.
            run_heavy(Command::new("strip").arg(binary(program)).arg("-o").arg(bin.join(program))).exits(0);
            if relabel {
                let old = commit_of(&bin.join(program));
                let edit = format!("s/({old}/({}/g", "e".repeat(old.len()));
                run_heavy(Command::new("sed").env("LC_ALL", "C").args(["-i", &edit]).arg(bin.join(program))).exits(0);
            }
        }

        let mut package = Command::new(workspace().join("scripts/package.sh"));
        run_heavy(package.args(["--fast", "--bin-dir"]).arg(&bin).arg("--out").arg(folder.join("dist"))).exits(0);
        Self { commit: commit_of(&bin.join("knotless-run")), folder: folder.join("dist") }
    }
}

fn commit_of(program: &Path) -> String {
    run(Command::new(program).arg("--version"), b"").read().split(['(', ',', ')']).nth(1).unwrap().to_owned()
}
