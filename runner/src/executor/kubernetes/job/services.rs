//! Following the sidecars that are a run's services.

use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::Pod;
use knotless_core::cause::Cause;
use kube::Api;
use kube::api::LogParams;

use super::super::ApiError;
use super::super::diagnosis::PodState;
use super::super::manifest::SERVICE;
use super::super::watch_cache::RunView;
use super::{JobSandbox, ending};
use crate::executor::services::{TAIL_BYTES, TAIL_LINES};

impl JobSandbox {
    pub(in crate::executor) async fn service_end(&self) -> Cause {
        // A pod that is going takes its services with it, and that is the cause.
        let ended = |view: &RunView| view.pod.as_ref()?.service_end.clone().filter(|_| ending(view).is_none());
        let mut view = self.view.subscribe();
        match view.wait_for(|view| ended(view).is_some()).await.ok().and_then(|view| ended(&view)) {
            Some(cause) => cause,
            None => std::future::pending().await,
        }
    }

    pub(in crate::executor) async fn service_output(&self, service: &str) -> Result<Vec<u8>, String> {
        let pod =
            self.pod().filter(|pod| !matches!(pod.state, PodState::Unscheduled(_))).ok_or("it was never started")?;
        let params = &LogParams {
            container: Some(format!("{SERVICE}{service}")),
            previous: pod.restarted_services.iter().any(|name| name == service),
            tail_lines: Some(TAIL_LINES.into()),
            limit_bytes: Some(TAIL_BYTES.into()),
            ..LogParams::default()
        };
        let name = &pod.name;
        let read = |api: Api<Pod>| async move {
            let mut bytes = Vec::new();
            let stream = Box::pin(api.log_stream(name, params).await?);
            stream.take(TAIL_BYTES.into()).read_to_end(&mut bytes).await.map_err(kube::Error::ReadEvents)?;
            Ok(bytes)
        };
        self.cluster.call(read).await.map_err(|failure| match failure {
            ApiError::Status { code: 403, .. } => {
                "the runner may not get pods/log; run knotless-refresh with --force, which puts the Role right"
                    .to_owned()
            }
            other => other.to_string(),
        })
    }
}
