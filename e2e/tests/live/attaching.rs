//! A person's terminal in a sandbox.

use e2e::{GATE, Terminal, World, binary, needs, one_step};
use serde_json::json;

use crate::support::pushed;

/// Its shell greets, so that a test knows when to type.
const GREETS: &str = "env: {COLOUR: teal}\nattach: echo at-your-service; exec sh\n";

fn attach(world: &World, flags: &[&str]) -> Terminal {
    world.on_terminal(world.host.command(binary("knotless-run")).arg("attach").args(flags))
}

fn kubeconfig(world: &World) -> String {
    format!("--kubeconfig={}", world.kubeconfig().display())
}

fn wait_until_it_runs(world: &World, commit: &str) {
    world.wait_at_gate();
    world.wait_for_status(commit, "ci", "running", &[]);
}

#[test]
fn a_terminal_in_a_running_pod_has_the_checkout_and_the_variables_and_no_secret() {
    needs!(Program("script"));
    let world = World::on_kubernetes();
    std::fs::write(world.secrets_file(), json!({ &world.url: { "KEY": "the-deploy-key" } }).to_string()).unwrap();
    let (_runner, commit) = pushed(&world, &format!("{GREETS}secrets: [KEY]\n{}", one_step(GATE)), &[]);
    wait_until_it_runs(&world, &commit);

    let mut terminal = attach(&world, &[&kubeconfig(&world)]);
    terminal.wait_for(&["at-your-service"]);
    terminal.press("echo \"<$COLOUR|$KEY|$(cat README.md)|$KNOTLESS_RUN_SHA|$(stty size)>\"\n");
    terminal.wait_for(&[&format!("<teal||app|{commit}|40 150>")]);
    terminal.press("echo a$((1+1))z; sleep 600\n");
    terminal.wait_for(&["a2z"]);
    terminal.press("\x03");
    terminal.wait_for(&["^C"]);
    terminal.press("exit 0\n");
    terminal.exits(0);

    world.open_gate();
    world.result(&commit, "ci").passed();
}

#[test]
fn a_failed_rerun_is_published_then_held_until_it_is_cancelled() {
    needs!(Program("script"));
    let world = World::on_kubernetes().with_trust(&["ci-1"]);
    let (_runner, commit) = pushed(&world, &one_step("echo left-behind >clue; exit 3"), &[]);
    world.result(&commit, "ci").is("failure", &[]);
    world.knotless_in_clone(&["attach"]).exits(1).stderr.says(&["rerun --hold"]);
    world.knotless_in_clone(&["rerun", "--hold", "3h"]).exits(2).stderr.says(&["at most 2h"]);

    world.knotless_in_clone(&["rerun", "--hold", "10m"]).exits(0);
    world.result_of_attempt(&commit, "ci", 2).is("failure", &[]);

    world.knotless_in_clone(&["checks"]).exits(1).stderr.says(&["is held for", "knotless-run attach"]);
    let mut terminal = attach(&world, &[&kubeconfig(&world)]);
    terminal.wait_for(&["attaching", "# "]);
    terminal.press("cat clue\n");
    terminal.wait_for(&["left-behind"]);
    world.knotless_in_clone(&["cancel"]).exits(0);
    world.assert_nothing_left();
    world.result_of_attempt(&commit, "ci", 2).is("failure", &[]);
}

#[test]
fn a_terminal_opens_in_a_running_container() {
    needs!(Program("script"), Docker);
    let world = World::on_docker();
    let (_runner, commit) = pushed(&world, &format!("{GREETS}{}", one_step(GATE)), &[]);
    wait_until_it_runs(&world, &commit);

    let mut terminal = attach(&world, &["--executor", "docker"]);
    terminal.wait_for(&["at-your-service"]);
    terminal.press("test -t 0 && echo \"<$COLOUR>\"; exit 4\n");

    terminal.exits(1).says(&["<teal>"]);
    world.open_gate();
    world.result(&commit, "ci").passed();
}

fn try_holds(world: &World) {
    world.write(".knotless/workflows/ci.yml", &format!("{GREETS}{}", one_step("echo left-behind >clue; exit 3")));

    let mut terminal = world.on_terminal(&world.executor_command("try", &["--hold"]));
    terminal.wait_for(&["exited with code 3", "at-your-service"]);
    terminal.press("echo \"<$(cat clue)>\"; exit\n");

    terminal.exits(1).says(&["<left-behind>", "failure"]);
    world.assert_nothing_left();
}

#[test]
fn try_opens_a_shell_in_the_pod_after_a_failure() {
    needs!(Program("script"));
    try_holds(&World::on_kubernetes());
}

#[test]
fn try_opens_a_shell_in_the_container_after_a_failure() {
    needs!(Program("script"), Docker);
    try_holds(&World::on_docker());
}

#[test]
fn try_opens_a_shell_in_the_folder_after_a_failure() {
    needs!(Program("script"));
    try_holds(&World::on_shell());
}
