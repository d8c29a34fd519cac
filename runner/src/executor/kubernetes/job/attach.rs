//! Getting a pipe to the agent of a pod: the first, and another after a cut.

use std::sync::atomic::Ordering;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use knotless_core::cause::Cause;
use kube::Api;
use tokio::time::sleep;
use tracing::{info, warn};

use super::super::diagnosis::{PodState, PodView};
use super::super::exec::AttachError;
use super::super::reach::{GiveUp, Heard, Reach};
use super::super::watch_cache::{RunView, WatchedKind};
use super::super::{ApiError, backoff};
use super::JobSandbox;
use crate::awake::Stopwatch;
use crate::executor::Pipe;

/// After scheduling: when a container can first be running, and for how long it is worth asking.
const EAGER_FROM: Duration = Duration::from_millis(150);
const EAGER_TRIES: u32 = 30;
const EAGER_PAUSE: Duration = Duration::from_millis(40);
/// A dead node leaves an exec hanging, so a try is cut short once the cluster says that the node is silent.
const TRY_ON_SILENT_NODE: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, PartialEq)]
enum Attach {
    First,
    Again,
}

impl JobSandbox {
    pub(super) async fn first_attach(&self) -> Result<Pipe, Cause> {
        let mut view = self.view.subscribe();
        let _ = view.wait_for(|view| view.pod.as_ref().is_some_and(|pod| pod.node.is_some())).await;
        let Some(pod) = self.pod() else { return Err(Cause::Deleted("pod")) };

        let pipe = match self.attach_eagerly(&pod.name).await {
            Some(pipe) => pipe,
            None => {
                let _ = view.wait_for(runs).await;
                self.keep_attaching(&pod, Attach::First).await?
            }
        };
        self.has_run.store(true, Ordering::SeqCst);
        info!("pod {}: its agent answers on the node {}", pod.name, pod.node.unwrap_or_default());
        Ok(pipe)
    }

    /// The kubelet reports a container up to a second after it has started.
    async fn attach_eagerly(&self, pod: &str) -> Option<Pipe> {
        let _turn =
            self.cluster.eager.try_acquire().ok().filter(|_| self.cluster.config.flags.cluster.kubectl.is_none())?;
        sleep(EAGER_FROM).await;
        for _ in 0..EAGER_TRIES {
            match self.cluster.attach(pod).await {
                Ok(pipe) => return Some(pipe),
                Err(_) if runs(&self.view.borrow()) => break,
                Err(_) => sleep(EAGER_PAUSE).await,
            }
        }
        None
    }

    pub(in crate::executor) async fn reattach(&self) -> Result<Pipe, Cause> {
        let Some(pod) = self.pod() else { return Err(Cause::Deleted("pod")) };
        info!("pod {}: the stream was cut or has stalled; attaching again", pod.name);
        let pipe = self.keep_attaching(&pod, Attach::Again).await?;
        info!("pod {}: attached again", pod.name);
        Ok(pipe)
    }

    async fn keep_attaching(&self, PodView { name, node, .. }: &PodView, attach: Attach) -> Result<Pipe, Cause> {
        // An agent waits this long for us. Before there is one, the start timeout ends the wait.
        let mut reach =
            Reach::new(if attach == Attach::First { Duration::MAX } else { self.cluster.config.flags.agent_timeout });
        let (began, mut backoff) = (Stopwatch::start(), backoff(Duration::from_secs(2)));
        // One failure is usual, from a container that has only just started.
        let mut is_worth_telling = false;

        loop {
            let error = match self.try_attach(name).await {
                Ok(pipe) => return Ok(pipe),
                Err(error) => error,
            };
            let why = format!("cannot attach to the pod: {error}");
            if std::mem::replace(&mut is_worth_telling, true) {
                self.view.send_modify(|view| view.attach_error = Some(why.clone()));
            }

            let refreshed = self.refresh_pod(name).await;
            let heard = match refreshed {
                Err(_) => Heard::Nothing,
                Ok(()) if node_is_silent(&self.view.borrow()) => Heard::NodeIsSilent,
                Ok(()) => Heard::NodeIsThere,
            };
            if let Some(verdict) = reach.failed(began.elapsed(), &error, heard) {
                warn!("pod {name}: giving up on it: {error}");
                let node = node.clone().unwrap_or_default();
                return Err(match (verdict, refreshed) {
                    (_, Err(ApiError::Token)) => Cause::Token,
                    (_, Err(failure)) => Cause::Sandbox(failure.to_string()),
                    (GiveUp::NodeLost, _) => Cause::NodeLost(node),
                    (GiveUp::PodSilent, _) if attach == Attach::Again => Cause::PodSilent(node),
                    _ => Cause::Sandbox(why),
                });
            }
            sleep(backoff.next_pause()).await;
        }
    }

    async fn try_attach(&self, pod: &str) -> Result<Pipe, AttachError> {
        let mut view = self.view.subscribe();
        let is_hopeless = async {
            let _ = view.wait_for(node_is_silent).await;
            sleep(TRY_ON_SILENT_NODE).await;
        };
        tokio::select! {
            attached = self.cluster.attach(pod) => attached,
            () = is_hopeless => Err(AttachError::Pod("no answer".to_owned())),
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
}

fn runs(view: &RunView) -> bool {
    view.pod.as_ref().is_some_and(|pod| matches!(pod.state, PodState::Running { .. }))
}

fn node_is_silent(view: &RunView) -> bool {
    view.pod.as_ref().is_some_and(|pod| pod.state == PodState::Running { node_is_silent: true })
}
