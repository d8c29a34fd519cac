//! Nothing deploys twice by itself.

use std::fs;

use e2e::{PASSES, World};

use super::{CHECKS, Counter, Hook, wait_for_first_look};

const TRUST: &str = ".knotless/trust.yml";
const TWO: [&str; 2] = ["ci-1", "ci-2"];

/// A workflow for pushes to `refs`, whose `finish` step is counted.
fn deploy_on(refs: &str, deploys: &Counter) -> String {
    format!("on: {{push: {{refs: [{refs}]}}}}\nsteps:\n- finish: true\n  run: {}\n", deploys.script())
}

/// Pushes a new branch with a workflow `ci` that only `runner` may run.
fn push_work_for(world: &World, runner: &str) -> String {
    let workflow = format!("runners: [{runner}]\n{PASSES}");
    world.push(&format!("for-{runner}"), [(".knotless/workflows/ci.yml", workflow.as_str())])
}

fn push_tag(world: &World, name: &str) {
    world.git(&["push", "-q", "origin", &format!("main:refs/tags/{name}")]);
}

#[test]
fn a_deploy_whose_runner_cannot_publish_and_is_restarted_is_not_repeated_by_another() {
    let world = World::on_shell().with_trust(&TWO);
    let deploys = Counter::new(&world, "deploys");
    let refusal = Hook::on(&world, &[&format!("{CHECKS}ci-1")], "exit 1");
    let commit = world.push_workflow("deploy", &deploy_on("main", &deploys));
    let mut first = world.start(&[]);
    first.wait_for_log(&["deploy for main", "passed"]);
    first.stop();

    // New work makes it write its claims afresh, from what it remembers.
    let mut first = world.start(&[]);
    push_work_for(&world, "ci-1");
    first.wait_for_log(&["ci for for-ci-1", "passed"]);

    // With one slot, it gets to later work only after whatever it does about the deploy.
    let second = world.start(&["--name", "ci-2", "--jobs", "1"]);
    wait_for_first_look(&world, "ci-2");
    world.result(&push_work_for(&world, "ci-2"), "ci").passed();

    refusal.remove();
    world.wait_for_status(&commit, "deploy", "success", &[]);
    second.stop();
    assert_eq!(deploys.count(), 1);
}

#[test]
fn a_push_that_misspells_anyone_is_deployed_by_one_of_two_runners() {
    let world = World::on_shell();
    let deploys = Counter::new(&world, "deploys");
    world.push("main", [(TRUST, "maintainers: anyone\n")]);
    let runners = TWO.map(|name| world.start(&["--name", name]));
    for name in TWO {
        wait_for_first_look(&world, name);
    }

    world.write(TRUST, "maintainers: anyoen\n");
    let commit = world.push_workflow("deploy", &deploy_on("main", &deploys));

    world.result(&commit, "deploy").passed();

    // The slower of the two may not have seen the push yet.
    for (runner, name) in runners.into_iter().zip(TWO) {
        runner.stop();
        assert_ne!(world.once(&["--name", name]).code, Some(2));
    }
    assert_eq!(deploys.count(), 1);
}

#[test]
fn a_remote_that_is_briefly_empty_and_then_restored_deploys_no_old_tag() {
    let world = World::on_shell();
    let deploys = Counter::new(&world, "deploys");
    world.push_workflow("deploy", &deploy_on("refs/tags/*", &deploys));
    push_tag(&world, "before-the-runner");
    world.once(&[]).exits(0);
    push_tag(&world, "deployed");
    world.once(&[]).exits(0);
    assert_eq!(deploys.count(), 1);

    let backup = world.root().join("backup.git");
    fs::rename(&world.url, &backup).unwrap();
    world.git(&["init", "-q", "--bare", &world.url]);
    world.once(&[]);
    world.git(&["-C", backup.to_str().unwrap(), "push", "-q", "--mirror", &world.url]);
    world.once(&[]).exits(0);

    assert_eq!(deploys.count(), 1, "an old tag was deployed");

    push_tag(&world, "new");
    world.once(&[]).exits(0);
    assert_eq!(deploys.count(), 2);
}
