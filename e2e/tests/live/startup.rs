//! What stops a runner before it starts: exit 2, naming the flag.

use e2e::{PASSES, World, run};

#[test]
fn with_no_kubeconfig_it_does_not_fall_back_on_another_executor() {
    let world = World::on_shell().with_workflow("ci", PASSES);

    let outcome = world.once(&["--executor", "kubernetes", "--kubeconfig", "absent.yaml"]).exits(2);

    outcome.output().says(&["absent.yaml", "--kubeconfig"]);
    assert!(world.checks(&[]).is_empty());
}

#[test]
fn a_wrong_context_is_named_with_the_known_ones() {
    World::on_kubernetes().once(&["--context", "prod"]).exits(2).output().says(&["--context", "prod", "knotless-run"]);
}

#[test]
fn a_kubectl_that_is_not_there_is_named() {
    World::on_kubernetes()
        .once(&["--kubectl", "/absent/kubectl"])
        .exits(2)
        .output()
        .says(&["--kubectl", "/absent/kubectl"]);
}

#[test]
fn a_second_runner_is_refused_the_same_state_folder() {
    let world = World::on_shell();
    let _first = world.start(&[]);

    world.once(&[]).exits(2).output().says(&[&world.state_dir("ci-1").display().to_string()]);
}

#[test]
fn the_kubeconfig_variable_may_list_a_missing_file() {
    let world = World::on_kubernetes().with_workflow("ci", PASSES);
    let mut command = world.host.command(e2e::binary("knotless-run"));
    command.env("KUBECONFIG", format!("absent.yaml:{}", world.kubeconfig().display())).current_dir(&world.clone);

    let outcome = run(command.args(["try", "--cpu", "20m", "--default-image", world.image(e2e::Image::Busybox)]), b"");

    outcome.exits(0).output().says(&["hello"]);
}
