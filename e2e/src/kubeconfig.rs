//! A kubeconfig as a value, so that a test can write a variant of one.

use std::io::Write;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use xshell::{Shell, cmd};

use crate::cluster::cluster;
use crate::process::run;

/// One context with its cluster and user. It has no `Debug`, so that no assertion prints it.
#[derive(Clone)]
pub struct Kubeconfig(pub Value);

impl Kubeconfig {
    pub fn read(path: &Path) -> Self {
        Self::read_with(&cluster().kubectl, path)
    }

    pub fn read_with(kubectl: &Path, path: &Path) -> Self {
        let sh = Shell::new().unwrap();
        let json = cmd!(sh, "{kubectl} --kubeconfig {path} config view --raw --minify --flatten -o json").read();
        Self(serde_json::from_str(&json.unwrap()).unwrap())
    }

    /// Replaces `path` by a rename.
    pub fn write(&self, path: &Path) {
        let mut file = tempfile::NamedTempFile::new_in(std::path::absolute(path).unwrap().parent().unwrap()).unwrap();
        file.write_all(self.text().as_bytes()).unwrap();
        file.persist(path).unwrap();
    }

    pub fn text(&self) -> String {
        format!("{:#}\n", self.0)
    }

    pub fn server(&self) -> String {
        self.0["clusters"][0]["cluster"]["server"].as_str().unwrap().to_owned()
    }

    /// The certificate authority, as PEM.
    pub fn authority(&self) -> Vec<u8> {
        let data = self.0["clusters"][0]["cluster"]["certificate-authority-data"].as_str();
        STANDARD.decode(data.expect("the kubeconfig names a certificate authority")).unwrap()
    }

    pub fn token(&self) -> String {
        self.0["users"][0]["user"]["token"].as_str().expect("the kubeconfig has a token").to_owned()
    }

    pub fn claims(&self) -> Value {
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(self.token().split('.').nth(1).unwrap()).unwrap()).unwrap()
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with_user(json!({"token": token}))
    }

    pub fn with_user(&self, user: Value) -> Self {
        let mut copy = self.clone();
        copy.0["users"][0]["user"] = user;
        copy
    }

    pub fn with_server(&self, url: &str, authority: &[u8]) -> Self {
        let mut copy = self.clone();
        copy.0["clusters"][0]["cluster"] =
            json!({"server": url, "certificate-authority-data": STANDARD.encode(authority)});
        copy
    }

    /// Whether the server knows who this is.
    pub fn is_accepted(&self) -> bool {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, self.text()).unwrap();
        run(cluster().kubectl_as(file.path()).args(["get", "--raw", "/api"]), b"").code == Some(0)
    }
}
