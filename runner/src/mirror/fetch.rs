//! Bringing the mirror up to date, with no more git processes than the changes need and within the disk's floor.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use knotless_core::oid::Oid;

use super::housekeeping::partial_files;
use super::{Mirror, Owner};
use crate::disk::{Disk, Reach};
use crate::git::{Call, Git, Listing, Patience, Remote};
use crate::util::lock;

/// Past this many changed refs, one pattern is quicker than their names.
const BY_NAME: usize = 32;
/// Allowed even under the floor, so that the runner still learns what it is asked, and can say why it waits.
const SMALL_FETCH: u64 = 1 << 20;
const RETRY_OVERSIZED_AFTER: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
#[error("it does not fit in the space that --disk-floor leaves free")]
pub struct NoRoom;

/// The branches and tags that did not fit.
pub type Unfetched = BTreeSet<String>;

/// The last try at each ref that did not fit, so that it is not downloaded again at every sweep.
pub(super) type Oversized = HashMap<String, FailedFetch>;

pub(super) struct FailedFetch {
    oid: Oid,
    room: u64,
    time: Instant,
}

pub fn is_code(name: &str) -> bool {
    name.starts_with("refs/heads/") || name.starts_with("refs/tags/")
}

impl Mirror {
    pub async fn list(&self, remote: &Remote) -> Result<Listing> {
        let generation = self.generation();
        if !self.is_open() {
            // Git would stop at a damaged config.
            return Git { dir: self.git.dir.join("none"), ..self.git.clone() }.list(remote).await;
        }

        let listed = self.git.list(remote).await;
        if let Err(error) = &listed {
            self.check_after_transfer(generation, &error.to_string()).await;
        }
        listed
    }

    /// It comes before fetching, since `a` cannot be fetched while a deleted `a/b` is still there.
    pub async fn prune(&self, is_gone: impl Fn(&str) -> bool) -> Result<()> {
        lock(&self.state).oversized.retain(|name, _| !is_gone(name));
        let commands: String = self.with_opened(|opened| {
            opened.refs.refs.keys().filter(|name| is_gone(name)).map(|name| format!("delete {name}\n")).collect()
        })?;
        if commands.is_empty() {
            return Ok(());
        }

        self.write(self.git.call(["update-ref", "--stdin"]).input(commands).bytes()).await?;
        self.with_opened(|opened| opened.refs.retain(|name| !is_gone(name)))
    }

