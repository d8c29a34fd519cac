//! All that the refresher does without a cluster. The rest is in `e2e/tests/live/refresh.rs`.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use tempfile::TempDir;

const HOUR: i64 = 3600;
const RENEW: [&str; 4] = ["--admin-kubeconfig", "admin", "--out", "out"];

struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        Self(folder)
    }

    /// Asserts the exit status and that no credential was printed; gives all that was.
    #[track_caller]
    fn refresh(&self, arguments: &[&[&str]], status: i32) -> String {
        let mut command = assert_cmd::Command::new(env!("CARGO_BIN_EXE_knotless-refresh"));
        let done =
            command.current_dir(self.0.path()).env("NO_PROXY", "*").args(arguments.concat()).assert().code(status);
        let said =
            String::from_utf8_lossy(&[&done.get_output().stdout[..], &done.get_output().stderr].concat()).into_owned();
        assert!(!said.contains("hunter2"), "{said}");
        said
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

/// For a loopback port that was ours a moment ago, and on which nothing listens now.
fn kubeconfig(user: &str) -> String {
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    format!(
        "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
         clusters: [{{name: c, cluster: {{server: 'https://{address}', insecure-skip-tls-verify: true}}}}]\n\
         users: [{{name: u, user: {{{user}}}}}]\n"
    )
}

/// With a day's token that has `seconds` left.
fn expiring_in(seconds: i64) -> String {
    let end = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64 + seconds;
    let claims = URL_SAFE_NO_PAD.encode(format!(r#"{{"iat":{},"exp":{end}}}"#, end - 24 * HOUR));
    kubeconfig(&format!("token: e30.{claims}.hunter2"))
}

#[test]
fn check_passes_with_over_an_hour_left() {
    let folder = Folder::with(&[("out", &expiring_in(2 * HOUR + 90))]);
    assert!(folder.refresh(&[&["check", "out"]], 0).contains("expires in 2h1m"));
}

#[test]
fn check_alerts_in_the_last_hour_by_input_and_by_variable() {
    let folder = Folder::with(&[("out", &expiring_in(HOUR / 2))]);
    let said = folder.refresh(&[&["check", "out", "--alert-command", r#"cat >a; echo "$KNOTLESS_ALERT" >b"#]], 1);
    assert!(said.contains("ERROR") && folder.read("a").starts_with("the token in out expires in"), "{said}");
    assert_eq!(folder.read("a"), folder.read("b"));
}

#[test]
fn check_says_how_long_ago_a_token_expired() {
    let folder = Folder::with(&[("out", &expiring_in(-3 * HOUR))]);
    assert!(folder.refresh(&[&["check", "out"]], 1).contains("expired 3h ago"));
}

#[test]
fn a_failing_alert_command_is_reported_too() {
    let said = Folder::with(&[]).refresh(&[&["check", "out", "--alert-command", "exit 9"]], 2);
    assert!(said.contains("out: no such file") && said.contains("--alert-command failed"), "{said}");
}

#[test]
fn a_broken_admin_kubeconfig_is_named_by_line_and_not_quoted() {
    let folder = Folder::with(&[("admin", &kubeconfig("token: hunter2: ["))]);
    assert!(folder.refresh(&[&RENEW], 2).contains("admin, line 4"));
}

#[test]
fn an_unreachable_cluster_alerts_and_leaves_the_old_file_whole() {
    let old = expiring_in(5 * HOUR + 90);
    let folder = Folder::with(&[("admin", &kubeconfig("token: hunter2")), ("out", &old)]);
    folder.refresh(&[&RENEW, &["--alert-command", "cat >alert"]], 1);
    let alert = folder.read("alert");
    assert!(alert.contains("refused") && alert.contains("the old token is kept, and expires in 5h1m"), "{alert}");
    assert_eq!(folder.read("out"), old);
}

#[test]
fn an_expired_admin_credential_is_named_as_the_cause() {
    let said = Folder::with(&[("admin", &expiring_in(-HOUR))]).refresh(&[&RENEW], 1);
    assert!(said.contains("the admin credential expired 1h ago") && said.contains("--admin-command"), "{said}");
}

#[test]
fn a_failing_admin_command_is_not_quoted() {
    let said = Folder::with(&[]).refresh(&[&RENEW, &["--admin-command", "echo hunter2; echo hunter2 >&2; exit 3"]], 1);
    assert!(said.contains("--admin-command failed (exit status: 3)"), "{said}");
}

#[test]
fn an_admin_command_that_prints_rubbish_leaves_the_admin_kubeconfig_whole() {
    let folder = Folder::with(&[("admin", "old")]);
    assert!(folder.refresh(&[&RENEW, &["--admin-command", "echo hunter2"]], 1).contains("printed by --admin-command"));
    assert_eq!(folder.read("admin"), "old");
}

#[test]
fn an_admin_command_that_prints_without_end_is_stopped() {
    assert!(Folder::with(&[]).refresh(&[&RENEW, &["--admin-command", "yes"]], 1).contains("more than 1 MiB"));
}

#[test]
fn the_admin_kubeconfig_is_refused_as_the_output() {
    let folder = Folder::with(&[("admin", &kubeconfig("token: hunter2"))]);
    assert!(folder.refresh(&[&["--admin-kubeconfig", "admin", "--out", "./admin"]], 2).contains("are both"));
}

#[test]
fn somebodys_own_kubeconfig_is_refused_as_the_output() {
    let folder = Folder::with(&[("out", &kubeconfig("client-key-data: hunter2"))]);
    assert!(folder.refresh(&[&RENEW, &["--force"]], 2).contains("did not write"));
}

#[test]
fn an_output_that_is_no_kubeconfig_is_refused_and_not_quoted() {
    for old in [&kubeconfig("token: hunter2: ["), "hunter2", r#"{"app": {"TOKEN": "hunter2"}}"#, "# hunter2\n"] {
        let folder = Folder::with(&[("admin", &kubeconfig("token: hunter2")), ("out", old)]);

        let said = folder.refresh(&[&RENEW, &["--force"]], 2);

        assert!(said.contains("--out out") && said.contains("move it away"), "{said}");
        assert_eq!(folder.read("out"), old);
    }
}

#[test]
fn a_missing_output_folder_is_named() {
    let said = Folder::with(&[]).refresh(&[&["--admin-kubeconfig", "admin", "--out", "absent/out"]], 2);
    assert!(said.contains("--out absent/out: its folder does not exist"), "{said}");
}

#[test]
fn a_life_under_ten_minutes_is_refused() {
    assert!(Folder::with(&[]).refresh(&[&RENEW, &["--ttl", "9m"]], 2).contains("less than 10m"));
}

#[test]
fn a_name_that_no_namespace_can_have_is_refused() {
    assert!(Folder::with(&[]).refresh(&[&RENEW, &["--namespace", "My CI"]], 2).contains("--namespace"));
}

#[test]
fn an_unknown_owner_is_refused() {
    assert!(Folder::with(&[]).refresh(&[&RENEW, &["--owner", "no-such-user"]], 2).contains("there is no user"));
}

#[test]
fn an_alert_command_alone_is_a_usage_error() {
    assert!(Folder::with(&[]).refresh(&[&["--alert-command", "true"]], 2).contains("--admin-kubeconfig"));
}

#[test]
fn completions_know_the_flags() {
    assert!(Folder::with(&[]).refresh(&[&["completions", "bash"]], 0).contains("--admin-command"));
}
