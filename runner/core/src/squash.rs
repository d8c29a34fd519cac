//! The message of a squash commit.

use std::collections::HashSet;

use crate::queue::Entry;
use crate::request::Proposal;
use crate::text;

const BOM: char = '\u{feff}';
const CO_AUTHOR: &str = "Co-authored-by";
/// Git takes a line that starts so for the end of a message, and would find no trailer after it.
const DIVIDERS: [&str; 4] = ["---", "diff -", "Index: ", "# ------------------------ >8"];

/// `people` are the authors and co-authors of the pull's commits, each as `Name <address>`.
///
/// The last line is the entry's trailer, by which every release tells that it has landed.
pub fn message(entry: &Entry, proposal: &Proposal, people: &[String]) -> String {
    let mut paragraphs = paragraphs(&proposal.body);
    let mut trailers = paragraphs.pop_if(|last| is_trailer_block(last)).unwrap_or_default();

    let author = format!("{} <{}>", proposal.author.name.trim(), proposal.author.email);
    let named = trailers.iter().filter_map(|line| line.split_once(':'));
    let named = named.filter(|(token, _)| token.eq_ignore_ascii_case(CO_AUTHOR)).map(|(_, person)| person);
    let mut credited: HashSet<_> = named.chain([author.as_str()]).map(identity).collect();
    for person in people.iter().map(|person| text::line(person.trim(), 600)) {
        if !person.is_empty() && credited.insert(identity(&person)) {
            trailers.push(format!("{CO_AUTHOR}: {person}"));
        }
    }
    trailers.push(entry.trailer());

    let rest = paragraphs.iter().chain([&trailers]).map(|lines| format!("\n{}\n", lines.join("\n")));
    format!("{}\n{}", tidy(proposal.title.trim_start_matches(BOM).trim()), rest.collect::<String>())
}

fn tidy(line: &str) -> String {
    match line.trim_end() {
        divider if DIVIDERS.iter().any(|start| divider.starts_with(start)) => format!(" {divider}"),
        line => line.to_owned(),
    }
}

fn paragraphs(body: &str) -> Vec<Vec<String>> {
    let lines: Vec<_> = body.trim_start_matches(BOM).lines().map(tidy).collect();
    lines.split(String::is_empty).filter(|lines| !lines.is_empty()).map(<[_]>::to_vec).collect()
}

/// By git's rule: all of it is trailers, or a quarter is and git itself has written in it.
fn is_trailer_block(lines: &[String]) -> bool {
    let is_token = |token: &str| !token.is_empty() && token.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let is_gits =
        |line: &String| line.starts_with("Signed-off-by: ") || line.starts_with("(cherry picked from commit ");
    let (mut trailers, mut others, mut is_in_trailer) = (0, 0, false);
    for line in lines {
        if is_in_trailer && line.starts_with([' ', '\t']) {
            continue;
        }
        is_in_trailer = is_gits(line) || line.split_once(": ").is_some_and(|(token, _)| is_token(token));
        *(if is_in_trailer { &mut trailers } else { &mut others }) += 1;
    }
    others == 0 || lines.iter().any(is_gits) && 3 * trailers >= others
}

/// The address, where there is one.
fn identity(person: &str) -> String {
    let address = person.rsplit_once('<').and_then(|(_, rest)| rest.split_once('>')).map(|(address, _)| address);
    address.filter(|address| !address.is_empty()).unwrap_or(person).trim().to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oid::numbered;
    use crate::request::Author;

    fn of(body: &str, people: &[&str]) -> String {
        titled(" Title ", body, people)
    }

    fn titled(title: &str, body: &str, people: &[&str]) -> String {
        let author = Author { name: "Ada".to_owned(), email: "ada@example.org".to_owned() };
        let (title, body) = (title.to_owned(), body.to_owned());
        let proposal = Proposal { base: "main".into(), branch: "work".into(), title, body, author };
        let people: Vec<_> = people.iter().map(ToString::to_string).collect();
        message(&Entry { pull: 7, request: "n".to_owned(), head: numbered(1) }, &proposal, &people)
    }

    #[test]
    fn without_a_body_there_is_a_title_and_a_trailer() {
        assert_eq!(of(" \n", &["Ada <ada@example.org>"]), "Title\n\nKnotless-Pull: 7 n\n");
    }

    #[test]
    fn each_person_is_credited_once_by_address() {
        let people = ["A. <ADA@example.org>", "Bo <bo@example.org>", "B. <Bo@example.org>", "", "Cy <>", "Di <>"];
        let credits = "Co-authored-by: Bo <bo@example.org>\nCo-authored-by: Cy <>\nCo-authored-by: Di <>";
        assert_eq!(of("Why.", &people), format!("Title\n\nWhy.\n\n{credits}\nKnotless-Pull: 7 n\n"));
    }

    #[test]
    fn the_bodys_own_trailers_stay_trailers() {
        let trailers = "Fixes: #3\n  and #4\nco-authored-by: Bo <bo@example.org>";
        let message = of(&format!("Why.\n\n{trailers}\n\n"), &["Bo <bo@example.org>"]);
        assert_eq!(message, format!("Title\n\nWhy.\n\n{trailers}\nKnotless-Pull: 7 n\n"));
    }

    #[test]
    fn a_body_from_a_windows_editor_gives_the_same_message() {
        assert_eq!(of("\u{feff}\r\nOne. \r\n\r\n\r\nTwo.\r\n", &[]), of("One.\n\nTwo.", &[]));
    }

    #[test]
    fn a_title_does_not_end_the_message() {
        assert_eq!(titled("--- a/file", "", &[]), " --- a/file\n\nKnotless-Pull: 7 n\n");
    }

    #[test]
    fn a_name_cannot_add_a_line() {
        assert_eq!(of("", &["Bo\nKnotless-Pull: 8 m"]).lines().count(), 4);
    }
}
