//! Reading a kubeconfig, and making a client of it, without ever quoting a credential.

mod client;
mod clock;
mod error;
mod life;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};

pub use client::{client, describe};
pub use clock::ServerClock;
pub use error::LoadError;
pub use life::alert_window;

/// A kubeconfig is a few KiB. This stops a wrong path, such as a device's, from filling memory.
const MAX_BYTES: u64 = 16 << 20;

/// One context of a kubeconfig, with every file that it names already read.
#[derive(Clone)]
pub struct Loaded {
    pub config: kube::Config,
    /// The context's cluster, as the file wrote it.
    pub cluster: Cluster,
    /// Only if the context names one.
    pub namespace: Option<String>,
    /// The token's `exp` or the client certificate's end. An opaque token or a plugin tells neither.
    pub expires: Option<Timestamp>,
    pub issued: Option<Timestamp>,
    /// Changes when the server or the credential does.
    pub fingerprint: String,
}

/// Merges `files` as kubectl does: the first to set a thing wins, and a missing one is passed over unless all are.
pub async fn load(files: &[PathBuf], context: Option<&str>) -> Result<Loaded, LoadError> {
    let (merged, read) = merge(files)?;
    choose(merged, read, context).await
}

/// As [`load`], for a kubeconfig that is not in a file. Errors call it `name`.
pub async fn parse(text: &str, name: &str, context: Option<&str>) -> Result<Loaded, LoadError> {
    let parsed = Kubeconfig::from_yaml(text.trim_start_matches('\u{feff}'));
    choose(parsed.map_err(|error| unreadable(Path::new(name), error))?, vec![name.into()], context).await
}

/// For a `--namespace` flag.
pub fn namespace(text: &str) -> Result<String, String> {
    let plain = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    match plain && (1..=63).contains(&text.len()) && text.trim_matches('-') == text {
        true => Ok(text.to_owned()),
        false => Err("a namespace is 1 to 63 lower-case letters, digits and inner dashes".to_owned()),
    }
}

async fn choose(merged: Kubeconfig, read: Vec<PathBuf>, context: Option<&str>) -> Result<Loaded, LoadError> {
    let known = || merged.contexts.iter().map(|named| named.name.clone()).collect();
    let wanted = context.or(merged.current_context.as_deref()).filter(|name| !name.is_empty());
    let found = merged.contexts.iter().find(|named| Some(named.name.as_str()) == wanted);
    let Some((name, chosen)) = found.and_then(|named| Some((named.name.clone(), named.context.clone()?))) else {
        return Err(LoadError::Context { files: read, wanted: wanted.map(str::to_owned), known: known() });
    };
    let unusable = |cause: String| LoadError::Unusable { files: read.clone(), cause };
    // kube would go on with no credential, and the server's 401 would then read as an expired token.
    if let Some(user) = chosen.user.as_ref().filter(|user| !user.is_empty())
        && !merged.auth_infos.iter().any(|named| &named.name == user)
    {
        return Err(unusable(format!("the context {name:?} names the user {user:?}, which is not defined")));
    }

    let cluster = merged.clusters.iter().find(|named| named.name == chosen.cluster);
    let cluster = cluster.and_then(|named| named.cluster.clone()).unwrap_or_default();
    let options = KubeConfigOptions { context: Some(name), ..KubeConfigOptions::default() };
    let mut config =
        kube::Config::from_custom_kubeconfig(merged, &options).await.map_err(|error| unusable(error::cause(&error)))?;
    if !matches!(config.cluster_url.scheme_str(), Some("https" | "http")) {
        return Err(unusable("the server's address does not start with https://".into()));
    }
    inline_files(&mut config.auth_info).map_err(unusable)?;

    let (issued, expires) = life::of(&config.auth_info);
    let namespace = chosen.namespace.filter(|namespace| !namespace.is_empty());
    Ok(Loaded { fingerprint: fingerprint(&config), config, cluster, namespace, expires, issued })
}

