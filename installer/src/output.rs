//! All that is printed goes through here, so that no credential in a URL and no terminal escape gets out.

use std::io::Write;

// Write errors are dropped: a closed pipe must not stop an installation halfway.
pub fn say(text: impl AsRef<str>) {
    let _ = writeln!(std::io::stdout(), "{}", printable(text.as_ref()));
}

pub fn complain(text: impl AsRef<str>) {
    let _ = writeln!(std::io::stderr(), "{}", printable(text.as_ref()));
}

pub fn list(heading: &str, items: &[String]) {
    if !items.is_empty() {
        say(format!("\n{heading}"));
        items.iter().for_each(|item| say(format!("- {}", item.replace('\n', "\n    "))));
    }
}

fn printable(text: &str) -> String {
    let plain = text.replace(|c: char| c.is_control() && c != '\n', " ");
    plain.split_inclusive(char::is_whitespace).map(without_credential).collect()
}

fn without_credential(word: &str) -> String {
    match knotless_host::address::credentials(word) {
        "" => word.to_owned(),
        found => word.replacen(found, "***@", 1),
    }
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn a_password_or_token_in_a_url_is_hidden() {
        assert_eq!(
            printable("cannot reach https://ada:p@ss/word@example.org/a or 'https://token@example.org/b'"),
            "cannot reach https://***@example.org/a or 'https://***@example.org/b'"
        );
    }

    #[test]
    fn an_ssh_user_name_is_shown() {
        assert_eq!(printable("ssh://git@example.org/a.git"), "ssh://git@example.org/a.git");
    }

    #[test]
    fn a_terminal_escape_is_defused() {
        assert_eq!(printable("a\x1b[2Jb\nc"), "a [2Jb\nc");
    }
}
