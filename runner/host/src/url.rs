//! Finding a credential in a repository's address.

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
    use super::credentials;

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
