//! One run's Job, from its creation to its removal.

mod start;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use knotless_core::cause::Cause;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::diagnosis::{PodState, PodView};
use super::sightings::{JobState, Seen, Watched};
use super::{Backoff, Cluster, Failure, manifest};
use crate::executor::{Pipe, Request};

/// How long a pod may be out of reach while the API server answers.
const UNREACHABLE_FOR: Duration = Duration::from_secs(30);
/// News of pods and of Jobs comes apart, and an eviction's reason after its container's end.
const AWAIT_EXPLANATION: Duration = Duration::from_millis(1500);
const GONE_WITHIN: Duration = Duration::from_secs(5);

pub struct JobSandbox {
    cluster: Arc<Cluster>,
    request: Request,
    seen: watch::Sender<Seen>,
    /// When the Job was first asked for. Its deadline counts from no earlier.
    asked: OnceLock<Instant>,
    /// Its objects have been seen to go. Otherwise the janitor takes them on, even after a panic.
    removed: AtomicBool,
}

impl JobSandbox {
    pub(in crate::executor) fn new(cluster: Arc<Cluster>, request: Request) -> Self {
        let seen = cluster.sightings.enter(&request.name);
        Self { cluster, request, seen, asked: OnceLock::new(), removed: AtomicBool::new(false) }
    }

    pub(in crate::executor) async fn attend(&self) -> Cause {
        let extend = async {
            let mut backoff = Backoff::up_to(Duration::from_secs(2));
            while self.extend_deadline(self.request.budget).await.is_err() {
                backoff.wait().await;
            }
            std::future::pending().await
        };
        tokio::select! {
            never = extend => never,
            cause = self.demise() => cause,
        }
    }

    /// Returns once the cluster has said that the run cannot go on.
    async fn demise(&self) -> Cause {
        let mut seen = self.seen.subscribe();
        let _ = seen.wait_for(|seen| ending(seen).is_some()).await;
        let first = ending(&seen.borrow());
        let _ = timeout(AWAIT_EXPLANATION, seen.wait_for(|seen| matches!(ending(seen), Some((_, true))))).await;
        let last = ending(&seen.borrow()).or(first);
        last.map_or(Cause::Deleted("pod"), |(cause, _)| cause)
    }

    pub(in crate::executor) async fn reattach(&self) -> Result<Pipe, Cause> {
        let Some(PodView { name, node, .. }) = self.pod() else { return Err(Cause::Deleted("pod")) };
        let lost = || Cause::NodeLost(node.clone().unwrap_or_default());
        info!("pod {name}: the stream was cut or has stalled; attaching again");
        let (cut, mut api_is_up_since) = (Instant::now(), Instant::now());
        let mut backoff = Backoff::up_to(Duration::from_secs(2));
        loop {
            // A dead node leaves an exec hanging, so each try is short.
            let why = match timeout(Duration::from_secs(6), self.cluster.attach(&name)).await {
                Ok(Ok(pipe)) => {
                    info!("pod {name}: attached again");
                    return Ok(pipe);
                }
                Ok(Err(why)) => why,
                Err(_) => "no answer".to_owned(),
            };
            match self.look_at_pod(&name).await {
                // An outage or a dead token says nothing of the pod, whose agent waits this long for us.
                Err(failure) if cut.elapsed() > self.cluster.common.flags.agent_timeout => {
                    return Err(if let Failure::Token = failure {
                        Cause::Token
                    } else {
                        Cause::Sandbox(failure.to_string())
                    });
                }
                Err(_) => api_is_up_since = Instant::now(),
                Ok(()) => {
                    let silent = self.pod().is_some_and(|pod| pod.state == PodState::Running { node_is_silent: true });
                    if api_is_up_since.elapsed() > if silent { UNREACHABLE_FOR / 3 } else { UNREACHABLE_FOR } {
                        warn!("pod {name}: giving up on it: {why}");
                        return Err(lost());
                    }
                }
            }
            backoff.wait().await;
        }
    }

    /// Does not rely on the watch, which whatever cut the stream may have cut too.
    async fn look_at_pod(&self, name: &str) -> Result<(), Failure> {
        let pod = self.cluster.call(|api: Api<Pod>| async move { api.get_opt(name).await }).await?;
        self.seen.send_modify(|seen| match &pod {
            Some(pod) => pod.present(seen),
            None => Pod::absent(seen),
        });
        Ok(())
    }

    pub(in crate::executor) async fn remove(&self) {
        let name = &self.request.name;
        if self.asked.get().is_none() {
            return;
        }
        let (pod, mut seen) = (self.pod().map(|pod| pod.name), self.seen.subscribe());
        let settled = match self.cluster.delete_run(name, pod.as_deref()).await {
            Err(failure) => {
                warn!("Job {name}: cannot remove it now, and will later: {failure}");
                false
            }
            Ok(()) if pod.is_some() => timeout(GONE_WITHIN, seen.wait_for(|seen| seen.pod_is_gone)).await.is_ok(),
            Ok(()) => {
                // A request or a pod may still be on its way; the janitor looks once it has had time to land.
                sleep(Duration::from_millis(200)).await;
                false
            }
        };
        if settled {
            info!("Job {name}: removed, with its pod and its NetworkPolicy");
            self.removed.store(true, Ordering::SeqCst);
        }
    }

    fn pod(&self) -> Option<PodView> {
        self.seen.borrow().pod.clone()
    }

    fn age(&self) -> Duration {
        self.asked.get().map_or(Duration::ZERO, Instant::elapsed)
    }

    async fn extend_deadline(&self, from_now: Duration) -> Result<(), Failure> {
        self.patch(json!({ "activeDeadlineSeconds": manifest::seconds(self.age() + from_now) })).await
    }

    async fn patch(&self, spec: Value) -> Result<(), Failure> {
        let (name, patch) = (&self.request.name, &Patch::Merge(json!({ "spec": spec })));
        self.cluster
            .call(|api: Api<Job>| async move { api.patch(name, &PatchParams::default(), patch).await.map(drop) })
            .await
    }
}

impl Drop for JobSandbox {
    fn drop(&mut self) {
        self.cluster.sightings.leave(&self.request.name);
        if self.asked.get().is_some() && !*self.removed.get_mut() {
            self.cluster.janitor.owe();
        }
    }
}

/// Why the run cannot go on, and whether that is certainly the root of it.
fn ending(seen: &Seen) -> Option<(Cause, bool)> {
    match (seen.pod.as_ref().map(|pod| &pod.state), seen.job) {
        (Some(PodState::Broken(cause)), _) => Some((cause.clone(), true)),
        (_, JobState::PastDeadline) => Some((Cause::Sandbox("its Job passed its deadline".to_owned()), true)),
        (Some(PodState::Orphaned), _) | (_, JobState::Gone) => Some((Cause::Deleted("Job"), true)),
        (Some(PodState::Exited(how)), _) if !seen.pod_is_gone => Some((Cause::Sandbox(how.clone()), false)),
        (Some(state), _) if *state == PodState::Deleted || seen.pod_is_gone => Some((Cause::Deleted("pod"), false)),
        _ => None,
    }
}
