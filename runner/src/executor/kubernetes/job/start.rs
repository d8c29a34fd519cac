//! From no Job to a pod that runs, saying meanwhile what it waits for.

use std::time::{Duration, Instant};

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use knotless_core::cause::Cause;
use knotless_core::check::Phase;
use kube::Api;
use kube::api::{ListParams, PostParams};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::super::diagnosis::{self, PodState, PodView};
use super::super::pulls::Pulls;
use super::super::watch_cache::{JobState, RunView};
use super::super::{ApiError, backoff, manifest};
use super::JobSandbox;
use crate::awake::Stopwatch;
use crate::executor::{Pipe, Waiting};

/// For a container that the kubelet fails to make. A new node does until it has read the cluster's services.
const STUCK_GRACE: Duration = Duration::from_secs(60);
const READ_EVENTS_EVERY: Duration = Duration::from_secs(2);
/// So that the runner's own timeout, which can say what was awaited, comes before the Job's.
const DEADLINE_MARGIN: Duration = Duration::from_secs(5);
const DEADLINE_STRIDE: Duration = Duration::from_secs(60);
/// A server that has just started denies everything until it has read its roles.
const REFUSAL_GRACE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(500);

type Report = watch::Sender<Option<Waiting>>;

struct Stuck {
    /// The first words are the registry's; a back-off's may not repeat them.
    cause: Cause,
    since: Stopwatch,
    events_read: Stopwatch,
    pulls: Option<Pulls>,
}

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
            cause = self.service_end() => Err(cause),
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
                Err(failure) if failure.is_already_there() => {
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
                Err(failure) if failure.is_already_there() => Ok(()),
                other => other,
            }
        };
        self.retry("NetworkPolicy", report, waited, create_policy).await?;

        self.retry("Job", report, waited, || self.patch(json!({ "parallelism": 1 }))).await?;
        info!("Job {name}: its NetworkPolicy is in place, and it may have its pod");
        Ok(())
    }

    /// Outwaits an outage, a conflict or a full quota.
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
                Err(ApiError::Status { code: code @ ..500, message, .. }) if code != 409 => {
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
        let mut stuck = None;

        loop {
            let view = changes.borrow_and_update().clone();
            match (view.pod.as_ref().map(|pod| &pod.state), &view.refusal) {
                _ if self.cluster.access.is_rejected() => return Cause::Token,
                (None, Some(message)) if diagnosis::refusal_is_final(message) => {
                    return Cause::Refused { what: "pod", message: message.clone() };
                }
                (Some(PodState::Stuck(cause)), _) => {
                    let (now, pulls) = (Stopwatch::start(), Pulls::of(cause));
                    // One container's image has come, and the next one's has failed.
                    stuck.take_if(|old: &mut Stuck| {
                        old.pulls.as_ref().zip(pulls.as_ref()).is_some_and(|(old, new)| !old.is_about_the_same(new))
                    });
                    let stuck = stuck.get_or_insert_with(|| Stuck {
                        cause: cause.clone(),
                        since: now,
                        events_read: now,
                        pulls,
                    });
                    if spent > limit || self.is_hopeless(stuck).await {
                        return stuck.cause.clone();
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

    async fn is_hopeless(&self, stuck: &mut Stuck) -> bool {
        let (Some(pulls), Some(pod)) = (&mut stuck.pulls, self.pod()) else {
            return stuck.since.elapsed() > STUCK_GRACE;
        };
        if stuck.events_read.elapsed() < READ_EVENTS_EVERY {
            return false;
        }
        stuck.events_read = Stopwatch::start();
        let its_own = &ListParams::default().fields(&format!("involvedObject.name={}", pod.name));
        match self.cluster.call(|api: Api<Event>| async move { api.list(its_own).await }).await {
            Ok(events) => pulls.are_hopeless(&events.items, stuck.since.elapsed()),
            Err(ApiError::Status { code: 403, .. }) => pulls.are_hopeless(&[], stuck.since.elapsed()),
            Err(_) => false,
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
}
