//! From no Job to an agent that answers.

use std::time::{Duration, Instant};

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use knotless_core::cause::Cause;
use knotless_core::check::Phase;
use kube::Api;
use kube::api::PostParams;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::super::diagnosis::{self, PodState, PodView};
use super::super::watch_cache::{JobState, RunView};
use super::super::{ApiError, backoff, manifest};
use super::{JobSandbox, UNREACHABLE_FOR};
use crate::awake::Stopwatch;
use crate::executor::{Pipe, Waiting};

/// The kubelet tries a failed pull again after ten seconds, which gives a registry's hiccup its chance.
const STUCK_GRACE: Duration = Duration::from_secs(15);
/// So that the runner's own timeout, which can say what was awaited, comes before the Job's.
const DEADLINE_MARGIN: Duration = Duration::from_secs(5);
const DEADLINE_STRIDE: Duration = Duration::from_secs(60);
/// A server that has just started denies everything until it has read its roles.
const REFUSAL_GRACE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(500);
/// After scheduling: when a container can first be running, and for how long it is worth asking.
const EAGER_FROM: Duration = Duration::from_millis(150);
const EAGER_TRIES: u32 = 30;
const EAGER_PAUSE: Duration = Duration::from_millis(40);

type Report = watch::Sender<Option<Waiting>>;

impl JobSandbox {
    pub(in crate::executor) async fn start(&self, report: &Report) -> Result<Pipe, Cause> {
        if self.cluster.access.is_rejected() {
            return Err(Cause::Token);
        }

        self.asked.get_or_init(Instant::now);
        let waited = Stopwatch::start();
        // A Job with a pod has its policy too.
        if self.pod().is_none() {
            self.create(report, waited).await?;
        }

        tokio::select! {
            attached = self.first_attach() => attached,
            cause = self.report_until_timeout(report, waited) => Err(cause),
            cause = self.wait_for_end() => Err(match (self.view.borrow().job, report.borrow().clone()) {
                (JobState::PastDeadline, Some(waiting)) => self.timed_out(waiting.reason),
                _ => cause,
            }),
        }
    }

    async fn create(&self, report: &Report, waited: Stopwatch) -> Result<(), Cause> {
        let cluster = &self.cluster;
        let name = &self.spec.name;
        let params = &PostParams::default();

        let job = &manifest::job(&cluster.config, &self.spec, cluster.config.flags.start_timeout + DEADLINE_MARGIN);
        let create_job = || async {
            match cluster.call(|api: Api<Job>| async move { api.create(params, job).await }).await {
                // Our own, from a try whose answer was lost.
                Err(ApiError::Status { code: 409, .. }) => {
                    cluster.call(|api: Api<Job>| async move { api.get(name).await }).await
                }
                other => other,
            }
        };
        let uid = match self.uid.get() {
            Some(found) => found,
            None => {
                let job = self.retry("Job", report, waited, create_job).await?;
                info!("Job {name}: created for {}", self.spec.check);
                self.uid.get_or_init(|| job.metadata.uid.unwrap_or_default())
            }
        };

        let policy = &manifest::policy(&cluster.config, &self.spec, uid);
        let create_policy = || async {
            match cluster
                .call(|api: Api<NetworkPolicy>| async move { api.create(params, policy).await.map(drop) })
                .await
            {
                Err(ApiError::Status { code: 409, .. }) => Ok(()),
                other => other,
            }
        };
        self.retry("NetworkPolicy", report, waited, create_policy).await?;

        self.retry("Job", report, waited, || self.patch(json!({ "parallelism": 1 }))).await?;
        info!("Job {name}: its NetworkPolicy is in place, and it may have its pod");
        Ok(())
    }

    /// Outwaits an outage or a full quota.
    async fn retry<T, F>(
        &self,
        what: &'static str,
        report: &Report,
        waited: Stopwatch,
        request: impl Fn() -> F,
    ) -> Result<T, Cause>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let mut backoff = backoff(Duration::from_secs(3));
        let mut first_refusal = None;

