//! Why a kubeconfig could not be loaded, in words that hold none of its credentials.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use kube::config::{KubeconfigError, LoadDataError};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read the kubeconfig {}: {}", path.display(), plain(cause))]
    File { path: PathBuf, cause: io::Error },
    #[error(
        "cannot parse the kubeconfig {}{}: not YAML in the shape of a kubeconfig (not quoted, as it may hold a credential)",
        path.display(),
        line.map(|line| format!(", line {line}")).unwrap_or_default()
    )]
    Syntax { path: PathBuf, line: Option<u64> },
    /// `wanted` is `None` where no context was asked for and the file has no current one.
    #[error("the kubeconfig {} has {}", list(files), lacks(wanted.as_deref(), known))]
    Context { files: Vec<PathBuf>, wanted: Option<String>, known: Vec<String> },
    #[error("cannot use the kubeconfig {}: {cause}", list(files))]
    Unusable { files: Vec<PathBuf>, cause: String },
}

impl LoadError {
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::File { cause, .. } if cause.kind() == ErrorKind::NotFound)
    }
}

fn list(files: &[PathBuf]) -> String {
    files.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(":")
}

fn lacks(wanted: Option<&str>, known: &[String]) -> String {
    let lacks = wanted.map_or("no current context".into(), |name| format!("no context {name:?}"));
    let known: Vec<_> = known.iter().map(|name| name.escape_debug().to_string()).collect();
    if known.is_empty() { format!("{lacks}; it defines none") } else { format!("{lacks}; it has {}", known.join(", ")) }
}

pub(super) fn plain(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::NotFound => "no such file".into(),
        ErrorKind::PermissionDenied => "permission denied".into(),
        ErrorKind::IsADirectory => "it is a folder".into(),
        _ => error.to_string(),
    }
}

pub(super) fn cause(error: &KubeconfigError) -> String {
    let data = |key: &str, error: &LoadDataError| match error {
        LoadDataError::DecodeBase64(_) => format!("its {key}-data is not base64"),
        LoadDataError::ReadFile(cause, path) => format!("cannot read its {key} {}: {}", path.display(), plain(cause)),
        LoadDataError::NoBase64DataOrFile => format!("its {key} is missing"),
    };
    match error {
        KubeconfigError::Parse(_) => "it is not a kubeconfig".into(),
        KubeconfigError::LoadClusterOfContext(name) => format!("the cluster {name:?} is not defined"),
        KubeconfigError::LoadCertificateAuthority(error) => data("certificate-authority", error),
        KubeconfigError::LoadClientCertificate(error) => data("client-certificate", error),
        KubeconfigError::LoadClientKey(error) => data("client-key", error),
        KubeconfigError::ParseCertificates(_) => "its certificate-authority is not PEM".into(),
        other => other.to_string(),
    }
}
