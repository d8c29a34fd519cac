//! Looking for the Job that an earlier life of the runner made.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use tokio::time::sleep;

use super::super::diagnosis::PodState;
use super::super::watch_cache::{JobState, WatchedKind};
use super::super::{ApiError, backoff, manifest};
use super::{JobSandbox, ending};
use crate::awake::Stopwatch;
use crate::executor::Found;
use crate::util::WarnOnce;

impl JobSandbox {
    pub(in crate::executor) async fn find(&self) -> Result<Found, String> {
        let waited = Stopwatch::start();
        let mut backoff = backoff(Duration::from_secs(2));
        let mut warning = WarnOnce::default();
        let (job, pods) = loop {
            match self.look_up().await {
                Ok(found) => break found,
                // An outage or a dead token says nothing of the pod, whose agent waits this long for us.
                Err(failure) if waited.elapsed() > self.cluster.config.flags.agent_timeout => {
                    return Err(failure.to_string());
                }
                Err(failure) => warning.raise(format!("Job {}: cannot look for it yet: {failure}", self.spec.name)),
            }
            sleep(backoff.next_pause()).await;
        };

        let job = job.ok_or("its Job is gone")?;
        self.uid.get_or_init(|| job.metadata.uid.clone().unwrap_or_default());
        self.view.send_modify(|view| {
            // What the watch has told may be newer.
            if view.job == JobState::Unseen {
                job.present(view);
            }
            if view.pod.is_none() {
                pods.iter().for_each(|pod| pod.present(view));
            }
        });

        let view = self.view.borrow();
        let has_lost_pod = job.status.is_some_and(|status| status.failed.max(status.succeeded) > Some(0));
        match (ending(&view), view.pod.as_ref().map(|pod| &pod.state)) {
            (Some(ending), _) => Err(ending.cause().to_string()),
            (None, None) if has_lost_pod => Err("its pod is gone".to_owned()),
            (None, Some(PodState::Running { .. })) => Ok(Found::Running),
            (None, _) => Ok(Found::Starting),
        }
    }

    async fn look_up(&self) -> Result<(Option<Job>, Vec<Pod>), ApiError> {
        let name = &self.spec.name;
        let its_own = &ListParams::default().labels(&format!("{}={name}", manifest::RUN));
        let pods = self.cluster.call(|api: Api<Pod>| async move { api.list(its_own).await }).await?;
        let job = self.cluster.call(|api: Api<Job>| async move { api.get_opt(name).await }).await?;
        Ok((job, pods.items))
    }
}
