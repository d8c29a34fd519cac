//! A host whose clock is past the end of a token that the cluster still takes.

use e2e::{PASSES, World, needs, run};

use crate::granting::passed;
use crate::support::pushed;

const COMPLAINT: &[&str] = &["clock is 30h00m ahead of the API server's"];

fn thirty_hours_ahead() -> World {
    let mut world = World::on_kubernetes();
    set_ahead(&mut world, "+30h");
    world
}

/// For all that the runner's host starts from now on.
pub fn set_ahead(world: &mut World, offset: &str) {
    // Not the command itself, which would stand between the test and the runner's signals.
    let library = run(world.user.command("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]), b"").read();
    world.host.set("LD_PRELOAD", library);
    world.host.set("FAKETIME", offset);
    for switch in ["FAKETIME_DONT_FAKE_MONOTONIC", "FAKETIME_DISABLE_SHM", "NO_FAKE_STAT"] {
        world.host.set(switch, "1");
    }
}

#[test]
fn the_runner_names_the_clock_and_does_not_call_the_token_expired() {
    needs!(Program("faketime"));
    let world = thirty_hours_ahead();

    let (mut runner, commit) = pushed(&world, PASSES, &[]);

    passed(&world, &commit, "ci");
    runner.wait_for_log(COMPLAINT);
    runner.stop().lacks("expire");
}

#[test]
fn doctor_names_the_clock_and_finds_no_fault() {
    needs!(Program("faketime"));

    thirty_hours_ahead().doctor(&[]).exits(0).output().says(COMPLAINT).lacks("expired");
}

#[test]
fn the_refresher_names_the_clock_and_keeps_a_good_token() {
    needs!(Program("faketime"));
    let world = thirty_hours_ahead();

    world.refresh(&[]).exits(0).output().says(COMPLAINT).says(&["no renewal is due"]);
    world.refresh(&["--force"]).exits(0).output().says(&["renewed"]).lacks("expired");
}
