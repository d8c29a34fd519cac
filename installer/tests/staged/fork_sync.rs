//! `scripts/fork-sync.sh`, on local repositories.

use std::process::Command;

use tempfile::TempDir;

use crate::stage::{Said, checkout, said, write_program};

/// `upstream.git` has moved on since `fork.git` added a commit of its own. `ours` and `theirs` are their clones.
struct Fork(TempDir);

impl Fork {
    fn new() -> Self {
        let fork = Self(tempfile::tempdir().unwrap());
        fork.sh("git init -q --bare -b main upstream.git; git clone -q upstream.git theirs
            commit theirs shared first; git -C theirs push -q origin HEAD:main
            git clone -q --bare upstream.git fork.git; git clone -q fork.git ours
            git -C ours remote add upstream ../upstream.git; git -C ours remote set-url --push upstream DISABLED
            commit ours patch patch; git -C ours push -q
            commit theirs news news; git -C theirs push -q origin HEAD:main");
        fork
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")]);
        for role in ["AUTHOR", "COMMITTER"] {
            command.env(format!("GIT_{role}_NAME"), "test").env(format!("GIT_{role}_EMAIL"), "test@example.org");
        }
        command
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let commit = r#"commit() { echo "$3" >"$1/$2"; git -C "$1" add "$2"; git -C "$1" commit -qm "$3"; }"#;
        said(self.command("sh").args(["-ec", &format!("{commit}\n{script}")])).passes().stdout
    }

    fn sync(&self, flags: &[&str]) -> Said {
        said(self.command(checkout().join("scripts/fork-sync.sh")).args(flags).arg("ours"))
    }

    fn history(&self, repository: &str) -> String {
        self.sh(&format!("git -C {repository} log --format=%s | paste -sd' '")).trim().into()
    }

    /// Asserts that a sync ends with `status`, and changes neither the clone nor any remote.
    #[track_caller]
    fn stopped(&self, status: i32) -> Said {
        let look =
            "git -C ours status --porcelain -b --no-ahead-behind | sed 's/[.][.][.].*//'; git -C ours worktree list
            git -C fork.git show-ref; git -C upstream.git show-ref";
        let before = self.sh(look);
        let said = self.sync(&[]).exits(status);
        assert_eq!((self.sh(look), said.stdout.as_str()), (before, ""));
        said
    }
}

#[test]
fn a_fork_is_rebased_and_pushed_and_the_commit_is_printed() {
    let fork = Fork::new();

    let printed = fork.sync(&[]).passes().stdout;

    assert_eq!(fork.history("fork.git"), "patch news first");
    assert_eq!(fork.history("upstream.git"), "news first");
    assert_eq!(printed, fork.sh("git -C fork.git rev-parse main"));
    assert_eq!(printed, fork.sh("git -C ours rev-parse main; git -C ours status --porcelain"));
}

#[test]
fn a_second_sync_prints_the_same_commit() {
    let fork = Fork::new();
    assert_eq!(fork.sync(&[]).passes().stdout, fork.sync(&[]).passes().stdout);
}

#[test]
fn an_upstream_that_can_be_pushed_to_is_refused() {
    let fork = Fork::new();
    fork.sh("git -C ours config --unset remote.upstream.pushurl");
    fork.stopped(2).says("upstream can be pushed to").says("pushurl DISABLED");
}

#[test]
fn a_second_push_address_for_upstream_is_refused_and_not_printed() {
    let fork = Fork::new();
    fork.sh("git -C ours remote set-url --add --push upstream https://ada:hunter2@127.0.0.1:1/app");
    fork.stopped(2).says("upstream can be pushed to").never_says("hunter2");
}

#[test]
fn a_fork_remote_that_is_upstream_under_another_spelling_is_refused() {
    let fork = Fork::new();
    fork.sh("git -C ours remote set-url --push origin \"file://$PWD/upstream.git/\"");
    fork.stopped(2).says("origin pushes to upstream's address");
}

#[test]
fn the_ssh_and_https_forms_of_one_address_are_the_same_place() {
    let fork = Fork::new();
    fork.sh("git -C ours remote set-url upstream https://127.0.0.1:1/ada/app
        git -C ours remote set-url origin git@127.0.0.1:ada/app.git");
    fork.stopped(2).says("origin pushes to upstream's address");
}

#[test]
fn a_conflict_names_the_file_and_leaves_the_branch_as_it_was() {
    let fork = Fork::new();
    fork.sh("commit ours news ours");
    fork.stopped(1).says("conflicts with upstream in news");
}

#[test]
fn a_conflict_settled_by_hand_is_then_pushed() {
    let fork = Fork::new();
    fork.sh("commit ours news ours; git -C ours push -q");
    fork.stopped(1);
    fork.sh("git -C ours rebase -q -X theirs upstream/main");

    fork.sync(&[]).passes();

    assert_eq!(fork.history("fork.git"), "ours patch news first");
}

#[test]
fn uncommitted_changes_are_refused() {
    let fork = Fork::new();
    fork.sh("echo more >>ours/patch");
    fork.stopped(2).says("uncommitted changes");
}

#[test]
fn an_untracked_file_in_the_way_stops_the_push() {
    let fork = Fork::new();
    fork.sh("echo mine >ours/news");
    fork.stopped(1).says("untracked file");
}

#[test]
fn a_colleagues_commit_on_the_fork_is_carried_along() {
    let fork = Fork::new();
    fork.sh("git clone -q fork.git other; commit other more more; git -C other push -q");

    fork.sync(&[]).passes();

    assert_eq!(fork.history("fork.git"), "more patch news first");
}

#[test]
fn a_fork_that_has_diverged_from_its_clone_is_refused() {
    let fork = Fork::new();
    fork.sh("git clone -q fork.git other; commit other more more; git -C other push -q; commit ours mine mine");
    fork.stopped(2).says("diverged");
}

#[test]
fn the_lease_protects_a_push_made_during_the_sync() {
    let fork = Fork::new();
    fork.sh("git clone -q fork.git other; commit other more more");
    let race = format!("#!/bin/sh\nunset GIT_DIR\ngit -C '{}/other' push -q\n", fork.0.path().display());
    write_program(&fork.0.path().join("ours/.git/hooks/pre-rebase"), &race);

    fork.sync(&[]).exits(1).says("moved meanwhile");

    assert_eq!(fork.history("fork.git"), "more patch first");
    assert_eq!(fork.history("ours"), "patch first");
}

#[test]
fn only_the_branch_is_pushed_and_only_to_the_named_remote() {
    let fork = Fork::new();
    fork.sh("git init -q --bare mine.git; git -C ours remote add mine ../mine.git; git -C ours switch -qc deployed
        git -C ours config push.followTags true; git -C ours tag -am old v1 HEAD~");

    fork.sync(&["--remote", "mine"]).passes();

    assert_eq!(fork.sh("git -C mine.git for-each-ref --format='%(refname)'"), "refs/heads/deployed\n");
    assert_eq!(fork.history("fork.git"), "patch first");
    assert_eq!(fork.history("ours"), "patch news first");
}

#[test]
fn a_branch_that_upstream_lacks_is_named() {
    Fork::new().sync(&["--onto", "stable"]).exits(2).says("upstream has no branch stable");
}

#[test]
fn a_clone_with_no_upstream_is_told_how_to_add_one() {
    let fork = Fork::new();
    fork.sh("git -C ours remote remove upstream");
    fork.stopped(2).says("git remote add upstream");
}
