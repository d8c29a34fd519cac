//! What the two env files mean, and how `install` fills in their blanks.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use knotless_host::address::{Address, Transport, credentials};

use crate::cli::Install;
use crate::env_file::EnvFile;
use crate::host::Host;
use crate::layout::{ENV, Entry, GIT_CREDENTIALS, REFRESH_ENV, STATE};

pub const REPOS: &str = "KNOTLESS_REPOS";
pub const ARGS: &str = "KNOTLESS_ARGS";
const REFRESH_ARGS: &str = "KNOTLESS_REFRESH_ARGS";

/// The runner's flags that take no value, one a line. A test in its `options.rs` generates the file.
const SWITCHES: &str = include_str!("runner-switches.txt");
/// The unit's `TimeoutStopSec`, less a minute to cancel and clean up.
const LONGEST_DRAIN: Duration = Duration::from_secs(14 * 60);

pub struct Settings {
    pub runner: EnvFile,
    pub refresher: EnvFile,
}

impl Settings {
    /// A missing file reads as its example.
    pub fn read(host: &Host) -> Result<Self> {
        let read = |entry: &Entry, example: &str| -> Result<_> {
            Ok(EnvFile::parse(host.read(entry)?.as_deref().unwrap_or(example.as_bytes())))
        };
        Ok(Self {
            runner: read(&ENV, include_str!("../../deploy/env.example"))?,
            refresher: read(&REFRESH_ENV, include_str!("../../deploy/refresh.env.example"))?,
        })
    }

    /// Takes from `request` what is not set yet. Returns a to-do for each thing that is already set otherwise.
    pub fn fill_in(&mut self, request: &Install) -> Result<Vec<String>> {
        let repositories = request.repositories.iter().map(|given| absolute(given)).collect::<Result<Vec<_>>>()?;
        for word in repositories.iter().chain(&request.runner_flags) {
            ensure!(!word.contains(char::is_control), "{word:?} holds a control character");
            ensure!(credentials(word).is_empty(), "{word} holds a credential\n  {}", credential_advice());
        }
        if let Some(fault) = flag_faults(&request.runner_flags).into_iter().next() {
            anyhow::bail!(fault);
        }

        let mut kept = Vec::new();
        let mut keep = |what: &str, entry: &Entry| {
            kept.push(format!("{what} in {} differs from what you gave, and was kept. Edit it there.", entry.path));
        };
        for (name, given) in [(REPOS, &repositories), (ARGS, &request.runner_flags)] {
            let present = if name == REPOS { self.repositories() } else { self.runner.words(name).unwrap_or_default() };
            if present.is_empty() && !given.is_empty() {
                self.runner.set_words(name, given);
            } else if !given.is_empty() && present != *given {
                keep(name, &ENV);
            }
        }

        // The token must be for the namespace that the runner is told to use.
        let namespace = request.namespace.clone().or_else(|| self.runner_flag("--namespace"));
        for (flag, given) in [
            ("--namespace", &namespace),
            ("--admin-command", &request.admin_command),
            ("--alert-command", &request.alert_command),
        ] {
            let Some(given) = given else { continue };
            ensure!(!given.trim().is_empty(), "{flag} is empty");
            match self.refresher_flag(flag) {
                None => {
                    let words = [self.refresher_words(), vec![flag.into(), given.clone()]].concat();
                    self.refresher.set_words(REFRESH_ARGS, &words);
                }
                Some(present) if present != *given => keep(flag, &REFRESH_ENV),
                Some(_) => {}
            }
        }
        Ok(kept)
    }

    /// The arguments that the unit gives the runner.
    pub fn command_line(&self) -> Vec<String> {
        [ARGS, REPOS].iter().flat_map(|name| self.runner.words(name).unwrap_or_default()).collect()
    }

    pub fn repositories(&self) -> Vec<String> {
        repositories_in(&self.command_line())
    }

    /// Every repository that the runner talks to.
    pub fn remotes(&self) -> Vec<String> {
        self.repositories().into_iter().chain(self.runner_flag("--records")).collect()
    }

    pub fn runner_flag(&self, flag: &str) -> Option<String> {
        value_of(&self.command_line(), flag)
    }

