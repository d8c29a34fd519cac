//! What the knotless binaries share: fixed paths, atomic writes, logging, the version, and reading a kubeconfig.

pub mod atomic;
pub mod kubeconfig;
pub mod logging;
pub mod paths;
pub mod permissions;
pub mod url;
pub mod version;
