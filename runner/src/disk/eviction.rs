//! Removing what can be made again. All of it blocks, so it belongs on the blocking pool.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs, iter};

use knotless_core::cause::Cause;
use knotless_core::units::show_size;
use tracing::warn;

use super::{CHECKOUT, Disk};
use crate::util::{self, lock};

pub(super) struct Evictable {
    kind: Kind,
    path: PathBuf,
    /// What its removal would free.
    pub size: u64,
}

/// How far an eviction may go.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Caches and mirrors, whose loss costs only time.
    Derived,
    /// Old logs and artifacts too.
    History,
}

#[derive(Clone, Copy)]
enum Kind {
    Checkout,
    Cache,
    Mirror,
    Run,
}

impl Disk {
    /// The least missed first. Each folder is listed once, and only when it is reached.
    pub(super) fn evictable(&self, reach: Reach) -> impl Iterator<Item = Evictable> {
        let is_checkout =
            |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(CHECKOUT));
        let checkouts = util::entries(&self.work()).filter(is_checkout).map(|path| (Kind::Checkout, path));
        let caches = iter::once_with(|| self.caches.idle()).flatten();
        let caches = caches.map(|(path, size)| Evictable { kind: Kind::Cache, path, size });
        let mirrors = iter::once_with(|| util::entries(&self.root.join("mirrors"))).flatten();
        let unwatched = mirrors.filter(|path| !lock(&self.in_use).contains(path)).map(|path| (Kind::Mirror, path));
        let history = (reach == Reach::History).then_some(&self.history);
        let runs = history.into_iter().flat_map(|history| history.evictable()).map(|path| (Kind::Run, path));

        let measure = |(kind, path): (Kind, PathBuf)| Evictable { kind, size: size_on_disk(&path), path };
        checkouts.map(measure).chain(caches).chain(unwatched.chain(runs).map(measure))
    }

    pub(super) fn evict_for(&self, bytes: u64, reach: Reach) -> Result<(), Cause> {
        let _turn = lock(&self.evicting);
        let mut evictable = self.evictable(reach);

        // Others write meanwhile, so one round may not be enough.
        while let lacking @ 1.. = self.lacking(bytes) {
            let free = show_size(self.free());
            let floor = show_size(self.floor);
            let Some(chosen) = take_enough(&mut evictable, lacking) else {
                let why =
                    format!("{free} is free, {} more is needed, and --disk-floor keeps {floor}", show_size(bytes));
                warn!("disk pressure: too little is left to evict: {why}");
                return Err(Cause::Disk(why));
            };

            for evicted in chosen.iter().filter(|item| self.remove(item)) {
                warn!("disk pressure: {free} is free and --disk-floor is {floor}; evicted {evicted}");
            }
        }
        Ok(())
    }

    fn remove(&self, item: &Evictable) -> bool {
        match item.kind {
            Kind::Checkout => fs::remove_file(&item.path).is_ok(),
            Kind::Cache => self.caches.remove_if_idle(&item.path),
            Kind::Mirror if lock(&self.in_use).contains(&item.path) => false,
            Kind::Mirror | Kind::Run => fs::remove_dir_all(&item.path).is_ok(),
        }
    }
}

/// The next few that free `lacking` bytes together, or `None` if all of them do not.
fn take_enough(evictable: &mut impl Iterator<Item = Evictable>, mut lacking: u64) -> Option<Vec<Evictable>> {
    let mut chosen = Vec::new();
    while lacking > 0 {
        let item = evictable.next()?;
        lacking = lacking.saturating_sub(item.size);
        chosen.push(item);
    }
    Some(chosen)
}

fn size_on_disk(path: &Path) -> u64 {
    let Ok(metadata) = path.symlink_metadata() else { return 0 };
    let within = if metadata.is_dir() { util::entries(path).map(|child| size_on_disk(&child)).sum() } else { 0 };
    metadata.blocks() * 512 + within
}

