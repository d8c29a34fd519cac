//! Finding a check: the lists, their order and their filters, the default branch and a commit's page.

use std::fs;

use e2e::{GATE, PASSES, World, one_step, wait_until};

use super::MARKUP;
use super::site::{ANY_PORT, Site};

/// It ends at once, without a run.
pub const QUICK: &str = "on: {push: }\nsteps: [{uses: a/b/c@1}]\n";

pub fn write_quick_workflows(world: &World, count: usize) {
    (0..count).for_each(|number| world.write(&format!(".knotless/workflows/w{number}.yml"), QUICK));
}

#[test]
fn every_check_is_on_one_of_the_pages_which_keep_their_filter() {
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    write_quick_workflows(&world, 24);
    ["main", "one", "two"].into_iter().for_each(|branch| _ = world.push(branch, []));
    site.wait_for_section("/", "recent", &["32 more"]);

    let all = site.get("/").link("32 more");
    assert_eq!(all, "/checks");
    let first = site.get("/checks?repository=acme/app&ref=&status=");
    let second = site.get(&first.link("Older"));

    first.words().says(&["1 to 40 of 72"]).lacks("Newer");
    second.words().says(&["41 to 72 of 72"]).lacks("Older");
    assert_eq!(second.link("Newer"), "/checks?repository=acme%2Fapp&page=1");
    let names: std::collections::BTreeSet<_> = [first.rows(), second.rows()].concat().into_iter().collect();
    assert_eq!(names.len(), 72);
}

#[test]
fn each_filter_narrows_the_list_and_a_workflow_means_its_cells_too() {
    let world = World::on_shell();
    let other = world.another_repo("other");
    let mut site = Site::of(world.spawn(world.watch_command(&ANY_PORT).args([&world.url, &other.url])));
    site.runner.wait_for_lines(2, &["watching"]);
    other.push_workflow("ci", PASSES);
    world.write(".knotless/workflows/ci (a&b, #1+2).yml", &one_step("false"));
    world.write(".knotless/workflows/cider.yml", PASSES);
    world.push_workflow("ci", PASSES);
    let topic = world.push("fix/a&b#1", []);
    wait_until("all to end", || site.get("/").section("recent").0.matches(" ago").count() == 7);

    let count = |query: &str| site.get(&format!("/checks?{query}")).rows().len();
    for (query, expected) in [
        ("", 7),
        ("repository=acme/other", 1),
        (&format!("repository={}", world.url), 6),
        ("repository=nobody/nothing", 0),
        ("ref=refs/heads/main", 4),
        ("ref=fix/a%26b%231", 3),
        (&format!("commit=+{}+", topic[..7].to_uppercase()), 3),
        ("workflow=ci", 5),
        ("workflow=ci+(a%26b,+%231%2B2)", 2),
        ("status=failure", 2),
        ("status=success&ref=main&repository=acme/app", 2),
    ] {
        assert_eq!(count(query), expected, "{query}");
    }
    assert_eq!(site.get(&site.get("/checks").link("fix/a&b#1")).rows().len(), 3);
}

#[test]
fn an_address_that_makes_no_sense_is_told_why() {
    let world = World::on_shell().with_workflow("ci", PASSES);
    let site = Site::start(&world, &[]);
    site.wait_for_section("/", "recent", &["passed"]);
    let check = site.newest_check();

    for (path, status, why) in [
        ("/checks?status=green", 400, "The statuses are: queued, running"),
        ("/checks?status=%3Cimg%20src=x%20onerror=alert(1)%3E", 400, MARKUP),
        ("/checks?commit=HEAD", 400, "its id or the start of it"),
        ("/checks?page=0", 400, "A page is a number"),
        ("/checks?page=-1", 400, "A page is a number"),
        ("/checks?page=18446744073709551615", 404, "the last is page 1"),
        ("/checks?branch=main", 400, "`branch`"),
        ("/commits/main", 400, "its id or the start of it"),
        (&format!("/commits/{}", "0".repeat(40)), 404, "No such commit"),
        ("/pulls/one", 400, "A pull is a number"),
        ("/pulls/7", 404, "no pull #7"),
        ("/pulls/1?repository=other", 404, "watches no repository"),
        (&format!("{check}?line=top"), 400, "A line is a number"),
        (&format!("{check}?line=18446744073709551615"), 200, "There is no line"),
        (&format!("{check}/log.txt?line=0"), 400, "A line is a number"),
        (&format!("{check}/log.txt?line=18446744073709551615"), 404, "no such line"),
    ] {
        let answer = site.get(path);
        assert_eq!(answer.status, status, "{path}");
        answer.words().says(&[why]);
        answer.body.lacks(MARKUP);
    }
}

#[test]
fn a_long_run_that_ends_after_forty_short_ones_is_listed_first_in_this_life_and_the_next() {
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    world.push_workflow("long", &one_step(&format!("{GATE}; exit 3")));
    world.wait_at_gate();
    let long = site.newest_check();
    world.git(&["rm", "-q", ".knotless/workflows/long.yml"]);
    write_quick_workflows(&world, 41);
    world.result(&world.push("later", []), "w40");

    world.open_gate();

    site.wait_for_section("/", "recent", &["exited with code 3"]);
    assert_eq!(site.get("/").rows()[0], long);
    site.runner.stop();
    assert_eq!(Site::start(&world, &[]).get("/").rows()[0], long);
}

