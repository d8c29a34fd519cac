//! Who is given the operator's secrets, and where a value never appears.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use e2e::{GATE, Text, World, lab, run};
use serde_json::json;

use crate::granting::{AWKWARD, SHOWS_TOKEN, digest, grant, land, open_pull, passed, pull_passed, rerun, seal};
use crate::support::pushed;

const VALUE: &str = "hunter2-of-the-operator";

fn granting(world: World) -> World {
    grant(&world, json!({ "TOKEN": VALUE }));
    world
}

#[test]
fn a_push_to_the_default_branch_gets_a_value_byte_for_byte() {
    let world = World::on_kubernetes();
    grant(&world, json!({ "TOKEN": AWKWARD }));

    let (_runner, commit) = pushed(&world, SHOWS_TOKEN, &[]);

    assert_eq!(passed(&world, &commit, "ci").step_lines(), [digest(&world, AWKWARD)]);
}

#[test]
fn another_branch_runs_without_it_and_the_log_names_it() {
    let world = granting(World::on_kubernetes()).with_workflow("ci", SHOWS_TOKEN);
    let _runner = world.start(&[]);

    let log = passed(&world, &world.push("feature", []), "ci");

    assert_eq!(log.says(&["==> TOKEN is not granted"]).lacks(VALUE).step_lines(), ["unset"]);
}

#[test]
fn a_grant_to_tags_covers_those_tags_alone() {
    let world = World::on_shell();
    grant(&world, json!({ "TOKEN": { "value": VALUE, "refs": ["refs/tags/v*"] } }));
    let (_runner, main) = pushed(&world, SHOWS_TOKEN, &[]);
    assert_eq!(passed(&world, &main, "ci").step_lines(), ["unset"]);

    let tagged = world.commit("Release");
    world.git(&["push", "-q", "origin", "HEAD:refs/tags/v1"]);
    let namesake = world.push("v2", []);

    assert_eq!(passed(&world, &tagged, "ci").step_lines(), [digest(&world, VALUE)]);
    assert_eq!(passed(&world, &namesake, "ci").step_lines(), ["unset"]);
}

#[test]
fn neither_a_pull_nor_a_batch_gets_what_every_ref_is_granted() {
    let workflow = SHOWS_TOKEN.replace("push: {refs: [refs/*]}, ", "");
    let world = World::on_kubernetes().with_trust(&["ci-1"]).with_workflow("ci", &workflow);
    grant(&world, json!({ "TOKEN": { "value": VALUE, "refs": ["refs/*"] } }));
    let _runner = world.start(&["--pulls"]);
    world.push("change", [("a.txt", "a")]);

    let pull = open_pull(&world, "change");

    assert_eq!(pull_passed(&world, &pull, "ci").step_lines(), ["unset"]);
    let batch = land(&world, &pull);
    assert_eq!(world.result(&batch, "ci").event, "batch");
    assert_eq!(passed(&world, &batch, "ci").step_lines(), ["unset"]);
}

#[test]
fn a_step_gets_only_the_secrets_that_it_names_and_stop_gets_none() {
    let world = World::on_kubernetes();
    grant(&world, json!({ "ONE": "first-value", "TWO": "second-value", "UNASKED": "third-value" }));
    let workflow = r#"
on: push
secrets: [ONE, TWO]
stop: &show cat /proc/[0-9]*/environ 2>/dev/null | tr '\0' '\n' | grep '^[A-Z]*=.*-value$' | cut -d= -f1 | sort -u | xargs echo has
steps:
- {run: *show}
- {run: *show, secrets: [TWO]}
- {run: *show, secrets: []}
"#;

    let (_runner, commit) = pushed(&world, workflow, &[]);

    assert_eq!(passed(&world, &commit, "ci").step_lines(), ["has ONE TWO", "has TWO", "has", "has"]);
}

