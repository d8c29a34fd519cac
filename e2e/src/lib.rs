//! The harness of the live tests. Start at [`World`].
//!
//! | Variable | Effect |
//! |---|---|
//! | `KNOTLESS_E2E_KUBECONFIG` | Use this cluster, as its admin. Otherwise kind, or else `scripts/cluster.sh`. |
//! | `KNOTLESS_CLUSTER` | The slot of `scripts/cluster.sh`; setting it also passes kind over. |
//! | `KNOTLESS_E2E_BIN` | A folder of ready binaries, instead of building them. |
//!
//! All of it reports trouble by panicking, as a test does.

mod api;
mod binaries;
mod checks;
mod cluster;
mod docker;
mod gate;
mod home;
mod kubeconfig;
mod lab;
mod namespace;
mod process;
mod proxy;
mod repo;
mod runner;
mod wait;
mod world;

pub use binaries::{binary, workspace};
pub use checks::{Check, Step};
pub use cluster::{Cluster, Image, cluster};
pub use docker::Docker;
pub use gate::GATE;
pub use home::Home;
pub use kubeconfig::Kubeconfig;
pub use lab::{Lab, Node, lab};
pub use namespace::Namespace;
pub use process::{Outcome, Process, Signal, Text, run, run_heavy};
pub use proxy::{Fault, Proxy};
pub use repo::Repo;
pub use wait::{PATIENCE, wait_for, wait_until, wait_within};
pub use world::World;

/// A workflow that every push to a branch triggers, and that passes.
pub const PASSES: &str = "on: {push: }\nsteps: [{name: greet, run: echo hello}]\n";

/// A workflow that every push to a branch triggers, with `script` as its one step, named `work`.
pub fn one_step(script: &str) -> String {
    format!("on: {{push: }}\nsteps:\n- name: work\n  run: |\n    {}\n", script.trim().replace('\n', "\n    "))
}
