use std::time::Duration;

use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use tempfile::TempDir;

use super::*;

fn kubeconfig(user: &str) -> String {
    format!(
        "current-context: one\n\
         contexts:\n- {{name: one, context: {{cluster: c, user: u}}}}\n\
         - {{name: two, context: {{cluster: c, user: u, namespace: ci}}}}\n\
         clusters: [{{name: c, cluster: {{server: 'http://127.0.0.1:1/clusters/a:b'}}}}]\n\
         users:\n- name: u\n  user:\n    {user}\n"
    )
}

fn written(text: &str) -> (TempDir, Vec<PathBuf>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("config");
    std::fs::write(&path, text).unwrap();
    (folder, vec![path])
}

async fn refusal(files: &[PathBuf], context: Option<&str>) -> String {
    let error = load(files, context).await.err().expect("it must be refused");
    assert!(!format!("{error:?}").contains("hunter2"));
    error.to_string()
}

#[tokio::test]
async fn the_namespace_is_given_only_where_the_context_names_one() {
    let (_folder, files) = written(&kubeconfig("token: t"));
    assert_eq!(load(&files, None).await.unwrap().namespace, None);
    assert_eq!(load(&files, Some("two")).await.unwrap().namespace.as_deref(), Some("ci"));
}

#[tokio::test]
async fn a_wrong_context_lists_the_known_ones() {
    let (_folder, files) = written(&kubeconfig("token: t"));
    assert!(refusal(&files, Some("three")).await.ends_with("has no context \"three\"; it has one, two"));
}

#[tokio::test]
async fn a_parse_error_names_the_line_and_not_the_token() {
    let (_folder, files) = written(&kubeconfig("token: hunter2: ["));
    let message = refusal(&files, None).await;
    assert!(message.contains("config, line 9") && !message.contains("hunter2"), "{message}");
}

#[tokio::test]
async fn a_file_that_holds_only_a_token_is_not_quoted() {
    let (_folder, files) = written("hunter2\n");
    assert!(!refusal(&files, None).await.contains("hunter2"));
}

#[tokio::test]
async fn a_missing_file_in_a_list_is_passed_over() {
    let (folder, files) = written(&kubeconfig("token: t"));
    assert!(load(&[folder.path().join("absent"), files[0].clone()], None).await.is_ok());
}

#[tokio::test]
async fn a_list_of_only_missing_files_names_the_first() {
    let folder = tempfile::tempdir().unwrap();
    let files = [folder.path().join("a"), folder.path().join("b")];
    assert!(refusal(&files, None).await.ends_with("/a: no such file"));
}

#[tokio::test]
async fn a_byte_order_mark_and_crlf_are_taken() {
    let (_folder, files) = written(&format!("\u{feff}{}", kubeconfig("token: t").replace('\n', "\r\n")));
    assert_eq!(load(&files, None).await.unwrap().config.auth_info.token.unwrap().expose_secret(), "t");
}

#[tokio::test]
async fn a_token_file_is_trimmed_and_counts_in_the_fingerprint() {
    let (folder, files) = written(&kubeconfig("tokenFile: token"));
    std::fs::write(folder.path().join("token"), "first\r\n").unwrap();
    let first = load(&files, None).await.unwrap();
    assert_eq!(first.fingerprint, load(&files, None).await.unwrap().fingerprint);

    std::fs::write(folder.path().join("token"), "second\n").unwrap();

    assert_ne!(first.fingerprint, load(&files, None).await.unwrap().fingerprint);
    assert_eq!(first.config.auth_info.token.unwrap().expose_secret(), "first");
}

#[tokio::test]
async fn a_file_cut_before_its_user_is_refused() {
    let text = kubeconfig("token: t");
    let (_folder, files) = written(&text[..text.find("users:").unwrap()]);
    assert!(refusal(&files, None).await.contains("the user \"u\", which is not defined"));
}

#[tokio::test]
async fn a_token_tells_its_own_life() {
    let claims = URL_SAFE_NO_PAD.encode(r#"{"iat":1000,"exp":1600}"#);
    let (_folder, files) = written(&kubeconfig(&format!("token: e30.{claims}.c2ln")));
    let loaded = load(&files, None).await.unwrap();
    assert_eq!((loaded.issued.unwrap().as_second(), loaded.expires.unwrap().as_second()), (1000, 1600));
}

#[test]
fn the_alert_window_is_an_hour_or_a_quarter_of_a_short_life() {
    let at = |second| Timestamp::from_second(second).unwrap();
    assert_eq!(alert_window(Some(at(0)), at(86_400)), Duration::from_secs(3600));
    assert_eq!(alert_window(Some(at(0)), at(600)), Duration::from_secs(150));
    assert_eq!(alert_window(None, at(600)), Duration::from_secs(3600));
}

#[tokio::test]
async fn a_failing_plugin_is_named_and_its_output_is_not() {
    let plugin = "exec: {apiVersion: client.authentication.k8s.io/v1, command: sh, args: [-c, 'echo hunter2; exit 3']}";
    let (_folder, files) = written(&kubeconfig(plugin).replace("http:", "https:"));
    let config = load(&files, None).await.unwrap().config;
    let message = format!("{:?}", client(config, &ServerClock::default()).err().expect("it must be refused"));
    assert!(message.contains("plugin sh failed") && !message.contains("hunter2"), "{message}");
}