#[test]
fn every_form_of_a_value_is_masked_before_it_is_stored() {
    let world = World::on_kubernetes();
    let key = "first \"line\" of/the key\nsecond line of it";
    grant(&world, json!({ "KEY": key, "SHORT": "prefix-1234", "LONG": "prefix-1234-and-more", "EMPTY": "" }));
    let workflow = r#"
on: push
secrets: [KEY, SHORT, LONG, EMPTY]
steps:
- run: |
    echo "$KEY"
    echo $KEY >&2
    echo "$KEY" | tail -n 1
    echo "$LONG"
    echo "$SHORT" | cut -c 1-5 | tr -d '\n'; sleep 0.2; echo "$SHORT" | cut -c 6-
    printf %s "$KEY" | sed 's/"/\\"/g' | tr '\n' '|' | sed 's/|/\\n/'; echo
    printf %s "$KEY" | sed 's/ /%20/g; s/"/%22/g; s,/,%2F,g' | tr '\n' '|' | sed 's/|/%0A/'; echo
    for before in '' a ab; do printf %s "$before$KEY" | base64; done
    echo "plain${EMPTY}text"
"#;

    let (_runner, commit) = pushed(&world, workflow, &[]);

    let log = passed(&world, &commit, "ci");
    assert_eq!(log.step_lines(), [&["***"; 8][..], &["YW***", "YWJ***", "plaintext"]].concat());
    files_under(&world.state_dir("ci-1").join("runs")).says(&["plaintext"]).lacks("prefix-").lacks("second line");
}

/// The workflow's name is the planted value: it goes to each of these places, so each search is known to work.
#[test]
fn a_value_is_nowhere_that_a_planted_one_is_found() {
    let Some(lab) = lab() else { return };
    let world = World::on_kubernetes().with_trust(&["ci-1"]);
    let [planted, filed, sealed] =
        ["planted", "filed", "sealed"].map(|kind| format!("{kind}-{}", world.namespace().name));
    grant(&world, json!({ "FILED": filed }));
    let runner = world.start(&[]);
    seal(&world, "SEALED", &sealed, &[]).exits(0);
    let script = format!("echo {planted} $FILED $SEALED; sh -c '{GATE}' {planted}");
    let commit = world.push_workflow(&planted, &format!("secrets: [FILED, SEALED]\n{}", e2e::one_step(&script)));
    let search = |place: &str, text: &str| {
        assert!(text.contains(&planted), "the search of {place} misses the planted value");
        assert!(!text.contains(&filed) && !text.contains(&sealed), "a secret is in {place}");
    };

    world.wait_at_gate();
    assert_eq!(world.namespace().list("secrets").len(), 0);
    search("the objects", &world.kubectl(&["get", "jobs,pods,networkpolicies,configmaps,events", "-o", "json"]));
    search("the pod's arguments", &world.in_sandboxes("cat /proc/[0-9]*/cmdline"));
    let files = "find / -path /proc -prune -o -path /sys -prune -o -type f -exec cat {} +";
    search("the pod's files", &world.in_sandboxes(files));
    search("the state file", &Text::from_file(&world.state_dir("ci-1").join("state.json")));
    world.open_gate();

    let log = passed(&world, &commit, &planted);
    assert_eq!(log.step_lines(), [format!("{planted} *** ***")]);
    search("the check's log", &log);
    search("the check", &world.checks_command(&["--commit", &commit, "--json"]).stdout);
    search("the runner's log", &runner.stop());
    search("the state folder", &files_under(&world.state_dir("ci-1")));
    let mirror = world.state_dir("ci-1").join("mirrors").read_dir().unwrap().next().unwrap().unwrap().path();
    for repository in [Path::new(&world.url), &mirror] {
        let mut git = world.user.command("git");
        git.arg("--git-dir").arg(repository).args(["cat-file", "--batch-all-objects", "--batch"]);
        search("the git objects", &run(&mut git, b"").read());
    }
    search("the audit log", &lab.audit_log());
    let mut grep = world.user.command("grep");
    grep.args(["-rhoaF", "-f", "-"]).arg(lab.folder().join("etcd"));
    search("etcd", &run(&mut grep, [&*planted, &filed, &sealed].join("\n").as_bytes()).stdout);
}

