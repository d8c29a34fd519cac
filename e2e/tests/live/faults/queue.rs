//! A pull is never blamed for a fault that is not its own.

use std::fs;

use e2e::{Text, World, needs};

use super::wait_for_unhealthy;
use crate::disk::{start_on_small_disk, state_of};
use crate::pulls::{PULLS, Pulls, landed, on_pull};
use crate::status_page::site::{ANY_PORT, Site};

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
fn a_disk_under_its_floor_pauses_the_queue_until_there_is_room() {
    needs!(Root);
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
