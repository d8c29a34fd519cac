//! Which pushes run what. None of it depends on the executor, so it uses the quickest.

use e2e::{GATE, PASSES, World, one_step, run};

use crate::support::{held, pushed};

#[test]
fn one_runner_watches_several_repositories_by_any_git_url() {
    let world = World::on_shell();
    let other = world.another_repo("other");
    let mut runner = world.spawn(world.watch_command(&[]).args([&world.url, &format!("file://{}", other.url)]));
    runner.wait_for_lines(2, &["watching"]);

    let commits = [world.push_workflow("ci", PASSES), other.push_workflow("ci", PASSES)];

    world.result(&commits[0], "ci").passed();
    other.result(&commits[1], "ci").passed();
}

#[test]
fn an_unreachable_repository_does_not_stop_the_others() {
    let world = World::on_shell().with_workflow("ci", PASSES);
    let absent = format!("file://{}/absent.git", world.root().display());

    let mut runner = world.spawn(world.watch_command(&[]).args([&absent, &world.url]));

    world.result(&world.tip("main"), "ci").passed();
    runner.wait_for_log(&["absent"]);
}

#[test]
fn a_push_to_a_local_repository_is_seen_without_waiting_for_a_sweep() {
    let world = World::on_shell();

    let (_runner, commit) = pushed(&world, PASSES, &["--sweep", "3600"]);

    world.result(&commit, "ci").passed();
}

#[test]
fn no_more_than_jobs_runs_go_at_once() {
    let gated = one_step(GATE);
    let world = World::on_shell().with_workflow("a", &gated).with_workflow("b", &gated).with_workflow("c", &gated);
    let _runner = world.start(&["--jobs", "2"]);
    world.wait_at_gates(2);
    let waiting = world.wait_for_check(&[], "is running", |check| check.status == "running");
    e2e::wait_until("one check to be left queued", || {
        world.checks(&[]).iter().filter(|check| check.status == "queued").count() == 1
    });
    assert_eq!(world.steps_at_gates(), 2);

    world.open_gate();
    world.open_gate();

    assert!(["a", "b", "c"].iter().all(|name| world.result(&waiting.commit, name).status == "success"));
}

#[test]
fn a_tag_triggers_the_workflows_that_name_it() {
    let world = World::on_shell().with_workflow("ship", "on: {push: {refs: [refs/tags/v*]}}\nsteps: [{run: 'true'}]");
    world.once(&[]).exits(0);

    world.git(&["tag", "-a", "-m", "One", "v1"]);
    world.git(&["push", "-q", "origin", "v1"]);
    world.once(&[]).exits(0);

    let check = &world.checks(&["--ref", "refs/tags/v1"])[0];
    assert_eq!((&check.passed().commit, check.reference.as_deref()), (&world.tip("main"), Some("refs/tags/v1")));
}

#[test]
fn a_step_does_not_inherit_the_runners_environment() {
    let world = World::on_shell().with_workflow("ci", &one_step("echo \"[$KNOTLESS_ARGS]\""));

    run(world.watch_command(&["--once"]).env("KNOTLESS_ARGS", "private").arg(&world.url), b"").exits(0);

    assert_eq!(world.log(&world.tip("main"), "ci").step_lines(), ["[]"]);
}

#[test]
fn checks_exits_one_while_pending_and_wait_gives_the_result() {
    let world = World::on_shell();
    world.checks_command(&[]).exits(1);
    let (_runner, commit) = held(&world, &[]);
    world.wait_for_status(&commit, "ci", "running", &[]);
    world.checks_command(&[]).exits(1);

    world.open_gate();

    world.checks_command(&["--wait", "100"]).exits(0).stdout.says(&["success\tci"]);
}

#[test]
fn a_runner_that_only_ever_runs_once_still_packs_its_mirror() {
    let world = World::on_shell();
    world.once(&[]).exits(0);
    let mirror = world.state_dir("ci-1").join("mirrors").read_dir().unwrap().next().unwrap().unwrap().path();
    let is_pack = |file: &std::fs::DirEntry| file.path().extension().is_some_and(|extension| extension == "pack");
    let packs = || mirror.join("objects/pack").read_dir().unwrap().flatten().filter(is_pack).count();

    // Each fetch adds a pack, and past 20 they are joined.
    for round in 1..=20 {
        assert_eq!(packs(), round);
        world.push("main", []);
        world.once(&[]).exits(0);
    }

    assert!(packs() <= 2, "{} packs", packs());
}
