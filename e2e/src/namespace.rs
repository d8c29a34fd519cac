//! A namespace of one test's own, seen as the cluster's admin.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::binaries::binary;
use crate::cluster::{api, cluster};
use crate::home::Home;
use crate::process::{Outcome, run};
use crate::wait::wait_for;

/// Only a name at first: `knotless-refresh` makes the namespace. Dropping this deletes it from a cluster that stays.
pub struct Namespace {
    pub name: String,
    /// Shared among tests, or held by one that needs the cluster alone.
    _turn: Option<File>,
}

impl Namespace {
    pub fn reserve() -> Self {
        Self::after(File::lock_shared)
    }

    /// Waits until no other test uses the local cluster, and keeps them off it.
    pub fn reserve_alone() -> Self {
        Self::after(File::lock)
    }

    fn after(lock: fn(&File) -> std::io::Result<()>) -> Self {
        use std::hash::{BuildHasher, RandomState};
        let turn = cluster().lab.as_ref().map(|lab| lab.lock_file("turn.lock"));
        turn.iter().for_each(|file| lock(file).unwrap());
        Self { name: format!("knotless-e2e-{:08x}", RandomState::new().hash_one(()) as u32), _turn: turn }
    }

    /// `knotless-refresh` for this namespace, as the cluster's admin.
    pub fn refresh_command(&self, home: &Home, out: &Path) -> Command {
        let mut command = home.command(binary("knotless-refresh"));
        command.arg("--admin-kubeconfig").arg(&cluster().admin_kubeconfig);
        command.args(["--namespace", &self.name, "--out"]).arg(out);
        command
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> Outcome {
        cluster().kubectl(&[&["--namespace", &self.name], arguments].concat())
    }

    #[track_caller]
    pub fn apply(&self, manifest: &Value) {
        let mut kubectl = cluster().kubectl_as(&cluster().admin_kubeconfig);
        kubectl.args(["--namespace", &self.name, "apply", "--validate=false", "-f", "-"]);
        run(&mut kubectl, manifest.to_string().as_bytes()).exits(0);
    }

    /// The objects of `kinds`, such as `jobs` or `jobs,pods`.
    #[track_caller]
    pub fn list(&self, kinds: &str) -> Vec<Value> {
        kinds.split(',').flat_map(|kind| api().list(&self.name, kind)).collect()
    }

    /// Waits for an object of `kind`, and gives the first.
    #[track_caller]
    pub fn wait_for(&self, kind: &str) -> Value {
        wait_for(kind, || self.list(kind).into_iter().next())
    }

    /// The names of all that a run could leave behind, one a line.
    pub fn leftovers(&self) -> String {
        let names = |kind| {
            let objects = self.list(kind).into_iter();
            objects.map(move |object| format!("{kind}/{}\n", object["metadata"]["name"].as_str().unwrap()))
        };
        ["jobs", "pods", "secrets", "networkpolicies"].into_iter().flat_map(names).collect()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // A pod that a failed test left on a dead node would keep the namespace for ever.
        if std::thread::panicking() {
            self.kubectl(&["delete", "jobs,pods", "--all", "--force", "--grace-period=0", "--wait=false"]);
        }
        // Deleting a namespace costs the API server more than most tests do, and the local cluster is thrown away.
        if cluster().lab.is_none() {
            cluster().kubectl(&["delete", "namespace", &self.name, "--ignore-not-found", "--wait=false"]);
        }
    }
}
