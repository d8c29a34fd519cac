use std::process::Command;

use crate::stage::{ENV, OLD, REPO, RUNNER, STATE, Stage, UNIT, checkout, installer, said, write_program};

const ENABLED: &str = "etc/systemd/system/multi-user.target.wants/knotless-run.service";
const TIMER_ENABLED: &str = "etc/systemd/system/timers.target.wants/knotless-refresh-kubeconfig.timer";
const DOCKER: &str = "etc/systemd/system/knotless-run.service.d/docker.conf";
const HOST_KEY: &str = "example.org ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f\n";

#[test]
fn staging_lays_out_a_host_that_verifies() {
    let stage = Stage::installed();

    for (path, mode) in [
        (RUNNER, 0o755),
        ("usr/local/bin/knotless-refresh", 0o755),
        (ENV, 0o600),
        ("etc/knotless/admin.kubeconfig", 0o600),
        ("etc/knotless/ssh/id_ed25519", 0o600),
        ("var/lib/knotless", 0o700),
        ("var/lib/knotless/caches", 0o700),
        (UNIT, 0o644),
    ] {
        assert_eq!(stage.mode(path), mode, "{path}");
    }
    assert!(stage.has(ENABLED) && stage.has(TIMER_ENABLED));
    assert!(stage.read("etc/knotless/release").contains(OLD));
    stage.run(&["verify"]).passes().says(OLD).never_says("Still to do");
}

#[test]
fn staging_makes_no_user_starts_nothing_and_asks_no_host() {
    let stage = Stage::empty();
    let traps = stage.scratch.path().join("traps");
    for name in ["systemctl", "systemd-sysusers", "useradd", "ssh-keyscan"] {
        write_program(&traps.join(name), "#!/bin/sh\ntouch \"$0.called\"\n");
    }
    let mut command = installer();
    command.env("PATH", format!("{}:/usr/bin", traps.display())).arg("--root").arg(&stage.root);
    command.args(["install", "ssh://git@127.0.0.1:1/app.git", "--admin-command", "true", "--bin-dir"]);

    said(command.arg(stage.release(OLD))).passes().says("Add the host key of [127.0.0.1]:1");

    assert_eq!(traps.read_dir().unwrap().count(), 4);
    assert!(!stage.has("etc/passwd"));
}

#[test]
fn a_root_that_does_not_exist_yet_is_made() {
    let stage = Stage::empty();
    std::fs::remove_dir(&stage.root).unwrap();

    stage.install(&[]).passes();

    assert!(stage.has(RUNNER));
}

#[test]
fn the_runners_unit_has_an_exposure_of_at_most_2_5() {
    let stage = Stage::empty();
    stage.install(&["--allow-docker", "/srv/app.git"]).passes();
    let mut analyze = Command::new("systemd-analyze");

    analyze.args(["security", "--offline=yes", "--threshold=25", "knotless-run.service", "--root"]).arg(&stage.root);

    said(&mut analyze).passes().says("Overall exposure level");
}

#[test]
fn what_is_left_out_is_reported_and_nothing_is_enabled() {
    let stage = Stage::empty();

    stage.install(&[]).passes().says("Still to do").says("Name the repositories").says("--admin-kubeconfig");

    assert!(!stage.has(ENABLED) && !stage.has(TIMER_ENABLED));
    stage.run(&["verify"]).passes().says("Name the repositories");
}

#[test]
fn a_second_install_fills_in_what_was_left_out() {
    let stage = Stage::empty();
    stage.install(&[]).passes();

    stage.install(&[REPO, "--admin-command", "fetch it", "--", "--pulls"]).passes().never_says("Name the repositories");

    assert!(stage.read(ENV).contains(&format!("KNOTLESS_REPOS=\"{REPO}\"\n")));
    assert!(stage.read(ENV).contains("KNOTLESS_ARGS=\"--pulls\"\n"));
    assert!(stage.read("etc/knotless/refresh.env").contains("ARGS=\"--admin-command 'fetch it'\"\n"));
    assert!(stage.has(ENABLED) && stage.has(TIMER_ENABLED));
}

#[test]
fn installing_again_changes_nothing() {
    Stage::installed().unchanged_by(0, |stage| stage.install(&[REPO])).never_says("write ");
}

#[test]
fn other_settings_do_not_overwrite_the_configuration() {
    let stage = Stage::installed();
    stage.install(&["--namespace", "one", "--", "--jobs", "1"]).passes();
    let admin = stage.kubeconfig("token: another");
    let other = ["https://example.org/b.git", "--admin-kubeconfig", &admin, "--namespace", "two", "--", "--jobs", "2"];

    let said = stage.unchanged_by(0, |stage| stage.install(&other));

    assert_eq!(said.all.matches("was kept").count(), 4, "{}", said.all);
}

#[test]
fn an_env_file_written_beforehand_is_used() {
    let stage = Stage::empty();
    let env = format!("KNOTLESS_ARGS=--executor shell --pulls {REPO}\n");
    stage.write(ENV, &env, 0o644);

    stage.install(&[]).passes();

    assert_eq!((stage.read(ENV), stage.mode(ENV)), (env, 0o600));
    assert!(stage.has(ENABLED));
}

#[test]
fn installing_again_mends_modes_and_missing_files() {
    let stage = Stage::installed();
    let sound = stage.snapshot();
    stage.chmod(STATE, 0o666);
    stage.remove(UNIT);

    stage.install(&[]).passes();

    assert_eq!(stage.snapshot(), sound);
}

