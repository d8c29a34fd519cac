//! Signing a maintainer's request the way git signs a commit: with `ssh-keygen`, so agents and hardware keys work.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use knotless_core::check::CheckId;
use knotless_core::record::{self, Record};
use knotless_core::text;
use knotless_core::trust::{self, Key, Trust};
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::{Refusal, refuse};
use crate::git::Call;

#[derive(Args)]
pub struct Signing {
    /// A maintainer's SSH key: the private one, or the public one of a key in the agent [default: git's user.signingkey]
    #[arg(long, value_name = "FILE")]
    signing_key: Option<String>,
}

pub struct Signer {
    program: String,
    file: PathBuf,
    key: Key,
    /// Holds `file` for a key that was given as text.
    _literal: Option<NamedTempFile>,
}

impl Signing {
    /// For a request that any pusher may make, unless it is about a check that is `guarded`. A maintainer still signs,
    /// since what follows a rerun may be a deploy.
    pub async fn asker(&self, trust: Result<&Trust, &str>, guarded: Option<&CheckId>) -> Result<Option<Signer>> {
        match (self.maintainer(trust).await, guarded) {
            (Err(error), Some(check)) => Err(error.context(format!(
                "{check} needs a maintainer: it may get secrets, has a `finish` step, or is no push's or pull's"
            ))),
            (Err(error), None) if error.is::<Refusal>() || self.signing_key.is_none() => Ok(None),
            (signer, _) => signer,
        }
    }

    /// `None` where the repository trusts anyone, unsigned. `trust` has why, if the file cannot be used.
    pub async fn maintainer(&self, trust: Result<&Trust, &str>) -> Result<Option<Signer>> {
        let roster = match trust {
            Err(why) => {
                refuse!("nobody is a maintainer until the default branch's trust file is put right: {why}")
            }
            Ok(Trust::Anyone) => return Ok(None),
            Ok(Trust::Listed(roster)) => roster,
            Ok(Trust::Absent | Trust::AnyRunner) => refuse!(
                "the default branch has no {}, so nobody is a maintainer\n  in a clone, run these, then commit and push:\n    \
                 knotless-run trust add maintainer NAME ~/.ssh/id_ed25519.pub\n    \
                 knotless-run trust add runner NAME \"KEY\"    (`knotless-run key` prints it on the runner's host)",
                trust::FILE
            ),
        };
        let given = match &self.signing_key {
            Some(given) => Some(given.clone()),
            None => git_config("user.signingkey").await,
        };
        let Some(given) = given else {
            refuse!(
                "this request must be signed by a maintainer\n  pass --signing-key FILE, or set git's user.signingkey to an SSH key"
            )
        };
        let signer = Signer::load(&given)
            .await
            .context("cannot use the signing key (--signing-key, or git's user.signingkey)")?;
        if !roster.maintainers.values().any(|key| *key == signer.key) {
            refuse!(
                "the signing key is not a maintainer's in the default branch's {}, so runners would ignore the request\n  \
                 a maintainer can add it: knotless-run trust add maintainer NAME '{}'",
                trust::FILE,
                signer.key
            );
        }
        Ok(Some(signer))
    }
}

impl Signer {
    async fn load(given: &str) -> Result<Self> {
        let program = git_config("gpg.ssh.program").await.unwrap_or_else(|| "ssh-keygen".to_owned());
        if let Ok(key) = given.trim_start_matches("key::").parse::<Key>() {
            let mut file = NamedTempFile::new()?;
            writeln!(file, "{key}")?;
            return Ok(Self { program, file: file.path().to_owned(), key, _literal: Some(file) });
        }
        ensure!(!given.contains("PRIVATE KEY"), "give the key's file, not its content");
        let text = std::fs::read_to_string(given).with_context(|| format!("cannot read {given}"))?;
        // An encrypted key shows its public half too.
        let of_private = || ssh_key::PrivateKey::from_openssh(&text).ok()?.public_key().to_openssh().ok()?.parse().ok();
        let beside = || std::fs::read_to_string(format!("{given}.pub")).ok()?.parse().ok();
        let key = text.trim().parse().ok().or_else(of_private).or_else(beside);
        let key = key.ok_or_else(|| anyhow!("{given} is not an SSH key"))?;
        Ok(Self { program, file: std::path::absolute(given)?, key, _literal: None })
    }

    pub async fn sign(&self, body: &impl Record, repository: Option<&str>) -> Result<String> {
        let line = record::payload(body, repository, Some(&self.key));
        // In a file, and with no flag that git does not pass, since other signing programs know only those.
        let folder = tempfile::tempdir()?;
        let request = folder.path().join("request");
        std::fs::write(&request, &line)?;
        let mut command = Command::new(&self.program);
        command.args(["-Y", "sign", "-n", record::NAMESPACE, "-f"]).arg(&self.file).arg(&request);
        // With DISPLAY set, it asks for a passphrase at the terminal only if that is its input. Ours may be a secret.
        command.stdin(File::open("/dev/tty").map_or_else(|_| Stdio::null(), Stdio::from)).stdout(Stdio::null());
        // A hardware key asks there for its touch. For the others it is only chatter.
        command.stderr(if self.key.to_string().starts_with("sk-") { Stdio::inherit() } else { Stdio::piped() });

        let child = command.spawn().with_context(|| format!("cannot run {}, which signs requests", self.program))?;
        let said = String::from_utf8_lossy(&child.wait_with_output().await?.stderr).into_owned();
        let signature = std::fs::read_to_string(request.with_extension("sig")).unwrap_or_default();
        ensure!(
            self.key.verifies(record::NAMESPACE, line.as_bytes(), &signature),
            "{} did not sign with {}{}",
            self.program,
            self.file.display(),
            said.lines().last().map(|why| format!(": {}", text::line(why, 300))).unwrap_or_default()
        );
        Ok(format!("{line}\n{signature}"))
    }
}

async fn git_config(name: &str) -> Option<String> {
    Call::within(Path::new("."), ["config", "--type=path", "--get", name]).text().await.ok()
}
