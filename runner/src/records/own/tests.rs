use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use knotless_core::cause::Cause;
use knotless_core::check::{Check, CheckId, LogRef, Target};
use knotless_core::claims::Claims;
use knotless_core::engine::{ChecksUpdate, LOG_CHUNK, LogPart, LogsUpdate};
use knotless_core::record::{Ignored, Profile};
use knotless_core::time::Timestamp;

use super::history::MAX_HISTORY;
use super::*;
use crate::git::Patience;
use crate::git::{Change, Draft, Remote, Start};
use crate::mirror::testing::{Origin, noise};
use crate::mirror::{Mirror, Owner};
use crate::records::checks::path_of;
use crate::records::{Reader, Remotes};
use crate::util;

const PATIENCE: Patience = Patience::Total(Duration::from_secs(600));

struct Setup {
    origin: Origin,
    own: OwnRecords,
    log: PathBuf,
}

impl Setup {
    async fn new(object_format: &str) -> Self {
        let origin = Origin::new(object_format);
        let records = Records::new(origin.mirror(0), Remotes { code: origin.remote.clone(), elsewhere: None });
        let own = OwnRecords::new(records, "ci".into(), Arc::new(Keys::open(origin.root.path()).unwrap()));
        own.look().await.unwrap();

        let log = origin.root.path().join("log");
        fs::write(&log, "output\n").unwrap();
        Self { origin, own, log }
    }

    async fn push_checks(&self, base: Option<&Oid>, checks: &[&Check]) -> Oid {
        let profile = Profile {
            runner: "ci".into(),
            recipient: String::new(),
            alive_until: Timestamp::default(),
            oldest_pending: Timestamp::default(),
            batches: Vec::new(),
            pauses: Default::default(),
            logs_owed: Default::default(),
            pending: Default::default(),
            sequence: None,
            draining: false,
            no_queues: None,
            unheeded: Default::default(),
            page: None,
        };
        let records = checks.iter().map(|&check| (check.id.target.commit.clone(), vec![check.clone()])).collect();
        let update = ChecksUpdate { base: base.cloned(), repository: None, records, profile };

        let written = self.own.push_checks(update).await.unwrap();
        assert_eq!(written.pushed, Pushed::Done);
        written.commit
    }

    async fn push_log(&self, base: Option<&Oid>, check: &Check, start: u64, end: u64) -> (Oid, Option<LogRef>) {
        let parts = vec![LogPart { check: check.clone(), start, end }];
        let update = LogsUpdate { base: base.cloned(), parts, live: Vec::new() };

        let (written, mut logs) = self.own.push_logs(update, |_| self.log.clone()).await.unwrap();
        assert_eq!(written.pushed, Pushed::Done);
        (written.commit, logs.remove(0))
    }

    /// Pushes a commit as another release might have, with this number in its message.
    async fn plant(&self, name: &str, base: &Oid, number: u32, changes: &[Change]) -> Oid {
        let message = format!("knotless-run {number}");
        let draft = Draft { name: "refs/own/test", start: Start::Parent(base.clone()), message: &message, changes };
        let commit = self.own.records.mirror.git.import(draft).await.unwrap();
        assert_eq!(self.own.overwrite(name, &commit).await, Pushed::Done);
        commit
    }

    fn files(&self, head: &Oid) -> Vec<String> {
        self.origin.git(&["ls-tree", "-r", "--name-only", head.as_str()]).lines().map(Into::into).collect()
    }

    fn reader(&self, remote: Remote) -> Reader {
        let mirror = Mirror::new(self.origin.root.path().join("cache"), String::new(), Owner::Commands);
        Reader::new(mirror, Remotes { code: remote, elsewhere: None })
    }
}

fn check(commit: &Oid, created: Timestamp) -> Check {
    let id = CheckId { target: Target::push("refs/heads/main", commit), workflow: "ci".into(), attempt: 1 };
    let mut check = Check::queued(id, &"ci".into(), created);
    check.end(Cause::Skipped.into());
    check
}

fn oid(digit: &str) -> Oid {
    digit.repeat(40).parse().unwrap()
}

