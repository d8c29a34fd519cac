//! Merges by the real git.

use std::collections::{BTreeMap, BTreeSet};

use knotless_core::queue::Entry;
use knotless_core::request::{Author, Proposal};

use super::*;
use crate::mirror::testing::{MAIN, Origin, fetched, look};

/// Lands pulls as the engine does, and remembers their heads as the ledger does.
struct Queue {
    origin: Origin,
    mirror: Mirror,
    heads: BTreeMap<String, Oid>,
}

impl Queue {
    async fn with(files: &[(&str, &str)]) -> Self {
        let origin = Origin::new("sha1");
        origin.commit(&Vec::from_iter(files.iter().map(|(name, text)| (*name, text.as_bytes()))));
        origin.git(&["switch", "-q", "--detach"]);
        Self { mirror: fetched(&origin).await, origin, heads: BTreeMap::new() }
    }

    /// On the branch, which starts at `main` if it is new.
    fn commit(&self, branch: &str, files: &[(&str, &str)]) -> Oid {
        let is_new = self.origin.git(&["branch", "--list", branch]).is_empty();
        self.origin.git(&["switch", "-q", "--detach", if is_new { "main" } else { branch }]);
        let commit = self.origin.commit(&Vec::from_iter(files.iter().map(|(name, text)| (*name, text.as_bytes()))));
        self.origin.git(&["branch", "--force", branch]);
        commit
    }

    async fn landed_part(&self, head: &Oid) -> Vec<Oid> {
        look(&self.mirror, &self.origin).await.unwrap();
        let squashes = self.mirror.landed_since(&self.origin.oid(MAIN), &[], head).await.unwrap();
        let heads: Vec<_> = squashes.keys().map(|trailer| self.heads[trailer].clone()).collect();
        if heads.is_empty() { heads } else { self.mirror.shared(head, &heads).await.unwrap() }
    }

    /// As one batch. Gives the branches that it took.
    async fn land<'a>(&mut self, branches: &[&'a str], body: &str) -> Vec<&'a str> {
        let mut pulls = Vec::new();
        for branch in branches {
            let (pull, head) = (self.heads.len() as u64 + 1, self.origin.oid(branch));
            let entry = Entry { pull, request: "n".to_owned(), head: head.clone() };
            let author = Author { name: "Opener".to_owned(), email: "opener@example.org".to_owned() };
            let (title, body) = (format!("Add {branch}"), body.to_owned());
            let proposal = Proposal { base: MAIN.into(), branch: (*branch).into(), title, body, author };
            self.heads.insert(entry.trailer(), head.clone());
            let landed = self.landed_part(&head).await;
            let squashes = self.mirror.landings(&head).await.unwrap();
            let credited = squashes.keys().map(|trailer| self.heads[trailer].clone()).collect();
            pulls.push(Candidate { entry, proposal, landed, credited });
        }

        let Some(batch) = self.mirror.stack(&MAIN.into(), &self.origin.oid(MAIN), &pulls, 1).await.unwrap() else {
            return Vec::new();
        };
        let push = ["push", "-q", &self.origin.remote.to_string(), &format!("{}:{MAIN}", batch.commit)];
        self.mirror.git.call(push).bytes().await.unwrap();
        let taken = branches.iter().zip(&pulls).filter(|(_, pull)| batch.members.contains(&pull.entry));
        taken.map(|(branch, _)| *branch).collect()
    }

    fn file(&self, path: &str) -> String {
        self.origin.git(&["show", &format!("main:{path}")])
    }

    /// Two branches that each add a line at the end of `path`, in one batch.
    async fn land_two_lines(&mut self, path: &str) -> Vec<&'static str> {
        self.commit("one", &[(path, "old\none\n")]);
        self.commit("two", &[(path, "old\ntwo\n")]);
        self.land(&["one", "two"], "").await
    }
}

#[tokio::test]
async fn a_pulls_own_merge_starts_from_its_head_that_has_landed() {
    let mut queue = Queue::with(&[("flag", "off")]).await;
    queue.commit("work", &[("flag", "on")]);
    queue.land(&["work"], "").await;
    let head = queue.commit("work", &[("flag", "off")]);
    let (base, landed) = (queue.origin.oid(MAIN), queue.landed_part(&head).await);

    let merge = queue.mirror.merge_pull(2, &MAIN.into(), &base, &head, &landed).await.unwrap();

    let Merge::Clean { commit, is_empty: false } = merge else { panic!("it does not merge") };
    assert_eq!(queue.mirror.objects.file(&commit, "flag", 100).await.unwrap().unwrap(), b"off");
    assert_eq!(queue.mirror.parsed_commit(&commit).await.unwrap().parents, [base, head]);
}

