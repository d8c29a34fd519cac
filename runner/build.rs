//! Builds the agent as a small static binary, for the runner to embed.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use flate2::Compression;
use flate2::write::GzEncoder;

fn main() {
    for input in ["agent/src", "agent/Cargo.toml", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let out = PathBuf::from(variable("OUT_DIR"));
    // Clippy has an OUT_DIR of its own, and makes no program that could need an agent.
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    if variable("CARGO_CFG_TARGET_OS") != "linux" || env::var_os("CLIPPY_ARGS").is_some() {
        return embed(&out, &[]).expect("cannot write to OUT_DIR");
    }

    let target = variable("TARGET");
    let folder = agent_build_dir(&out);
    let status = Command::new(variable("CARGO"))
        .args(["build", "--locked", "--package", "knotless-agent", "--profile", "agent", "--target", &target])
        .env("CARGO_TARGET_DIR", &folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        // The outer cargo has set this variable, and it overrides RUSTFLAGS.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env("CFLAGS", c_flags())
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cannot start cargo");
    assert!(status.success(), "the agent did not build");
    let agent = fs::read(folder.join(target).join("agent/knotless-agent"));
    agent.and_then(|agent| embed(&out, &agent)).expect("cannot copy the agent");
}

fn embed(out: &Path, agent: &[u8]) -> io::Result<()> {
    fs::write(out.join("agent"), agent)?;
    let mut gzipped = GzEncoder::new(fs::File::create(out.join("agent.gz"))?, Compression::best());
    gzipped.write_all(agent)?;
    gzipped.try_finish()
}

/// The agent uses only the quickest of zstd's compressors.
fn c_flags() -> String {
    let unused = ["DFAST", "GREEDY", "LAZY", "LAZY2", "BTLAZY2", "BTOPT", "BTULTRA"];
    let excluded = unused.map(|name| format!(" -DZSTD_EXCLUDE_{name}_BLOCK_COMPRESSOR"));
    env::var("CFLAGS").unwrap_or_default() + &excluded.concat()
}

/// A folder of its own, since the outer cargo holds the lock on the usual ones. It lies beside the profiles' folders:
/// each profile and each set of features has another `OUT_DIR`, and all of them embed the same agent.
fn agent_build_dir(out: &Path) -> PathBuf {
    // TARGET/PROFILE/build/.../out
    let build = out.ancestors().take(4).find(|dir| dir.ends_with("build"));
    build.and_then(|build| build.ancestors().nth(2)).unwrap_or(out).join("agent-build")
}
