//! Keeping a run's files, extracting them, and handing them to the workflows that come after.

use std::fs;

use e2e::{Image, Outcome, World};

use crate::granting::{open_pull, passed, pull_passed, push_workflows};
use crate::support::{pushed, with_image};

/// Shell text that defines `fetch WORKFLOW NAME [TOKEN]`, which prints the file or the status of a refusal.
const FETCH: &str = r#"fetch() {
      wget -qO- --header "Authorization: Bearer ${3:-$KNOTLESS_ARTIFACTS_TOKEN}" \
        "$KNOTLESS_ARTIFACTS_URL?workflow=$1&name=$2" 2>&1 | sed 's/.*HTTP.1.1 //'
    }"#;

/// Runs `artifacts`, on the runner's host, for the workflow `ci`.
fn artifacts(world: &World, commit: &str, flags: &[&str]) -> Outcome {
    let state = world.state_dir("ci-1").display().to_string();
    let command = ["artifacts", &world.url, "--commit", commit, "--workflow", "ci", "--state-dir", &state];
    world.host.knotless(&[&command, flags].concat())
}

#[test]
fn named_paths_and_outputs_are_listed_and_extracted_and_stay_out_of_the_repository() {
    let world = World::on_kubernetes();
    let workflow = "
on: push
artifacts: [dist, /tmp/report.txt, ~/notes, absent]
steps:
- run: mkdir dist; seq 7001 7003 >dist/app; echo r >/tmp/report.txt; echo n >~/notes; echo o >$KNOTLESS_RUN_OUTPUTS/out";
    let (_runner, commit) = pushed(&world, workflow, &[]);
    passed(&world, &commit, "ci").says(&["absent does not exist"]);

    assert_eq!(artifacts(&world, &commit, &[]).read(), "15\tdist/app\n2\ttmp/report.txt\n2\tnotes\n2\tout");
    artifacts(&world, &commit[..8], &["--out", "got"]).exits(0);

    assert_eq!(fs::read_to_string(world.host.path().join("got/dist/app")).unwrap(), "7001\n7002\n7003\n");
    let objects = world.remote_git(&["cat-file", "--batch-all-objects", "--batch"]);
    // The second is how every zstd archive begins.
    assert!(!objects.contains("7001\n7002") && !objects.contains("(\u{fffd}/\u{fffd}"));
}

#[test]
fn a_failed_run_keeps_its_artifacts_and_what_stop_adds() {
    let world = World::on_shell();
    let workflow = "on: push\nartifacts: [a, b]\nstop: touch b\nsteps: [{run: touch a; false}]";

    let (_runner, commit) = pushed(&world, workflow, &[]);

    world.result(&commit, "ci").is("failure", &[]);
    assert_eq!(artifacts(&world, &commit, &[]).read(), "0\ta\n0\tb");
}

#[test]
fn all_that_can_be_kept_is_extracted_and_the_log_names_the_rest() {
    let world = World::on_kubernetes();
    let script = "mkdir out out/closed; cd out; echo fine >fine; touch secret; chmod 0 secret closed; mkfifo pipe
ln -s /work/out/fine near; ln -s /etc far; ln -s ../README.md copy";
    let workflow = format!("artifacts: [out]\n{}", with_image(world.image(Image::NonRoot), script));
    let (_runner, commit) = pushed(&world, &workflow, &[]);
    let log = passed(&world, &commit, "ci");

    artifacts(&world, &commit, &["--out", "got"]).exits(0);

    for (name, why) in [("secret", "denied"), ("closed", "denied"), ("pipe", "a pipe"), ("far", "a link to /etc")] {
        assert_eq!(log.lines_with(&[&format!("/work/out/{name} is left out"), why]), 1, "{log}");
    }
    let read = |name| fs::read_to_string(world.host.path().join("got/out").join(name)).unwrap();
    assert_eq!(["fine", "near", "copy"].map(read), ["fine\n", "fine\n", "app"]);
}

#[test]
fn a_run_without_artifacts_and_an_unknown_run_are_told_apart() {
    let world = World::on_shell();
    let (_runner, commit) = pushed(&world, e2e::PASSES, &[]);
    passed(&world, &commit, "ci");

    artifacts(&world, &commit, &[]).exits(1).stderr.says(&["kept no artifacts"]);
    artifacts(&world, "00000000", &[]).exits(1).stderr.says(&["no run of ci", "--state-dir"]);
}

#[test]
fn artifacts_over_the_limit_make_the_run_an_error() {
    let world = World::on_shell();
    let workflow = e2e::one_step("head -c 2000000 /dev/urandom >$KNOTLESS_RUN_OUTPUTS/noise");

    let (_runner, commit) = pushed(&world, &workflow, &["--cache-max", "1MiB"]);

    world.result(&commit, "ci").is("error", &["artifacts could not be kept", "--cache-max"]);
}

#[test]
fn a_run_fetches_on_its_loopback_only_what_its_after_list_made() {
    let world = World::on_kubernetes();
    let _runner = world.start(&[]);
    let build = "on: push\nartifacts: dist\nsteps: [{run: mkdir dist; echo built >'dist/my app'}]";
    let test = "on: push\nafter: build\nsteps: [{run: echo tested >$KNOTLESS_RUN_OUTPUTS/report}]";
    let other = "on: push\nsteps: [{run: echo other >$KNOTLESS_RUN_OUTPUTS/report}]";
    let ship = format!(
        "on: push\nafter: [build, test]\nsteps:\n- run: |\n    {FETCH}
    echo $KNOTLESS_ARTIFACTS_URL | cut -d: -f2
    fetch build dist/my%20app; fetch test report
    fetch other report; fetch build ../../etc/passwd; fetch test report wrong"
    );

    let commit = push_workflows(&world, &[("build", build), ("test", test), ("other", other), ("ship", &ship)]);

    assert_eq!(
        passed(&world, &commit, "ship").step_lines(),
        ["//127.0.0.1", "built", "tested", "404 Not Found", "404 Not Found", "401 Unauthorized"]
    );
}

#[test]
fn a_push_reads_neither_a_pulls_artifacts_nor_an_earlier_commits() {
    let world = World::on_kubernetes();
    let _runner = world.start(&["--pulls"]);
    let on = "on: {push: {refs: main}, pull: }";
    let build = format!(
        "{on}\nsteps:\n- run: test -n \"$KNOTLESS_RUN_PULL\" || test ! -e quiet || exit 0; echo by${{KNOTLESS_RUN_PULL:+-pull}} >$KNOTLESS_RUN_OUTPUTS/app"
    );
    let ship = format!("{on}\nafter: build\nsteps:\n- run: |\n    {FETCH}\n    fetch build app");
    let earlier = push_workflows(&world, &[("build", &build), ("ship", &ship)]);
    assert_eq!(passed(&world, &earlier, "ship").step_lines(), ["by"]);
    let head = world.push("change", [("quiet", "a push of this commit makes no artifact")]);
    assert_eq!(pull_passed(&world, &open_pull(&world, "change"), "ship").step_lines(), ["by-pull"]);

    world.git(&["push", "-q", "origin", "HEAD:main"]);

    let flags = ["--commit", &head, "--workflow", "ship", "--all"];
    world.wait_for_check(&flags, "is the push's", |check| check.event == "push" && check.has_ended());
    assert_eq!(world.log(&head, "ship").step_lines(), ["404 Not Found"]);
}
