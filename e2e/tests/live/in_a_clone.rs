//! Commands that know where they are, and what they say to a slip.

use e2e::{PASSES, World, binary, needs, run};

use crate::pulls::{PULLS, Pulls, in_batches, on_pull, ready};

#[test]
fn a_mistyped_command_starts_no_runner() {
    let world = World::on_shell();
    let url = &*world.url;

    for (typed, meant) in [
        (&["check", url][..], "`knotless-run checks`"),
        (&["status"], "`knotless-run checks`"),
        (&["check", url, "--wait", "5"], "`knotless-run checks`"),
        (&[url, "queue", "list"], "knotless-run queue"),
        (&["--executor", "shell", "checks", url], "knotless-run checks"),
        (&["zebra", url], "./zebra"),
    ] {
        world.knotless_in_clone(typed).exits(2).stderr.says(&[meant]);
    }

    assert_eq!(world.remote_git(&["for-each-ref", "refs/knotless"]), "");
    assert!(!world.user.path().join(".local").exists());
}

#[test]
fn a_request_where_no_runner_has_published_is_warned_of_with_the_clones_remote() {
    let world = ready(World::on_shell(), PASSES);
    world.push("fix", [("a", "")]);

    world.knotless_in_clone(&["pull", "open", ".", "main", "fix", "Fix"]).exits(0);
    for _ in 0..2 {
        world
            .knotless_in_clone(&["queue", "add", ".", "1"])
            .exits(0)
            .stderr
            .says(&["warning: no runner", "its remote, origin"]);
    }
    world.knotless_in_clone(&["pull", "open"]).exits(0).stderr.says(&["warning: no runner", "this clone's origin"]);
}

#[test]
fn show_leads_from_an_ejection_to_the_log_of_its_batch() {
    let world = ready(World::on_shell(), &in_batches("echo the-clue; exit 1"));
    let pull = world.queue_new("fix");
    world.once(PULLS).exits(1);

    let shown = world.knotless_in_clone(&["show"]).exits(0).stdout;

    shown
        .says(&["state: ejected", "success\tci", "\nbatch: ", "failure\tci", "knotless-run show 1 --log"])
        .lacks("the-clue");
    world.knotless(&["show", &world.url, &pull]).exits(0).stdout.says(&[&format!("show {} 1 --log", world.url)]);
    world.knotless_in_clone(&["show", &pull, "--log"]).exits(0).stdout.says(&["the-clue"]);
}

#[test]
fn show_and_queue_add_tell_why_no_runner_will_land_a_pull() {
    let world = ready(World::on_shell(), &on_pull("true"));
    let pull = world.queue_new("fix");
    let comes_to_say = |words: &[&str]| {
        world.wait_for_records(&format!("show to say {words:?}"), || match world.pull(&pull).reason {
            reason if reason.has(words) => Ok(()),
            reason => Err(reason.0),
        });
    };
    comes_to_say(&["no runner has published"]);

    let stranger = world.start(&[PULLS, &["--name", "other"]].concat());
    comes_to_say(&["the runner other does not count", "does not list"]);
    stranger.kill();

    let runner = world.start(&[]);
    comes_to_say(&["the runner ci-1 drives no queue", "without --pulls"]);
    world.ask(["queue", "add"], &pull).exits(0).stderr.says(&["warning", "without --pulls"]);

    runner.stop();
    world.push("main", [(".knotless/trust.yml", "maintaners: {}\n")]);
    comes_to_say(&["until the trust file is put right", "maintaners"]);
}

#[test]
fn show_tells_of_a_runner_that_has_gone_silent_and_of_one_that_drains() {
    needs!(Program("faketime"));
    let world = ready(World::on_shell(), PASSES);
    world.once(PULLS).exits(0);
    let pull = world.queue_new("fix");
    world.pull(&pull).reason.lacks("the runner");

    let mut later = world.user.command("faketime");
    later.args(["--exclude-monotonic", "-f", "+1h"]).arg(binary("knotless-run")).args(["show", &world.url, &pull]);
    run(&mut later, b"").exits(0).stdout.says(&["the runner ci-1 has not answered the request, made 1h ago"]);

    world.push_workflow("ci", &on_pull(e2e::GATE));
    let mut runner = world.start(PULLS);
    world.wait_at_gate();
    runner.signal(e2e::Signal::TERM);
    e2e::wait_until("the drain to show", || world.pull(&pull).reason.has(&["the runner ci-1 is draining"]));
    runner.signal(e2e::Signal::TERM);
    runner.wait();
}

