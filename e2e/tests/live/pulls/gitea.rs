//! A real git server over HTTP, with a protected `main`.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use e2e::{Home, Outcome, Process, Text, World, needs, run, wait_for, wait_until, workspace};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::landing::{EVERY_EVENT, a_pull_lands};
use super::{PULLS, Pulls, clone_at, ready};

#[test]
fn a_protected_main_on_gitea_moves_only_when_the_runner_may_land() {
    needs!(Program("micromamba"));
    let world = ready(World::on_kubernetes(), EVERY_EVENT);
    let gitea = Gitea::start(&world);
    let url = format!("http://{}/ada/app.git", gitea.address);
    gitea.api("POST", "user/repos", json!({ "name": "app", "private": true, "default_branch": "main" }));
    gitea.api("PUT", "repos/ada/app/collaborators/runner", json!({ "permission": "write" }));
    world.git(&["push", "-q", &url, "main"]);
    let rule = json!({
        "rule_name": "main", "enable_push": true, "enable_push_whitelist": true, "push_whitelist_usernames": ["runner"],
    });
    gitea.api("POST", "repos/ada/app/branch_protections", rule);
    let repo = clone_at(&world, &url);

    world.commit("Round the queue");
    let direct = run(world.user.command("git").current_dir(&world.clone).args(["push", &url, "main"]), b"");
    direct.exits(1).stderr.says(&["protected branch"]);

    a_pull_lands(&world, &repo);

    gitea.api("PATCH", "repos/ada/app/branch_protections/main", json!({ "enable_push": false }));
    let pull = repo.queue_new("refused");
    run(world.watch_command(PULLS).args(["--once", &url]), b"").exits(1);
    repo.wait_for_ejection(&pull).says(&["refused the landing on main", "protected branch"]);
}

#[test]
fn a_teams_day_on_gitea_with_a_rule_that_requires_our_status() {
    needs!(Program("micromamba"));
    let workflow = e2e::one_step("echo tested; test ! -e bad && ! { test -e left && test -e right; }")
        .replace("{push: }", "{push: , pull: }");
    let world = ready(World::on_shell(), &workflow);
    let gitea = Gitea::start(&world);
    let url = format!("http://{}/ada/app.git", gitea.address);
    gitea.api("POST", "user/repos", json!({ "name": "app", "private": true, "default_branch": "main" }));
    gitea.api("PUT", "repos/ada/app/collaborators/runner", json!({ "permission": "write" }));
    world.git(&["remote", "set-url", "origin", &url]);
    world.git(&["push", "-q", "origin", "main"]);
    let rule = json!({
        "rule_name": "main", "enable_push": true, "enable_push_whitelist": true, "push_whitelist_usernames": ["runner"],
        "enable_status_check": true, "status_check_contexts": ["knotless/ci"],
    });
    gitea.api("POST", "repos/ada/app/branch_protections", rule);
    let token = gitea.give_token(&world);
    world.doctor(&[&url]).exits(0).stdout.says(&["it takes the token"]);
    let mut runner = world.spawn(world.watch_command(PULLS).args(["--public-url", "https://ci.example.org", &url]));
    runner.wait_for_log(&["watching"]);

    let typed = |line: &str| world.knotless_in_clone(&line.split(' ').collect::<Vec<_>>());
    let get = |path: &str| gitea.api("GET", &format!("repos/ada/app/{path}"), Value::Null);
    let propose = |branch: &str| {
        let head = world.push(branch, [(branch, "")]);
        let pull = gitea.api("POST", "repos/ada/app/pulls", json!({ "base": "main", "head": branch, "title": branch }));
        (head, pull["number"].to_string())
    };
    let wait_for_status = |head: &str, state: &str| {
        let is_it = |status: &&Value| status["context"] == "knotless/ci" && status["status"] == state;
        wait_for(&format!("the status {state}"), || {
            get(&format!("statuses/{head}")).as_array()?.iter().find(is_it).cloned()
        })
    };
    let comment = |pull: &str| {
        wait_for("a comment", || Some(Text(get(&format!("issues/{pull}/comments"))[0]["body"].as_str()?.to_owned())))
    };
    let merge_by_button = |pull: &str| {
        wait_for("Gitea to have judged the pull", || {
            let answer = gitea.call(
                &gitea.developer,
                "POST",
                &format!("repos/ada/app/pulls/{pull}/merge"),
                json!({ "Do": "squash" }),
            );
            (!answer.stdout.has(&["try again later"])).then_some(answer)
        })
    };

    let (head, pull) = propose("bad");
    typed("checks --wait 600 --log").exits(1).stdout.says(&["tested", "failure"]);
    let status = wait_for_status(&head, "failure");
    Text(status.to_string()).says(&["exited with code 1", "https://ci.example.org/checks/"]);
    merge_by_button(&pull).exits(22).stdout.says(&["status checks"]);

    let (_, right) = propose("right");
    let (_, left) = propose("left");
    typed("checks --wait 600 --log").exits(0);
    typed("pull open").exits(0);
    typed("queue add --delete-branch").exits(0);
    let said = comment(&left);
    world.switch("main");
    said.says(&[&world.git(&["rev-parse", "HEAD"])]);
    wait_until("the branch to go", || world.git(&["ls-remote", "origin", "left"]).is_empty());
    assert_eq!(get(&format!("pulls/{left}"))["state"], "closed");

    world.switch("right");
    typed("pull open").exits(0);
    typed("queue add").exits(0);
    comment(&right).says(&["ejected", "show 2 --log"]);
    typed("show --log").exits(0).stdout.says(&["tested", "state: ejected"]);
    assert_eq!(get(&format!("pulls/{right}"))["state"], "open");

    gitea.api("PATCH", "repos/ada/app", json!({ "has_pull_requests": true, "allow_manual_merge": true }));
    let (_, pull) = propose("marked");
    typed("pull open").exits(0);
    typed("queue add").exits(0);
    wait_until("the pull to be marked merged", || get(&format!("pulls/{pull}"))["merged"] == true);

    let (head, pull) = propose("fine");
    wait_for_status(&head, "success");
    merge_by_button(&pull).exits(0);
    assert!(!runner.stop().has(&[&token]), "the token is in the log");
}

