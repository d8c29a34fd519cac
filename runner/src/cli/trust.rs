//! `trust add`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, anyhow};
use clap::{Subcommand, ValueEnum};
use knotless_core::trust::{self, Key};

use super::terminal::say;
use crate::git::Call;
use crate::util;

#[derive(Subcommand)]
pub enum Trust {
    /// List a maintainer or a runner; it counts once it is on the default branch
    Add {
        role: Role,
        /// A maintainer's name, or a runner's --name
        name: String,
        /// An SSH public key, or a file that holds one
        #[arg(required = true)]
        key: Vec<String>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Role {
    Maintainer,
    Runner,
}

impl Trust {
    pub async fn run(self) -> Result<()> {
        let Self::Add { role, name, key } = self;
        let role = match role {
            Role::Maintainer => trust::Role::Maintainer,
            Role::Runner => trust::Role::Runner,
        };
        // An unquoted key arrives as several words.
        let given = key.join(" ");
        let text = match fs::read_to_string(&given) {
            Ok(text) => text,
            Err(error) if !given.contains(char::is_whitespace) => {
                return Err(error).context(format!("KEY is no public key, and cannot be read as a file: {given}"));
            }
            Err(_) => given,
        };
        let key: Key = text.trim().parse().map_err(|why| anyhow!("KEY: {why}"))?;
        let top = Call::within(Path::new("."), ["rev-parse", "--show-toplevel"]).text().await;
        let path = PathBuf::from(top.context("run this in the repository's working tree")?).join(trust::FILE);
        let old = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(read.with_context(|| format!("cannot read {}", path.display()))?),
        };
        let new = trust::add(old.as_deref(), role, &name, &key, &hex::encode(util::random::<8>()))
            .map_err(anyhow::Error::msg)?;
        let written = path
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| knotless_host::atomic::write(&path, new.as_bytes(), 0o644));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        say!("{} lists the {role} {name}; commit it to the default branch", trust::FILE);
        Ok(())
    }
}
