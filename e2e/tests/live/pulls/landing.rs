//! Batches, and what lands.

use std::time::Duration;

use e2e::{Repo, Text, World, cluster, wait_within};

use super::{PULLS, Pulls, REQUESTS, ended, on_pull, ready, write_program};
use crate::support::assert_jobs_made;

pub(super) const EVERY_EVENT: &str =
    "on: {push: {refs: main}, pull: {base: main}}\nqueue: first\nsteps: [{run: echo $KNOTLESS_RUN_SHA}]\n";

/// The whole flow, on a repository with [`EVERY_EVENT`] that the runner reaches as the developer does.
pub(super) fn a_pull_lands(world: &World, repo: &Repo) {
    let mut runner = world.spawn(world.watch_command(PULLS).arg(&repo.url));
    runner.wait_for_log(&["watching"]);
    let pull = repo.open_pull("change", &[("a.txt", "new")]);
    assert_eq!(ended(repo, &["--pull", &pull]).passed().event, "pull");

    repo.queue(&pull);

    let commit = repo.wait_for_merge(&pull);
    assert_eq!(repo.git(&["ls-remote", "origin", "refs/heads/main"]), format!("{commit}\trefs/heads/main"));
    for (flags, event) in [(["--queue", "main"], "batch"), (["--ref", "main"], "push")] {
        let check = ended(repo, &flags);
        assert_eq!((check.passed().event.as_str(), &check.commit), (event, &commit));
        repo.checks_command(&[&flags[..], &["--log"]].concat()).stdout.says(&[&format!("\n{commit}\n")]);
    }
    assert_eq!(repo.user.knotless(&["queue", "list", &repo.url]).read(), "");
    world.assert_nothing_left();
}

#[test]
fn the_pull_the_batch_and_the_landing_are_checked_and_then_the_namespace_is_empty() {
    let world = ready(World::on_kubernetes(), EVERY_EVENT);

    a_pull_lands(&world, &world);

    // With the one for main as it was first seen.
    assert_jobs_made(&world, 4);
}

#[test]
fn a_cluster_that_scales_returns_to_zero_nodes_once_the_queue_is_idle() {
    const SLOW: Duration = Duration::from_secs(45 * 60);
    if !e2e::is_opted_into("KNOTLESS_E2E_ZERO_NODES", "a cluster that scales") {
        return;
    }
    let world = ready(World::on_kubernetes(), EVERY_EVENT);
    let pull = world.queue_new("change");
    let _runner = world.start(PULLS);

    wait_within(SLOW, "the landing's check", || match (world.pull(&pull), world.checks(&[])) {
        (pull, checks) if pull.state != "queued" && checks.first().is_some_and(|check| check.has_ended()) => Ok(()),
        seen => Err(format!("{seen:?}")),
    });

    world.result(&world.wait_for_merge(&pull), "ci").passed();
    world.assert_nothing_left();
    wait_within(SLOW, "zero nodes", || match cluster().kubectl(&["get", "nodes", "-o", "name"]).read() {
        nodes if nodes.is_empty() => Ok(()),
        nodes => Err(nodes),
    });
}

#[test]
fn a_pull_becomes_one_commit_with_its_title_body_and_author() {
    let world = ready(World::on_shell(), &on_pull("true"));
    let (base, title, body) = (world.tip("main"), "Quote \"$(it)\" für all", "# Why\n\n-n `because`");
    world.push("change", [("a", "")]);
    world.push("change", [("b", "")]);
    let mut author = world.user.clone();
    author.set("GIT_AUTHOR_NAME", "Zoë O'Neil");
    author.knotless(&["pull", "open", &world.url, "main", "change", title, "-m", body]).exits(0);
    world.queue("1");

    world.once(PULLS).exits(0);

    let commit = world.remote_git(&["log", "-1", "--format=%P%n%an <%ae>%n%B", "main"]);
    let expected = format!("{base}\nZoë O'Neil <ada@example.org>\n{title}\n\n{body}\n\nKnotless-Pull: 1 ");
    assert!(commit.starts_with(&expected), "{commit}");
    assert_eq!(world.tip("main^{tree}"), world.tip("change^{tree}"));
    world.remote_git(&["fsck", "--strict"]);
}

