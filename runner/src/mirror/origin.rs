//! A run's `origin`: git's own `upload-pack`, over the mirror's branches and tags and nothing else.
//!
//! The mirror also holds the records, and `upload-pack` hands out any object that is asked for by its id. So each
//! request is read first, and every object that it names must be one that the run could have been sent.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use knotless_agent::protocol::{GitRequest, MAX_GIT_REQUEST, TOO_MANY_OBJECTS};
use knotless_agent::wire::CHUNK;
use knotless_core::oid::Oid;
use knotless_core::text;
use tokio::sync::mpsc;

use super::checkout::MirrorCheckout;
use crate::git::{Git, Listing};

/// A sparse filter would have git read a blob of the asker's choosing.
const SETTINGS: &str = "[core]\n\tbare = true\n\tcompression = 1\n[pack]\n\tthreads = 1\n\twindowMemory = 32m\n\
    [uploadpack]\n\tallowFilter = true\n\tallowAnySHA1InWant = true\n[uploadpackfilter \"sparse:oid\"]\n\tallow = false\n";
/// In the repository: the id of every object that the tips lead to, a line each.
const REACHABLE: &str = "reachable";
/// As many wants as the largest request holds. Shorter packets would take many times its size in memory.
const MAX_PACKETS: usize = MAX_GIT_REQUEST / 50;

pub struct Origin {
    /// It has the refs, and borrows the mirror's objects.
    git: Git,
    /// All that the run has been shown.
    tips: BTreeSet<Oid>,
    is_listed: bool,
}

impl Origin {
    pub fn new(source: &MirrorCheckout, dir: &Path) -> Result<Self> {
        let git = Git { dir: dir.join("origin.git"), interactive: false };
        git.lay_out(source.commit.is_sha256(), SETTINGS, "ref: refs/heads/none")?;
        git.borrow_from(std::slice::from_ref(&source.git.dir))?;
        let tips = source.refs.refs.values().chain([&source.commit]).cloned().collect();
        Ok(Self { git, tips, is_listed: false })
    }

    pub fn show(&mut self, refs: &Listing, head: Option<&str>) -> io::Result<()> {
        for oid in refs.refs.values() {
            self.is_listed &= !self.tips.insert(oid.clone());
        }
        let lines = refs.refs.iter().map(|(name, oid)| format!("{oid} {name}\n"));
        fs::write(self.git.dir.join("packed-refs"), lines.collect::<String>())?;
        head.map_or(Ok(()), |head| fs::write(self.git.dir.join("HEAD"), format!("ref: {head}\n")))
    }

    pub async fn answer(&mut self, request: GitRequest, body: &[u8], answer: &mpsc::Sender<Vec<u8>>) -> Result<()> {
        let body = if request.is_gzipped { inflate(body)? } else { body.to_vec() };
        let packets = packets_in(&body)?;
        let unknown = self.unknown_among(packets.iter().filter_map(|packet| packet.names.clone()).collect()).await?;
        let mut vouched = Vec::new();
        for packet in packets {
            match packet.names.filter(|oid| unknown.contains(oid)) {
                None => vouched.extend(packet.bytes),
                // Of a history that the step has from elsewhere. Git too would ignore it.
                Some(_) if packet.bytes[4..].starts_with(b"shallow") => {}
                Some(oid) => bail!("{oid} is on no branch or tag"),
            }
        }

        let mut call = self.git.call(["upload-pack", "--strict", "--stateless-rpc"]);
        if request.is_opening {
            call = call.args(["--advertise-refs"]);
            if !request.is_version_2 {
                answer.send([packet("# service=git-upload-pack\n"), b"0000".to_vec()].concat()).await?;
            }
        }
        let call = call.env("GIT_PROTOCOL", if request.is_version_2 { "version=2" } else { "version=0" });
        call.args([&self.git.dir]).without_user_config().input(vouched).stream(answer, CHUNK).await
    }