#[tokio::test]
async fn cutting_the_checks_history_prunes_what_is_old_and_keeps_the_rest() {
    let setup = Setup::new("sha1").await;
    let tip = setup.origin.oid("main");
    let long_ago = Timestamp::default();
    let checks = [&check(&oid("a"), long_ago), &check(&tip, long_ago), &check(&oid("c"), util::now())];
    let first = setup.push_checks(None, &checks).await;
    let full = setup.plant(&setup.own.checks_ref, &first, MAX_HISTORY, &[]).await;

    let bridge = setup.push_checks(Some(&full), &[]).await;
    let after = setup.push_checks(Some(&bridge), &[]).await;

    assert_eq!(setup.origin.git(&["log", "--format=%s", after.as_str()]), "knotless-run 2\nknotless-run 1");
    let mut kept = [path_of(&tip), path_of(&oid("c")), "runner".to_owned()];
    kept.sort();
    assert_eq!(setup.files(&after), kept);
}

#[tokio::test]
async fn cutting_the_logs_history_prunes_and_sends_no_log_again() {
    let setup = Setup::new("sha1").await;
    let (old, _) = setup.push_log(None, &check(&oid("a"), Timestamp::default()), 0, 7).await;
    fs::write(&setup.log, noise(200_000)).unwrap();
    let (large, _) = setup.push_log(Some(&old), &check(&oid("b"), util::now()), 0, 200_000).await;
    let full = setup.plant(&setup.own.logs_ref, &large, MAX_HISTORY, &[]).await;
    setup.origin.git(&["config", "receive.maxInputSize", "50k"]);

    let (bridge, _) = setup.push_log(Some(&full), &check(&oid("c"), util::now()), 0, 10).await;
    let (after, _) = setup.push_log(Some(&bridge), &check(&oid("d"), util::now()), 0, 20).await;

    assert_eq!(setup.origin.git(&["rev-list", "--count", after.as_str()]), "2");
    assert_eq!(Vec::from_iter(setup.files(&after).iter().map(|path| &path[..2])), ["bb", "cc", "dd"]);
}

#[tokio::test]
async fn a_logs_tree_is_the_one_that_git_makes() {
    for object_format in ["sha1", "sha256"] {
        let setup = Setup::new(object_format).await;
        let check = check(&setup.origin.oid("main"), util::now());
        let length = 2 * LOG_CHUNK + 5;
        fs::write(&setup.log, noise(length as usize)).unwrap();

        let (first, part) = setup.push_log(None, &check, 0, LOG_CHUNK + 9).await;
        let (second, whole) = setup.push_log(Some(&first), &check, LOG_CHUNK, length).await;

        assert_eq!(whole, OwnRecords::describe_log(&check, &setup.log).ok());
        for (commit, log) in [(first, part.unwrap()), (second, whole.unwrap())] {
            assert_eq!(log.tree, Some(setup.origin.oid(&format!("{commit}:{}", log.path))));
        }
    }
}

#[tokio::test]
async fn a_log_that_is_too_short_is_left_out() {
    let setup = Setup::new("sha1").await;

    let (commit, log) = setup.push_log(None, &check(&oid("a"), util::now()), 0, 1000).await;

    assert_eq!((log, setup.files(&commit)), (None, Vec::new()));
}

