//! What a pod's status says of its run's services. No I/O.

use k8s_openapi::api::core::v1::{Container, ContainerStateTerminated, ContainerStatus, Pod};
use knotless_core::cause::Cause;

use super::diagnosis::{self, PodState};
use super::manifest::SERVICE;
use crate::executor::services;

/// Of the first that has ended. The kubelet starts it again, but its data is gone.
pub fn ended(pod: &Pod) -> Option<Cause> {
    statuses(pod).find_map(|(service, status)| {
        let ContainerStateTerminated { reason, exit_code, message, .. } = last_end(status)?;
        Some(match reason.as_deref() {
            Some("StartError" | "ContainerCannotRun") => {
                services::not_started(service, message.as_deref().unwrap_or_default())
            }
            Some("OOMKilled") => {
                let limit = specs(pod).find(|spec| spec.name == status.name).and_then(diagnosis::limit_of);
                Cause::ServiceOutOfMemory { service: service.to_owned(), limit }
            }
            _ => services::ended(service, *exit_code),
        })
    })
}

/// Those whose present container is not the one that ended.
pub fn restarted(pod: &Pod) -> Vec<String> {
    statuses(pod)
        .filter(|(_, status)| is_running(status) && last_end(status).is_some())
        .map(|(name, _)| name.to_owned())
        .collect()
}

pub fn any_runs(pod: &Pod) -> bool {
    statuses(pod).any(|(_, status)| is_running(status))
}

/// What keeps a service, and so the run's own container, from starting.
pub fn obstacle(pod: &Pod) -> Option<PodState> {
    // An older cluster drops the field, and would wait for the service to end.
    if specs(pod).any(|spec| spec.name.starts_with(SERVICE) && spec.restart_policy.is_none()) {
        let message = "they need native sidecars, which came with Kubernetes 1.29".to_owned();
        return Some(PodState::Broken(Cause::Refused { what: "services", message }));
    }

    statuses(pod).find_map(|(service, status)| {
        let waiting = status.state.as_ref()?.waiting.as_ref()?;
        let image = specs(pod).find(|spec| spec.name == status.name)?.image.clone()?;
        let message = waiting.message.clone().unwrap_or_default();
        diagnosis::obstacle(
            waiting.reason.as_deref()?,
            Cause::ServiceImage { service: service.to_owned(), image, message: message.clone() },
            services::not_started(service, &message),
        )
    })
}

fn specs(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten())
}

fn statuses(pod: &Pod) -> impl Iterator<Item = (&str, &ContainerStatus)> {
    let all = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
    all.filter_map(|status| Some((status.name.strip_prefix(SERVICE)?, status)))
}

fn last_end(status: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    [&status.state, &status.last_state].into_iter().flatten().find_map(|state| state.terminated.as_ref())
}

fn is_running(status: &ContainerStatus) -> bool {
    status.state.as_ref().is_some_and(|state| state.running.is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(restart_policy: Option<&str>, state: Value, last_state: Value) -> Pod {
        let status = |name, state| json!({ "name": name, "image": "i", "imageID": "", "ready": false, "restartCount": 0, "state": state, "lastState": last_state });
        let sidecar = json!({ "name": "service-db", "image": "i", "restartPolicy": restart_policy });
        serde_json::from_value(json!({
            "spec": { "nodeName": "n", "containers": [], "initContainers": [sidecar] },
            "status": {
                "containerStatuses": [status("run", json!({ "terminated": { "exitCode": 0 } }))],
                "initContainerStatuses": [status("service-db", state)],
            },
        }))
        .unwrap()
    }

    #[test]
    fn a_service_that_was_started_again_has_still_ended() {
        let killed = json!({ "terminated": { "exitCode": 137, "reason": "OOMKilled" } });
        let pod = pod(Some("Always"), json!({ "running": {} }), killed);

        assert_eq!(ended(&pod).unwrap().among_neighbours(), Cause::ServiceCrowded("db".to_owned()));
        assert_eq!(restarted(&pod), ["db"]);
    }

    #[test]
    fn the_policy_stays_while_a_service_outlives_the_runs_container() {
        let with = |state| diagnosis::is_past_waiting_for(&pod(Some("Always"), state, json!({})));

        assert!(!with(json!({ "running": {} })));
        assert!(with(json!({ "terminated": { "exitCode": 0 } })));
    }

    #[test]
    fn a_cluster_without_native_sidecars_is_named() {
        let found = obstacle(&pod(None, json!({ "running": {} }), json!({})));
        assert!(matches!(found, Some(PodState::Broken(cause)) if cause.to_string().contains("1.29")));
    }
}
