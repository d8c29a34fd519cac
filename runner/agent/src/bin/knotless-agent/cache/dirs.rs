//! The directories that a workflow caches: where they are, and what a log should say of them.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use knotless_agent::wire;

use crate::files;
use crate::workspace::Workspace;

/// How programs say that they wanted a file, or nothing, where a directory is.
const SIGNS_OF_TRIPPING: [&str; 5] = ["is a directory", "eisdir", "exists", "permission denied", "not a file"];

pub struct Dir {
    /// As the workflow has it.
    pub written: String,
    /// Past the image's links. One that comes later, with the checkout or from a step, is not followed.
    pub path: PathBuf,
}

pub struct Dirs(pub Vec<Dir>);

impl Dirs {
    pub fn new(workspace: &Workspace, written: Vec<String>) -> Self {
        let dir = |written: String| Dir { path: files::resolve(&workspace.resolve(&written)), written };
        Self(written.into_iter().map(dir).collect())
    }

    /// With their numbers, less those that lie inside another.
    pub fn outermost(&self) -> impl Iterator<Item = (usize, &Path)> {
        let all = || self.0.iter().map(|dir| &*dir.path).enumerate();
        all().filter(move |&(index, dir)| {
            !all().any(|(other_index, other)| dir.starts_with(other) && (dir != other || other_index < index))
        })
    }

    pub fn contain(&self, path: &Path) -> bool {
        self.0.iter().any(|dir| path.starts_with(&dir.path))
    }

    /// Where an archive's entry belongs, if that were `within` its directory.
    pub fn path_of(&self, name: &Path, within: &str) -> io::Result<PathBuf> {
        let mut parts = name.components();
        let index = parts.next().and_then(|first| first.as_os_str().to_str()?.parse::<usize>().ok());
        match index.and_then(|index| self.0.get(index)) {
            Some(dir) if parts.clone().all(|part| matches!(part, Component::Normal(_))) => {
                Ok(dir.path.join(within).components().chain(parts).collect())
            }
            _ => Err(wire::invalid("an entry outside the cached directories")),
        }
    }

    /// Makes those that are missing. Returns lines for the log.
    pub fn make(&self) -> Vec<String> {
        let (mut notes, mut made) = (Vec::new(), Vec::new());
        for Dir { written, path } in &self.0 {
            let was_missing = !path.exists();
            match fs::create_dir_all(path) {
                _ if path.is_file() => {
                    notes.push(format!("cache: {written} is a file, and only directories are cached"))
                }
                Err(error) => notes.push(format!("cannot make the cache directory {}: {error}", path.display())),
                Ok(()) if !is_real_folder(path) => {
                    notes.push(format!("cache: {written} is behind a link, and is not cached; name where that leads"));
                }
                Ok(()) if was_missing => made.push(&**written),
                Ok(()) => {}
            }
        }
        if !made.is_empty() {
            notes.push(format!("cache: made as empty directories: {}", made.join(", ")));
        }
        notes
    }

    /// For the log, from the last output of a step that failed: the paths that it seems to have taken for files.
    pub fn tripped_on(&self, output: &[u8]) -> Vec<String> {
        let output = String::from_utf8_lossy(output);
        let is_sign = |line: &&str| SIGNS_OF_TRIPPING.iter().any(|sign| line.to_ascii_lowercase().contains(sign));
        let is_in_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
        let names = |line: &str, name: &str| {
            let mut around = line.match_indices(name).map(|(at, _)| (&line[..at], &line[at + name.len()..]));
            around.any(|(before, after)| {
                !before.ends_with(is_in_name) && !after.starts_with(|c| is_in_name(c) || c == '/')
            })
        };
        let is_named = |dir: &&Dir| {
            let name = dir.path.file_name().unwrap_or_default().to_string_lossy();
            dir.path.is_dir() && output.lines().filter(is_sign).any(|line| names(line, &name))
        };

        let advice = "which is made before the first step; to keep a file, put it in a cached directory";
        self.0.iter().filter(is_named).map(|dir| format!("cache: {} is a directory, {advice}", dir.written)).collect()
    }
}

/// No link leads to it.
pub fn is_real_folder(path: &Path) -> bool {
    fs::canonicalize(path).is_ok_and(|real| real == path && real.is_dir())
}
