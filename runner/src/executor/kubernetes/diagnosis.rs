//! What a pod's status means for its run. No I/O.

use k8s_openapi::api::core::v1::{ContainerState, Pod, PodCondition, PodStatus};
use knotless_core::cause::Cause;

use super::manifest::CONTAINER;
use crate::executor::bootstrap;

#[derive(Clone, Debug, PartialEq)]
pub struct PodView {
    pub name: String,
    pub node: Option<String>,
    pub state: PodState,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodState {
    /// With the scheduler's reason, once it has tried.
    Unscheduled(Option<String>),
    Creating,
    /// The kubelet keeps trying, but seldom with success.
    Stuck(Cause),
    Running {
        /// The cluster has stopped hearing from its node.
        node_is_silent: bool,
    },
    /// Its container has ended and the cluster has not said why, though it yet may.
    Exited(String),
    Deleted,
    /// Its Job was deleted without it.
    Orphaned,
    Broken(Cause),
}

pub fn view(pod: &Pod) -> PodView {
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
    PodView { name: pod.metadata.name.clone().unwrap_or_default(), state: state(pod, node.as_deref()), node }
}

fn state(pod: &Pod, node: Option<&str>) -> PodState {
    let no_status = PodStatus::default();
    let status = pod.status.as_ref().unwrap_or(&no_status);
    let condition = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
    // By name, since sidecars get injected.
    let ours = status.container_statuses.iter().flatten().find(|container| container.name == CONTAINER);
    let spec = pod.spec.iter().flat_map(|spec| &spec.containers).find(|container| container.name == CONTAINER);
    let image = spec.and_then(|spec| spec.image.clone()).unwrap_or_default();
    let ContainerState { waiting, running, terminated } = ours.and_then(|ours| ours.state.clone()).unwrap_or_default();

    // Neither the phase nor the exit code tells: an evicted pod can read Succeeded, and OOMKilled can carry 0.
    if status.reason.as_deref() == Some("Evicted") {
        return PodState::Broken(Cause::Evicted(status.message.clone().unwrap_or_default()));
    }
    if let Some(PodCondition { reason, message, .. }) =
        condition("DisruptionTarget").filter(|found| found.status == "True")
    {
        return PodState::Broken(match reason.as_deref() {
            Some("DeletionByTaintManager" | "DeletionByPodGC") => Cause::NodeLost(node.unwrap_or_default().to_owned()),
            _ => Cause::Evicted(message.clone().unwrap_or_default()),
        });
    }
    if pod.metadata.deletion_timestamp.is_some() {
        return PodState::Deleted;
    }
    if pod.metadata.owner_references.as_ref().is_none_or(Vec::is_empty) {
        return PodState::Orphaned;
    }

    if let Some(ended) = terminated {
        let message = ended.message.unwrap_or_default();
        let limit = spec.and_then(|spec| Some(spec.resources.as_ref()?.limits.as_ref()?.get("memory")?.0.clone()));
        return match bootstrap::missing_tool(&image, &message) {
            _ if ended.reason.as_deref() == Some("OOMKilled") => PodState::Broken(Cause::OutOfMemory { limit }),
            Some(cause) => PodState::Broken(cause),
            None => PodState::Exited(format!("its container ended with code {} {}", ended.exit_code, message.trim())),
        };
    }
    if status.phase.as_deref() == Some("Failed") {
        // The kubelet turned it away, as it does when two pods race for a node's last room.
        return PodState::Broken(Cause::Evicted(status.message.clone().or(status.reason.clone()).unwrap_or_default()));
    }

    if running.is_some() {
        let unready = condition("Ready").is_some_and(|ready| ready.status != "True");
        return PodState::Running { node_is_silent: unready && ours.is_some_and(|ours| ours.ready) };
    }
    if node.is_none() {
        return PodState::Unscheduled(condition("PodScheduled").and_then(|scheduled| scheduled.message.clone()));
    }

    let (reason, message) = waiting.map(|waiting| (waiting.reason, waiting.message)).unwrap_or_default();
    let message = message.unwrap_or_default();
    match (reason.as_deref(), bootstrap::missing_tool(&image, &message)) {
        (_, Some(cause)) => PodState::Broken(cause),
        (Some("InvalidImageName" | "ErrImageNeverPull"), _) => PodState::Broken(Cause::Image { image, message }),
        (Some("ErrImagePull" | "ImagePullBackOff" | "ImageInspectError" | "RegistryUnavailable"), _) => {
            PodState::Stuck(Cause::Image { image, message })
        }
        (Some("CreateContainerConfigError" | "CreateContainerError" | "RunContainerError"), _) => {
            PodState::Stuck(Cause::Sandbox(message))
        }
        _ => PodState::Creating,
    }
}

/// Whether a Job's failure to make its pod will stand. A full quota, or a webhook that is down, may pass.
pub fn refusal_is_final(message: &str) -> bool {
    let passing = ["exceeded quota", "status unknown for quota", "serviceaccount \"default\" not found"];
    let stands = ["forbidden", "is invalid", "denied"];
    !passing.iter().any(|sign| message.contains(sign)) && stands.iter().any(|sign| message.contains(sign))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn state_of(status: Value) -> PodState {
        let owner = json!({ "apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "u" });
        let container = json!({ "name": "run", "image": "i", "resources": { "limits": { "memory": "64Mi" } } });
        let spec = json!({ "nodeName": "n", "containers": [container] });
        let pod = json!({ "metadata": { "ownerReferences": [owner] }, "spec": spec, "status": status });
        view(&serde_json::from_value(pod).unwrap()).state
    }

    fn container(name: &str, state: Value) -> Value {
        json!({ "name": name, "image": "i", "imageID": "", "ready": false, "restartCount": 0, "state": state })
    }

    fn ended(code: i32, reason: &str) -> Value {
        json!({ "terminated": { "exitCode": code, "reason": reason } })
    }

    #[test]
    fn an_evicted_pod_that_reads_succeeded_is_evicted() {
        let status = json!({ "phase": "Succeeded", "reason": "Evicted", "message": "low on disk" });
        assert_eq!(state_of(status), PodState::Broken(Cause::Evicted("low on disk".into())));
    }

    #[test]
    fn a_container_killed_for_memory_with_code_0_is_out_of_memory() {
        let state = state_of(json!({ "containerStatuses": [container("run", ended(0, "OOMKilled"))] }));
        assert_eq!(state, PodState::Broken(Cause::OutOfMemory { limit: Some("64Mi".into()) }));
    }

    #[test]
    fn code_137_alone_is_not_memory() {
        let state = state_of(json!({ "containerStatuses": [container("run", ended(137, "Error"))] }));
        assert!(matches!(state, PodState::Exited(_)));
    }

    #[test]
    fn a_sidecars_end_is_not_ours() {
        let containers = [container("proxy", ended(1, "Error")), container("run", json!({ "running": {} }))];
        assert_eq!(state_of(json!({ "containerStatuses": containers })), PodState::Running { node_is_silent: false });
    }

    #[test]
    fn a_full_quota_passes_and_pod_security_stands() {
        assert!(!refusal_is_final("pods \"x\" is forbidden: exceeded quota: q"));
        assert!(refusal_is_final("pods \"x\" is forbidden: violates PodSecurity \"restricted:latest\""));
    }
}
