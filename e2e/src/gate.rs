//! Holding a step still while the test does something to it, on any executor.

use std::path::{Path, PathBuf};

use crate::process::run;
use crate::wait::wait_until;
use crate::world::{Executor, World};

/// In a step's script, a command that waits for [`World::open_gate`].
pub const GATE: &str = "WAIT_AT_THE_GATE";

pub(crate) fn folder(root: &Path) -> PathBuf {
    root.join("gates")
}

/// The text is also a plain YAML scalar. The step waits for its own file to go, so a gate can be used again.
pub(crate) fn expand(text: &str, folder: &Path) -> String {
    let folder = folder.display();
    text.replace(GATE, &format!("mkdir -p {folder}; touch {folder}/$$; while test -e {folder}/$$; do sleep 0.1; done"))
}

impl World {
    /// Waits until a step stands at a [`GATE`].
    #[track_caller]
    pub fn wait_at_gate(&self) {
        self.wait_at_gates(1);
    }

    #[track_caller]
    pub fn wait_at_gates(&self, steps: usize) {
        wait_until(&format!("{steps} step(s) to reach a gate"), || self.steps_at_gates() >= steps);
    }

    pub fn steps_at_gates(&self) -> usize {
        self.in_sandboxes(&format!("ls {}", folder(self.root()).display())).lines().count()
    }

    /// Waits until a step stands at a gate, and lets every such step go on.
    #[track_caller]
    pub fn open_gate(&self) {
        wait_until("a step to reach a gate", || self.open_gates());
    }

    /// Lets every step that stands at a gate go on, and tells whether there was one.
    pub fn open_gates(&self) -> bool {
        // It speaks first, because the sandbox may be gone the moment that its step is let go.
        let script = format!("cd {} && set -- * && test -e $1 && echo open && rm $*", folder(self.root()).display());
        self.in_sandboxes(&script).contains("open")
    }

    /// Runs `script` in each live sandbox, and gives all that it printed. Its failure is not the test's.
    pub fn in_sandboxes(&self, script: &str) -> String {
        match self.executor() {
            Executor::Kubernetes(namespace) => {
                let pods = namespace.list("pods");
                let live = pods.iter().filter(|pod| {
                    pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
                });
                live.filter_map(|pod| pod["metadata"]["name"].as_str())
                    .map(|pod| namespace.kubectl(&["exec", pod, "-c", "run", "--", "sh", "-c", script]).stdout.0)
                    .collect()
            }
            Executor::Docker(docker) => {
                let containers = docker.run(&["ps", "--quiet"]).read();
                containers.lines().map(|id| docker.run(&["exec", id, "sh", "-c", script]).stdout.0).collect()
            }
            Executor::Shell => run(self.user.command("sh").args(["-c", script]), b"").stdout.0,
        }
    }
}