    async fn unknown_among(&mut self, mut named: BTreeSet<Oid>) -> Result<BTreeSet<Oid>> {
        named.retain(|oid| !self.tips.contains(oid));
        let path = self.git.dir.join(REACHABLE);
        // An older list is still true, and a new one takes a walk of all history.
        if !named.is_empty() && path.exists() {
            named = absent_from(path.clone(), named).await?;
        }
        if named.is_empty() || self.is_listed {
            return Ok(named);
        }

        let list =
            self.git.call(["rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--ignore-missing"]);
        let tips: String = self.tips.iter().map(|oid| format!("{oid}\n")).collect();
        list.args(["--stdin"]).input(tips).output_to(File::create(&path)?).without_user_config().bytes().await?;
        self.is_listed = true;
        absent_from(path, named).await
    }
}

/// As git shows it to whoever asked.
pub fn refusal(error: &anyhow::Error) -> Vec<u8> {
    packet(&format!("ERR {}", text::line(&format!("{error:#}"), 500)))
}

fn packet(text: &str) -> Vec<u8> {
    format!("{:04x}{text}", text.len() + 4).into_bytes()
}

fn inflate(body: &[u8]) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    GzDecoder::new(body).take(MAX_GIT_REQUEST as u64 + 1).read_to_end(&mut plain)?;
    ensure!(plain.len() <= MAX_GIT_REQUEST, TOO_MANY_OBJECTS);
    Ok(plain)
}

struct Packet<'a> {
    bytes: &'a [u8],
    /// An object that it could make git send, or whose parents, if it calls it `shallow`.
    names: Option<Oid>,
}

fn packets_in(mut body: &[u8]) -> Result<Vec<Packet<'_>>> {
    let mut packets = Vec::new();
    while !body.is_empty() {
        let length =
            body.get(..4).and_then(|digits| Some(u16::from_be_bytes(hex::decode(digits).ok()?.try_into().ok()?)));
        let split = length.and_then(|length| body.split_at_checked(usize::from(length).max(4)));
        let (bytes, rest) = split.context("the request is malformed")?;
        body = rest;

        let line = String::from_utf8_lossy(&bytes[4..]);
        if let Some(command) = line.strip_prefix("command=") {
            ensure!(matches!(command.trim_end_matches('\n'), "ls-refs" | "fetch"), "origin serves only fetches");
        }
        let named = line.strip_prefix("want ").or(line.strip_prefix("shallow "));
        let names = named.map(|rest| rest.split([' ', '\n']).next().unwrap_or_default().parse()).transpose()?;
        packets.push(Packet { bytes, names });
        ensure!(packets.len() <= MAX_PACKETS, TOO_MANY_OBJECTS);
    }
    Ok(packets)
}

async fn absent_from(list: PathBuf, mut absent: BTreeSet<Oid>) -> Result<BTreeSet<Oid>> {
    let search = move || {
        let mut lines = BufReader::new(File::open(list)?).lines();
        while !absent.is_empty()
            && let Some(line) = lines.next()
        {
            // The last line is cut short if its git was ended.
            if let Ok(oid) = line?.parse::<Oid>() {
                absent.remove(&oid);
            }
        }
        Ok(absent)
    };
    tokio::task::spawn_blocking(search).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(lines: &[&str]) -> Result<usize> {
        let packets = lines.iter().map(|line| packet(&line.replace("ID", &"a".repeat(39))));
        let body = packets.chain([b"00010000".to_vec()]).collect::<Vec<_>>().concat();
        Ok(packets_in(&body)?.iter().filter(|packet| packet.names.is_some()).count())
    }

    #[test]
    fn wanted_and_shallow_objects_are_found_in_both_protocols() {
        assert_eq!(named(&["want ID1 thin-pack ofs-delta\n", "want ID2\n", "shallow ID3", "have ID4\n"]).unwrap(), 3);
        assert_eq!(named(&["command=fetch\n", "want ID1"]).unwrap(), 1);
    }

    #[test]
    fn what_git_might_read_otherwise_is_refused() {
        for line in ["want ID1x\n", "want ID1\0", "want  ID1", "want IDA", "command=object-info\n"] {
            assert!(named(&[line]).is_err(), "{line:?}");
        }
        assert!(packets_in(b"00ffwant").is_err());
    }
}
