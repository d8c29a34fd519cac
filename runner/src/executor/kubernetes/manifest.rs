//! The objects of one run. Of a workflow, only its image, the name of its size and its services reach them.

use std::collections::BTreeMap;
use std::time::Duration;

use ipnet::IpNet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use knotless_core::workflow::Service;
use knotless_host::version::VERSION;
use serde_json::{Value, json};

use crate::executor::bootstrap::{self, AGENT_DIR, WORK_DIR};
use crate::executor::resources::Size;
use crate::executor::{BackendConfig, SandboxFlags, SandboxSpec};

pub const CONTAINER: &str = "run";
/// How the name of a service's container begins. Others' sidecars get injected too.
pub const SERVICE: &str = "service-";
pub const INSTANCE: &str = "knotless-run/instance";
pub const RUN: &str = "knotless-run/run";
/// Long enough for a runner to read why a Job ended.
const TTL_SECONDS: u32 = 30;

/// Private, shared, link-local (where cloud metadata lives), loopback, multicast and reserved ranges, and the public
/// address of Azure's metadata.
const NOT_PUBLIC_V4: [&str; 12] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "168.63.129.16/32",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "224.0.0.0/4",
    "240.0.0.0/4",
];
const PUBLIC_V6: &str = "2000::/3";

/// It has no pod until its `parallelism` is raised, once the policy is there. A suspended Job would do as well, but
/// its deadline does not run, so a runner that died in between would leave it for ever.
pub(super) fn job(config: &BackendConfig, spec: &SandboxSpec, deadline: Duration) -> Job {
    let flags = &config.flags;
    let check = &spec.check;
    let placement = &flags.cluster;
    let platform = [("kubernetes.io/os", "linux"), ("kubernetes.io/arch", config.agent.arch)];
    let chosen = placement.node_selector.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let tolerations = placement.toleration.iter().map(|toleration| {
        let operator = if toleration.value.is_some() { "Equal" } else { "Exists" };
        json!({ "key": toleration.key, "operator": operator, "value": toleration.value, "effect": toleration.effect })
    });

    let container = json!({
        "name": CONTAINER,
        "image": spec.image,
        "command": ["sh", "-c", bootstrap::container_script(flags.agent_timeout)],
        "workingDir": WORK_DIR,
        "resources": resources(flags, &spec.size),
        "volumeMounts": [
            { "name": "agent", "mountPath": AGENT_DIR },
            { "name": "work", "mountPath": WORK_DIR },
            { "name": "shm", "mountPath": "/dev/shm" },
        ],
        // Steps write to the agent and never to the container's log, so this holds the agent's last words alone.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": confinement(flags),
    });
    let names: Vec<_> = spec.services.iter().map(|service| &service.name).collect();

    let pod = json!({
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        // Process 1 ignores SIGTERM, so a longer grace would only be waited out.
        "terminationGracePeriodSeconds": 1,
        "nodeSelector": platform.into_iter().chain(chosen).collect::<BTreeMap<_, _>>(),
        "tolerations": tolerations.collect::<Value>(),
        "runtimeClassName": placement.runtime_class,
        "imagePullSecrets": placement.image_pull_secret.iter().map(|name| json!({ "name": name })).collect::<Value>(),
        "securityContext": flags.run_as.map(|uid| json!({
            "runAsNonRoot": true, "runAsUser": uid, "runAsGroup": uid, "seccompProfile": { "type": "RuntimeDefault" },
        })),
        "hostAliases": (!names.is_empty()).then(|| json!([{ "ip": "127.0.0.1", "hostnames": names }])),
        "initContainers": spec.services.iter().map(|service| sidecar(flags, service)).collect::<Value>(),
        "containers": [container],
        "volumes": [
            { "name": "agent", "emptyDir": {} },
            { "name": "work", "emptyDir": {} },
            // The kubelet makes it as large as the pod's memory. The runtime's own has 64 MiB, which crashes browsers.
            { "name": "shm", "emptyDir": { "medium": "Memory" } },
        ],
    });

    typed(json!({
        "metadata": {
            "name": spec.name,
            "labels": labels(config, spec),
            "annotations": {
                "knotless-run/version": VERSION,
                "knotless-run/workflow": check.workflow,
                "knotless-run/event": check.target.event,
                "knotless-run/ref": check.target.git_ref,
                "knotless-run/commit": check.target.commit,
            },
        },
        "spec": {
            "parallelism": 0,
            "completions": 1,
            "backoffLimit": 0,
            "activeDeadlineSeconds": seconds(deadline),
            "ttlSecondsAfterFinished": TTL_SECONDS,
            "template": {
                "metadata": {
                    "labels": labels(config, spec),
                    "annotations": {
                        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                        "karpenter.sh/do-not-disrupt": "true",
                    },
                },
                "spec": pod,
            },
        },
    }))
}

