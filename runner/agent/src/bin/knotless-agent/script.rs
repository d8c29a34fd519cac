//! Which program runs a step's text.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use crate::files;

/// They get `-e`, as a step with no `#!` line does.
const SHELLS: [&str; 9] = ["sh", "ash", "bash", "dash", "ksh", "mksh", "rbash", "yash", "zsh"];

pub struct Prepared {
    pub command: Command,
    /// The program that its `#!` line names.
    pub named: Option<String>,
}

/// Writes the text to a file of about that name, since an argument holds at most 128 KiB.
pub fn prepare(text: &str, shell: &Path, file: &Path) -> io::Result<Prepared> {
    let words = interpreter(text.trim_start());
    let (mut command, text, file) = match words.as_deref() {
        Some([program, arguments @ ..]) => {
            let mut command = Command::new(program);
            command.args(arguments);
            (command, text.trim_start(), file.to_owned())
        }
        _ => {
            let mut command = Command::new(shell);
            command.arg("-e");
            (command, text, file.with_extension("sh"))
        }
    };
    fs::write(&file, text)?;
    files::set_mode(&file, 0o755)?;
    command.arg(file);
    Ok(Prepared { command, named: words.map(|words| words[0].to_owned()) })
}

/// The program and the arguments that go before the file's name, if the text names any.
///
/// The kernel would pass all that follows the program as one argument, with which `#!/bin/bash -eu -o pipefail` fails.
fn interpreter(script: &str) -> Option<Vec<&str>> {
    let line = script.strip_prefix("#!")?.lines().next()?.trim();
    let (program, rest) = line.split_once([' ', '\t']).unwrap_or((line, ""));
    let mut words = vec![Some(program).filter(|program| !program.is_empty())?];
    match rest.trim_start() {
        // Such an `env` does its own splitting, with quotes.
        rest if rest.starts_with("-S") && rest.contains(['"', '\'']) => words.push(rest),
        rest => {
            words.extend(rest.strip_prefix("-S ").filter(|_| name(program) == "env").unwrap_or(rest).split_whitespace())
        }
    }

    // Anywhere in the line, since `env`, `nice` and the like may come first.
    let is_shell = line.split([' ', '\t', '"', '\'']).any(|word| {
        let name = name(word.strip_prefix("-S").unwrap_or(word));
        SHELLS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || ".-".contains(c)))
    });
    if is_shell && !words.contains(&"+e") {
        // After bash's long options, and before a word that ends the options.
        let place = words.iter().position(|word| matches!(*word, "-" | "--")).unwrap_or(words.len());
        words.insert(place, "-e");
    }
    Some(words)
}

fn name(program: &str) -> &str {
    Path::new(program).file_name().and_then(|name| name.to_str()).unwrap_or(program)
}

#[cfg(test)]
mod tests {
    #[test]
    fn shells_keep_their_e_and_nothing_else_gets_one() {
        for (line, expected) in [
            ("#!/bin/bash", "/bin/bash|-e"),
            ("#! /bin/sh -", "/bin/sh|-e|-"),
            ("#!/bin/bash --posix -u -o pipefail", "/bin/bash|--posix|-u|-o|pipefail|-e"),
            ("#!/bin/bash +e", "/bin/bash|+e"),
            ("#!/usr/bin/env bash", "/usr/bin/env|bash|-e"),
            ("#!/usr/bin/env -S A=1 zsh -x", "/usr/bin/env|A=1|zsh|-x|-e"),
            ("#!/usr/bin/env -S -u A nice /opt/bash-5.2", "/usr/bin/env|-u|A|nice|/opt/bash-5.2|-e"),
            ("#!/bin/busybox sh", "/bin/busybox|sh|-e"),
            ("#!/usr/bin/env python3", "/usr/bin/env|python3"),
            ("#!/usr/bin/env -S perl -M'A B'", "/usr/bin/env|-S perl -M'A B'"),
            ("#!/usr/bin/python3 -S -u", "/usr/bin/python3|-S|-u"),
            ("#!", ""),
            ("echo", ""),
        ] {
            let script = format!("{line}\ntrue\n");
            assert_eq!(super::interpreter(&script).unwrap_or_default().join("|"), expected);
        }
    }
}
