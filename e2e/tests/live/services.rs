//! Services, with a real Redis.

use e2e::{GATE, Image, PASSES, World, lab, needs, wait_until};
use serde_json::json;

use crate::granting::{grant, passed};
use crate::support::{ends, passes, pushed, under_both};

under_both! {
    the_first_step_waits_for_a_slow_service_and_reaches_it_at_localhost_and_by_name,
    a_service_that_cannot_be_pulled_is_named,
    a_service_that_dies_at_once_is_named_with_its_last_words,
    a_service_whose_program_is_missing_is_named,
    a_port_that_never_opens_is_waited_for_only_so_long,
    a_service_that_dies_ends_the_running_step_and_stop_still_runs,
    a_step_that_fails_for_a_dead_service_names_the_service,
    a_finish_step_outlives_its_service_and_no_step_follows,
    a_service_that_runs_out_of_memory_names_the_flag,
    a_failure_shows_each_services_output_with_no_secret,
    a_run_goes_on_with_its_service_across_a_kill_of_the_runner,
}

/// Its steps have `redis-cli`, and `db` is a service with these further keys.
fn with_db(world: &World, keys: &str, steps: &str) -> String {
    let image = world.image(Image::Redis);
    format!("on: push\nimage: {image}\nservices:\n  db: {{ image: \"{image}\", {keys} }}\nsteps: {steps}\n")
}

fn gated(before: &str, after: &str) -> String {
    format!("\n- run: |\n    {before}\n    {GATE}\n    {after}")
}

fn the_first_step_waits_for_a_slow_service_and_reaches_it_at_localhost_and_by_name(world: &World) {
    let keys = r#"port: 7000, env: { WORD: "a $(HOME) $$ b" },
    command: [sh, -c, 'sleep 3; exec redis-server --port 7000 --dbfilename "$WORD"']"#;
    let steps = "[{run: redis-cli -h localhost -p 7000 ping}, {run: redis-cli -h db -p 7000 config get dbfilename}]";

    let log = passes(world, &with_db(world, keys, steps), &[]);

    assert_eq!(log.step_lines(), ["PONG", "dbfilename", "a $(HOME) $$ b"]);
    log.says(&["service db: its port 7000 is open"]).lacks("the end of its output");
}

fn a_service_that_cannot_be_pulled_is_named(world: &World) {
    // Nothing listens on the engine's own loopback.
    let absent = match world.is_on_kubernetes().then(lab) {
        Some(None) => return,
        Some(Some(lab)) => lab.missing_image(),
        None => "127.0.0.1:15000/absent:1".to_owned(),
    };

    let (mut runner, commit) = pushed(world, &format!("services: {{ db: {{ image: \"{absent}\" }} }}\n{PASSES}"), &[]);

    ends(world, &mut runner, &commit, "error", &["cannot pull", "of the service db"]);
}

fn a_service_that_dies_at_once_is_named_with_its_last_words(world: &World) {
    let workflow = with_db(world, "port: 6379, command: redis-server --no-such-flag", "[{run: echo unreached}]");

    let (mut runner, commit) = pushed(world, &workflow, &[]);

    ends(world, &mut runner, &commit, "error", &["the service db ended with code 1"]);
    world.log(&commit, "ci").says(&["service db: the end of its output", "no-such-flag"]).lacks("unreached");
}

fn a_service_whose_program_is_missing_is_named(world: &World) {
    let (mut runner, commit) = pushed(world, &with_db(world, "port: 1, command: absent", "[{run: 'true'}]"), &[]);

    ends(world, &mut runner, &commit, "error", &["the service db"]);
    world.log(&commit, "ci").says(&["absent"]);
}

fn a_port_that_never_opens_is_waited_for_only_so_long(world: &World) {
    let workflow = with_db(world, "port: 1234", "[{run: echo unreached}]");

    let (mut runner, commit) = pushed(world, &workflow, &["--service-timeout", "2s"]);

    ends(world, &mut runner, &commit, "error", &["service db", "port 1234", "--service-timeout"]);
    world.log(&commit, "ci").says(&["Ready to accept"]).lacks("unreached");
}

fn a_service_that_dies_ends_the_running_step_and_stop_still_runs(world: &World) {
    let workflow = with_db(world, "port: 6379", "[{run: redis-cli shutdown nosave; sleep 600}]\nstop: echo stopped");

    let (mut runner, commit) = pushed(world, &workflow, &[]);

    ends(world, &mut runner, &commit, "error", &["the service db ended with code 0"]);
    world.log(&commit, "ci").says(&["stopped\n", "bye bye"]);
}

fn a_step_that_fails_for_a_dead_service_names_the_service(world: &World) {
    let workflow = with_db(world, "port: 6379", "[{run: redis-cli shutdown nosave; redis-cli ping}]");

    let (mut runner, commit) = pushed(world, &workflow, &[]);

    ends(world, &mut runner, &commit, "error", &["the service db ended"]);
}

fn a_finish_step_outlives_its_service_and_no_step_follows(world: &World) {
    let steps =
        "[{run: redis-cli shutdown nosave; sleep 5; echo deployed, finish: true}, {run: echo again, finish: true}]";

    let (mut runner, commit) = pushed(world, &with_db(world, "port: 6379", steps), &[]);

    ends(world, &mut runner, &commit, "error", &["the service db ended"]);
    world.log(&commit, "ci").says(&["deployed\n"]).lacks("again\n");
}

