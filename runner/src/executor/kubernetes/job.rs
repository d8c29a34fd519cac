//! One run's Job, from its creation to its removal.

mod attach;
mod find;
mod services;
mod start;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use k8s_openapi::api::batch::v1::Job;
use knotless_core::cause::Cause;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use super::diagnosis::{self, PodState, PodView};
use super::watch_cache::{JobState, RunView};
use super::{ApiError, Cluster, backoff, manifest};
use crate::awake::timeout;
use crate::executor::SandboxSpec;

/// News of pods and of Jobs comes apart, and an eviction's reason after its container's end.
const AWAIT_EXPLANATION: Duration = Duration::from_millis(1500);
/// A pod with a sidecar never has one.
const AWAIT_LAST_PHASE: Duration = Duration::from_secs(10);
const ASK_RUNTIME_WITHIN: Duration = Duration::from_millis(500);
const GONE_WITHIN: Duration = Duration::from_secs(5);

pub struct JobSandbox {
    cluster: Arc<Cluster>,
    spec: SandboxSpec,
    view: watch::Sender<RunView>,
    /// When this life first asked for the Job. Its deadline counts from no earlier, and runs on while the runner is paused.
    asked: OnceLock<Instant>,
    /// The Job's, once it is known to exist.
    uid: OnceLock<String>,
    has_run: AtomicBool,
    /// Its objects have been seen to go. Otherwise the janitor takes them on, even after a panic.
    removed: AtomicBool,
    is_left: bool,
}

impl JobSandbox {
    pub(in crate::executor) fn new(cluster: Arc<Cluster>, spec: SandboxSpec) -> Self {
        let view = cluster.watch_cache.enter(&spec.name);
        let asked = spec.age.map_or_else(OnceLock::new, |_| Instant::now().into());
        Self {
            cluster,
            spec,
            view,
            asked,
            uid: OnceLock::new(),
            has_run: AtomicBool::new(false),
            removed: AtomicBool::new(false),
            is_left: false,
        }
    }

    pub(in crate::executor) fn is_made(&self) -> bool {
        self.uid.get().is_some()
    }

    pub(in crate::executor) fn leave(mut self) {
        self.is_left = true;
    }

    pub(in crate::executor) async fn monitor(&self) -> Cause {
        // Again and again, since a transfer may take any time while it moves. The run has a limit of its own.
        let extend = async {
            loop {
                let mut backoff = backoff(Duration::from_secs(2));
                while self.extend_deadline(self.spec.budget).await.is_err() {
                    sleep(backoff.next_pause()).await;
                }
                sleep(self.cluster.config.flags.agent_timeout.min(self.spec.budget / 4)).await;
            }
        };
        tokio::select! {
            never = extend => never,
            cause = self.wait_for_end() => cause,
        }
    }

    /// Returns once the cluster has said that the run cannot go on.
    async fn wait_for_end(&self) -> Cause {
        let mut view = self.view.subscribe();
        let _ = view.wait_for(|view| ending(view).is_some()).await;
        let first = ending(&view.borrow());

        let is_told = |view: &RunView| view.pod_is_gone || !view.pod.as_ref().is_some_and(PodView::may_be_evicted);
        let _ = timeout(AWAIT_LAST_PHASE, view.wait_for(is_told)).await;
        let _ =
            timeout(AWAIT_EXPLANATION, view.wait_for(|view| matches!(ending(view), Some(Ending::Certain(_))))).await;
        let last = ending(&view.borrow()).or(first);
        match (last.map_or(Cause::Deleted("pod"), Ending::cause), &self.spec.size.disk) {
            (Cause::Evicted(why), Some(limit)) if diagnosis::is_over_disk_limit(&why) => {
                Cause::OverDisk(limit.shown.clone())
            }
            (Cause::Evicted(why), None) if diagnosis::is_over_disk_limit(&why) => {
                Cause::Evicted(format!("{} (--disk asks for more)", why.trim()))
            }
            (cause, _) => cause,
        }
    }

