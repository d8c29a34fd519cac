//! The stream to the agent: through a path prefix, through kubectl, and through a proxy that breaks it.

use std::time::Duration;

use e2e::{Fault, GATE, PASSES, Text, World, cluster, one_step, run, wait_until};

use crate::support::{ends, held, passes, pushed};

/// Counts up to 50, waits at a gate, counts on to 100 while the stream is broken, and fails.
pub fn counting() -> String {
    let second_half = "for n in $(seq 51 100); do echo $n; sleep 0.02; done";
    one_step(&format!("echo started >>/tmp/starts; seq 50\n{GATE}\n{second_half}\ncat /tmp/starts; exit 7"))
}

#[track_caller]
pub fn assert_counted_once(log: &Text) {
    let expected: Vec<_> = (1..=100).map(|n| n.to_string()).chain(["started".into()]).collect();
    assert_eq!(log.step_lines(), expected);
}

fn survives(fault: Fault, flags: &[&str]) {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    let (mut runner, commit) = pushed(&world, &counting(), flags);
    world.wait_at_gate();

    proxy.inflict(fault);
    world.open_gate();

    ends(&world, &mut runner, &commit, "failure", &["code 7"]);
    assert_counted_once(&world.log(&commit, "ci"));
    assert!(proxy.count(&["/exec"]) >= 2, "it never attached again");
}

fn kubectl() -> [&'static str; 2] {
    ["--kubectl", cluster().kubectl.to_str().unwrap()]
}

#[test]
fn an_api_url_with_a_path_prefix_works() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();

    passes(&world, PASSES, &[]);

    assert_eq!(proxy.count(&[" /clusters/root:acme:ci/api"]), proxy.requests().len());
    assert!(proxy.count(&["/exec"]) >= 1);
}

#[test]
fn kubectl_carries_the_stream_through_a_proxy_that_passes_no_websocket() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    proxy.refuse_websockets();

    assert_eq!(passes(&world, PASSES, &kubectl()).step_lines(), ["hello"]);
}

#[test]
fn without_kubectl_such_a_proxy_gives_an_error_that_names_the_flag() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    proxy.refuse_websockets();

    let (mut runner, commit) = pushed(&world, PASSES, &[]);

    ends(&world, &mut runner, &commit, "error", &["--kubectl"]);
}

#[test]
fn a_cut_stream_loses_and_repeats_no_line() {
    survives(Fault::Cut, &[]);
}

#[test]
fn a_stalled_stream_loses_and_repeats_no_line() {
    survives(Fault::Stall, &[]);
}

#[test]
fn a_stream_that_falsely_reports_success_still_gives_the_true_result() {
    survives(Fault::FalseSuccess, &[]);
}

#[test]
fn a_kubectl_that_falsely_exits_zero_still_gives_the_true_result() {
    survives(Fault::FalseSuccess, &kubectl());
}

#[test]
fn cleanup_that_cannot_be_done_now_is_done_later() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    let (_runner, commit) = held(&world, &[]);
    proxy.refuse("/");
    world.open_gate();
    world.result(&commit, "ci").passed();
    wait_until("an attempt at cleanup", || proxy.count(&["DELETE"]) > 0);

    proxy.stop_refusing();
    let refused = proxy.count(&["DELETE", "/jobs"]);

    wait_until("the runner to delete the Job", || proxy.count(&["DELETE", "/jobs"]) > refused);
    world.assert_nothing_left();
}

#[test]
fn an_outage_of_execs_is_waited_out_and_is_not_called_a_lost_node() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    let (mut runner, commit) = pushed(&world, &counting(), &[]);
    world.wait_at_gate();
    proxy.refuse("/exec");
    proxy.inflict(Fault::Cut);
    world.open_gate();

    // The fault itself: longer than a lost node takes to be called one.
    std::thread::sleep(Duration::from_secs(40));
    proxy.stop_refusing();

    ends(&world, &mut runner, &commit, "failure", &["code 7"]);
    assert_counted_once(&world.log(&commit, "ci"));
}

#[test]
fn four_runs_pass_at_once_on_a_link_of_one_megabit() {
    let (world, names) = (World::on_kubernetes(), ["a", "b", "c", "d"]);
    let proxy = world.behind_proxy();
    proxy.limit_rate(1_000_000);
    let workflow = one_step("head -c 300000 /dev/urandom >$KNOTLESS_RUN_OUTPUTS/noise");
    names.iter().for_each(|name| world.write(&format!(".knotless/workflows/{name}.yml"), &workflow));
    run(world.user.command("sh").args(["-c", "head -c 300000 /dev/urandom >noise"]).current_dir(&world.clone), b"")
        .exits(0);
    let commit = world.push("main", []);

    let mut runner = world.start(&["--jobs", "4"]);

    runner.wait_for_lines(4, &["its agent answers"]);
    for name in names {
        world.result(&commit, name).passed();
    }
    world.assert_nothing_left();
    runner.log().lacks("cannot attach").lacks("attaching again");
}

/// An upload that is cut leaves such an orphan.
#[test]
fn an_orphan_that_ends_before_the_agent_has_come_does_not_end_the_container() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    proxy.refuse("/exec");
    let (mut runner, commit) = pushed(&world, PASSES, &[]);
    let orphan = "test -p /.knotless/gate && { pid=$(sleep 1 >/dev/null & echo $!); \
        while test -e /proc/$pid/exe; do sleep 0.1; done; echo ended; }";
    wait_until("an orphan to end", || world.in_sandboxes(orphan).contains("ended"));

    proxy.stop_refusing();

    ends(&world, &mut runner, &commit, "success", &["passed"]);
}