#[test]
fn names_are_understood_as_git_and_the_hosts_write_them() {
    let world = ready(World::on_shell(), &(e2e::one_step("echo built >app") + "artifacts: [app]\n"));
    let _runner = world.start(PULLS);
    let commit = world.push("fix", [("a", "")]);
    world.result(&commit, "ci").passed();
    let typed = |line: &str| world.knotless_in_clone(&line.split(' ').collect::<Vec<_>>());

    for line in [
        "checks",
        "checks origin",
        "checks --ref HEAD",
        "checks --ref origin/fix",
        "checks --commit HEAD",
        "runs --ref HEAD",
    ] {
        typed(line).exits(0).stdout.says(&[&commit]);
    }
    assert_eq!(typed("pull open origin/main HEAD Title").read(), "1");
    for line in ["show #1", "show origin #1", "show 1", "show"] {
        typed(line).exits(0).stdout.says(&["pull #1: Title", "base: main", "branch: fix"]);
    }
    let (address, state) = (world.url.trim_end_matches(".git"), world.state_dir("ci-1"));
    assert_eq!(typed(&format!("artifacts {address} --commit HEAD --state-dir {}", state.display())).read(), "6\tapp");
    assert_eq!(typed("pull close").read(), "closed pull #1");
}

#[test]
fn an_address_means_the_default_branch_even_in_a_clone() {
    let world = World::on_shell().with_workflow("ci", PASSES);
    world.once(&[]).exits(0);
    world.push("fix", []);

    world.knotless_in_clone(&["checks", &world.url]).exits(0).stdout.says(&[&world.tip("main")]);
    world.knotless(&["checks"]).exits(2).stderr.says(&["no clone", "REPO"]);
}

#[test]
fn a_pull_takes_its_first_commits_message_and_warns_of_what_is_not_pushed() {
    let world = ready(World::on_shell(), PASSES);
    world.knotless_in_clone(&["pull", "open"]).exits(2).stderr.says(&["this is main"]);
    world.git(&["checkout", "-q", "-b", "fix", "origin/main"]);
    world.commit("Mend the door\n\nIt creaked.");
    world.commit("Oops");
    world.knotless_in_clone(&["pull", "open"]).exits(1).stderr.says(&["no branch fix; push it first"]);
    world.git(&["push", "-q", "origin", "fix"]);
    world.commit("Forgotten");

    world.knotless_in_clone(&["pull", "open"]).exits(0).stderr.says(&["warning: origin has fix at"]);

    world.knotless_in_clone(&["show"]).exits(0).stdout.says(&["pull #1: Mend the door", "    It creaked."]);
}

#[test]
fn a_pull_with_base_and_branch_swapped_is_warned_of() {
    let world = ready(World::on_shell(), PASSES);
    world.push("fix", [("a", "")]);

    let opened = world.knotless(&["pull", "open", &world.url, "fix", "main", "Fix"]).exits(0);

    opened.stderr.says(&["warning: the pull is empty", "swapped"]);
}

#[test]
fn a_mistyped_workflow_is_answered_with_the_names_that_there_are() {
    let world = World::on_shell().with_workflow("ci", PASSES).with_workflow("lint", PASSES);
    world.once(&[]).exits(0);

    let state = format!("--state-dir={}", world.state_dir("ci-1").display());
    for (command, code) in [
        (&["checks", "--wait", "3600"][..], 1),
        (&["checks", &world.url], 1),
        (&["runs"], 0),
        (&["cancel"], 1),
        (&["artifacts", &state], 1),
    ] {
        world.knotless_in_clone(&[command, &["--workflow", "typo"]].concat()).exits(code).stderr.says(&["ci, lint"]);
    }
}

#[test]
fn nothing_is_waited_for_on_a_branch_that_no_workflow_runs_on() {
    let world = World::on_shell().with_workflow("ci", &on_pull("true"));
    world.push("fix", []);

    let waited = world.knotless_in_clone(&["checks", "--wait", "3600"]).exits(1);

    waited.stderr.says(&["no workflow runs on a push to fix", "pull open"]);
}

#[test]
fn a_grant_that_fits_tags_and_no_branch_is_warned_of() {
    let world = ready(World::on_shell(), PASSES);
    world.git(&["push", "-q", "origin", "main:refs/tags/v1"]);
    world.once(&[]).exits(0);
    let set = |pattern| {
        let mut command = world.user.command(binary("knotless-run"));
        run(command.current_dir(&world.clone).args(["secret", "set", "--ref", pattern, "KEY"]), b"a-long-value")
            .exits(0)
            .stderr
    };

    set("v*").says(&["warning", "--ref 'refs/tags/v*'"]);
    set("refs/tags/v*").lacks("warning");
    set("main").lacks("warning");
}