    /// Fetches the wanted branches and tags, and corrects `listing` for any that has moved since.
    ///
    /// It fails if the default branch does not fit and there is no older copy of it.
    pub async fn fetch_code(
        &self,
        remote: &Remote,
        listing: &mut Listing,
        default_branch: Option<&str>,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Unfetched> {
        let stale = self.stale_refs(listing, wanted)?;
        let (mut unfetched, mut names): (Unfetched, Unfetched) =
            stale.into_iter().partition(|name| self.is_known_not_to_fit(name, listing));

        // A pattern would bring back those that do not fit.
        let by_pattern = unfetched.is_empty() && names.len() > BY_NAME && matches!(self.owner, Owner::Runner(_));
        let together = self.fetch_with_eviction(remote, &names, by_pattern, Reach::Derived).await;
        if together.as_ref().is_err_and(|error| error.is::<NoRoom>()) {
            let too_large = self.fetch_one_by_one(remote, listing, &names, default_branch).await?;
            names.retain(|name| !too_large.contains(name));
            unfetched.extend(too_large);
        } else {
            together?;
        }
        self.take_in(&names, listing).await?;

        match default_branch.filter(|name| unfetched.contains(*name) && self.known_ref(name).is_none()) {
            Some(name) => bail!(anyhow!(NoRoom).context(format!("cannot fetch {name}"))),
            None => Ok(unfetched),
        }
    }

    /// Fetches the wanted refs that are no branches or tags, and corrects `listing` for any that has moved since.
    pub async fn fetch_records(
        &self,
        remote: &Remote,
        listing: &mut Listing,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let names = self.stale_refs(listing, wanted)?;
        let mut too_large: Unfetched =
            names.iter().filter(|name| self.is_known_not_to_fit(name, listing)).cloned().collect();
        if too_large.is_empty() {
            match self.fetch_with_eviction(remote, &names, false, Reach::History).await {
                Err(error) if error.is::<NoRoom>() => {
                    too_large = self.fetch_one_by_one(remote, listing, &names, None).await?
                }
                fetched => fetched?,
            }
        }

        // Going on without a record could run again what it tells of.
        if let Some(name) = too_large.first() {
            bail!(anyhow!(NoRoom).context(format!("cannot fetch {name}")));
        }
        self.take_in(&names, listing).await
    }

    /// Fetches a ref without listing the remote, beside whatever else is being fetched. `None` if there is no such ref.
    pub async fn fetch_ref(&self, remote: &Remote, name: &str, patience: Patience) -> Result<Option<Oid>> {
        let call = self.git.fetch_call(remote, &["fetch.negotiationAlgorithm=noop"], &[]);
        let call = call.input(format!("+{name}:{name}\n")).patience(patience);
        if !self.run_fetch(remote, call, Some("couldn't find remote ref")).await? {
            return Ok(None);
        }
        Ok(self.checked(self.git.show_refs(&[name])).await?.refs.remove(name))
    }

    /// Fetches one object, and what it leads to. False if the remote does not have it.
    pub async fn fetch_object(&self, remote: &Remote, oid: &Oid) -> Result<bool> {
        let call = self.git.fetch_call(remote, &["protocol.version=2", "fetch.negotiationAlgorithm=noop"], &[]);
        self.run_fetch(remote, call.input(format!("{oid}\n")), Some("not our ref")).await
    }

    fn stale_refs(&self, listing: &Listing, wanted: impl Fn(&str) -> bool) -> Result<BTreeSet<String>> {
        if matches!(self.owner, Owner::Borrower(_)) {
            return Ok(BTreeSet::new());
        }
        self.with_opened(|opened| {
            let stale =
                listing.refs.iter().filter(|(name, oid)| wanted(name) && opened.refs.refs.get(*name) != Some(oid));
            stale.map(|(name, _)| name.clone()).collect()
        })
    }

    /// Reads what a fetch of these refs has really brought.
    async fn take_in(&self, names: &BTreeSet<String>, listing: &mut Listing) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let few: Vec<&str> = names.iter().map(String::as_str).filter(|_| names.len() <= BY_NAME).collect();
        let now = self.checked(self.git.show_refs(&few)).await?;

        lock(&self.state).oversized.retain(|name, _| !names.contains(name));
        self.with_opened(|opened| {
            for name in names {
                listing.copy_ref(name, &now);
                opened.refs.copy_ref(name, &now);
            }
        })
    }

    /// For after a fetch that may have moved other refs than it was asked to, or only some of them.
    async fn read_code_again(&self) -> Result<()> {
        let now = self.checked(self.git.show_refs(&[])).await?;
        self.with_opened(|opened| {
            opened.refs.retain(|name| !is_code(name));
            now.refs.keys().filter(|name| is_code(name)).for_each(|name| opened.refs.copy_ref(name, &now));
        })
    }

    /// Returns those that do not fit. Anyone can push a large branch, so only `first` is worth old logs and artifacts.
    async fn fetch_one_by_one(
        &self,
        remote: &Remote,
        listing: &Listing,
        names: &BTreeSet<String>,
        first: Option<&str>,
    ) -> Result<Unfetched> {
        let mut in_order: Vec<&String> = names.iter().collect();
        in_order.sort_by_key(|name| Some(name.as_str()) != first);

        let mut too_large = Unfetched::new();
        // The others would each download the history that they share with it.
        let mut lacks_first = false;
        for name in in_order {
            let reach = if Some(name.as_str()) == first { Reach::History } else { Reach::Derived };
            let fetched = match names.len() == 1 && reach == Reach::Derived || lacks_first {
                true => Err(NoRoom.into()),
                false => self.fetch_with_eviction(remote, &[name.clone()].into(), false, reach).await,
            };
            match fetched {
                Err(error) if error.is::<NoRoom>() => {
                    lacks_first |= Some(name.as_str()) == first && self.known_ref(name).is_none();
                    self.note_too_large(name, listing);
                    too_large.insert(name.clone());
                }
                fetched => fetched?,
            }
        }
        Ok(too_large)
    }

    fn note_too_large(&self, name: &str, listing: &Listing) {
        let Some((oid, disk)) = listing.refs.get(name).zip(self.disk()) else { return };
        let failed = FailedFetch { oid: oid.clone(), room: room(disk), time: Instant::now() };
        lock(&self.state).oversized.insert(name.to_owned(), failed);
    }

