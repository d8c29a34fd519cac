//! A repository's address, read by git's own rules.

#[derive(Debug, PartialEq, Eq)]
pub struct Address<'a> {
    pub transport: Transport<'a>,
    /// Without its user, its port or brackets. Empty for a local repository.
    pub host: &'a str,
    pub port: Option<u16>,
    pub path: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport<'a> {
    /// A plain path.
    Path,
    /// A `file://` URL.
    File,
    Ssh,
    /// Another protocol that git has built in.
    Network,
    /// Through the program `git-remote-NAME`.
    Helper(&'a str),
}

impl<'a> Address<'a> {
    pub fn parse(text: &'a str) -> Self {
        if let Some((helper, rest)) = text.split_once("::").filter(|(helper, _)| is_scheme(helper)) {
            return Self { transport: Transport::Helper(helper), ..Self::parse_plain(rest) };
        }
        Self::parse_plain(text)
    }

    /// Where it is on this machine, if it is.
    pub fn local_path(&self) -> Option<&'a str> {
        matches!(self.transport, Transport::Path | Transport::File).then_some(self.path)
    }

    fn parse_plain(text: &'a str) -> Self {
        match text.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) {
            Some(("file", path)) => Self { transport: Transport::File, host: "", port: None, path },
            Some(("http" | "https" | "git" | "ftp" | "ftps", rest)) => Self::url(Transport::Network, rest),
            Some(("ssh" | "git+ssh" | "ssh+git", rest)) => Self::url(Transport::Ssh, rest),
            Some((helper, rest)) => Self::url(Transport::Helper(helper), rest),
            // A colon before any slash makes `[USER@]HOST:PATH`.
            None if text.split('/').next().is_some_and(|first| first.contains(':')) => {
                let user = text.split_once('@').filter(|(user, _)| !user.contains(['/', ':']));
                let (host, path) = split_host(user.map_or(text, |(_, rest)| rest));
                Self { transport: Transport::Ssh, host, port: None, path }
            }
            None => Self { transport: Transport::Path, host: "", port: None, path: text },
        }
    }

    fn url(transport: Transport<'a>, after_scheme: &'a str) -> Self {
        let (authority, path) = after_scheme.split_at(after_scheme.find('/').unwrap_or(after_scheme.len()));
        let (host, port) = split_host(authority.rsplit('@').next().unwrap_or_default());
        Self { transport, host, port: port.parse().ok(), path }
    }
}

fn is_scheme(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}

/// The host in `HOST[:...]`, and what follows its colon.
fn split_host(text: &str) -> (&str, &str) {
    match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, after)) => (host, after.strip_prefix(':').unwrap_or(after)),
        None => text.split_once(':').unwrap_or((text, "")),
    }
}

/// The `user:password@` of a URL, or nothing. Over HTTP a user alone is often a token; over ssh it is not.
pub fn credentials(url: &str) -> &str {
    let Some((scheme, rest)) = url.split_once("://") else { return "" };
    let authority = rest.split('/').next().unwrap_or_default();
    let first = authority.split('@').next().unwrap_or_default();
    let has_password = !first.starts_with('[')
        && first.split_once(':').is_some_and(|(_, after)| first != authority || after.parse::<u16>().is_err());
    // A careless password may hold `@` or `/`, and a path's part may begin with `@`.
    let end = match has_password {
        true => rest.rmatch_indices('@').map(|(at, _)| at).find(|at| !rest[..*at].ends_with('/')),
        false => authority.rfind('@').filter(|at| scheme.contains("http") || authority[..*at].contains(':')),
    };
    end.map_or("", |at| &rest[..=at])
}

#[cfg(test)]
mod tests {
    use super::Transport::{File, Helper, Path, Ssh};
    use super::*;

    fn parts(text: &str) -> (Transport<'_>, &str, Option<u16>, &str) {
        let Address { transport, host, port, path } = Address::parse(text);
        (transport, host, port, path)
    }

    #[test]
    fn an_ssh_url_gives_its_host_and_port() {
        assert_eq!(parts("ssh://git@example.org/app.git"), (Ssh, "example.org", None, "/app.git"));
        assert_eq!(parts("ssh://example.org:2222/a@b.git"), (Ssh, "example.org", Some(2222), "/a@b.git"));
        assert_eq!(parts("ssh://git@[::1]:2222/app.git"), (Ssh, "::1", Some(2222), "/app.git"));
    }

    #[test]
    fn the_scp_form_is_ssh_and_has_no_port() {
        assert_eq!(parts("git@example.org:2222/app.git"), (Ssh, "example.org", None, "2222/app.git"));
        assert_eq!(parts("example.org:a@b.git"), (Ssh, "example.org", None, "a@b.git"));
    }

    #[test]
    fn an_unknown_scheme_names_a_remote_helper() {
        assert_eq!(parts("knotless://ada/app"), (Helper("knotless"), "ada", None, "/app"));
        assert_eq!(parts("gcrypt::ssh://example.org/app"), (Helper("gcrypt"), "example.org", None, "/app"));
    }

    #[test]
    fn a_path_is_local_even_with_a_colon_in_it() {
        assert_eq!(parts("/srv/a:b.git"), (Path, "", None, "/srv/a:b.git"));
        assert_eq!(parts("file:///srv/app.git"), (File, "", None, "/srv/app.git"));
    }

    #[test]
    fn a_password_is_found_whatever_it_holds() {
        for password in ["secret", "1234", "p@ss", "pa/ss", "p@ss/word"] {
            let url = format!("https://ada:{password}@example.org:8443/@ada/app.git");
            assert_eq!(credentials(&url), format!("ada:{password}@"));
        }
    }

    #[test]
    fn a_lone_user_is_a_token_over_http_alone() {
        assert_eq!(credentials("--records=https://token@example.org/app"), "token@");
        assert_eq!(credentials("ssh://git@example.org:22/app"), "");
    }

    #[test]
    fn a_port_or_a_path_is_no_credential() {
        for url in ["https://example.org:8443/a@b", "ssh://[::1]:22/a@b", "https://example.org/@ada/app", "a:b@c"] {
            assert_eq!(credentials(url), "", "{url}");
        }
    }
}
