//! `origin`, and the history that is left to it.

use e2e::{GATE, Image, World, one_step, run};

use crate::granting::passed;
use crate::support::{passes, pushed, with_image};

fn with_git(world: &World, script: &str) -> String {
    with_image(world.image(Image::Debian), script)
}

/// Commits so many MiB that do not compress, as `large`, on the clone's present branch.
fn commit_noise(world: &World, mebibytes: u32) -> String {
    let script = format!("head -c {mebibytes}M /dev/urandom >large; git -c core.compression=0 add large");
    run(world.user.command("sh").current_dir(&world.clone).args(["-ec", &script]), b"").exits(0);
    world.git(&["config", "core.compression", "0"]);
    world.commit("Add much")
}

/// Gives the commit that has `large`, which is tagged, and which the next one removes.
fn with_large_history(world: &World) -> String {
    world.write("notes", "old\n");
    let old = commit_noise(world, 33);
    world.git(&["tag", "-a", "-m", "One", "v1"]);
    world.git(&["rm", "-q", "large"]);
    world.write("notes", "old\nnew\n");
    world.commit("Remove much");
    world.git(&["push", "-q", "origin", "main", "v1"]);
    old
}

#[test]
fn a_step_fetches_what_was_pushed_meanwhile_in_either_protocol_and_cannot_push() {
    let world = World::on_kubernetes();
    let script = format!(
        "export http_proxy=http://127.0.0.1:9; git fetch -q origin main; {GATE}
git fetch -q origin; git rev-parse origin/later
git -c protocol.version=0 ls-remote origin later | cut -f1
unset http_proxy; git -c protocol.version=0 clone -q --depth 1 $(git remote get-url origin) /tmp/copy
git -C /tmp/copy fetch -q --unshallow; git -C /tmp/copy branch --show-current
git remote get-url origin | cut -d/ -f5-
git push origin HEAD:refs/heads/mine 2>&1 | grep -o read-only"
    );
    let workflow = with_git(&world, &script).replace("on: {push: }", "on: {push: {refs: main}}");
    let (mut runner, commit) = pushed(&world, &workflow, &[]);
    world.wait_at_gate();
    let later = world.push("later", [(".knotless/workflows/ci.yml", "broken")]);
    runner.wait_for_log(&["later", "error"]);

    world.open_gate();

    assert_eq!(passed(&world, &commit, "ci").step_lines(), [&later, &later, "main", "acme/app.git", "read-only"]);
}

#[test]
fn origin_gives_no_record_even_by_its_id() {
    let world = World::on_shell();
    let _runner = world.start(&[]);
    passed(&world, &world.push_workflow("ci", e2e::PASSES), "ci");
    let records = world.remote_git(&["rev-list", "--objects", "--no-object-names", "--glob=refs/knotless/logs"]);
    let script = format!(
        "git ls-remote origin | grep -c knotless || true
for id in {}; do for version in 0 2; do
  git -c protocol.version=$version fetch origin $id 2>&1 | grep -o 'on no branch or tag'
  if git cat-file -e $id 2>/dev/null; then exit 1; fi
done; done | sort -u",
        records.replace('\n', " ")
    );

    let commit = world.push_workflow("ci", &one_step(&script));

    assert_eq!(passed(&world, &commit, "ci").step_lines(), ["0", "on no branch or tag"]);
}

#[test]
fn a_large_history_is_left_to_origin_and_git_still_works() {
    let world = World::on_kubernetes();
    let old = with_large_history(&world);
    let script = "test $(du -sm .git | cut -f1) -lt 3; git diff-index --quiet HEAD; git fsck
git log --format=%s | wc -l; git merge-base v1 HEAD; git describe --abbrev=0
git init -q /tmp/other; git -C /tmp/other -c user.name=a -c user.email=a commit -q --allow-empty -m 1
git -C /tmp/other -c user.name=a -c user.email=a commit -q --allow-empty -m 2; git fetch -q --depth 1 /tmp/other HEAD
git blame -s notes | cut -d' ' -f3; git show v1:large | git hash-object --stdin";
    // These wait in the agent while the large answer passes them.
    let workflow = with_git(&world, script) + &"- run: 'true'\n".repeat(40);

    let log = passes(&world, &workflow, &[]);

    let large = world.git(&["rev-parse", "v1:large"]);
    assert_eq!(log.step_lines(), ["4", &old, "v1", "old", "new", &large]);
    log.says(&["the history is 33", "checkout: {history: full}"]);
}

#[test]
fn history_full_sends_all_of_it() {
    let world = World::on_shell();
    with_large_history(&world);
    let script = "git remote remove origin; git cat-file -s v1:large";

    let log = passes(&world, &format!("checkout: {{history: full}}\n{}", one_step(script)), &[]);

    assert_eq!(log.lacks("the history is").step_lines(), [(33 << 20).to_string()]);
}

#[test]
fn a_fetch_outlives_its_runner() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    let workflow = with_git(&world, &format!("{GATE}; git fetch -q origin later; git rev-parse FETCH_HEAD"));
    let (mut runner, commit) = pushed(&world, &workflow, &[]);
    world.wait_at_gate();
    commit_noise(&world, 8);
    world.write(".knotless/workflows/ci.yml", "broken");
    let later = world.commit("Later");
    world.git(&["push", "-q", "origin", "HEAD:refs/heads/later"]);
    runner.wait_for_log(&["later", "error"]);
    proxy.stall_after(4 << 20);
    world.open_gate();

    proxy.wait_for_stall();
    runner.kill();
    proxy.stall_after(u64::MAX);
    let _runner = world.start(&[]);

    assert_eq!(passed(&world, &commit, "ci").step_lines(), [later]);
    assert_eq!(world.attempts(&commit, "ci").len(), 1);
}

#[test]
fn a_request_larger_than_the_window_gets_through_while_the_masker_holds_output() {
    let world = World::on_kubernetes();
    crate::granting::grant(&world, serde_json::json!({ "TOKEN": "hunter2" }));
    let script = "yes $(git rev-parse HEAD:README.md) | head -n 60000 | sed 's/^/0032want /' >wants
{ printf '0012command=fetch\\n0001'; cat wants; printf '0009done\\n0000'; } >request
printf hunt
curl -fsS -H 'Git-Protocol: version=2' -H 'Transfer-Encoding: chunked' -H Expect: --data-binary @request \\
  $(git remote get-url origin)/git-upload-pack | grep -aq PACK";

    let (_runner, commit) = pushed(&world, &format!("secrets: [TOKEN]\n{}", with_git(&world, script)), &[]);

    passed(&world, &commit, "ci");
}

#[test]
fn try_works_in_a_partial_clone() {
    let world = World::on_shell();
    world.push("main", [("README.md", "newer"), (".knotless/workflows/ci.yml", &one_step("git log --format=%s"))]);
    world.remote_git(&["config", "uploadpack.allowFilter", "true"]);
    let partial = world.root().join("partial").display().to_string();
    world.git(&["clone", "-q", "--filter=blob:none", &format!("file://{}", world.url), &partial]);

    world.try_workflows(&[&partial]).exits(0).output().says(&["Start"]);
}
