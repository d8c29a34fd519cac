//! Which cache a run starts from, and keeping what it makes of it.

use std::time::Instant;

use knotless_agent::protocol::{Inbound, Outbound};
use knotless_core::cause::Cause;
use knotless_core::check::Phase;
use knotless_core::units::{show_duration, show_size};

use super::transfer::{Download, Upload};
use super::{CachePlan, CacheUse, Run};
use crate::disk::{CacheForm, Caches, NotKept, Promotion};
use crate::format::Unreadable;

impl Run<'_> {
    pub(super) async fn restore_cache(&mut self) -> Result<(), Cause> {
        let Some(CachePlan { bases, .. }) = &self.spec.cache else {
            if !self.spec.workflow.cache.is_empty() {
                self.note("cache: none is kept by `try` or by the shell executor");
            }
            return Ok(());
        };

        let mut cold_because = "there is none yet".to_owned();
        for (path, whose) in bases {
            let mut lease = match self.context.disk.caches.lease(path, self.has_origin_and_layers()) {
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
            if let Upload::Rejected(why) = self.upload(Inbound::Cache, &mut lease).await? {
                cold_because = format!("the archive is corrupt or truncated, or could not be unpacked: {why}");
                break;
            }

            self.standing.restored = lease.top.clone();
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

    /// A later life may find other secrets or another default image. What was made with these is not for that cache.
    pub(super) fn pin_cache(&mut self) {
        let promotion = self.spec.cache.as_ref().and_then(|plan| plan.promotion.as_ref());
        let name = promotion.and_then(|promotion| Some(promotion.path.file_name()?.to_string_lossy().into_owned()));
        let is_same = self.spec.resumed.is_none() || self.standing.cache == name;
        self.standing.cache = name.filter(|_| is_same);
    }

    /// A lost cache costs only time.
    pub(super) async fn save_cache(&mut self) {
        let Some(promotion) = self.spec.cache.as_ref().and_then(|plan| plan.promotion.as_ref()) else { return };
        let line = self.promote(promotion).await.unwrap_or_else(|why| format!("not saved: {why}"));
        self.note(&format!("cache: {line}"));
    }

    async fn promote(&mut self, promotion: &Promotion) -> Result<String, String> {
        if self.standing.cache.is_none() {
            return Err("its secrets or its image may have changed while the runner was away".to_owned());
        }
        let began = Instant::now();
        let mut under = self.standing.restored.clone().filter(|top| self.context.disk.caches.still_has(top));

        loop {
            let disk = self.context.disk.clone();
            let incoming = disk.incoming().and_then(|mut incoming| Caches::begin(&mut incoming).map(|()| incoming));
            let what = if under.is_some() { Outbound::CacheOrLayer } else { Outbound::Cache };
            let (archive, form) = match (self.download(what, incoming).await, under.take()) {
                (Ok(Download::Whole(archive)), _) if !self.has_origin_and_layers() => (archive, CacheForm::Single),
                (Ok(Download::Whole(archive)), _) => (archive, CacheForm::Bottom),
                (Ok(Download::Layer(archive)), Some(top)) => (archive, CacheForm::Layer(top)),
                (Ok(Download::Layer(_)), None) => return Err(super::out_of_turn().to_string()),
                (Ok(Download::Nothing), _) => return Ok("unchanged, so it is not sent back".to_owned()),
                (Ok(Download::Lost(cause)) | Err(cause), _) => return Err(cause.to_string()),
            };

            let (size, promotion) = (archive.size(), promotion.clone());
            let how = if let CacheForm::Layer(_) = form { ", which is only what changed" } else { "" };
            let promoted = tokio::task::spawn_blocking(move || disk.caches.promote(archive, promotion, &form));
            match promoted.await.map_err(|error| error.to_string())? {
                Ok(()) => {
                    self.reporter.moved_cache(CacheUse::Saved(size));
                    return Ok(format!("saved {} in {}{how}", show_size(size), show_duration(began.elapsed())));
                }
                Err(NotKept::Refused(why)) => return Err(why),
                Err(NotKept::MustBeWhole) => {}
            }
        }
    }
}
