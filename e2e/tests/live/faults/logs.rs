//! Logs are bulky, so a remote may refuse them or take its time. Nothing else waits for them.

use e2e::{PASSES, Text, World, binary, one_step, run};

use super::{distant_url, files_under};
use crate::pulls::{Hold, write_program};

/// Runs `script` in each push of logs. Its failure refuses the push.
fn on_log_push(world: &World, script: &str) {
    let hook = format!("{}/hooks/pre-receive", world.url);
    write_program(hook.as_ref(), &format!("grep -q ' refs/knotless/logs/' || exit 0\n{script}"));
}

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
    on_log_push(&world, "exit 1");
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
    on_log_push(&world, &log_pushes.script());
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
