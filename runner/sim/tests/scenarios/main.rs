//! The engine's decisions, each as a short story in the simulator. What git and the cluster really do is in `e2e`.

mod backups;
mod deploys;
mod disk;
mod ejections;
mod filters;
mod forged;
mod killed;
mod killed_landing;
mod landing;
mod logs;
mod maintainers;
mod memory;
mod pulls;
mod remote;
mod reruns;
mod resuming;
mod runners;
mod seeds;
mod signals;
mod stacked;
mod support;
mod tokens;
mod watching;
mod workflow_keys;