#[tokio::test]
async fn a_branch_that_has_merged_main_since_it_landed_is_merged_from_there() {
    let mut queue = Queue::with(&[("flag", "off")]).await;
    queue.commit("work", &[("flag", "on")]);
    queue.land(&["work"], "").await;
    queue.commit("main", &[("flag", "off")]);
    queue.origin.git(&["switch", "-q", "work"]);
    queue.origin.git(&["merge", "-q", "--no-edit", "main"]);

    queue.land(&["work"], "").await;

    assert_eq!(queue.file("flag"), "on");
}

#[tokio::test]
async fn squashes_are_found_in_other_histories_too_and_a_missing_one_is_no_error() {
    let mut queue = Queue::with(&[]).await;
    let (old, gone) = (queue.origin.oid(MAIN), "1".repeat(40).parse::<Oid>().unwrap());
    queue.commit("work", &[("new", "")]);
    queue.land(&["work"], "").await;
    let squash = queue.origin.oid(MAIN);

    let found = queue.mirror.landed_since(&old, &[gone, squash.clone()], &old).await.unwrap();

    assert_eq!(Vec::from_iter(found.into_values()), [squash]);
}

#[tokio::test]
async fn a_landed_head_that_the_mirror_lacks_is_left_out() {
    let queue = Queue::with(&[]).await;
    let (head, gone) = (queue.origin.oid(MAIN), "1".repeat(40).parse::<Oid>().unwrap());

    assert_eq!(queue.mirror.shared(&head, std::slice::from_ref(&gone)).await.unwrap(), []);
    assert_eq!(queue.mirror.shared(&head, &[gone, head.clone()]).await.unwrap(), [head]);
}

/// The model knows only what each commit's author changed, and which commits have landed.
#[tokio::test]
async fn reused_and_stacked_branches_land_each_authors_change_once() {
    const FILES: [&str; 3] = ["a", "b", "c"];
    const BRANCHES: [&str; 3] = ["x", "y", "z"];
    struct Edit {
        file: &'static str,
        found: bool,
    }

    let mut landings = 0;
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut queue = Queue::with(&FILES.map(|file| (file, "false"))).await;
        let mut main = BTreeMap::from(FILES.map(|file| (file, false)));
        let (mut edits, mut landed) = (Vec::<Edit>::new(), BTreeSet::new());
        // Each branch's files, and the edits in its history.
        let mut branches = BTreeMap::<&str, (BTreeMap<&str, bool>, Vec<usize>)>::new();

        for _ in 0..16 {
            let [branch, other] = [(); 2].map(|()| BRANCHES[rng.usize(..3)]);
            if rng.u8(..3) > 0 || !branches.contains_key(branch) {
                if let Some(below) = branches.get(other).filter(|_| rng.u8(..3) == 0).cloned() {
                    queue.origin.git(&["branch", "--force", branch, other]);
                    branches.insert(branch, below);
                }
                let (files, history) = branches.entry(branch).or_insert_with(|| (main.clone(), Vec::new()));
                let file = FILES[rng.usize(..3)];
                history.push(edits.len());
                edits.push(Edit { file, found: files[file] });
                files.insert(file, !files[file]);
                queue.commit(branch, &[(file, &files[file].to_string()), (&edits.len().to_string(), "")]);
                continue;
            }

            let batch: Vec<_> = [branch, other].into_iter().filter(|name| branches.contains_key(name)).collect();
            let mut expected = Vec::new();
            for name in &batch {
                let (files, history) = &branches[name];
                let fresh: Vec<_> =
                    history.iter().filter(|edit| landed.insert(**edit)).map(|edit| &edits[*edit]).collect();
                for file in FILES {
                    if fresh.iter().find(|edit| edit.file == file).is_some_and(|first| first.found != files[file]) {
                        main.insert(file, files[file]);
                    }
                }
                expected.extend((!fresh.is_empty()).then_some(*name));
            }

            assert_eq!(queue.land(&batch, "").await, expected, "seed {seed}");
            assert_eq!(FILES.map(|file| queue.file(file)), FILES.map(|file| main[file].to_string()), "seed {seed}");
            landings += expected.len();
        }
    }
    assert!(landings > 15, "only {landings} pulls landed");
}

fn commit_as(queue: &Queue, author: &str, message: &str) {
    std::fs::write(queue.origin.path("file"), format!("{author} {message}")).unwrap();
    queue.origin.git(&["add", "--all"]);
    queue.origin.git(&["commit", "-q", "--author", author, "-m", message]);
    queue.origin.git(&["branch", "--force", "work"]);
}

/// As each of git's two readers finds them.
fn trailers(queue: &Queue) -> String {
    let file = queue.origin.root.path().join("message");
    std::fs::write(&file, queue.origin.git(&["log", "-1", "--format=%B", "main"]) + "\n").unwrap();
    let parsed = queue.origin.git(&["interpret-trailers", "--parse", file.to_str().unwrap()]);
    assert_eq!(parsed, queue.origin.git(&["log", "-1", "--format=%(trailers:only,unfold)", "main"]));
    parsed
}

