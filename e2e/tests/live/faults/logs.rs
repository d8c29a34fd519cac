//! Logs are bulky, so a remote may refuse them or take its time. Nothing else waits for them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use e2e::{PASSES, Text, World, binary, one_step, run};

use super::{CHECKS, Counter, Hook, LOGS, distant_url, files_under, wait_for_first_look};
use crate::granting::push_workflows;
use crate::pulls::Hold;

/// A log may be published after its result.
#[track_caller]
fn wait_for_log(world: &World, commit: &str, workflow: &str, words: &str) {
    world.wait_for_records(&format!("the log of {workflow} to say {words:?}"), || {
        let printed = world.checks_command(&["--commit", commit, "--workflow", workflow, "--log"]).output();
        if printed.contains(words) { Ok(()) } else { Err(printed.to_string()) }
    });
}

#[test]
fn a_log_too_large_for_one_push_is_split_and_holds_up_no_result() {
    let world = World::on_shell();
    world.remote_git(&["config", "receive.maxInputSize", "1m"]);
    let noise = world.root().join("noise");
    let _runner = world.start(&[]);

    let script = format!("head -c 2000000 /dev/urandom | base64 | tee {}", noise.display());
    let noisy = world.push_workflow("ci", &one_step(&script));

    world.result(&noisy, "ci").passed();
    world.result(&world.push_workflow("ci", PASSES), "ci").passed();

    let printed = Text::from_file(&noise);
    world.wait_for_records("the whole log", || match world.log(&noisy, "ci") {
        log if log.step_lines() == printed.step_lines() => Ok(()),
        log => Err(log.to_string()),
    });
}

#[test]
fn a_log_that_the_remote_refuses_is_given_up_with_a_note_and_holds_up_no_result() {
    let world = World::on_shell();
    Hook::on(&world, &[LOGS], "exit 1");
    let _runner = world.start(&[]);

    let first = world.push_workflow("ci", PASSES);

    world.result(&first, "ci").passed();
    world.result(&world.push("main", []), "ci").passed();
    wait_for_log(&world, &first, "ci", "the remote refused this log");
    world.checks_command(&["--commit", &first, "--log", "--json"]).stdout.says(&[r#""logNote": "the remote refused"#]);
}

#[test]
fn a_new_commit_is_run_and_its_result_published_while_a_log_push_is_held() {
    let world = World::on_shell();
    let log_pushes = Hold::new(&world);
    Hook::on(&world, &[LOGS], &log_pushes.script());
    let _runner = world.start(&[]);
    let first = world.push_workflow("ci", &one_step("echo log of $KNOTLESS_RUN_SHA"));
    log_pushes.wait_for(1);

    let second = world.push("topic", []);

    world.result(&second, "ci").passed();

    log_pushes.release();
    for commit in [first, second] {
        wait_for_log(&world, &commit, "ci", &format!("log of {commit}"));
    }
}

#[test]
fn a_log_push_that_is_held_past_the_claim_timeout_loses_no_claim() {
    let world = World::on_shell().with_trust(&["ci-1", "ci-2"]);
    let (step, log_push) = (Hold::named(&world, "step"), Hold::named(&world, "log-push"));
    Hook::once_on(&world, &[LOGS], &log_push.script());
    let commit = world.push_workflow("ci", &one_step(&format!("echo started\n{}", step.script())));
    let _first = world.start(&["--name", "ci-1", "--claim-timeout", "10s"]);
    step.wait_for(1);
    log_push.wait_for(1);
    let second = world.start(&["--name", "ci-2", "--claim-timeout", "10s"]);
    wait_for_first_look(&world, "ci-2");

    sleep(Duration::from_secs(15));

    second.log().lacks("taking over");
    log_push.release();
    step.release();
    assert_eq!(world.result(&commit, "ci").passed().runner, "ci-1");
    assert_eq!(world.attempts(&commit, "ci").len(), 1);
    assert_eq!(step.arrivals(), 1);
}

#[test]
fn reading_one_log_from_a_distant_remote_fetches_no_other() {
    let world = World::on_shell().with_workflow("ci", &one_step("echo log of $KNOTLESS_RUN_SHA"));
    let older = world.tip("main");
    world.once(&[]).exits(0);
    let newer = world.push("main", []);
    world.once(&[]).exits(0);
    let url = distant_url(&world, &world.user);

    for (wanted, other) in [(&newer, &older), (&older, &newer)] {
        let cache = world.root().join(format!("cache-{wanted}"));
        let mut checks = world.user.command(binary("knotless-run"));
        checks.env("XDG_CACHE_HOME", &cache).args(["checks", url, "--commit", wanted, "--log"]);

        run(&mut checks, b"").exits(0).stdout.says(&[&format!("log of {wanted}")]);

        let head = files_under(&cache).into_iter().find(|file| file.ends_with("HEAD")).expect("a cached mirror");
        let mut all_objects = world.user.command("git");
        all_objects.env("GIT_DIR", head.parent().unwrap()).args(["cat-file", "--batch-all-objects", "--batch"]);
        run(&mut all_objects, b"").exits(0).stdout.lacks(&format!("log of {other}"));
    }
}

#[test]
fn talkative_runs_together_make_at_most_six_pushes_a_minute_to_a_distant_remote() {
    let world = World::on_shell();
    let _runner = world.spawn(world.watch_command(&[]).arg(distant_url(&world, &world.host)));
    wait_for_first_look(&world, "ci-1");
    let (steps, pushes) = (Hold::new(&world), Counter::new(&world, "pushes"));
    Hook::on(&world, &[CHECKS, LOGS], &pushes.script());
    let talkative =
        one_step(&format!("while sleep 0.5; do echo $((6 * 7)) words; done &\n{}\nkill $!", steps.script()));
    let names = ["a", "b", "c"];
    let start = Instant::now();

    let commit = push_workflows(&world, &names.map(|name| (name, talkative.as_str())));
    steps.wait_for(3);
    sleep(Duration::from_secs(25));

    // On a busy machine, a second minute may have begun.
    let (made, minutes) = (pushes.count(), start.elapsed().as_secs() / 60 + 1);
    assert!(made <= 6 * minutes, "{made} pushes in {:?}", start.elapsed());
    for name in names {
        wait_for_log(&world, &commit, name, "42 words");
    }

    steps.release();
    for name in names {
        world.result(&commit, name).passed();
    }
}
