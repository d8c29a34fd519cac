//! A pull's own checks.

use e2e::World;

use super::{PULLS, Pulls, ended, on_pull};

#[test]
fn a_pull_is_checked_at_its_head_merged_with_its_base_and_again_when_its_head_moves() {
    let world = World::on_kubernetes().with_workflow("ci", &on_pull("cat ours theirs; echo $KNOTLESS_RUN_BASE"));
    let pull = world.open_pull("change", &[("theirs", "first\n")]);
    let (first, base) = (world.tip("change"), world.push("main", [("ours", "from the base\n")]));

    let _runner = world.start(&["--pulls"]);
    assert_eq!(world.result(&first, "ci").passed().event, "pull");
    let second = world.push("change", [("theirs", "second\n")]);
    world.result(&second, "ci").passed();

    assert_eq!(world.log(&first, "ci").step_lines(), ["from the base", "first", &base]);
    assert_eq!(world.log(&second, "ci").step_lines(), ["from the base", "second", &base]);
    assert_eq!(world.checks(&["--pull", &pull])[0].commit, second);
}

#[test]
fn a_conflict_fails_the_checks_without_a_run_and_names_the_files() {
    let world = World::on_shell().with_workflow("ci", &on_pull("true"));
    let pull = world.open_pull("change", &[("a.txt", "theirs"), ("b c.txt", "theirs"), ("clean.txt", "")]);
    world.push("main", [("a.txt", "ours"), ("b c.txt", "ours")]);

    world.once(PULLS).exits(1).stdout.lacks("starting ci");

    ended(&world, &["--pull", &pull]).is("failure", &["conflicts with main", "a.txt", "b c.txt"]).reason.lacks("clean");
}

#[test]
fn a_pull_that_touches_none_of_the_paths_passes_as_skipped() {
    let workflow = "on: {pull: {base: main, paths: [src/**]}}\nsteps: [{run: exit 1}]\n";
    let world = World::on_shell().with_workflow("ci", workflow);
    let (apart, within) = (world.open_pull("words", &[("notes", "")]), world.open_pull("code", &[("src/a", "")]));
    // What the base has gained since is not the pull's doing.
    world.push("main", [("src/b", "")]);

    world.once(PULLS).exits(1);

    assert_eq!(&*ended(&world, &["--pull", &apart]).passed().reason, "skipped");
    ended(&world, &["--pull", &within]).is("failure", &[]);
}

#[test]
fn pulls_on_the_shell_are_refused_unless_called_unsafe() {
    World::on_shell().once(&["--pulls"]).exits(2).stdout.says(&["--unsafe-shell-pulls"]);
}
