//! `secret`: sealing a value to a repository's runners, with no access to their hosts.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Subcommand};
use knotless_core::ledger::Ledger;
use knotless_core::request::{Action, Sealed};
use knotless_core::text;
use knotless_core::workflow::{RefPatterns, check_variable_name};
use secrecy::SecretSlice;

use super::refuse;
use super::session::Repository;
use super::signer::Signing;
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
    List(Repository),
    /// Take a sealed secret away
    Remove(Named),
}

#[derive(Args)]
pub struct Named {
    #[command(flatten)]
    repository: Repository,
    /// The variable's name
    name: String,
    #[command(flatten)]
    signing: Signing,
}

impl Secret {
    pub async fn run(self) -> Result<()> {
        // Not by clap, which would quote it: it may be `NAME=VALUE`.
        if let Self::Set { secret, .. } | Self::Remove(secret) = &self {
            check_variable_name(&secret.name).map_err(|why| anyhow!("NAME: {why}"))?;
        }
        match self {
            Self::Set { secret: Named { repository, name, signing }, refs } => {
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
                let sealed = secrets::seal(&name, &refs, &read_value()?, &recipients)?;
                session.submit(signer.as_ref(), |ledger| Ok(record(ledger, &name, Some(&sealed)))).await?;
                say!("sealed {name} to {} for {}", text::line(&runners.join(", "), 600), grants(&sealed));
            }
            Self::List(repository) => {
                let mut session = repository.open().await?;
                let profiles = session.records.profiles().await?;
                for (name, record) in &session.ledger().await?.secrets {
                    let Some(sealed) = &record.sealed else { continue };
                    let runners = profiles.iter().filter(|profile| sealed.boxes.contains_key(&profile.recipient));
                    let runners: Vec<_> = runners.map(|profile| profile.runner.as_str()).collect();
                    say!("{}\t{}\t{}", text::line(name, 300), grants(sealed), text::line(&runners.join(","), 600));
                }
            }
            Self::Remove(Named { repository, name, signing }) => {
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
