//! A node that is seconds old, and does not yet do all that it soon will.

use std::thread::sleep;
use std::time::Duration;

use e2e::{PASSES, World, lab, wait_until};

use crate::support::{ends, pushed, with_image};

#[test]
fn a_pull_that_fails_once_and_is_then_slow_is_waited_out() {
    let Some(lab) = lab() else { return };
    let (world, node) = (World::on_kubernetes(), lab.own_node());
    let image = lab.publish(&world.namespace().name);
    node.firewall("-I OUTPUT -p tcp --dport 15000 -j REJECT --reject-with tcp-reset");
    let (mut runner, commit) = pushed(&world, &with_image(&image, "true"), &node.flags());
    let times = |reason: &str| {
        let events = world.namespace().list("events");
        events.iter().filter(|event| event["reason"] == reason).filter_map(|event| event["count"].as_u64()).max()
    };
    wait_until("the first pull to fail", || times("Failed").is_some());

    node.firewall("-R OUTPUT 1 -p tcp --dport 15000 -j DROP");
    wait_until("the second pull", || times("Pulling") >= Some(2));
    // The fault itself: all this while the pod reads as backing off.
    sleep(Duration::from_secs(12));
    node.firewall("-D OUTPUT -p tcp --dport 15000 -j DROP");

    ends(&world, &mut runner, &commit, "success", &["passed"]);
}

#[test]
fn an_exec_that_is_refused_for_over_a_minute_is_waited_out() {
    let Some(lab) = lab() else { return };
    let (world, node) = (World::on_kubernetes(), lab.own_node());
    let rule = "INPUT -p tcp --dport 10250 -j REJECT --reject-with tcp-reset";
    node.firewall(&format!("-I {rule}"));
    let (mut runner, commit) = pushed(&world, PASSES, &node.flags());
    runner.wait_for_log(&["cannot attach to the pod"]);

    // The fault itself.
    sleep(Duration::from_secs(61));
    node.firewall(&format!("-D {rule}"));

    ends(&world, &mut runner, &commit, "success", &["passed"]);
    runner.log().lacks("--kubectl");
}
