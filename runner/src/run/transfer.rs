//! Archives into the sandbox before the steps, and out of it after them. None is ever opened on this host.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Instant;

use knotless_agent::protocol::{Command, Event, Inbound, Outbound, Packed};
use knotless_agent::wire::CHUNK;
use knotless_core::cause::Cause;
use knotless_core::check::{Phase, Status};
use knotless_core::units::{show_duration, show_size};

use super::checkout::Checkout;
use super::{CachePlan, CacheUse, Run, out_of_turn};
use crate::disk::{Caches, Incoming, trouble};

impl Run<'_> {
    pub(super) async fn furnish(
        &mut self,
        checkout: impl Future<Output = Result<Checkout, Cause>>,
    ) -> Result<(), Cause> {
        let order = self.order;
        let (restored, checkout) = tokio::join!(self.restore_cache(), checkout);
        restored?;
        let Checkout { archive, notes } = checkout?;
        let unpacked = self.upload(Inbound::Checkout, &mut open(&archive)?).await?;
        unpacked.map_err(|why| Cause::Agent(format!("cannot unpack the checkout: {why}")))?;
        let _ = std::fs::remove_file(archive);
        for (workflow, archive) in &order.inputs {
            let stored = self.upload(Inbound::Artifacts { workflow: workflow.clone() }, &mut open(archive)?).await?;
            stored.map_err(|why| Cause::Agent(format!("cannot store the artifacts of {workflow}: {why}")))?;
        }
        let took = self.end_phase(Phase::Checkout);
        self.note(&format!("checked out {} in {}", order.source.commit.short(), show_duration(took)));
        notes.iter().for_each(|note| _ = self.note(note));
        Ok(())
    }

    async fn restore_cache(&mut self) -> Result<(), Cause> {
        let Some(CachePlan { bases, .. }) = &self.order.cache else {
            if !self.order.workflow.cache.is_empty() {
                self.note("cache: none is kept by `try` or by the shell executor");
            }
            return Ok(());
        };
        let mut cold_because = "there is none yet".to_owned();
        for (path, whose) in bases {
            let mut lease = match self.shop.disk.caches.lease(path) {
                Ok(Some(lease)) => lease,
                Ok(None) => continue,
                Err(crate::state::Unreadable::Foreign(_)) => {
                    cold_because = "the archive is corrupt".to_owned();
                    break;
                }
                Err(newer) => {
                    cold_because = newer.to_string();
                    break;
                }
            };
            if let Err(why) = self.upload(Inbound::Cache, &mut lease.file).await? {
                cold_because = format!("the archive is corrupt or truncated, or could not be unpacked: {why}");
                break;
            }
            let took = show_duration(self.end_phase(Phase::Cache));
            self.note(&format!("cache: warm, {} from {whose}, restored in {took}", show_size(lease.size)));
            self.witness.moved_cache(CacheUse::Restored(lease.size));
            return Ok(());
        }
        self.end_phase(Phase::Cache);
        self.note(&format!("cache: cold, since {cold_because}"));
        self.witness.moved_cache(CacheUse::Cold);
        Ok(())
    }

    /// The inner result is the agent's.
    async fn upload(&mut self, what: Inbound, file: &mut File) -> Result<Result<(), String>, Cause> {
        self.link.send(Command::Unpack(what));
        loop {
            self.link.room().await;
            let mut chunk = Vec::with_capacity(CHUNK);
            match file
                .take(CHUNK as u64)
                .read_to_end(&mut chunk)
                .map_err(|error| trouble("cannot read an archive", &error))?
            {
                0 => break,
                _ => self.link.send(Command::Chunk(chunk)),
            }
        }
        self.link.send(Command::End);
        match self.receive().await? {
            Event::Unpacked(result) => Ok(result.map_err(|why| self.defuse(&why))),
            _ => Err(out_of_turn()),
        }
    }

    /// Lost artifacts are an error, since somebody counts on them. A lost cache costs only time.
    pub(super) async fn save(&mut self, passed: bool) -> Result<(), Cause> {
        self.set_reason(Status::Running, "saving artifacts and caches");
        let (order, disk) = (self.order, &self.shop.disk);
        let lost = |why| Cause::Host(format!("the artifacts could not be kept: {why}"));
        if let Some(archive) =
            self.download(Outbound::Artifacts, disk.incoming()).await?.map_err(|cause| match cause {
                Cause::Host(why) => lost(why),
                other => other,
            })?
        {
            let size = archive.size();
            archive.keep(&order.artifacts)?;
            self.witness.update(&mut |check| check.artifacts = Some(size));
            self.note(&format!("artifacts: {} kept", show_size(size)));
        }
        if let Some((path, place)) = order.cache.as_ref().and_then(|plan| plan.promotion.as_ref()).filter(|_| passed) {
            let line = self.promote(path, *place).await.unwrap_or_else(|why| format!("not saved: {why}"));
            self.note(&format!("cache: {line}"));
        }
        self.end_phase(Phase::Saving);
        Ok(())
    }

    async fn promote(&mut self, path: &Path, place: u64) -> Result<String, String> {
        let (disk, began) = (&self.shop.disk, Instant::now());
        let incoming = disk.incoming().and_then(|mut incoming| Caches::begin(&mut incoming, place).map(|()| incoming));
        let Some(archive) =
            self.download(Outbound::Cache, incoming).await.flatten().map_err(|cause| cause.to_string())?
        else {
            return Ok("unchanged, so it is not sent back".to_owned());
        };
        let size = archive.size();
        disk.caches.promote(archive, path, place)?;
        self.witness.moved_cache(CacheUse::Saved(size));
        Ok(format!("saved {} in {}", show_size(size), show_duration(began.elapsed())))
    }

    /// The outer error is the link's. After an inner one the rest of the archive has been read and dropped.
    async fn download(
        &mut self,
        what: Outbound,
        mut incoming: Result<Incoming, Cause>,
    ) -> Result<Result<Option<Incoming>, Cause>, Cause> {
        let (limit, mut received) = (self.shop.disk.caches.max, 0);
        self.link.send(Command::Pack { what, limit });
        loop {
            match self.receive().await? {
                Event::Chunk(bytes) => {
                    received += bytes.len() as u64;
                    if received > limit {
                        return Err(out_of_turn());
                    }
                    incoming = incoming.and_then(|mut incoming| incoming.write(&bytes).map(|()| incoming));
                }
                Event::Packed(Packed::Whole) => return Ok(incoming.map(Some)),
                Event::Packed(Packed::Nothing) => return Ok(Ok(None)),
                Event::Packed(Packed::TooLarge) => {
                    let why = format!("the archive is larger than --cache-max ({})", show_size(limit));
                    tracing::warn!("cache pressure: {}: {why}", self.order.check);
                    return Ok(Err(Cause::Host(why)));
                }
                Event::Packed(Packed::Failed(why)) => return Ok(Err(Cause::Host(self.defuse(&why)))),
                _ => return Err(out_of_turn()),
            }
        }
    }
}

fn open(archive: &Path) -> Result<File, Cause> {
    File::open(archive).map_err(|error| trouble("cannot read an archive", &error))
}
