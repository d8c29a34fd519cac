//! What a step finds in `/work`.

mod lfs;
mod like_a_clone;
mod origin;
pub mod submodules;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use e2e::{Image, World, one_step};

use crate::granting::{passed, push_workflows};
use crate::support::{passes, with_image};

#[test]
fn the_checkout_is_a_clean_repository_with_history_tags_and_origin_refs() {
    let world = World::on_kubernetes();
    let base = world.tip("main");
    world.git(&["tag", "-a", "-m", "One", "v1"]);
    world.git(&["push", "-q", "origin", "v1"]);
    let _runner = world.start(&[]);
    let script =
        "git rev-parse HEAD; git merge-base origin/main HEAD; git describe --abbrev=0; git status --short; git fsck";

    let commit =
        world.push("topic", [(".knotless/workflows/ci.yml", &*with_image(world.image(Image::Debian), script))]);

    world.result(&commit, "ci").passed();
    assert_eq!(world.log(&commit, "ci").step_lines(), [&commit, &base, "v1"]);
}

#[test]
fn the_checkout_holds_neither_the_records_nor_the_remotes_credentials() {
    let world = World::on_kubernetes();
    passes(&world, e2e::PASSES, &[]);
    let records = world.remote_git(&["for-each-ref", "--format=%(objectname)", "refs/knotless/"]);
    let script = format!(
        "git for-each-ref; cat .git/config .git/FETCH_HEAD .git/logs/HEAD 2>/dev/null || true\n\
         for id in {}; do if git cat-file -e $id; then exit 1; fi; done",
        records.replace('\n', " ")
    );
    let commit = world.push_workflow("ci", &with_image(world.image(Image::Debian), &script));
    // git rewrites this to the path, so nothing is sent to the host that it names.
    let url = "https://ada:hunter2@git.invalid/acme/app.git";
    let rewrite = format!("url.{}.insteadOf", world.url);
    e2e::run(world.host.command("git").args(["config", "--global", &rewrite, url]), b"").exits(0);

    let runner = world.spawn(world.watch_command(&["--name", "ci-2"]).arg(url));

    world.result(&commit, "ci").passed();
    assert!(!records.is_empty());
    world.log(&commit, "ci").says(&["refs/remotes/origin/main"]).lacks("refs/knotless").lacks("hunter2");
    runner.stop().lacks("hunter2");
}

#[test]
fn modes_and_symlinks_survive() {
    let world = World::on_kubernetes();
    world.write("tool", "#!/bin/sh\necho ran");
    std::fs::set_permissions(world.clone.join("tool"), PermissionsExt::from_mode(0o755)).unwrap();
    symlink("tool", world.clone.join("near")).unwrap();
    symlink(world.secrets_file(), world.clone.join("far")).unwrap();

    let log = passes(&world, &one_step("./near; readlink far; test ! -e far; test ! -x README.md"), &[]);

    assert_eq!(log.step_lines(), ["ran", world.secrets_file().to_str().unwrap()]);
}

#[test]
fn any_file_name_survives() {
    let world = World::on_kubernetes();
    let long = "n".repeat(250);
    let names: [&[u8]; 7] =
        [b"a b", b"-rf", b"line\nbreak", b"\xff\xfe", "grüße".as_bytes(), b"$(x)'\"\\", long.as_bytes()];
    std::fs::create_dir(world.clone.join("odd")).unwrap();
    names.iter().for_each(|name| std::fs::write(world.clone.join("odd").join(OsStr::from_bytes(name)), "x").unwrap());

    let script = "cat odd/*; echo; git status --short";
    let log = passes(&world, &with_image(world.image(Image::Debian), script), &[]);

    assert_eq!(log.step_lines(), ["x".repeat(names.len())]);
}

#[test]
fn export_ignore_hides_nothing() {
    let world = World::on_kubernetes();
    world.write(".gitattributes", "README.md export-ignore\n");

    passes(&world, &one_step("test -f README.md"), &[]);
}

#[test]
fn the_log_says_that_submodules_are_not_fetched() {
    let world = World::on_kubernetes();
    let library = world.another_repo("library");
    world.git(&["-c", "protocol.file.allow=always", "submodule", "add", "-q", &library.url, "library"]);

    passes(&world, &one_step("test ! -e library/README.md"), &[])
        .says(&["submodules are not fetched: library", "submodules: true"]);
}

#[test]
fn the_log_says_that_lfs_files_are_not_fetched() {
    let world = World::on_kubernetes();
    world.write(".gitattributes", "*.bin filter=lfs diff=lfs merge=lfs -text\n");
    world.write("big.bin", "a pointer\n");

    passes(&world, &one_step("test -f big.bin"), &[]).says(&["LFS", "lfs: true"]);
}

#[test]
fn the_workflows_of_one_commit_share_one_checkout_and_no_write() {
    let mut world = World::on_shell();
    let trace = world.root().join("trace");
    world.host.set("GIT_TRACE", trace.to_str().unwrap());
    let _runner = world.start(&["--jobs", "2"]);
    let (names, workflow) = (["a", "b", "c", "d", "e"], one_step("test -e README.md; rm README.md"));

    let commit = push_workflows(&world, &names.map(|name| (name, &*workflow)));

    names.iter().for_each(|name| drop(passed(&world, &commit, name)));
    assert_eq!(e2e::Text::from_file(&trace).lines_with(&["built-in", "read-tree --reset"]), 1);
}
