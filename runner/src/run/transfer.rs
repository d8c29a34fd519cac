//! Archives into the sandbox before the steps, and out of it after them. None is ever opened on this host.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use knotless_agent::protocol::{Command, Event, Inbound, Outbound, Packed};
use knotless_agent::wire::CHUNK;
use knotless_core::cause::Cause;
use knotless_core::check::Phase;
use knotless_core::units::{show_duration, show_size};
use tokio::sync::watch;

use super::checkout::PendingCheckout;
use super::standing::Stage;
use super::{Run, out_of_turn};
use crate::awake::timeout;
use crate::disk::IncomingArchive;
use crate::util::host_failure;

/// What the agent made of an upload.
pub(super) enum Upload {
    Unpacked,
    Rejected(String),
}

pub(super) enum Download {
    Whole(IncomingArchive),
    Layer(IncomingArchive),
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
                1 => notes = self.upload_checkout(checkout).await?,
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
    async fn upload_checkout(&mut self, pending: &mut PendingCheckout<'_>) -> Result<Vec<String>, Cause> {
        let mut checkout = pending.made().await;
        if checkout.needs_origin && !self.has_origin_and_layers() {
            checkout = pending.with_all_history().await?;
        }
        match self.upload(Inbound::Checkout, &mut checkout.archive).await? {
            Upload::Unpacked => Ok(checkout.notes),
            Upload::Rejected(why) => Err(Cause::Agent(format!("cannot unpack the checkout: {why}"))),
        }
    }

    pub(super) async fn upload(&mut self, what: Inbound, file: &mut impl Read) -> Result<Upload, Cause> {
        self.link.send(Command::Unpack(what));
        loop {
            self.link.sender().room().await;
            let mut chunk = Vec::with_capacity(CHUNK);
            match file
                .by_ref()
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
            Download::Layer(_) => return Err(out_of_turn()),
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

    /// An error is the link's.
    pub(super) async fn download(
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
                Event::Packed(Packed::Layer) => return Ok(incoming.map_or_else(Download::Lost, Download::Layer)),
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
