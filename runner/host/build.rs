//! Finds the commit that is being built, and whether the tree differs from it.

use std::path::{Path, PathBuf};
use std::process::Command;

/// No program is made from these, so a change to one need not rebuild all three while somebody works on them.
const NOT_COMPILED: [&str; 5] = [":!docs", ":!e2e", ":!runner/sim", ":!*/tests/*", ":!*.md"];

fn main() {
    // For a source archive, which has no repository to ask.
    println!("cargo::rerun-if-env-changed=KNOTLESS_COMMIT");
    let given = std::env::var("KNOTLESS_COMMIT").ok().filter(|commit| !commit.is_empty());
    let (commit, dirty) =
        given.map(|commit| (commit, false)).or_else(from_git).unwrap_or_else(|| ("unknown".into(), false));
    println!("cargo::rustc-env=KNOTLESS_BUILT_COMMIT={commit}");
    println!("cargo::rustc-env=KNOTLESS_BUILT_DIRT={}", if dirty { ", dirty" } else { "" });
}

fn from_git() -> Option<(String, bool)> {
    let root = PathBuf::from(std::env::var_os("CARGO_MANIFEST_DIR")?).ancestors().nth(2)?.to_owned();
    // Otherwise git would answer for whatever repository the source was unpacked in.
    root.join(".git").exists().then_some(())?;
    let commit = git(&root, &["rev-parse", "HEAD"])?;

    // A release answers for the whole tree, since its package holds the docs.
    let is_release = std::env::var("PROFILE").is_ok_and(|profile| profile == "release");
    let paths: &[&str] = if is_release { &[] } else { &NOT_COMPILED };
    // Untracked files, such as the `.cargo-ok` of `cargo install --git`, are not dirt.
    let status =
        git(&root, &[&["status", "--porcelain", "-z", "--no-renames", "--untracked-files=no", "--"], paths].concat())?;
    let changed: Vec<_> = status.split('\0').filter_map(|entry| entry.get(3..)).map(|path| root.join(path)).collect();

    watch_head(&root);
    if changed.is_empty() {
        for path in git(&root, &[&["ls-files", "-z", "--"], paths].concat())?.split_terminator('\0') {
            watch(&root.join(path));
        }
    } else {
        // A dirty tree stays dirty until HEAD moves or every changed file changes again, so one file is enough to
        // watch. The one left alone longest is the least likely to cause a rebuild.
        let oldest = changed.iter().filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path))).min();
        watch(oldest.map_or(&changed[0], |(_, path)| path));
    }
    Some((commit, !changed.is_empty()))
}

fn watch_head(root: &Path) {
    let branch = git(root, &["symbolic-ref", "-q", "HEAD"]);
    for name in ["HEAD"].into_iter().chain(branch.as_deref()) {
        let Some(path) = git(root, &["rev-parse", "--git-path", name]).map(|path| root.join(path)) else { continue };
        // A packed ref has no file until it next moves, and cargo takes a missing file for a changed one.
        if let Some(existing) = path.ancestors().find(|path| path.exists()) {
            watch(existing);
        }
    }
    let reftable = git(root, &["rev-parse", "--git-path", "reftable"]).map(|path| root.join(path));
    if let Some(reftable) = reftable.filter(|path| path.exists()) {
        watch(&reftable);
    }
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

fn git(root: &Path, arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").arg("--no-optional-locks").args(arguments).current_dir(root).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
}
