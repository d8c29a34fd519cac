//! `hosts.json`: each git host's API, and the token for it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use knotless_host::address::Address;
use knotless_host::paths;
use secrecy::SecretString;
use serde::Deserialize;

use crate::git::Remote;
use crate::http;
use crate::private_json::PrivateJson;

const EXPECTED: &str = "expected {HOST: {\"kind\": \"gitea\", \"github\" or \"gitlab\", \"api\": \"https://...\", \
    \"token\": \"...\"}}, the address without a password and the token one word";

pub struct HostsFile(PrivateJson);

#[derive(Deserialize)]
#[serde(try_from = "Written")]
pub struct Host {
    pub kind: Kind,
    pub api: String,
    pub token: SecretString,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    kind: String,
    api: String,
    token: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Gitea,
    GitHub,
    GitLab,
}

impl TryFrom<Written> for Host {
    type Error = &'static str;

    fn try_from(Written { kind, api, token }: Written) -> Result<Self, Self::Error> {
        let kind = match &*kind.trim().to_ascii_lowercase() {
            "gitea" | "forgejo" => Kind::Gitea,
            "github" => Kind::GitHub,
            "gitlab" => Kind::GitLab,
            _ => return Err("kind"),
        };
        let token =
            Some(token.trim()).filter(|token| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()));
        Ok(Self { kind, api: http::base_url(&api).map_err(|_| "api")?, token: token.ok_or("token")?.into() })
    }
}

impl HostsFile {
    pub fn new(given: Option<PathBuf>) -> Self {
        Self(PrivateJson { name: "hosts", given, default: paths::HOSTS, expected: EXPECTED })
    }

    pub fn of(&self, repository: &Remote) -> Result<Option<Host>> {
        let mut hosts = self.read()?;
        Ok(keys_of(repository).iter().find_map(|key| hosts.remove(key)))
    }

    /// Fails on a file that cannot be used, and gives the hosts that no repository is on, each with a warning.
    pub fn unused(&self, watched: &[Remote]) -> Result<Vec<(Host, String)>> {
        let keys: Vec<_> = watched.iter().flat_map(keys_of).collect();
        let warn = |(key, host): (String, Host)| {
            // In a file of the wrong shape a key could be anything.
            let is_a_name = key.contains('.') && key.chars().all(|c| c.is_ascii_alphanumeric() || ".-:".contains(c));
            let shown = if is_a_name { &key } else { "a key that is no host's name" };
            (host, format!("{} has {shown}, where no watched repository is", self.0.path().display()))
        };
        Ok(self.read()?.into_iter().filter(|(key, _)| !keys.contains(key)).map(warn).collect())
    }

    fn read(&self) -> Result<BTreeMap<String, Host>> {
        Ok(self.0.read()?.into_iter().map(|(key, host)| (key.trim().to_ascii_lowercase(), host)).collect())
    }
}

/// The more exact first.
fn keys_of(repository: &Remote) -> Vec<String> {
    let shown = repository.to_string().to_ascii_lowercase();
    let Address { host, port, .. } = Address::parse(&shown);
    let keys = port.map(|port| format!("{host}:{port}")).into_iter().chain([host.to_owned()]);
    keys.filter(|_| !host.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn api_for(file: &str, repository: &str) -> Result<Option<String>> {
        let mut written = tempfile::NamedTempFile::new().unwrap();
        written.write_all(file.as_bytes()).unwrap();
        let host = HostsFile::new(Some(written.path().to_owned())).of(&Remote::new(repository).unwrap())?;
        Ok(host.map(|host| host.api))
    }

    #[test]
    fn a_host_is_found_with_its_port_or_without() {
        let file = r#"{"Git.example.org": {"kind": "gitea", "api": "https://a/", "token": "t"},
            "git.example.org:2222": {"kind": "GitLab", "api": "https://b", "token": "t\n"}}"#;

        for (repository, api) in [
            ("git@git.example.org:a/b.git", Some("https://a")),
            ("https://git.example.org:3000/a/b", Some("https://a")),
            ("ssh://git@git.example.org:2222/a/b", Some("https://b")),
            ("https://example.org/a/b", None),
            ("/srv/git.example.org", None),
        ] {
            assert_eq!(api_for(file, repository).unwrap().as_deref(), api, "{repository}");
        }
    }

    #[test]
    fn a_fault_is_told_by_its_line_and_never_quoted() {
        for entry in [
            r#""kind": "hunter2", "api": "https://a", "token": "t""#,
            r#""kind": "gitea", "api": "https://ada:hunter2@a", "token": "t""#,
            r#""kind": "gitea", "api": "https://a", "token": "hunter2 x""#,
            r#""kind": "gitea", "api": "https://a", "hunter2": "t""#,
        ] {
            let error = api_for(&format!("{{\n\"h\": {{{entry}}}}}"), "https://h/a/b").unwrap_err().to_string();
            assert!(
                error.contains("line 2") && error.contains("expected {HOST") && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
