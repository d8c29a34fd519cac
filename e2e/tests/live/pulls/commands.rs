//! `pull`, `show` and `queue`, with no runner.

use std::collections::BTreeSet;

use e2e::World;

use super::Pulls;

#[test]
fn the_list_has_the_open_pulls_and_with_all_the_closed_ones_too() {
    let world = World::on_shell();
    let (first, _) = (world.open_pull("one", &[]), world.open_pull("two", &[]));

    world.ask(["pull", "close"], &first).exits(0);

    assert_eq!(world.knotless(&["pull", "list", &world.url]).read(), "2\topen\tmain\ttwo\tAdd two");
    world.knotless(&["pull", "list", &world.url, "--all"]).stdout.says(&["1\tclosed\tmain\tone"]);
}

#[test]
fn the_queue_is_listed_in_the_order_of_queueing() {
    let world = World::on_shell().with_trust(&[]);
    let pulls = ["one", "two", "three"].map(|branch| world.open_pull(branch, &[]));

    [2, 1, 0].into_iter().for_each(|index| world.queue(&pulls[index]));
    world.ask(["queue", "remove"], &pulls[1]).exits(0);

    let (three, one) = (world.tip("three"), world.tip("one"));
    let expected = format!("main\t1\t#3\twaiting\t{three}\tAdd three\nmain\t2\t#1\twaiting\t{one}\tAdd one");
    assert_eq!(world.knotless(&["queue", "list", &world.url]).read(), expected);
    assert_eq!(world.pull(&pulls[1]).state, "open");
}

#[test]
fn pulls_opened_at_the_same_moment_each_get_a_number() {
    let world = World::on_shell();
    let branches = ["a", "b", "c", "d", "e"];
    branches.iter().for_each(|branch| drop(world.push(branch, [])));
    let (user, url) = (&world.user, world.url.as_str());

    let numbers: BTreeSet<_> = std::thread::scope(|scope| {
        let open = |branch| scope.spawn(move || user.knotless(&["pull", "open", url, "main", branch, "Title"]).read());
        branches.map(open).into_iter().map(|thread| thread.join().unwrap()).collect()
    });

    assert_eq!(Vec::from_iter(numbers), ["1", "2", "3", "4", "5"]);
}

#[test]
fn a_pull_that_makes_no_sense_is_refused_and_takes_no_number() {
    let world = World::on_shell();
    world.open_pull("taken", &[]);
    world.push("change", []);
    let long = "x".repeat((64 << 10) + 1);

    for (arguments, code, why) in [
        (&["absent", "Title"][..], 1, "no branch absent"),
        (&["taken", "Title"], 1, "#1 is already open"),
        (&["main", "Title"], 2, "the base itself"),
        (&["change", "Two\nlines"], 2, "one line"),
        (&["change", "Title", "-m", &long], 2, "64 KiB"),
    ] {
        world.knotless(&[&["pull", "open", &world.url, "main"], arguments].concat()).exits(code).stderr.says(&[why]);
    }

    assert_eq!(world.open_pull("change", &[]), "2");
}

#[test]
fn a_closed_or_unknown_pull_cannot_be_queued() {
    let world = World::on_shell().with_trust(&[]);
    let pull = world.open_pull("change", &[]);
    world.ask(["pull", "close"], &pull).exits(0);

    world.ask(["queue", "add"], &pull).exits(1).stderr.says(&["#1 is closed"]);
    world.ask(["queue", "add"], "7").exits(1).stderr.says(&["no pull #7"]);
}

#[test]
fn with_no_trust_file_queueing_prints_the_command_that_sets_it_up() {
    let world = World::on_shell();
    let pull = world.open_pull("change", &[]);

    world.ask(["queue", "add"], &pull).exits(1).stderr.says(&["knotless-run trust add maintainer"]);
}

#[test]
fn a_body_cannot_steer_the_terminal_or_pass_for_a_state() {
    let world = World::on_shell();
    world.push("change", []);
    world.knotless(&["pull", "open", &world.url, "main", "change", "Title", "-m", "\x1b[2J\nstate: merged"]).exits(0);

    let shown = world.knotless(&["show", &world.url, "1"]).exits(0).stdout;

    shown.says(&["\nstate: open", "    state: merged"]).lacks("\x1b");
}
