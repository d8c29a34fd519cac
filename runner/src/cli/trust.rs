//! `trust`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, anyhow};
use clap::{Subcommand, ValueEnum};
use knotless_core::trust::{self, Key};

use super::terminal::{remark, say};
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
    /// Take a maintainer or a runner off the list; it counts once it is on the default branch
    Remove {
        role: Role,
        /// As the file has it
        name: String,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Role {
    Maintainer,
    Runner,
}

impl Trust {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Add { role, name, key } => {
                let (role, key) = (role.into(), read_key(key.join(" "))?);
                edit(|old| trust::add(old, role, &name, &key, &hex::encode(util::random::<8>()))).await?;
                say!("{} lists the {role} {name}; commit it to the default branch", trust::FILE);
            }
            Self::Remove { role, name } => {
                let role = role.into();
                edit(|old| trust::remove(old.ok_or(format!("there is no {}", trust::FILE))?, role, &name)).await?;
                say!("{} no longer lists the {role} {name}; commit it to the default branch", trust::FILE);
                match role {
                    trust::Role::Maintainer => {
                        remark!("what they queued or sealed then no longer counts, and must be queued or set again")
                    }
                    trust::Role::Runner => {
                        remark!("it can still open the secrets that were sealed to it, so change those")
                    }
                }
            }
        }
        Ok(())
    }
}

impl From<Role> for trust::Role {
    fn from(role: Role) -> Self {
        match role {
            Role::Maintainer => Self::Maintainer,
            Role::Runner => Self::Runner,
        }
    }
}

/// An unquoted key arrives as several words.
fn read_key(given: String) -> Result<Key> {
    let text = match fs::read_to_string(&given) {
        Ok(text) => text,
        Err(error) if !given.contains(char::is_whitespace) => {
            return Err(error).context(format!("KEY is no public key, and cannot be read as a file: {given}"));
        }
        Err(_) => given,
    };
    text.trim().parse().map_err(|why| anyhow!("KEY: {why}"))
}

async fn edit(change: impl FnOnce(Option<&[u8]>) -> Result<String, String>) -> Result<()> {
    let top = Call::within(Path::new("."), ["rev-parse", "--show-toplevel"]).text().await;
    let path = PathBuf::from(top.context("run this in the repository's working tree")?).join(trust::FILE);
    let old = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        read => Some(read.with_context(|| format!("cannot read {}", path.display()))?),
    };
    let new = change(old.as_deref()).map_err(anyhow::Error::msg)?;
    let written = path
        .parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| knotless_host::atomic::write(&path, new.as_bytes(), 0o644));
    written.with_context(|| format!("cannot write {}", path.display()))
}
