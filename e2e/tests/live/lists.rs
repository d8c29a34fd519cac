//! `runs`, `cache`, and how every list looks to a program and to a person.

use e2e::{GATE, PASSES, World, binary, needs, one_step, run};
use serde_json::Value;

use crate::pulls::{Pulls, ready};
use crate::support::{passes, pushed};

fn json(world: &World, arguments: &[&str]) -> Value {
    serde_json::from_str(&world.knotless_in_clone(&[arguments, &["--json"]].concat()).read()).unwrap()
}

#[test]
fn runs_lists_the_newest_first_and_filters() {
    let world = World::on_shell();
    let (_runner, first) = pushed(&world, &one_step("test ! -e bad"), &[]);
    world.result(&first, "ci");
    let second = world.push("fix", [("bad", "")]);
    world.result(&second, "ci");
    let commits = |flags: &[&str]| {
        let runs = json(&world, &[&["runs"], flags].concat());
        runs.as_array().unwrap().iter().map(|run| run["commit"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };

    assert_eq!(commits(&[]), [&*second, &*first]);
    assert_eq!(commits(&["--limit", "1"]), [&*second]);
    assert_eq!(commits(&["--ref", "main"]), [&*first]);
    assert_eq!(commits(&["--status", "success"]), [&*first]);
    assert!(commits(&["--workflow", "other"]).is_empty());
    world.knotless_in_clone(&["runs"]).exits(0).stdout.says(&[&format!("failure\tci\tpush\tfix\t{second}\t")]);
    world.knotless_in_clone(&["runs", "--status", "red"]).exits(2).stderr.says(&["failure"]);
}

#[test]
fn pulls_queues_and_secrets_are_listed_as_json() {
    let world = ready(World::on_shell(), PASSES);
    world.once(&[]).exits(0);
    world.queue_new("fix");
    run(
        world.user.command(binary("knotless-run")).args(["secret", "set", &world.url, "--ref", "main", "KEY"]),
        b"a-long-value",
    )
    .exits(0);

    assert_eq!(json(&world, &["pull", "list"])[0]["branch"], "refs/heads/fix");
    assert_eq!(json(&world, &["queue", "list"])[0]["head"], world.tip("fix"));
    assert_eq!(json(&world, &["secret", "list"])[0]["runners"][0], "ci-1");
}

#[test]
fn caches_are_listed_and_one_workflows_are_cleared() {
    let cached = one_step("mkdir -p out; ls out; touch out/kept") + "cache: [out]\n";
    let world = World::on_kubernetes().with_workflow("other", &cached);
    passes(&world, &cached, &[]);
    let state = format!("--state-dir={}", world.state_dir("ci-1").display());
    assert_eq!(world.knotless(&["cache", "list", &state]).exits(0).stdout.lines_with(&[&world.url, "\tmain\t"]), 2);

    world.knotless(&["cache", "clear", "/srv/another.git", &state]).exits(0).stdout.says(&["removed 0"]);
    world
        .knotless(&["cache", "clear", &world.url, "--workflow", "ci", &state])
        .exits(0)
        .stdout
        .says(&["removed 1 cache"]);

    assert_eq!(json(&world, &["cache", "list", &state])[0]["workflow"], "other");
    passes(&world, &cached, &[]).says(&["cold"]);
}

#[test]
fn a_terminal_gets_progress_and_then_a_table_with_colours_and_short_ids() {
    needs!(Program("script"));
    let world = World::on_shell().with_workflow("a-long-name", PASSES);
    let (_runner, commit) = pushed(&world, &one_step(GATE), &[]);
    world.wait_at_gate();

    let terminal = world.on_terminal(world.user.command(binary("knotless-run")).args(["checks", "--wait", "600"]));
    terminal.wait_for(&["1 of 2 ended; ci running"]);
    world.open_gate();

    let short = &commit[..12];
    terminal
        .exits(0)
        .says(&["\x1b[32msuccess", &format!("  a-long-name  {short}  "), &format!("  ci           {short}  ")])
        .lacks(&commit);
}
