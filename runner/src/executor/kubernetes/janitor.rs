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

use super::{Cluster, Failure, manifest};
use crate::util::Complaint;

const RETRY: Duration = Duration::from_secs(3);

pub struct Janitor {
    /// How many runs may have left something. An earlier life of this runner counts as one.
    owed: AtomicUsize,
    /// Held during a round.
    trouble: Mutex<Complaint>,
    dismissal: Notify,
}

impl Default for Janitor {
    fn default() -> Self {
        Self { owed: AtomicUsize::new(1), trouble: Mutex::default(), dismissal: Notify::new() }
    }
}

impl Janitor {
    pub fn owe(&self) {
        self.owed.fetch_add(1, Ordering::SeqCst);
    }

    pub async fn dismissed(&self) {
        self.dismissal.notified().await;
    }
}

trait Made: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned {}
impl Made for Job {}
impl Made for Pod {}
impl Made for NetworkPolicy {}

impl Cluster {
    pub fn leftovers(&self) -> usize {
        self.janitor.owed.load(Ordering::SeqCst)
    }

    pub(super) async fn delete_run(&self, name: &str, pod: Option<&str>) -> Result<(), Failure> {
        let pod = async { if let Some(pod) = pod { self.delete::<Pod>(pod).await } else { Ok(()) } };
        let (job, pod, policy) = tokio::join!(self.delete::<Job>(name), pod, self.delete::<NetworkPolicy>(name));
        job.and(pod).and(policy)
    }

    async fn delete<K: Made>(&self, name: &str) -> Result<(), Failure> {
        // Without a policy the API orphans a Job's pods, and with any grace a pod on a dead node stays for ever.
        let params = &DeleteParams::background().grace_period(0);
        match self.call(|api: Api<K>| async move { api.delete(name, params).await.map(drop) }).await {
            Err(Failure::Status { code: 404, .. }) => Ok(()),
            other => other,
        }
    }

    pub(super) async fn keep_tidy(&self) {
        let mut credentials = self.access.subscribe();
        loop {
            self.tidy().await;
            let _ = tokio::time::timeout(RETRY, credentials.changed()).await;
        }
    }

    pub(in crate::executor) async fn close(&self) {
        if !self.tidy().await {
            warn!("some Jobs may be left; the next start removes them, or else their deadline and TTL do");
        }
        self.janitor.dismissal.notify_one();
    }

    /// Tells whether all that it found was removed.
    async fn tidy(&self) -> bool {
        let mut trouble = self.janitor.trouble.lock().await;
        let owed = self.leftovers();
        // After a rejection this round is also what finds out that the token works again.
        if owed == 0 && !self.access.was_rejected() {
            return true;
        }
        let (jobs, pods, policies) =
            tokio::join!(self.purge::<Job>(), self.purge::<Pod>(), self.purge::<NetworkPolicy>());
        match (|| Ok::<_, Failure>(jobs? + pods? + policies?))() {
            Ok(found) => {
                trouble.clear();
                // Only a round that finds nothing proves that the rest has gone.
                self.janitor.owed.fetch_sub(if found == 0 { owed } else { 0 }, Ordering::SeqCst);
                true
            }
            Err(failure) => {
                trouble.raise_as(String::new(), &format!("cleanup is put off until later: {failure}"));
                false
            }
        }
    }

    async fn purge<K: Made>(&self) -> Result<usize, Failure> {
        let ours = &ListParams::default().labels(&format!("{}={}", manifest::INSTANCE, self.common.instance));
        let listed = self.call(|api: Api<K>| async move { api.list_metadata(ours).await }).await?;
        let mut found = 0;
        for object in listed {
            if !object.labels().get(manifest::RUN).is_some_and(|run| self.sightings.has(run)) {
                self.delete::<K>(&object.name_any()).await?;
                info!("removed the leftover {} {}", K::kind(&()), object.name_any());
                found += 1;
            }
        }
        Ok(found)
    }
}
