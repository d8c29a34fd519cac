//! A pull's own checks.

use e2e::{GATE, World};

use super::{PULLS, Pulls, assert_jobs_made, ended, on_pull, ready};

#[test]
fn a_pull_is_checked_at_its_head_merged_with_its_base_and_again_when_its_head_moves() {
    let world = World::on_kubernetes().with_workflow("ci", &on_pull("cat ours theirs; echo $KNOTLESS_RUN_BASE"));
    let pull = world.open_pull("change", &[("theirs", "first\n")]);
    let (first, base) = (world.tip("change"), world.push("main", [("ours", "from the base\n")]));

    let _runner = world.start(&["--pulls"]);
    assert_eq!(world.result(&first, "ci").passed().event, "pull");
    let second = world.push("change", [("theirs", "second\n")]);
    world.result(&second, "ci").passed();

    assert_eq!(world.log(&first, "ci").step_lines(), ["from the base", "first", &base]);
    assert_eq!(world.log(&second, "ci").step_lines(), ["from the base", "second", &base]);
    assert_eq!(world.checks(&["--pull", &pull])[0].commit, second);
}

#[test]
fn neither_a_pull_nor_its_batch_gets_a_secret_that_its_landing_gets() {
    let workflow =
        "on: {push: {refs: main}, pull: {base: main}}\nsecrets: [TOKEN]\nsteps:\n- run: echo length ${#TOKEN}\n";
    let world = ready(World::on_shell(), workflow);
    let secrets = serde_json::json!({ &world.url: { "TOKEN": { "value": "0123456789", "refs": ["refs/*"] } } });
    std::fs::write(world.secrets_file(), secrets.to_string()).unwrap();
    let pull = world.queue_new("change");

    world.once(PULLS);

    world.wait_for_merge(&pull);
    let log = |flags: &[&str]| world.checks_command(&[flags, &["--log"]].concat()).stdout;
    log(&["--queue", "main"]).says(&["length 0"]);
    log(&["--ref", "main"]).says(&["length 10"]);
    let open = world.open_pull("other", &[("other", "")]);
    world.once(PULLS).exits(0);
    log(&["--pull", &open]).says(&["length 0"]);
}

#[test]
fn a_conflict_fails_the_checks_without_a_job_and_names_the_files() {
    let world = World::on_kubernetes().with_workflow("ci", &on_pull("true"));
    let pull = world.open_pull("change", &[("a.txt", "theirs"), ("b c.txt", "theirs"), ("clean.txt", "")]);
    world.push("main", [("a.txt", "ours"), ("b c.txt", "ours")]);

    world.once(PULLS).exits(1).stdout.lacks("starting ci");

    ended(&world, &["--pull", &pull]).is("failure", &["conflicts with main", "a.txt", "b c.txt"]).reason.lacks("clean");
    assert_jobs_made(&world, 0);
}

#[test]
fn a_pull_that_touches_none_of_the_paths_passes_as_skipped() {
    let workflow = "on: {pull: {base: main, paths: [src/**]}}\nsteps: [{run: exit 1}]\n";
    let world = World::on_shell().with_workflow("ci", workflow);
    let (apart, within) = (world.open_pull("words", &[("notes", "")]), world.open_pull("code", &[("src/a", "")]));
    // What the base has gained since is not the pull's doing.
    world.push("main", [("src/b", "")]);

    world.once(PULLS).exits(1);

    assert_eq!(&*ended(&world, &["--pull", &apart]).passed().reason, "skipped");
    ended(&world, &["--pull", &within]).is("failure", &[]);
}

#[test]
fn closing_a_pull_cancels_its_run_and_removes_its_job() {
    let world = World::on_kubernetes().with_workflow("ci", &on_pull(GATE));
    let pull = world.open_pull("change", &[("a", "")]);
    let _runner = world.start(PULLS);
    world.wait_at_gate();

    world.ask(["pull", "close"], &pull).exits(0);

    ended(&world, &["--pull", &pull]).is("cancelled", &["closed"]);
    assert_eq!(world.pull(&pull).state, "closed");
    world.assert_nothing_left();
}

#[test]
fn without_the_flag_a_runner_leaves_pulls_and_queues_alone() {
    let world = ready(World::on_shell(), &on_pull("true"));
    let pull = world.queue_new("change");

    world.once(&[]).exits(0);

    assert!(world.checks(&["--pull", &pull]).is_empty());
    assert_eq!(world.pull(&pull).state, "queued");
}

#[test]
fn pulls_on_the_shell_are_refused_unless_called_unsafe() {
    World::on_shell().once(&["--pulls"]).exits(2).stdout.says(&["--unsafe-shell-pulls"]);
}
