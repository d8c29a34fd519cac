//! The one place where an archive from a sandbox is opened, and only when a person asks.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use anyhow::{Context, Result};
use tar::EntryType;

/// With `out` it extracts. It tells `list` of each file, and returns the names that it would not extract.
pub fn unpack(archive: File, out: Option<&Path>, mut list: impl FnMut(u64, &str)) -> Result<Vec<String>> {
    out.map(fs::create_dir_all).transpose().context("cannot make --out")?;
    let (mut archive, mut skipped) = (tar::Archive::new(zstd::Decoder::new(archive)?), Vec::new());
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (name, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        let downwards =
            |path: &Path| path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        let harmless = match kind {
            EntryType::Regular | EntryType::Directory => true,
            EntryType::Symlink => entry.link_name()?.is_some_and(|target| stays_within(&name, &target)),
            _ => false,
        };
        // `unpack_in` refuses, in its turn, to write through a link that leads out of the folder.
        let placed = match out {
            _ if !downwards(&name) => false,
            Some(out) if kind.is_dir() && out.join(&name).is_symlink() => false,
            Some(out) if harmless => match entry.unpack_in(out) {
                Ok(placed) => placed && (!kind.is_dir() || open_up(&out.join(&name))?),
                Err(error) => {
                    skipped.push(format!("{} ({})", name.display(), anyhow::Error::from(error).root_cause()));
                    continue;
                }
            },
            Some(_) => false,
            None => true,
        };
        if !placed {
            skipped.push(name.display().to_string());
        } else if !kind.is_dir() {
            list(entry.size(), &name.to_string_lossy());
        }
    }
    Ok(skipped)
}

/// A read-only folder, as Nix and Go make them, has yet to take its files.
fn open_up(folder: &Path) -> Result<bool> {
    let mode = fs::metadata(folder)?.permissions().mode();
    Ok(fs::set_permissions(folder, PermissionsExt::from_mode(mode | 0o700)).is_ok())
}

/// Going up only at first, and no further than the link lies deep.
fn stays_within(link: &Path, target: &Path) -> bool {
    let ups = target.components().take_while(|part| *part == Component::ParentDir).count();
    ups < link.components().count()
        && target.components().skip(ups).all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, Write};

    use super::*;

    /// Each entry is a kind, a name and a link's target, written past the tar library's own checks.
    fn extract(entries: &[(EntryType, &str, &str)]) -> (tempfile::TempDir, Result<Vec<String>>) {
        let (root, mut builder) = (tempfile::tempdir().unwrap(), tar::Builder::new(Vec::new()));
        for (kind, name, target) in entries {
            let mut header = tar::Header::new_gnu();
            let name = name.replace("ROOT", root.path().to_str().unwrap());
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_link_name_literal(target).unwrap();
            header.set_entry_type(*kind);
            header.set_mode(0o555);
            header.set_size(0);
            header.set_cksum();
            builder.append(&header, std::io::empty()).unwrap();
        }
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&zstd::encode_all(&builder.into_inner().unwrap()[..], 1).unwrap()).unwrap();
        file.rewind().unwrap();
        let result = unpack(file, Some(&root.path().join("out")), |_, _| {});
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1, "something was written beside --out");
        (root, result)
    }

    #[test]
    fn a_name_that_leads_upwards_or_is_absolute_is_left_out() {
        let (_root, skipped) = extract(&[(EntryType::Regular, "../up", ""), (EntryType::Regular, "ROOT/absolute", "")]);
        assert_eq!(skipped.unwrap().len(), 2);
    }

    #[test]
    fn nothing_is_written_through_a_link_that_leads_out() {
        let (_root, skipped) = extract(&[(EntryType::Symlink, "link", ".."), (EntryType::Regular, "link/file", "")]);
        assert_eq!(skipped.unwrap(), ["link"]);
    }

    #[test]
    fn nothing_is_written_through_links_that_lead_out_only_together() {
        let entries = [
            (EntryType::Symlink, "here", "."),
            (EntryType::Symlink, "here/up", ".."),
            (EntryType::Regular, "up/file", ""),
        ];
        assert!(matches!(&extract(&entries).1.unwrap()[..], [one] if one.starts_with("up/file")));
    }

    #[test]
    fn a_read_only_folder_becomes_writable_for_its_owner() {
        let (root, _) = extract(&[(EntryType::Directory, "store", "")]);
        assert_eq!(fs::metadata(root.path().join("out/store")).unwrap().permissions().mode() & 0o777, 0o755);
    }

    #[test]
    fn an_entry_that_cannot_be_written_does_not_cost_the_rest() {
        let (root, skipped) = extract(&["a", "a/b", "c"].map(|name| (EntryType::Regular, name, "")));
        assert!(skipped.unwrap()[0].starts_with("a/b (") && root.path().join("out/c").is_file());
    }

    #[test]
    fn a_hard_link_is_left_out() {
        assert_eq!(extract(&[(EntryType::Link, "passwd", "/etc/passwd")]).1.unwrap(), ["passwd"]);
    }

    #[test]
    fn a_link_within_the_folder_is_kept() {
        let (root, skipped) = extract(&[(EntryType::Regular, "a", ""), (EntryType::Symlink, "bin/b", "../a")]);
        assert!(skipped.unwrap().is_empty() && root.path().join("out/bin/b").is_file());
    }
}
