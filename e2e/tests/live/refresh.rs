//! `knotless-refresh` against the cluster. What needs none is in `refresher/tests`.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use e2e::{Kubeconfig, Outcome, Text, World, binary, cluster, lab, run, wait_until, workspace};
use serde_json::json;

const HOUR: i64 = 3600;

fn scoped(world: &World) -> Kubeconfig {
    Kubeconfig::read(&world.kubeconfig())
}

fn life_of(kubeconfig: &Kubeconfig) -> i64 {
    kubeconfig.claims()["exp"].as_i64().unwrap() - kubeconfig.claims()["iat"].as_i64().unwrap()
}

fn may(world: &World, what: &str) -> bool {
    let mut kubectl = cluster().kubectl_as(&world.kubeconfig());
    run(kubectl.args(["auth", "can-i"]).args(what.split(' ')), b"").stdout.trim() == "yes"
}

/// Runs the refresher, which must succeed, and tells whether it replaced the token.
#[track_caller]
fn renews(world: &World, flags: &[&str]) -> bool {
    let old = std::fs::read(world.kubeconfig()).unwrap();
    world.refresh(flags).exits(0).output().lacks("eyJ");
    std::fs::read(world.kubeconfig()).unwrap() != old
}

fn refresh_as(world: &World, admin: &Path, flags: &[&str]) -> Outcome {
    let mut command = world.host.command(binary("knotless-refresh"));
    run(command.arg("--admin-kubeconfig").arg(admin).arg("--out").arg(world.kubeconfig()).args(flags), b"")
}

/// An admin of the world's namespace alone, who has a token.
fn namespace_admin(world: &World) -> Kubeconfig {
    let account = format!("--serviceaccount={}:boss", world.namespace().name);
    world.kubectl(&["create", "serviceaccount", "boss"]);
    world.kubectl(&["create", "role", "boss", "--verb=*", "--resource=*.*"]);
    world.kubectl(&["create", "rolebinding", "boss", "--role=boss", &account]);
    scoped(world).with_token(&world.kubectl(&["create", "token", "boss"]))
}

#[test]
fn the_first_run_writes_a_private_file_with_a_days_token_and_nothing_of_the_admins() {
    let world = World::on_kubernetes();

    assert_eq!(world.kubeconfig().metadata().unwrap().mode() & 0o777, 0o600);
    assert_eq!(world.kubeconfig().parent().unwrap().read_dir().unwrap().count(), 1);
    assert_eq!(life_of(&scoped(&world)), 24 * HOUR);
    assert_eq!(scoped(&world).0["contexts"][0]["context"]["namespace"], world.namespace().name);
    let text = Text::from_file(&world.kubeconfig());
    assert!(!text.contains("client-") && text.contains(" token: eyJ"));
    assert!(scoped(&world).is_accepted());
}

#[test]
fn the_token_may_run_jobs_and_nothing_more() {
    let world = World::on_kubernetes();

    for needed in
        ["create jobs", "create pods --subresource=exec", "get pods --subresource=exec", "create networkpolicies"]
    {
        assert!(may(&world, needed), "{needed}");
    }
    let beyond = ["get secrets", "create secrets", "list nodes", "create serviceaccounts --subresource=token"];
    for refused in beyond.into_iter().chain(["create pods", "create rolebindings", "create jobs --namespace=default"]) {
        assert!(!may(&world, refused), "{refused}");
    }
}

#[test]
fn a_young_token_is_kept_without_running_the_admin_command() {
    let world = World::on_kubernetes();
    let old = std::fs::read(world.kubeconfig()).unwrap();

    let outcome = refresh_as(&world, &world.root().join("absent"), &["--admin-command", "exit 1"]).exits(0);

    outcome.stderr.says(&["no renewal is due"]);
    assert!(std::fs::read(world.kubeconfig()).unwrap() == old);
}

#[test]
fn force_replaces_a_young_token_by_a_rename() {
    let world = World::on_kubernetes();
    let old = std::fs::File::open(world.kubeconfig()).unwrap();

    assert!(renews(&world, &["--force"]));

    assert_ne!(old.metadata().unwrap().ino(), world.kubeconfig().metadata().unwrap().ino());
}

#[test]
fn a_token_is_renewed_once_half_its_life_has_gone() {
    let Some(lab) = lab() else { return };
    let world = World::on_kubernetes();

    lab.with_token_life(&scoped(&world), -11 * HOUR, 13 * HOUR).write(&world.kubeconfig());
    assert!(!renews(&world, &[]));

    lab.with_token_life(&scoped(&world), -13 * HOUR, 11 * HOUR).write(&world.kubeconfig());
    assert!(renews(&world, &[]));
}

