//! How much history a checkout gets, and packing that.

use std::fs::{self, File};
use std::io::{BufWriter, Seek, Write};

use anyhow::Result;
use knotless_core::units::show_size;

use super::MirrorCheckout;
use super::listing::Files;
use crate::git::{Call, Git};

/// Of history beside the commit's own files, as git stores it.
const SMALL: u64 = 32 << 20;

#[derive(Clone, Copy)]
pub enum Extent<'a> {
    All,
    /// Every commit and folder, and of the files only these. `origin` has the rest.
    NoOldFiles(&'a Files),
    /// As a shallow clone.
    OneCommit,
}

/// The size of the history beside the commit's own files, unless that is small.
pub async fn size_if_large(source: &MirrorCheckout) -> Result<Option<u64>> {
    if source.is_partial {
        return Ok(None);
    }
    // The walk below takes as long as the packing, so it is spared where all that the mirror holds is small.
    let counts = source.git.call(["count-objects", "--verbose"]).text().await?;
    let kibibytes = |line: &str| line.strip_prefix("size: ").or(line.strip_prefix("size-pack: "))?.parse::<u64>().ok();
    if counts.lines().filter_map(kibibytes).sum::<u64>() << 10 <= SMALL && !counts.contains("alternate: ") {
        return Ok(None);
    }

    let measure = || source.git.call(["rev-list", "--objects", "--disk-usage"]);
    let (all, own) =
        (measure().args(["--stdin"]).input(source.tips()), measure().args(["--no-walk", source.commit.as_str()]));
    let (all, own) = tokio::try_join!(all.text(), own.text())?;
    Ok(all.parse::<u64>()?.checked_sub(own.parse()?).filter(|size| *size > SMALL))
}

pub fn note(size: u64) -> String {
    format!(
        "the history is {}, so this is a partial clone, and git fetches old files from origin when it needs them; `checkout: {{history: full}}` sends them all",
        show_size(size)
    )
}

pub async fn pack(source: &MirrorCheckout, into: &Git, extent: Extent<'_>) -> Result<()> {
    let folder = &into.dir.join("objects/pack");
    let pack = |arguments: &[&str]| -> Call {
        let call =
            source.git.call(["pack-objects", "--quiet", "--delta-base-offset", "--compression=1", "--threads=1"]);
        call.args(arguments).args([folder.join("pack")]).without_user_config()
    };
    let files = match extent {
        Extent::All => return pack(&["--revs"]).input(source.tips()).bytes().await.map(drop),
        Extent::NoOldFiles(files) => files,
        Extent::OneCommit => {
            let commit = &source.commit;
            pack(&["--revs"]).input(format!("--shallow {commit}\n{commit}\n")).bytes().await?;
            return Ok(fs::write(into.dir.join("shallow"), format!("{commit}\n"))?);
        }
    };

    let mut objects: File = tempfile::tempfile_in(folder)?;
    let list = source.git.call(["rev-list", "--objects", "--filter=blob:none", "--stdin"]).input(source.tips());
    list.output_to(objects.try_clone()?).without_user_config().bytes().await?;
    let mut rest = BufWriter::new(&objects);
    for blob in files.iter().filter(|entry| entry.kind == "blob") {
        writeln!(rest, "{}", blob.id)?;
    }
    rest.into_inner().map_err(|failed| failed.into_error())?;
    objects.rewind()?;

    let name = pack(&[]).input_from(objects).text().await?;
    Ok(fs::write(folder.join(format!("pack-{name}.promisor")), "")?)
}
