//! The harness of the live tests. Start at [`World`]. The README beside it has its variables.
//!
//! All of it reports trouble by panicking, as a test does.

mod api;
mod binaries;
mod checks;
mod cluster;
mod docker;
mod gate;
mod home;
mod images;
mod kubeconfig;
mod lab;
mod namespace;
mod needs;
mod process;
mod proxy;
mod repo;
mod runner;
mod terminal;
mod wait;
mod world;

pub use binaries::{binary, workspace};
pub use checks::{Check, Step};
pub use cluster::{Cluster, cluster};
pub use docker::Docker;
pub use gate::GATE;
pub use home::Home;
pub use images::Image;
pub use kubeconfig::Kubeconfig;
pub use lab::{Lab, Node, lab};
pub use namespace::Namespace;
pub use needs::{Need, browser, is_opted_into};
pub use process::{Outcome, Process, Signal, Text, run, run_heavy};
pub use proxy::{Fault, Proxy};
pub use repo::Repo;
pub use terminal::Terminal;
pub use wait::{patience, wait_for, wait_until, wait_within};
pub use world::World;

/// A workflow that every push to a branch triggers, and that passes.
pub const PASSES: &str = "on: {push: }\nsteps: [{name: greet, run: echo hello}]\n";

/// A workflow that every push to a branch triggers, with `script` as its one step, named `work`.
pub fn one_step(script: &str) -> String {
    format!("on: {{push: }}\nsteps:\n- name: work\n  run: |\n    {}\n", script.trim().replace('\n', "\n    "))
}
