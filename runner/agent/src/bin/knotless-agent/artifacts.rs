//! Packing this run's artifacts, and holding those of the workflows that it comes after.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use knotless_agent::protocol::Event;

use crate::archive::{self, Builder};
use crate::link::Link;
use crate::workspace::Workspace;

pub fn pack(
    archive: &mut Builder<impl Write>,
    workspace: &Workspace,
    paths: &[String],
    link: &Link,
) -> io::Result<bool> {
    let named = paths.iter().map(|path| (workspace.resolve(path), entry_name(path)));
    let mut any = false;
    for (root, prefix) in named.chain([(workspace.outputs.clone(), PathBuf::new())]) {
        // The named path itself may be a link, as `result` is after a Nix build.
        let Ok(root) = fs::canonicalize(&root) else {
            link.send(Event::Note(format!("the artifact {} does not exist", root.display())));
            continue;
        };
        archive::walk(&root, &mut |path, metadata| {
            let name: PathBuf = prefix.iter().chain(path.strip_prefix(&root).unwrap_or(path)).collect();
            if !name.as_os_str().is_empty() {
                any = true;
                archive::append(archive, &name, path, metadata)?;
            }
            Ok(true)
        })?;
    }
    Ok(any)
}

/// The name that a workflow's path has in the archive: always relative, and never leading upwards.
fn entry_name(path: &str) -> PathBuf {
    // Extracted, a folder named `~` would invite `rm -r ~`.
    let path = Path::new(path);
    path.strip_prefix("~").unwrap_or(path).components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

pub fn receive(input: &mut impl Read, dir: &Path, workflow: &str) -> io::Result<()> {
    io::copy(input, &mut File::create(stored(dir, workflow))?).map(drop)
}

/// Calls `found` with the size and the content of one file that `workflow` kept. Tells whether there was one.
pub fn open(
    dir: &Path,
    workflow: &str,
    name: &str,
    found: impl FnOnce(u64, &mut dyn Read) -> io::Result<()>,
) -> io::Result<bool> {
    let Ok(file) = File::open(stored(dir, workflow)) else { return Ok(false) };
    let wanted = entry_name(name);
    for entry in tar::Archive::new(zstd::Decoder::new(file)?).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()? == wanted {
            return found(entry.size(), &mut entry).map(|()| true);
        }
    }
    Ok(false)
}

fn stored(dir: &Path, workflow: &str) -> PathBuf {
    dir.join(format!("artifacts-of-{}", workflow.replace('/', "\\")))
}
