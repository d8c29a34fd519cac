//! The installer under `--root`, and the scripts. What needs systemd or a cluster is in e2e's `deployment`.

mod fork_sync;
mod install;
mod package;
mod refusals;
mod stage;
mod upgrade;
mod verify;
