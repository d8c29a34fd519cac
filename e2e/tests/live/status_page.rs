//! The status page, over plain HTTP and in Chromium.

mod access;
mod browser;
mod checks;
mod finding;
mod in_browser;
mod monitoring;
mod pulls;
mod reading;
pub mod site;

use std::fs;

use e2e::{GATE, PASSES, World, one_step};

use self::site::Site;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[test]
fn the_front_page_tells_what_runs_what_waits_and_why_and_what_has_ended() {
    let world = World::on_shell();
    let site = Site::start(&world, &["--jobs", "1"]);
    let later = format!("after: [build]\n{PASSES}");
    world.push("main", [(".knotless/workflows/build.yml", &*one_step(GATE)), (".knotless/workflows/ship.yml", &later)]);

    site.wait_for_section("/", "running", &["build", "running step \"work\""]);
    site.wait_for_section("/", "waiting", &["ship", "waiting for the workflow build"]);
    site.get("/").words().says(&["acme/app", "1 of 1 in use", "Disk free", "floor 1 MiB", "No check has ended"]);
    world.open_gate();

    site.wait_for_section("/", "waiting", &["Nothing is waiting"]);
    site.wait_for_section("/", "recent", &["build", "ship", "passed in"]);
}

#[test]
fn a_merge_queue_is_shown_in_order_with_its_batch() {
    let world = World::on_shell().with_trust(&["ci-1"]);
    world.push_workflow("ci", &format!("on: {{pull: }}\nsteps:\n- run: {GATE}\n"));
    for (branch, title) in [("one", "Opened first"), ("two", MARKUP)] {
        world.push(branch, [(branch, "text")]);
        world.knotless(&["pull", "open", &world.url, "main", branch, title]).exits(0);
    }
    ["2", "1"].into_iter().for_each(|pull| _ = world.knotless(&["queue", "add", &world.url, pull]).exits(0));

    let site = Site::start(&world, &["--pulls", "--unsafe-shell-pulls", "--batch-max", "1"]);

    site.wait_for_section("/", "running", &["batch of main"]);
    let order = format!("1 #2 {MARKUP} in the batch");
    site.wait_for_section(
        "/",
        "queues",
        &["Merge queue of main Batch", "of #2 on", &order, "2 #1 Opened first waiting for a batch"],
    );
    site.get("/").body.lacks(MARKUP);
}

#[test]
fn a_checks_page_leads_to_its_other_attempts() {
    let world = World::on_shell().with_trust(&["ci-1"]);
    let site = Site::start(&world, &[]);
    let flag = world.root().join("tried").display().to_string();
    let commit = world.push_workflow("ci", &one_step(&format!("test -e {flag} || {{ touch {flag}; exit 7; }}")));
    world.result(&commit, "ci");
    let first = site.newest_check();

    world.knotless(&["rerun", &world.url, "--ref", "main", "--workflow", "ci"]).exits(0);

    site.wait_for_section(&first, "attempts", &["Attempt 2", "passed in", "Attempt 1", "exited with code 7"]);
    let second = site.newest_check();
    assert_ne!(first, second);
    assert_eq!(site.get(&first).link("Attempt 2"), second);
}

#[test]
fn artifacts_are_offered_whole_with_a_command_that_lists_them() {
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    let workflow = format!("artifacts: [report.html]\n{}", one_step("echo '<b>' >report.html"));
    world.result(&world.push_workflow("ci", &workflow), "ci").passed();
    let check = site.newest_check();

    let shown = site.wait_for_section(&check, "artifacts", &["artifacts.tar.zst", " B "]);
    let archive = site.get(&format!("{check}/artifacts.tar.zst"));

    archive.head.says(&["content-type: application/octet-stream", "content-disposition: attachment"]);
    assert_eq!(archive.bytes, fs::read(site.folder(&world, &check).join("artifacts.tar.zst")).unwrap());
    let command: Vec<_> = shown.split_once("knotless-run ").unwrap().1.split_whitespace().collect();
    e2e::wait_until("the command to list them", || world.host.knotless(&command).stdout.has(&["report.html"]));
}

#[test]
fn a_long_log_is_cut_on_the_page_and_whole_as_plain_text() {
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    world.result(&world.push_workflow("ci", &one_step("echo '<html>'; seq 2000000; echo the end; false")), "ci");
    let check = site.newest_check();

    let (page, raw) = (site.get(&check), site.get(&format!("{check}/log")));

    page.words().says(&["<html> 1 2 3", "Left out: from line", "2000000 the end"]);
    assert!(page.bytes.len() < 300 << 10, "the page has {} bytes", page.bytes.len());
    raw.head.says(&["content-type: text/plain", "x-content-type-options: nosniff"]);
    assert_eq!(raw.body.step_lines().len(), 2_000_002);
}

#[test]
fn a_live_log_that_is_held_back_by_its_limit_says_so() {
    let world = World::on_shell();
    let site = Site::start(&world, &["--log-max", "8KiB"]);
    world.push_workflow("ci", &format!("on: {{push: }}\nsteps:\n- run: seq 100000\n- run: echo late; {GATE}\n"));
    world.wait_at_gate();
    let check = site.newest_check();

    site.wait_for_section(&check, "log", &["Its end is shown when the run ends"]);
    world.open_gate();

    site.wait_for_section(&check, "log", &["left out here", "late", "==> success"]).lacks("Its end is shown");
}

#[test]
fn the_checks_of_an_earlier_life_are_shown_but_only_the_latest_are_listed() {
    let world = World::on_shell().with_workflow("ci", PASSES);
    world.once(&[]).exits(0);
    let runs = world.state_dir("ci-1").join("runs");
    let kept = runs.read_dir().unwrap().next().unwrap().unwrap().path();
    let record = fs::read_to_string(kept.join("check.json")).unwrap();
    for number in 0..500 {
        let folder = runs.join(format!("{number:024x}"));
        fs::create_dir(&folder).unwrap();
        let copy = record.replace("\"ci\"", &format!("\"copy-{number}\""));
        fs::write(folder.join("check.json"), if number == 499 { "damaged" } else { &copy }).unwrap();
    }

    let site = Site::start(&world, &[]);

    assert_eq!(site.get("/").rows().len(), 40);
    site.get(&format!("/checks/{}", kept.file_name().unwrap().display())).words().says(&["success", "hello"]);
}

#[test]
fn only_a_kept_runs_files_can_be_asked_for() {
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    fs::write(world.state_dir("ci-1").join("log"), "not a run's").unwrap();
    let long = format!("/checks/{}/log", "a".repeat(300));

    for path in ["/checks/abc", "/checks/abc/log", "/checks/%2e%2e/log", "/checks/../log", "/state.json", &long] {
        assert_eq!(site.get(path).status, 404, "{path}");
    }
}