#[test]
fn each_landed_tree_of_a_batch_equals_an_independent_merge_whatever_the_merge_bases() {
    let world = ready(World::on_shell(), &on_pull("true"));
    let edit = |branch: &str, line: usize| {
        world.switch(branch);
        let text = std::fs::read_to_string(world.clone.join("shared")).unwrap();
        world
            .push(branch, [("shared", text.replace(&format!("line {line}\n"), &format!("{branch} {line}\n")).as_str())])
    };
    let lines: String = (0..80).map(|line| format!("line {line}\n")).collect();
    let prose = lines.replace("line", "prose");
    world.push("main", [("shared", lines.as_str()), ("doomed", "soon gone"), ("old-name", &prose)]);
    edit("oldest", 0);
    world.push("oldest", [("old-name", format!("{prose}more\n").as_str())]);
    edit("caught-up", 10);
    edit("main", 20);
    edit("middle", 30);
    world.git(&["push", "-q", "origin", "HEAD:refs/heads/stacked"]);
    edit("stacked", 40);
    world.switch("main");
    world.git(&["rm", "-q", "doomed"]);
    world.git(&["mv", "old-name", "new-name"]);
    world.push("main", []);
    world.switch("caught-up");
    world.git(&["merge", "-q", "--no-edit", "origin/main"]);
    world.git(&["push", "-q", "origin", "caught-up"]);
    edit("main", 50);
    edit("newest", 60);
    let base = edit("main", 70);
    let order = ["newest", "oldest", "middle", "caught-up", "stacked"];
    let pulls = order.map(|branch| world.open_pull(branch, &[]));
    pulls.iter().for_each(|pull| world.queue(pull));
    let moves = world.root().join("moves");
    write_program(format!("{}/hooks/pre-receive", world.url).as_ref(), &format!("cat >>{}", moves.display()));

    world.once(PULLS).exits(0).stdout.says(&["landed #1, #2, #3, #4, #5 on main"]);

    assert_eq!(Text::from_file(&moves).lines_with(&[REQUESTS]), 1, "one push concludes the whole batch");
    world.git(&["checkout", "-q", "--detach", &base]);
    let mut parent = base;
    for (branch, pull) in order.iter().zip(&pulls) {
        world.git(&["merge", "-q", "--no-edit", &format!("origin/{branch}")]);
        let commit = world.wait_for_merge(pull);
        assert_eq!(world.tip(&format!("{commit}^{{tree}}")), world.git(&["rev-parse", "HEAD^{tree}"]), "{branch}");
        assert_eq!(world.remote_git(&["log", "-1", "--format=%P", &commit]), parent);
        parent = commit;
    }
    assert_eq!(world.tip("main"), parent);
}

#[test]
fn a_branch_that_is_used_again_lands_what_its_author_changed() {
    let world = ready(World::on_shell(), &on_pull("echo the flag is $(cat flag.txt)"));
    world.push("main", [("flag.txt", "off")]);
    world.queue(&world.open_pull("work", &[("flag.txt", "on")]));
    world.once(PULLS).exits(0);
    world.write("flag.txt", "off");
    world.git(&["commit", "-qam", "Turn it off", "--author", "Bo <bo@example.org>"]);
    world.git(&["push", "-q", "origin", "work"]);
    let pull = world.open_pull("work", &[("new.txt", "")]);
    world.queue(&pull);

    world.once(PULLS).exits(0);

    assert_eq!(world.remote_git(&["show", "main:flag.txt"]), "off");
    world.checks_command(&["--queue", "main", "--log"]).stdout.says(&["the flag is off"]);
    let credits = world.remote_git(&["log", "-1", "--format=%(trailers:key=Co-authored-by,valueonly)", "main"]);
    assert_eq!(credits.trim(), "Bo <bo@example.org>");
}

#[test]
fn the_bases_union_driver_is_used_and_one_of_the_runners_own_settings_is_never_run() {
    let world = ready(World::on_shell(), &on_pull("true"));
    let (mark, lines) = (world.root().join("driver-ran"), "1\n2\n3\n4\n5\n");
    let driver = format!("touch {}", mark.display());
    let attributes = "NEWS.md merge=union\nother merge=named\n";
    world.push("main", [(".gitattributes", attributes), ("NEWS.md", "old\n"), ("other", lines)]);
    for (branch, line) in [("one", "1"), ("two", "5")] {
        let (news, other) = (format!("old\n{branch}\n"), lines.replace(line, branch));
        world.queue(&world.open_pull(branch, &[("NEWS.md", &news), ("other", &other)]));
    }
    world.git(&["config", "--global", "merge.named.driver", &driver]);
    let settings =
        [("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "merge.named.driver"), ("GIT_CONFIG_VALUE_0", &driver)];

    let _runner = world.spawn(world.watch_command(PULLS).envs(settings).arg(&world.url));

    world.wait_for_merge("2");
    assert_eq!(world.remote_git(&["show", "main:NEWS.md", "main:other"]), "old\none\ntwo\none\n2\n3\n4\ntwo");
    assert!(!mark.exists());
}
