use std::time::Duration;

use super::super::Disk;
use super::*;

struct Fixture(Arc<Disk>, tempfile::TempDir);

impl Fixture {
    /// With room for two caches.
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self(Disk::open(dir.path(), 0, 4500, &[]).unwrap(), dir)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.1.path().join("caches").join(name)
    }

    fn promote(&self, name: &str, order: u8) -> Result<(), NotKept> {
        self.put(name, order, 1000, &CacheForm::Bottom)?;
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(order.into());
        File::open(stack::layer_path(&self.path(name), 0)).unwrap().set_modified(time).unwrap();
        Ok(())
    }

    /// The archive repeats the order.
    fn put(&self, name: &str, order: u8, size: usize, form: &CacheForm) -> Result<(), NotKept> {
        let mut incoming = self.0.incoming().unwrap();
        Caches::begin(&mut incoming).unwrap();
        incoming.append(&vec![order; size]).unwrap();
        let owner = CacheOwner { repository: "app".into(), workflow: "ci".into(), git_ref: name.into() };
        self.0.caches.promote(incoming, Promotion { path: self.path(name), order: order.into(), owner }, form)
    }

    fn on_top_of(&self, name: &str) -> CacheForm {
        CacheForm::Layer(self.lease(name).top.clone().unwrap())
    }

    fn lease(&self, name: &str) -> Lease {
        self.0.caches.lease(&self.path(name), true).unwrap().unwrap()
    }

    fn kept(&self) -> Vec<&str> {
        ["a", "b", "c"].into_iter().filter(|name| !stack::open(&self.path(name)).unwrap().is_empty()).collect()
    }
}

/// Of its archives, from the bottom up.
fn orders(mut lease: Lease) -> Vec<u8> {
    let mut bytes = Vec::new();
    lease.read_to_end(&mut bytes).unwrap();
    bytes.dedup();
    bytes
}

#[test]
fn an_older_commit_never_replaces_a_newer_ones_cache() {
    let caches = Fixture::new();
    caches.promote("a", 2).unwrap();
    caches.promote("a", 1).unwrap_err();
    assert_eq!(orders(caches.lease("a")), [2]);
}

#[test]
fn a_lease_keeps_its_content_through_a_promotion() {
    let caches = Fixture::new();
    caches.promote("a", 1).unwrap();
    let lease = caches.lease("a");
    caches.promote("a", 2).unwrap();
    assert_eq!(orders(lease), [1]);
}

#[test]
fn the_least_recently_used_goes_first() {
    let caches = Fixture::new();
    caches.promote("a", 1).unwrap();
    caches.promote("b", 2).unwrap();
    drop(caches.lease("a"));
    caches.promote("c", 3).unwrap();
    assert_eq!(caches.kept(), ["a", "c"]);
}

#[test]
fn one_in_use_is_never_evicted() {
    let caches = Fixture::new();
    caches.promote("a", 1).unwrap();
    caches.promote("b", 2).unwrap();
    let _leases = (caches.lease("a"), caches.lease("b"));
    caches.promote("c", 3).unwrap_err();
    assert_eq!(caches.kept(), ["a", "b"]);
}

#[test]
fn nothing_is_evicted_for_one_that_cannot_fit() {
    let caches = Fixture::new();
    caches.promote("a", 1).unwrap();
    caches.promote("b", 2).unwrap();
    let _lease = caches.lease("b");

    caches.put("c", 3, 3000, &CacheForm::Bottom).unwrap_err();

    assert_eq!(caches.kept(), ["a", "b"]);
}

#[test]
fn a_newer_releases_cache_is_neither_read_nor_overwritten() {
    let caches = Fixture::new();
    fs::write(caches.path("a"), "{\"format\":\"knotless-run-cache\",\"version\":2}\n").unwrap();
    assert!(caches.0.caches.lease(&caches.path("a"), true).is_err());
    caches.promote("a", 1).unwrap_err();
}

#[test]
fn layers_are_read_in_order_until_a_whole_cache_replaces_them() {
    let caches = Fixture::new();
    caches.promote("a", 1).unwrap();
    for order in [2, 3] {
        caches.put("a", order, 1, &caches.on_top_of("a")).unwrap();
    }
    assert_eq!(orders(caches.lease("a")), [1, 2, 3]);

    caches.promote("a", 4).unwrap();

    assert_eq!(orders(caches.lease("a")), [4]);
    assert_eq!(util::entries(&caches.path("")).count(), 1);
}

#[test]
fn a_layer_goes_on_what_its_run_restored_and_not_on_what_came_since() {
    let caches = Fixture::new();
    caches.promote("a", 1).unwrap();
    let restored = caches.on_top_of("a");
    for order in [2, 3] {
        caches.put("a", order, 1, &caches.on_top_of("a")).unwrap();
    }

    caches.put("a", 4, 1, &restored).unwrap();
    assert_eq!(orders(caches.lease("a")), [1, 4]);

    caches.promote("a", 5).unwrap();
    assert_eq!(caches.put("a", 6, 1, &restored), Err(NotKept::MustBeWhole));
}

#[test]
fn a_borrowed_layer_counts_once_and_outlasts_its_owner() {
    let caches = Fixture::new();
    caches.promote("a", 1).unwrap();

    caches.put("b", 2, 500, &caches.on_top_of("a")).unwrap();

    assert_eq!((caches.kept(), caches.0.caches.total()), (vec!["a", "b"], 1500 + 2 * HEADER as u64));
    assert!(caches.0.caches.remove_if_idle(&caches.path("a")));
    assert_eq!(orders(caches.lease("b")), [1, 2]);
}

#[test]
fn a_layer_that_is_lost_or_left_over_leaves_an_older_cache() {
    let caches = Fixture::new();
    caches.promote("a", 1).unwrap();
    for order in [2, 3] {
        caches.put("a", order, 1, &caches.on_top_of("a")).unwrap();
    }

    fs::rename(caches.path("a.2"), caches.path("a.1")).unwrap();

    assert_eq!(orders(caches.lease("a")), [1]);
}

#[test]
fn a_layer_that_does_not_fit_beside_its_stack_must_be_whole() {
    let caches = Fixture::new();
    caches.promote("a", 1).unwrap();

    assert_eq!(caches.put("a", 2, 3000, &caches.on_top_of("a")), Err(NotKept::MustBeWhole));
}

#[test]
fn an_older_agent_gets_no_stack_and_what_it_saves_is_read_by_all() {
    let caches = Fixture::new();
    caches.promote("a", 1).unwrap();
    assert!(caches.0.caches.lease(&caches.path("a"), false).unwrap().is_none());

    caches.put("a", 2, 1, &CacheForm::Single).unwrap();

    assert_eq!(orders(caches.0.caches.lease(&caches.path("a"), false).unwrap().unwrap()), [2]);
    assert!(caches.lease("a").top.is_none());
}