#[test]
fn a_young_token_that_the_cluster_no_longer_accepts_is_renewed() {
    let world = World::on_kubernetes();
    let old = scoped(&world);
    world.kubectl(&["delete", "serviceaccount", "knotless-run"]);
    wait_until("the old token to be refused", || !old.is_accepted());

    assert!(renews(&world, &[]));

    assert!(scoped(&world).is_accepted());
}

#[test]
fn a_role_that_lost_a_permission_is_repaired_without_force() {
    let world = World::on_kubernetes();
    world.kubectl(&["patch", "role", "knotless-run", "--type=json", "-p", r#"[{"op":"remove","path":"/rules/3"}]"#]);
    wait_until("the permission to go", || !may(&world, "create networkpolicies"));

    world.refresh(&[]).exits(0).stderr.says(&["may not", "networkpolicies"]);

    assert!(may(&world, "create networkpolicies"));
}

#[test]
fn a_renewal_narrows_a_role_that_was_widened() {
    let world = World::on_kubernetes();
    let rule = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]});
    let patch = json!([{"op": "add", "path": "/rules/-", "value": rule}]).to_string();
    world.kubectl(&["patch", "role", "knotless-run", "--type=json", "-p", &patch]);
    wait_until("the permission to come", || may(&world, "get secrets"));

    world.refresh(&["--force"]).exits(0);

    wait_until("the permission to go", || !may(&world, "get secrets"));
}

#[test]
fn an_empty_file_is_replaced() {
    let world = World::on_kubernetes();
    std::fs::write(world.kubeconfig(), "\n").unwrap();

    world.refresh(&[]).exits(0);

    assert!(scoped(&world).is_accepted());
}

#[test]
fn a_ten_minute_token_raises_no_alert_while_it_is_young() {
    let world = World::on_kubernetes();

    world.refresh(&["--force", "--ttl", "10m"]).exits(0);

    assert_eq!(life_of(&scoped(&world)), 600);
    run(world.host.command(binary("knotless-refresh")).arg("check").arg(world.kubeconfig()), b"").exits(0);
}

#[test]
fn a_life_that_the_cluster_shortened_is_reported() {
    let Some(_) = lab() else { return };
    let world = World::on_kubernetes();

    world.refresh(&["--force", "--ttl", "7d"]).exits(0).stderr.says(&["granted 2d, not the 7d"]);
}

#[test]
fn the_owner_is_set_and_then_kept() {
    // It needs root, as the local cluster does.
    let Some(_) = lab() else { return };
    let world = World::on_kubernetes();
    std::fs::set_permissions(world.kubeconfig(), PermissionsExt::from_mode(0o644)).unwrap();
    let access = || world.kubeconfig().metadata().map(|file| (file.uid(), file.mode() & 0o777)).unwrap();

    assert!(!renews(&world, &["--owner", "nobody"]));
    assert_eq!(access(), (65534, 0o600));

    assert!(renews(&world, &["--force"]));
    assert_eq!(access(), (65534, 0o600));
}

#[test]
fn the_admin_command_replaces_a_dead_admin_kubeconfig() {
    let world = World::on_kubernetes();
    let kept = world.root().join("admin.kubeconfig");
    scoped(&world).with_token("dead").write(&kept);
    let command = format!("cat '{}'", cluster().admin_kubeconfig.display());

    refresh_as(&world, &kept, &["--force", "--admin-command", &command]).exits(0);

    assert!(Kubeconfig::read(&kept).is_accepted());
    assert_eq!(kept.metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn the_admin_command_does_not_replace_a_kubeconfig_of_several_clusters() {
    let world = World::on_kubernetes();
    let (kept, mut own) = (world.root().join("config"), scoped(&world));
    own.0["clusters"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "other", "cluster": {"server": "https://a.invalid"}}));
    own.write(&kept);
    let command = format!("cat '{}'", cluster().admin_kubeconfig.display());

    refresh_as(&world, &kept, &["--force", "--admin-command", &command]).exits(0).stderr.says(&["other clusters"]);

    assert!(std::fs::read_to_string(kept).unwrap() == own.text());
}

