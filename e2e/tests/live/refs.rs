//! Refs that do unusual things.

use e2e::{PASSES, World, one_step, run, wait_until};

#[test]
fn a_branch_can_be_rewound_and_another_can_take_the_place_of_a_folder_of_branches() {
    let world = World::on_shell().with_workflow("ci", PASSES);
    let earlier = world.tip("main");
    world.push("main", []);
    world.git(&["push", "-q", "origin", "main:refs/heads/a/b"]);
    world.once(&[]).exits(0);

    world.git(&["push", "-q", "origin", ":a/b"]);
    world.git(&["push", "-q", "origin", "main:refs/heads/a"]);
    world.git(&["push", "-qf", "origin", &format!("{earlier}:main")]);
    world.once(&[]).exits(0);

    world.checks(&["--ref", "a"])[0].passed();
    world.result(&earlier, "ci").passed();
}

#[test]
fn a_tag_of_a_blob_and_a_branch_with_a_hostile_name_do_no_harm() {
    let world = World::on_shell().with_workflow("ci", &one_step(r#"echo "on $KNOTLESS_RUN_REF""#));
    world.once(&[]).exits(0);
    let name = "refs/heads/--$(id);'é\"";

    world.git(&["push", "-q", "origin", &format!("{}:refs/tags/blob", world.git(&["rev-parse", "HEAD:README.md"]))]);
    world.git(&["push", "-q", "origin", &format!("main:{name}")]);
    world.once(&[]).exits(0);

    world.checks_command(&["--ref", name, "--log"]).exits(0).stdout.says(&[&format!("on {name}")]);
}

#[test]
fn a_sha256_repository_is_checked() {
    let world = World::on_shell();
    let repository = world.root().join("sha256");
    std::fs::create_dir_all(repository.join(".knotless/workflows")).unwrap();
    std::fs::write(repository.join(".knotless/workflows/ci.yml"), one_step("git fsck && git status")).unwrap();
    for arguments in [&["init", "-q", "--object-format=sha256"][..], &["add", "."], &["commit", "-qm."]] {
        run(world.user.command("git").current_dir(&repository).args(arguments), b"").exits(0);
    }

    run(world.watch_command(&["--once"]).arg(&repository), b"").exits(0);

    world.knotless(&["checks", repository.to_str().unwrap()]).exits(0);
}

#[test]
fn deleted_checks_are_put_back_and_nothing_runs_again() {
    let world = World::on_shell().with_workflow("ci", PASSES);
    let runner = world.start(&[]);
    world.result(&world.tip("main"), "ci").passed();

    world.git(&["push", "-q", "origin", ":refs/knotless/checks/ci-1"]);

    wait_until("the checks to be back", || !world.checks(&[]).is_empty());
    assert_eq!(runner.log().lines_with(&["starting ci"]), 1);
}

#[test]
fn a_log_that_somebody_altered_is_refused() {
    let world = World::on_shell().with_workflow("ci", PASSES);
    world.once(&[]).exits(0);
    let path = world.remote_git(&["ls-tree", "-r", "--name-only", "refs/knotless/logs/ci-1"]);
    let forged =
        world.remote_git(&["show", &format!("refs/knotless/logs/ci-1:{path}")]).replace("hello", "owned") + "\n";

    let script = format!(
        "commit refs/knotless/logs/ci-1\ncommitter a <a@b> 1 +0000\ndata 0\nM 100644 inline {path}\ndata {}\n{forged}",
        forged.len()
    );
    run(world.user.command("git").current_dir(&world.url).args(["fast-import", "--force"]), script.as_bytes()).exits(0);

    world.checks_command(&["--log"]).exits(2).output().says(&["altered"]).lacks("owned");
}

#[test]
fn pushing_the_branch_that_a_dangling_head_names_does_not_win_the_default_branchs_secrets() {
    let world = World::on_shell();
    world.remote_git(&["symbolic-ref", "HEAD", "refs/heads/master"]);
    std::fs::write(world.secrets_file(), serde_json::json!({ &world.url: { "KEY": "value" } }).to_string()).unwrap();
    world.once(&[]).exits(0).stdout.says(&["git symbolic-ref HEAD refs/heads/main"]);

    let commit = world.push("master", [(".knotless/workflows/ci.yml", &*format!("{PASSES}secrets: [KEY]\n"))]);
    world.once(&[]).exits(0);

    world.log(&commit, "ci").says(&["KEY is not granted"]);
}
