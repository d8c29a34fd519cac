//! The harness's own faults are real, so that a test which survives one has proved something.

use e2e::{Fault, Image, Process, Proxy, World, cluster, needs, run, wait_until};
use serde_json::json;

fn start_a_pod(world: &World) {
    let container = json!({"name": "run", "image": world.image(Image::Busybox), "command": ["sleep", "600"]});
    let spec =
        json!({"containers": [container], "serviceAccountName": "knotless-run", "terminationGracePeriodSeconds": 0});
    world.namespace().apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}));
    world.kubectl(&["wait", "--for=condition=Ready", "--timeout=120s", "pod/p"]);
}

fn a_failing_exec(world: &World) -> Process {
    let mut kubectl = cluster().kubectl_as(&world.kubeconfig());
    let mut exec = world.spawn(kubectl.args(["exec", "p", "--", "sh", "-c", "echo begun; sleep 300; exit 7"]));
    exec.wait_for_log(&["begun"]);
    exec
}

fn a_pod_behind_a_proxy(world: &World) -> Proxy {
    start_a_pod(world);
    world.behind_proxy()
}

#[test]
fn the_proxy_makes_kubectl_take_an_unfinished_command_for_a_success() {
    let world = World::on_kubernetes();
    let proxy = a_pod_behind_a_proxy(&world);
    let mut exec = a_failing_exec(&world);

    proxy.inflict(Fault::FalseSuccess);

    assert_eq!(exec.wait(), Some(0));
    world.kubectl(&["delete", "pod", "p"]);
}

#[test]
fn the_proxy_passes_spdy_when_it_refuses_websockets() {
    let world = World::on_kubernetes();
    let proxy = a_pod_behind_a_proxy(&world);
    proxy.refuse_websockets();

    let echoed = run(cluster().kubectl_as(&world.kubeconfig()).args(["exec", "-i", "p", "--", "cat"]), b"hello").read();

    assert_eq!(echoed, "hello");
    assert_eq!(proxy.count(&["POST /clusters/root:acme:ci/", "/exec"]), 1);
    world.kubectl(&["delete", "pod", "p"]);
}

#[test]
#[should_panic(expected = "secrets/left")]
fn a_world_that_is_dropped_with_a_leftover_fails_its_test() {
    let world = World::on_kubernetes();
    world.kubectl(&["create", "secret", "generic", "left"]);
}

#[test]
fn a_container_counts_as_a_leftover() {
    needs!(Docker);
    let world = World::on_docker();
    let id = world.docker().run(&["run", "--detach", "--rm", world.image(Image::Busybox), "sleep", "600"]).read();
    assert!(id.starts_with(&world.leftovers()) && !world.leftovers().is_empty());

    world.docker().run(&["kill", &id]).exits(0);

    wait_until("the container to go", || world.leftovers().is_empty());
}

#[test]
fn the_proxy_adds_its_round_trip() {
    let world = World::on_kubernetes();
    let round_trip = std::time::Duration::from_millis(400);
    let proxy = Proxy::start(&e2e::Kubeconfig::read(&world.kubeconfig()), "", round_trip);
    let start = std::time::Instant::now();

    assert!(proxy.kubeconfig.is_accepted());

    // One each for TCP, TLS and the request.
    assert!(start.elapsed() >= 3 * round_trip);
}

#[test]
fn a_token_signed_for_the_past_is_refused() {
    let Some(lab) = e2e::lab() else { return };
    let world = World::on_kubernetes();
    let scoped = e2e::Kubeconfig::read(&world.kubeconfig());

    assert!(lab.with_token_life(&scoped, -600, 60).is_accepted());
    assert!(!lab.with_token_life(&scoped, -600, -90).is_accepted());
}