#[test]
fn a_list_reads_no_record_that_it_has_read_before() {
    let world = World::on_shell();
    write_quick_workflows(&world, 3);
    let commit = world.push("main", []);
    world.once(&[]).exits(1);
    let site = Site::start(&world, &[]);
    for check in site.get("/checks").rows() {
        fs::write(site.folder(&world, &check).join("check.json"), "damaged").unwrap();
    }

    world.push("more", []);

    site.wait_for_section("/checks", "found", &["1 to 6 of 6"]);
    assert_eq!(site.get("/checks?ref=main").rows().len(), 3);
    assert_eq!(site.get(&format!("/commits/{commit}")).rows().len(), 3);
}

#[test]
fn the_front_page_begins_with_the_default_branch_and_a_failure_that_paths_left_behind() {
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    // It may have deployed, so a later commit does not run it again.
    let ship = "on: {push: {paths: [src/**]}}\nsteps: [{run: exit 1, finish: true}]\n";
    world.write(".knotless/workflows/ship.yml", ship);
    world.write("src/main", "code");
    world.result(&world.push_workflow("ci", PASSES), "ship");

    let tip = world.push("main", [("notes", "text")]);
    world.result(&tip, "ci").passed();
    world.result(&world.push("topic", [(".knotless/workflows/extra.yml", PASSES)]), "extra");

    site.wait_for_section("/", "branches", &[&format!("main failure {} Change main ship ci", &tip[..12])])
        .lacks("extra");
    site.get("/").words().says(&["acme/app main failure"]);
}

#[test]
fn a_commits_page_has_its_subject_its_author_and_its_workflows_on_every_ref() {
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    world.write(".knotless/workflows/build.yml", PASSES);
    world.write(".knotless/workflows/ship.yml", &format!("after: [build]\n{}", one_step(GATE)));
    world.git(&["add", "--all"]);
    world.git(&["commit", "-qm", &format!("{MARKUP}\n\nThe body."), "--author", "An Author <author@example.invalid>"]);
    world.git(&["push", "-q", "origin", "HEAD:main", "HEAD:refs/heads/copy"]);
    let commit = world.tip("main");
    world.wait_at_gates(2);

    let ship = site.get(&site.get("/checks?workflow=ship&ref=copy").rows()[0]);
    let page = site.get(&ship.link(&commit[..12]));

    page.words().says(&[MARKUP, &commit, "An Author"]).lacks("The body");
    page.body.lacks(MARKUP);
    assert_eq!(page.rows().len(), 4);
    assert_eq!(ship.link("build"), site.get("/checks?workflow=build&ref=copy").rows()[0]);
    assert_eq!(ship.link("copy"), "/checks?repository=acme%2Fapp&ref=copy");
    assert_eq!(ship.link("acme/app"), "/checks?repository=acme%2Fapp");

    // With its repository no longer watched, there is no mirror to ask.
    world.open_gate();
    site.wait_for_section("/", "running", &["Nothing is running"]);
    site.runner.stop();
    let later = Site::of(world.spawn(world.watch_command(&ANY_PORT).arg(&world.another_repo("other").url)));
    later.get(&format!("/commits/{}", &commit[..8])).words().says(&[MARKUP, "An Author"]);
}

#[test]
fn checks_gives_the_address_of_a_checks_page_on_a_terminal_and_in_json() {
    let world = World::on_shell().with_workflow("ci", PASSES);
    let url = || {
        serde_json::from_str::<serde_json::Value>(&world.checks_command(&["--json"]).read()).unwrap()[0]["url"].take()
    };
    world.once(&[]).exits(0);
    assert!(url().is_null());

    let site = Site::start(&world, &["--public-url", "https://ci.example.org/app/"]);

    let address = e2e::wait_for("an address", || url().as_str().map(str::to_owned));
    assert_eq!(address, format!("https://ci.example.org/app{}", site.newest_check()));
    let mut command = world.user.command(e2e::binary("knotless-run"));
    world.on_terminal(command.args(["checks", &world.url])).exits(0).says(&[&address]);
    world.checks_command(&[]).stdout.lacks("https://");
}

#[test]
fn a_default_branch_that_fails_on_another_runner_is_not_shown_as_passing_or_waiting() {
    for world in [World::on_shell().with_trust(&["ci-1", "ci-2"]), World::on_shell()] {
        let site = Site::start(&world, &[]);
        let _other = world.start(&["--name", "ci-2"]);
        let pinned = |runner, script| format!("runners: {runner}\n{}", e2e::one_step(script));
        // So that the first has heard of the second.
        world.result(&world.push_workflow("theirs", &pinned("ci-2", "true")), "theirs");
        world.write(".knotless/workflows/ours.yml", &pinned("ci-1", "true"));

        let commit = world.push_workflow("theirs", &pinned("ci-2", "exit 3"));

        site.wait_for_section("/", "branches", &["main failure", &commit[..12], "theirs", "ours"]);
        site.get(&format!("/commits/{commit}")).words().says(&["on the runner ci-2", "code 3"]);
    }
}