#[test]
fn a_changed_file_counts_from_the_next_run() {
    let world = granting(World::on_shell());
    let (_runner, first) = pushed(&world, SHOWS_TOKEN, &[]);
    assert_eq!(passed(&world, &first, "ci").step_lines(), [digest(&world, VALUE)]);

    grant(&world, json!({ "TOKEN": "rotated" }));

    assert_eq!(passed(&world, &world.push("main", []), "ci").step_lines(), [digest(&world, "rotated")]);
}

#[test]
fn a_file_that_others_can_read_keeps_the_runner_from_starting() {
    let world = granting(World::on_shell());
    fs::set_permissions(world.secrets_file(), PermissionsExt::from_mode(0o640)).unwrap();

    world.once(&[]).exits(2).output().says(&["run-secrets.json", "0640", "chmod 600"]).lacks(VALUE);
}

#[test]
fn a_file_that_becomes_readable_by_others_makes_a_run_an_error() {
    let world = granting(World::on_shell());
    let _runner = world.start(&[]);
    fs::set_permissions(world.secrets_file(), PermissionsExt::from_mode(0o644)).unwrap();

    let commit = world.push_workflow("ci", SHOWS_TOKEN);

    assert!(world.result(&commit, "ci").is("error", &["TOKEN", "chmod 600"]).steps.is_empty());
}

#[test]
fn an_error_about_the_file_gives_the_line_and_quotes_nothing() {
    let world = World::on_shell();
    let broken = [
        "{\"a/b\":\n{\"TOKEN\": hunter2}}",
        "{\"a/b\":\n\"hunter2\"}",
        "{\"a/b\":\n{\"hunter2 x\": \"TOKEN\"}}",
        "{\"a/b\":\n{\"TOKEN\": {\"hunter2\": \"x\"}}}",
        "{\"a/b\":\n{\"TOKEN\": [\"hunter2\"]}}",
        "{\"a/b\": {\"hunter2\": \"x\",\n\"hunter2\": \"y\"}}",
    ];
    for text in broken {
        fs::write(world.secrets_file(), text).unwrap();

        world.once(&[]).exits(2).output().says(&["run-secrets.json", "line 2"]).lacks("hunter2");
    }
}

#[test]
fn a_key_that_matches_no_repository_gets_a_warning() {
    let world = World::on_shell();
    fs::write(world.secrets_file(), json!({ "acme/typo": { "TOKEN": VALUE } }).to_string()).unwrap();

    world.once(&[]).exits(0).output().says(&["acme/typo", "matches no watched repository"]).lacks(VALUE);
}

#[test]
fn on_first_sight_a_workflow_with_secrets_waits_for_a_rerun() {
    let world = granting(World::on_shell()).with_trust(&["ci-1"]).with_workflow("plain", e2e::PASSES);
    let commit = world.push_workflow("ci", SHOWS_TOKEN);

    world.once(&[]).exits(0).output().says(&["ci would be given secrets", "--ref main --workflow ci"]);

    world.result(&commit, "plain").passed();
    world.once(&[]).exits(0);
    assert!(world.attempts(&commit, "ci").is_empty());
    rerun(&world, "main", "ci").exits(0);
    world.once(&[]).exits(0);
    assert_eq!(passed(&world, &commit, "ci").step_lines(), [digest(&world, VALUE)]);
}

#[test]
fn a_run_that_was_handed_a_secret_is_not_retried_when_its_runner_is_killed() {
    let world = granting(World::on_shell());
    let (runner, commit) = pushed(&world, &format!("secrets: [TOKEN]\n{}", e2e::one_step(GATE)), &[]);
    world.wait_at_gate();

    runner.kill();
    world.once(&[]);

    world.result(&commit, "ci").is("error", &["not retried", "knotless-run rerun", "--ref main --workflow ci"]);
    assert_eq!(world.attempts(&commit, "ci").len(), 1);
}

/// The content of every file below `folder`.
fn files_under(folder: &Path) -> Text {
    let read = |path: &Path| match fs::read(path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(_) if path.is_dir() => files_under(path).0,
        Err(error) => panic!("cannot read {}: {error}", path.display()),
    };
    Text(folder.read_dir().unwrap().map(|entry| read(&entry.unwrap().path())).collect())
}
