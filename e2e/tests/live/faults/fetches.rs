//! A fetch that does not finish leaves nothing on the disk.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use e2e::{PASSES, World, needs, patience, run, wait_until, wait_within};

use super::{files_under, wait_for_unhealthy};
use crate::disk::{start_on_small_disk, state_of};
use crate::pulls::write_program;
use crate::status_page::site::{ANY_PORT, Site};

/// Pushes about `bytes` that do not compress, in so many files that git fetches them into a pack.
fn push_noise(world: &World, branch: &str, bytes: usize) -> String {
    const FILES: usize = 128;
    world.switch(branch);

    let mut noise = vec![0; bytes / FILES];
    for number in 0..FILES {
        File::open("/dev/urandom").unwrap().read_exact(&mut noise).unwrap();
        fs::write(world.clone.join(format!("noise-{number}")), &noise).unwrap();
    }
    world.push(branch, [])
}

#[track_caller]
fn wait_for_no_partial_pack(state: &Path) {
    wait_within(patience(), "every tmp_pack_* to go", || {
        let mut partial = files_under(state);
        partial.retain(|file| file.file_name().unwrap().to_string_lossy().starts_with("tmp_pack_"));
        if partial.is_empty() { Ok(()) } else { Err(format!("{} are left, such as {:?}", partial.len(), partial[0])) }
    });
}

/// The first large pack that the runner fetches stops halfway, and makes the folder `mark`.
fn cut_one_fetch(world: &World, mark: &Path) {
    let hook = world.root().join("pack-objects");
    let script = format!(
        r#"pack=$0.$$
        "$@" >$pack || exit
        if test $(wc -c <$pack) -gt 500000 && mkdir {} 2>/dev/null; then head -c 500000 $pack; else cat $pack; fi"#,
        mark.display()
    );
    write_program(&hook, &script);

    // Git does not take this setting from the repository itself.
    let setting = ["config", "--global", "uploadpack.packObjectsHook", hook.to_str().unwrap()];
    run(world.host.command("git").args(setting), b"").exits(0);
}

#[test]
fn what_a_cut_fetch_leaves_is_removed() {
    let world = World::on_shell().with_workflow("ci", PASSES);
    let _runner = world.start(&[]);
    world.result(&world.tip("main"), "ci").passed();
    let was_cut = world.root().join("was-cut");
    cut_one_fetch(&world, &was_cut);

    let commit = push_noise(&world, "main", 1 << 20);

    world.result(&commit, "ci").passed();
    assert!(was_cut.exists());
    wait_for_no_partial_pack(&world.state_dir("ci-1"));
}

#[test]
fn what_a_fetch_left_when_its_runner_died_is_removed() {
    let world = World::on_shell().with_workflow("ci", PASSES);
    world.once(&[]).exits(0);
    let mirror = world.state_dir("ci-1").join("mirrors").read_dir().unwrap().next().unwrap().unwrap().path();
    fs::write(mirror.join("objects/pack/tmp_pack_a1B2c3"), "PACK").unwrap();

    let _runner = world.start(&[]);

    world.result(&world.push("main", []), "ci").passed();
    wait_for_no_partial_pack(&world.state_dir("ci-1"));
}

#[test]
fn a_branch_larger_than_the_free_space_is_named_and_keeps_neither_the_disk_nor_other_branches() {
    needs!(Root);
    let world = World::on_shell().with_workflow("ci", PASSES);
    let site = Site::of(start_on_small_disk(&world, &[&ANY_PORT[..], &["--disk-floor", "4MiB"]].concat()));
    let state = state_of(&world, &site.runner);
    world.result(&world.tip("main"), "ci").passed();
    let old_run = state.join("runs/0123");
    fs::create_dir(&old_run).unwrap();
    fs::write(old_run.join("check.json"), vec![b' '; 3 << 20]).unwrap();

    push_noise(&world, "oversized", 17 << 20);

    wait_for_unhealthy(&site, &[]);
    wait_for_no_partial_pack(&state);
    wait_for_unhealthy(&site, &["oversized"]);
    assert!(old_run.exists(), "a branch that anyone can push has cost the runner its history");

    world.result(&world.push("topic", [("a.txt", "new")]), "ci").passed();
    wait_for_no_partial_pack(&state);
    wait_until("the floor to be free", || {
        let disk = rustix::fs::statvfs(&state).unwrap();
        disk.f_bavail * disk.f_frsize >= 4 << 20
    });
}

#[test]
fn what_can_be_made_again_makes_way_for_a_fetch() {
    needs!(Root);
    let world = World::on_shell();
    let mut runner = start_on_small_disk(&world, &["--disk-floor", "4MiB"]);
    let mirrors = state_of(&world, &runner).join("mirrors");
    let watched = mirrors.read_dir().unwrap().next().unwrap().unwrap().path();
    fs::create_dir(mirrors.join("old.git")).unwrap();
    fs::write(mirrors.join("old.git/pack"), vec![1; 9 << 20]).unwrap();

    let commit = push_noise(&world, "large", 5 << 20);

    runner.wait_for_log(&["disk pressure", "evicted the mirror"]);
    wait_until("the branch to be fetched", || {
        fs::read_to_string(watched.join("refs/heads/large")).is_ok_and(|tip| tip.trim() == commit)
    });
}