fn merge(files: &[PathBuf]) -> Result<(Kubeconfig, Vec<PathBuf>), LoadError> {
    let (mut merged, mut read, mut missing) = (Kubeconfig::default(), Vec::new(), None);
    for path in files.iter().filter(|path| !path.as_os_str().is_empty()) {
        match read_one(path) {
            Ok(next) => {
                read.push(path.clone());
                let unusable = |error| LoadError::Unusable { files: read.clone(), cause: error::cause(&error) };
                merged = merged.merge(next).map_err(unusable)?;
            }
            Err(error) if error.is_missing() => missing = missing.or(Some(error)),
            Err(error) => return Err(error),
        }
    }
    if read.is_empty() {
        return Err(missing.unwrap_or(LoadError::File { path: PathBuf::new(), cause: ErrorKind::NotFound.into() }));
    }
    Ok((merged, read))
}

/// One file as it is written, with no context chosen.
pub fn read_one(path: &Path) -> Result<Kubeconfig, LoadError> {
    check_size(path).map_err(|cause| LoadError::File { path: path.to_owned(), cause })?;
    Kubeconfig::read_from(path).map_err(|error| unreadable(path, error))
}

fn unreadable(path: &Path, error: KubeconfigError) -> LoadError {
    match error {
        KubeconfigError::ReadConfig(cause, _) => LoadError::File { path: path.to_owned(), cause },
        // The parser's own message quotes the source.
        KubeconfigError::Parse(error) => {
            LoadError::Syntax { path: path.to_owned(), line: error.location().map(|location| location.line()) }
        }
        other => LoadError::Unusable { files: vec![path.to_owned()], cause: error::cause(&other) },
    }
}

fn check_size(path: &Path) -> io::Result<()> {
    use std::os::unix::fs::FileTypeExt;
    let metadata = path.metadata()?;
    // `KUBECONFIG=/dev/null` is a common way to say "none".
    if metadata.file_type().is_char_device() && path != Path::new("/dev/null") {
        return Err(io::Error::other("it is a device"));
    }
    if metadata.len() > MAX_BYTES {
        return Err(io::Error::other("it is larger than 16 MiB"));
    }
    Ok(())
}

/// Reads the credential's files now, so that its life and fingerprint describe just what the client will send.
fn inline_files(user: &mut AuthInfo) -> Result<(), String> {
    let read = |key: &str, path: String| {
        check_size(Path::new(&path))
            .and_then(|()| std::fs::read(&path))
            .map_err(|cause| format!("cannot read its {key} {path}: {}", error::plain(&cause)))
    };
    if let Some(path) = user.token_file.take() {
        user.token = Some(String::from_utf8_lossy(&read("tokenFile", path)?).into_owned().into());
    }
    if let Some(token) = &user.token {
        let token = token.expose_secret().trim_start_matches('\u{feff}').trim();
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("its token holds a space, a line break or another character that a token cannot".into());
        }
        if token.is_empty() && user.exec.is_none() && user.client_key.is_none() && user.client_key_data.is_none() {
            return Err("its token is empty".into());
        }
        user.token = (!token.is_empty()).then(|| token.into());
    }
    if let Some(path) = user.client_certificate.take().filter(|_| user.client_certificate_data.is_none()) {
        user.client_certificate_data = Some(STANDARD.encode(read("client-certificate", path)?));
    }
    if let Some(path) = user.client_key.take().filter(|_| user.client_key_data.is_none()) {
        user.client_key_data = Some(STANDARD.encode(read("client-key", path)?).into());
    }
    Ok(())
}

fn fingerprint(config: &kube::Config) -> String {
    let all = serde_json::json!([
        config.cluster_url.to_string(),
        config.proxy_url.as_ref().map(ToString::to_string),
        config.tls_server_name,
        config.accept_invalid_certs,
        config.root_cert,
        config.auth_info,
    ]);
    hex::encode(&Sha256::digest(all.to_string())[..16])
}