fn a_service_that_runs_out_of_memory_names_the_flag(world: &World) {
    let workflow = with_db(
        world,
        "port: 6379, command: [sh, -c, 'sleep 1; exec dd if=/dev/zero of=/dev/null bs=200M']",
        "[{run: 'true'}]",
    );

    let (mut runner, commit) = pushed(world, &workflow, &["--service-memory", "32Mi"]);

    ends(world, &mut runner, &commit, "error", &["the service db", "memory", "--service-memory"]);
}

fn a_failure_shows_each_services_output_with_no_secret(world: &World) {
    grant(world, json!({ "TOKEN": "hunter2" }));
    let spy = r#"[sh, -c, 'echo "it has: ${TOKEN-no token} $(ls -d /work /.knotless 2>/dev/null)."; exec sleep 600']"#;
    let spy = format!("  spy: {{ image: \"{}\", command: {spy} }}\nsteps:", world.image(Image::Busybox));
    let steps = r#"[{run: 'redis-cli eval "redis.log(redis.LOG_WARNING, ARGV[1])" 0 "sent $TOKEN"; exit 3'}]"#;
    let workflow = with_db(world, "port: 6379", steps).replace("steps:", &spy) + "secrets: TOKEN";

    let (mut runner, commit) = pushed(world, &workflow, &[]);

    ends(world, &mut runner, &commit, "failure", &["code 3"]);
    world.log(&commit, "ci").says(&["service db", "sent ***", "service spy", "it has: no token ."]).lacks("hunter2");
}

fn a_run_goes_on_with_its_service_across_a_kill_of_the_runner(world: &World) {
    let (runner, commit) =
        pushed(world, &with_db(world, "port: 6379", &gated("redis-cli set a kept", "redis-cli get a")), &[]);
    world.wait_at_gate();

    runner.kill();
    let _runner = world.start(&[]);
    world.open_gate();

    assert_eq!(passed(world, &commit, "ci").step_lines(), ["OK", "kept"]);
    world.assert_nothing_left();
}

#[test]
fn a_service_is_a_sidecar_at_the_restricted_level_with_the_operators_resources() {
    let world = World::on_kubernetes();
    world.kubectl(&[
        "label",
        "--overwrite",
        "namespace",
        &world.namespace().name,
        "pod-security.kubernetes.io/enforce=restricted",
    ]);
    let flags = ["--run-as", "1000", "--service-cpu", "50m", "--service-memory", "96Mi", "--cpu-limit", "1"];
    let (_runner, commit) = pushed(&world, &with_db(&world, "port: 6379", &gated("redis-cli ping", "true")), &flags);
    world.wait_at_gate();

    let sidecar = world.namespace().wait_for("pods")["spec"]["initContainers"][0].clone();

    assert_eq!(sidecar["restartPolicy"], "Always");
    let resources =
        json!({ "requests": { "cpu": "50m", "memory": "96Mi" }, "limits": { "cpu": "1", "memory": "96Mi" } });
    assert_eq!(sidecar["resources"], resources);
    world.open_gate();
    passed(&world, &commit, "ci");
}

#[test]
fn under_docker_a_service_has_the_operators_user_and_memory_and_goes_with_a_cancel() {
    needs!(Docker);
    let world = World::on_docker().with_trust(&["ci-1"]);
    let flags = ["--run-as", "1000", "--service-memory", "96Mi"];
    let (mut runner, commit) = pushed(&world, &with_db(&world, "port: 6379", &gated("true", "true")), &flags);
    world.wait_at_gate();
    let service = world.docker().run(&["ps", "--quiet", "--filter", "name=-db$"]).read();
    let format = "--format={{.Config.User}} {{.HostConfig.Memory}} {{.HostConfig.CapDrop}}";
    assert_eq!(world.docker().run(&["inspect", format, &service]).read(), format!("1000:1000 {} [ALL]", 96 << 20));
    world.wait_for_status(&commit, "ci", "running", &[]);

    world.knotless(&["cancel", &world.url, "--ref", "main"]).exits(0);

    ends(&world, &mut runner, &commit, "cancelled", &["on request"]);
}

#[test]
fn a_role_from_before_services_still_runs_them_and_the_log_says_what_it_lacks() {
    let world = World::on_kubernetes();
    let role: serde_json::Value =
        serde_json::from_str(&world.kubectl(&["get", "roles", "-o", "jsonpath={.items[0]}"])).unwrap();
    let index = role["rules"].as_array().unwrap().iter().position(|rule| rule["resources"][0] == "pods/log").unwrap();
    let patch = json!([{ "op": "remove", "path": format!("/rules/{index}") }]).to_string();
    world.kubectl(&["patch", "role", crate::support::name_of(&role), "--type=json", "-p", &patch]);
    wait_until("doctor to warn", || world.doctor(&[]).exits(0).stdout.lines_with(&["warn", "pods/log"]) == 1);

    let (mut runner, commit) = pushed(&world, &with_db(&world, "port: 6379", "[{run: exit 3}]"), &[]);

    ends(&world, &mut runner, &commit, "failure", &["code 3"]);
    world.log(&commit, "ci").says(&["service db: cannot read its output", "pods/log", "knotless-refresh"]);
}

#[test]
fn try_starts_the_services() {
    needs!(Docker);
    let world = World::on_docker();
    world.write(".knotless/workflows/ci.yml", &with_db(&world, "port: 6379", "[{run: redis-cli -h db ping}]"));

    world.try_workflows(&[]).exits(0).output().says(&["PONG"]);
}

#[test]
fn the_shell_executor_refuses_services() {
    let world = World::on_shell();

    let (mut runner, commit) = pushed(&world, &format!("services: {{ db: {{ image: redis }} }}\n{PASSES}"), &[]);

    ends(&world, &mut runner, &commit, "error", &["services", "--executor"]);
    world.log(&commit, "ci").lacks("hello");
}