        loop {
            let reason = match request().await {
                Ok(value) => return Ok(value),
                Err(ApiError::Token) => return Err(Cause::Token),
                Err(ApiError::Status { message, .. }) if message.contains("exceeded quota") => {
                    format!("waiting for the quota to allow the {what}: {message}")
                }
                Err(ApiError::Status { code: ..500, message }) => {
                    if first_refusal.get_or_insert_with(Stopwatch::start).elapsed() > REFUSAL_GRACE {
                        return Err(Cause::Refused { what, message });
                    }
                    format!("waiting for the cluster to accept the {what}")
                }
                Err(failure) => format!("waiting for the cluster: {failure}"),
            };

            if waited.elapsed() > self.cluster.config.flags.start_timeout {
                return Err(self.timed_out(reason));
            }
            self.report_waiting(report, Waiting { phase: Phase::Scheduling, reason, blocked: true });
            sleep(backoff.next_pause()).await;
        }
    }

    /// Says what the run waits for, and returns when it has waited enough.
    async fn report_until_timeout(&self, report: &Report, waited: Stopwatch) -> Cause {
        let limit = self.cluster.config.flags.start_timeout;
        let mut changes = self.view.subscribe();
        let mut spent = waited.elapsed();
        let mut deadline = limit + DEADLINE_MARGIN;
        let mut stuck: Option<(Stopwatch, Cause)> = None;

        loop {
            let view = changes.borrow_and_update().clone();
            match (view.pod.as_ref().map(|pod| &pod.state), &view.refusal) {
                _ if self.cluster.access.is_rejected() => return Cause::Token,
                (None, Some(message)) if diagnosis::refusal_is_final(message) => {
                    return Cause::Refused { what: "pod", message: message.clone() };
                }
                (Some(PodState::Stuck(cause)), _) => {
                    // The first words are the registry's; a back-off's may not repeat them.
                    let (since, cause) = stuck.get_or_insert_with(|| (Stopwatch::start(), cause.clone()));
                    if since.elapsed() > STUCK_GRACE || spent > limit {
                        return cause.clone();
                    }
                }
                _ => stuck = None,
            }

            let mut waiting = self.describe(&view);
            let behind_ours = waiting.blocked && self.cluster.watch_cache.others_are_scheduled(&self.spec.name);
            if behind_ours {
                waiting.reason += " (behind this runner's other pods)";
            }
            if spent > limit {
                return self.timed_out(waiting.reason);
            }
            self.report_waiting(report, waiting);

            let before = Stopwatch::start();
            let left = limit - spent;
            if self.age() + left + DEADLINE_MARGIN / 2 > deadline
                && self.extend_deadline(left + DEADLINE_STRIDE).await.is_ok()
            {
                deadline = self.age() + left + DEADLINE_STRIDE;
            }
            let _ = timeout(TICK, changes.changed()).await;
            if !behind_ours {
                spent += before.elapsed();
            }
        }
    }

    fn describe(&self, view: &RunView) -> Waiting {
        let scheduling = |blocked, reason| Waiting { phase: Phase::Scheduling, reason, blocked };
        let starting = |reason| Waiting { phase: Phase::Image, reason, blocked: false };
        let Some(PodView { node, state, .. }) = &view.pod else {
            return match (&view.refusal, &view.watch_error) {
                (Some(why), _) => scheduling(true, format!("waiting for the cluster to admit its pod: {why}")),
                (_, Some(why)) => scheduling(true, format!("waiting for the cluster: {why}")),
                _ => scheduling(false, "waiting for its pod to be scheduled".to_owned()),
            };
        };
        match state {
            PodState::Unscheduled(None) => scheduling(false, "waiting for its pod to be scheduled".to_owned()),
            PodState::Unscheduled(Some(why)) => scheduling(true, format!("waiting for a node: {why}")),
            PodState::Running { .. } if let Some(why) = &view.attach_error => starting(why.clone()),
            PodState::Stuck(cause) => starting(format!("waiting for another try: {cause}")),
            _ => starting(format!("starting {} on the node {}", self.spec.image, node.as_deref().unwrap_or_default())),
        }
    }

    fn report_waiting(&self, report: &Report, waiting: Waiting) {
        if report.borrow().as_ref() != Some(&waiting) {
            info!("Job {}: {}", self.spec.name, knotless_core::text::line(&waiting.reason, 600));
            report.send_replace(Some(waiting));
        }
    }

    fn timed_out(&self, waiting: String) -> Cause {
        Cause::StartTimeout { limit: self.cluster.config.flags.start_timeout, waiting }
    }

    async fn first_attach(&self) -> Result<Pipe, Cause> {
        let mut view = self.view.subscribe();
        let _ = view.wait_for(|view| view.pod.as_ref().is_some_and(|pod| pod.node.is_some())).await;
        let Some(PodView { name, node, .. }) = self.pod() else { return Err(Cause::Deleted("pod")) };

        let attached = |pipe| {
            info!("pod {name}: its agent answers on the node {}", node.as_deref().unwrap_or_default());
            Ok(pipe)
        };
        let runs = |view: &RunView| view.pod.as_ref().is_some_and(|pod| matches!(pod.state, PodState::Running { .. }));

        // The kubelet reports a container up to a second after it has started.
        if let (None, Ok(_turn)) = (&self.cluster.config.flags.cluster.kubectl, self.cluster.eager.try_acquire()) {
            sleep(EAGER_FROM).await;
            for _ in 0..EAGER_TRIES {
                match self.cluster.attach(&name).await {
                    Ok(pipe) => return attached(pipe),
                    Err(_) if runs(&view.borrow()) => break,
                    Err(_) => sleep(EAGER_PAUSE).await,
                }
            }
        }

        let mut backoff = backoff(Duration::from_secs(2));
        let mut failing_since = None;

        loop {
            let _ = view.wait_for(runs).await;
            let why = match self.cluster.attach(&name).await {
                Ok(pipe) => return attached(pipe),
                Err(why) => {
                    format!("cannot attach to the pod: {why} (behind a proxy that passes no WebSocket, pass --kubectl)")
                }
            };

            // One failure is usual, from a container that has only just started.
            if failing_since.is_some() {
                self.view.send_modify(|view| view.attach_error = Some(why.clone()));
            }
            if self.refresh_pod(&name).await.is_err() {
                failing_since = None;
            } else if self.pod().is_some_and(|pod| pod.state == PodState::Running { node_is_silent: true }) {
                return Err(Cause::NodeLost(node.unwrap_or_default()));
            } else if failing_since.get_or_insert_with(Stopwatch::start).elapsed() > UNREACHABLE_FOR {
                return Err(Cause::Sandbox(why));
            }
            sleep(backoff.next_pause()).await;
        }
    }
}
