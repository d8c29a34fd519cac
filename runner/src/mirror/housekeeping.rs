//! Keeping the mirror's folder small: packing it, and removing what failed gits leave.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::{Mirror, Owner, TURN};
use crate::util::{self, lock};

/// Each fetch of code adds one, and each slows every git a little.
const MAX_PACKS: u32 = 20;
/// New writers wait meanwhile, claims among them.
const WAIT_FOR_WRITERS: Duration = Duration::from_secs(1);

impl Mirror {
    /// So much has been fetched that [`Mirror::pack`] should not wait for its hour.
    pub fn wants_packing(&self) -> bool {
        lock(&self.state).packs_fetched > MAX_PACKS
    }

    /// Packs the mirror and drops what has long been unreachable, if git finds that worthwhile.
    pub async fn pack(&self) {
        let settings = [
            // Each fetch and push reads every branch's tip, which is ten times slower while it is loose.
            "maintenance.loose-objects.auto=256",
            "gc.auto=6700",
            &format!("gc.autoPackLimit={MAX_PACKS}"),
            // Rewriting a large pack would take as much space again.
            "gc.bigPackThreshold=32m",
            "gc.autoDetach=false",
            "gc.pruneExpire=3.days.ago",
            "pack.threads=1",
            "pack.windowMemory=32m",
        ];
        let tasks = ["loose-objects", "pack-refs", "gc"].map(|task| format!("--task={task}"));
        let call = self.git.call(settings.iter().flat_map(|setting| ["-c", setting]));
        let call = call.args(["maintenance", "run", "--auto", "--quiet"]).args(tasks);

        lock(&self.state).packs_fetched = 0;
        if let Err(error) = self.write(call.bytes()).await {
            tracing::debug!("git maintenance: {error}");
        }
    }

    /// While another git is writing, they stay until the next call.
    pub async fn remove_leftovers(&self) {
        if !lock(&self.state).has_leftovers {
            return;
        }
        let Ok(_alone) = timeout(WAIT_FOR_WRITERS, self.writers.write()).await else { return };
        lock(&self.state).has_leftovers = false;

        let dir = self.git.dir.clone();
        // Another command may be writing a request, for which it takes no turn.
        let is_shared = matches!(self.owner, Owner::Commands);
        let removed = spawn_blocking(move || {
            for file in partial_files(&dir).filter(|file| !is_shared || is_named(file, "tmp_pack_")) {
                let _ = fs::remove_file(file);
            }
            remove_locks(&dir);
        });
        let _ = removed.await;
    }

    pub(super) async fn empty_folder(&self) {
        // A writer that outlasts this can damage the new mirror, which is then made once more.
        let _alone = timeout(10 * WAIT_FOR_WRITERS, self.writers.write()).await;

        let dir = self.git.dir.clone();
        let emptied = spawn_blocking(move || {
            // Something else may have taken the folder's name.
            let _ = fs::remove_file(&dir);
            for path in util::entries(&dir).filter(|path| !path.ends_with(TURN)) {
                if fs::remove_file(&path).is_err() {
                    util::remove_tree(&path);
                }
            }
        });
        let _ = emptied.await;
    }
}

/// The packs and objects that git has begun to write.
pub(super) fn partial_files(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let files = util::entries(&dir.join("objects")).flat_map(|folder| util::entries(&folder));
    files.filter(|file| is_named(file, "tmp_") || is_named(file, ".tmp-"))
}

fn is_named(file: &Path, prefix: &str) -> bool {
    file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

fn remove_locks(dir: &Path) {
    for path in util::entries(dir) {
        if path.extension().is_some_and(|extension| extension == "lock") {
            let _ = fs::remove_file(path);
        } else if path.is_dir() && !dir.ends_with("objects") {
            remove_locks(&path);
        }
    }
}
