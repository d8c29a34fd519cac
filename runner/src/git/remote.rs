//! A repository's address, which may hold a password.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use knotless_host::address::{Address, Transport, credentials};

use crate::util;

/// Displays without credentials. That form also names the repository in the runner's state.
#[derive(Clone)]
pub struct Remote {
    url: String,
    shown: String,
}

impl Remote {
    pub fn new(given: &str) -> Result<Self> {
        if given.is_empty() || given.starts_with('-') || given.contains(char::is_control) {
            bail!("{:?} is not a repository's path or URL", given.replacen(credentials(given), "", 1));
        }

        let url = match Address::parse(given).transport {
            Transport::Path => {
                std::path::absolute(given)?.components().collect::<PathBuf>().to_string_lossy().into_owned()
            }
            _ => given.to_owned(),
        };
        Ok(Self { shown: url.replacen(credentials(&url), "", 1).trim_end_matches('/').to_owned(), url })
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }

    /// For git's messages, which may repeat the URL.
    pub(super) fn redact(&self, message: &str) -> String {
        let credentials = credentials(&self.url);
        if credentials.is_empty() { message.to_owned() } else { message.replace(credentials, "") }
    }

    /// Whether `key`, from a file or a command line, means this repository.
    pub fn is_named(&self, key: &str) -> bool {
        let same_folder = |other: &Self| self.git_dir().is_some_and(|dir| other.git_dir() == Some(dir));
        self.shown.strip_prefix("knotless://") == Some(key)
            || Self::new(key).is_ok_and(|other| other.shown == self.shown || same_folder(&other))
    }

    /// The same, or most likely so: with or without `.git`, or over another protocol. Nothing is granted by this.
    pub fn resembles(&self, key: &str) -> bool {
        let place = |remote: &Self| {
            let Address { host, path, .. } = Address::parse(&remote.shown);
            (host.to_ascii_lowercase(), path.trim_end_matches(".git").trim_matches('/').to_owned())
        };
        self.is_named(key) || Self::new(key).is_ok_and(|other| place(&other) == place(self))
    }

    /// For an address that begins with `./` or `../`. `None` if that leads above the host's root.
    pub fn join(&self, relative: &str) -> Option<Self> {
        let path = Address::parse(&self.shown).path;
        let mut parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
        for part in relative.split('/') {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()?),
                part => parts.push(part),
            }
        }
        let root = if path.starts_with('/') { "/" } else { "" };
        let shown = format!("{}{root}{}", self.shown.strip_suffix(path)?, parts.join("/"));
        Some(Self { url: shown.replacen("://", &format!("://{}", credentials(&self.url)), 1), shown })
    }

    /// `owner/name`.
    pub fn slug(&self) -> String {
        let Address { host, path, .. } = Address::parse(self.shown.trim_end_matches(".git"));
        // A host stands in for a missing owner.
        let mut parts: Vec<_> = path.rsplit('/').chain([host]).filter(|part| !part.is_empty()).take(2).collect();
        parts.reverse();
        parts.join("/")
    }

    /// By its address, so also while the folder is missing.
    pub fn is_local(&self) -> bool {
        Address::parse(&self.url).local_path().is_some()
    }

    /// Where its refs and objects are, if that is on this machine.
    pub fn git_dir(&self) -> Option<PathBuf> {
        let path = Path::new(Address::parse(&self.url).local_path()?);
        let candidates = [path.join(".git"), path.to_owned()];
        let found = candidates.into_iter().find(|dir| dir.is_absolute() && dir.join("objects").is_dir());
        found?.canonicalize().ok()
    }

    /// Changes whenever a local repository's refs do, and costs no process.
    pub fn fingerprint(&self) -> Option<u64> {
        fn visit(path: &Path, hasher: &mut DefaultHasher) {
            let Ok(metadata) = path.metadata() else { return };
            (path, metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()).hash(hasher);
            if metadata.is_dir() {
                util::entries(path).for_each(|child| visit(&child, hasher));
            }
        }
        let (dir, mut hasher) = (self.git_dir()?, DefaultHasher::new());
        ["HEAD", "packed-refs", "refs", "reftable"].iter().for_each(|name| visit(&dir.join(name), &mut hasher));
        Some(hasher.finish())
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remote(url: &str) -> Remote {
        Remote::new(url).unwrap()
    }

    #[test]
    fn a_password_or_a_token_is_never_shown() {
        assert_eq!(remote("https://ada:p@ss@example.org/a/b.git").to_string(), "https://example.org/a/b.git");
        assert_eq!(
            remote("https://token@example.org/b").redact("no https://token@example.org"),
            "no https://example.org"
        );
        assert_eq!(remote("ssh://git@example.org/b").to_string(), "ssh://git@example.org/b");
    }

    #[test]
    fn every_kind_of_address_gives_an_owner_and_a_name() {
        for url in ["git@example.org:ada/app.git", "knotless://ada/app", "/srv/ada/app/.git", "https://x/ada/app.git/"]
        {
            assert_eq!(remote(url).slug(), "ada/app", "{url}");
        }
    }

    #[test]
    fn without_an_owner_the_host_stands_in() {
        for url in ["ssh://git@example.org:2222/app.git", "git@example.org:app", "https://example.org/app"] {
            assert_eq!(remote(url).slug(), "example.org/app", "{url}");
        }
    }

    #[test]
    fn a_refused_address_is_quoted_without_its_password() {
        let error = Remote::new("https://ada:hunter2@example.org/a.git\r").err().unwrap().to_string();
        assert_eq!(error, r#""https://example.org/a.git\r" is not a repository's path or URL"#);
    }

    #[test]
    fn a_relative_address_keeps_the_host_and_the_password_and_stays_under_the_root() {
        let join = |url: &str, relative| remote(url).join(relative).map(|joined| (joined.url, joined.shown));
        let (url, shown) = join("https://ada:pa/ss@example.org/a/app.git/", "../lib.git").unwrap();
        assert_eq!([url, shown], ["https://ada:pa/ss@example.org/a/lib.git", "https://example.org/a/lib.git"]);
        assert_eq!(join("git@example.org:a/app", "../../b/lib").unwrap().0, "git@example.org:b/lib");
        assert_eq!(join("/srv/app.git", "./lib").unwrap().0, "/srv/app.git/lib");
        assert_eq!(join("https://example.org/a/app", "../../../example.net/lib"), None);
    }

    #[test]
    fn an_option_is_not_an_address() {
        assert!(Remote::new("--upload-pack=x").is_err());
    }

    #[test]
    fn a_hosted_repository_answers_to_its_short_name() {
        assert!(remote("knotless://ada/app").is_named("ada/app"));
        assert!(!remote("https://example.org/ada/app").is_named("ada/app"));
    }
}
