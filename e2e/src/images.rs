//! The images that the tests use.

use std::sync::LazyLock;
use std::time::Instant;

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::needs::variable;
use crate::process::run;
use crate::wait::{patience, wait_within};

#[derive(Clone, Copy)]
pub enum Image {
    Busybox,
    /// Its user is not root.
    NonRoot,
    /// With git, make, bash and curl.
    Debian,
    NoShell,
    /// With `redis-server` and `redis-cli`.
    Redis,
}

/// On any cluster but the local one, in the order of [`Image`].
pub(crate) static PUBLIC_NAMES: LazyLock<[String; 5]> = LazyLock::new(|| {
    [
        ("BUSYBOX", "busybox:1.37"),
        ("NONROOT", "curlimages/curl:8.10.1"),
        ("DEBIAN", "buildpack-deps:bookworm"),
        ("NO_SHELL", "hello-world:linux"),
        ("REDIS", "redis:7-alpine"),
    ]
    .map(|(kind, default)| variable(&format!("KNOTLESS_E2E_IMAGE_{kind}")).unwrap_or(default.to_owned()))
});

impl Image {
    pub(crate) fn local_name(self) -> &'static str {
        match self {
            Self::Busybox => "lab.invalid/busybox:1",
            Self::NonRoot => "lab.invalid/busybox-nonroot:1",
            Self::Debian => "lab.invalid/debian:1",
            Self::NoShell => "lab.invalid/no-shell:1",
            Self::Redis => "lab.invalid/redis:1",
        }
    }

    pub(crate) fn public_name(self) -> &'static str {
        &PUBLIC_NAMES[self as usize]
    }
}

/// Runs one pod with them all, so that ten tests do not pull at once, and a missing image is told once.
pub(crate) fn pull(cluster: &Cluster) -> Result<(), String> {
    let namespace = format!("knotless-e2e-images-{}", std::process::id());
    let container = |(number, image)| json!({ "name": format!("image-{number}"), "image": image });
    let containers: Vec<_> = PUBLIC_NAMES.iter().enumerate().map(container).collect();
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "images", "namespace": namespace },
        "spec": { "containers": containers, "restartPolicy": "Never", "automountServiceAccountToken": false },
    });
    let made = cluster.kubectl(&["create", "namespace", &namespace]);
    if made.code != Some(0) {
        return Err(format!("cannot make a namespace: {}", made.stderr));
    }

    // Refused until the namespace has its service account.
    wait_within(patience(), "the pod that pulls the images", || {
        let mut kubectl = cluster.kubectl_as(&cluster.admin_kubeconfig);
        let made = run(kubectl.args(["create", "--validate=false", "-f", "-"]), pod.to_string().as_bytes());
        if made.code == Some(0) { Ok(()) } else { Err(made.stderr.0) }
    });
    let mut first_failure = None;
    let pulled = wait_within(2 * patience(), "the images to be pulled", || {
        let listed = cluster.kubectl(&["get", "--namespace", &namespace, "pod/images", "-o", "jsonpath={.status}"]);
        match verdict(&serde_json::from_str(&listed.stdout).unwrap_or_default()) {
            // A new node's first pull may fail.
            Some(Err(why)) if first_failure.get_or_insert_with(Instant::now).elapsed() < patience() / 3 => Err(why),
            verdict => verdict.ok_or(listed.output().0),
        }
    });
    cluster.kubectl(&["delete", "namespace", &namespace, "--wait=false"]);
    pulled
}

fn verdict(status: &Value) -> Option<Result<(), String>> {
    let waits: Vec<_> = status["containerStatuses"].as_array()?.iter().map(|one| &one["state"]["waiting"]).collect();
    match waits.iter().find(|wait| wait["reason"] == "ImagePullBackOff" || wait["reason"] == "InvalidImageName") {
        Some(wait) => Some(Err(format!("{}; KNOTLESS_E2E_IMAGE_* name other images", wait["message"]))),
        None => waits.iter().all(|wait| wait.is_null()).then_some(Ok(())),
    }
}
