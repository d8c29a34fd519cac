use std::fs;
use std::os::unix::fs::symlink;

use knotless_core::engine::{Merge, Workflows};
use knotless_core::trust;

use super::housekeeping::partial_files;
use super::testing::{MAIN, Origin, fetched, look, noise};
use super::*;
use crate::git::{Change, Draft, Start};

/// Nothing is above it, so only small fetches are allowed.
const HIGHEST_FLOOR: u64 = u64::MAX;

/// A commit with a trust file, in loose objects. Also returns the file of its `.knotless` tree.
async fn loose_commit(mirror: &Mirror) -> (Oid, PathBuf) {
    let changes = [Change::Write(trust::FILE.to_owned(), b"maintainers: anyone\n".to_vec())];
    let draft = Draft { name: "refs/own/test", start: Start::Empty, message: "", changes: &changes };
    let commit = mirror.git.import(draft).await.unwrap();

    let tree = mirror.git.call(["rev-parse", &format!("{commit}:.knotless")]).text().await.unwrap();
    let file = mirror.git.dir.join("objects").join(&tree[..2]).join(&tree[2..]);
    (commit, file)
}

async fn damage_is_not_taken_for_an_absent_file(damage: fn(&Mirror, PathBuf)) {
    let origin = Origin::new("sha1");
    let mirror = fetched(&origin).await;
    let (commit, tree) = loose_commit(&mirror).await;
    let generation = mirror.generation();

    damage(&mirror, tree);

    assert!(mirror.read(mirror.trust_blob(&commit)).await.is_err());
    assert!(!mirror.is_ready());
    look(&mirror, &origin).await.unwrap();
    assert!(mirror.generation() > generation);
    assert_eq!(mirror.read(mirror.trust_blob(&origin.oid(MAIN))).await.unwrap(), None);
}

fn replace(file: PathBuf, bytes: &str) {
    fs::remove_file(&file).unwrap();
    fs::write(file, bytes).unwrap();
}

#[tokio::test]
async fn a_missing_tree_is_damage() {
    damage_is_not_taken_for_an_absent_file(|_, tree| fs::remove_file(tree).unwrap()).await;
}

#[tokio::test]
async fn an_empty_object_is_damage() {
    damage_is_not_taken_for_an_absent_file(|_, tree| replace(tree, "")).await;
}

#[tokio::test]
async fn a_garbled_object_is_damage() {
    damage_is_not_taken_for_an_absent_file(|_, tree| replace(tree, "not what zlib makes")).await;
}

#[tokio::test]
async fn a_lost_folder_is_damage() {
    damage_is_not_taken_for_an_absent_file(|mirror, _| fs::remove_dir_all(&mirror.git.dir).unwrap()).await;
}

#[tokio::test]
async fn a_commit_is_called_missing_only_by_a_sound_mirror() {
    let origin = Origin::new("sha1");
    let mirror = fetched(&origin).await;
    let unknown = "1".repeat(40).parse().unwrap();
    assert!(matches!(mirror.read(mirror.workflows(&unknown)).await, Ok(Workflows::Missing)));

    fs::remove_dir_all(mirror.git.dir.join("objects/pack")).unwrap();
    fs::remove_file(mirror.git.dir.join(MAIN)).unwrap();

    assert!(mirror.read(mirror.workflows(&origin.oid(MAIN))).await.is_err());
    assert!(!mirror.is_ready());
}

#[tokio::test]
async fn a_remote_that_is_down_costs_no_mirror() {
    let origin = Origin::new("sha1");
    let mirror = fetched(&origin).await;
    fs::remove_dir_all(origin.path(".git")).unwrap();

    assert!(look(&mirror, &origin).await.is_err());

    assert!(mirror.is_ready());
}

#[tokio::test]
async fn links_are_followed_within_a_commit_and_no_further() {
    let origin = Origin::new("sha1");
    origin.commit(&[("real/file", b"content")]);
    for (link, target) in [("folder", "real"), ("real/again", "../folder/file"), ("out", "../README"), ("loop", "loop")]
    {
        symlink(target, origin.path(link)).unwrap();
    }
    let commit = origin.commit(&[]);
    let mirror = fetched(&origin).await;

    assert_eq!(mirror.objects.file(&commit, "folder/again", 100).await.unwrap().unwrap(), b"content");
    for path in ["out", "loop", "real", "README/below", "absent"] {
        assert_eq!(mirror.objects.file(&commit, path, 100).await.unwrap(), None, "{path}");
    }
}

#[tokio::test]
async fn a_branch_that_does_not_fit_is_left_out_and_not_downloaded_again() {
    let origin = Origin::new("sha1");
    origin.git(&["switch", "-qc", "large"]);
    origin.commit(&[("noise", &noise(2 << 20))]);
    let mirror = origin.mirror(HIGHEST_FLOOR);
    let large = Unfetched::from(["refs/heads/large".to_owned()]);

    assert_eq!(look(&mirror, &origin).await.unwrap(), large);

    assert_eq!(Vec::from_iter(mirror.code_refs().refs.keys()), [MAIN]);
    assert_eq!(partial_files(&mirror.git.dir).count(), 0);

    // Another try would now fail.
    let blob = origin.git(&["rev-parse", "large:noise"]);
    fs::remove_file(origin.path(&format!(".git/objects/{}/{}", &blob[..2], &blob[2..]))).unwrap();
    assert_eq!(look(&mirror, &origin).await.unwrap(), large);
}

#[tokio::test]
async fn a_default_branch_that_does_not_fit_fails_the_look_only_without_an_older_copy() {
    let origin = Origin::new("sha1");
    let mirror = origin.mirror(HIGHEST_FLOOR);
    look(&mirror, &origin).await.unwrap();
    origin.commit(&[("noise", &noise(2 << 20))]);
    assert!(look(&mirror, &origin).await.unwrap().contains(MAIN));

    fs::remove_dir_all(&mirror.git.dir).unwrap();

    let error = format!("{:#}", look(&mirror, &origin).await.unwrap_err());
    assert!(error.contains(MAIN) && error.contains("--disk-floor"), "{error}");
}

#[tokio::test]
async fn a_merge_is_the_same_commit_in_a_mirror_that_was_made_anew() {
    let origin = Origin::new("sha256");
    let base = origin.oid(MAIN);
    origin.git(&["switch", "-qc", "topic"]);
    let head = origin.commit(&[("new", b"file")]);
    let mirror = fetched(&origin).await;
    let merge = async || match mirror.read(mirror.merge_pull(1, &MAIN.into(), &base, &head, &[])).await.unwrap() {
        Merge::Clean { commit, is_empty: false } => commit,
        _ => panic!("it does not merge"),
    };
    let first = merge().await;

    fs::remove_dir_all(&mirror.git.dir).unwrap();
    look(&mirror, &origin).await.unwrap();

    assert_eq!(merge().await, first);
}

#[tokio::test]
async fn after_a_failed_fetch_every_ref_is_known_and_so_can_be_pruned() {
    let origin = Origin::new("sha1");
    let mirror = fetched(&origin).await;
    origin.git(&["branch", "b"]);
    // Git cannot make a ref where a folder of refs is.
    mirror.git.set_ref("refs/heads/b/c", &origin.oid(MAIN)).await.unwrap();

    assert!(look(&mirror, &origin).await.is_err());

    assert!(mirror.known_ref("refs/heads/b/c").is_some());
}
