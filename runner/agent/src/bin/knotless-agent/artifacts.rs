//! This run's artifacts, and those of the workflows that it comes after.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

pub use self::pack::pack;

mod pack;

/// As the kernel allows.
const MAX_LINKS: usize = 40;

/// What a name stands for among a workflow's artifacts.
pub enum Found {
    File,
    Folder,
    Nothing,
}

/// The name that a workflow's path has in the archive: always relative, and never leading upwards.
fn entry_name(path: &Path) -> PathBuf {
    // Extracted, a folder named `~` would invite `rm -r ~`.
    path.strip_prefix("~").unwrap_or(path).components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

/// Where a link leads, by its words alone. `None` if that is outside.
fn follow(link: &Path, target: &Path) -> Option<PathBuf> {
    let mut path = link.parent()?.to_owned();
    for part in target.components() {
        match part {
            Component::Normal(part) => path.push(part),
            Component::CurDir => {}
            Component::ParentDir if path.pop() => {}
            _ => return None,
        }
    }
    Some(path)
}

pub fn receive(input: &mut impl Read, dir: &Path, workflow: &str) -> io::Result<()> {
    io::copy(input, &mut File::create(stored(dir, workflow))?).map(drop)
}

/// Calls `send` with the size and the content of one file that `workflow` kept, following links.
pub fn open(
    dir: &Path,
    workflow: &str,
    name: &Path,
    send: impl FnOnce(u64, &mut dyn Read) -> io::Result<()>,
) -> io::Result<Found> {
    let mut wanted = entry_name(name);
    'anew: for _ in 0..=MAX_LINKS {
        let Ok(file) = File::open(stored(dir, workflow)) else { break };
        for entry in tar::Archive::new(zstd::Decoder::new(file)?).entries()? {
            let mut entry = entry?;
            let (name, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
            if name == wanted && kind.is_file() {
                return send(entry.size(), &mut entry).map(|()| Found::File);
            }
            if kind.is_symlink()
                && let Ok(rest) = wanted.strip_prefix(&name)
            {
                let Some(target) = entry.link_name()?.and_then(|target| follow(&name, &target)) else { break };
                wanted = target.join(rest);
                continue 'anew;
            }
            if name == wanted {
                return Ok(Found::Folder);
            }
        }
        break;
    }
    Ok(Found::Nothing)
}

fn stored(dir: &Path, workflow: &str) -> PathBuf {
    dir.join(format!("artifacts-of-{}", workflow.replace('/', "\\")))
}
