use crate::{Desk, PASSES, says};

#[test]
fn the_version_names_the_commit() {
    let git = std::process::Command::new("git").args(["rev-parse", "HEAD"]).output().unwrap();
    says(&Desk::new().run("--version", 0), String::from_utf8(git.stdout).unwrap().trim());
}

#[test]
fn a_bad_value_is_refused_naming_its_flag() {
    let desk = Desk::new();
    let bad = [
        "--jobs 0",
        "--sweep soon",
        "--cpu lots",
        "--memory 512",
        "--size large",
        "--size large=1,1Gi,1Gi,1Gi",
        "--disk 20",
        "--cpu-limit 100m",
        "--require-policy",
        "--start-timeout 30",
        "--cache-max big",
        "--allow-egress 10.0.0.0/33",
        "--toleration a:Never",
        "--node-selector a",
        "--namespace A",
        "--run-as 0",
        "--listen nowhere",
        "--name a/b",
        "--agent absent",
        "--log-max 1",
    ];
    for flag in bad {
        says(&desk.once(&format!("app {flag}"), 2), flag.split(' ').next().unwrap());
    }
}

#[test]
fn records_go_with_one_repository() {
    says(&Desk::new().once("a b --records c", 2), "--records");
}

#[test]
fn once_with_no_repository_in_reach_could_not_start() {
    says(&Desk::new().once("absent", 2), "cannot be reached");
}

#[test]
fn once_with_one_repository_out_of_reach_checks_the_other_and_fails() {
    let desk = Desk::with_repository(PASSES);
    desk.once("absent app", 1);
    says(&desk.run("checks app", 0), "success\tci\t");
}

#[test]
fn a_password_in_an_address_is_neither_logged_nor_stored() {
    let desk = Desk::new();
    let log = desk.once("http://ada:hunter2@127.0.0.1:1/app.git", 2);
    says(&log, "http://127.0.0.1:1/app.git");
    assert!(!(log + &std::fs::read_to_string(desk.path("state/state.json")).unwrap()).contains("hunter2"));
}

#[test]
fn checks_takes_the_start_of_a_commit_and_says_when_there_are_none() {
    let desk = Desk::with_repository(PASSES);
    says(&desk.run("checks app", 1), "no checks");
    desk.once("app", 0);

    let line = desk.run("checks app", 0);
    let commit = line.split('\t').nth(2).unwrap();

    says(&line, "unverified");
    assert_eq!(desk.run(&format!("checks app --commit {}", &commit[..7]), 0), line);
    says(&desk.run("checks app --ref absent", 1), "no branch or tag absent");
    says(&desk.run("checks app --workflow other", 1), "no checks of the workflow other");
}

#[test]
fn try_works_in_a_folder_that_is_no_repository() {
    let desk = Desk::new();
    desk.write("plain/.knotless/workflows/ci.yml", PASSES);
    says(&desk.run("try plain --executor shell", 0), "\nhello\n");
}

#[test]
fn try_hands_artifacts_to_the_workflow_that_comes_after() {
    let desk = Desk::new();
    desk.write("app/.knotless/workflows/z.yml", "on: {push: }\nartifacts: a\nsteps: [{run: echo made >a}]\n");
    let script =
        r#"curl -fsS -H "Authorization: Bearer $KNOTLESS_ARTIFACTS_TOKEN" "$KNOTLESS_ARTIFACTS_URL?workflow=z&name=a""#;
    desk.write("app/.knotless/workflows/a.yml", &format!("on: {{push: }}\nafter: z\nsteps:\n- run: |\n    {script}\n"));
    says(&desk.run("try app --executor shell --workflow a", 0), "\nmade\n");
}

#[test]
fn a_value_given_with_a_secrets_name_is_not_repeated() {
    let output = Desk::with_repository(PASSES).run("secret set app TOKEN=hunter2", 2);
    assert!(output.contains("NAME") && !output.contains("hunter2"), "{output}");
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let line = format!("'{}' key --state-dir state >/dev/full", env!("CARGO_BIN_EXE_knotless-run"));
    let output = Desk::new().command("sh").args(["-c", &line]).assert().code(2).get_output().clone();
    says(&String::from_utf8(output.stderr).unwrap(), "cannot write to standard output");
}

#[test]
fn a_reader_that_has_left_changes_no_exit_status() {
    let (desk, (reader, writer)) = (Desk::with_repository(PASSES), std::io::pipe().unwrap());
    drop(reader);
    let mut checks = std::process::Command::new(env!("CARGO_BIN_EXE_knotless-run"));
    checks.args(["checks", "--json"]).arg(desk.path("app")).env("HOME", desk.path(""));

    assert_eq!(checks.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().code(), Some(1));
}
