//! `docs/guide/deployment.md`, followed as written: real systemd in a fresh Debian container, against the cluster.

mod container;
mod forge;
mod guide;
mod host;
mod release;

use std::thread;

use e2e::{Docker, GATE, Image, Kubeconfig, World, binary, needs, one_step, run, wait_until};

use self::container::bind;
use self::forge::{Forge, REMOTE_HELPER};
use self::guide::Section;
use self::host::Host;
use self::release::{FIRST, SECOND};
use crate::support::assert_jobs_made;

#[test]
fn a_host_installed_from_the_deb_checks_a_private_repository_from_a_hardened_unit() {
    needs!(Systemd);
    let (world, forge) = world_and_forge();
    let host = Host::fresh(&world, "first", &forge.url(), &[]);

    host.follow(Section::Deb);
    host.follow(Section::InstallWithKubeconfig).says(&["is running", "Still to do", "id_ed25519.pub"]);
    forge.admit(&host.follow(Section::SshKey));
    host.wait_for_log(&["watching"]);
    let commit = push(&world, GATE);
    let job = world.namespace().wait_for("jobs");
    world.open_gate();

    world.result(&commit, "ci").passed();
    host.follow(Section::CheckOnIt).says(&["No faults", "active (running)", "active (waiting)"]);
    host.follow(Section::Doctor);
    for named in [
        host.sh("knotless-run --version").0,
        host.sh("cat /etc/knotless/release").0,
        host.log().lines().next().unwrap().to_owned(),
        job["metadata"]["annotations"]["knotless-run/version"].to_string(),
    ] {
        assert!(named.contains(&FIRST.commit), "{named}");
    }

    host.sh("systemd-analyze security --threshold=25 knotless-run.service");
    let pid = host.unit("MainPID");
    host.sh(&format!("cat /proc/{pid}/status")).says(&["NoNewPrivs:\t1", "Seccomp:\t2", "CapBnd:\t0000000000000000"]);
    assert_eq!(host.sh(&format!("stat -c %U /proc/{pid}")).0, "knotless");
    for attempt in ["cat admin.kubeconfig", "mv tenant.kubeconfig admin.kubeconfig", "cat refresh.env"] {
        host.attempt(&format!("cd /etc/knotless; runuser -u knotless -- {attempt}"))
            .stderr
            .says(&["Permission denied"]);
    }

    host.follow(Section::InstallWithKubeconfig).lacks("write ");
    assert_eq!(host.unit("MainPID"), pid, "installing again restarted the runner");
    host.sh("apt-get remove -y knotless-run; test -s /var/lib/knotless/state.json");
    assert_eq!((host.unit("LoadState"), host.unit("ActiveState")), ("not-found".into(), "inactive".into()));
}

