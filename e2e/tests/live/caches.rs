//! Whose cache a run starts from, what survives in it, and when it is replaced.

use std::fs;
use std::path::PathBuf;

use e2e::{GATE, Image, Process, Text, World, needs};
use serde_json::json;

use crate::granting::{grant, land, open_pull, passed, pull_passed, rerun};

/// Each push brings its own script, so that the workflow, and with it the base, stays the same.
const WORKFLOW: &str = "on: {push: , pull: }\ncache: [kept]\nsteps: [{run: . ./step.sh}]\n";
const FILE: &str = ".knotless/workflows/ci.yml";

struct Cached {
    runner: Process,
    world: World,
    workflow: String,
}

impl Cached {
    fn new() -> Self {
        Self::with(World::on_kubernetes(), WORKFLOW, &[])
    }

    fn with(world: World, workflow: &str, flags: &[&str]) -> Self {
        Self { runner: world.start(flags), world, workflow: workflow.to_owned() }
    }

    fn push(&self, branch: &str, script: &str) -> String {
        self.world.push(branch, [(FILE, &*self.workflow), ("step.sh", script)])
    }

    #[track_caller]
    fn run(&self, branch: &str, script: &str) -> Text {
        passed(&self.world, &self.push(branch, script), "ci")
    }

    fn archives(&self) -> Vec<PathBuf> {
        let folder = self.world.state_dir("ci-1").join("caches");
        folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

#[test]
fn modes_links_and_exact_times_survive_and_the_log_tells_of_it() {
    let world = World::on_kubernetes();
    let workflow = format!("image: {}\n{WORKFLOW}", world.image(Image::Debian));
    let cached = Cached::with(world, &workflow, &[]);
    let list = "find kept -printf '%p %M %n %U %T@ %l\\n' | sort";
    let fill = "cd kept; mkdir -m 750 empty; echo x >tool; chmod 4711 tool; ln tool twin; ln -s /nowhere link
        touch -d @1000000000.123456789 'é and space'; chown 1234 'é and space'; cd ..";

    let cold = cached.run("main", &format!("{fill}\n{list}"));
    let warm = cached.run("main", list);

    cold.says(&["cache: cold", "cache: saved", "1000000000.123456789"]);
    assert_eq!(warm.step_lines(), cold.step_lines());
    assert_eq!(warm.lines_with(&["cache: warm", "B from main", "restored in"]), 1, "{warm}");
}

#[test]
fn a_warm_make_rebuilds_what_changed_and_nothing_else() {
    let world = World::on_kubernetes();
    let workflow = format!("image: {}\n{WORKFLOW}", world.image(Image::Debian));
    let makefile = "all: kept/a kept/b\nkept/%: %.c\n\t@cp $< $@; echo built $*\n";
    world.push("main", [("Makefile", makefile), ("a.c", "a"), ("b.c", "old")]);
    let cached = Cached::with(world, &workflow, &[]);
    let build = |source| passed(&cached.world, &cached.world.push("main", [("b.c", source)]), "ci");

    assert_eq!(cached.run("main", "make -s").step_lines(), ["built a", "built b"]);
    assert_eq!(build("new").step_lines(), ["built b"]);
    assert_eq!(build("old").step_lines(), ["built b"]);
    assert!(build("old").step_lines().is_empty());
}

#[test]
fn a_rule_for_the_cached_directory_runs_when_cold_and_when_its_lock_changes() {
    let world = World::on_kubernetes();
    let workflow = format!("image: {}\n{WORKFLOW}", world.image(Image::Debian));
    world.push("main", [("Makefile", "kept: deps.lock\n\t@echo installed; touch kept\n"), ("deps.lock", "1")]);
    let cached = Cached::with(world, &workflow, &[]);
    let build = |lock| passed(&cached.world, &cached.world.push("main", [("deps.lock", lock)]), "ci");

    assert_eq!(cached.run("main", "make -s").step_lines(), ["installed"]);
    assert!(build("1").step_lines().is_empty());
    assert_eq!(build("2").step_lines(), ["installed"]);
}

#[test]
fn only_what_changed_is_sent_back_on_a_new_branch_too() {
    let cached = Cached::new();
    cached.run("main", "head -c 2000000 /dev/urandom >kept/large; touch kept/old");

    let saves = [cached.run("main", "touch kept/main"), cached.run("topic", "mv kept/old kept/new")];

    saves
        .iter()
        .for_each(|log| assert_eq!(log.lines_with(&["cache: saved 1.", " KiB in", "only what changed"]), 1, "{log}"));
    assert_eq!(cached.run("main", "ls kept; rm kept/*").step_lines(), ["large", "main", "old"]);
    assert_eq!(cached.run("topic", "ls kept").step_lines(), ["large", "main", "new"]);
}

#[test]
fn a_cache_whose_base_went_during_the_run_is_sent_whole() {
    let cached = Cached::new();
    cached.run("main", "head -c 2000000 /dev/urandom >kept/large");
    let commit = cached.push("main", &format!("touch kept/new; {GATE}"));
    cached.world.wait_at_gate();

    fs::remove_file(cached.archives().remove(0)).unwrap();
    cached.world.open_gate();

    passed(&cached.world, &commit, "ci").says(&["cache: saved 1.9 MiB"]);
    assert_eq!(cached.run("main", "ls kept").step_lines(), ["large", "new"]);
}

#[test]
fn a_cache_that_did_not_change_is_not_sent_back() {
    let cached = Cached::new();
    cached.run("main", "echo one >kept/file");

    cached.run("main", "cat kept/file").says(&["cache: unchanged"]).lacks("cache: saved");
}

#[test]
fn a_failing_push_promotes_nothing() {
    let cached = Cached::new();
    cached.run("main", "echo good >kept/file");

    cached.world.result(&cached.push("main", "echo bad >kept/file; false"), "ci").is("failure", &[]);

    assert_eq!(cached.run("main", "cat kept/file").step_lines(), ["good"]);
}

#[test]
fn an_asked_run_promotes_nothing() {
    let cached = Cached::with(World::on_kubernetes().with_trust(&["ci-1"]), &WORKFLOW.replace("push", "asked"), &[]);
    let commit = cached.push("main", "touch kept/file");

    rerun(&cached.world, "main", "ci").exits(0);

    passed(&cached.world, &commit, "ci").says(&["cache: cold"]);
    assert_eq!(cached.archives().len(), 0);
}

#[test]
fn new_branches_start_from_the_default_ones_cache_and_see_no_write_of_each_other() {
    let cached = Cached::new();
    cached.run("main", "touch kept/main");

    let commits = ["a", "b", "c"].map(|name| (name, cached.push(name, &format!("touch kept/{name}; {GATE}; ls kept"))));
    cached.world.wait_at_gates(3);
    cached.world.open_gate();

    for (name, commit) in commits {
        assert_eq!(passed(&cached.world, &commit, "ci").step_lines(), [name, "main"]);
    }
    assert_eq!(cached.run("a", "ls kept").says(&["from a,"]).step_lines(), ["a", "main"]);
    assert_eq!(cached.run("main", "ls kept").step_lines(), ["main"]);
}

#[test]
fn a_newer_commit_waits_for_an_older_one_and_so_has_the_last_word() {
    let cached = Cached::with(World::on_kubernetes(), &WORKFLOW.replace("{run:", "{finish: true, run:"), &[]);
    let older = cached.push("main", &format!("echo older >kept/file; {GATE}"));
    cached.world.wait_at_gate();

    let newer = cached.push("main", "echo newer >kept/file");
    cached.world.wait_for_status(&newer, "ci", "queued", &["waiting for its run at"]);
    cached.world.open_gate();

    passed(&cached.world, &older, "ci");
    passed(&cached.world, &newer, "ci");
    assert_eq!(cached.run("main", "cat kept/file").step_lines(), ["newer"]);
}

#[test]
fn a_pull_and_a_batch_read_their_bases_cache_and_keep_nothing() {
    let workflow = WORKFLOW.replace("push: ", "push: {refs: main, paths: step.sh}");
    let cached = Cached::with(World::on_kubernetes().with_trust(&["ci-1"]), &workflow, &["--pulls"]);
    cached.run("main", "ls kept; touch kept/by${KNOTLESS_RUN_PULL:+-pull}");
    cached.world.push("change", [("a.txt", "a")]);

    let pull = open_pull(&cached.world, "change");

    assert_eq!(pull_passed(&cached.world, &pull, "ci").step_lines(), ["by"]);
    assert_eq!(passed(&cached.world, &land(&cached.world, &pull), "ci").step_lines(), ["by"]);
    assert_eq!(cached.run("main", "ls kept").step_lines(), ["by"]);
    assert_eq!(cached.archives().len(), 1);
}

#[test]
fn a_cache_made_with_a_secret_reaches_no_pull_and_no_other_branch() {
    let cached = Cached::with(World::on_kubernetes(), &format!("secrets: [TOKEN]\n{WORKFLOW}"), &["--pulls"]);
    grant(&cached.world, json!({ "TOKEN": "hunter2" }));
    cached.run("main", "echo $TOKEN >kept/credentials");

    let branch = cached.run("change", "ls kept");
    let pull = pull_passed(&cached.world, &open_pull(&cached.world, "change"), "ci");

    for log in [branch, pull] {
        log.says(&["cache: cold"]).lacks("credentials");
    }
    assert_eq!(cached.run("main", "ls kept").step_lines(), ["credentials"]);
}

#[test]
fn another_image_or_list_of_paths_starts_cold() {
    let mut cached = Cached::new();
    cached.run("main", "touch kept/file");

    let image = cached.world.image(Image::NonRoot);
    for workflow in [format!("image: {image}\n{WORKFLOW}"), WORKFLOW.replace("[kept]", "[kept, more]")] {
        cached.workflow = workflow;
        cached.run("main", "test ! -e kept/file").says(&["cache: cold"]);
    }
}

#[test]
fn a_cached_path_that_a_step_deletes_or_replaces_is_a_folder_again_next_time() {
    let cached = Cached::with(World::on_kubernetes(), &WORKFLOW.replace("[kept]", "[gone, file, link, kept]"), &[]);
    cached.run("main", "touch gone/a file/a link/a kept/a");

    cached.run("main", "rm -r gone file link; touch file; ln -s /etc link");

    let log = cached.run("main", "stat -c %F gone file link; find gone file link kept -type f");
    assert_eq!(log.step_lines(), ["directory", "directory", "directory", "kept/a"]);
}

#[test]
fn a_folder_of_the_image_is_kept_when_cold_and_replaced_when_warm() {
    let cached = Cached::with(World::on_kubernetes(), &WORKFLOW.replace("[kept]", "[/bin]"), &[]);

    cached.run("main", "rm /bin/yes; touch /bin/added");

    cached.run("main", "test -e /bin/added; test ! -e /bin/yes").says(&["cache: warm"]);
}

#[test]
fn a_path_under_the_home_is_cached_for_a_user_who_is_not_root() {
    let world = World::on_kubernetes();
    let workflow = format!("image: {}\n{}", world.image(Image::NonRoot), WORKFLOW.replace("[kept]", "[~/.cache]"));
    let cached = Cached::with(world, &workflow, &[]);

    cached.run(
        "main",
        "cd $HOME/.cache; mkdir module closed; echo kept >module/file; chmod 555 module
        echo hidden >closed/file; chmod 0 closed/file closed",
    );

    let script = "cd $HOME/.cache; cat module/file; stat -c %a closed; chmod 700 closed; stat -c %a closed/file";
    assert_eq!(cached.run("main", script).step_lines(), ["kept", "0", "0"]);
}

#[test]
fn a_tilde_follows_the_home_that_the_workflow_sets() {
    let workflow = format!("env: {{HOME: /elsewhere}}\n{}", WORKFLOW.replace("[kept]", "[~/.cache]"));
    let cached = Cached::with(World::on_kubernetes(), &workflow, &[]);

    cached.run("main", "touch /elsewhere/.cache/file").says(&["cache: saved"]);
}

fn runs_cold_after(damage: fn(&mut Vec<u8>)) {
    let cached = Cached::new();
    cached.run("main", "touch kept/first; head -c 300000 /dev/urandom >kept/noise");
    let archive = cached.archives().remove(0);
    let mut bytes = fs::read(&archive).unwrap();
    damage(&mut bytes);
    fs::write(&archive, bytes).unwrap();

    let log = cached.run("main", "ls -A kept; touch kept/new");

    assert!(log.says(&["cache: cold", "corrupt", "cache: saved"]).step_lines().is_empty(), "{log}");
}

#[test]
fn a_truncated_archive_means_a_cold_run() {
    runs_cold_after(|bytes| bytes.truncate(bytes.len() - 4));
}

#[test]
fn an_archive_with_one_wrong_bit_means_a_cold_run() {
    runs_cold_after(|bytes| bytes[150_000] ^= 1);
}

#[test]
fn an_archive_over_the_limit_is_not_kept_and_the_run_passes() {
    let mut cached = Cached::with(World::on_kubernetes(), WORKFLOW, &["--cache-max", "1MiB"]);

    cached.run("main", "head -c 2000000 /dev/urandom >kept/noise").says(&["cache: not saved", "--cache-max"]);

    cached.runner.wait_for_log(&["cache pressure"]);
    assert_eq!(cached.archives().len(), 0);
}

#[test]
fn the_least_recently_used_cache_makes_way_for_a_new_one() {
    let mut cached = Cached::with(World::on_kubernetes(), WORKFLOW, &["--cache-max", "1MiB"]);
    let fill = "head -c 400000 /dev/urandom >kept/noise";
    cached.run("a", fill);
    cached.run("b", fill);
    cached.run("a", "true").says(&["cache: warm"]);

    cached.run("c", fill).says(&["cache: saved"]);

    cached.runner.wait_for_log(&["cache pressure", "evicted"]);
    let (a, b) = (cached.push("a", "true"), cached.push("b", "true"));
    passed(&cached.world, &a, "ci").says(&["cache: warm"]);
    passed(&cached.world, &b, "ci").says(&["cache: cold"]);
}

#[test]
fn docker_keeps_caches_too() {
    needs!(Docker);
    let cached = Cached::with(World::on_docker(), WORKFLOW, &[]);
    cached.run("main", "echo one >kept/file");

    assert_eq!(cached.run("main", "cat kept/file").step_lines(), ["one"]);
}

#[test]
fn the_shell_executor_keeps_no_cache() {
    let cached = Cached::with(World::on_shell(), WORKFLOW, &[]);
    cached.run("main", "touch kept/file");

    cached.run("main", "test ! -e kept/file").says(&["cache: none"]);

    assert_eq!(cached.archives().len(), 0);
}

#[test]
fn a_run_whose_pod_dies_while_its_cache_is_saved_has_passed() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    let cached = Cached::with(world, WORKFLOW, &[]);
    proxy.stall_after(8 << 20);
    let commit = cached.push("main", "head -c 16777216 /dev/urandom >kept/large");
    proxy.wait_for_stall();

    cached.world.kubectl(&["delete", "pods", "--all", "--wait=false"]);

    passed(&cached.world, &commit, "ci").says(&["cache: not saved", "deleted"]);
    assert!(cached.archives().is_empty());
}
