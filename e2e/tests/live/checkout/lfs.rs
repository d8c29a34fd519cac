//! `checkout: {lfs: true}`, with the real git-lfs.

use std::net::TcpListener;

use e2e::{Image, Repo, World, needs, one_step, run};
use serde_json::json;

use super::submodules::link;
use crate::disk::start_on_small_disk;
use crate::granting::passed;
use crate::pulls::gitea::Gitea;
use crate::support::{ends, pushed};

fn with_lfs(script: &str) -> String {
    format!("checkout: {{lfs: true, submodules: true}}\n{}", one_step(script))
}

fn track(repo: &Repo) {
    repo.git(&["lfs", "install", "--local"]);
    repo.git(&["lfs", "track", "*.bin"]);
}

fn pointer(digit: char) -> String {
    format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 5\n", digit.to_string().repeat(64))
}

#[test]
fn on_gitea_a_private_submodule_and_lfs_files_reach_a_pod_and_no_credential_does() {
    needs!(Program("micromamba"), Program("git-lfs"));
    let world = World::on_kubernetes();
    let (gitea, library) = (Gitea::start(&world), world.another_repo("library"));
    let url = |name| format!("http://{}/ada/{name}.git", gitea.address);
    for (name, repo) in [("app", &*world), ("library", &library)] {
        gitea.api("POST", "user/repos", json!({ "name": name, "private": true, "default_branch": "main" }));
        gitea.api("PUT", &format!("repos/ada/{name}/collaborators/runner"), json!({ "permission": "write" }));
        repo.git(&["remote", "set-url", "origin", &url(name)]);
        repo.git(&["push", "-q", "origin", "main"]);
        track(repo);
    }
    // The runner's password is in its address alone, from where it could reach a `.git/config`.
    let netrc = world.host.path().join(".netrc");
    let password = std::fs::read_to_string(&netrc).unwrap().split_whitespace().last().unwrap().to_owned();
    std::fs::remove_file(netrc).unwrap();
    link(&world, "lib", "../library.git", &library.push("main", [("model.bin", "of the library\n")]));
    let script = "cat 'a b.bin' lib/model.bin; git status --short; git config -l; git -C lib config -l";
    let workflow = format!("image: {}\n{}", world.image(Image::Debian), with_lfs(script));
    world.push("main", [("a b.bin", "of the app\n"), (".knotless/workflows/ci.yml", &workflow)]);
    assert!(world.git(&["show", "HEAD:a b.bin"]).starts_with("version https://git-lfs"));

    let address = url("app").replace("://", &format!("://runner:{password}@"));
    let outcome = run(world.watch_command(&["--allow-submodule", &url("*")]).args(["--once", &address]), b"");

    let log = world.knotless(&["checks", &url("app"), "--log"]).stdout;
    assert!(!log.has(&[&password]) && !outcome.output().has(&[&password]), "the password is shown");
    log.says(&["of the app\nof the library\n", "success", &format!("remote.origin.url={}", url("library"))])
        .lacks(" M ");
}

#[test]
fn a_commits_lfsconfig_is_not_followed_and_only_tracked_pointers_are_replaced() {
    needs!(Program("git-lfs"));
    let world = World::on_shell();
    let elsewhere = TcpListener::bind("127.0.0.1:0").unwrap();
    elsewhere.set_nonblocking(true).unwrap();
    track(&world);
    world.write("run.bin", "#!/bin/sh\necho real\n");
    run(world.user.command("chmod").arg("+x").arg(world.clone.join("run.bin")), b"").exits(0);
    world.push("main", []);
    world.git(&["lfs", "uninstall", "--local"]);
    world.git(&["update-index", "--assume-unchanged", "run.bin"]);
    world.write(".lfsconfig", &format!("[lfs]\nurl = http://{}/\n", elsewhere.local_addr().unwrap()));
    world.write("fixture.txt", &pointer('a'));

    let (_runner, commit) = pushed(
        &world,
        &with_lfs("./run.bin; git status -s; echo >>run.bin; git status -s; head -c 7 fixture.txt"),
        &[],
    );

    assert_eq!(passed(&world, &commit, "ci").step_lines(), ["real", " M run.bin", "version"]);
    assert!(elsewhere.accept().is_err());
}

#[test]
fn a_file_that_was_never_uploaded_is_named_and_its_name_is_not_taken_for_an_outage() {
    needs!(Program("git-lfs"));
    let world = World::on_shell();
    world.write(".gitattributes", "*.bin filter=lfs -text\n");
    world.write("timed out.bin", &pointer('b'));

    let (mut runner, commit) = pushed(&world, &with_lfs("true"), &[]);

    ends(&world, &mut runner, &commit, "error", &["cannot fetch the LFS file", "timed out.bin"]);
}

#[test]
fn a_file_is_fetched_once_and_again_only_if_its_copy_is_damaged() {
    needs!(Program("git-lfs"));
    let world = World::on_shell();
    let _runner = world.start(&[]);
    track(&world);
    world.write("a.bin", "sound");
    let said = || passed(&world, &world.push_workflow("ci", &with_lfs("cat a.bin")), "ci").step_lines().concat();
    assert_eq!(said(), "sound");

    let (store, away) = (format!("{}/lfs", world.url), world.root().join("away"));
    std::fs::rename(&store, &away).unwrap();
    assert_eq!(said(), "sound");
    let _ = std::fs::remove_dir_all(&store);
    std::fs::rename(&away, &store).unwrap();

    let damage = "file=$(grep -rlx sound .) && rm $file && printf wrong >$file";
    run(world.host.command("sh").args(["-c", damage]).current_dir(world.state_dir("ci-1").join("mirrors")), b"")
        .exits(0);
    assert_eq!(said(), "sound");
}

#[test]
fn files_that_do_not_fit_on_the_disk_are_refused_by_their_pointers() {
    needs!(Root);
    let world = World::on_shell();
    let _runner = start_on_small_disk(&world, &["--disk-floor", "4MiB"]);
    world.write(".gitattributes", "*.bin filter=lfs -text\n");
    world.write("huge.bin", &pointer('c').replace("size 5", "size 1073741824"));

    world.result(&world.push_workflow("ci", &with_lfs("true")), "ci").is("error", &["disk is full", "needs 3"]);
}

#[test]
fn old_versions_make_way_for_new_ones() {
    needs!(Root, Program("git-lfs"));
    let world = World::on_shell();
    let _runner = start_on_small_disk(&world, &["--disk-floor", "4MiB"]);
    track(&world);

    for version in 0..6 {
        world.write("a.bin", &version.to_string().repeat(2 << 20));
        passed(&world, &world.push_workflow("ci", &with_lfs("test -s a.bin")), "ci");
    }
}

#[test]
fn try_takes_the_working_trees_files() {
    needs!(Program("git-lfs"));
    let world = World::on_shell();
    track(&world);
    world.write("a.bin", "uncommitted\n");
    world.write(".knotless/workflows/ci.yml", &with_lfs("cat a.bin"));
    world.try_workflows(&[]).exits(0).output().says(&["uncommitted\n"]);

    world.write("b.bin", &pointer('d'));

    world.try_workflows(&[]).exits(1).output().says(&["b.bin", "git lfs pull"]);
}
