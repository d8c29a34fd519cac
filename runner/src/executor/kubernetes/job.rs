//! One run's Job, from its creation to its removal.

mod find;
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
use tokio::time::sleep;
use tracing::{info, warn};

use super::diagnosis::{PodState, PodView};
use super::watch_cache::{JobState, RunView, WatchedKind};
use super::{ApiError, Cluster, backoff, manifest};
use crate::awake::{Stopwatch, timeout};
use crate::executor::{Pipe, SandboxSpec};

/// How long a pod may be out of reach while the API server answers.
const UNREACHABLE_FOR: Duration = Duration::from_secs(30);
/// News of pods and of Jobs comes apart, and an eviction's reason after its container's end.
const AWAIT_EXPLANATION: Duration = Duration::from_millis(1500);
const GONE_WITHIN: Duration = Duration::from_secs(5);

pub struct JobSandbox {
    cluster: Arc<Cluster>,
    spec: SandboxSpec,
    view: watch::Sender<RunView>,
    /// When this life first asked for the Job. Its deadline counts from no earlier, and runs on while the runner is paused.
    asked: OnceLock<Instant>,
    /// The Job's, once it is known to exist.
    uid: OnceLock<String>,
    /// Its objects have been seen to go. Otherwise the janitor takes them on, even after a panic.
    removed: AtomicBool,
    is_left: bool,
}

impl JobSandbox {
    pub(in crate::executor) fn new(cluster: Arc<Cluster>, spec: SandboxSpec) -> Self {
        let view = cluster.watch_cache.enter(&spec.name);
        let asked = spec.age.map_or_else(OnceLock::new, |_| Instant::now().into());
        Self { cluster, spec, view, asked, uid: OnceLock::new(), removed: AtomicBool::new(false), is_left: false }
    }

    pub(in crate::executor) fn is_made(&self) -> bool {
        self.uid.get().is_some()
    }

    pub(in crate::executor) fn leave(mut self) {
        self.is_left = true;
    }

    pub(in crate::executor) async fn monitor(&self) -> Cause {
        let extend = async {
            let mut backoff = backoff(Duration::from_secs(2));
            while self.extend_deadline(self.spec.budget).await.is_err() {
                sleep(backoff.next_pause()).await;
            }
            std::future::pending().await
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

        let _ =
            timeout(AWAIT_EXPLANATION, view.wait_for(|view| matches!(ending(view), Some(Ending::Certain(_))))).await;
        let last = ending(&view.borrow()).or(first);
        match last {
            Some(Ending::Certain(cause) | Ending::Apparent(cause)) => cause,
            None => Cause::Deleted("pod"),
        }
    }

    pub(in crate::executor) async fn reattach(&self) -> Result<Pipe, Cause> {
        let Some(PodView { name, node, .. }) = self.pod() else { return Err(Cause::Deleted("pod")) };
        let lost = || Cause::NodeLost(node.clone().unwrap_or_default());
        info!("pod {name}: the stream was cut or has stalled; attaching again");

        let cut = Stopwatch::start();
        let mut api_is_up_since = Stopwatch::start();
        let mut backoff = backoff(Duration::from_secs(2));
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

            match self.refresh_pod(&name).await {
                // An outage or a dead token says nothing of the pod, whose agent waits this long for us.
                Err(failure) if cut.elapsed() > self.cluster.config.flags.agent_timeout => {
                    return Err(if let ApiError::Token = failure {
                        Cause::Token
                    } else {
                        Cause::Sandbox(failure.to_string())
                    });
                }
                Err(_) => api_is_up_since = Stopwatch::start(),
                Ok(()) => {
                    let silent = self.pod().is_some_and(|pod| pod.state == PodState::Running { node_is_silent: true });
                    if api_is_up_since.elapsed() > if silent { UNREACHABLE_FOR / 3 } else { UNREACHABLE_FOR } {
                        warn!("pod {name}: giving up on it: {why}");
                        return Err(lost());
                    }
                }
            }
            sleep(backoff.next_pause()).await;
        }
    }

    /// Does not rely on the watch, which whatever cut the stream may have cut too.
    async fn refresh_pod(&self, name: &str) -> Result<(), ApiError> {
        let pod = self.cluster.call(|api: Api<Pod>| async move { api.get_opt(name).await }).await?;
        self.view.send_modify(|view| match &pod {
            Some(pod) => pod.present(view),
            None => Pod::absent(view),
        });
        Ok(())
    }

    pub(in crate::executor) async fn remove(&self) {
        let name = &self.spec.name;
        if self.asked.get().is_none() {
            return;
        }
        let pod = self.pod().map(|pod| pod.name);
        let mut view = self.view.subscribe();

        let settled = match self.cluster.delete_run(name, pod.as_deref()).await {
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

fn ending(view: &RunView) -> Option<Ending> {
    Some(match (view.pod.as_ref().map(|pod| &pod.state), view.job) {
        (Some(PodState::Broken(cause)), _) => Ending::Certain(cause.clone()),
        (_, JobState::PastDeadline) => Ending::Certain(Cause::Sandbox("its Job passed its deadline".to_owned())),
        (Some(PodState::Orphaned), _) | (_, JobState::Gone) => Ending::Certain(Cause::Deleted("Job")),
        (Some(PodState::Exited(how)), _) if !view.pod_is_gone => Ending::Apparent(Cause::Sandbox(how.clone())),
        (Some(state), _) if *state == PodState::Deleted || view.pod_is_gone => Ending::Apparent(Cause::Deleted("pod")),
        _ => return None,
    })
}
