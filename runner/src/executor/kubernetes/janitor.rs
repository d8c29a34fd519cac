//! Removing a run's objects, now or later.
//!
//! What is owed needs no list: it is whatever carries this runner's instance label and belongs to no present run.

use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, Notify};
use tracing::{info, warn};

use super::{ApiError, Cluster, manifest};
use crate::util::WarnOnce;

const RETRY: Duration = Duration::from_secs(3);

pub struct Janitor {
    /// How many runs may have left something. An earlier life of this runner counts as one.
    owed: AtomicUsize,
    /// Held during a round.
    warning: Mutex<WarnOnce>,
    stop: Notify,
}

impl Default for Janitor {
    fn default() -> Self {
        Self { owed: AtomicUsize::new(1), warning: Mutex::default(), stop: Notify::new() }
    }
}

impl Janitor {
    pub fn owe(&self) {
        self.owed.fetch_add(1, Ordering::SeqCst);
    }

    pub async fn stopped(&self) {
        self.stop.notified().await;
    }
}

trait OwnedKind: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned {}
impl OwnedKind for Job {}
impl OwnedKind for Pod {}
impl OwnedKind for NetworkPolicy {}

impl Cluster {
    pub fn leftovers(&self) -> usize {
        self.janitor.owed.load(Ordering::SeqCst)
    }

    pub(in crate::executor) async fn discard(&self, name: &str) {
        if self.watch_cache.has(name) {
            self.watch_cache.leave(name);
            self.janitor.owe();
            self.clean_up().await;
        }
    }

    pub(super) async fn delete_run(&self, name: &str, pod: Option<&str>) -> Result<(), ApiError> {
        let pod = async { if let Some(pod) = pod { self.delete::<Pod>(pod).await } else { Ok(()) } };
        let (job, pod, policy) = tokio::join!(self.delete::<Job>(name), pod, self.delete::<NetworkPolicy>(name));
        job.and(pod).and(policy)
    }

    async fn delete<K: OwnedKind>(&self, name: &str) -> Result<(), ApiError> {
        // Without a policy the API orphans a Job's pods, and with any grace a pod on a dead node stays for ever.
        let params = &DeleteParams::background().grace_period(0);
        match self.call(|api: Api<K>| async move { api.delete(name, params).await.map(drop) }).await {
            Err(ApiError::Status { code: 404, .. }) => Ok(()),
            other => other,
        }
    }

    pub(super) async fn keep_clean(&self) {
        let mut credentials = self.access.subscribe();
        loop {
            self.clean_up().await;
            let _ = tokio::time::timeout(RETRY, credentials.changed()).await;
        }
    }

    pub(in crate::executor) async fn close(&self) {
        if !self.clean_up().await {
            warn!("some Jobs may be left; the next start removes them, or else their deadline and TTL do");
        }
        self.janitor.stop.notify_one();
    }

    /// Tells whether all that it found was removed.
    async fn clean_up(&self) -> bool {
        let mut warning = self.janitor.warning.lock().await;
        let owed = self.leftovers();
        // After a rejection this round is also what finds out that the token works again.
        if owed == 0 && !self.access.was_rejected() {
            return true;
        }

        let (jobs, pods, policies) =
            tokio::join!(self.purge::<Job>(), self.purge::<Pod>(), self.purge::<NetworkPolicy>());
        match [jobs, pods, policies].into_iter().sum::<Result<usize, ApiError>>() {
            Ok(found) => {
                warning.clear();
                // Only a round that finds nothing proves that the rest has gone.
                if found == 0 {
                    self.janitor.owed.fetch_sub(owed, Ordering::SeqCst);
                }
                true
            }
            Err(failure) => {
                warning.raise_as(String::new(), &format!("cleanup is put off until later: {failure}"));
                false
            }
        }
    }

    async fn purge<K: OwnedKind>(&self) -> Result<usize, ApiError> {
        let ours = &ListParams::default().labels(&format!("{}={}", manifest::INSTANCE, self.config.instance));
        let listed = self.call(|api: Api<K>| async move { api.list_metadata(ours).await }).await?;
        let mut found = 0;
        for object in listed {
            if !object.labels().get(manifest::RUN).is_some_and(|run| self.watch_cache.has(run)) {
                self.delete::<K>(&object.name_any()).await?;
                info!("removed the leftover {} {}", K::kind(&()), object.name_any());
                found += 1;
            }
        }
        Ok(found)
    }
}
