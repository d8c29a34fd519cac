//! `deploy/pre-receive`. Pushes by path pass their environment to it, as sshd and a web server pass theirs.

use e2e::{Outcome, World, run, workspace};

use super::{PULLS, Pulls, REQUESTS, on_pull, ready};

const LANDER: &[(&str, &str)] = &[("KNOTLESS_PUSHER", "ci")];

fn guarded(world: World) -> World {
    std::fs::create_dir_all(format!("{}/hooks", world.url)).unwrap();
    std::fs::copy(workspace().join("deploy/pre-receive"), format!("{}/hooks/pre-receive", world.url)).unwrap();
    world.remote_git(&["config", "--add", "knotless.lander", "ci"]);
    world.commit("Not yet pushed");
    world
}

fn push(world: &World, who: &[(&str, &str)], refspecs: &[&str]) -> Outcome {
    let mut git = world.user.command("git");
    run(git.current_dir(&world.clone).envs(who.iter().copied()).args(["push", "origin"]).args(refspecs), b"")
}

#[test]
fn the_branch_lands_through_the_queue_and_not_by_a_push() {
    let mut world = guarded(ready(World::on_shell(), &on_pull("true")));
    world.host.set("KNOTLESS_PUSHER", "ci");

    push(&world, &[], &["main"]).exits(1).stderr.says(&["refs/heads/main lands only through the merge queue"]);
    let pull = world.queue_new("change");
    world.once(PULLS).exits(0);

    assert_eq!(world.wait_for_merge(&pull), world.tip("main"));
}

#[test]
fn the_pusher_is_named_by_ssh_then_by_the_web_server_then_by_the_unix_user() {
    let world = guarded(World::on_shell());
    let user = run(world.user.command("id").arg("-un"), b"").read();

    push(&world, &[("KNOTLESS_PUSHER", "c"), ("REMOTE_USER", "ci")], &["main"]).exits(1).stderr.says(&["and c is not"]);
    push(&world, &[("REMOTE_USER", "ci")], &["main"]).exits(0);
    world.commit("Another");
    world.remote_git(&["config", "--add", "knotless.lander", &user]);
    push(&world, &[("REMOTE_USER", "*")], &["main"]).exits(1);
    push(&world, &[], &["main"]).exits(0);
}

#[test]
fn with_no_lander_nobody_moves_the_branch() {
    let world = guarded(World::on_shell());
    world.remote_git(&["config", "--unset-all", "knotless.lander"]);

    push(&world, LANDER, &["main"]).exits(1).stderr.says(&["knotless.lander"]);
}

#[test]
fn not_even_a_lander_rewinds_or_deletes_the_branch() {
    let world = guarded(World::on_shell());
    push(&world, LANDER, &["main"]).exits(0);

    push(&world, LANDER, &["+main^:refs/heads/main"]).exits(1).stderr.says(&["only by fast-forward"]);
    push(&world, LANDER, &[":main"]).exits(1).stderr.says(&["cannot be deleted"]);
}

#[test]
fn patterns_choose_what_is_protected_and_one_refusal_stops_the_whole_push() {
    let world = guarded(World::on_shell());
    world.remote_git(&["config", "--add", "knotless.protect", "release/*"]);
    world.remote_git(&["config", "--add", "knotless.protect", "refs/tags/v*"]);

    push(&world, &[], &["HEAD:refs/heads/topic", "HEAD:refs/heads/release/1"])
        .exits(1)
        .stderr
        .says(&["release/1 lands"]);
    push(&world, &[], &["HEAD:refs/tags/v1"]).exits(1);

    assert_eq!(world.remote_git(&["for-each-ref", "--format=%(refname)"]), "refs/heads/main");
    for refspec in ["HEAD:refs/heads/topic", "+HEAD^:refs/heads/topic", ":topic"] {
        push(&world, &[], &[refspec]).exits(0);
    }
}

#[test]
fn another_name_for_the_branch_is_no_way_round() {
    let world = guarded(World::on_shell());
    world.remote_git(&["symbolic-ref", "refs/heads/master", "refs/heads/main"]);

    push(&world, &[], &["HEAD:refs/heads/master"]).exits(1).stderr.says(&["refs/heads/main lands only"]);
}

#[test]
fn the_requests_can_only_be_added_to() {
    let world = guarded(World::on_shell());
    ["one", "two"].into_iter().for_each(|branch| drop(world.open_pull(branch, &[])));
    world.git(&["fetch", "-q", "origin", REQUESTS]);
    let whole = world.tip(REQUESTS);
    let earlier = format!("{whole}^");
    let sidestep = world.git(&["commit-tree", "-m", "merge", "-p", &earlier, "-p", &whole, "HEAD^{tree}"]);

    for source in [earlier.as_str(), &sidestep, ""] {
        push(&world, LANDER, &["--force", &format!("{source}:{REQUESTS}")]).exits(1).stderr.says(&["only be added to"]);
    }

    assert_eq!(world.tip(REQUESTS), whole);
}
