//! The same work with one `kubectl` call for each action, as a runner does that execs once for each step.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use e2e::{World, cluster, run};
use serde_json::json;

pub struct Pod<'a> {
    world: &'a World,
    name: String,
}

impl<'a> Pod<'a> {
    /// Creates the policy and the Job, and waits for the pod to be Ready.
    pub fn start(world: &'a World, image: &str) -> Self {
        let mut pod = Self { world, name: String::new() };
        let (metadata, labels) = (json!({ "name": "baseline" }), json!({ "run": "baseline" }));
        let policy = json!({ "podSelector": { "matchLabels": labels }, "policyTypes": ["Ingress"] });
        let container = json!({
            "name": "run", "image": image, "command": ["sleep", "3600"], "resources": { "requests": { "cpu": "20m" } },
            "volumeMounts": [{ "name": "work", "mountPath": "/work" }],
        });
        let spec = json!({
            "restartPolicy": "Never", "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 1,
            "containers": [container], "volumes": [{ "name": "work", "emptyDir": {} }],
        });
        let job = json!({ "backoffLimit": 0, "template": { "metadata": { "labels": labels }, "spec": spec } });
        for (version, kind, spec) in [("networking.k8s.io/v1", "NetworkPolicy", policy), ("batch/v1", "Job", job)] {
            let object = json!({ "apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec });
            run(pod.kubectl().args(["create", "--validate=false", "-f", "-"]), object.to_string().as_bytes()).exits(0);
        }
        while pod.name.is_empty() {
            pod.name = run(pod.kubectl().args(["get", "pods", "-l", "run=baseline", "-o", "name"]), b"").read();
        }
        run(pod.kubectl().args(["wait", "--for=condition=Ready", "--timeout=60s", &pod.name]), b"").exits(0);
        pod
    }

    /// A pod that a runner has made.
    pub fn of_runner(world: &'a World) -> Self {
        Self { world, name: world.kubectl(&["get", "pods", "-o", "name"]) }
    }

    /// With the runner's own kubeconfig, so through its proxy if it has one.
    fn kubectl(&self) -> Command {
        cluster().kubectl_as(&self.world.kubeconfig())
    }

    pub fn exec(&self, script: &str, input: impl Into<Stdio>, output: impl Into<Stdio>) {
        let mut exec = self.kubectl();
        exec.args(["exec", "-i", &self.name, "--", "sh", "-ec", script]).stdin(input).stdout(output);
        assert!(exec.status().unwrap().success(), "{script} failed");
    }

    pub fn step(&self, script: &str) {
        run(self.kubectl().args(["exec", &self.name, "--", "sh", "-ec", script]), b"").exits(0);
    }

    pub fn exec_into(&self, script: &str, file: &Path) {
        self.exec(script, Stdio::null(), File::create(file).unwrap());
    }

    pub fn check_out(&self) {
        let clone = tempfile::tempdir_in(self.world.root()).unwrap().keep();
        run(self.world.user.command("git").args(["clone", "-q", &self.world.url]).arg(&clone), b"").exits(0);
        let mut tar = Command::new("tar").arg("-cC").arg(&clone).arg(".").stdout(Stdio::piped()).spawn().unwrap();
        self.exec("tar -xC /work", tar.stdout.take().unwrap(), Stdio::null());
        assert!(tar.wait().unwrap().success());
    }

    pub fn remove(self) {
        self.world.kubectl(&["delete", "job/baseline", "networkpolicy/baseline"]);
        self.world.assert_nothing_left();
    }
}
