//! Where a commit may send the runner for a submodule. A commit chooses the address, and the runner's key fetches it.

use std::net::Ipv6Addr;
use std::str::FromStr;

use globset::{GlobBuilder, GlobMatcher};
use knotless_core::text;
use knotless_host::address::{Address, Transport, credentials};

use crate::git::Remote;

pub struct Allowed {
    pub watched: Vec<Remote>,
    pub patterns: Vec<AddressPattern>,
}

/// One `--allow-submodule`. Its `*` stands for any text, but one in the host does not reach into the path.
#[derive(Clone)]
pub struct AddressPattern {
    whole: GlobMatcher,
    /// For what comes before the path, unless the pattern is all path.
    front: Option<GlobMatcher>,
    /// Only such a one allows a folder of this machine, or a remote helper.
    names_its_start: bool,
}

impl Allowed {
    /// What to fetch for an address in the `.gitmodules` of `parent`.
    pub fn remote(&self, parent: &Remote, address: &str) -> Result<Remote, String> {
        let shown = text::line(&address.replacen(credentials(address), "", 1), 300);
        let is_relative = address.starts_with("./") || address.starts_with("../");
        let remote = match Address::parse(address).transport {
            _ if is_relative => parent.join(address).ok_or(format!("{shown} leads above the root of {parent}"))?,
            Transport::Path if !address.starts_with('/') => {
                return Err(format!("{shown} is no address; a relative one begins with ./ or ../"));
            }
            // Without its credentials, so that what is judged is exactly what is fetched.
            _ => Remote::new(&address.replacen(credentials(address), "", 1)).map_err(|error| error.to_string())?,
        };
        let name = remote.to_string();

        // The runner's own address for it, whose protocol it has a key for.
        let same = self.watched.iter().find(|watched| watched.is_named(&name));
        if let Some(watched) = same.or_else(|| self.watched.iter().find(|watched| watched.resembles(&name))) {
            return Ok(watched.clone());
        }
        let name_shown = text::line(&name, 300);
        if !is_plain(&name) {
            return Err(format!(
                "{name_shown} has .., a space, or one of []%?#\\, so no --allow-submodule can vouch for it"
            ));
        }
        match self.patterns.iter().any(|pattern| pattern.matches(&name)) {
            true => Ok(remote),
            false => Err(format!(
                "{name_shown} is no watched repository, and no --allow-submodule of the runner's matches it"
            )),
        }
    }
}

/// Whether git, ssh and a server all take it to lead where it seems to.
fn is_plain(address: &str) -> bool {
    !address.contains(|c: char| c.is_whitespace() || c.is_control() || "%?#\\".contains(c))
        && address.split(['/', ':']).all(|part| part != "..")
        && credentials(address).is_empty()
        // Of `[a].b` git takes `a` for the host.
        && front(address).split_once(']').is_none_or(|(_, after)| after.is_empty() || after.starts_with(':') && !after.contains('@'))
        && front(address).split_once('[').is_none_or(|(before, host)| {
            (before.is_empty() || before.ends_with(['/', '@'])) && host.split(']').next().is_some_and(|host| host.parse::<Ipv6Addr>().is_ok())
        })
}

impl AddressPattern {
    fn matches(&self, address: &str) -> bool {
        let is_remote = matches!(Address::parse(address).transport, Transport::Ssh | Transport::Network);
        (is_remote || self.names_its_start)
            && [address.to_owned(), format!("{address}.git")]
                .iter()
                .any(|form| self.whole.is_match(form) || self.whole.is_match(form.trim_end_matches(".git")))
            && self.front.as_ref().is_none_or(|pattern| pattern.is_match(front(address)))
    }
}

fn front(address: &str) -> &str {
    address.strip_suffix(Address::parse(address).path).unwrap_or(address)
}

