//! `secret`: sealing a value to a repository's runners, with no access to their hosts.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Subcommand};
use knotless_core::ledger::Ledger;
use knotless_core::oid::short_ref;
use knotless_core::request::{Action, Sealed};
use knotless_core::text;
use knotless_core::workflow::{RefPatterns, check_variable_name};
use secrecy::SecretSlice;
use serde_json::json;

use super::naming::Repository;
use super::refuse;
use super::session::Session;
use super::signer::Signing;
use super::table::{Cell, Format, Table};
use super::terminal::{remark, say};
use crate::secrets;

#[derive(Subcommand)]
pub enum Secret {
    /// Seal standard input, byte for byte, to every runner that has published its key
    Set {
        #[command(flatten)]
        secret: Named,
        /// A ref, or a pattern of refs, that is granted it [default: the default branch]
        #[arg(long = "ref", value_name = "R")]
        refs: Vec<String>,
    },
    /// Print each sealed secret's name, its refs and the runners that can open it
    List {
        #[command(flatten)]
        repository: Repository,
        #[command(flatten)]
        format: Format,
    },
    /// Take a sealed secret away
    Remove(Named),
}

#[derive(Args)]
pub struct Named {
    #[command(flatten)]
    repository: Repository,
    /// The variable's name, which must be given
    name: Option<String>,
    #[command(flatten)]
    signing: Signing,
}

impl Named {
    fn read(mut self) -> Result<(Repository, String, Signing)> {
        // Alone, a word is the name.
        let name = self.name.or_else(|| self.repository.repository.take()).context("give NAME, the variable's name")?;
        // Not by clap, which would quote it: it may be `NAME=VALUE`.
        check_variable_name(&name).map_err(|why| anyhow!("NAME: {why}"))?;
        Ok((self.repository, name, self.signing))
    }
}

impl Secret {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Set { secret, refs } => {
                let (repository, name, signing) = secret.read()?;
                let refs = RefPatterns::new(&refs).map_err(|why| anyhow!("--ref: {why}"))?.patterns().to_vec();
                let mut session = repository.open().await?;
                let signer = signing.maintainer(session.trust()).await?;
                let (runners, recipients): (Vec<_>, Vec<_>) = session
                    .records
                    .profiles()
                    .await?
                    .into_iter()
                    .map(|profile| (profile.runner.to_string(), profile.recipient))
                    .unzip();
                if runners.is_empty() {
                    refuse!(
                        "no trusted runner has published its key yet\n  list one with `knotless-run trust add runner`, and start it"
                    );
                }
                let listed = session.records.authority.roster().into_iter().flat_map(|roster| roster.runners.keys());
                for absent in listed.filter(|name| !runners.contains(name)) {
                    remark!("warning: the runner {absent} has not published its key; set the secret again once it has");
                }
                refs.iter().for_each(|pattern| warn_of_tags(&session, pattern));
                let sealed = secrets::seal(&name, &refs, &read_value()?, &recipients)?;
                session.submit(signer.as_ref(), |ledger| Ok(record(ledger, &name, Some(&sealed)))).await?;
                say!("sealed {name} to {} for {}", text::line(&runners.join(", "), 600), grants(&sealed));
            }
            Self::List { repository, format } => {
                let mut table = Table::new(["NAME", "REFS", "RUNNERS"]);
                let mut session = repository.open().await?;
                let profiles = session.records.profiles().await?;
                for (name, record) in &session.ledger().await?.secrets {
                    let Some(sealed) = &record.sealed else { continue };
                    let runners = profiles.iter().filter(|profile| sealed.boxes.contains_key(&profile.recipient));
                    let runners: Vec<_> = runners.map(|profile| profile.runner.as_str()).collect();
                    let row = [Cell::of(name), Cell::new(grants(sealed), 601), Cell::new(runners.join(","), 600)];
                    table.add(row, json!({ "name": name, "refs": sealed.refs, "runners": runners }));
                }
                table.print(format);
            }
            Self::Remove(secret) => {
                let (repository, name, signing) = secret.read()?;
                let mut session = repository.open().await?;
                let signer = signing.maintainer(session.trust()).await?;
                let is_sealed =
                    session.ledger().await?.secrets.get(&name).is_some_and(|record| record.sealed.is_some());
                // Recorded all the same: a runner may remember one that a former maintainer sealed.
                session.submit(signer.as_ref(), |ledger| Ok(record(ledger, &name, None))).await?;
                if !is_sealed {
                    refuse!("no present maintainer has sealed a secret {name}");
                }
                say!("removed {name}");
            }
        }
        Ok(())
    }
}

/// A short pattern means branches.
fn warn_of_tags(session: &Session, pattern: &str) {
    let short = short_ref(pattern);
    let fits = |pattern: &str| {
        let patterns = RefPatterns::new(&[pattern.to_owned()]);
        patterns.is_ok_and(|patterns| session.records.refs().any(|name| patterns.matches(name)))
    };
    let of_tags = format!("refs/tags/{short}");
    if !fits(pattern) && fits(&of_tags) {
        let (short, of_tags) = (text::line(short, 300), text::shell_word(&of_tags));
        remark!("warning: {short} grants branches, and fits none; for the tags that it fits, pass --ref {of_tags}");
    }
}

fn record(ledger: &Ledger, name: &str, sealed: Option<&Sealed>) -> Action {
    Action::Secret { name: name.to_owned(), sequence: ledger.next_sequence(), sealed: sealed.cloned() }
}

fn grants(sealed: &Sealed) -> String {
    if sealed.refs.is_empty() { "the default branch".to_owned() } else { text::line(&sealed.refs.join(","), 600) }
}

fn read_value() -> Result<SecretSlice<u8>> {
    ensure!(!io::stdin().is_terminal(), "pipe the value in, or redirect a file: a terminal would show it");
    let mut value = Vec::new();
    io::stdin().take(secrets::MAX_BYTES as u64 + 1).read_to_end(&mut value).context("cannot read standard input")?;
    secrets::check_value(&value).map_err(anyhow::Error::msg)?;
    ensure!(!value.is_empty(), "standard input is empty, so nothing was sealed");
    if value.iter().position(|&byte| byte == b'\n') == Some(value.len() - 1) {
        remark!("warning: the value ends in a line break, which is kept; use printf %s to leave it out");
    }
    Ok(value.into())
}
