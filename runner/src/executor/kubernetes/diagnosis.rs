//! What a pod's status means for its run. No I/O.

use k8s_openapi::api::core::v1::{Container, ContainerState, ContainerStatus, Pod, PodCondition, PodStatus};
use knotless_core::cause::{Cause, MemoryKill};

use super::manifest::CONTAINER;
use super::sidecars;
use crate::executor::bootstrap;

#[derive(Clone, Debug, PartialEq)]
pub struct PodView {
    pub name: String,
    pub node: Option<String>,
    pub memory_limit: Option<String>,
    pub state: PodState,
    pub service_end: Option<Cause>,
    pub restarted_services: Vec<String>,
    has_last_phase: bool,
}

impl PodView {
    /// It reads as a kill for memory, as an eviction does until the kubelet has said so.
    pub fn may_be_evicted(&self) -> bool {
        matches!(self.state, PodState::Exited(Cause::OutOfMemory(_))) && !self.has_last_phase
    }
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
    Exited(Cause),
    Deleted,
    /// Its Job was deleted without it.
    Orphaned,
    Broken(Cause),
}

pub fn view(pod: &Pod) -> PodView {
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
    let name = pod.metadata.name.clone().unwrap_or_default();
    PodView {
        name,
        memory_limit: memory_limit(pod),
        state: state(pod, node.as_deref()),
        service_end: sidecars::ended(pod),
        restarted_services: sidecars::restarted(pod),
        node,
        has_last_phase: has_last_phase(pod),
    }
}

/// Whether its network policy may go: nothing of ours runs in it, or its node is lost and will never say so.
pub fn is_past_waiting_for(pod: &Pod) -> bool {
    has_last_phase(pod)
        || pod.spec.as_ref().is_none_or(|spec| spec.node_name.is_none())
        || our_status(pod).and_then(|ours| ours.state.as_ref()).is_some_and(|state| state.terminated.is_some())
            && !sidecars::any_runs(pod)
        || node_is_silent(pod)
}

/// For going past a limit of its own, and not for the node's need.
pub fn is_over_disk_limit(eviction: &str) -> bool {
    ["ephemeral local storage usage exceeds", "exceeded its local ephemeral storage limit"]
        .iter()
        .any(|sign| eviction.contains(sign))
}

fn has_last_phase(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

/// By name, since sidecars get injected.
fn our_spec(pod: &Pod) -> Option<&Container> {
    pod.spec.as_ref()?.containers.iter().find(|container| container.name == CONTAINER)
}

fn our_status(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|container| container.name == CONTAINER)
}

fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}

fn memory_limit(pod: &Pod) -> Option<String> {
    limit_of(our_spec(pod)?)
}

/// On its memory.
pub fn limit_of(container: &Container) -> Option<String> {
    Some(container.resources.as_ref()?.limits.as_ref()?.get("memory")?.0.clone())
}

/// The control plane then marks the pod as not ready, and leaves what the kubelet last said of its containers.
fn node_is_silent(pod: &Pod) -> bool {
    let holds = |kind| condition(pod, kind).map(|found| found.status == "True");
    holds("Ready") == Some(false) && holds("ContainersReady") == Some(true)
}