#[test]
fn a_host_installed_from_the_tarball_checks_through_a_remote_helper_and_a_local_path() {
    needs!(Systemd);
    let (world, forge) = world_and_forge();
    let local = world.another_repo("local");
    let local_commit = local.push_workflow("ci", &workflow(&world, "true"));
    let host = Host::fresh(&world, "first", "knotless://acme/app", &[&bind(local.url.as_ref(), "/home/a 100%.git")]);
    std::fs::write(host.home.join("hosts"), forge.known_hosts()).unwrap();

    host.follow(Section::Tarball).says(&["not started", "Name the repositories", "Give it a cluster"]);
    host.sh(&format!("rm -r knotless-run-*; echo FORGE_PORT={} >>/etc/knotless/env", forge.port));
    host.sh("knotless-install install --known-hosts hosts");
    host.follow(Section::InstallWithCommand).says(&["Install git-remote-knotless"]);
    host.add_program("/usr/local/bin/git-remote-knotless", REMOTE_HELPER.as_bytes());
    forge.admit(&host.follow(Section::SshKey));
    host.sh(r#"sed -i "s|^KNOTLESS_REPOS=\"|&'/home/a 100%.git' |" /etc/knotless/env; chown -R knotless /home/*.git"#);
    local.git(&["config", "--global", "safe.directory", "*"]);
    host.follow(Section::ApplySettings).says(&["restart the runner"]).lacks("Still to do");
    host.wait_for_log(&["watching", "acme/app"]);

    world.result(&push(&world, "true"), "ci").passed();
    local.result(&local_commit, "ci").passed();
}

#[test]
fn a_restart_during_a_run_hands_over_and_loses_no_check() {
    needs!(Systemd);
    let (world, forge) = world_and_forge();
    let host = Host::running(&world, &forge);
    let started = push(&world, GATE);
    world.wait_at_gate();

    let meanwhile = thread::scope(|scope| {
        scope.spawn(|| host.follow(Section::Restart));
        wait_until("the stop to begin", || host.unit("ActiveState") == "deactivating");
        let meanwhile = world.push("other", [(".knotless/workflows/ci.yml", workflow(&world, "true").as_str())]);
        world.open_gate();
        meanwhile
    });

    assert_eq!(host.log().lines_with(&["handed over"]), 1);
    world.result(&meanwhile, "ci").passed();
    assert_passed_once(&world, &started);
}

#[test]
fn a_drain_that_runs_out_of_time_cleans_up_and_the_next_start_retries() {
    needs!(Systemd);
    let (world, forge) = world_and_forge();
    let host = Host::running(&world, &forge);
    host.sh(r#"sed -i 's/^KNOTLESS_ARGS="/&--drain-timeout 1s /' /etc/knotless/env"#);
    host.follow(Section::ApplySettings);
    let commit = push(&world, GATE);
    world.wait_at_gate();

    host.sh("systemctl stop knotless-run.service");

    assert_eq!(host.unit("Result"), "success");
    world.assert_nothing_left();
    host.sh("systemctl start knotless-run.service");
    world.open_gate();
    world.result_of_attempt(&commit, "ci", 2).passed();
}

#[test]
fn the_timers_service_replaces_the_kubeconfig_under_a_running_runner() {
    needs!(Systemd);
    let (world, forge) = world_and_forge();
    let host = Host::running(&world, &forge);
    let token = || {
        host.sh("cp /etc/knotless/tenant.kubeconfig .");
        Kubeconfig::read(&host.home.join("tenant.kubeconfig"))
    };
    let (pid, old) = (host.unit("MainPID"), token());
    let account = old.claims()["kubernetes.io"]["serviceaccount"]["name"].as_str().unwrap().to_owned();
    world.kubectl(&["delete", "serviceaccount", &account]);
    wait_until("the old token to die", || !old.is_accepted());

    host.follow(Section::Token);

    assert!(token().token() != old.token());
    world.result(&push(&world, "true"), "ci").passed();
    assert_eq!(host.unit("MainPID"), pid);
    host.sh("knotless-install verify; systemctl show knotless-refresh-kubeconfig.timer").says(&[
        "Triggers=knotless-refresh-kubeconfig.service",
        "OnCalendar=*-*-* *:00/10:00",
        "UnitFileState=enabled",
    ]);
    let fired = host.sh("systemctl show --value --property LastTriggerUSecMonotonic knotless-refresh-kubeconfig.timer");
    assert_ne!(fired.0, "0");
}

#[test]
fn the_env_file_alone_switches_to_docker() {
    needs!(Docker, Systemd);
    let (world, forge) = world_and_forge();
    let docker = Docker::start(&world.root().join("docker"));
    let socket = bind(docker.host.trim_start_matches("unix://").as_ref(), "/run/docker.sock");
    let host = Host::fresh(&world, "first", &forge.url(), &[&socket]).started(&forge);
    host.attempt(Section::AllowDocker.commands()).exits(2).stderr.says(&["install Docker first"]);
    let client = run(std::process::Command::new("sh").args(["-c", "command -v docker"]), b"").read();
    host.add_program("/usr/bin/docker", &std::fs::read(client).unwrap());
    host.sh("groupadd --system docker; chgrp docker /run/docker.sock");
    host.follow(Section::AllowDocker).says(&["as good as root"]);
    let unit = host.sh("systemctl cat knotless-run.service");

    host.follow(Section::SwitchToDocker);

    let in_docker = format!("image: {}\n{}", docker.image(Image::Busybox), one_step("test -e /.dockerenv"));
    world.result(&world.push_workflow("ci", &in_docker), "ci").passed();
    assert_eq!(host.sh("systemctl cat knotless-run.service"), unit);
    wait_until("the container to go", || docker.leftovers().is_empty());
}

#[test]
fn a_step_outlives_new_settings_an_upgrade_a_rollback_and_the_watchdog() {
    needs!(Systemd);
    let (world, forge) = world_and_forge();
    let host = Host::running(&world, &forge);
    let long = push(&world, &format!("echo before; {GATE}; echo after"));
    world.wait_at_gate();
    let checks_a_new_push = |branch: &str| {
        let commit = world.push(branch, [(".knotless/workflows/ci.yml", workflow(&world, "true").as_str())]);
        world.result(&commit, "ci").passed();
    };

    host.sh(r#"sed -i 's/^KNOTLESS_ARGS="/&--jobs 3 /' /etc/knotless/env"#);
    host.follow(Section::ApplySettings).says(&["hands its runs over"]);
    checks_a_new_push("settings");

    host.receive(&SECOND);
    host.follow(Section::Upgrade).says(&["hands its runs over"]);
    checks_a_new_push("upgrade");
    host.current_log().says(&[&SECOND.commit, "resuming"]);

    host.follow(Section::RollBack).says(&["hands its runs over"]);
    host.wait_for_log(&["resuming"]);
    host.current_log().says(&[&FIRST.commit]);

    // As the watchdog does.
    let pid = host.unit("MainPID");
    host.sh(&format!("kill -ABRT {pid}"));
    wait_until("the runner to be restarted", || ![&*pid, "0"].contains(&&*host.unit("MainPID")));
    world.open_gate();

    world.result(&long, "ci").passed();
    assert_passed_once(&world, &long);
    assert_eq!(world.log(&long, "ci").step_lines(), ["before", "after"]);
}

#[test]
fn a_rollback_to_a_build_that_cannot_resume_waits_for_idle() {
    needs!(Systemd);
    let (world, forge) = world_and_forge();
    let host = Host::running(&world, &forge);
    let old = "#!/bin/sh\n[ \"$1\" = --handover-format ] && exit 2\nexec /usr/bin/knotless-run \"$@\"\n";
    host.add_program("old/knotless-run", old.as_bytes());
    host.sh("cp /usr/bin/knotless-refresh old; knotless-install install --bin-dir old; knotless-install rollback");
    let commit = push(&world, GATE);
    world.wait_at_gate();

    thread::scope(|scope| {
        scope.spawn(|| _ = host.follow(Section::RollBack).says(&["idle", "cannot take its runs over"]));
        host.wait_for_log(&["draining"]);
        world.open_gate();
    });

    assert_passed_once(&world, &commit);
    host.current_log().lacks("resuming");
}

#[test]
fn an_upgrade_that_cannot_hand_over_waits_for_idle_and_with_rollback_and_uninstall_keeps_the_state() {
    needs!(Systemd);
    let (world, forge) = world_and_forge();
    let host = Host::running(&world, &forge);
    let key = host.follow(Section::SigningKey);
    // Were the upgrade to stop the unit, or the drain to starve the watchdog, these would end the run.
    let drop_in = "/run/systemd/system/knotless-run.service.d";
    host.sh(&format!("mkdir {drop_in}; printf '[Service]\\nTimeoutStopSec=1\\nWatchdogSec=6\\n' >{drop_in}/test.conf"));
    host.sh("systemctl daemon-reload; systemctl restart knotless-run.service");
    host.wait_for_log(&["watching"]);
    let commit = push(&world, GATE);
    world.wait_at_gate();
    let pid = host.unit("MainPID");
    host.receive(&SECOND);
    host.sh(r#"sed -i 's/^KNOTLESS_ARGS="/&--executor kubernetes /' /etc/knotless/env"#);

    thread::scope(|scope| {
        let upgrade = scope.spawn(|| _ = host.follow(Section::Upgrade).says(&["idle", "--executor changes"]));
        host.wait_for_log(&["drain"]);
        for _ in 0..2 {
            let last = host.unit("WatchdogTimestampMonotonic");
            wait_until("the watchdog to be fed", || host.unit("WatchdogTimestampMonotonic") != last);
        }
        assert!(!upgrade.is_finished() && host.unit("MainPID") == pid);
        world.open_gate();
    });

    host.current_log().says(&[&SECOND.commit]);
    host.sh(&format!("rm -r {drop_in}"));
    host.follow(Section::RollBack);
    host.follow(Section::ApplySettings).says(&["left behind"]);
    host.current_log().says(&[&FIRST.commit]);
    host.follow(Section::CheckOnIt)
        .says(&[&format!("No faults in knotless-run {}", env!("CARGO_PKG_VERSION")), &FIRST.commit]);

    host.follow(Section::Uninstall);
    assert_eq!(host.unit("LoadState"), "not-found");
    let while_away = push(&world, "true");
    host.follow(Section::ApplySettings);
    world.result(&while_away, "ci").passed();
    assert_passed_once(&world, &commit);
    assert_eq!(host.follow(Section::SigningKey), key);

    host.follow(Section::Purge);
    host.sh(
        "find /etc /usr/local /var/lib -name '*knotless*' -not -path '/var/lib/dpkg/*'; cat /etc/passwd /etc/group",
    )
    .lacks("knotless");
}

#[test]
fn an_upgrade_whose_runner_does_not_start_puts_the_old_one_back() {
    needs!(Systemd);
    let (world, forge) = world_and_forge();
    let host = Host::running(&world, &forge);
    let broken =
        "#!/bin/sh\n[ \"$1\" = --version ] && exec echo 'knotless-run 9.0.0 (bad)'\necho out of order >&2; exit 2\n";
    host.add_program("bad/knotless-run", broken.as_bytes());

    let upgrade = host.attempt("cp /usr/bin/knotless-refresh bad; knotless-install install --bin-dir bad").exits(1);

    upgrade.stderr.says(&["out of order", "put back as it was"]);
    host.follow(Section::CheckOnIt).says(&["No faults", &FIRST.commit]);
    world.result(&push(&world, "true"), "ci").passed();
}

#[test]
fn a_first_install_that_gets_no_token_or_is_given_a_wrong_flag_leaves_nothing() {
    needs!(Systemd);
    let (world, forge) = world_and_forge();
    let host = Host::fresh(&world, "first", &forge.url(), &[]);
    host.follow(Section::Deb);
    let look =
        || host.sh("find /etc /usr/local /var/lib/knotless* -name '*knotless*' || true; cat /etc/passwd /etc/group");
    let before = look();
    let install = Section::InstallWithCommand.commands().trim_end();

    host.attempt("setpriv --reuid=65534 knotless-install install").exits(2).stderr.says(&["needs root"]);
    host.sh(&install.replace(" install ", " install --dry-run ")).says(&["make the user", "get the first token"]);
    host.attempt(&format!("ADMIN_COMMAND=false; {install}")).exits(1).stderr.says(&["--admin-command failed"]);
    host.attempt(&format!("{install} --jbos 2")).exits(1).stderr.says(&["--jbos"]);

    assert_eq!(look(), before);
    host.sh("systemctl list-units --all --plain --no-legend 'knotless*'").lacks("knotless");
}

#[test]
fn a_host_rebuilt_from_the_backup_opens_its_sealed_secrets_and_runs_nothing_twice() {
    needs!(Systemd);
    let (world, forge) = world_and_forge();
    let world = world.with_trust(&[]);
    let first = Host::running(&world, &forge);
    world.knotless_in_clone(&["trust", "add", "runner", "ci-1", &first.follow(Section::SigningKey)]).exits(0);
    world.push("main", []);
    wait_until("the runner to publish its recipient", || {
        let mut seal = world.user.command(binary("knotless-run"));
        run(seal.args(["secret", "set", &world.url, "TOKEN"]), b"open sesame").code == Some(0)
    });
    let deploy = format!("secrets: [TOKEN]\n{}", workflow(&world, "test \"$TOKEN\" = 'open sesame'"));
    let before_backup = world.push_workflow("ci", &deploy);
    world.result(&before_backup, "ci").passed();
    first.follow(Section::BackUp);
    let after_backup = world.push("main", []);
    world.result(&after_backup, "ci").passed();
    let backup = first.home.join("knotless-backup.tar.gz");
    drop(first);

    let second = Host::fresh(&world, "second", &forge.url(), &[]);
    std::fs::copy(backup, second.home.join("knotless-backup.tar.gz")).unwrap();
    // So that the runner's user gets another id than the one in the backup.
    second.sh("useradd --system somebody");
    second.follow(Section::Deb);
    second.follow(Section::Rebuild);
    second.wait_for_log(&["watching"]);

    world.result(&world.push("main", []), "ci").passed();
    assert_passed_once(&world, &before_backup);
    assert_passed_once(&world, &after_backup);
    assert_jobs_made(&world, 3);
}

fn world_and_forge() -> (World, Forge) {
    let world = World::on_kubernetes();
    let forge = Forge::start(&world);
    (world, forge)
}

fn workflow(world: &World, script: &str) -> String {
    format!("image: {}\n{}", world.image(Image::Busybox), one_step(script))
}

fn push(world: &World, script: &str) -> String {
    world.push_workflow("ci", &workflow(world, script))
}

#[track_caller]
fn assert_passed_once(world: &World, commit: &str) {
    let statuses: Vec<_> = world.attempts(commit, "ci").into_iter().map(|check| check.status).collect();
    assert_eq!(statuses, ["success"]);
}

#[test]
fn a_flag_that_the_runner_would_refuse_is_a_fault_before_anything_is_restarted() {
    let world = World::on_shell();
    let root = world.root().join("staged");
    std::fs::create_dir(&root).unwrap();
    let installer = |arguments: &[&str]| {
        run(world.host.command(binary("knotless-install")).arg("--root").arg(&root).args(arguments), b"")
    };
    installer(&["install", "https://example.org/app.git", "--", "--jobs", "8"]).exits(0);
    let env = root.join("etc/knotless/env");

    std::fs::write(&env, std::fs::read_to_string(&env).unwrap().replace("--jobs", "--job")).unwrap();

    installer(&["verify"]).exits(1).output().says(&["/etc/knotless/env", "'--job'"]);
    installer(&["install"]).exits(1).output().says(&["'--job'"]);
}