#[test]
fn the_git_setting_stands_in_for_records() {
    let world = World::on_shell().with_workflow("ci", PASSES);
    let records = world.another_repo("records");
    world.once(&["--records", &records.url]).exits(0);
    world.knotless_in_clone(&["checks"]).exits(1).stderr.says(&["knotless.records"]);

    world.git(&["config", "knotless.records", &records.url]);

    world.knotless_in_clone(&["checks"]).exits(0);
}

#[test]
fn trust_remove_takes_out_one_entry_and_never_the_last_maintainer() {
    let world = World::on_shell().with_trust(&["ci-1", "ci-2"]);
    let remove = |role, name| world.knotless_in_clone(&["trust", "remove", role, name]);

    remove("runner", "ci-1").exits(0);
    remove("runner", "ci-1").exits(2).stderr.says(&["it has: ci-2"]);
    remove("maintainer", "ada").exits(2).stderr.says(&["last maintainer"]);

    assert_eq!(world.git(&["diff", "--numstat"]), "0\t1\t.knotless/trust.yml");
}

#[test]
fn a_green_push_neither_stands_in_for_the_pulls_checks_nor_is_hidden_by_them() {
    let workflow = e2e::one_step("test -z \"$KNOTLESS_RUN_PULL\"").replace("{push: }", "{push: , pull: }");
    let world = ready(World::on_shell(), &workflow);
    let runner = world.start(PULLS);
    let commit = world.push("fix", [("a", "")]);
    world.result(&commit, "ci").passed();
    runner.kill();

    world.knotless_in_clone(&["pull", "open"]).exits(0);
    world.knotless_in_clone(&["checks"]).exits(1).stderr.says(&["pull #1 has no checks yet"]);

    let _runner = world.start(PULLS);
    world.knotless_in_clone(&["checks", "--wait", "600"]).exits(1).stdout.says(&["failure\tci", "success\tci"]);
    world.knotless_in_clone(&["rerun"]).exits(0).stdout.says(&["pull #1"]);
}

#[test]
fn somebody_elses_branch_or_remote_is_not_taken_for_ours() {
    let world = ready(World::on_shell(), PASSES);
    world.open_pull("theirs", &[("a", "")]);
    world.git(&["checkout", "-q", "-b", "mine", "origin/theirs"]);
    world.git(&["remote", "add", "upstream", &world.another_repo("upstream").url]);

    world.knotless_in_clone(&["pull", "close"]).exits(1).stderr.says(&["mine has no pull"]);
    world
        .knotless_in_clone(&["checks", "--ref", "upstream/main"])
        .exits(1)
        .stderr
        .says(&["no branch or tag upstream/main"]);
}

#[test]
fn a_branchs_artifacts_are_never_those_of_a_batch_that_failed() {
    let script = "ls >listing; test ! -e bad || test -n \"$KNOTLESS_RUN_PULL\" -a $KNOTLESS_RUN_REF != refs/heads/main";
    let world = ready(
        World::on_shell(),
        &(e2e::one_step(script).replace("{push: }", "{push: {refs: main}, pull: }") + "artifacts: [listing]\n"),
    );
    world.once(PULLS).exits(0);
    world.queue_new("bad");
    world.once(PULLS).exits(1);
    let state = format!("--state-dir={}", world.state_dir("ci-1").display());

    world.knotless_in_clone(&["artifacts", "--ref", "main", "--out", "got", &state]).exits(0);

    e2e::Text::from_file(&world.clone.join("got/listing")).says(&["README.md"]).lacks("bad");
}

#[test]
fn a_pull_is_opened_with_a_title_alone() {
    let world = ready(World::on_shell(), PASSES);
    world.push("fix", [("a", "")]);

    world.knotless_in_clone(&["pull", "open", "Mend the door"]).exits(0);

    assert_eq!(world.knotless_in_clone(&["pull", "list"]).read(), "1\topen\tmain\tfix\tMend the door");
}

#[test]
fn a_bare_word_that_git_takes_for_a_repository_is_still_watched() {
    let world = World::on_shell().with_workflow("ci", PASSES);

    run(world.watch_command(&["--once", "app"]).current_dir(world.root().join("acme")), b"").exits(0);

    world.result(&world.tip("main"), "ci").passed();
}