/// It shares the pod's network, and none of its volumes or processes.
fn sidecar(flags: &SandboxFlags, service: &Service) -> Value {
    // The kubelet would expand `$(NAME)`, and make one `$` of two.
    let as_typed = |text: &String| text.replace('$', "$$");
    json!({
        "name": format!("{SERVICE}{}", service.name),
        "image": service.image,
        "restartPolicy": "Always",
        "args": service.command.iter().map(as_typed).collect::<Value>(),
        "env": service.env.iter().map(|(name, value)| json!({ "name": name, "value": as_typed(value) })).collect::<Value>(),
        "resources": resources(flags, &flags.service_size()),
        "securityContext": confinement(flags),
    })
}

fn resources(flags: &SandboxFlags, size: &Size) -> Value {
    let spaces = [("memory", &size.memory), ("ephemeral-storage", &size.disk)];
    let with_cpu = |millis: Option<u64>| -> BTreeMap<_, _> {
        let spaces = spaces.iter().filter_map(|(name, space)| Some((*name, space.as_ref()?.quantity())));
        spaces.chain(millis.map(|millis| ("cpu", format!("{millis}m")))).collect()
    };
    json!({ "requests": with_cpu(Some(size.cpu.millis)), "limits": with_cpu(flags.cpu_limit_of(size)) })
}

fn confinement(flags: &SandboxFlags) -> Option<Value> {
    flags.run_as.map(|_| json!({ "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } }))
}

pub(super) fn policy(config: &BackendConfig, spec: &SandboxSpec, job_uid: &str) -> NetworkPolicy {
    let public = [json!({ "cidr": "0.0.0.0/0", "except": NOT_PUBLIC_V4 }), json!({ "cidr": PUBLIC_V6 })];
    let allowed =
        config.flags.cluster.allow_egress.iter().map(IpNet::trunc).map(|net| json!({ "cidr": net.to_string() }));
    // A rule each: kube-router makes one set of a rule's blocks, in which an exception beats a wider allowed range.
    let ranges = public.into_iter().chain(allowed).map(|block| json!({ "to": [{ "ipBlock": block }] }));
    let ports = |port: u16| json!([{ "protocol": "UDP", "port": port }, { "protocol": "TCP", "port": port }]);
    let openshift =
        json!({ "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": "openshift-dns" } } });
    let dns = [
        // To any address: a pod's resolver may be a service, a node or a link-local cache.
        json!({ "ports": ports(53) }),
        // A policy is judged after the service's port has become its pods'.
        json!({ "ports": ports(5353), "to": [openshift] }),
    ];

    typed(json!({
        "metadata": {
            "name": spec.name,
            "labels": labels(config, spec),
            "ownerReferences": [{ "apiVersion": "batch/v1", "kind": "Job", "name": spec.name, "uid": job_uid }],
        },
        "spec": {
            "podSelector": { "matchLabels": { RUN: spec.name } },
            "policyTypes": ["Ingress", "Egress"],
            "egress": dns.into_iter().chain(ranges).collect::<Value>(),
        },
    }))
}

/// The API takes at most 2^31 - 1.
pub fn seconds(duration: Duration) -> u64 {
    (duration.as_secs_f64().ceil() as u64).min(i32::MAX as u64)
}

fn labels(config: &BackendConfig, spec: &SandboxSpec) -> Value {
    json!({ "app.kubernetes.io/managed-by": "knotless-run", INSTANCE: config.instance, RUN: spec.name })
}

fn typed<T: serde::de::DeserializeOwned>(object: Value) -> T {
    serde_json::from_value(object).expect("the manifest has the shape of its kind")
}
