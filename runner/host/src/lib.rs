//! What the knotless binaries share: fixed paths, atomic writes, logging, the version, git addresses and kubeconfigs.

pub mod address;
pub mod atomic;
pub mod kubeconfig;
pub mod logging;
pub mod paths;
pub mod permissions;

pub mod version;
