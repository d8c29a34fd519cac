//! A real git server over HTTP, with a protected `main`.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use e2e::{Home, Process, World, needs, run, wait_until, workspace};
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

/// It knows the developer as `ada` and the runner's host as `runner`, and git on each has its password.
struct Gitea {
    address: String,
    developer: Home,
    _server: Process,
    _folder: TempDir,
}

impl Gitea {
    fn start(world: &World) -> Self {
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

    #[track_caller]
    fn api(&self, method: &str, path: &str, body: Value) {
        let mut curl = self.developer.command("curl");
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
        run(curl.arg(format!("http://{}/api/v1/{path}", self.address)), body.to_string().as_bytes()).exits(0);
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