#[tokio::test]
async fn records_of_a_newer_format_are_neither_overwritten_nor_pruned() {
    let setup = Setup::new("sha1").await;
    let ours = check(&oid("a"), Timestamp::default());
    let path = path_of(&oid("a"));
    let first = setup.push_checks(None, &[&ours]).await;
    let raised = |path: &str| {
        let record = setup.origin.git(&["show", &format!("{first}:{path}")]);
        Change::Write(path.to_owned(), record.replacen(r#""version":1"#, r#""version":2"#, 1).into())
    };
    let newer = setup.plant(&setup.own.checks_ref, &first, MAX_HISTORY, &[raised(&path), raised("runner")]).await;

    let head = setup.push_checks(Some(&newer), &[&ours]).await;

    let changes = setup.origin.git(&["diff", "--name-status", newer.as_str(), head.as_str()]);
    assert_eq!(changes, format!("A\t{path}.v1\nA\trunner.v1"));
    let records = setup.own.records.checks(&head, &oid("a")).await.unwrap();
    assert!(matches!(records[..], [Err(Ignored::Newer(2)), Ok(_)]));
    assert!(setup.own.records.profile(&head).await.unwrap().is_some());
}

#[tokio::test]
async fn refs_that_name_a_blob_are_empty() {
    let setup = Setup::new("sha1").await;
    let blob = setup.origin.oid("main:README");
    for name in [REQUESTS, CLAIMS, &setup.own.checks_ref] {
        setup.origin.git(&["update-ref", name, blob.as_str()]);
    }

    let look = setup.own.look().await.unwrap();

    assert!(setup.own.records.checks(&blob, &oid("a")).await.unwrap().is_empty());
    assert!(setup.own.read_claims(PATIENCE).await.unwrap().records.is_empty());
    assert!(matches!(setup.own.requests(&blob, None).await.unwrap(), Requests::Unrelated));
    setup.push_checks(Some(&blob), &[]).await;
    assert_eq!(setup.own.records.mirror.generation(), look.mirror.generation);
}

#[tokio::test]
async fn claims_are_swapped_only_from_what_is_there() {
    let setup = Setup::new("sha1").await;
    let push = async |old: Option<&Oid>| {
        let claims = Claims {
            firings: Vec::new(),
            runner: "ci".into(),
            nonce: util::nonce(),
            counter: 1,
            held: Default::default(),
            deploys: Vec::new(),
        };
        setup.own.push_claims(old, &claims, None, PATIENCE).await.unwrap()
    };
    assert_eq!(setup.own.read_claims(PATIENCE).await.unwrap().head, None);
    let first = push(None).await.commit;
    assert_eq!(push(None).await.pushed, Pushed::Stale);

    fs::remove_dir_all(&setup.own.records.mirror.git.dir).unwrap();
    setup.own.look().await.unwrap();

    assert_eq!(push(Some(&first)).await.pushed, Pushed::Done);
    assert_eq!(setup.own.read_claims(PATIENCE).await.unwrap().records.len(), 1);
}

#[tokio::test]
async fn requests_are_chained_in_one_push_and_read_in_slices() {
    let setup = Setup::new("sha1").await;
    let bulky = |pull| Action::Conclude {
        batch: None,
        pull,
        request: String::new(),
        runner: "ci".into(),
        outcome: knotless_core::request::Outcome::Ejected("x".repeat(900_000)),
    };
    assert_eq!(setup.own.append(None, (1..=6).map(bulky).collect(), None).await, Pushed::Done);
    let head = setup.origin.oid(REQUESTS);

    let mut after = None;
    for length in [5, 1] {
        let Requests::Read(slice) = setup.own.requests(&head, after.as_ref()).await.unwrap() else {
            panic!("unrelated")
        };
        assert_eq!(slice.len(), length);
        for (commit, record) in slice.iter() {
            assert_eq!(record.as_ref().unwrap().body.parent, after.replace(commit.clone()));
        }
    }
    assert_eq!(setup.own.records.mirror.git.call(["rev-parse", READ_REQUESTS]).oid().await.unwrap(), head);
}

#[tokio::test]
async fn a_commands_mirror_heals_between_commands_and_during_one() {
    let setup = Setup::new("sha1").await;
    setup.push_checks(None, &[&check(&oid("a"), util::now())]).await;
    setup.reader(setup.origin.remote.clone()).look().await.unwrap();
    let cache = setup.origin.root.path().join("cache");
    let tree = setup.origin.git(&["rev-parse", &format!("{}:aa", setup.own.checks_ref)]);
    fs::remove_file(cache.join("objects").join(&tree[..2]).join(&tree[2..])).unwrap();

    let mut reader = setup.reader(setup.origin.remote.clone());
    reader.look().await.unwrap();
    assert_eq!(reader.checks(&oid("a")).await.unwrap().shown().count(), 1);

    fs::remove_dir_all(cache).unwrap();
    assert_eq!(reader.checks(&oid("a")).await.unwrap().shown().count(), 1);
}

#[tokio::test]
async fn a_mirror_that_is_made_anew_has_our_logs_where_an_earlier_release_looks() {
    let setup = Setup::new("sha1").await;
    let (head, _) = setup.push_log(None, &check(&oid("a"), util::now()), 0, 7).await;
    let git = &setup.own.records.mirror.git;
    fs::remove_dir_all(&git.dir).unwrap();

    setup.own.look().await.unwrap();
    assert!(git.call(["cat-file", "-e", head.as_str()]).bytes().await.is_err(), "the look waited for the logs");
    setup.own.take_back_logs().await;

    assert!(!setup.own.lacks_logs());
    assert_eq!(git.call(["rev-parse", OWN_LOGS]).oid().await.unwrap(), head);
}

#[tokio::test]
async fn a_remote_that_is_empty_for_a_while_takes_no_tag_from_the_mirror() {
    let setup = Setup::new("sha1").await;
    setup.origin.git(&["tag", "v1"]);
    setup.own.look().await.unwrap();
    for name in ["refs/tags/v1", "refs/heads/main"] {
        setup.origin.git(&["update-ref", "-d", name]);
    }

    assert!(setup.own.look().await.unwrap().tips.is_empty());

    assert!(setup.own.records.mirror.code_refs().refs.contains_key("refs/tags/v1"));
}
