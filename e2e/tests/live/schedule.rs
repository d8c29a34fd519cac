//! Schedules, on a host whose clock the test sets.

use e2e::{World, needs, one_step};
use serde_json::json;

use crate::clock::set_ahead;
use crate::granting::{digest, grant};

/// On New Year's Day, so that only the test's own jumps bring it about.
fn yearly(events: &str, script: &str) -> String {
    one_step(script).replacen("{push: }", &format!("{{{events}schedule: \"0 0 1 1 *\"}}"), 1)
}

#[test]
fn after_years_down_it_fires_once_with_the_default_branchs_secrets_and_cache() {
    needs!(Program("faketime"), Docker);
    let mut world = World::on_docker();
    grant(&world, json!({ "TOKEN": "hunter2" }));
    let _runner = world.start(&[]);
    let script = "mkdir -p kept; echo $KNOTLESS_RUN_EVENT >>kept/events; cat kept/events; printf %s $TOKEN | sha256sum";
    let commit = world.push_workflow("ci", &format!("secrets: TOKEN\ncache: kept\n{}", yearly("push: , ", script)));
    world.result(&commit, "ci").passed();
    _runner.stop();

    set_ahead(&mut world, "+3y");
    world.once(&[]).exits(0);
    world.once(&[]).exits(0);

    let events: Vec<_> = world.attempts(&commit, "ci").into_iter().map(|check| check.event).collect();
    assert_eq!(events, ["push", "schedule"]);
    let log = world.checks_command(&["--log"]).stdout;
    log.says(&[&format!("push\nschedule\n{}", digest(&world, "hunter2"))]);
}

#[test]
fn a_scheduled_run_that_failed_is_rerun_as_one() {
    needs!(Program("faketime"));
    let mut world = World::on_shell().with_trust(&["ci-1"]);
    let commit =
        world.push_workflow("nightly", &yearly("", "echo $KNOTLESS_RUN_EVENT; test $KNOTLESS_RUN_ATTEMPT = 2"));
    world.once(&[]).exits(0);
    assert!(world.attempts(&commit, "nightly").is_empty());
    set_ahead(&mut world, "+1y");
    world.once(&[]).exits(1);

    world.knotless(&["rerun", &world.url, "--ref", "main"]).exits(0);
    world.once(&[]).exits(0);

    assert_eq!(world.result_of_attempt(&commit, "nightly", 2).passed().event, "schedule");
    assert_eq!(world.log(&commit, "nightly").step_lines(), ["schedule"]);
}