fn state(pod: &Pod, node: Option<&str>) -> PodState {
    let no_status = PodStatus::default();
    let status = pod.status.as_ref().unwrap_or(&no_status);
    let ours = our_status(pod);
    let image = our_spec(pod).and_then(|spec| spec.image.clone()).unwrap_or_default();
    let ContainerState { waiting, running, terminated } = ours.and_then(|ours| ours.state.clone()).unwrap_or_default();

    // Neither the phase nor the exit code tells: an evicted pod can read Succeeded, and OOMKilled can carry 0.
    if status.reason.as_deref() == Some("Evicted") {
        return PodState::Broken(Cause::Evicted(status.message.clone().unwrap_or_default()));
    }
    if let Some(PodCondition { reason, message, .. }) =
        condition(pod, "DisruptionTarget").filter(|found| found.status == "True")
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
        let killed = |is_certain| Cause::OutOfMemory(MemoryKill { limit: memory_limit(pod), is_certain });
        return match (ended.reason.as_deref(), bootstrap::missing_tool(&image, &message)) {
            (Some("OOMKilled"), _) => PodState::Broken(killed(true)),
            (_, Some(cause)) => PodState::Broken(cause),
            // No step can kill process 1, and containerd may drop the kernel's reason.
            (None | Some("Error"), _) if ended.exit_code == 137 => PodState::Exited(killed(false)),
            _ => {
                let how = format!("its container ended with code {} {}", ended.exit_code, message.trim());
                PodState::Exited(Cause::Sandbox(how))
            }
        };
    }
    if status.phase.as_deref() == Some("Failed") {
        // The kubelet turned it away, as it does when two pods race for a node's last room.
        return PodState::Broken(Cause::Evicted(status.message.clone().or(status.reason.clone()).unwrap_or_default()));
    }

    if running.is_some() {
        return PodState::Running { node_is_silent: node_is_silent(pod) };
    }
    if node.is_none() {
        return PodState::Unscheduled(condition(pod, "PodScheduled").and_then(|scheduled| scheduled.message.clone()));
    }

    let (reason, message) = waiting.map(|waiting| (waiting.reason, waiting.message)).unwrap_or_default();
    let message = message.unwrap_or_default();
    if let Some(cause) = bootstrap::missing_tool(&image, &message) {
        return PodState::Broken(cause);
    }
    let unpulled = Cause::Image { image, message: message.clone() };
    let own = obstacle(&reason.unwrap_or_default(), unpulled, Cause::Sandbox(message));
    sidecars::obstacle(pod).or(own).unwrap_or(PodState::Creating)
}

/// For a container that waits with this reason.
pub fn obstacle(reason: &str, unpulled: Cause, unmade: Cause) -> Option<PodState> {
    match reason {
        "InvalidImageName" | "ErrImageNeverPull" => Some(PodState::Broken(unpulled)),
        "ErrImagePull" | "ImagePullBackOff" | "ImageInspectError" | "RegistryUnavailable" => {
            Some(PodState::Stuck(unpulled))
        }
        "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => Some(PodState::Stuck(unmade)),
        _ => None,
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
        view(&pod_with(status)).state
    }

    fn killed(is_certain: bool) -> Cause {
        Cause::OutOfMemory(MemoryKill { limit: Some("64Mi".into()), is_certain })
    }

    fn pod_with(status: Value) -> Pod {
        let owner = json!({ "apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "u" });
        let container = json!({ "name": "run", "image": "i", "resources": { "limits": { "memory": "64Mi" } } });
        let spec = json!({ "nodeName": "n", "containers": [container] });
        let pod = json!({ "metadata": { "ownerReferences": [owner] }, "spec": spec, "status": status });
        serde_json::from_value(pod).unwrap()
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
        assert_eq!(state, PodState::Broken(killed(true)));
    }

    #[test]
    fn code_137_alone_is_most_likely_memory() {
        let state = state_of(json!({ "containerStatuses": [container("run", ended(137, "Error"))] }));
        assert_eq!(state, PodState::Exited(killed(false)));
    }

    #[test]
    fn code_137_may_be_an_eviction_until_the_pod_has_failed() {
        let statuses = [container("run", ended(137, "Error"))];
        let in_phase = |phase| view(&pod_with(json!({ "phase": phase, "containerStatuses": statuses })));

        assert!(in_phase("Running").may_be_evicted() && !in_phase("Failed").may_be_evicted());
    }

    #[test]
    fn the_137_that_the_kubelet_gives_a_container_that_it_cannot_find_is_not_memory() {
        let state = state_of(json!({ "containerStatuses": [container("run", ended(137, "ContainerStatusUnknown"))] }));
        assert!(matches!(state, PodState::Exited(Cause::Sandbox(_))));
    }

    #[test]
    fn a_native_sidecar_that_is_not_ready_is_neither_our_end_nor_a_silent_node() {
        let conditions = ["Ready", "ContainersReady"].map(|kind| json!({ "type": kind, "status": "False" }));
        let mut ours = container("run", json!({ "running": {} }));
        ours["ready"] = json!(true);
        let sidecar = container("proxy", ended(137, "OOMKilled"));

        let pod = pod_with(
            json!({ "conditions": conditions, "containerStatuses": [ours], "initContainerStatuses": [sidecar] }),
        );

        assert_eq!(view(&pod).state, PodState::Running { node_is_silent: false });
        assert!(!is_past_waiting_for(&pod));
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
