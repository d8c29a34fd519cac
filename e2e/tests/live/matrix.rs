//! A matrix's cells, as the commands and the queue take them.

use e2e::{GATE, World, one_step};

use crate::granting::{passed, push_workflows};
use crate::pulls::{PULLS, Pulls, on_pull, ready};

const MATRIX: &str = "matrix: { V: [\"3.12\", \"a/b $(id)\"] }\n";
const CELLS: [&str; 2] = ["ci (3.12)", "ci (a/b $(id))"];

#[test]
fn cells_run_side_by_side_and_are_cancelled_and_rerun_one_by_one_or_all_at_once() {
    let world = World::on_shell().with_trust(&["ci-1"]);
    let _runner = world.start(&[]);
    let script = format!(
        "echo \"$V|$KNOTLESS_RUN_WORKFLOW|$KNOTLESS_RUN_ATTEMPT\"\nif test $KNOTLESS_RUN_ATTEMPT = 1; then\n{GATE}\nfi"
    );
    let commit = world.push_workflow("ci", &(MATRIX.to_owned() + &one_step(&script)));
    let ask = |command, workflow| {
        world.knotless(&[command, &world.url, "--ref", "main", "--workflow", workflow]).exits(0).stdout
    };
    CELLS.iter().for_each(|cell| drop(world.wait_for_status(&commit, cell, "running", &["step"])));

    ask("cancel", CELLS[1]).lacks(CELLS[0]);
    world.result(&commit, CELLS[1]).is("cancelled", &[]);
    world.wait_for_status(&commit, CELLS[0], "running", &[]);
    ask("cancel", "ci").says(&[CELLS[0]]);
    world.result(&commit, CELLS[0]).is("cancelled", &[]);

    ask("rerun", CELLS[1]).lacks(CELLS[0]);
    world.result_of_attempt(&commit, CELLS[1], 2).passed();
    assert_eq!(world.log(&commit, CELLS[1]).step_lines(), ["a/b $(id)|ci (a/b $(id))|2"]);
    ask("rerun", "ci").says(&CELLS);
    world.result_of_attempt(&commit, CELLS[0], 2).passed();
    world.result_of_attempt(&commit, CELLS[1], 3).passed();
    world.knotless(&["checks", &world.url, "--workflow", "ci"]).exits(0).stdout.says(&CELLS);
    world.knotless(&["runs", &world.url, "--workflow", "ci"]).exits(0).stdout.says(&CELLS);
}

#[test]
fn a_workflow_after_a_matrix_waits_for_every_cell_and_fetches_each_ones_artifacts() {
    let world = World::on_shell();
    let _runner = world.start(&[]);
    let fetch = r#"for cell in "ci (3.12)" 'ci (a/b $(id))'; do
curl -fsSG -H "Authorization: Bearer $KNOTLESS_ARTIFACTS_TOKEN" --data-urlencode "workflow=$cell" -d name=v "$KNOTLESS_ARTIFACTS_URL"
done"#;
    let ci = MATRIX.to_owned() + &one_step("echo \"$V\" >$KNOTLESS_RUN_OUTPUTS/v");

    let commit = push_workflows(&world, &[("ci", &ci), ("ship", &format!("after: ci\n{}", one_step(fetch)))]);

    assert_eq!(passed(&world, &commit, "ship").step_lines(), ["3.12", "a/b $(id)"]);
    let list = |workflow| {
        world.host.knotless(&[
            "artifacts",
            &world.url,
            "--ref=main",
            "--state-dir",
            world.state_dir("ci-1").to_str().unwrap(),
            "--workflow",
            workflow,
        ])
    };
    list("ci").stderr.says(&["name one with --workflow"]).says(&CELLS);
    list(CELLS[1]).exits(0).stdout.says(&["\tv"]);
}

#[test]
fn the_queue_requires_every_cell() {
    let world = ready(World::on_shell(), &format!("matrix: {{ V: [left, right] }}\n{}", on_pull("test ! -e $V")));
    let _runner = world.start(PULLS);

    world.wait_for_ejection(&world.queue_new("right")).says(&["ci (right)"]);
    world.wait_for_merge(&world.queue_new("neither"));
}

#[test]
fn each_cell_has_its_own_image_and_its_own_cache() {
    let world = World::on_kubernetes();
    let images = [e2e::Image::Busybox, e2e::Image::NonRoot].map(|image| world.image(image));
    let cells =
        format!("[{{ V: a, I: \"{0}\" }}, {{ V: b, I: \"{0}\" }}, {{ V: c, I: \"{1}\" }}]", images[0], images[1]);
    let script = "mkdir -p kept; echo $V >>kept/v; echo $(cat kept/v) $(test $(id -u) = 0 && echo root)";
    world.push_workflow("ci", &format!("matrix: {cells}\nimage: ${{I}}\ncache: kept\n{}", one_step(script)));
    world.once(&[]).exits(0);

    let commit = world.push("main", []);
    world.once(&[]).exits(0);

    let said = |value, image| world.log(&commit, &format!("ci ({value}, {image})")).step_lines().concat();
    assert_eq!([said("a", images[0]), said("b", images[0]), said("c", images[1])], ["a a root", "b b root", "c c"]);
}

#[test]
fn try_runs_all_cells_or_the_one_that_is_named() {
    let world = World::on_shell();
    world.write(".knotless/workflows/ci.yml", &(MATRIX.to_owned() + &one_step("echo \"[$V]\"")));

    world.try_workflows(&["--workflow", "ci"]).exits(0).output().says(&["[3.12]", "[a/b $(id)]"]);
    world.try_workflows(&["--workflow", CELLS[0]]).exits(0).output().says(&["[3.12]"]).lacks("[a/b");
}
