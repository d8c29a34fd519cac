//! `checkout: {submodules: true}`.

use e2e::{Image, Repo, World, needs, one_step};

use crate::disk::start_on_small_disk;
use crate::granting::{open_pull, passed, pull_passed};
use crate::pulls::PULLS;
use crate::support::{ends, passes, pushed};

fn with_submodules(script: &str) -> String {
    format!("checkout: {{submodules: true}}\n{}", one_step(script))
}

/// Stages it as git would, whatever the address leads to.
pub fn link(repo: &Repo, path: &str, address: &str, commit: &str) {
    for (key, value) in [("path", path), ("url", address)] {
        repo.git(&["config", "--file", ".gitmodules", &format!("submodule.{path}.{key}"), value]);
    }
    std::fs::create_dir_all(repo.clone.join(path)).unwrap();
    repo.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},{path}")]);
}

/// The world's repository has `vendor/the library`, which has `inner`. Gives the library.
fn nest(world: &World) -> Repo {
    let (library, inner) = (world.another_repo("library"), world.another_repo("inner"));
    link(&library, "inner", "../inner.git", &inner.tip("main"));
    link(world, "vendor/the library", "../library.git", &library.push("main", []));
    library
}

fn everything_beside(world: &World) -> String {
    format!("--allow-submodule={}/acme/*", world.root().display())
}

#[test]
fn nested_submodules_with_relative_addresses_are_there_for_git_in_a_pulls_pod() {
    let world = World::on_kubernetes().with_trust(&["ci-1"]);
    nest(&world);
    let script = "cd vendor/the*; cat README.md inner/README.md; echo; git log --format=%s; cd /work
git diff-index --exit-code HEAD; git status --short; git submodule update --init --recursive
git submodule status --recursive | cut -c1 | tr ' ' =";
    let workflow = with_submodules(script).replacen("{push: }", "pull", 1);
    world.push(
        "change",
        [(".knotless/workflows/ci.yml", &*format!("image: {}\n{workflow}", world.image(Image::Debian)))],
    );
    let _runner = world.start(&[PULLS, &[&everything_beside(&world)]].concat());

    let log = pull_passed(&world, &open_pull(&world, "change"), "ci");

    assert_eq!(log.step_lines(), ["libraryinner", "Change main", "Start", "=", "="]);
}

#[test]
fn a_watched_repository_needs_no_flag_and_any_other_is_refused_by_the_flags_name() {
    let world = World::on_shell();
    let library = nest(&world);
    let mut runner = world.spawn(world.watch_command(&[]).args([&world.url, &library.url]));

    let commit = world.push_workflow("ci", &with_submodules("true"));

    ends(
        &world,
        &mut runner,
        &commit,
        "error",
        &["the submodule vendor/the library/inner", "inner.git", "--allow-submodule"],
    );
    link(&world, "vendor/the library", "../library.git", &library.git(&["rev-parse", "HEAD~"]));
    passed(&world, &world.push_workflow("ci", &with_submodules("test -f vendor/the*/README.md")), "ci");
}

#[test]
fn an_address_that_is_not_allowed_is_never_called() {
    let world = World::on_shell();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    link(&world, "lib", &format!("http://{}/a.git", listener.local_addr().unwrap()), &world.tip("main"));

    let (mut runner, commit) = pushed(&world, &with_submodules("true"), &[&everything_beside(&world)]);

    ends(&world, &mut runner, &commit, "error", &["--allow-submodule"]);
    assert!(listener.accept().is_err());
}

#[test]
fn the_records_cannot_be_had_as_a_submodule() {
    let world = World::on_shell().with_trust(&["ci-1"]);
    let (mut runner, commit) = pushed(&world, e2e::PASSES, &[]);
    passed(&world, &commit, "ci");
    let records = world.remote_git(&["for-each-ref", "--count=1", "--format=%(objectname)", "refs/knotless/"]);
    link(&world, "records", &world.url, &records);

    let commit = world.push_workflow("ci", &with_submodules("true"));

    ends(&world, &mut runner, &commit, "error", &["no branch or tag", &records[..7]]);
}

