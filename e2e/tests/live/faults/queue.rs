//! A pull is never blamed for a fault that is not its own, and what has landed is told truly.

use std::fs;

use e2e::{Text, World, wait_until};

use super::{CHECKS, Counter, Hook, MAIN, wait_for_unhealthy};
use crate::disk::{start_on_small_disk, state_of};
use crate::pulls::{Hold, PULLS, Pulls, REQUESTS, landed, on_pull, ready};
use crate::status_page::site::{ANY_PORT, Site};

fn world_with_a_queue() -> World {
    ready(World::on_shell(), &on_pull("true"))
}

/// Gives what `show` then prints.
#[track_caller]
fn wait_for_pause(world: &World, pull: &str) -> Text {
    world.wait_for_records(&format!("pull #{pull} to be paused"), || {
        let shown = world.knotless(&["show", &world.url, pull]).exits(0).stdout;
        shown.lacks("ejected");
        if shown.has(&["paused"]) { Ok(shown) } else { Err(shown.0) }
    })
}

#[test]
fn nothing_lands_until_its_checks_are_published() {
    let world = world_with_a_queue();
    let (base, pull) = (world.tip("main"), world.queue_new("change"));
    let refusals = Counter::new(&world, "refusals");
    let refusal = Hook::on(&world, &[CHECKS], &format!("{}\nexit 1", refusals.script()));

    let mut runner = world.start(PULLS);
    runner.wait_for_log(&["batch", "passed"]);
    let refused_so_far = refusals.count();
    wait_until("three more refusals", || refusals.count() >= refused_so_far + 3);

    assert_eq!(world.tip("main"), base, "it landed with no published check");
    assert_eq!(world.pull(&pull).state, "queued");

    refusal.remove();
    let merged = world.wait_for_merge(&pull);
    assert_eq!(world.checks(&["--queue", "main"])[0].passed().commit, merged);
}

#[test]
fn a_disk_under_its_floor_pauses_the_queue_until_there_is_room() {
    let world = World::on_shell().with_trust(&[]);
    let site = Site::of(start_on_small_disk(&world, &[PULLS, &ANY_PORT, &["--disk-floor", "4MiB"]].concat()));
    let state = state_of(&world, &site.runner);

    // The runner has made its key on the small disk.
    let key = world.host.knotless(&["key", "--state-dir", state.to_str().unwrap()]).read();
    world.knotless_in_clone(&["trust", "add", "runner", "ci-1", &key]).exits(0);
    let base = world.push_workflow("ci", &on_pull("true"));

    let filler = state.join("filler");
    fs::write(&filler, vec![1; 13 << 20]).unwrap();
    let pulls = ["a", "b", "c", "d"].map(|branch| world.queue_new(branch));

    for pull in &pulls {
        wait_for_pause(&world, pull).says(&["disk"]);
    }
    wait_for_unhealthy(&site, &["disk"]);

    fs::remove_file(filler).unwrap();
    for pull in &pulls {
        world.wait_for_merge(pull);
    }
    assert_eq!(landed(&world, &base), ["Add a", "Add b", "Add c", "Add d"]);
}

#[test]
fn a_landing_that_is_rejected_once_lands() {
    let world = world_with_a_queue();
    let pull = world.queue_new("change");
    let refusals = Counter::new(&world, "refusals");
    Hook::once_on(&world, &[MAIN], &format!("{}\necho try again later\nexit 1", refusals.script()));

    let _runner = world.start(PULLS);

    assert_eq!(world.wait_for_merge(&pull), world.tip("main"));
    assert_eq!(refusals.count(), 1);
}

#[test]
fn a_pull_that_is_closed_just_as_it_lands_is_merged() {
    let world = world_with_a_queue();
    let pull = world.queue_new("change");
    let landing = Hold::new(&world);
    Hook::once_on(&world, &[MAIN], &landing.script());
    let _runner = world.start(PULLS);
    landing.wait_for(1);

    world.ask(["pull", "close"], &pull).exits(0);
    landing.release();

    let merged = world.wait_for_records("the pull to be merged", || match world.pull(&pull) {
        shown if shown.state == "merged" => Ok(shown),
        shown => Err(format!("{shown:?}")),
    });
    assert_eq!(merged.commit, Some(world.tip("main")));
}

#[test]
fn one_push_concludes_a_whole_batch() {
    let world = world_with_a_queue();
    let pulls = ["a", "b", "c"].map(|branch| world.queue_new(branch));
    let pushes = Counter::new(&world, "pushes");
    Hook::on(&world, &[REQUESTS], &pushes.script());

    world.once(PULLS).exits(0);

    for pull in &pulls {
        world.wait_for_merge(pull);
    }
    assert_eq!(pushes.count(), 1);
}
