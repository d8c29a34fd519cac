use knotless_run::{Executor, Options, watch};

use crate::{Desk, PASSES, says};

fn options(desk: &Desk, executor: Executor) -> Options {
    let options = Options::new(executor).repository(desk.path("app").to_str().unwrap());
    options.state_dir(desk.path("state")).secrets(desk.path("secrets.json")).hosts(desk.path("hosts.json")).once()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_library_runs_checks_with_the_executor_that_it_is_given() {
    let desk = Desk::with_repository(PASSES);
    assert!(watch(options(&desk, Executor::Shell)).await.unwrap().passed());
    says(&desk.run("checks app", 0), "success");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_falls_back_on_no_other_executor() {
    let desk = Desk::with_repository(PASSES);
    let error = watch(options(&desk, Executor::Kubernetes).kubeconfig(desk.path("absent"))).await.unwrap_err();
    says(&error.to_string(), "--kubeconfig");
}