#[test]
fn a_refused_admin_alerts_and_leaves_the_old_file_whole() {
    let world = World::on_kubernetes();
    let (old, admin) = (std::fs::read(world.kubeconfig()).unwrap(), world.root().join("admin.kubeconfig"));
    scoped(&world).write(&admin);

    refresh_as(&world, &admin, &["--force", "--alert-command", "cat >alert"]).exits(1);

    Text::from_file(&world.host.path().join("alert"))
        .says(&["cannot renew", "forbidden", "old token is kept"])
        .lacks("eyJ");
    assert!(std::fs::read(world.kubeconfig()).unwrap() == old);
}

#[test]
fn a_token_that_does_not_work_is_never_written() {
    let world = World::on_kubernetes();
    let (old, admin) = (std::fs::read(world.kubeconfig()).unwrap(), world.root().join("admin.kubeconfig"));
    let boss = namespace_admin(&world);
    let proxy = e2e::Proxy::start(&boss, "", std::time::Duration::ZERO);
    proxy.kubeconfig.write(&admin);
    proxy.refuse("/jobs");

    refresh_as(&world, &admin, &["--force"]).exits(1).stderr.says(&["the new token does not work"]);

    assert!(std::fs::read(world.kubeconfig()).unwrap() == old);
}

#[test]
fn an_admin_of_one_namespace_behind_a_path_prefix_is_enough() {
    let world = World::on_kubernetes();
    let admin = world.root().join("admin.kubeconfig");
    let proxy = e2e::Proxy::start(&namespace_admin(&world), "/clusters/root:a:b", std::time::Duration::ZERO);
    proxy.kubeconfig.write(&admin);

    let outcome = refresh_as(&world, &admin, &[]).exits(0);

    outcome.stderr.says(&["another server", "the admin credential expires", "before the next renewal"]);
    assert_eq!(scoped(&world).server(), proxy.kubeconfig.server());
    assert!(scoped(&world).is_accepted());
}

#[test]
fn an_admin_who_cannot_grant_the_reading_of_logs_still_gets_a_token() {
    let world = World::on_kubernetes();
    let admin = world.root().join("admin.kubeconfig");
    namespace_admin(&world).write(&admin);
    let held = [
        "jobs",
        "pods",
        "pods/exec",
        "networkpolicies",
        "events",
        "serviceaccounts",
        "serviceaccounts/token",
        "roles",
        "rolebindings",
    ];
    let verbs = ["create", "get", "list", "watch", "patch", "delete"];
    let rules = json!({ "rules": [{ "apiGroups": ["*"], "resources": held, "verbs": verbs }] });
    world.kubectl(&["patch", "role", "boss", "--type=merge", "-p", &rules.to_string()]);
    world.kubectl(&["delete", "role", "knotless-run"]);

    refresh_as(&world, &admin, &["--force"]).exits(0).stderr.says(&["pods/log"]);

    assert!(scoped(&world).is_accepted());
}

#[test]
fn an_authority_in_a_file_is_copied_in() {
    let world = World::on_kubernetes();
    let mut admin = Kubeconfig::read(&cluster().admin_kubeconfig);
    std::fs::write(world.root().join("ca.crt"), admin.authority()).unwrap();
    admin.0["clusters"][0]["cluster"] = json!({"server": admin.server(), "certificate-authority": "ca.crt"});
    admin.write(&world.root().join("admin.kubeconfig"));

    refresh_as(&world, &world.root().join("admin.kubeconfig"), &["--force"]).exits(0);

    std::fs::remove_file(world.root().join("ca.crt")).unwrap();
    assert!(scoped(&world).is_accepted());
}

#[test]
fn check_reads_the_end_of_a_client_certificate() {
    let Some(_) = lab() else { return };
    let world = World::on_shell();

    let outcome =
        run(world.host.command(binary("knotless-refresh")).arg("check").arg(&cluster().admin_kubeconfig), b"");

    outcome.exits(0).stderr.says(&["expires in"]);
}

#[test]
fn one_script_renews_when_due_and_the_other_at_once() {
    let world = World::on_kubernetes();
    let path = format!("{}:/usr/bin:/bin", binary("knotless-refresh").parent().unwrap().display());
    let script = |name: &str| {
        let mut command = world.host.command(workspace().join("scripts").join(name));
        command.env("PATH", &path).arg("--admin-kubeconfig").arg(&cluster().admin_kubeconfig);
        run(command.arg("--out").arg(world.kubeconfig()), b"").exits(0).stderr
    };

    script("refresh-kubeconfig.sh").says(&["no renewal is due"]);
    script("scoped-kubeconfig.sh").says(&["renewed", &world.namespace().name]);
}