impl FromStr for AddressPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_end_matches('/');
        let is_address = Address::parse(text).transport != Transport::Path || text.starts_with('/') || text == "*";
        let lacks_path = front(text) == text && !text.ends_with('*');
        if !is_address || lacks_path || !is_plain(text) {
            return Err("expected an address with no password, in which * stands for any text, such as https://example.org/team/*".to_owned());
        }
        let glob = |text: &str| {
            let literal: Vec<_> = text.split('*').map(globset::escape).collect();
            let mut pattern = literal.join("*");
            while pattern.contains("**") {
                pattern = pattern.replace("**", "*");
            }
            GlobBuilder::new(&pattern).build().map(|glob| glob.compile_matcher()).map_err(|error| error.to_string())
        };
        let front = Some(front(text)).filter(|front| !front.is_empty());
        Ok(Self { whole: glob(text)?, front: front.map(glob).transpose()?, names_its_start: !text.starts_with('*') })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const APP: &str = "git@example.org:team/app.git";

    fn fetched(patterns: &[&str], address: &str) -> Result<String, String> {
        let watched = [APP, "git@example.org:team/lib.git"].map(|url| Remote::new(url).unwrap()).to_vec();
        let allowed = Allowed { watched, patterns: patterns.iter().map(|text| text.parse().unwrap()).collect() };
        allowed.remote(&Remote::new(APP).unwrap(), address).map(|remote| remote.to_string())
    }

    #[test]
    fn a_watched_repository_is_fetched_by_the_runners_own_address_however_a_commit_writes_it() {
        for address in ["../lib.git", "../lib", "https://example.org/team/lib", "ssh://root@example.org:1/team/lib.git"]
        {
            assert_eq!(fetched(&[], address).unwrap(), "git@example.org:team/lib.git", "{address}");
        }
    }

    #[test]
    fn any_other_needs_the_flag_even_on_the_same_host() {
        assert!(fetched(&[], "../other.git").unwrap_err().contains("--allow-submodule"));
        assert_eq!(fetched(&["git@example.org:team/*"], "../other.git").unwrap(), "git@example.org:team/other.git");
    }

    #[test]
    fn a_pattern_matches_with_or_without_dot_git_and_across_folders() {
        for (pattern, address) in [
            ("https://example.net/a/b", "https://example.net/a/b.git"),
            ("https://example.net/a/b.git", "https://example.net/a/b/"),
            ("https://example.net/**", "https://example.net/a/b/c"),
            ("https://*", "https://example.net/a"),
            ("*", "git@example.net:a"),
            ("ssh://git@[::1]:22/*", "ssh://git@[::1]:22/a"),
        ] {
            assert!(fetched(&[pattern], address).is_ok(), "{pattern} {address}");
        }
    }

    #[test]
    fn an_address_that_only_looks_like_the_pattern_is_refused() {
        for address in [
            "https://example.com/.example.net/team/a",
            "https://example.com#.example.net/team/a",
            "https://git.example.net/team/../secret/a",
            "https://git.example.net/team/%2e%2e/secret/a",
            "https://git.example.net@example.com/team/a",
            "../../../example.com/a",
            "lib",
            "-oProxyCommand=x",
        ] {
            assert!(fetched(&["https://*.example.net/team/*"], address).is_err(), "{address}");
        }
    }

    #[test]
    fn brackets_cannot_put_another_host_in_front() {
        for address in ["ssh://git@[example.com].example.net/a", "ssh://git@[example.com]:1.example.net/a"] {
            assert!(fetched(&["ssh://git@*.example.net/*"], address).is_err(), "{address}");
        }
    }

    #[test]
    fn a_commits_own_credentials_are_neither_used_nor_shown() {
        let address = "https://example.com:x/hunter2@example.net/a";
        assert_eq!(fetched(&["https://example.net/*"], address).unwrap(), "https://example.net/a");
        assert!(!fetched(&[], address).unwrap_err().contains("hunter2"));
    }

    #[test]
    fn a_folder_or_a_helper_is_allowed_only_by_a_pattern_that_names_it() {
        for address in ["/var/lib/a.git", "file:///var/lib/a.git", "ext::sh"] {
            assert!(fetched(&["*"], address).is_err(), "{address}");
        }
        assert!(fetched(&["/srv/git/*"], "/srv/git/a.git").is_ok());
        assert!(fetched(&["/srv/git/*"], "/srv/git/../a.git").is_err());
    }

    #[test]
    fn a_pattern_that_is_no_address_is_refused() {
        for text in ["", "example.org/team/*", "https://*.example.org/", "https://ada:secret@example.org/*"] {
            assert!(text.parse::<AddressPattern>().is_err(), "{text}");
        }
    }
}
