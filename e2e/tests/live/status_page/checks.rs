//! A check's page: its folds, its lines, its time and its artifacts.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use e2e::{GATE, World, one_step, wait_until};

use super::site::Site;

#[test]
fn stop_has_a_fold_of_its_own_even_in_a_log_that_was_cut() {
    let world = World::on_shell();
    let site = Site::start(&world, &["--log-max", "64KiB"]);
    let workflow = format!("stop: seq -f 'tidy %g' 80\n{}", one_step("seq 30000; echo broken; false"));
    world.result(&world.push_workflow("ci", &workflow), "ci");

    let page = site.get(&site.newest_check());

    page.fold("step-1").says(&["broken ==> step 1 failed"]).lacks("tidy");
    assert!(page.fold("stop").starts_with("==> stop tidy 1 "), "{}", page.fold("stop"));
    page.body.says(&["<details open data-focus data-key=\"step-1\">", "<details data-key=\"stop\">", "href=\"#stop\""]);
}

#[test]
fn all_that_a_page_leaves_out_of_a_log_is_reached_by_its_links() {
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    let script = "seq -f 'row %g' 4000; printf '\\033[31m%020000d-middle-%020000d\\033[0m\\n' 0 0";
    world.result(&world.push_workflow("ci", &one_step(script)), "ci");
    let check = site.newest_check();
    let (raw, plain) = (site.get(&format!("{check}/log")).body, site.stream(&format!("{check}/log.txt")).body);
    let page = site.get(&check);

    page.words().lacks("row 1000 ").lacks("-middle-");
    site.get(&page.link("from line")).words().says(&["row 1000 "]);
    site.get(&page.link("to line")).words().says(&["row 2200 "]);
    let line = site.stream(&page.link("more of this line")).body;
    assert_eq!(line.0, format!("{0}-middle-{0}\n", "0".repeat(20_000)));
    assert_eq!(page.link("Plain text"), format!("{check}/log.txt"));
    assert!(raw.contains('\x1b') && plain.0 == raw.replace("\x1b[31m", "").replace("\x1b[0m", ""));
}

#[test]
fn a_run_that_a_kill_cut_off_has_its_time_up_to_the_kill() {
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    let flag = world.root().join("tried").display().to_string();
    world.push_workflow("ci", &one_step(&format!("test -e {flag} || {{ touch {flag}; {GATE}; }}")));
    world.wait_at_gate();
    let check = site.newest_check();
    let folder = site.folder(&world, &check);
    let alive = || folder.join("log").metadata().unwrap().modified().unwrap();
    let began = fs::metadata(&flag).unwrap().modified().unwrap();
    wait_until("the quiet step to have run for 2 s", || alive() >= began + Duration::from_secs(2));

    site.runner.kill();
    let killed = alive().duration_since(UNIX_EPOCH).unwrap().as_millis();
    world.open_gates();
    let site = Site::start(&world, &[]);

    site.wait_for_section(&check, "log", &["the runner was killed"]);
    let timeline = site.get(&check).section("timeline");
    let total = timeline.split_once("total ").unwrap().1;
    assert!(!total.ends_with("ms") && !timeline.contains('–'), "{timeline}");
    let has_its_end = |record: String| record.contains(&format!("\"ended\":{killed}"));
    wait_until("its end to be the kill", || fs::read_to_string(folder.join("check.json")).is_ok_and(has_its_end));
}

#[test]
fn the_command_on_a_checks_page_gives_that_checks_artifacts_and_not_another_refs() {
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    world.push_workflow("ci", &one_step("touch $KNOTLESS_RUN_OUTPUTS/of-${KNOTLESS_RUN_REF##*/}"));
    world.git(&["push", "-q", "origin", "HEAD:refs/heads/copy"]);
    site.wait_for_section("/checks?status=success", "found", &["1 to 2 of 2"]);

    for branch in ["main", "copy"] {
        let shown = site.get(&site.get(&format!("/checks?ref={branch}")).rows()[0]).section("artifacts");
        let command: Vec<_> = shown.split_once("knotless-run ").unwrap().1.split_whitespace().collect();
        let from = [&command[..3], &["--from", &format!("http://{}", site.address)]].concat().join(" ");

        for command in [command, from.split(' ').collect()] {
            assert_eq!(world.host.knotless(&command).read(), format!("0\tof-{branch}"));
        }
    }
    world.host.knotless(&["artifacts", "--check", "abc"]).exits(1).stderr.says(&["no run abc", "--state-dir"]);
    world.host.knotless(&["artifacts", "--check", "../abc"]).exits(2).stderr.says(&["--check", "hexadecimal"]);
}

#[test]
fn services_have_a_fold_of_their_own_which_opens_where_one_is_to_blame() {
    e2e::needs!(Docker);
    let world = World::on_docker();
    let site = Site::start(&world, &[]);
    let page_with = |command: &str| {
        let service = format!(
            "{{ image: \"{}\", command: [sh, -c, 'echo chatter; {command}'] }}",
            world.image(e2e::Image::Busybox)
        );
        world.result(
            &world.push_workflow("ci", &format!("services: {{ db: {service} }}\n{}", one_step("echo broken; false"))),
            "ci",
        );
        site.get(&site.newest_check())
    };

    let page = page_with("exec sleep 600");
    page.fold("step-1").says(&["broken"]).lacks("chatter");
    page.fold("services").says(&["chatter"]);
    page.body.says(&["<details open data-focus data-key=\"step-1\">"]);

    page_with("exit 1").body.says(&["<details open data-focus data-key=\"services\">"]);
}

#[test]
fn a_scheduled_run_that_passes_does_not_hide_the_pushs_failure() {
    e2e::needs!(Program("faketime"));
    let mut world = World::on_shell();
    let commit = world
        .push_workflow("ci", "on: {push: , schedule: '@daily'}\nsteps: [{run: test $KNOTLESS_RUN_EVENT = schedule}]");
    for offset in ["+0", "+1d", "+2d"] {
        crate::clock::set_ahead(&mut world, offset);
        world.once(&[]);
    }

    let site = Site::start(&world, &[]);

    site.wait_for_section("/", "branches", &["failure", "schedule"]);
    assert_eq!(site.get(&format!("/commits/{commit}")).rows().len(), 2);
}

#[test]
fn an_error_that_follows_stop_opens_its_fold() {
    let world = World::on_shell();
    let site = Site::start(&world, &["--cache-max", "4KiB"]);
    let workflow = format!("stop: 'true'\n{}", one_step("head -c 99999 /dev/urandom >$KNOTLESS_RUN_OUTPUTS/noise"));
    world.result(&world.push_workflow("ci", &workflow), "ci").is("error", &["artifacts"]);

    site.get(&site.newest_check()).body.says(&["<details open data-focus data-key=\"stop\">"]);
}
