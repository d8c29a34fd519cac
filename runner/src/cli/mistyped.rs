//! A word that was meant as a command, which must not start a runner.

use std::path::Path;

use anyhow::{Result, bail};
use knotless_core::text;

use super::naming::is_address;

/// What other tools call our commands.
const SYNONYMS: [(&str, &str); 18] = [
    ("status", "checks"),
    ("log", "checks --log"),
    ("logs", "checks --log"),
    ("wait", "checks --wait 600"),
    ("watch", "checks --wait 600"),
    ("list", "runs"),
    ("ls", "runs"),
    ("run", "try"),
    ("test", "try"),
    ("retry", "rerun"),
    ("stop", "cancel"),
    ("merge", "queue add"),
    ("land", "queue add"),
    ("pr", "pull"),
    ("ssh", "attach"),
    ("shell", "attach"),
    ("validate", "lint"),
    ("version", "--version"),
];

/// `word` stands where a repository to watch does. Beside a runner's flags, one that is like no command is a folder that
/// is out of reach for now.
pub fn refuse(word: &str, commands: &[&str], has_flags: bool) -> Result<()> {
    let is_bare = !word.is_empty() && !word.starts_with('-') && !word.contains(['/', ':', '.']);
    // Git also takes a linked working tree, and a name without its `.git`.
    let is_there = ["/.git", ".git"].iter().any(|end| Path::new(&format!("{word}{end}")).exists());
    if !is_bare || is_there || is_address(word) {
        return Ok(());
    }
    let shown = text::line(word, 100);
    if commands.contains(&word) {
        bail!("a command comes first, before any flag or repository: knotless-run {shown} ...");
    }
    let Some(advice) = meant(word, commands).or((!has_flags).then_some("--help")) else { return Ok(()) };
    bail!(
        "{shown} is no command, and no repository here; did you mean `knotless-run {advice}`?\n  to watch a folder that is yet to be made, write ./{shown}"
    )
}

fn meant<'a>(word: &str, commands: &[&'a str]) -> Option<&'a str> {
    let known = SYNONYMS.into_iter().chain(commands.iter().map(|command| (*command, *command)));
    let scored = known.map(|(name, command)| (strsim::jaro(word, name), command));
    scored.filter(|(score, _)| *score > 0.8).max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, command)| command)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_slip_or_another_tools_word_leads_to_our_command() {
        let meant = |word| super::meant(word, &["checks", "queue", "runs", "secret"]);
        assert_eq!(
            ["check", "qeue", "secrets", "status"].map(meant),
            ["checks", "queue", "secret", "checks"].map(Some)
        );
        assert_eq!(meant("zebra"), None);
    }
}
