//! What becomes of the processes that a step leaves running, and what a step can do to the agent.

use std::path::Path;

use e2e::{World, needs, one_step, wait_until};
use serde_json::json;

use crate::granting::{grant, passed};
use crate::support::{passes, pushed};

/// Leaves a plain child, one in a session of its own, and one that was forked twice.
const LEAVE: &str =
    "sleep 300 & echo $! >pids; setsid sleep 300 & echo $! >>pids; ( (sleep 300 & echo $! >>pids) & wait)";
const COUNT: &str = "for pid in $(cat pids); do test -e /proc/$pid && echo alive || echo dead; done";

/// What the second of two steps, with these `secrets`, finds of the first one's processes.
fn fate(world: &World, first: &str, second: &str) -> Vec<String> {
    grant(world, json!({ "TOKEN": "hunter2" }));
    let steps = format!("- {{secrets: {first}, run: '{LEAVE}'}}\n- {{secrets: {second}, run: '{COUNT}'}}");
    let (_runner, commit) = pushed(world, &format!("on: push\nsecrets: [TOKEN]\nsteps:\n{steps}"), &[]);
    passed(world, &commit, "ci").step_lines().into_iter().map(str::to_owned).collect()
}

macro_rules! under {
    ($($executor:ident: $world:expr $(; $need:ident)?,)*) => {$(
        mod $executor {
            use super::*;

            #[test]
            fn a_background_process_lives_on_into_later_steps() {
                $(needs!($need);)?
                assert_eq!(fate(&$world, "[]", "[]"), ["alive"; 3]);
            }

            #[test]
            fn what_a_step_with_a_secret_leaves_is_dead_before_the_next() {
                $(needs!($need);)?
                assert_eq!(fate(&$world, "[TOKEN]", "[]"), ["dead"; 3]);
            }

            #[test]
            fn what_earlier_steps_left_is_dead_before_a_step_with_a_secret() {
                $(needs!($need);)?
                assert_eq!(fate(&$world, "[]", "[TOKEN]"), ["dead"; 3]);
            }
        }
    )*};
}

under! {
    kubernetes: World::on_kubernetes(),
    docker: World::on_docker(); Docker,
    shell: World::on_shell(),
}

#[test]
fn the_shell_executor_ends_a_runs_processes_and_no_others() {
    let world = World::on_shell();
    let mut bystander = world.spawn(world.host.command("sleep").arg("300"));

    let (_runner, commit) = pushed(&world, &one_step(&format!("{LEAVE}; cat pids")), &[]);

    let log = passed(&world, &commit, "ci");
    assert_eq!(log.step_lines().len(), 3);
    wait_until("them to end", || log.step_lines().iter().all(|pid| !Path::new("/proc").join(pid).exists()));
    assert!(bystander.is_running());
}

/// Only ever for a container: under the shell executor it would reach the whole machine.
fn survives_killing_everything(world: &World) {
    let workflow =
        "on: push\nsteps:\n- run: test -e /.knotless/socket; echo once; kill -9 -1; echo after\n- run: echo next";

    assert_eq!(passes(world, workflow, &[]).step_lines(), ["once", "after", "next"]);
}

#[test]
fn a_step_that_kills_every_process_of_its_pod_loses_no_output() {
    survives_killing_everything(&World::on_kubernetes());
}

#[test]
fn a_step_that_kills_every_process_of_its_container_loses_no_output() {
    needs!(Docker);
    survives_killing_everything(&World::on_docker());
}

#[test]
fn the_agent_tells_nothing_to_a_step_that_connects_to_its_socket() {
    let world = World::on_kubernetes();
    // The agent greets a relay that it accepts. The second one is an orphan, and so a child of process 1.
    let script = "
test -S /.knotless/socket
sleep 1 | /.knotless/agent relay /.knotless | wc -c
orphan='while test -e /proc/$1; do sleep 0.05; done; exec /.knotless/agent relay /.knotless <&3'
sleep 2 | setsid sh -c 'exec 3<&0; sh -c \"$0\" sh $$ &' \"$orphan\" 2>&1 | wc -c";

    assert_eq!(passes(&world, &one_step(script), &[]).step_lines(), ["0", "0"]);
}

fn agent_is_closed_to_root(world: &World) {
    let script = r#"
test $(id -u) = 0
look() { for part in environ mem fd/0; do (: <$1/$part) 2>/dev/null && echo open || echo closed; done | xargs; }
look /proc/$$
for process in /proc/[0-9]*; do
  case $(tr '\0' ' ' 2>/dev/null <$process/cmdline) in *' serve '* | *' install '*) look $process ;; esac
done"#;

    let log = passes(world, &one_step(script), &[]);

    assert_eq!(log.step_lines(), ["open open open", "closed closed closed", "closed closed closed"]);
}

#[test]
fn a_root_step_in_a_pod_cannot_read_the_agent_or_its_relay() {
    agent_is_closed_to_root(&World::on_kubernetes());
}

#[test]
fn a_root_step_in_a_container_cannot_read_the_agent_or_its_relay() {
    needs!(Docker);
    agent_is_closed_to_root(&World::on_docker());
}
