//! The checkout, side by side with what `git clone` and `git checkout` leave.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use e2e::{Image, Text, World, run};
use fastrand::Rng;

use crate::granting::{open_pull, passed, pull_passed};

const WORKFLOW: &str = "on: {push: {refs: [topic*, refs/tags/v2]}, pull: }\nsteps: [{run: . ./look.sh}]\n";
/// The first command comes before any that would bring the index up to date.
const LOOK: &str = r#"export LC_ALL=C
git diff-index --quiet HEAD
git fsck --no-dangling
git for-each-ref --format='%(refname) %(objectname) %(symref) %(upstream)'
cat .git/HEAD
git rev-parse HEAD '@{-1}'
git status --short --branch --ignored
git status | head -n 1
git config --local --list | grep -v -e '^remote.origin.url=' -e '^remote.origin.proxy=' | sort
git ls-files --stage --eol
find . -path ./.git -prune -o -printf '%M %p %l\n' | sort | od -c | cksum
stat -c '%A %n' . .git .git/HEAD .git/config .git/index .git/hooks .git/info/exclude .git/objects .git/refs/heads
stat -c %A .git/objects/pack/*.pack
"#;

/// Asserts that a run's log has what the same script prints in a real clone, after these commands.
#[track_caller]
fn assert_alike(world: &World, log: &Text, commands: &str) {
    let clone = tempfile::tempdir_in(world.root()).unwrap();
    let script = format!("umask 022; git clone -q --no-local \"$0\" work; cd work; {commands}; . ./look.sh");
    let real = run(world.user.command("sh").current_dir(&clone).args(["-ec", &script, &world.url]), b"").read();
    assert_eq!(log.step_lines(), real.lines().collect::<Vec<_>>());
}

/// Files of every kind that git has, with names that are hard to carry.
fn generate(world: &World, seed: u64) {
    let long = [b'n'; 150];
    let names: [&[u8]; 8] = [b"a", b"ab", b"a b", b"-rf", b"line\nbreak", b"\xff\xfe", b"text.crlf", &long];
    let mut rng = Rng::with_seed(seed);
    for _ in 0..40 {
        let parts = (0..rng.u8(1..4)).map(|_| OsStr::from_bytes(names[rng.usize(..names.len())]));
        let path = parts.fold(world.clone.join(format!("tree{seed}")), |path, part| path.join(part));
        if fs::create_dir_all(path.parent().unwrap()).is_err() || path.symlink_metadata().is_ok() {
            continue;
        }
        if rng.u8(..5) == 0 {
            symlink(["./nowhere/../x", "/nowhere"][rng.usize(..2)], path).unwrap();
        } else {
            fs::write(&path, "line\n".repeat(rng.usize(..2000))).unwrap();
            fs::set_permissions(path, PermissionsExt::from_mode([0o644, 0o755][rng.usize(..2)])).unwrap();
        }
    }
}

#[test]
fn a_branch_a_tag_and_a_pull_are_checked_out_as_git_would_even_when_warm() {
    let world = World::on_kubernetes();
    generate(&world, 0);
    let workflow = format!("image: {}\ncache: [tree0]\n{WORKFLOW}", world.image(Image::Debian));
    let step =
        workflow.replace("./look.sh", "./look.sh; touch tree0/built$$; echo built >tree0/built; chmod 700 tree0/built");
    world.push("main", [("look.sh", &*format!("rm -f tree0/built*\n{LOOK}")), (".knotless/workflows/ci.yml", &step)]);
    world.git(&["tag", "-a", "-m", "One", "v1"]);
    world.git(&["push", "-q", "origin", "v1"]);
    let _runner = world.start(&["--pulls"]);
    let branch = "topic/a#\"b";

    for cache in ["cache: cold", "cache: warm"] {
        let commit = world.push(branch, [("change", cache)]);
        assert_alike(&world, passed(&world, &commit, "ci").says(&[cache]), &format!("git checkout -q '{branch}'"));
    }

    let tagged = world.commit("Release");
    world.git(&["push", "-q", "origin", "HEAD:refs/tags/v2"]);
    assert_alike(&world, &passed(&world, &tagged, "ci"), "git checkout -q v2");

    let pull = open_pull(&world, branch);
    let log = pull_passed(&world, &pull, "ci");
    // The runner's merge is on no ref, so the clone is lent it.
    let merge = log.step_lines().into_iter().find(|line| line.len() == 40).unwrap();
    let mirror = world.state_dir("ci-1").join("mirrors").read_dir().unwrap().next().unwrap().unwrap().path();
    let lend = format!("echo {}/objects >.git/objects/info/alternates", mirror.display());
    assert_alike(&world, &log, &format!("{lend}; git checkout -q {merge}"));
}

#[test]
fn generated_trees_are_checked_out_as_git_would() {
    let world = World::on_shell();
    let attributes = "*.crlf text eol=crlf\n";
    world.push("main", [("look.sh", LOOK), (".gitattributes", attributes), (".knotless/workflows/ci.yml", WORKFLOW)]);
    let _runner = world.start(&[]);

    for seed in 1..6 {
        generate(&world, seed);
        let commit = world.push(&format!("topic{seed}"), []);

        assert_alike(&world, &passed(&world, &commit, "ci"), &format!("git checkout -q topic{seed}"));
    }
}

#[test]
fn a_sha256_repository_has_a_sound_index_and_an_origin() {
    let world = World::on_shell();
    let folder = world.root().join("sha256");
    fs::create_dir_all(folder.join(".knotless/workflows")).unwrap();
    let workflow = e2e::one_step("git diff-index --quiet HEAD; git fsck; git fetch origin");
    fs::write(folder.join(".knotless/workflows/ci.yml"), workflow).unwrap();
    let script = "git init -q --object-format=sha256; git add .; git commit -qm One";
    run(world.user.command("sh").current_dir(&folder).args(["-ec", script]), b"").exits(0);

    world.try_workflows(&[folder.to_str().unwrap()]).exits(0);
}