#[test]
fn a_dry_run_prints_the_plan_and_changes_nothing() {
    Stage::empty()
        .unchanged_by(0, |stage| stage.install(&["--dry-run", REPO]))
        .says("write /usr/local/bin/knotless-run (root, 0755)")
        .says("make /var/lib/knotless (knotless, 0700)");
}

#[test]
fn the_runners_namespace_is_the_refreshers_too() {
    let stage = Stage::empty();

    stage.install(&["--", "--namespace=ci"]).passes();

    assert!(stage.read("etc/knotless/refresh.env").contains("ARGS=\"--namespace ci\""));
}

#[test]
fn the_admin_command_is_kept_from_the_runner_and_from_the_terminal() {
    let stage = Stage::empty();

    stage.install(&["--admin-command", "fetch --password hunter2"]).passes().never_says("hunter2");

    assert!(!stage.read(ENV).contains("hunter2"));
}

#[test]
fn a_credential_already_in_the_env_file_is_pointed_out_but_not_printed() {
    let stage = Stage::installed();
    stage.write(ENV, "KNOTLESS_REPOS=forge://ada:hunter2@example.org/app\n", 0o600);

    stage.install(&[]).passes().says("git-credentials").says("git-remote-forge").never_says("hunter2");
    stage.run(&["verify"]).passes().says("git-credentials").never_says("hunter2");
}

#[test]
fn the_runners_git_reads_the_credentials_file() {
    let stage = Stage::installed();
    stage.write("etc/knotless/git-credentials", "https://ada:hunter2@example.org\n", 0o600);
    let config = stage.read("var/lib/knotless/.gitconfig").replace("/etc/knotless", "etc/knotless");
    let mut git = assert_cmd::Command::new("git");
    git.current_dir(&stage.root)
        .env("GIT_CONFIG_GLOBAL", stage.given("gitconfig", &config))
        .env("GIT_CONFIG_NOSYSTEM", "1");

    let answer = git.args(["credential", "fill"]).write_stdin(format!("url={REPO}\n")).assert().success();

    assert!(String::from_utf8_lossy(&answer.get_output().stdout).contains("password=hunter2"));
}

#[test]
fn given_host_keys_are_added_once() {
    let stage = Stage::empty();
    let arguments = ["git@example.org:app.git", "--known-hosts", &stage.given("hosts", HOST_KEY)];

    stage.install(&arguments).passes().says("id_ed25519.pub").never_says("Add the host key");
    stage.install(&arguments).passes();

    assert_eq!(stage.read("var/lib/knotless/.ssh/known_hosts"), HOST_KEY);
}

#[test]
fn a_local_repository_is_made_absolute_and_let_into_the_sandbox() {
    let stage = Stage::empty();
    let path = stage.scratch.path().canonicalize().unwrap().join("my 100% app.git");

    stage.install(&["my 100% app.git"]).passes();

    assert!(stage.read(ENV).contains(&format!("REPOS=\"'{}'\"", path.display())));
    let drop_in = stage.read("etc/systemd/system/knotless-run.service.d/repositories.conf");
    assert!(drop_in.contains("BindPaths=-'/") && drop_in.contains("/my 100%% app.git'"), "{drop_in}");
}

#[test]
fn docker_is_not_allowed_unasked() {
    let stage = Stage::empty();

    stage.install(&[REPO, "--", "--executor", "docker"]).passes().says("knotless-install --allow-docker");

    assert!(!stage.has(DOCKER) && !stage.has(ENABLED));
}

#[test]
fn allowing_docker_says_what_it_grants_and_leaves_the_unit_and_the_env_file_alone() {
    let stage = Stage::installed();
    let before = (stage.read(UNIT), stage.read(ENV));

    stage.install(&["--allow-docker"]).passes().says("as good as root");

    assert!(stage.read(DOCKER).contains("SupplementaryGroups=docker"));
    assert_eq!((stage.read(UNIT), stage.read(ENV)), before);
}

#[test]
fn a_memory_limit_is_advised_where_runs_could_have_one_and_have_none() {
    Stage::empty().install(&[REPO]).passes().says("Add --memory");
    Stage::empty().install(&[REPO, "--", "--memory", "1Gi"]).passes().never_says("Add --memory");
    Stage::empty().install(&[REPO, "--", "--executor", "shell"]).passes().never_says("Add --memory");
}

#[test]
fn a_dirty_build_says_so() {
    let stage = Stage::empty();

    stage.install_version("0.1.0 (cccc, dirty)", &[]).passes().says("dirty tree");

    assert!(stage.read("etc/knotless/release").contains("(cccc, dirty)"));
}

#[test]
fn the_wrappers_run_the_built_installer() {
    let stage = Stage::empty();
    write_program(&stage.root.join("release/knotless-install"), "#!/bin/sh\necho \"$#: $*\"\n");

    for verb in ["install", "uninstall"] {
        let mut wrapper = Command::new(checkout().join(format!("deploy/{verb}.sh")));
        wrapper.env("CARGO_TARGET_DIR", &stage.root).args(["--root", "a b"]);
        said(&mut wrapper).passes().says(&format!("3: {verb} --root a b"));
    }
}

#[test]
fn state_restored_before_the_first_install_is_taken_over() {
    let stage = Stage::empty();
    stage.write(STATE, r#"{"format": "knotless-run-state", "version": 1}"#, 0o644);

    stage.install(&[]).passes();

    assert_eq!((stage.mode("var/lib/knotless"), stage.mode(STATE)), (0o700, 0o600));
}
