//! `knotless://` addresses, through a remote helper that leads to the world's own repositories.

use e2e::{Outcome, PASSES, Repo, World, run};

use super::landing::{EVERY_EVENT, a_pull_lands};
use super::{PULLS, clone_at, ended, ready, write_program};

const URL: &str = "knotless://acme/app";
const REFUSING: &str = "-c receive.hideRefs=refs/knotless";

/// Installs it for the runner and for the developer, whose clone it gives.
fn with_helper(world: &mut World, git_options: &str) -> Repo {
    let script = format!(
        r#"unset $(git rev-parse --local-env-vars)
while read -r command service; do
  case $command in
  capabilities) printf 'connect\n\n' ;;
  connect) echo; exec git {git_options} "${{service#git-}}" "{}/${{2#knotless://}}.git" ;;
  *) exit ;;
  esac
done"#,
        world.root().display()
    );
    let folder = world.root().join("bin");
    write_program(&folder.join("git-remote-knotless"), &script);
    let (path, mut repo) = (format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()), clone_at(world, URL));
    world.host.set("PATH", &path);
    repo.user.set("PATH", &path);
    repo
}

fn once(world: &World, flags: &[&str]) -> Outcome {
    run(world.watch_command(flags).args(["--once", URL]), b"")
}

#[test]
fn a_push_through_the_helper_is_checked_on_the_cluster() {
    let mut world = World::on_kubernetes();
    let repo = with_helper(&mut world, "");
    once(&world, &[]).exits(0);

    let commit = repo.push_workflow("ci", &e2e::one_step("echo $KNOTLESS_RUN_REPO"));
    once(&world, &[]).exits(0);

    repo.result(&commit, "ci").passed();
    assert_eq!(repo.log(&commit, "ci").step_lines(), ["acme/app"]);
}

#[test]
fn a_pull_lands_through_the_helper() {
    let mut world = ready(World::on_shell(), EVERY_EVENT);
    let repo = with_helper(&mut world, "");

    a_pull_lands(&world, &repo);
}

#[test]
fn a_helper_that_refuses_our_refs_makes_the_runner_and_the_commands_name_records() {
    let mut world = World::on_shell().with_workflow("ci", PASSES);
    let repo = with_helper(&mut world, REFUSING);

    once(&world, &[]).exits(1).output().says(&["refuses our refs", "--records"]);
    repo.push("change", []);
    repo.user.knotless(&["pull", "open", URL, "main", "change", "Title"]).exits(1).stderr.says(&["--records"]);
}

#[test]
fn with_records_elsewhere_a_pull_lands_through_a_helper_that_refuses_our_refs() {
    let mut world = ready(World::on_kubernetes(), EVERY_EVENT);
    let (repo, keeper) = (with_helper(&mut world, REFUSING), world.another_repo("records"));
    let records = ["--records", keeper.url.as_str()];
    let ask = |arguments: &[&str]| repo.user.knotless(&[arguments, &records].concat()).exits(0).stdout;
    repo.push("change", [("a", "")]);
    ask(&["pull", "open", URL, "main", "change", "Title"]);
    ask(&["queue", "add", URL, "1"]);

    once(&world, &[PULLS, &records].concat()).exits(0);

    ask(&["show", URL, "1"]).says(&["state: merged", &world.tip("main")]);
    assert_eq!(ended(&repo, &records).passed().event, "push");
    assert_eq!(world.remote_git(&["for-each-ref", "refs/knotless"]), "");
}

#[test]
fn without_a_helper_the_error_says_what_to_install() {
    let mut world = World::on_shell();
    // Leaves out the folders in which a developer may have the real one.
    world.host.set("PATH", "/usr/bin:/bin");

    once(&world, &[]).exits(2).output().says(&["install git-remote-knotless"]);
    world.host.knotless(&["checks", URL]).exits(2).stderr.says(&["install git-remote-knotless"]);
}