    fn is_known_not_to_fit(&self, name: &str, listing: &Listing) -> bool {
        let state = lock(&self.state);
        state.oversized.get(name).zip(self.disk()).is_some_and(|(failed, disk)| {
            let has_more_room = room(disk) > failed.room + failed.room / 8 + SMALL_FETCH;
            listing.refs.get(name) == Some(&failed.oid)
                && !has_more_room
                && failed.time.elapsed() < RETRY_OVERSIZED_AFTER
        })
    }

    /// A fetch's size is not known beforehand, so room is made in growing steps.
    async fn fetch_with_eviction(
        &self,
        remote: &Remote,
        names: &BTreeSet<String>,
        by_pattern: bool,
        reach: Reach,
    ) -> Result<()> {
        // Or one large branch would cost every cache again at each try.
        let is_in_vain = reach == Reach::Derived && lock(&self.state).oversized.keys().any(|name| names.contains(name));
        loop {
            let fetched = self.fetch_refs(remote, names, by_pattern).await;
            let lacks_room = fetched.as_ref().is_err_and(|error| error.is::<NoRoom>());
            let Some(disk) = self.disk().filter(|_| lacks_room && !is_in_vain) else { return fetched };

            let before = room(disk);
            let most = disk.free().saturating_add(disk.reclaimable(reach).await).saturating_sub(disk.floor());
            if most <= before + before / 8 {
                return fetched;
            }
            // What it did free counts, even where that is less than was asked.
            let _ = disk.make_room_within(reach, most.min(before.saturating_mul(4))).await;
            if room(disk) <= before + before / 8 {
                return fetched;
            }
        }
    }

    async fn fetch_refs(&self, remote: &Remote, names: &BTreeSet<String>, by_pattern: bool) -> Result<()> {
        let Some(is_code) = names.first().map(|name| is_code(name)) else { return Ok(()) };
        let refspecs: String = match by_pattern {
            true => "+refs/heads/*:refs/heads/*\n+refs/tags/*:refs/tags/*\n".to_owned(),
            false => names.iter().map(|name| format!("+{name}:{name}\n")).collect(),
        };
        let fetch = async |settings: &[&str], options: &[&str]| {
            let call = self.git.fetch_call(remote, settings, options).input(refspecs.as_str());
            self.run_fetch(remote, call, None).await.map(drop)
        };

        if !is_code {
            return fetch(&[], &["--update-shallow"]).await;
        }
        if self.disk().is_none() {
            // A command reads only a tip's files, so it does without history where the remote allows that.
            let shallow = fetch(&[], &["--depth=1"]).await;
            return if shallow.is_ok() { shallow } else { fetch(&[], &["--update-shallow"]).await };
        }

        // As one pack, so that the limit on a file's size is one on the whole.
        let options: &[&str] = if by_pattern { &["--update-shallow", "--prune"] } else { &["--update-shallow"] };
        let fetched = fetch(&["fetch.unpackLimit=1"], options).await;
        if by_pattern || fetched.is_err() {
            // The fetch's own error says more than that the mirror has been given up.
            let _ = self.read_code_again().await;
        }
        fetched?;
        lock(&self.state).packs_fetched += 1;
        if by_pattern {
            self.write(self.git.call(["pack-refs", "--all"]).bytes()).await?;
        }
        Ok(())
    }

    /// False if git fails with the words `absent`.
    async fn run_fetch(&self, remote: &Remote, mut call: Call, absent: Option<&str>) -> Result<bool> {
        self.with_opened(|_| ())?;
        let generation = self.generation();
        let limit = self.disk().map(|disk| room(disk));
        if let Some(limit) = limit {
            call = call.max_file_size(limit);
        }

        let writing = self.writers.read().await;
        let Err(error) = call.transfer(remote).await else { return Ok(true) };
        let message = error.to_string();
        if absent.is_some_and(|words| message.contains(words)) {
            return Ok(false);
        }

        // Git does not say why its child died, but the file that reached the limit is still there.
        let reached_limit =
            partial_files(&self.git.dir).any(|file| file.metadata().ok().map(|file| file.len()) == limit);
        drop(writing);
        lock(&self.state).has_leftovers = true;
        self.remove_leftovers().await;

        if limit.is_some() && (reached_limit || message.contains("No space left")) {
            bail!(NoRoom);
        }
        self.check_after_transfer(generation, &message).await;
        Err(error)
    }

    fn disk(&self) -> Option<&Arc<Disk>> {
        if let Owner::Runner(disk) = &self.owner { Some(disk) } else { None }
    }
}

/// What one fetch may take.
fn room(disk: &Disk) -> u64 {
    disk.free().saturating_sub(disk.floor()).clamp(SMALL_FETCH, i64::MAX as u64)
}
