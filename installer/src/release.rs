//! One version of the product: its binaries, its units, and the file that names its commit.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::cmd;

use crate::host::Host;
use crate::layout::{self, Entry, MARK, REFRESHER, RELEASE, RUNNER, VERSIONED};
use crate::tool;

pub struct Release {
    /// Such as `0.1.0 (COMMIT)`.
    pub version: String,
    /// Each of [`VERSIONED`], in order.
    pub files: Vec<(Entry, Vec<u8>)>,
}

impl Release {
    /// The binaries in `folder`, with this installer's units.
    pub fn offered(host: &Host, folder: &Path) -> Result<Self> {
        let binary = |entry: &Entry| -> Result<_> {
            let path = folder.join(entry.name());
            let bytes = std::fs::read(&path).map_err(|cause| {
                anyhow::anyhow!("cannot read {}: {cause}\n  pass --bin-dir DIR, the folder that has it", path.display())
            })?;
            Ok((version_of(host, &path)?, bytes))
        };
        let ((version, runner), (_, refresher)) = (binary(&RUNNER)?, binary(&REFRESHER)?);
        let files = vec![
            (RUNNER, runner),
            (REFRESHER, refresher),
            (layout::RUNNER_UNIT, include_bytes!("../../deploy/knotless-run.service").into()),
            (layout::REFRESH_UNIT, include_bytes!("../../deploy/knotless-refresh-kubeconfig.service").into()),
            (layout::TIMER_UNIT, include_bytes!("../../deploy/knotless-refresh-kubeconfig.timer").into()),
            (RELEASE, format!("{MARK}, which replaces this file.\nknotless-run {version}\n").into()),
        ];
        Ok(Self { version, files })
    }

    pub fn installed(host: &Host) -> Result<Option<Self>> {
        Self::whole(host, Entry::clone)
    }

    pub fn previous(host: &Host) -> Result<Option<Self>> {
        Self::whole(host, Entry::previous)
    }

    /// `None` where a file is missing or a replacement was cut short: such a mixture is nothing to go back to.
    fn whole(host: &Host, place: impl Fn(&Entry) -> Entry) -> Result<Option<Self>> {
        let Some(version) = named_in(host, &place(&RELEASE))? else { return Ok(None) };
        if !version_of(host, &host.path(&place(&RUNNER).path)).is_ok_and(|found| found == version) {
            return Ok(None);
        }
        let files = VERSIONED.into_iter().map(|entry| Ok(host.read(&place(&entry))?.map(|bytes| (entry, bytes))));
        Ok(files.collect::<Result<Option<_>>>()?.map(|files| Self { version, files }))
    }

    pub fn has_same_binaries(&self, other: &Self) -> bool {
        let is_binary = |entry: &Entry| [RUNNER.path, REFRESHER.path].contains(&entry.path);
        self.files.iter().zip(&other.files).all(|((entry, ours), (_, theirs))| !is_binary(entry) || ours == theirs)
    }
}

/// The version that a release file names.
pub fn named_in(host: &Host, file: &Entry) -> Result<Option<String>> {
    let text = String::from_utf8_lossy(&host.read(file)?.unwrap_or_default()).into_owned();
    Ok(text.lines().find_map(|line| line.strip_prefix("knotless-run ")).map(str::to_owned))
}

/// Asks the binary, which also shows that it runs on this host.
pub fn version_of(host: &Host, binary: &Path) -> Result<String> {
    let name = binary.file_name().unwrap_or_default().to_string_lossy();
    let answer = tool::read(cmd!(host.shell, "{binary} --version"))
        .with_context(|| format!("{} does not run on this host", binary.display()))?;
    let version = answer.strip_prefix(&format!("{name} ")).filter(|rest| rest.ends_with(')') && !rest.contains('\n'));
    version.map(str::to_owned).with_context(|| format!("{} does not answer --version as {name} does", binary.display()))
}
