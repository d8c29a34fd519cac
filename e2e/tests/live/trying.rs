//! `knotless-run try`.

use e2e::{GATE, PASSES, Signal, World, needs, one_step};

#[test]
fn try_runs_the_working_tree_as_a_job_and_records_nothing() {
    let world = World::on_kubernetes();
    world.write(".knotless/workflows/ci.yml", &one_step("cat README.md new.txt"));
    world.write("README.md", "edited\n");
    world.write("new.txt", "untracked\n");
    let status = world.git(&["status", "--short"]);

    let outcome = world.try_workflows(&[]).exits(0);

    outcome.output().says(&["edited\n", "untracked\n", "work"]).lacks("\x1b[");
    assert_eq!(world.remote_git(&["for-each-ref", "refs/knotless/"]), "");
    assert_eq!(world.git(&["status", "--short"]), status);
}

#[test]
fn try_exits_one_and_names_a_failing_step() {
    let world = World::on_shell();
    world.write(".knotless/workflows/ci.yml", &one_step("exit 3"));

    world.try_workflows(&[]).exits(1).output().says(&["work", "code 3"]);
}

#[test]
fn try_runs_only_the_named_workflow() {
    let world = World::on_shell().with_workflow("good", PASSES).with_workflow("bad", &one_step("exit 1"));

    world.try_workflows(&["--workflow", "good"]).exits(0).output().says(&["hello"]);
}

#[test]
fn try_streams_output_and_cleans_up_on_ctrl_c() {
    let world = World::on_kubernetes().with_workflow("ci", &one_step(&format!("echo so-far\n{GATE}")));
    let mut trying = world.spawn(world.executor_command("try", &[]).current_dir(&world.clone));
    trying.wait_for_log(&["so-far"]);

    trying.signal(Signal::INT);

    assert_ne!(trying.wait(), Some(0));
    world.assert_nothing_left();
}

#[test]
fn try_uses_colour_on_a_terminal() {
    needs!(Program("script"));
    let world = World::on_shell().with_workflow("ci", PASSES);
    let mut terminal = world.host.command("script");
    terminal.args(["-qec", r#""$RUN" try --executor shell"#, "/dev/null"]).current_dir(&world.clone);

    let outcome = e2e::run(terminal.env("RUN", e2e::binary("knotless-run")).env("TERM", "xterm"), b"");

    outcome.exits(0).stdout.says(&["\x1b[", "hello"]);
}