/// It knows the developer as `ada` and the runner's host as `runner`, and git on each has its password.
pub struct Gitea {
    pub address: String,
    developer: Home,
    _server: Process,
    _folder: TempDir,
}

impl Gitea {
    pub fn start(world: &World) -> Self {
        let installed = Command::new(workspace().join("scripts/gitea.sh")).output().unwrap();
        assert!(installed.status.success(), "scripts/gitea.sh: {}", String::from_utf8_lossy(&installed.stderr));
        let folder = tempfile::Builder::new().prefix("knotless-e2e-gitea-").tempdir_in("/tmp").unwrap();
        let (root, home) = (folder.path(), Home::new(folder.path().join("home")));
        // Its hooks call it by its path, which must be within its user's reach.
        std::fs::copy(String::from_utf8(installed.stdout).unwrap().trim(), root.join("gitea")).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        std::fs::write(root.join("app.ini"), settings(address.port())).unwrap();
        // Gitea is not to be run as root.
        let mut account: &[&str] = &[];
        if rustix::process::geteuid().is_root() {
            run(home.command("chown").args(["-R", "65534:65534"]).arg(root), b"").exits(0);
            account = &["--reuid=65534", "--regid=65534", "--clear-groups"];
        }
        let gitea = |arguments: &[&str]| {
            let mut command = home.command("setpriv");
            command.args(account).args(["--pdeathsig", "KILL"]).arg(root.join("gitea")).env("USER", "gitea");
            command.arg("--work-path").arg(root).arg("--config").arg(root.join("app.ini")).args(arguments);
            command
        };

        run(&mut gitea(&["migrate"]), b"").exits(0);
        for (name, home) in [("ada", &world.user), ("runner", &world.host)] {
            let (email, password) = (format!("{name}@example.org"), password());
            let mut create = gitea(&["admin", "user", "create", "--must-change-password=false"]);
            run(create.args(["--username", name, "--email", &email, "--password", &password]), b"").exits(0);
            std::fs::write(home.path().join(".netrc"), format!("machine 127.0.0.1 login {name} password {password}\n"))
                .unwrap();
        }
        let mut server = world.spawn(&mut gitea(&["web"]));
        wait_until("Gitea to listen", || !server.is_running() || TcpStream::connect(address).is_ok());
        Self { address: address.to_string(), developer: world.user.clone(), _server: server, _folder: folder }
    }

    /// Writes the runner's hosts file.
    fn give_token(&self, world: &World) -> String {
        let asked = json!({ "name": "reports", "scopes": ["write:repository", "write:issue"] });
        let made: Value =
            serde_json::from_str(&self.call(&world.host, "POST", "users/runner/tokens", asked).read()).unwrap();
        let entry = json!({ "kind": "gitea", "api": format!("http://{}/api/v1", self.address), "token": made["sha1"] });
        std::fs::write(world.hosts_file(), json!({ &self.address: entry }).to_string()).unwrap();
        made["sha1"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn api(&self, method: &str, path: &str, body: Value) -> Value {
        serde_json::from_str(&self.call(&self.developer, method, path, body).read()).unwrap_or_default()
    }

    fn call(&self, caller: &Home, method: &str, path: &str, body: Value) -> Outcome {
        let mut curl = caller.command("curl");
        curl.args([
            "-sS",
            "--fail-with-body",
            "--netrc",
            "-H",
            "Content-Type: application/json",
            "-d",
            "@-",
            "-X",
            method,
        ]);
        run(curl.arg(format!("http://{}/api/v1/{path}", self.address)), body.to_string().as_bytes())
    }
}

fn password() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("{:016x}", RandomState::new().hash_one(()))
}

/// Nothing in them lets it reach beyond loopback.
fn settings(port: u16) -> String {
    format!(
        "RUN_MODE = prod
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[log]
LEVEL = Warn
"
    )
}