#[tokio::test]
async fn a_squash_credits_the_authors_and_co_authors_of_what_it_lands() {
    let mut queue = Queue::with(&[]).await;
    commit_as(&queue, "Earlier <earlier@example.org>", "Landed before");
    queue.land(&["work"], "").await;
    commit_as(&queue, "Zoë <zoe@example.org>", "One\n\nco-authored-by: Pair <pair@example.org>");
    commit_as(&queue, "Opener <OPENER@example.org>", "Two\n\nCo-authored-by: Z <zoe@example.org>");

    queue.land(&["work"], "Why.\n\nSigned-off-by: Opener <opener@example.org>").await;

    assert_eq!(queue.origin.git(&["log", "-1", "--format=%an", "main"]), "Opener");
    let credits = "Co-authored-by: Zoë <zoe@example.org>\nCo-authored-by: Pair <pair@example.org>";
    assert_eq!(trailers(&queue), format!("Signed-off-by: Opener <opener@example.org>\n{credits}\nKnotless-Pull: 2 n"));
}

#[tokio::test]
async fn an_author_is_not_credited_again_once_the_branch_has_merged_main() {
    let mut queue = Queue::with(&[]).await;
    commit_as(&queue, "Earlier <earlier@example.org>", "Landed before");
    queue.land(&["work"], "").await;
    queue.origin.git(&["merge", "-q", "--no-edit", "main"]);
    commit_as(&queue, "Later <later@example.org>", "New");

    queue.land(&["work"], "").await;

    assert_eq!(trailers(&queue), "Co-authored-by: Later <later@example.org>\nKnotless-Pull: 2 n");
}

#[tokio::test]
async fn git_reads_a_squashs_trailers_whatever_its_body_holds() {
    let mut queue = Queue::with(&[]).await;
    let bodies = [
        ("Above\r\n\r\n---\r\nBelow \r\n", ""),
        ("# Heading\n\n\n# ------------------------ >8 ------------------------\ndiff --git a b", ""),
        ("Fixes: #1\nand some prose", ""),
        ("Fixes: #1\n  and #2", "Fixes: #1 and #2\n"),
        ("Prose\nSigned-off-by: B <b@example.org>", "Signed-off-by: B <b@example.org>\n"),
    ];
    for (pull, (body, own)) in (1..).zip(bodies) {
        commit_as(&queue, "Bo <bo@example.org>", body);

        queue.land(&["work"], body).await;

        assert_eq!(trailers(&queue), format!("{own}Co-authored-by: Bo <bo@example.org>\nKnotless-Pull: {pull} n"));
    }
    queue.origin.git(&["fsck", "--strict"]);
}

#[tokio::test]
async fn a_squash_in_the_first_releases_form_is_recognised() {
    let queue = Queue::with(&[]).await;
    let head = queue.commit("work", &[("new", "")]);
    queue.origin.git(&["switch", "-q", "main"]);
    queue.origin.git(&["commit", "-q", "--allow-empty", "-m", "Title\n\nFixes: #1\n\nKnotless-Pull: 4 abc\n"]);
    look(&queue.mirror, &queue.origin).await.unwrap();
    let tip = queue.origin.oid(MAIN);

    let landed = queue.mirror.landed_since(&tip, &[], &head).await.unwrap();

    assert_eq!(landed, [("Knotless-Pull: 4 abc".to_owned(), tip)].into());
}

#[tokio::test]
async fn the_bases_attributes_choose_the_union_driver() {
    let mut queue = Queue::with(&[("NEWS.md", "old\n"), (".gitattributes", "NEWS.md merge=union\n")]).await;

    assert_eq!(queue.land_two_lines("NEWS.md").await, ["one", "two"]);
    assert_eq!(queue.file("NEWS.md"), "old\none\ntwo");
}

#[tokio::test]
async fn attributes_count_in_any_folder_and_as_a_windows_editor_saves_them() {
    let attributes = ("a */.gitattributes", "\u{feff}*.md merge=union\r\n");
    let mut queue = Queue::with(&[("a */b/NEWS.md", "old\n"), attributes]).await;

    assert_eq!(queue.land_two_lines("a */b/NEWS.md").await, ["one", "two"]);
}

#[tokio::test]
async fn a_pulls_own_attributes_do_not_count() {
    let mut queue = Queue::with(&[("NEWS.md", "old\n")]).await;
    queue.commit("two", &[(".gitattributes", "* merge=union\n")]);

    assert_eq!(queue.land_two_lines("NEWS.md").await, ["one"]);
}

#[tokio::test]
async fn a_file_that_is_marked_as_unmergeable_conflicts_wherever_it_is_changed() {
    let mut queue = Queue::with(&[("lock", "1\n2\n3\n4\n5\n"), (".gitattributes", "lock -merge\n")]).await;
    queue.commit("one", &[("lock", "one\n2\n3\n4\n5\n")]);
    queue.commit("two", &[("lock", "1\n2\n3\n4\ntwo\n")]);

    assert_eq!(queue.land(&["one", "two"], "").await, ["one"]);
}