    pub fn refresher_flag(&self, flag: &str) -> Option<String> {
        value_of(&self.refresher_words(), flag)
    }

    fn refresher_words(&self) -> Vec<String> {
        self.refresher.words(REFRESH_ARGS).unwrap_or_default()
    }

    /// Each as `FILE:LINE: problem`.
    pub fn faults(&self) -> Vec<String> {
        let mut faults = file_faults(&self.runner, &ENV, &[ARGS, REPOS]);
        for name in [ARGS, REPOS] {
            let (Some(line), Some(words)) = (self.runner.line_of(name), self.runner.words(name)) else { continue };
            let variable = words.iter().any(|word| word.starts_with('$'));
            let problems =
                flag_faults(&words).into_iter().chain(variable.then(|| "systemd expands no `$` here".into()));
            faults.extend(problems.map(|problem| format!("{}:{line}: {problem}", ENV.path)));
        }
        faults.extend(file_faults(&self.refresher, &REFRESH_ENV, &[REFRESH_ARGS]));
        faults
    }

    /// Not a fault, since the runner works with it and an upgrade must not be held up.
    pub fn exposed_credential(&self) -> Option<String> {
        let exposed = self.command_line().iter().any(|word| !credentials(word).is_empty());
        exposed.then(|| format!("A URL in {} holds a credential: {}.", ENV.path, credential_advice()))
    }
}

fn file_faults(file: &EnvFile, entry: &Entry, known: &[&str]) -> Vec<String> {
    let mut faults: Vec<_> = file.faults.iter().map(|fault| (fault.line, fault.problem.to_owned())).collect();
    for (name, line) in file.names() {
        if known.contains(&name) {
            faults.extend(file.words(name).is_none().then(|| (line, format!("a quote in {name} is never closed"))));
        } else if let Some(near) = known.iter().find(|known| strsim::osa_distance(name, known) <= 2) {
            faults.push((line, format!("nothing reads {name}; did you mean {near}?")));
        }
    }
    faults.sort();
    faults.into_iter().map(|(line, problem)| format!("{}:{line}: {problem}", entry.path)).collect()
}

/// Flags that the runner takes, but that cannot work under its unit.
fn flag_faults(words: &[String]) -> Vec<String> {
    let mut faults = Vec::new();
    if words.iter().any(|word| word == "--once") {
        faults.push("--once does not suit a service, which would be started again and again".into());
    }
    if value_of(words, "--state-dir").is_some_and(|folder| folder.trim_end_matches('/') != STATE.path) {
        faults.push(format!(
            "--state-dir cannot be moved: the unit may write only to {}; mount a disk there",
            STATE.path
        ));
    }
    let drain = value_of(words, "--drain-timeout").and_then(|text| knotless_core::units::parse_duration(&text).ok());
    if drain.is_some_and(|drain| drain > LONGEST_DRAIN) {
        faults.push("--drain-timeout is over 14m, so systemd would kill the runner before it had cleaned up".into());
    }
    faults
}

pub fn repositories_in(words: &[String]) -> Vec<String> {
    let (mut words, mut found) = (words.iter().cloned(), Vec::new());
    while let Some(word) = words.next() {
        if !word.starts_with('-') {
            found.push(word);
        } else if !word.contains('=') && !SWITCHES.lines().any(|switch| switch == word) {
            words.next();
        }
    }
    found
}

pub fn value_of(words: &[String], flag: &str) -> Option<String> {
    words.iter().enumerate().rev().find_map(|(index, word)| match word.strip_prefix(flag)? {
        "" => words.get(index + 1).cloned(),
        rest => rest.strip_prefix('=').map(str::to_owned),
    })
}

/// The service does not run in the installer's working directory.
fn absolute(address: &str) -> Result<String> {
    if Address::parse(address).transport != Transport::Path {
        return Ok(address.to_owned());
    }
    let path = std::path::absolute(address).with_context(|| format!("{address:?} is not a repository"))?;
    let path = if address.contains("..") { path.canonicalize().unwrap_or(path) } else { path };
    Ok(path.to_string_lossy().into_owned())
}

fn credential_advice() -> String {
    format!("every user could read it in the process list, so move it to {}", GIT_CREDENTIALS.path)
}