    pub(in crate::executor) fn memory_limit(&self) -> Option<String> {
        self.pod()?.memory_limit
    }

    pub(in crate::executor) async fn remove(&self) {
        let name = &self.spec.name;
        if self.asked.get().is_none() {
            return;
        }
        let pod = self.pod().map(|pod| pod.name);
        let mut view = self.view.subscribe();

        let may_go = |view: &RunView| view.policy_may_go || view.pod_is_gone;
        let mut removal = Ok(());
        if let Some(pod) = pod.as_ref().filter(|_| !may_go(&view.borrow()))
            && !self.is_said_to_have_ended(pod).await
        {
            removal = self.cluster.stop_pod(pod).await;
            if removal.is_ok() && timeout(GONE_WITHIN, view.wait_for(may_go)).await.is_err() {
                return info!("Job {name}: it stays, with its NetworkPolicy, until its pod has stopped");
            }
        }
        if removal.is_ok() {
            removal = self.cluster.delete_run(name, pod.as_deref()).await;
        }

        let settled = match removal {
            Err(failure) => {
                warn!("Job {name}: cannot remove it now, and will later: {failure}");
                false
            }
            Ok(()) if pod.is_some() => timeout(GONE_WITHIN, view.wait_for(|view| view.pod_is_gone)).await.is_ok(),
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

    /// Asked only where the agent has answered: a container that is yet to start is not running either.
    async fn is_said_to_have_ended(&self, pod: &str) -> bool {
        self.has_run.load(Ordering::SeqCst)
            && self.spec.services.is_empty()
            && timeout(ASK_RUNTIME_WITHIN, self.cluster.is_said_to_have_ended(pod)).await.unwrap_or(false)
    }

    fn pod(&self) -> Option<PodView> {
        self.view.borrow().pod.clone()
    }

    fn age(&self) -> Duration {
        self.spec.age.unwrap_or_default() + self.asked.get().map_or(Duration::ZERO, Instant::elapsed)
    }

    async fn extend_deadline(&self, from_now: Duration) -> Result<(), ApiError> {
        self.patch(json!({ "activeDeadlineSeconds": manifest::seconds(self.age() + from_now) })).await
    }

    async fn patch(&self, spec: Value) -> Result<(), ApiError> {
        let name = &self.spec.name;
        let patch = &Patch::Merge(json!({ "spec": spec }));
        self.cluster
            .call(|api: Api<Job>| async move { api.patch(name, &PatchParams::default(), patch).await.map(drop) })
            .await
    }
}

impl Drop for JobSandbox {
    fn drop(&mut self) {
        if self.is_left {
            return;
        }
        self.cluster.watch_cache.leave(&self.spec.name);
        if self.asked.get().is_some() && !*self.removed.get_mut() {
            self.cluster.janitor.owe();
        }
    }
}

/// Why a run cannot go on.
enum Ending {
    Certain(Cause),
    /// The cluster may yet tell the root of it.
    Apparent(Cause),
}

impl Ending {
    fn cause(self) -> Cause {
        let (Self::Certain(cause) | Self::Apparent(cause)) = self;
        cause
    }
}

fn ending(view: &RunView) -> Option<Ending> {
    Some(match (view.pod.as_ref().map(|pod| &pod.state), view.job) {
        (Some(PodState::Broken(cause)), _) => Ending::Certain(cause.clone()),
        (_, JobState::PastDeadline) => Ending::Certain(Cause::Sandbox("its Job passed its deadline".to_owned())),
        (Some(PodState::Orphaned), _) | (_, JobState::Gone) => Ending::Certain(Cause::Deleted("Job")),
        (Some(PodState::Exited(cause)), _) if !view.pod_is_gone => Ending::Apparent(cause.clone()),
        (Some(state), _) if *state == PodState::Deleted || view.pod_is_gone => Ending::Apparent(Cause::Deleted("pod")),
        _ => return None,
    })
}
