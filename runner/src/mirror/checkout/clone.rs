//! A checkout's `.git`, less its objects and its index, as `git clone` and `git checkout` would leave it.
//!
//! A real clone would index every object anew, and write this host's paths and user into its logs.

use std::fmt::Write as _;
use std::{fs, io};

use knotless_core::oid::{Oid, short_ref};

use super::MirrorCheckout;
use crate::git::{self, Git};
use crate::util;

const HEADS: &str = "refs/heads/";

/// The agent adds `origin`'s address.
pub fn lay_out(git: &Git, source: &MirrorCheckout, is_partial: bool) -> io::Result<()> {
    let MirrorCheckout { refs, commit, .. } = source;
    let default =
        source.default_branch.as_ref().and_then(|head| Some((head.strip_prefix(HEADS)?, refs.refs.get(head)?)));
    let current = source.git_ref.as_ref().and_then(|name| name.strip_prefix(HEADS));
    let other = default.filter(|(name, _)| Some(*name) != current);
    let local: Vec<_> = other.into_iter().chain(current.map(|name| (name, commit))).collect();

    let mut settings = "[core]\n\tfilemode = true\n\tbare = false\n\tlogallrefupdates = true\n\
        [remote \"origin\"]\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n"
        .to_owned();
    if is_partial {
        settings += "\tpromisor = true\n\tpartialclonefilter = blob:none\n";
    }
    for (name, _) in local.iter().filter(|(name, _)| refs.refs.contains_key(&format!("{HEADS}{name}"))) {
        // A ref's name has no backslash, but may have a quote, a `#` or a `;`.
        let name = name.replace('"', "\\\"");
        let _ = write!(settings, "[branch \"{name}\"]\n\tremote = origin\n\tmerge = \"{HEADS}{name}\"\n");
    }
    let head = current.map_or(commit.to_string(), |name| format!("ref: {HEADS}{name}"));
    git.lay_out(commit.is_sha256(), &settings, &head)?;

    let remote = |(name, oid): (&String, &Oid)| match name.strip_prefix(HEADS) {
        Some(branch) => format!("{oid} refs/remotes/origin/{branch}\n"),
        None => format!("{oid} {name}\n"),
    };
    write(git, "packed-refs", &refs.refs.iter().map(remote).collect::<String>())?;
    for (name, oid) in &local {
        write(git, &format!("{HEADS}{name}"), &format!("{oid}\n"))?;
        write(git, &format!("logs/{HEADS}{name}"), &logged(None, oid, "clone: from origin"))?;
    }

    let mut moves = logged(None, default.map_or(commit, |(_, tip)| tip), "clone: from origin");
    if let Some((name, tip)) = default {
        write(git, "refs/remotes/origin/HEAD", &format!("ref: refs/remotes/origin/{name}\n"))?;
        write(git, "logs/refs/remotes/origin/HEAD", &moves)?;
        let to = source.git_ref.as_deref().map_or(commit.as_str(), short_ref);
        moves += &logged(Some(tip), commit, &format!("checkout: moving from {name} to {to}"));
    }
    write(git, "logs/HEAD", &moves)?;

    // Tools that install hooks or exclude files count on these.
    fs::create_dir_all(git.dir.join("hooks"))?;
    write(git, "info/exclude", "")?;
    write(git, "description", "")
}

fn logged(old: Option<&Oid>, new: &Oid, what: &str) -> String {
    let old = old.map_or_else(|| "0".repeat(new.as_str().len()), Oid::to_string);
    let who = git::identity();
    format!("{old} {new} {} <{}> {} +0000\t{what}\n", who.name, who.email, util::now().seconds())
}

fn write(git: &Git, name: &str, text: &str) -> io::Result<()> {
    let path = git.dir.join(name);
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)
}
