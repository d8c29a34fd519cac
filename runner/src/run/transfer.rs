//! Archives into the sandbox before the steps, and out of it after them. None is ever opened on this host.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use knotless_agent::protocol::{Command, Event, Inbound, Outbound, Packed};
use knotless_agent::wire::CHUNK;
use knotless_core::cause::Cause;
use knotless_core::check::Phase;
use knotless_core::units::{show_duration, show_size};
use tokio::sync::watch;

use super::checkout::PendingCheckout;
use super::standing::Stage;
use super::{CachePlan, CacheUse, Checkout, Run, out_of_turn};
use crate::awake::timeout;
use crate::disk::{Caches, IncomingArchive};
use crate::format::Unreadable;
use crate::util::host_failure;

/// What the agent made of an upload.
enum Upload {
    Unpacked,
    Rejected(String),
}

enum Download {
    Whole(IncomingArchive),
    /// No artifacts, or a cache that has not changed.
    Nothing,
    /// The rest of the archive has been read and dropped, so the link is still of use.
    Lost(Cause),
}

impl Run<'_> {
    /// Those that the agent does not have yet.
    pub(super) async fn upload_inputs(&mut self, checkout: &mut PendingCheckout<'_>) -> Result<(), Cause> {
        let spec = self.spec;
        let mut notes = Vec::new();
        while let Stage::Inputs(done) = self.standing.stage {
            match done {
                0 => {
                    checkout.order();
                    self.restore_cache().await?;
                }
                1 => notes = self.upload_checkout(checkout.made().await).await?,
                _ => {
                    let Some((workflow, archive)) = spec.inputs.get(done - 2) else { break };
                    let what = Inbound::Artifacts { workflow: workflow.clone() };
                    if let Upload::Rejected(why) = self.upload(what, &mut open(archive)?).await? {
                        return Err(Cause::Agent(format!("cannot store the artifacts of {workflow}: {why}")));
                    }
                }
            }
            self.enter(Stage::Inputs(done + 1));
        }

        let took = self.end_phase(Phase::Checkout);
        self.note(&format!("checked out {} in {}", spec.source.commit.short(), show_duration(took)));
        for note in &notes {
            self.note(note);
        }
        Ok(())
    }

    /// Returns its notes.
    async fn upload_checkout(&mut self, Checkout { archive, notes }: Checkout) -> Result<Vec<String>, Cause> {
        if let Upload::Rejected(why) = self.upload(Inbound::Checkout, &mut open(&archive)?).await? {
            return Err(Cause::Agent(format!("cannot unpack the checkout: {why}")));
        }
        let _ = std::fs::remove_file(archive);
        Ok(notes)
    }

    async fn restore_cache(&mut self) -> Result<(), Cause> {
        let Some(CachePlan { bases, .. }) = &self.spec.cache else {
            if !self.spec.workflow.cache.is_empty() {
                self.note("cache: none is kept by `try` or by the shell executor");
            }
            return Ok(());
        };

        let mut cold_because = "there is none yet".to_owned();
        for (path, whose) in bases {
            let mut lease = match self.context.disk.caches.lease(path) {
                Ok(Some(lease)) => lease,
                Ok(None) => continue,
                Err(Unreadable::Foreign(_)) => {
                    cold_because = "the archive is corrupt".to_owned();
                    break;
                }
                Err(newer) => {
                    cold_because = newer.to_string();
                    break;
                }
            };
            if let Upload::Rejected(why) = self.upload(Inbound::Cache, &mut lease.file).await? {
                cold_because = format!("the archive is corrupt or truncated, or could not be unpacked: {why}");
                break;
            }

            let took = show_duration(self.end_phase(Phase::Cache));
            self.note(&format!("cache: warm, {} from {whose}, restored in {took}", show_size(lease.size)));
            self.reporter.moved_cache(CacheUse::Restored(lease.size));
            return Ok(());
        }

        self.end_phase(Phase::Cache);
        self.note(&format!("cache: cold, since {cold_because}"));
        self.reporter.moved_cache(CacheUse::Cold);
        Ok(())
    }

    async fn upload(&mut self, what: Inbound, file: &mut File) -> Result<Upload, Cause> {
        self.link.send(Command::Unpack(what));
        loop {
            self.link.room().await;
            let mut chunk = Vec::with_capacity(CHUNK);
            match file
                .take(CHUNK as u64)
                .read_to_end(&mut chunk)
                .map_err(|error| host_failure("cannot read an archive", &error))?
            {
                0 => break,
                length => {
                    self.moved.send_modify(|moved| *moved += length as u64);
                    self.link.send(Command::Chunk(chunk));
                }
            }
        }
        self.link.send(Command::End);

        match self.receive().await? {
            Event::Unpacked(Ok(())) => Ok(Upload::Unpacked),
            Event::Unpacked(Err(why)) => Ok(Upload::Rejected(self.mask_line(&why))),
            _ => Err(out_of_turn()),
        }
    }

    /// Lost artifacts are an error, since somebody counts on them.
    pub(super) async fn save_artifacts(&mut self) -> Result<(), Cause> {
        let archive = match self.download(Outbound::Artifacts, self.context.disk.incoming()).await? {
            Download::Whole(archive) => archive,
            Download::Nothing => return Ok(()),
            Download::Lost(Cause::Host(why)) => {
                return Err(Cause::Host(format!("the artifacts could not be kept: {why}")));
            }
            Download::Lost(cause) => return Err(cause),
        };

        let size = archive.size();
        archive.keep(&self.spec.artifacts)?;
        self.reporter.update(&mut |check| check.artifacts = Some(size));
        self.note(&format!("artifacts: {} kept", show_size(size)));
        Ok(())
    }

    /// A later life may find other secrets or another default image. What was made with these is not for that cache.
    pub(super) fn pin_cache(&mut self) {
        let promotion = self.spec.cache.as_ref().and_then(|plan| plan.promotion.as_ref());
        let name = promotion.and_then(|(path, _)| Some(path.file_name()?.to_string_lossy().into_owned()));
        let is_same = self.spec.resumed.is_none() || self.standing.cache == name;
        self.standing.cache = name.filter(|_| is_same);
    }

    /// A lost cache costs only time.
    pub(super) async fn save_cache(&mut self) {
        let Some((path, place)) = self.spec.cache.as_ref().and_then(|plan| plan.promotion.as_ref()) else { return };
        let line = self.promote(path, *place).await.unwrap_or_else(|why| format!("not saved: {why}"));
        self.note(&format!("cache: {line}"));
    }

    async fn promote(&mut self, path: &Path, place: u64) -> Result<String, String> {
        if self.standing.cache.is_none() {
            return Err("its secrets or its image may have changed while the runner was away".to_owned());
        }
        let began = Instant::now();
        let disk = self.context.disk.clone();
        let incoming = disk.incoming().and_then(|mut incoming| Caches::begin(&mut incoming, place).map(|()| incoming));
        let archive = match self.download(Outbound::Cache, incoming).await {
            Ok(Download::Whole(archive)) => archive,
            Ok(Download::Nothing) => return Ok("unchanged, so it is not sent back".to_owned()),
            Ok(Download::Lost(cause)) | Err(cause) => return Err(cause.to_string()),
        };

        let size = archive.size();
        let path = path.to_owned();
        let promoted = tokio::task::spawn_blocking(move || disk.caches.promote(archive, &path, place));
        promoted.await.map_err(|error| error.to_string())??;

        self.reporter.moved_cache(CacheUse::Saved(size));
        Ok(format!("saved {} in {}", show_size(size), show_duration(began.elapsed())))
    }

    /// An error is the link's.
    async fn download(
        &mut self,
        what: Outbound,
        mut incoming: Result<IncomingArchive, Cause>,
    ) -> Result<Download, Cause> {
        let limit = self.context.disk.caches.max;
        self.link.send(Command::Pack { what, limit });

        let mut received = 0;
        loop {
            match self.receive().await? {
                Event::Chunk(bytes) => {
                    received += bytes.len() as u64;
                    self.moved.send_modify(|moved| *moved += bytes.len() as u64);
                    if received > limit {
                        return Err(out_of_turn());
                    }
                    if let Ok(archive) = &mut incoming
                        && let Err(cause) = archive.write(&bytes).await
                    {
                        incoming = Err(cause);
                    }
                }
                Event::Packed(Packed::Whole) => return Ok(incoming.map_or_else(Download::Lost, Download::Whole)),
                Event::Packed(Packed::Nothing) => return Ok(Download::Nothing),
                Event::Packed(Packed::TooLarge) => {
                    let why = format!("the archive is larger than --cache-max ({})", show_size(limit));
                    tracing::warn!("cache pressure: {}: {why}", self.spec.check);
                    return Ok(Download::Lost(Cause::Host(why)));
                }
                Event::Packed(Packed::Failed(why)) => return Ok(Download::Lost(Cause::Host(self.mask_line(&why)))),
                _ => return Err(out_of_turn()),
            }
        }
    }
}

/// Returns once so long has passed without another MiB moved. Less would let an agent drip for ever.
pub(super) async fn stands_still_for(limit: Duration, mut moved: watch::Receiver<u64>) {
    loop {
        let next = *moved.borrow() + (1 << 20);
        if !matches!(timeout(limit, moved.wait_for(|moved| *moved >= next)).await, Ok(Ok(_))) {
            return;
        }
    }
}

fn open(archive: &Path) -> Result<File, Cause> {
    File::open(archive).map_err(|error| host_failure("cannot read an archive", &error))
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_runs_budget_counts_anew_after_a_mebibyte_and_not_after_a_drip() {
        const LIMIT: Duration = Duration::from_millis(200);
        let (moved, seen) = watch::channel(0);
        let mut outlasted = pin!(stands_still_for(LIMIT, seen));
        assert!(outlasted.as_mut().now_or_never().is_none());

        for (bytes, is_over) in [(1 << 20, false), (1, true)] {
            crate::awake::sleep(2 * LIMIT).await;
            moved.send_modify(|moved| *moved += bytes);
            assert_eq!(outlasted.as_mut().now_or_never().is_some(), is_over);
        }
    }
}