#[test]
fn a_host_that_is_down_is_tried_again_and_blames_no_commit() {
    let world = World::on_shell();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    link(&world, "lib", &format!("http://{closed}/a.git"), &world.tip("main"));

    let (_runner, commit) = pushed(&world, &with_submodules("true"), &["--allow-submodule", "http://127.0.0.1:*"]);

    world.result_of_attempt(&commit, "ci", 2).is("error", &["cannot fetch the submodule lib for now"]);
    world.checks_command(&["--json"]).stdout.says(&["unreachable"]);
}

#[test]
fn a_submodule_is_fetched_again_only_for_a_new_commit_or_a_damaged_mirror() {
    let world = World::on_shell();
    let library = world.another_repo("library");
    let _runner = world.start(&[&everything_beside(&world)]);
    let said = || passed(&world, &world.push_workflow("ci", &with_submodules("cat lib/v")), "ci").step_lines().concat();
    link(&world, "lib", &library.url, &library.push("main", [("v", "1")]));
    assert_eq!(said(), "1");

    let away = format!("{}.away", library.url);
    std::fs::rename(&library.url, &away).unwrap();
    assert_eq!(said(), "1");
    std::fs::rename(&away, &library.url).unwrap();

    link(&world, "lib", &library.url, &library.push("topic", [("v", "2")]));
    assert_eq!(said(), "2");

    let empty_packs = r#"for mirror in *; do ! git -C $mirror rev-parse -q --verify topic || truncate -s 40 $mirror/objects/pack/*.pack; done"#;
    e2e::run(
        world.host.command("sh").args(["-c", empty_packs]).current_dir(world.state_dir("ci-1").join("mirrors")),
        b"",
    )
    .exits(0);
    assert_eq!(said(), "2");
}

#[test]
fn one_that_is_turned_off_or_has_no_address_is_left_out_with_a_note() {
    let world = World::on_shell();
    link(&world, "off", "../absent.git", &world.tip("main"));
    world.git(&["config", "--file", ".gitmodules", "submodule.off.update", "none"]);
    link(&world, "stray", "../absent.git", &world.tip("main"));
    world.git(&["config", "--file", ".gitmodules", "--remove-section", "submodule.stray"]);

    passes(&world, &with_submodules("true"), &[]).says(&["submodules are not fetched: off, stray", "update = none"]);
}

fn push_noise(repo: &Repo, megabytes: u32) -> String {
    let noise = format!("head -c {megabytes}000000 /dev/urandom >noise");
    e2e::run(repo.user.command("sh").args(["-c", &noise]).current_dir(&repo.clone), b"").exits(0);
    repo.push("main", [])
}

#[test]
fn of_a_large_history_a_submodule_has_its_one_commit_unless_all_is_asked_for() {
    let world = World::on_shell();
    let library = world.another_repo("library");
    push_noise(&library, 35);
    link(&world, "lib", &library.url, &library.push("main", [("noise", "")]));
    let workflow = with_submodules("cd lib; git fsck --no-progress; git rev-list --count HEAD");
    let flag = everything_beside(&world);

    assert_eq!(passes(&world, &workflow, &[&flag]).says(&["only its one commit"]).step_lines(), ["1"]);
    assert_eq!(passes(&world, &workflow.replace("true}", "true, history: full}"), &[&flag]).step_lines(), ["3"]);
}

#[test]
fn a_submodule_that_does_not_fit_on_the_disk_ends_one_run() {
    needs!(Root);
    let world = World::on_shell();
    let library = world.another_repo("library");
    let _runner = start_on_small_disk(&world, &["--disk-floor", "4MiB", &everything_beside(&world)]);
    link(&world, "lib", &library.url, &push_noise(&library, 20));

    world
        .result(&world.push_workflow("ci", &with_submodules("true")), "ci")
        .is("error", &["disk is full", "submodule lib"]);

    passed(&world, &world.push_workflow("ci", e2e::PASSES), "ci");
}

#[test]
fn try_takes_the_working_trees_submodules_and_says_how_to_get_them() {
    let world = World::on_shell();
    nest(&world);
    world.push_workflow("ci", &with_submodules("cat vendor/the*/inner/README.md; echo ."));
    world.try_workflows(&[]).exits(1).output().says(&["vendor/the library", "git submodule update --init"]);

    world.git(&["-c", "protocol.file.allow=always", "submodule", "update", "-q", "--init", "--recursive"]);

    world.try_workflows(&[]).exits(0).output().says(&["inner."]);
}
