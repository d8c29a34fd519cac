//! Bash's own syntax in a script that `sh` will run. Much of it is no error there, but a wrong answer.

use super::reader::Reader;
use crate::yaml::Entry;

const COMMANDS: [&str; 10] =
    ["[[", "source", "function", "declare", "typeset", "shopt", "pushd", "popd", "mapfile", "readarray"];
const OPERATORS: [&str; 10] = ["<<<", "<(", ">(", "&>", "|&", "=(", "((", "$'", "PIPESTATUS", "BASH_SOURCE"];
/// After these a command begins.
const KEYWORDS: [&str; 9] = ["if", "elif", "then", "else", "while", "until", "do", "!", "{"];

pub(super) fn warn(reader: &mut Reader, entry: &Entry, script: &str) {
    if let Some(found) = find(script).filter(|_| !script.trim_start().starts_with("#!")) {
        let advice = "make #!/bin/bash its first line";
        reader.warn(entry.line, format!("{}: {found} is bash's, and this is run by sh; {advice}", entry.key));
    }
}

fn find(script: &str) -> Option<&'static str> {
    let code = unquoted(script);
    let commands = code.split(['\n', ';', '&', '|', '(', ')', '`']).find_map(in_command);
    commands.or_else(|| OPERATORS.into_iter().find(|operator| code.contains(operator))).or_else(|| in_expansions(&code))
}

fn in_command(command: &str) -> Option<&'static str> {
    let words: Vec<_> = command.split_whitespace().skip_while(|word| KEYWORDS.contains(word)).collect();
    let has_braces = |word: &&str| {
        let inside = word.split_once('{').filter(|(before, _)| !before.ends_with('$'));
        inside
            .and_then(|(_, rest)| rest.split_once('}'))
            .is_some_and(|(list, _)| list.contains(',') || list.contains(".."))
    };
    match words[..] {
        ["set", ..] if words.contains(&"pipefail") => Some("pipefail"),
        ["[" | "test", ..] if words.contains(&"==") => Some("== in a test"),
        ["trap", .., "ERR"] => Some("a trap for ERR"),
        [first, ..] if first.contains("+=") => Some("+="),
        _ if words.iter().any(has_braces) => Some("a list such as {a,b} or {1..3}"),
        [first, ..] => COMMANDS.into_iter().find(|known| *known == first),
        [] => None,
    }
}

fn in_expansions(code: &str) -> Option<&'static str> {
    code.split("${").skip(1).find_map(|rest| {
        let after_name = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        match after_name.as_bytes() {
            [b'/', ..] => Some("${NAME/a/b}"),
            [b'^' | b',', ..] => Some("${NAME^^} or ${NAME,,}"),
            [b'[', ..] => Some("an array"),
            [b':', b'0'..=b'9' | b':', ..] => Some("${NAME:0:7}"),
            _ => None,
        }
    })
}

/// The script without its comments, its here-documents, its arithmetic and what is quoted. Between double quotes
/// the start of each expansion stays.
fn unquoted(script: &str) -> String {
    let (mut code, mut rest) = (String::new(), script);
    let mut here_end = None;
    while let Some(next) = rest.chars().next() {
        let after = &rest[next.len_utf8()..];
        let past = |end: &str| after.split_once(end).map_or("", |(_, rest)| rest);
        rest = match next {
            '#' if code.is_empty() || code.ends_with(char::is_whitespace) => {
                after.find('\n').map_or("", |end| &after[end..])
            }
            '\\' => after.strip_prefix(|_: char| true).unwrap_or(after),
            '\'' => {
                code.push('\'');
                past("'")
            }
            '$' if after.starts_with("((") => past("))"),
            '"' => {
                let (inside, rest) = double_quoted(after);
                for expansion in inside.replace("\\$", "").split("${").skip(1) {
                    let start = expansion.split(|c: char| !c.is_ascii_alphanumeric() && !"_/^,[:".contains(c)).next();
                    code += &format!("${{{}}}", start.unwrap_or_default());
                }
                rest
            }
            '<' if after.starts_with('<') && !after.starts_with("<<") && !code.ends_with('<') => {
                let word = after[1..].trim_start_matches(['-', ' ', '\'', '"', '\\']);
                here_end = word.split(|c: char| c.is_whitespace() || "'\";|&<>)".contains(c)).next();
                &after[1..]
            }
            _ => {
                code.push(next);
                match here_end.take_if(|_| next == '\n') {
                    Some(end) => {
                        &after[after.split_inclusive('\n').take_while(|line| line.trim() != end).map(str::len).sum()..]
                    }
                    None => after,
                }
            }
        };
    }
    code
}

/// What lies before the closing quote, and what after it.
fn double_quoted(text: &str) -> (&str, &str) {
    let mut is_escaped = false;
    let end = text.find(|c| {
        let is_end = c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_end
    });
    end.map_or((text, ""), |end| (&text[..end], &text[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::find;

    #[test]
    fn plain_bash_is_found() {
        for (script, found) in [
            ("if [[ -f broken ]]; then exit 1; fi", "[["),
            ("make && ! [[ $a ]]", "[["),
            ("cd x\nsource .venv/bin/activate", "source"),
            ("set -euo pipefail", "pipefail"),
            ("[ \"$a\" == b ]", "== in a test"),
            ("for ((i = 0; i < 3; i++)); do :; done", "(("),
            ("for i in {1..5}; do :; done", "a list such as {a,b} or {1..3}"),
            ("rm -rf build/{a,b}", "a list such as {a,b} or {1..3}"),
            ("check() { if [[ -f broken ]]; then exit 1; fi; }", "[["),
            ("case $a in x) [[ $b ]]; esac", "[["),
            ("x=$([[ $a ]] && echo b)", "[["),
            ("IFS=$'\\n'", "$'"),
            ("FLAGS+=-g", "+="),
            ("trap 'echo failed' ERR", "a trap for ERR"),
            ("grep a <<< \"$b\"", "<<<"),
            ("diff <(a) b", "<("),
            ("make &>log", "&>"),
            ("all=(a b)", "=("),
            ("echo \"at ${SHA:0:7}\"", "${NAME:0:7}"),
            ("echo ${REF//a/b}", "${NAME/a/b}"),
            ("cat <<EOF\nit's\nEOF\npushd x", "pushd"),
        ] {
            assert_eq!(find(script), Some(found), "{script}");
        }
    }

    #[test]
    fn what_only_looks_like_it_is_not() {
        for script in [
            "grep [[:alpha:]] file; echo source function",
            "echo \"\\${a[0]}\" ${A:-a,b}; find . -exec rm {} +; make A+=b; grep 'a$'",
            "bash -o pipefail -c '[[ -f a ]] && source b'",
            "echo \"a \\\" [[ <( ;source\" # [[ it's",
            "cat <<-'END' >a.py\nsource = x=(1)\n\tEND\necho é \\é",
            "echo ${A:-1} ${B#*/} \"${C%/*}\" $((a=(1<<2))) >out 2>&1 &",
        ] {
            assert_eq!(find(script), None, "{script}");
        }
    }
}
