//! Removing a run's objects, now or later.
//!
//! What is owed needs no list: it is whatever carries this runner's instance label and belongs to no present run.
//! A pod is stopped first. Its policy would go with its Job, and some enforcers forget a pod that is deleted by force.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use jiff::SignedDuration;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, Notify};
use tracing::{info, warn};

use super::{ApiError, Cluster, diagnosis, manifest};
use crate::awake::Stopwatch;
use crate::util::WarnOnce;

const RETRY: Duration = Duration::from_secs(3);
/// After this a pod that its node has not stopped is taken to be on a lost one.
const STOPS_WITHIN: SignedDuration = SignedDuration::from_secs(90);
/// How long an exit waits for the nodes.
const CLOSE_WITHIN: Duration = Duration::from_secs(20);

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

    /// Asks its node to end it.
    pub(super) async fn stop_pod(&self, name: &str) -> Result<(), ApiError> {
        self.delete_with::<Pod>(name, &DeleteParams::default()).await
    }

    /// For a run whose pod has stopped, or never will.
    pub(super) async fn delete_run(&self, name: &str, pod: Option<&str>) -> Result<(), ApiError> {
        if let Some(pod) = pod {
            self.delete::<Pod>(pod).await?;
        }
        let (job, policy) = tokio::join!(self.delete::<Job>(name), self.delete::<NetworkPolicy>(name));
        job.and(policy)
    }

    async fn delete<K: OwnedKind>(&self, name: &str) -> Result<(), ApiError> {
        // Without a policy the API orphans a Job's pods, and with any grace a pod on a dead node stays for ever.
        self.delete_with::<K>(name, &DeleteParams::background().grace_period(0)).await
    }

    async fn delete_with<K: OwnedKind>(&self, name: &str, params: &DeleteParams) -> Result<(), ApiError> {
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
        let waited = Stopwatch::start();
        let mut round = self.clean_up().await;
        while round == Round::PodsAreStopping && waited.elapsed() < CLOSE_WITHIN {
            tokio::time::sleep(RETRY / 6).await;
            round = self.clean_up().await;
        }
        if round != Round::Done {
            warn!("some Jobs may be left; the next start removes them, or else their deadline and TTL do");
        }
        self.janitor.stop.notify_one();
    }

    async fn clean_up(&self) -> Round {
        let mut warning = self.janitor.warning.lock().await;
        let owed = self.leftovers();
        // After a rejection this round is also what finds out that the token works again.
        if owed == 0 && !self.access.was_rejected() {
            return Round::Done;
        }

        match self.purge().await {
            Ok((found, round)) => {
                warning.clear();
                // Only a round that finds nothing proves that the rest has gone.
                if found == 0 {
                    self.janitor.owed.fetch_sub(owed, Ordering::SeqCst);
                }
                round
            }
            Err(failure) => {
                warning.raise_as(String::new(), &format!("cleanup is put off until later: {failure}"));
                Round::Failed
            }
        }
    }

    /// Also gives how many objects it found.
    async fn purge(&self) -> Result<(usize, Round), ApiError> {
        // The pods last, so that they include the pod of any run that had ended by the time of the others.
        let (jobs, policies) = tokio::try_join!(self.list_leftovers::<Job>(), self.list_leftovers::<NetworkPolicy>())?;
        let pods = self.list_leftovers::<Pod>().await?;

        let mut stopping = HashSet::new();
        for pod in &pods {
            let asked = pod.metadata.deletion_timestamp.as_ref().map(|time| time.0);
            let is_overdue = asked.is_some_and(|asked| self.access.clock.now().duration_since(asked) > STOPS_WITHIN);
            if is_overdue || diagnosis::is_past_waiting_for(pod) {
                self.delete_leftover(pod).await?;
                continue;
            }
            stopping.insert(run_of(pod));
            if asked.is_none() {
                self.stop_pod(&pod.name_any()).await?;
            }
        }
        for job in jobs.iter().filter(|job| !stopping.contains(&run_of(*job))) {
            self.delete_leftover(job).await?;
        }
        for policy in policies.iter().filter(|policy| !stopping.contains(&run_of(*policy))) {
            self.delete_leftover(policy).await?;
        }
        let round = if stopping.is_empty() { Round::Done } else { Round::PodsAreStopping };
        Ok((jobs.len() + policies.len() + pods.len(), round))
    }

    async fn list_leftovers<K: OwnedKind>(&self) -> Result<Vec<K>, ApiError> {
        let ours = &ListParams::default().labels(&format!("{}={}", manifest::INSTANCE, self.config.instance));
        let listed = self.call(|api: Api<K>| async move { api.list(ours).await }).await?;
        Ok(listed.into_iter().filter(|object| !run_of(object).is_some_and(|run| self.watch_cache.has(run))).collect())
    }

    async fn delete_leftover<K: OwnedKind>(&self, object: &K) -> Result<(), ApiError> {
        self.delete::<K>(&object.name_any()).await?;
        info!("removed the leftover {} {}", K::kind(&()), object.name_any());
        Ok(())
    }
}

#[derive(PartialEq)]
enum Round {
    /// All that it found was removed.
    Done,
    PodsAreStopping,
    Failed,
}

fn run_of(object: &impl OwnedKind) -> Option<&String> {
    object.labels().get(manifest::RUN)
}