impl fmt::Display for Evictable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.kind {
            Kind::Checkout => f.write_str("a checkout that was kept for other workflows"),
            Kind::Cache => write!(f, "the least recently used cache ({})", show_size(self.size)),
            Kind::Mirror => {
                f.write_str("the mirror of a submodule, of LFS files, or of a repository that is no longer watched")
            }
            Kind::Run => f.write_str("the oldest run's log and artifacts"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::{Arc, mpsc};
    use std::thread;
    use std::time::Duration;

    use tempfile::TempDir;

    use super::*;

    const MIB: u64 = 1 << 20;
    const EVICTABLE: [&str; 3] = ["caches/a", "mirrors/old.git/pack", "runs/ended/check.json"];

    /// With a MiB in each of three evictable things, in a watched mirror and in a run that lasts.
    fn filled(floor: u64) -> (Arc<Disk>, TempDir) {
        let dir = tempfile::tempdir().unwrap();
        let disk = Disk::open(dir.path(), floor, u64::MAX, &["watched".to_owned()]).unwrap();
        let in_use = [disk.mirror("watched").join("pack"), dir.path().join("runs/lasting/log")];

        // Random, since a filesystem may compress.
        let mut noise = vec![0; MIB as usize];
        getrandom::fill(&mut noise).unwrap();
        for path in EVICTABLE.map(|name| dir.path().join(name)).iter().chain(&in_use) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, &noise).unwrap();
        }
        (disk, dir)
    }

    #[tokio::test]
    async fn nothing_is_evicted_for_a_floor_that_is_out_of_reach() {
        let (disk, dir) = filled(u64::MAX);

        assert!(matches!(disk.make_room(0).await, Err(Cause::Disk(_))));

        assert_eq!(EVICTABLE.map(|name| dir.path().join(name).exists()), [true; 3]);
    }

    #[tokio::test]
    async fn an_eviction_leaves_the_async_workers_free() {
        let (disk, _dir) = filled(u64::MAX);
        let (to_taken, taken) = mpsc::channel();
        let (release, released) = mpsc::channel::<()>();
        let other = disk.clone();
        thread::spawn(move || {
            let _turn = lock(&other.evicting);
            to_taken.send(()).unwrap();
            // The limit only turns a worker that is blocked into a failure.
            let _ = released.recv_timeout(Duration::from_secs(60));
        });
        taken.recv().unwrap();

        let mut eviction = pin!(disk.make_room(0));
        assert!(futures::poll!(&mut eviction).is_pending());

        drop(release);
        assert!(matches!(eviction.await, Err(Cause::Disk(_))));
    }

    #[tokio::test]
    async fn what_is_in_use_is_not_reclaimable() {
        let (disk, _dir) = filled(0);
        assert_eq!(disk.reclaimable(Reach::History).await / MIB, 3);
        assert_eq!(disk.reclaimable(Reach::Derived).await / MIB, 2);
    }

    #[tokio::test]
    async fn a_submodules_mirror_is_reclaimable_except_while_it_is_used() {
        let (disk, dir) = filled(0);

        let kept = disk.keep(&dir.path().join("mirrors/old.git"));
        assert_eq!(disk.reclaimable(Reach::Derived).await / MIB, 1);

        drop(kept);
        assert_eq!(disk.reclaimable(Reach::Derived).await / MIB, 2);
    }

    #[test]
    fn a_shared_checkout_goes_before_all_else() {
        let (disk, _dir) = filled(0);
        let checkout = disk.place_for_checkout();
        fs::write(&checkout, "archive").unwrap();

        assert!(disk.remove(&disk.evictable(Reach::Derived).next().unwrap()));

        assert!(!checkout.exists());
    }

    #[test]
    fn no_more_is_taken_than_is_lacking_and_history_comes_last() {
        let (disk, dir) = filled(0);

        let chosen = take_enough(&mut disk.evictable(Reach::History), MIB + MIB / 2).unwrap();

        let paths: Vec<_> = chosen.into_iter().map(|item| item.path).collect();
        assert_eq!(paths, ["caches/a", "mirrors/old.git"].map(|name| dir.path().join(name)));
    }
}
