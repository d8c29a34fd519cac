//! A check's log, through the real stream.

use e2e::{World, binary, one_step};

use crate::support::{held, passes};

#[test]
fn a_log_can_be_followed_while_the_run_lasts() {
    let world = World::on_kubernetes();
    let (_runner, _) = held(&world, &[]);
    let mut follower =
        world.spawn(world.user.command(binary("knotless-run")).args(["checks", &world.url, "--log", "--wait", "200"]));
    follower.wait_for_log(&["before"]);

    world.open_gate();

    assert_eq!(follower.wait(), Some(0));
    let log = follower.log();
    assert_eq!(log.lines().filter(|line| ["before", "after"].contains(line)).collect::<Vec<_>>(), ["before", "after"]);
}

#[test]
fn a_log_past_its_limit_keeps_its_start_and_its_end() {
    let log = passes(&World::on_kubernetes(), &one_step("echo first; seq 300000; echo last"), &["--log-max", "64KiB"]);

    let lines = log.step_lines();
    assert_eq!((lines[0], lines[lines.len() - 1]), ("first", "last"));
    assert!(!lines.contains(&"150000") && log.len() < 80 << 10, "it has {} bytes", log.len());
}

#[test]
fn standard_output_and_error_keep_their_order() {
    let log = passes(&World::on_kubernetes(), &one_step("echo 1; echo 2 >&2; echo 3; printf 4 >&2"), &[]);

    assert_eq!(log.step_lines(), ["1", "2", "3", "4"]);
}

#[test]
fn invalid_utf8_nul_and_a_huge_line_pass_through() {
    let script = r"printf 'a\377\000b\n'; head -c 10485760 /dev/zero | tr '\0' x; echo; echo end";

    let log = passes(&World::on_kubernetes(), &one_step(script), &[]);

    let lines = log.step_lines();
    assert_eq!((lines[0], lines[1].len(), lines[2]), ("a\u{fffd}\0b", 10 << 20, "end"));
}
