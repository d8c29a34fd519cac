//! What a repository's address asks of the host.

#[derive(Debug, PartialEq, Eq)]
pub enum Access<'a> {
    Ssh(SshHost),
    /// Through the program `git-remote-NAME`.
    Helper(&'a str),
    Local(&'a str),
    /// A protocol that git has built in.
    Network,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SshHost {
    pub name: String,
    pub port: u16,
}

/// Reads an address by git's own rules.
pub fn access(address: &str) -> Access<'_> {
    let is_scheme =
        |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    if let Some((helper, _)) = address.split_once("::").filter(|(helper, _)| is_scheme(helper)) {
        return Access::Helper(helper);
    }
    match address.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) {
        Some(("file", path)) => Access::Local(path),
        Some(("http" | "https" | "git" | "ftp" | "ftps", _)) => Access::Network,
        Some(("ssh" | "git+ssh" | "ssh+git", rest)) => {
            let (name, after) = host_of(rest);
            let port = after.split('/').next().and_then(|port| port.parse().ok());
            Access::Ssh(SshHost { name: name.into(), port: port.unwrap_or(22) })
        }
        Some((helper, _)) => Access::Helper(helper),
        None if address.split('/').next().is_some_and(|first| first.contains(':')) => {
            Access::Ssh(SshHost { name: host_of(address).0.into(), port: 22 })
        }
        None => Access::Local(address),
    }
}

/// The host in `[USER@]HOST[:...]`, and what follows its colon.
fn host_of(text: &str) -> (&str, &str) {
    let text = text.split_once('@').filter(|(user, _)| !user.contains('/')).map_or(text, |(_, rest)| rest);
    let (host, after) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some(bracketed) => bracketed,
        None => text.split_at(text.find([':', '/']).unwrap_or(text.len())),
    };
    (host, after.strip_prefix(':').unwrap_or_default())
}

pub fn holds_credential(word: &str) -> bool {
    !knotless_host::url::credentials(word).is_empty()
}

/// As known_hosts names it.
impl std::fmt::Display for SshHost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.port == 22 { f.write_str(&self.name) } else { write!(f, "[{}]:{}", self.name, self.port) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ssh(name: &str, port: u16) -> Access<'static> {
        Access::Ssh(SshHost { name: name.into(), port })
    }

    #[test]
    fn an_ssh_url_gives_its_host_and_port() {
        assert_eq!(access("ssh://git@example.org/app.git"), ssh("example.org", 22));
        assert_eq!(access("ssh://example.org:2222/a@b.git"), ssh("example.org", 2222));
        assert_eq!(access("ssh://git@[::1]:2222/app.git"), ssh("::1", 2222));
    }

    #[test]
    fn the_scp_form_is_ssh_and_has_no_port() {
        assert_eq!(access("git@example.org:2222/app.git"), ssh("example.org", 22));
    }

    #[test]
    fn an_unknown_scheme_names_a_remote_helper() {
        assert_eq!(access("knotless://ada/app"), Access::Helper("knotless"));
        assert_eq!(access("gcrypt::ssh://example.org/app"), Access::Helper("gcrypt"));
    }

    #[test]
    fn a_path_is_local_even_with_a_colon_in_it() {
        assert_eq!(access("/srv/a:b.git"), Access::Local("/srv/a:b.git"));
        assert_eq!(access("file:///srv/app.git"), Access::Local("/srv/app.git"));
    }

    #[test]
    fn a_password_or_token_is_a_credential_but_an_ssh_user_is_not() {
        assert!(holds_credential("https://ada:secret@example.org/app"));
        assert!(holds_credential("--records=https://token@example.org/app"));
        assert!(!holds_credential("ssh://git@example.org/app"));
        assert!(!holds_credential("https://example.org/@ada/app"));
    }
}
